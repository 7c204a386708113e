"""The documentation's Python examples and links."""

import re
import shutil
from functools import cache

import numpy as np
import pytest

from benchmarks.common.recording_writers import write_realsense
from helpers import ROOT, get_photo_path
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfhand.simulation import anatomy
from tfhand.simulation.primitives import Primitives
from tfhand.simulation.scenes import Scene
from tfhand.simulation.sensors.depth_sensor import Sensor

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"(?<!<!-- untried -->\n)```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@cache
def render_pinches():
    """Return the frames of a simulated hand that pinches twice, and moves 60 mm along x in the second pinch."""
    rng = np.random.default_rng(0)
    shape = anatomy.sample_shapes(rng, np.ones(1), variation=0, proportions=anatomy.ADULT_PROPORTIONS)
    open_angles = np.array([[(60, 10, 0, 0), *((abduction, 5, 8, 5) for abduction in (12, 0, -10, -22))]], float)
    pinch_angles = open_angles.copy()
    pinch_angles[0, :2] = (8, 32, 5, 15), (0, 45, 55, 30)
    rotation, frames = anatomy.build_rotation(0, np.array(180)) @ anatomy.build_rotation(1, np.array(150)), []
    closing = [0, 0, 0.3, 0.6, 0.9, 1, 1, 1]
    pinch_fractions = [*closing, *closing[::-1], *closing[2:], *[1] * 6, *closing[::-1]]
    for index, pinch_fraction in enumerate(pinch_fractions):
        position_mm = np.array([np.clip(10 * (index - 21), 0, 60), 70, 500])
        hand = anatomy.build_hand_capsules(
            shape, anatomy.compute_joints(shape, open_angles + pinch_fraction * (pinch_angles - open_angles))
        )
        arm = anatomy.sample_arm_capsules(np.random.default_rng(0), shape, np.eye(3)[None], sleeve_probability=0)
        scene = Scene([], Primitives(np.concatenate([hand[0], arm[0]])).apply_transform(rotation, position_mm))
        frames.append(scene.render_depth(rng, SAMPLE_CAMERA, (480, 640), Sensor(noise_mm=1.5)).astype(np.uint16))
    return frames


@pytest.mark.parametrize("code", EXAMPLES)
def test_python_examples_run_and_print_a_result(
    code, recording_directory, scan_directory, palm_photo_directory, presentation_video, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE_FRAME, "frame.png")
    shutil.copytree(recording_directory, "recordings")
    shutil.copytree(scan_directory, "palms")
    for sample_index, name in enumerate(("ada1", "ada2", "visitor")):
        shutil.copy(get_photo_path(palm_photo_directory, 0, sample_index), f"{name}.jpg")
    shutil.copy(presentation_video, "doorway.mp4")
    if "pinches.db3" in code:
        write_realsense(tmp_path / "pinches.db3", render_pinches(), SAMPLE_CAMERA, 1)
    exec(code, {})
    stdout = capsys.readouterr().out
    assert re.search("right|ada|drift_mm|cosine_to_keras", stdout)
    if "motors" in code:
        # The simulated index finger goes from 13 to 100 degrees of flexion, while the ring finger stays at 13.
        index, ring = np.array(re.findall(r"'index': ([^,]+),.*'ring': ([^,]+),", stdout), float).T
        assert (index.min(), index.max(), np.median(ring)) == pytest.approx((0.065, 0.5, 0.065), abs=0.1)
    assert stdout.count("click") == 2 * ("click" in code)
    if "dropped" in code:
        drops_mm = np.array(re.findall(r"dropped after (\S+), (\S+) mm", stdout), float)
        np.testing.assert_allclose(drops_mm, [[0, 0], [60, 0]], atol=5)
    assert ("right high_five" in stdout) == ("high_five" in code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
