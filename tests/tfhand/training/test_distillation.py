"""The student network, hard negative mining, and the detector's outlier filter."""

from types import SimpleNamespace

import numpy as np
import pytest

import tfhand
from tfedge import InputError
from tfhand.models.voting_pipeline import compute_distillation_loss
from tfhand.settings import get_preset
from tfhand.training.hard_negatives import HardNegativeMiner


def test_distillation_loss_is_the_weighted_joint_distance_on_labeled_hands():
    teacher = {"folds": np.zeros((2, 1, 21, 3), "float32"), "logits": np.full((2, 3), 30, "float32")}
    student = {**teacher, "folds": teacher["folds"] + np.float32([0.3, 0.4, 0])}
    loss = compute_distillation_loss(student, teacher, np.float32([1, -1]))
    np.testing.assert_allclose(loss, [8 * 0.5, 0], atol=1e-3)


def test_student_requires_voting_encoder():
    with pytest.raises(InputError, match="a student needs the encoder `votes`"):
        get_preset("lite", student_widths=(8, 8, 8))


def test_miner_replays_only_false_detections_as_negatives():
    model = SimpleNamespace(predict_on_batch=lambda inputs: {"presence": inputs["window"] >= 700})
    miner = HardNegativeMiner(model, batch_size=100)

    def build_batch(presence_label):
        inputs = {
            "window": np.arange(1000.0)[:, None],
            "side": np.ones((1000, 1)),
            "truth": np.full((1000, 1), presence_label),
        }
        return inputs, np.ones((1000, 21, 3))

    miner.mix_into_batch(build_batch(0))
    assert miner.mine_candidates() == 0.3
    inputs, _ = miner.mix_into_batch(build_batch(1))
    replayed = inputs["window"][inputs["truth"] == 0]
    assert len(replayed) == 3 and replayed.min() >= 700


def test_isolated_outliers_do_not_move_the_detector_anchors():
    frame = np.full((1, 96, 128), 800, "float32")
    frame[0, 5::9, 5::9] = 150
    inputs = {"frame": frame, "camera": np.float32([[100, 100, 64, 48]])}
    unfiltered, filtered = (
        tfhand.HandDetector(despeckle=option)(inputs)["anchors"][..., 2] for option in (False, True)
    )
    assert np.min(unfiltered) == 150 and np.min(filtered) == np.max(filtered) == 800
