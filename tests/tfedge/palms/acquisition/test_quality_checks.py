"""The quality checks, and the reason code of each failure to acquire."""

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from error_helpers import expect_code
from helpers import FORMAT1_DIRECTORY, FORMAT1_PALM_MODEL, generate_fake_photo, get_photo_path, get_scan_path
from tfedge import AcquisitionError, Camera, PalmModel
from tfedge.hands.sample_data import load_sample_points
from tfedge.palms.sample_data import load_sample_image
from tfhand.simulation import anatomy
from tfhand.simulation.render import FAR_MM, render_depth
from tfpalm.simulation import hand_sprites
from tfpalm.simulation.clutter import sample_clutter
from tfpalm.simulation.hand_images import render_hand_image

SHIPPED_MODEL = PalmModel()
SCAN_MODELS = pytest.mark.parametrize(
    "model", [SHIPPED_MODEL, PalmModel(FORMAT1_PALM_MODEL)], ids=["shipped", "format 1"]
)


def render_pose(pose, seed):
    rng = np.random.default_rng(seed)
    return Image.fromarray(render_hand_image(rng, hand_sprites.render_sprite(rng, pose, is_height_map=False)))


def fill_box(image, box, intensity):
    image = image.copy()
    image.paste(intensity, box)
    return image


@pytest.mark.parametrize(
    ("transform", "code"),
    [
        (lambda image: Image.new("L", image.size, 200), "no_hand"),
        (lambda image: Image.fromarray(sample_clutter(np.random.default_rng(0))), "no_hand"),
        (lambda image: image.resize((16, 12)), "no_hand"),
        (lambda image: render_pose("closed", 1), "hand_closed"),
        (lambda image: render_pose("back", 1), "back_of_hand"),
        (lambda image: image.resize((200, 150)), "too_far"),
        (lambda image: image.filter(ImageFilter.GaussianBlur(4)), "blurred"),
        (lambda image: image.point(lambda value: value // 8), "too_dark"),
        (lambda image: image.crop((0, 0, 640, 275)), "cut_off"),
        (lambda image: fill_box(image, (240, 270, 380, 350), 110), "occluded"),
        (lambda image: fill_box(image, (260, 240, 365, 330), 255), "glare"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_photo_raises_expected_reason_code(transform, code):
    assert SHIPPED_MODEL.encode(np.asarray(load_sample_image())).handedness == "right"
    with expect_code(code, error_type=AcquisitionError):
        SHIPPED_MODEL.encode(np.asarray(transform(load_sample_image())))


@pytest.mark.parametrize("intensity", [0, 150, 255])
def test_occluded_region_is_masked_in_feature_map(intensity):
    crop = Image.fromarray(generate_fake_photo(0, 0).astype(np.uint8)).resize((120, 120))
    feature_map = PalmModel(cropped=True).encode(np.asarray(fill_box(crop, (0, 0, 120, 32), intensity))).feature_map
    assert not feature_map[:9].any() and feature_map[12:].any(axis=2).all()


@pytest.mark.parametrize(
    "model", [PalmModel(cropped=True), PalmModel(FORMAT1_DIRECTORY / "photo.tflite")], ids=["shipped", "format 1"]
)
def test_quality_checks_apply_to_crops(model, palm_photo_directory):
    crop = Image.fromarray(generate_fake_photo(0, 0).astype(np.uint8))
    for image, code in (
        (Image.open(get_photo_path(palm_photo_directory, 0, 0)), "not_cropped"),
        (crop.resize((40, 40)), "too_far"),
        (crop.filter(ImageFilter.GaussianBlur(3)), "blurred"),
        (ImageOps.expand(crop, 16), "occluded"),
        (Image.new("L", (640, 480), 200), "occluded"),
    ):
        with expect_code(code, error_type=AcquisitionError):
            model.encode(np.asarray(image))


def render_point_cloud(capsules):
    camera = Camera(650, 650, 200, 200)
    depth = render_depth(camera, (400, 400), np.array(capsules, float))
    return camera.to_point_cloud(np.where(depth < FAR_MM, depth, 0))


def render_hand_point_cloud(flexion, roll):
    shape = anatomy.sample_shapes(np.random.default_rng(0), np.ones(1), 0)
    angles = np.array([[[45, 20, 5, 5], *([spread, *flexion] for spread in (8, 0, -6, -14))]])
    capsules = anatomy.build_hand_capsules(shape, anatomy.compute_joints(shape, angles))[0]
    rotation = anatomy.build_rotation(0, 180) @ anatomy.build_rotation(1, roll)
    capsules[..., :3] = capsules[..., :3] @ rotation.T + (0, 70, 500)
    return render_point_cloud(capsules)


@SCAN_MODELS
def test_non_palm_and_sparse_scans_are_rejected(model, scan_directory):
    points = np.load(get_scan_path(scan_directory, 0, 0))
    model.encode(points)
    for cloud, code in (
        (render_hand_point_cloud((8, 10, 6), 0), "back_of_hand"),
        (render_hand_point_cloud((80, 100, 60), 180), "hand_closed"),
        (render_point_cloud([[[0, -80, 500, 40], [0, 80, 500, 40]]]), "no_hand"),
        (points[np.unique(points // 5, axis=0, return_index=True)[1]], "too_far"),
        (np.random.default_rng(0).permutation(points)[:2500], "too_far"),
    ):
        with expect_code(code, error_type=AcquisitionError):
            model.encode(cloud)


@pytest.mark.slow
def test_box_forearm_and_distant_palm_are_rejected():
    near_camera = Camera(900, 900, 319.5, 239.5)
    box = np.array([[*anatomy.build_rotation(1, np.array(30)), (0, 0, 500), (45, 90, 30)]])
    box_depth = render_depth(near_camera, (480, 640), np.empty((0, 2, 4)), box)
    for cloud in (
        near_camera.to_point_cloud(box_depth * (box_depth < FAR_MM)),
        render_point_cloud([[[0, -120, 500, 26], [0, 120, 500, 40]]]),
    ):
        with expect_code("no_hand", error_type=AcquisitionError):
            SHIPPED_MODEL.encode(cloud)
    kinect, distant_depth = Camera(363.9, 363.9, 255.4, 206.3), np.zeros((424, 512), np.uint16)
    columns, rows, depths = kinect.project(load_sample_points() + np.array([0, 0, 680])).round().astype(int).T
    distant_depth[rows, columns] = depths
    with expect_code("too_far", error_type=AcquisitionError):
        PalmModel(camera=kinect).encode(distant_depth)


@pytest.mark.parametrize(
    ("factors", "handedness", "code"), [((-1, 1, 1), "left", "unsupported_hand"), (0.72, "right", "unsupported_hand")]
)
def test_simulated_embedding_model_rejects_hands_outside_training_range(scan_directory, factors, handedness, code):
    points = np.load(get_scan_path(scan_directory, 0, 0)) * np.float32(factors)
    assert SHIPPED_MODEL.encode(points).handedness == handedness
    with expect_code(code, error_type=AcquisitionError):
        PalmModel(FORMAT1_PALM_MODEL).encode(points)


def test_embedding_model_raises_threshold_for_small_hands(legacy_recognizer, scan_directory):
    small, average = (legacy_recognizer.identify(get_scan_path(scan_directory, subject, 4)) for subject in (2, 3))
    assert small and average and small.threshold > average.threshold + 0.1
