"""`PalmRecognizer` and the palm commands, with the stored model of format 1."""

import shutil
import stat

import numpy as np
import pytest

from error_helpers import expect_code
from helpers import (
    FORMAT1_DIRECTORY,
    FORMAT1_PALM_MODEL,
    get_recognizer_options,
    get_scan_path,
    parse_json_lines,
    run_command,
)
from tfedge import AcquisitionError, InputError, PalmModel, PalmRecognizer
from tfpalm import simulate


def test_genuine_scans_are_accepted_and_impostors_rejected(scan_recognizer, scan_directory):
    probes = [np.load(get_scan_path(scan_directory, subject, 4)) for subject in range(4)]
    assert [scan_recognizer.identify(probe).name for probe in probes] == [f"staff {subject}" for subject in range(4)]
    assert not any(
        scan_recognizer.identify(get_scan_path(scan_directory, subject, i)) for subject in range(4, 8) for i in range(5)
    )
    genuine, impostor = (
        scan_recognizer.verify("staff 0", get_scan_path(scan_directory, subject, 4)) for subject in (0, 1)
    )
    assert (
        genuine
        and not impostor
        and genuine.threshold < scan_recognizer.identify(get_scan_path(scan_directory, 0, 4)).threshold
    )


def test_constructor_rejects_simulated_threshold_and_hand_model(tmp_path):
    with expect_code("not_calibrated"):
        PalmRecognizer(FORMAT1_PALM_MODEL, tmp_path / "g.db")
    with pytest.raises(InputError, match="expected a palm model, got a hand model"):
        PalmRecognizer(FORMAT1_DIRECTORY / "hand.tflite", tmp_path / "g.db")


def test_failure_to_acquire_aborts_enrollment(scan_recognizer, scan_directory):
    with pytest.raises(AcquisitionError):
        scan_recognizer.enroll("eve", [get_scan_path(scan_directory, 5, 0), np.full((9000, 3), np.nan)])
    assert "eve" not in scan_recognizer.list_names()


def test_commands_return_documented_exit_codes(scan_recognizer, scan_directory, tmp_path):
    genuine_path, impostor_path = get_scan_path(scan_directory, 0, 4), get_scan_path(scan_directory, 7, 4)
    invalid_path, options = tmp_path / "bad.ply", get_recognizer_options(scan_recognizer)
    invalid_path.write_text("ply")
    assert run_command("tfpalm", "verify", "staff 0", genuine_path, *options).exit_code == 0
    assert run_command("tfpalm", "verify", "staff 0", impostor_path, *options).exit_code == 1
    assert run_command("tfpalm", "verify", "nobody", genuine_path, *options).exit_code == 2
    assert run_command("tfpalm", "identify", genuine_path, impostor_path, *options).exit_code == 1
    result = run_command("tfpalm", "identify", invalid_path, genuine_path, impostor_path, *options)
    assert result.exit_code == 2 and "bad.ply" in result.stderr
    assert [row["name"] for row in parse_json_lines(result)] == ["staff 0", None]

    run_command("tfpalm", "enroll", "--from", scan_directory, "--only", "*7", *options)
    assert scan_recognizer.identify(impostor_path).name == "person77-0007"
    run_command("tfpalm", "remove", "staff 0", "--gallery", scan_recognizer.gallery.path)
    assert scan_recognizer.identify(genuine_path).name is None
    run_command("tfpalm", "enroll", "\x1b[2J[bold]", genuine_path, *options)
    listing = run_command("tfpalm", "list", "--gallery", scan_recognizer.gallery.path).stdout
    assert len(listing.splitlines()) == 5 and "\x1b" not in listing and "[bold]" in listing


@pytest.mark.slow
def test_calibrate_preserves_galleries_and_excludes_training_subjects(legacy_recognizer, scan_directory, tmp_path):
    model = shutil.copy(FORMAT1_PALM_MODEL, tmp_path / "m.tflite")
    site_directory = shutil.copytree(scan_directory, tmp_path / "site")
    # The stored model was trained on subjects of seed 1.
    simulate(site_directory, 6, 1, seed=1, force=True)
    (result,) = parse_json_lines(run_command("tfpalm", "calibrate", model, site_directory, "--fmr", "0.01", "--json"))
    assert result["left_out"] > 0 and result["people"] + result["left_out"] == 14 and result["simulated"]
    assert PalmModel(model).metadata.get_calibration("scan").fmr == 0.01
    recognizer = PalmRecognizer(model, legacy_recognizer.gallery.path, simulated=True)
    assert recognizer.identify(get_scan_path(scan_directory, 1, 4)).name == "staff 1"


@pytest.mark.slow
def test_calibrate_preserves_fmr_symlink_and_file_mode(scan_directory, tmp_path):
    model = shutil.copyfile(FORMAT1_PALM_MODEL, tmp_path / "m.tflite")
    model.chmod(0o640)
    (link := tmp_path / "current.tflite").symlink_to(model.name)
    run_command("tfpalm", "calibrate", model, scan_directory, "--fmr", "1e-5")
    run_command("tfpalm", "calibrate", link, scan_directory, "--only", "*[0-6]")
    calibration = PalmModel(model).metadata.get_calibration("scan")
    assert link.is_symlink() and (calibration.fmr, calibration.subject_count) == (1e-5, 100)
    assert stat.S_IMODE(model.stat().st_mode) == 0o640
