"""The layers of the point-cloud baselines."""

import numpy as np
import pytest

from tfedge.runtime.runner import TfliteRunner
from tfexport.convert import Signature, convert_signatures
from tfpalm.layers.farthest_point_order import FarthestPointOrder
from tfpalm.layers.point_alignment import PointAlignment
from tfpalm.layers.point_jitter import PointJitter

POINTS = np.random.default_rng(0).normal(size=(2, 40, 3)).astype(np.float32)


def test_each_leading_point_is_farthest_from_its_predecessors():
    for original, ordered in zip(POINTS, np.asarray(FarthestPointOrder(10)(POINTS)), strict=True):
        assert sorted(ordered.tolist()) == sorted(original.tolist())
        for count in range(1, 10):
            distances = np.linalg.norm(ordered[:, None] - ordered[:count], axis=2).min(axis=1)
            assert distances.argmax() == count


def test_farthest_point_order_converts_to_tflite():
    layer = FarthestPointOrder(10)
    content = convert_signatures({"f": Signature(lambda inputs: {"y": layer(inputs["x"])}, {"x": POINTS})})
    np.testing.assert_array_equal(TfliteRunner(content)("f", x=POINTS[0])["y"], layer(POINTS)[0])


def test_alignment_starts_as_identity_and_penalizes_a_stretch():
    layer = PointAlignment(orthogonality_weight=0.5)
    np.testing.assert_allclose(layer(POINTS), POINTS, atol=1e-6)
    assert float(layer.losses[0]) == 0
    layer.residual.bias.assign(np.diag([1, 0, 0]).ravel())
    np.testing.assert_allclose(layer(POINTS), POINTS * (2, 1, 1), atol=1e-6)
    assert float(layer.losses[0]) == pytest.approx(0.5 * 3**2)


def test_jitter_rotates_about_z_and_adds_noise_only_in_training():
    assert np.array_equal(PointJitter()(POINTS), POINTS)
    rotated = np.asarray(PointJitter(rotation_deg=90, sigma=0)(POINTS, training=True))
    assert np.array_equal(rotated[..., 2], POINTS[..., 2]) and not np.allclose(rotated, POINTS)
    np.testing.assert_allclose(np.linalg.norm(rotated, axis=2), np.linalg.norm(POINTS, axis=2), atol=1e-5)
    noisy = np.asarray(PointJitter(rotation_deg=0, sigma=0.1)(POINTS, training=True))
    assert (noisy - POINTS).std() == pytest.approx(0.1, rel=0.25)
