"""The outputs of `predict`, and overwrite protection for overlays and reports."""

import csv
import shutil
import signal
import subprocess
from importlib.metadata import version

import numpy as np
import pytest
from PIL import Image

from benchmarks.common.recording_writers import write_bag
from helpers import BIN, SAMPLE_CAMERA_TEXT, parse_json_lines, run_command, run_python
from tfedge import open_source, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME, load_sample_points


@pytest.fixture
def run_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a/f.png", "a/f.tif", "b/f.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(SAMPLE_FRAME, name)
    return lambda *arguments: run_command("tfhand", "predict", "--camera", SAMPLE_CAMERA_TEXT, *arguments)


def test_each_frame_gets_unique_overlay_path(run_predict, tmp_path):
    assert run_predict("a", "b", "--overlay", "out").exit_code == 0
    image_paths = sorted(path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.png"))
    assert image_paths == ["a/f.png.overlay.png", "a/f.tif.overlay.png", "b/f.overlay.png"]


@pytest.mark.parametrize(("target", "file"), [("out", "out/f.overlay.png"), ("o.gif", "o.gif"), ("o.webp", "o.webp")])
def test_overlay_overwrite_requires_same_source_or_force(run_predict, tmp_path, target, file):
    assert [run_predict(frame, "--overlay", target).exit_code for frame in ("a/f.png", "a/f.png", "b/f.png")] == [
        0,
        0,
        2,
    ]
    (tmp_path / file).write_text("mine")
    assert "--force" in run_predict("a/f.png", "--overlay", target).stderr and (tmp_path / file).read_text() == "mine"
    assert (
        run_predict("a/f.png", "--overlay", target, "--force").exit_code == 0 and (tmp_path / file).stat().st_size > 999
    )


@pytest.mark.slow
def test_report_overwrites_previous_report_but_not_user_files(recording_directory, tmp_path):
    def run_report(directory):
        return run_command("tfhand", "evaluate", "shipped", recording_directory, "--report", directory)

    (tmp_path / "predictions.txt").write_text("mine")
    assert "predictions.txt: is not from" in run_report(tmp_path).stderr
    assert (tmp_path / "predictions.txt").read_text() == "mine"
    assert [run_report(tmp_path / "report").exit_code for _ in range(2)] == [0, 0]


@pytest.fixture
def bag(tmp_path):
    depth = read_depth(SAMPLE_FRAME)
    return write_bag(tmp_path / "=a.bag", [depth, depth * 0 + 900, np.roll(depth, 9, axis=1)], SAMPLE_CAMERA)


def read_csv_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_csv_has_one_row_per_hand_and_escapes_formulas(run_predict, bag, tmp_path):
    lines = parse_json_lines(run_predict(bag.name, "--csv", "a.csv", "--json"))
    rows = read_csv_rows(tmp_path / "a.csv")
    assert [(row["frame"], row["id"], row["gesture"]) for row in rows] == [
        (f"./=a.bag#{index}", "0", "open_palm") for index in (0, 2)
    ]
    assert float(rows[1]["time_s"]) == lines[2]["time_s"] == pytest.approx(100 + 2 / 30)
    assert float(rows[1]["index_finger_tip_y"]) == lines[2]["hands"][0]["joints"][8][1]
    assert "--force" in run_predict("a", "--csv", "a.csv").stderr and read_csv_rows(tmp_path / "a.csv") == rows


def test_recording_overlay_writes_video_or_numbered_images(run_predict, bag, tmp_path):
    assert run_predict(bag, "--overlay", "o.mp4").exit_code == run_predict(bag, "--overlay", "out").exit_code == 0
    has_color = [np.ptp(frame.image, axis=2).max() > 100 for frame in open_source("o.mp4")]
    assert has_color == [True, False, True] and "--force" in run_predict(bag, "--overlay", "o.mp4").stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"=a.00000{i}.overlay.png" for i in range(3)]


@pytest.mark.parametrize("live", [False, True], ids=["saved", "--view"])
def test_rerun_output_contains_point_cloud_and_skeleton(live, bag, tmp_path):
    from rerun.chunk import RrdReader

    saved = tmp_path / "o.rrd"
    # With this variable, Rerun saves what it would have sent to the viewer.
    arguments, environment = (
        (["--view"], {"_RERUN_TEST_FORCE_SAVE": str(saved)}) if live else (["--overlay", saved], {})
    )
    result = run_python("from tfhand.cli import app; app()", "predict", bag, "--json", *arguments, **environment)
    logged = {}
    for chunk in RrdReader(saved).stream().to_chunks():
        batch = chunk.to_record_batch()
        has_points = "Points3D:positions" in batch.column_names
        logged.setdefault(chunk.entity_path, []).extend(batch["Points3D:positions"].to_pylist() if has_points else [])
    assert [len(joints) for joints in logged["/hands/joints"]] == [21, 0, 21] and len(logged["/cloud"][0]) > 10_000
    np.testing.assert_allclose(logged["/hands/joints"][0], parse_json_lines(result)[0]["hands"][0]["joints"], atol=0.01)
    assert "/hands/bones" in logged


def test_point_cloud_input_writes_overlay_image(run_predict, tmp_path):
    np.save("hand.npy", load_sample_points())
    assert run_predict("hand.npy", "--overlay", "out").exit_code == 0
    pixels = np.asarray(Image.open(tmp_path / "out" / "hand.overlay.png"))
    assert 0.08 < pixels.any(axis=2).mean() < 0.3 and (np.ptp(pixels, axis=2) > 100).sum() > 2000


@pytest.mark.parametrize(("interruption", "status"), [("Ctrl-C", 130), ("a closed pipe", 141)])
@pytest.mark.slow
def test_interruption_finalizes_output_files(interruption, status, tmp_path):
    for index in range(3000):
        (tmp_path / f"{index}.png").symlink_to(SAMPLE_FRAME)
    arguments = "predict", ".", "--camera", SAMPLE_CAMERA_TEXT, "--csv", "o.csv", "--overlay", "o.mp4"
    with subprocess.Popen([BIN / "tfhand", *arguments], cwd=tmp_path, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT) if interruption == "Ctrl-C" else child.stdout.close()
        assert child.wait(60) == status
    rows = read_csv_rows(tmp_path / "o.csv")
    assert 0 < len(rows) == len(list(open_source(tmp_path / "o.mp4"))) < 3000 and rows[-1]["pinky_tip_z"]


@pytest.mark.slow
def test_extreme_frame_sizes_render_within_4_gb(tmp_path):
    shapes = (100, 100), (7000, 9000), (8, 20_000), (20_000, 16)
    for index, (height, width) in enumerate(shapes):
        matrix = [[9000, 0, width / 2], [0, 9000, height / 2], [0, 0, 1]]
        np.savez(tmp_path / f"{index}", depth=np.full((height, width), 900, np.uint16), K=matrix)
    code = "import resource as r; r.setrlimit(r.RLIMIT_AS, (2**32, 2**32)); from tfhand.cli import app; app()"
    for name in ("o.gif", "o.webp", "o.mp4", "out"):
        assert run_python(code, "predict", tmp_path, "--overlay", tmp_path / name).stdout.count("hands: none") == 4
    assert len(list(open_source(tmp_path / "o.mp4"))) == 4 == len(list((tmp_path / "out").iterdir()))


@pytest.mark.parametrize("program", ["tfhand", "tfpalm", "tfedge"])
def test_each_command_prints_version(program):
    assert run_command(program, "--version").stdout == f"tfhand {version('tfhand')}\n"
