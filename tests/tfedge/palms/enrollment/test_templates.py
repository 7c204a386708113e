"""Enrollment checks, and subjects with two palms."""

import shutil

import pytest

from error_helpers import expect_code
from helpers import (
    FORMAT1_PALM_MODEL,
    get_photo_path,
    get_recognizer_options,
    get_scan_path,
    parse_json_lines,
    run_command,
)
from tfedge import PalmRecognizer


@pytest.fixture
def empty_recognizer(tmp_path):
    return PalmRecognizer(FORMAT1_PALM_MODEL, tmp_path / "new.db", simulated=True)


def copy_scans(scan_directory, root, directories):
    """Copy the first four scans of subject i into `root / directories[i]`, and return `root`."""
    for subject, directory in enumerate(directories):
        (root / directory).mkdir(parents=True)
        for sample_index in range(4):
            shutil.copy(get_scan_path(scan_directory, subject, sample_index), root / directory)
    return root


def identify_scans(recognizer, directory, subject_indices):
    return [recognizer.identify(get_scan_path(directory, index, 4)).name for index in subject_indices]


def identify_photos(recognizer, directory, subject_indices):
    return [recognizer.identify(get_photo_path(directory, index, 2)).name for index in subject_indices]


@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (3, 1), (4, 4)], ids=str)
def test_samples_of_two_palms_are_rejected(empty_recognizer, scan_directory, counts):
    paths = [get_scan_path(scan_directory, subject, i) for subject, count in enumerate(counts) for i in range(count)]
    with expect_code("inconsistent_samples") as caught:
        empty_recognizer.enroll("ada", paths)
    assert caught.match(r"'ada'.*\.npy") and empty_recognizer.list_names() == []


@pytest.mark.parametrize("replace", [False, True])
def test_duplicate_palm_under_second_name_is_rejected(scan_recognizer, scan_directory, replace):
    with expect_code("duplicate_palm") as caught:
        scan_recognizer.enroll("staff 0 ", get_scan_path(scan_directory, 0, 4), replace=replace)
    assert caught.match("'staff 0 '.*'staff 0'")
    scan_recognizer.enroll("staff 0", get_scan_path(scan_directory, 0, 4), replace=True)
    scan_recognizer.remove("staff 0")
    assert not scan_recognizer.identify(get_scan_path(scan_directory, 0, 3))


@pytest.mark.parametrize(
    "directories",
    [("ada/right", "ada/Left hand", "bob/right"), ("right/ada", "left/ada", "right/bob"), ("ada/R", "ada/L", "bob/R")],
    ids=lambda directories: directories[0],
)
def test_handedness_directories_give_subjects_two_palms(empty_recognizer, scan_directory, tmp_path, directories):
    root = copy_scans(scan_directory, tmp_path / "staff", directories)
    result = run_command("tfpalm", "enroll", "--from", root, *get_recognizer_options(empty_recognizer))
    assert parse_json_lines(result) == [{"enrolled": 2, "palms": 3, "scans": 12, "failed": 0}]
    assert identify_scans(empty_recognizer, scan_directory, range(4)) == ["ada", "ada", "bob", None]
    matches = [bool(empty_recognizer.verify("ada", get_scan_path(scan_directory, subject, 4))) for subject in range(3)]
    assert matches == [True, True, False]
    empty_recognizer.remove("ada")
    assert identify_scans(empty_recognizer, scan_directory, range(3)) == [None, None, "bob"]


def test_subject_directory_may_contain_both_palms(empty_recognizer, scan_directory, tmp_path):
    directory = copy_scans(scan_directory, tmp_path / "ada", ["left", "right"])
    assert run_command("tfpalm", "enroll", "Ada", directory, *get_recognizer_options(empty_recognizer)).exit_code == 0
    assert identify_scans(empty_recognizer, scan_directory, range(3)) == ["Ada", "Ada", None]


def test_directory_enrollment_adds_valid_subjects_and_reports_others(empty_recognizer, scan_directory, tmp_path):
    root = copy_scans(scan_directory, tmp_path / "staff", ["ada", "bob/monday", "eve/monday"])
    shutil.copytree(root / "ada", root / "ada copy")
    (root / "a link").symlink_to(root / "ada")
    result = run_command("tfpalm", "enroll", "--from", root, *get_recognizer_options(empty_recognizer))
    assert result.exit_code == 2 and empty_recognizer.list_names() == ["ada"]
    assert "'ada copy' is already enrolled as 'ada'" in result.stderr and "'monday' are not of one" in result.stderr
    assert "a link" in result.stderr


def test_palm_inside_and_outside_handedness_directory_is_rejected(palm_photo_directory, tmp_path):
    (tmp_path / "left").mkdir()
    ungrouped_paths = [
        get_photo_path(palm_photo_directory, subject, sample_index) for subject in (0, 1) for sample_index in (0, 1)
    ]
    recognizer = PalmRecognizer("shipped", tmp_path / "g.db")
    with expect_code("inconsistent_samples"):
        recognizer.enroll(
            "ada", [*ungrouped_paths, shutil.copy(get_photo_path(palm_photo_directory, 1, 2), tmp_path / "left")]
        )
    assert recognizer.list_names() == []


@pytest.mark.slow
def test_directory_enrollment_skips_and_reports_enrolled_names(enrolled_recognizer, palm_photo_directory, tmp_path):
    for name, subject in (("staff 0", 1), ("new", 3)):
        shutil.copytree(get_photo_path(palm_photo_directory, subject, 0).parent, tmp_path / "batch" / name)
    arguments = (
        "tfpalm",
        "enroll",
        "--from",
        tmp_path / "batch",
        "--gallery",
        enrolled_recognizer.gallery.path,
        "--json",
    )
    result = run_command(*arguments)
    assert result.exit_code == 2 and parse_json_lines(result) == [{"enrolled": 1, "palms": 1, "scans": 3, "failed": 3}]
    assert all(text in result.stderr for text in ("'staff 0'", "--force", "--add", "[already_enrolled]"))
    assert identify_photos(enrolled_recognizer, palm_photo_directory, (0, 1, 3)) == ["staff 0", None, "new"]
    assert parse_json_lines(run_command(*arguments)) == [{"enrolled": 0, "palms": 0, "scans": 0, "failed": 6}]
    assert parse_json_lines(run_command(*arguments, "--add")) == [{"enrolled": 1, "palms": 1, "scans": 3, "failed": 3}]
    assert identify_photos(enrolled_recognizer, palm_photo_directory, (0, 1)) == ["staff 0", "staff 0"]


@pytest.mark.slow
def test_add_keeps_first_palm_and_rejects_duplicates(enrolled_recognizer, palm_photo_directory):
    with expect_code("already_enrolled") as caught:
        enrolled_recognizer.enroll("staff 0", get_photo_path(palm_photo_directory, 1, 0))
    assert caught.match("`add=True`") and "--" not in str(caught.value)
    # The subject's own right palm, another subject's, and a third right palm.
    for subject in (0, 2, 8):
        with expect_code("duplicate_palm"):
            enrolled_recognizer.enroll("staff 0", get_photo_path(palm_photo_directory, subject, 2), add=True)
    result = run_command(
        "tfpalm",
        "enroll",
        "staff 0",
        get_photo_path(palm_photo_directory, 1, 0),
        "--add",
        "--gallery",
        enrolled_recognizer.gallery.path,
    )
    assert result.exit_code == 0
    assert identify_photos(enrolled_recognizer, palm_photo_directory, (0, 1)) == ["staff 0", "staff 0"]


def test_names_with_ideographic_spaces_are_printed_unescaped(enrolled_recognizer, palm_photo_directory):
    name, gallery = "山田\u3000太郎", ("--gallery", enrolled_recognizer.gallery.path)
    assert name in run_command("tfpalm", "enroll", name, get_photo_path(palm_photo_directory, 1, 0), *gallery).stdout
    assert name in run_command("tfpalm", "enroll", name, get_photo_path(palm_photo_directory, 1, 0), *gallery).stderr
    assert name in run_command("tfpalm", "identify", get_photo_path(palm_photo_directory, 1, 1), *gallery).stdout
