"""Photographs as phones and infrared cameras write them, and the files that a directory's reader passes over."""

import logging
import shutil
import sys
import threading

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from helpers import ROOT, parse_json_lines, run_command
from input_helpers import create_sample_recognizer
from tfedge import InputError
from tfedge.access_control.directory_watcher import DirectoryWatcher
from tfedge.io.formats.images import read_image
from tfedge.palms.enrollment.directory_dataset import find_palm_files
from tfedge.palms.sample_data import SAMPLE_IMAGE, load_sample_image

SAMPLE = load_sample_image()


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    return create_sample_recognizer(tmp_path_factory.mktemp("gallery") / "g.db")


@pytest.fixture(scope="module")
def heic_path(tmp_path_factory):
    """The sample, stored on its side with an orientation, as a phone stores a portrait."""
    path, exif = tmp_path_factory.mktemp("heic") / "IMG_1.HEIC", Image.Exif()
    exif[0x0112] = 6
    image = SAMPLE.convert("RGB").transpose(Image.Transpose.ROTATE_90)
    pillow_heif.encode(
        "RGB", image.size, image.tobytes(), path, quality=60, exif=exif.tobytes(), enc_params={"preset": "ultrafast"}
    )
    return path


@pytest.mark.parametrize("name", ["a.heic", "misnamed.jpg"])
def test_heic_is_read_upright_and_identified(name, heic_path, recognizer, tmp_path):
    path = shutil.copy(heic_path, tmp_path / name)
    assert np.abs(np.asarray(read_image(path).convert("L"), float) - SAMPLE).mean() < 4
    assert recognizer.identify(path).name == "ada"


def test_damaged_heic_and_missing_extra_are_reported(heic_path, tmp_path, monkeypatch):
    (tmp_path / "a.heic").write_bytes(heic_path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="not a readable image"):
        read_image(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"tfhand\[heic\]"):
        read_image(heic_path)


def test_directory_enrollment_reads_heic_and_reports_every_other_file(heic_path, tmp_path):
    for name in ("ada/1.HEIC", "ada/1.MOV", "ada/Thumbs.db", "eve/1.dng"):
        (tmp_path / "staff" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(heic_path, tmp_path / "staff" / name)
    (tmp_path / "staff/bob").mkdir()
    shutil.copy(ROOT / "tests/format2/ada.jpg", tmp_path / "staff/bob/1.jfif")
    result = run_command("tfpalm", "enroll", "--from", tmp_path / "staff", "--gallery", tmp_path / "g.db", "--json")
    assert (result.exit_code, parse_json_lines(result)) == (2, [{"enrolled": 2, "palms": 2, "scans": 2, "failed": 1}])
    assert "1.MOV" in result.stderr and "1.dng" in result.stderr and "Thumbs" not in result.stderr


def test_identify_continues_after_directory_without_samples(recognizer, tmp_path):
    for name in ("empty", "mixed"):
        (tmp_path / name).mkdir()
    shutil.copy(SAMPLE_IMAGE, tmp_path / "mixed/1.jpg")
    (tmp_path / "mixed/2.jxl").write_bytes(b"x")
    result = run_command("tfpalm", "identify", *sorted(tmp_path.iterdir()), "--gallery", recognizer.gallery.path)
    assert result.exit_code == 2 and "name: ada" in result.stdout
    assert "empty: no file" in result.stderr and "2.jxl" in result.stderr


def test_watcher_yields_heic_and_warns_once_about_unsupported_file(heic_path, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tfedge"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("tfedge"), "propagate", False)
    (tmp_path / "old.dng").touch()
    watcher = DirectoryWatcher(tmp_path, threading.Event(), lambda: None)
    for name in ("a.heic", "b.dng", "c.jpg.part"):
        shutil.copy(heic_path, tmp_path / name)
    assert next(iter(watcher)).path.name == "a.heic"
    assert ["b.dng" in message for message in caplog.messages] == [True]


def test_64_megapixel_photograph_is_identified_at_reduced_scale(recognizer, tmp_path):
    SAMPLE.resize((9248, 6936), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    assert read_image(tmp_path / "a.jpg").size == (4624, 3468)
    assert recognizer.identify(tmp_path / "a.jpg").name == "ada"


def test_200_megapixel_photograph_keeps_its_orientation(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("L", (16320, 12240)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (3060, 4080)


@pytest.mark.parametrize("glint_radius", [0.3, 12], ids=["one pixel", "halo"])
def test_16_bit_infrared_with_glint_is_identified(glint_radius, recognizer, tmp_path):
    rows, columns = np.indices((SAMPLE.height, SAMPLE.width))
    glint = 65535 * np.exp(-((rows - 20) ** 2 + (columns - 20) ** 2) / glint_radius**2)
    Image.fromarray(np.maximum(4.0 * np.asarray(SAMPLE), glint).astype(np.uint16)).save(tmp_path / "a.png")
    assert recognizer.identify(tmp_path / "a.png").name == "ada"


def test_polyu_2d_images_are_grouped_by_palm_number(tmp_path):
    (tmp_path / "Sub2D").mkdir()
    for name in ("I_1_0", "II_1_0", "I_12_3"):
        (tmp_path / "Sub2D" / f"Sub2D_{name}.bmp").touch()
    assert {str(palm): len(paths) for palm, paths in find_palm_files(tmp_path).items()} == {"1": 2, "12": 1}
