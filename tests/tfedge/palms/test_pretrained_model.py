"""The shipped palm model on whole hands, crops and 3-D scans, and the galleries that embed it."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageOps

from error_helpers import expect_code
from helpers import (
    FORMAT1_DIRECTORY,
    FORMAT1_PALM_MODEL,
    generate_fake_photo,
    get_photo_path,
    get_scan_path,
    parse_json_lines,
    run_command,
)
from tfedge import InputError, PalmModel, PalmRecognizer
from tfedge.palms import model as model_module
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel
from tfedge.palms.matching.block_matcher import compute_score_matrix
from tfedge.runtime import model_file as model_file_module
from tfedge.runtime.tflite_file import with_metadata
from tfedge.shipped import get_bundled_model_path


@pytest.fixture
def photo_path(palm_photo_directory):
    """A function from a subject index and a sample index to the path of that photo."""
    return partial(get_photo_path, palm_photo_directory)


@pytest.fixture
def six_subject_recognizer(photo_path, tmp_path):
    recognizer = PalmRecognizer("shipped", tmp_path / "gallery.db")
    for subject in range(6):
        recognizer.enroll(f"subject {subject}", [photo_path(subject, 0), photo_path(subject, 1)])
    return recognizer


def test_cli_enrolls_identifies_and_verifies_with_default_model(photo_path, tmp_path):
    gallery = "--gallery", tmp_path / "gallery.db"
    assert run_command("tfpalm", "enroll", "ada", photo_path(0, 0), photo_path(0, 1), *gallery).exit_code == 0
    result = run_command("tfpalm", "identify", photo_path(0, 2), photo_path(2, 2), *gallery, "--json")
    assert [row["name"] for row in parse_json_lines(result)] == ["ada", None] and result.exit_code == 1
    assert run_command("tfpalm", "verify", "ada", photo_path(0, 2), *gallery).exit_code == 0
    assert get_bundled_model_path("palm").stat().st_size <= 2_300_000


@pytest.mark.slow
def test_identify_accepts_genuine_photos_and_rejects_impostors(six_subject_recognizer, photo_path):
    names = [six_subject_recognizer.identify(photo_path(subject, 2)).name for subject in range(6)]
    assert names == [f"subject {subject}" for subject in range(6)]
    assert not any(
        six_subject_recognizer.identify(photo_path(subject, i)) for subject in range(6, 12) for i in range(3)
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda image: image.rotate(90, expand=True),
        lambda image: image.rotate(215, Image.Resampling.BICUBIC, expand=True, fillcolor=128),
        lambda image: image.resize((4000, 3000)).convert("RGB"),
        lambda image: ImageOps.expand(image, (700, 100, 100, 400), 90),
    ],
    ids=["rotated 90", "rotated 215", "12 megapixel RGB", "small and off center"],
)
@pytest.mark.slow
def test_identify_is_invariant_to_rotation_and_scale(six_subject_recognizer, photo_path, transform):
    for subject in (0, 1):
        probe = np.asarray(transform(Image.open(photo_path(subject, 2))))
        assert six_subject_recognizer.identify(probe).name == f"subject {subject}"


@pytest.mark.slow
def test_enroll_accepts_left_and_right_palms_and_rejects_two_right_palms(photo_path, tmp_path):
    recognizer = PalmRecognizer("shipped", tmp_path / "g.db")
    with expect_code("inconsistent_samples"):
        recognizer.enroll("ada", [photo_path(subject, i) for subject in (0, 2) for i in (0, 1)])
    recognizer.enroll("ada", [photo_path(subject, i) for subject in (0, 1) for i in (0, 1)])
    assert [recognizer.identify(photo_path(subject, 2)).name for subject in range(3)] == ["ada", "ada", None]
    assert sorted(palm.handedness for palm in recognizer.gallery.contents().palms) == ["left", "right"]


def test_crops_require_cropped_option_and_are_evaluated(palm_crop_directory, tmp_path):
    crop_path = palm_crop_directory / "p00" / "0.png"
    assert "--cropped" in run_command("tfpalm", "enroll", "ada", crop_path, "--gallery", tmp_path / "g").stderr
    (scores,) = parse_json_lines(
        run_command("tfpalm", "evaluate", "shipped", palm_crop_directory, "--only", "p0*", "--cropped", "--json")
    )
    assert (scores["rank1"], scores["genuine_pairs"], scores["failed"]) == (1, 60, 0)


def test_height_map_features_are_invariant_to_unit(tmp_path):
    for number, (subject, unit) in enumerate(((1, 1), (1, 0.001), (2, 1))):
        heights = np.kron(generate_fake_photo(subject, number), np.ones((2, 2))) * unit
        heights.astype("<f4").tofile(tmp_path / f"{number}.dat")
    feature_maps = np.array([PalmModel().encode(tmp_path / f"{number}.dat").feature_map for number in range(3)])
    genuine_score, impostor_score = compute_score_matrix(feature_maps[:1], feature_maps[1:])[0]
    assert genuine_score > 1.5 * impostor_score
    with expect_code("not_calibrated"):
        PalmRecognizer("shipped", tmp_path / "g.db").enroll("ada", tmp_path / "0.dat")


@pytest.mark.slow
def test_scans_require_site_calibration_stored_in_gallery(scan_directory, tmp_path):
    site_directory = shutil.copytree(scan_directory, tmp_path / "site", ignore=shutil.ignore_patterns(".simulated"))
    enroll_arguments = (
        "tfpalm",
        "enroll",
        "ada",
        *(get_scan_path(site_directory, 0, i) for i in range(4)),
        "--gallery",
        tmp_path / "g.db",
    )
    assert "[not_calibrated]" in run_command(*enroll_arguments).stderr
    original_content = get_bundled_model_path("palm").read_bytes()
    assert "--gallery or --out" in run_command("tfpalm", "calibrate", "shipped", site_directory).stderr
    (result,) = parse_json_lines(
        run_command("tfpalm", "calibrate", "shipped", site_directory, "--gallery", tmp_path / "g.db", "--json")
    )
    assert (result["modality"], result["people"], result["simulated"]) == ("scan", 8, False)
    assert (
        run_command(*enroll_arguments).exit_code == 0
        and get_bundled_model_path("palm").read_bytes() == original_content
    )
    recognizer = PalmRecognizer("shipped", tmp_path / "g.db")
    assert [recognizer.identify(get_scan_path(site_directory, subject, 4)).name for subject in range(3)] == [
        "ada",
        None,
        None,
    ]
    run_command("tfpalm", "calibrate", "shipped", site_directory, "--out", tmp_path / "site.tflite", "--fmr", "1e-4")
    assert PalmModel(tmp_path / "site.tflite").metadata.get_calibration("scan").fmr == 1e-4


@pytest.mark.slow
def test_calibrating_embedded_model_preserves_subjects(six_subject_recognizer, palm_photo_directory):
    PalmRecognizer(None, six_subject_recognizer.gallery.path).model.calibrate(palm_photo_directory, fmr=0.01)
    recognizer = PalmRecognizer(None, six_subject_recognizer.gallery.path, simulated=True)
    assert recognizer.model.metadata.get_calibration("photo").fmr == 0.01 and len(recognizer.list_names()) == 6


@pytest.mark.slow
def test_gallery_rejects_second_modality(six_subject_recognizer, scan_directory):
    recognizer = PalmRecognizer(None, six_subject_recognizer.gallery.path, simulated=True)
    for operation in (recognizer.identify, lambda palm: recognizer.enroll("eve", palm)):
        with pytest.raises(InputError, match=r"gallery\.db: the gallery holds photographs, not 3-D scans"):
            operation(get_scan_path(scan_directory, 0, 0))


@pytest.mark.slow
def test_gallery_uses_embedded_model_after_shipped_model_changes(
    six_subject_recognizer, photo_path, tmp_path, monkeypatch
):
    newer_metadata = replace(six_subject_recognizer.model.metadata, model_id="a later release").to_json()
    (tmp_path / "newer.tflite").write_bytes(with_metadata(six_subject_recognizer.model.file.content, newer_metadata))
    for module in (model_module, model_file_module):
        monkeypatch.setattr(module, "get_bundled_model_path", lambda kind: tmp_path / "newer.tflite")
    assert PalmModel().metadata.model_id == "a later release"
    for model in (None, "shipped"):
        recognizer = PalmRecognizer(model, six_subject_recognizer.gallery.path)
        assert recognizer.identify(photo_path(0, 2)).name == "subject 0"


def test_gallery_embeds_custom_model_and_format_1_requires_model_option(legacy_recognizer, scan_directory, tmp_path):
    arguments = "tfpalm", "identify", get_scan_path(scan_directory, 0, 4), "--simulated", "--gallery"
    assert "staff 0" in run_command(*arguments, legacy_recognizer.gallery.path).stdout
    assert "another model" in run_command(*arguments, legacy_recognizer.gallery.path, "--model", "shipped").stderr
    format1_gallery = shutil.copyfile(FORMAT1_DIRECTORY / "gallery.db", tmp_path / "old.db")
    assert "give that with --model" in run_command(*arguments, format1_gallery).stderr
    assert "ada" in run_command(*arguments, format1_gallery, "--model", FORMAT1_PALM_MODEL).stdout


def test_cohort_normalization_rejects_correlated_impostors(tmp_path):
    def generate_correlated_photo(subject, sample_index):
        return (0.3 * generate_fake_photo(subject, sample_index) + 0.7 * generate_fake_photo(999, 0)).astype(np.uint8)

    recognizer = PalmRecognizer("shipped", tmp_path / "g.db", cropped=True)
    palms = [
        EnrolledPalm(str(subject), recognizer.model.encode(generate_correlated_photo(subject, 0)).feature_map)
        for subject in range(8)
    ]
    recognizer.gallery.add(palms, GalleryModel(recognizer.model.metadata.model_id))
    stored_threshold = recognizer.model.metadata.get_calibration("photo").get_threshold(8)[0]
    impostor_decisions = [recognizer.identify(generate_correlated_photo(subject, 1)) for subject in range(20, 30)]
    assert all(decision.score > stored_threshold for decision in impostor_decisions) and not any(impostor_decisions)


def test_real_palms_are_identified_and_backs_of_hands_are_rejected(data_directory, tmp_path):
    recognizer = PalmRecognizer("shipped", tmp_path / "g.db")
    palms = {
        directory.name: sorted(directory.iterdir())
        for directory in sorted((data_directory / "hands11k" / "palms").iterdir())[1:4]
    }
    for name, files in palms.items():
        recognizer.enroll(name, files[0])
    assert [recognizer.identify(files[1]).name for files in palms.values()] == list(palms)
    with expect_code("back_of_hand"):
        recognizer.identify(sorted((data_directory / "hands11k" / "backs").iterdir())[1])
