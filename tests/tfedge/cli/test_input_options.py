"""How commands treat their inputs: directories with labels, depth units, `--rectified` and `--overlay`."""

import json
from importlib import import_module

import numpy as np
import pytest
from PIL import Image
from typer.main import get_command

from helpers import run_command
from input_helpers import HALF_CAMERA_TEXT, HALF_DEPTH, assert_predicts_sample_hand
from tfedge import InputError
from tfedge.io.reports import write_report_metrics

CAMERA = "--camera", HALF_CAMERA_TEXT


@pytest.fixture
def frame_path(tmp_path):
    (tmp_path / "frames").mkdir()
    Image.fromarray(HALF_DEPTH).save(path := tmp_path / "frames" / "0_Depth.png")
    return path


def test_labels_beside_depth_frames_are_not_read_as_clouds(frame_path):
    for name in ("0_Joint.obj", "0_Mesh.obj", "0_keypoints.xyz", "0_skeleton.ply", "0_ground_truth.xyz"):
        frame_path.with_name(name).write_text("v 1 2 3\n" * 21)
    np.save(frame_path.with_name("joints_mm.npy"), np.ones((21, 3)))
    assert assert_predicts_sample_hand(frame_path.parent, *CAMERA) == ""


def test_directory_without_frames_does_not_stop_other_inputs(frame_path, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "empty: no file" in assert_predicts_sample_hand(tmp_path / "empty", frame_path, *CAMERA, status=2)


def test_unknown_overlay_suffix_is_rejected_unless_it_is_a_directory(frame_path, tmp_path):
    result = run_command("tfhand", "predict", frame_path, *CAMERA, "--overlay", tmp_path / "out.bvh")
    assert result.exit_code == 2 and "expected --overlay" in result.stderr and not (tmp_path / "out.bvh").exists()
    (tmp_path / "run.2").mkdir()
    assert_predicts_sample_hand(frame_path, *CAMERA, "--overlay", tmp_path / "run.2")
    assert (tmp_path / "run.2" / "0_Depth.overlay.png").exists()


@pytest.mark.parametrize("unit_mm", [2, 4, 10])
def test_coarse_depth_unit_gets_advice(unit_mm, frame_path):
    Image.fromarray(HALF_DEPTH // unit_mm).save(frame_path)
    result = run_command("tfhand", "predict", frame_path, *CAMERA)
    assert "--depth-unit" in result.stderr and (result.exit_code == 2 or "hands: right" in result.stdout)


def test_scene_that_is_all_too_near_gets_advice_even_without_a_hand(frame_path):
    Image.fromarray(np.full_like(HALF_DEPTH, 150)).save(frame_path)
    result = run_command("tfhand", "predict", frame_path, *CAMERA)
    assert result.exit_code == 2 and "--depth-unit, such as 10" in result.stderr
    assert run_command("tfhand", "predict", frame_path, *CAMERA, "--depth-unit", 1).exit_code == 0


@pytest.mark.parametrize("program", ["tfhand", "tfpalm"])
def test_every_command_with_camera_has_rectified(program):
    commands = get_command(import_module(f"{program}.cli").app).commands.values()
    names = [{parameter.name for parameter in command.params} for command in commands]
    assert {"rectified" in parameters for parameters in names if "camera" in parameters} == {True}


def test_rectified_selects_projection_matrix(frame_path, tmp_path):
    fields = {"K": [99, 0, 9, 0, 99, 9, 0, 0, 1], "D": [-0.3], "P": [238, 0, 160, 0, 0, 238, 120, 0, 0, 0, 1, 0]}
    (tmp_path / "c.json").write_text(json.dumps(fields))
    assert_predicts_sample_hand(frame_path, "--camera", tmp_path / "c.json", "--rectified")


@pytest.mark.parametrize(
    "argv",
    [
        ("tfhand", "simulate", "--frames", 1, "--out", "frames.bag"),
        ("tfpalm", "simulate", "--out", "palms.zip"),
        ("tfedge", "vectors", "shipped", "--out", "vectors.npz"),
    ],
    ids=lambda argv: argv[-1],
)
def test_output_directory_with_file_suffix_is_rejected(argv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_command(*argv)
    assert result.exit_code == 2 and "is a directory" in result.stderr and not any(tmp_path.iterdir())


def test_report_directory_with_file_suffix_is_rejected(tmp_path):
    with pytest.raises(InputError, match="is a directory"):
        write_report_metrics(tmp_path / "report.pdf", {}, ())
    write_report_metrics(tmp_path / "lr-0.001", {}, ())
    assert [path.name for path in tmp_path.iterdir()] == ["lr-0.001"]
