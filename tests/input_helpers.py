"""The bundled samples as inputs in other formats, and their expected results."""

import numpy as np

from helpers import parse_json_lines, run_command
from tfedge import Camera, PalmRecognizer, read_depth
from tfedge.hands.sample_data import SAMPLE_CENTER_MM, SAMPLE_FRAME
from tfedge.palms.sample_data import SAMPLE_IMAGE

DEPTH = read_depth(SAMPLE_FRAME).astype(np.uint16)
HALF_DEPTH, HALF_CAMERA, HALF_CAMERA_TEXT = DEPTH[::2, ::2], Camera(238, 238, 160, 120), "238,238,160,120"


def assert_predicts_sample_hand(*arguments, status=0):
    """Assert that `tfhand predict` finds the sample's right hand in one frame, and return its standard error."""
    result = run_command("tfhand", "predict", *arguments, "--json")
    assert result.exit_code == status, result.stderr
    (row,) = parse_json_lines(result)
    (hand,) = row["hands"]
    assert hand["side"] == "right" and np.linalg.norm(np.subtract(hand["joints"][9], SAMPLE_CENTER_MM)) < 8
    return result.stderr


def create_sample_recognizer(gallery_path):
    """Return a recognizer in whose new gallery `ada` is enrolled from the sample photograph."""
    recognizer = PalmRecognizer("shipped", gallery_path)
    recognizer.enroll("ada", SAMPLE_IMAGE)
    return recognizer
