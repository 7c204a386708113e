"""The simulator's stereo artifacts, degradations, tables and dark sleeves."""

import numpy as np
import pytest

from tfedge import Camera
from tfhand.simulation.hands import sample_hands
from tfhand.simulation.primitives import Primitives
from tfhand.simulation.scenes import Scene, SceneSampler, sample_camera
from tfhand.simulation.sensors import degradations
from tfhand.simulation.sensors.depth_sensor import Sensor, apply_sensor_noise
from tfhand.simulation.sensors.mixture import sample_sensor
from tfhand.simulation.sensors.stereo import StereoEffects
from tfhand.simulation.tabletop import build_tabletop

NO_EFFECTS = StereoEffects(0, 0, 0, 1, 0, 1, 700, 1e5, -9, 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def render_two_bars(rng, background_mm, **effects):
    """Return the middle row of two bars at 700 mm, in columns 20-29 and 33-42."""
    depth = np.full((40, 64), background_mm, np.float32)
    depth[:, 20:30] = depth[:, 33:43] = 700
    return apply_sensor_noise(rng, depth, Sensor(stereo=NO_EFFECTS._replace(**effects)))[20]


def test_block_matching_closes_narrow_gaps_without_growing_the_outline(rng):
    assert np.flatnonzero(render_two_bars(rng, 1000, gap_px=2) == 700).tolist() == list(range(20, 43))
    assert np.count_nonzero(render_two_bars(rng, 1000, gap_px=1) == 700) == 20


def test_block_matching_bridges_only_to_nearby_surfaces(rng):
    near, far = (render_two_bars(rng, background_mm, block_px=2, bridge_mm=60) for background_mm in (720, 900))
    assert 704 < near[20] < near[19] < 716
    assert far[19:21].tolist() == [900, 700]


def test_alignment_shadow_has_the_width_of_the_disparity_difference(rng):
    # 14,000 / 700 - 14,000 / 1,000 is 6 pixels.
    assert np.flatnonzero(render_two_bars(rng, 1000, alignment_px_mm=14_000)[:20] == 0).tolist() == list(range(14, 20))


def test_phase_noise_keeps_near_surfaces_and_randomizes_missing_depth(rng):
    depth = np.zeros((100, 200), np.float32)
    depth[:, :100] = 300
    options = {"sigma_mm": 2, "distance_mm": 300, "exponent": 3, "wrap_mm": 3000, "background_mm": 4000}
    noisy = degradations.add_phase_noise(rng, depth, **options)
    assert noisy[:, :100].std() == pytest.approx(2, abs=0.8)
    np.testing.assert_allclose(np.percentile(noisy[:, 100:], (25, 50, 75)), (750, 1500, 2250), atol=80)


@pytest.mark.parametrize(("mode", "expected"), [(0, 500), (1, 500), (2, 300)])
def test_hole_filling_spans_only_narrow_gaps(rng, mode, expected):
    row = np.array([[500, 0, 0, 300, 0, 0, 0, 400]], np.float32)
    filled = degradations.fill_holes(rng, row, max_width_px=2, mode=mode)
    assert filled[0].tolist() == [500, expected, expected, 300, 0, 0, 0, 400]


def test_every_sampled_sensor_gives_finite_nonnegative_depth(rng):
    for shape in [(1, 1), (2, 90), (50, 60)] * 100:
        distance_mm = rng.uniform(200, 2400)
        depth = np.where(rng.random(shape) < 0.5, distance_mm, 9000).astype(np.float32)
        sensed = apply_sensor_noise(rng, depth, sample_sensor(rng, distance_mm, rng.uniform(50, 600)))
        assert sensed.shape == shape and sensed.dtype == np.float32 and 0 <= sensed.min() <= sensed.max() < 65535


def test_table_lies_below_the_hand_and_faces_the_camera(rng):
    heights_mm = []
    for hand in sample_hands(rng, 100):
        hand = hand.apply_transform(np.eye(3), np.array([0, 0, 700]))
        _, down, _, center, half_sizes = build_tabletop(rng, hand).boxes[0]
        surface_mm = center @ down - half_sizes[1]
        assert surface_mm > 0
        heights_mm.append(surface_mm - (hand.joints @ down).max())
    assert min(heights_mm) > -7 and 15 < np.sum(np.array(heights_mm) < 15) < 70


def test_dark_primitive_occludes_and_has_no_depth(rng):
    wall = Primitives(boxes=np.array([[*np.eye(3), (0, 0, 920), (900, 900, 20)]]))
    sleeve = Primitives(np.array([[[0, -99, 400, 20], [0, 99, 400, 20]]], float))
    depth = Scene([], wall, sleeve).render_depth(rng, Camera(200, 200, 20, 20), (41, 41), Sensor())
    assert depth[20, [0, 20, 40]].tolist() == [900, 0, 900]


def test_hand_depths_span_working_range():
    sampler = SceneSampler(np.random.default_rng(0))
    depths_mm = [
        sampler.sample_scene(sample_camera(sampler.rng), no_background_probability=1).hands[0].center[2]
        for _ in range(300)
    ]
    assert min(depths_mm) < 260 and max(depths_mm) > 2200
