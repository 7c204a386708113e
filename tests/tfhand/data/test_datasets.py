import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from dataset_writers import WRITERS, format_row, write_cvar, write_icvl, write_msra
from helpers import parse_json_lines, run_command
from tfedge import InputError
from tfhand import HandDataSource, evaluate
from tfhand.data.cache import CropCache
from tfhand.evaluation.metrics import summarize_errors
from tfhand.settings import get_preset
from tfhand.training.batch_generators import RecordedBatchGenerator


def load_labels(directory, **options):
    return np.array(
        [f.joints_mm for r in HandDataSource(directory, **options).find_recordings("train") for f in r.iter_frames()]
    )


@pytest.mark.parametrize("layout", WRITERS)
def test_layout_is_detected_and_read_in_camera_millimeters(layout, tmp_path):
    expected = WRITERS[layout](tmp_path)
    recording = HandDataSource(tmp_path).find_recordings("train")[-1]
    frames = list(recording.iter_frames())
    assert recording.layout == layout and recording.handedness == ("left" if layout == "icvl" else "right")
    np.testing.assert_allclose([frame.joints_mm for frame in frames], expected, atol=0.02)
    depth = recording.load_depth(frames[0])
    assert depth.max() < 30000
    assert np.linalg.norm(recording.camera.to_point_cloud(depth) - expected[0][9], axis=1).min() < 60


def test_msra_center_is_computed_from_pixels(tmp_path):
    write_msra(tmp_path, 1)
    (recording,) = HandDataSource(tmp_path).find_recordings("train")
    frame = next(recording.iter_frames())
    depth = recording.load_depth(frame)
    shifted_frame = frame._replace(joints_mm=frame.joints_mm + 99)
    assert recording.compute_crop_center(shifted_frame, depth)[2] == pytest.approx(depth[depth > 0].mean(), abs=0.01)


def test_msra_valid_list_filters_frames_and_validates_length(tmp_path):
    write_msra(tmp_path / "msra", 1)
    cells = np.empty((9, 17), object)
    cells.fill(np.array([[1], [0], [1], [1]], np.uint8))
    savemat(tmp_path / "valid.mat", {"msra_valid": cells})
    np.testing.assert_array_equal(
        load_labels(tmp_path / "msra", valid=tmp_path / "valid.mat"), load_labels(tmp_path / "msra")[[0, 2, 3]]
    )
    cells.fill(np.ones((5, 1), np.uint8))
    savemat(tmp_path / "valid.mat", {"msra_valid": cells})
    with pytest.raises(InputError, match="lists 5 frames for P0/1, which has 4"):
        load_labels(tmp_path / "msra", valid=tmp_path / "valid.mat")


@pytest.mark.parametrize("count", ["4", "3"])
def test_label_count_mismatch_raises_input_error(tmp_path, count):
    write_msra(tmp_path, 1)
    path = tmp_path / "P0" / "1" / "joint.txt"
    path.write_text("\n".join([count, *path.read_text().splitlines()[2:]]))
    with pytest.raises(InputError, match=r"joint\.txt.*3 rows"):
        load_labels(tmp_path)


def test_missing_images_are_skipped_counted_and_reported(tmp_path):
    write_cvar(tmp_path)
    (tmp_path / "P1" / "000001_depth.png").unlink()
    result = run_command("tfhand", "evaluate", "shipped", tmp_path, "--crop", "labels", "--json")
    assert [parse_json_lines(result)[0][key] for key in ("frames", "skipped", "crop")] == [2, 1, "labels"]
    assert "Skipped 1" in result.stderr
    assert len(CropCache(HandDataSource(tmp_path).find_recordings("train")[0], 200, 2)) == 2


def test_unknown_sequence_or_empty_directory_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="no labels found"):
        HandDataSource(tmp_path).find_recordings("train")
    write_cvar(tmp_path)
    with pytest.raises(InputError, match="no subject, sequence or split matches 'P9'; it has P1"):
        HandDataSource(tmp_path, ["P1", "P9"]).find_recordings("train")


def test_custom_labels_accept_spreadsheet_export_in_any_column_order(recording_directory, tmp_path):
    shutil.copy(recording_directory / "recording.json", tmp_path)
    rows = [line.split(",") for line in (recording_directory / "labels.csv").read_text().splitlines()]
    lines = [
        ";".join(field.replace(".", ",") if i else field for i, field in reversed(list(enumerate(row)))) for row in rows
    ]
    (tmp_path / "LABELS.CSV").write_text(
        "\ufeffMy hands\r\n" + lines[0].upper() + "\r\n;;;\r\n" + "\r\n".join(lines[1:])
    )
    np.testing.assert_array_equal(load_labels(tmp_path), load_labels(recording_directory))
    assert next(HandDataSource(tmp_path).find_recordings("train")[0].iter_frames()).path.name == "000000.png"


def test_custom_labels_in_meters_or_with_totals_row_raise_input_error(tmp_path):
    skeleton = {"names": ["wrist", "tip"], "parents": [-1, 0]}
    (tmp_path / "recording.json").write_text(json.dumps({"camera": "cvar", "skeleton": skeleton}))
    (tmp_path / "labels.csv").write_text("a.png,0,0,0.5,0,0.1,0.5\n")
    with pytest.raises(InputError, match=r"labels\.csv: row 1: expected finite joints in millimetres"):
        load_labels(tmp_path)
    (tmp_path / "labels.csv").write_text("a.png,0,0,500,0,90,500\nTotal,0,0,500,0,90,500\n")
    with pytest.raises(InputError, match=r"labels\.csv: row 2: expected the name of a depth file.*'Total'"):
        load_labels(tmp_path)


@pytest.mark.parametrize("summarize", [np.sum, np.mean])
@pytest.mark.parametrize("caption", ["", "Total", "Avg. w/o outliers"])
@pytest.mark.parametrize(
    ("file_name", "name_pattern", "value_count"),
    [
        ("labels.csv", "{}.png", 63),
        ("joint.txt", "P1/{}.png", 63),
        ("labels.txt", "a/{}.png", 48),
        ("joint.txt", "", 63),
        ("test_labels.txt", "", 42),
    ],
    ids=["own", "cvar", "icvl", "msra", "nyu"],
)
def test_summary_row_among_labels_is_rejected(file_name, name_pattern, value_count, caption, summarize, tmp_path):
    (tmp_path / "recording.json").write_text('{"camera": "cvar"}')
    if not name_pattern:
        (tmp_path / "000000_depth.bin").touch()
    values = np.random.default_rng(0).uniform(300, 400, (4, value_count)).round(3)
    rows = [f"{name_pattern.format(index)} {format_row(row)}" for index, row in enumerate(values)]
    (tmp_path / file_name).write_text("\n".join(rows))
    (recording,) = HandDataSource(tmp_path, ["*"]).find_recordings("train")
    assert len(list(recording.iter_frames())) == 4
    rows.insert(3, f"{caption} {format_row(summarize(values[:3], axis=0))}")
    (tmp_path / file_name).write_text("\n".join(rows))
    with pytest.raises(InputError, match=rf"{file_name}: .*(row|line) 4"):
        list(recording.iter_frames())


@pytest.mark.parametrize("unit", ["1,000", 0, True])
def test_invalid_depth_unit_of_a_recording_is_rejected(unit, tmp_path):
    (tmp_path / "recording.json").write_text(json.dumps({"camera": "cvar", "depth_unit_mm": unit}))
    (tmp_path / "labels.csv").touch()
    with pytest.raises(InputError, match=r"recording\.json: depth_unit_mm: expected a positive number"):
        HandDataSource(tmp_path).find_recordings("train")


def test_cache_is_reused_until_a_file_or_setting_changes(tmp_path):
    write_cvar(tmp_path)

    def open_cache(**options):
        return CropCache(HandDataSource(tmp_path, **options).find_recordings("train")[0], 200, 2)

    first = open_cache()
    mtime_ns, before = first.path.stat().st_mtime_ns, first[0].depth_mm.max()
    assert open_cache().path.stat().st_mtime_ns == mtime_ns
    image = tmp_path / "P1" / "000000_depth.png"
    Image.fromarray(np.full((240, 320), round(first[0].center_mm[2]) + 7, np.uint16)).save(image)
    assert open_cache()[0].depth_mm.max() == round(first[0].center_mm[2]) + 7 != before
    assert open_cache(depth_unit_mm=1.01)[0].depth_mm.max() > open_cache()[0].depth_mm.max()


def test_validation_split_is_recording_end_or_whole_subjects(tmp_path):
    settings = get_preset("lite", batch_size=2)
    last = write_msra(tmp_path, 5)
    multi_subject = RecordedBatchGenerator(HandDataSource(tmp_path).find_recordings("train"), *settings, 0, 0.25)
    np.testing.assert_allclose(
        [multi_subject.get_validation_example(i)[1] for i in range(multi_subject.validation_size)], last, atol=0.01
    )
    single_subject = RecordedBatchGenerator(
        HandDataSource(tmp_path, ["P4"]).find_recordings("train"), *settings, 0, 0.25
    )
    np.testing.assert_allclose(
        [single_subject.get_validation_example(i)[1] for i in range(single_subject.validation_size)],
        last[-1:],
        atol=0.01,
    )
    np.testing.assert_array_equal(
        single_subject.build_batch(3)[0]["window"], single_subject.build_batch(3)[0]["window"]
    )


def test_metrics_count_missed_frames_as_failures():
    result = summarize_errors(np.array([[2, 4], [4, 20], [np.nan, np.nan], [30, 30]]), ["a", "b"])
    assert (result["missed"], result["mean_error_mm"], result["per_joint_mm"]) == (1, 15, {"a": 12, "b": 18})
    assert result["success_rate"]["by_mean_error"]["15"] == 0.5
    assert result["success_rate"]["by_worst_joint"]["15"] == 0.25


def test_report_predictions_reproduce_metrics_and_validate_frame_count(tmp_path):
    write_icvl(tmp_path / "icvl")
    result = evaluate("shipped", tmp_path / "icvl", crop="labels", report=tmp_path / "report")
    text = tmp_path / "report" / "predictions.txt"
    assert result["joints_scored"] == 15
    assert evaluate(text, tmp_path / "icvl")["mean_error_mm"] == pytest.approx(result["mean_error_mm"], abs=0.01)
    assert all(Image.open(tmp_path / "report" / name).width > 500 for name in ("success_rate.png", "overlays.png"))
    text.write_text("\n".join(text.read_text().splitlines()[1:]))
    with pytest.raises(InputError, match="has 3 frames, but the labels have 4"):
        evaluate(text, tmp_path / "icvl")
