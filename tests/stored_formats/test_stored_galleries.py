"""Stored galleries keep their own `embed`, and gain the current acquisition and matching with no new enrollment."""

import shutil

import numpy as np
import pytest
from PIL import Image

from helpers import FORMAT1_DIRECTORY, FORMAT1_PALM_MODEL, ROOT, get_scan_path
from tfedge import PalmRecognizer
from tfedge.runtime.runner import TfliteRunner
from tfedge.shipped import get_bundled_model_path

FORMAT_2 = ROOT / "tests" / "format2"


@pytest.fixture
def signature_files(monkeypatch):
    """The contents of the model files that ran each signature."""
    files, run = {}, TfliteRunner.__call__

    def run_and_record(runner, signature, **inputs):
        files.setdefault(signature, set()).add(runner.content)
        return run(runner, signature, **inputs)

    monkeypatch.setattr(TfliteRunner, "__call__", run_and_record)
    return files


# The stored gallery of format 3 has no model, so encryption migrates that of format 2.
@pytest.mark.parametrize("key", [None, bytes(range(32))], ids=["format 2", "migrated and encrypted"])
def test_stored_templates_match_mirrored_tilted_and_dim_images(tmp_path, signature_files, key):
    path = shutil.copyfile(FORMAT_2 / "gallery.db", tmp_path / "g.db")
    if key:
        PalmRecognizer(None, path).gallery.encrypt(key)
    recognizer, image = PalmRecognizer("shipped", path, key=key), Image.open(FORMAT_2 / "ada.jpg").convert("L")
    pixels = np.asarray(image)
    dim = 0.35 * pixels + np.random.default_rng(0).normal(0, 3, pixels.shape)
    tilted = np.asarray(image.resize((round(0.75 * image.width), image.height)))
    for probe in (pixels[:, ::-1], tilted, dim.clip(0, 255).astype(np.uint8)):
        assert recognizer.identify(probe).name == "ada"
    stored, bundled = {recognizer.gallery.model().content}, {get_bundled_model_path("palm").read_bytes()}
    assert signature_files == {"acquire": bundled, "embed": stored}


@pytest.mark.slow
def test_format_1_gallery_acquires_with_bundled_model(scan_directory, tmp_path, signature_files):
    path = shutil.copyfile(FORMAT1_DIRECTORY / "gallery.db", tmp_path / "g.db")
    recognizer = PalmRecognizer(FORMAT1_PALM_MODEL, path, simulated=True)
    assert recognizer.identify(get_scan_path(scan_directory, 0, 4)).name == "ada"
    assert signature_files["landmarks"] == {get_bundled_model_path("palm").read_bytes()}
    assert signature_files["embed"] == {FORMAT1_PALM_MODEL.read_bytes()}
