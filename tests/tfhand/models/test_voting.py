"""The geometry and training of the encoder `votes`."""

import keras
import numpy as np
import pytest

import tfhand
from helpers import skip_checkpoints_before
from tfedge import Camera, HandTracker, InputError, read_depth
from tfedge.hands.roi import DepthCropConfig
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME, load_sample_points
from tfhand.layers.votes import Votes
from tfhand.layers.window_cells import WindowCells
from tfhand.settings import get_preset
from tfhand.training.batch_generators import RecordedBatchGenerator

TINY_OVERRIDES = {
    "window_pixels": 32,
    "points": 256,
    "cell_widths": (16, 16),
    "cell_blocks": 0,
    "local_widths": (16,),
    "batch_size": 8,
}
RIGHT = np.ones((1, 1), np.float32)


def add_batch_axis(arrays):
    return {name: np.float32(value)[None] for name, value in arrays.items()}


@pytest.mark.parametrize("side", [1, -1])
def test_cell_positions_lie_on_input_surface(side):
    normal, (rows, columns) = np.array([0.3, -0.2, 1]), np.indices((480, 640))
    depth = 600 / (SAMPLE_CAMERA.unproject(np.stack([columns, rows, rows * 0 + 1], axis=-1)) @ normal)
    inputs = add_batch_axis(DepthCropConfig(32, 120).cut(depth, SAMPLE_CAMERA, np.array([180, -110, 524.0])))
    frustum, cells = WindowCells(32, 120).from_window(**inputs, side=side * RIGHT)
    points = np.asarray(frustum.to_camera(cells.positions))[0]
    assert np.abs(points @ normal - 600).max() < 0.5 and side * (points[7, 0] - points[0, 0]) > 50
    np.testing.assert_allclose(frustum.to_local(points[None]), cells.positions, atol=1e-4)


def test_rasterized_point_cloud_matches_depth_crop():
    layer, points = WindowCells(80, 260), np.random.default_rng(0).permutation(load_sample_points())[:2048]
    window = DepthCropConfig(80, 260).cut(read_depth(SAMPLE_FRAME), SAMPLE_CAMERA, SAMPLE_CENTER_MM)
    cells = (
        layer.from_window(**add_batch_axis(window), side=RIGHT)[1],
        layer.from_points(points[None], SAMPLE_CENTER_MM[None, None], RIGHT)[1],
    )
    # The cloud ends at the wrist, so only the upper part is comparable.
    from_window, from_points = (np.asarray(cell_grid.features)[0, :15] for cell_grid in cells)
    assert np.mean(from_window[..., :16] == from_points[..., :16]) > 0.95
    is_full = (from_window[..., :16] * from_points[..., :16]).all(axis=-1)
    assert is_full.sum() > 20 and np.abs(from_window - from_points)[is_full, -1].mean() * 130 < 1.5


def test_votes_return_weighted_mean():
    positions = np.float32([[[0, 0, 1], [1, 0, 3]]])
    cells = np.float32([[[[0, 4, 0, 0], [np.log(3), 0, 8, -4]]]])
    # A quarter of (1, 0, 1), and three quarters of (1, 2, 2).
    np.testing.assert_allclose(Votes(offset_scale=0.25)(cells, positions)["points"], [[[1, 1.5, 1.75]]], rtol=1e-6)


def test_model_mirrors_left_hand_internally():
    model, depth = tfhand.load_pose_model("shipped"), read_depth(SAMPLE_FRAME)
    window = model.architecture.window
    right = model({**add_batch_axis(window.cut(depth, SAMPLE_CAMERA, SAMPLE_CENTER_MM)), "side": RIGHT})
    mirrored = window.cut(depth[:, ::-1], SAMPLE_CAMERA.flip_horizontally(640), SAMPLE_CENTER_MM * (-1, 1, 1))
    left, wrong = (model({**add_batch_axis(mirrored), "side": side * RIGHT}) for side in (-1, 1))
    np.testing.assert_allclose(left["joints"] * (-1, 1, 1), right["joints"], atol=0.5)
    assert float(wrong["presence"][0, 0]) > 0.9 and float(wrong["other_side"][0, 0]) > 0.5


def test_recorded_crops_are_upright_and_aligned_with_labels(recording_directory):
    generator = RecordedBatchGenerator(
        tfhand.HandDataSource(recording_directory).find_recordings("train"),
        *get_preset("voting"),
        seed=0,
        validation=0.5,
    )
    distances_mm = []
    for inputs, joints in map(generator.get_validation_example, range(generator.validation_size)):
        camera = Camera(*inputs["camera"])
        wrist, mcp_joint = camera.project(joints[[0, 9]])
        np.testing.assert_allclose([wrist[0], *mcp_joint[:2]], 39.5, atol=0.01)
        distances_mm.append(
            np.linalg.norm(camera.to_point_cloud(inputs["window"])[:, None] - joints, axis=2).min(axis=0)
        )
    assert np.median(distances_mm) < 15


@pytest.mark.slow
@pytest.mark.usefixtures("networks_only_export")
def test_voting_model_trains_saves_and_exports(recording_directory, tmp_path):
    with skip_checkpoints_before(35):
        run = tfhand.train(
            recording_directory, tmp_path / "run", preset="voting", epochs=35, simulated_share=0, **TINY_OVERRIDES
        )
    assert run.history[-1]["val_error_mm"] < 0.85 * run.history[0]["val_error_mm"]
    assert keras.saving.load_model(run.model_path).architecture.encoder == "votes"
    assert tfhand.export(run.directory, tmp_path / "m.tflite", precision="float32")["drift_mm"] < 0.1
    assert HandTracker(SAMPLE_CAMERA, tmp_path / "m.tflite").metadata.upright


def test_incompatible_settings_raise_input_error():
    with pytest.raises(InputError, match="multiple of 16"):
        get_preset("lite", encoder="votes")
