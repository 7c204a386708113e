"""The locators' simulator, augmentation and training."""

import json

import keras
import numpy as np
import pytest

from tfedge import PalmModel
from tfedge.palms.acquisition.landmarks import FINGER_BASES, HAND_CLASSES, LANDMARK_COUNT, MIRRORED_LANDMARKS, WRIST
from tffit.batches import stack_examples
from tffit.pretraining import PretrainingSchedule
from tfpalm.models.hand_locator import HandLocator
from tfpalm.simulation.backgrounds import add_finger_like_pattern
from tfpalm.simulation.camera_effects import capture_scene
from tfpalm.simulation.lighting import composite_surface, sample_lighting, warp_gbuffer
from tfpalm.simulation.locator_samples import LocatorSampleGenerator
from tfpalm.simulation.surfaces import DEPTH, OPACITY, ZERO_LEVEL, Projection, Solid, VisibleSurface
from tfpalm.training.locator import LocatorTrainer, augment_batch, train_locators

pytestmark = pytest.mark.xdist_group("code")


@pytest.fixture(scope="module")
def generator():
    return LocatorSampleGenerator(5, 16)


@pytest.fixture(scope="module")
def upright_batch(generator):
    return stack_examples([generator.generate_sample(np.random.default_rng(i), True) for i in range(64)])


@pytest.fixture(scope="module")
def sphere():
    """A sphere of radius 20 pixels, with its center as the only landmark."""
    solid = Solid(1)
    solid.add_capsule((0, 0, 0, 40), (0, 0, 0, 40), 0)
    surface = VisibleSurface(solid, Projection(np.eye(3), np.zeros(3), 1e6, 2, 32 + 32j, (64, 64)))
    zeros = np.zeros(len(surface.points))
    return surface.build_sprite(zeros, zeros, zeros, np.zeros((1, 3)), "none")


def test_rendered_sphere_has_analytic_area_and_depth(sphere):
    center = sphere.landmarks[0]
    assert sphere.gbuffer[..., OPACITY].sum() / 255 == pytest.approx(np.pi * 20**2, rel=0.05)
    assert sphere.gbuffer[round(center.imag), round(center.real), DEPTH] == ZERO_LEVEL - 20


@pytest.mark.parametrize("half_axis", [24 + 0j, 24j, -24 + 0j])
def test_key_light_direction_is_independent_of_sprite_rotation(sphere, half_axis):
    light = sample_lighting(np.random.default_rng(0))._replace(key_x=0.8, key_y=0.0, key_z=0.6, fill=0.0, ambient=0.0)
    scene, surface = (
        np.zeros((96, 96), np.float32),
        warp_gbuffer(sphere.gbuffer, sphere.landmarks[0], half_axis, 1j * half_axis),
    )
    composite_surface(scene, surface, light, 0.5, 1.0, scene.copy())
    assert scene[:, 48:].sum() > 2 * scene[:, :48].sum()
    assert scene[:48].sum() == pytest.approx(scene[48:].sum(), rel=0.05)


def test_camera_tolerates_negative_rounding_errors():
    scene = np.full((96, 96), -1e-7, np.float32)
    assert all(np.isfinite(capture_scene(np.random.default_rng(seed), scene, True)).all() for seed in range(8))


def test_samples_are_determined_by_seed(generator):
    first, second = (generator.generate_sample(np.random.default_rng(3), False)[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_bundled_landmark_network_agrees_with_simulator_labels(upright_batch):
    (views, labels), run = upright_batch, PalmModel().run
    outputs = [run("landmarks", view=view) for view in views]
    classes = np.array([output["verdict"].argmax() for output in outputs])
    assert np.mean(classes == labels["verdict"]) > 0.75
    errors = (np.array([output["points"] for output in outputs]) - labels["points"]) @ (1, 1j)
    palm_errors = errors[labels["verdict"] <= HAND_CLASSES.index("left"), : FINGER_BASES.stop]
    assert len(palm_errors) > 15
    assert np.median(np.abs(palm_errors)) < 0.05
    # A constant offset would move the palm ROI away from that of enrolled templates.
    assert np.abs(np.median(palm_errors.imag, axis=0)).max() < 0.03


def test_bundled_landmark_network_rejects_finger_like_patterns():
    rng, run = np.random.default_rng(0), PalmModel().run
    scenes = [add_finger_like_pattern(rng, np.ones((96, 96), np.float32)) for _ in range(30)]
    classes = [run("landmarks", view=capture_scene(rng, scene, True))["verdict"].argmax() for scene in scenes]
    assert {HAND_CLASSES[index] for index in classes} == {"none"}


def test_augmentation_keeps_labels_aligned_with_images():
    views, points = np.zeros((16, 96, 96), np.float32), np.zeros((16, 2, 2), np.float32)
    # A square at column 72 and row 36, right of the center.
    views[:, 32:40, 68:76], points[:, 0] = 200, (0.5, -0.25)
    labels = {
        "points": points,
        "verdict": np.full(16, HAND_CLASSES.index("right")),
        "silhouette": views[:, ::4, ::4] / 200,
    }
    views, labels = keras.tree.map_structure(
        np.array, augment_batch(views, labels, [0, 1], keras.random.SeedGenerator(0))
    )
    for images in (views, labels["silhouette"]):
        coordinates = (2 * np.arange(images.shape[1]) + 1) / images.shape[1] - 1
        centroids = np.column_stack([images.sum(axis) @ coordinates for axis in (1, 2)]) / images.sum((1, 2))[:, None]
        np.testing.assert_allclose(centroids, labels["points"][:, 0], atol=0.01)
    is_flipped = labels["points"][:, 0, 0] < 0
    assert 0 < is_flipped.sum() < 16
    assert [HAND_CLASSES[index] for index in labels["verdict"]] == np.where(is_flipped, "left", "right").tolist()


def test_augmented_fingers_stay_ordered_from_left_to_right(upright_batch):
    _, labels = augment_batch(*upright_batch, MIRRORED_LANDMARKS, keras.random.SeedGenerator(0))
    points = np.array(labels["points"])[np.array(labels["verdict"]) <= HAND_CLASSES.index("back")] @ (1, 1j)
    bases = points[:, FINGER_BASES]
    assert len(bases) > 20
    assert (np.diff((bases / (bases.mean(axis=1) - points[:, WRIST])[:, None]).imag) > 0).all()


@pytest.mark.slow
def test_locator_loss_decreases_on_simulated_samples(generator, tmp_path):
    schedule = PretrainingSchedule(91 * 8, 8e-3, batch_size=8, segment_steps=15, worker_count=1)
    keras.utils.set_random_seed(0)
    trainer = LocatorTrainer({"landmarks": HandLocator(LANDMARK_COUNT, widths=(16, 24))})
    train_locators(trainer, generator, tmp_path / "locators.weights.h5", schedule)
    history = json.loads((tmp_path / "locators.weights.h5.json").read_text())
    assert history[-1]["loss"] < 0.9 * history[1]["loss"]
