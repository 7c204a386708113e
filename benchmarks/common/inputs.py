"""Simulated inputs for the speed benchmarks."""

import numpy as np
from PIL import Image

from tfedge import Camera, HandTracker, PalmModel, PalmRecognizer
from tfedge.palms.acquisition.cropping import crop_rotated_roi
from tfedge.palms.acquisition.landmarks import compute_palm_roi
from tfedge.palms.acquisition.locator import find_hand
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel
from tfedge.palms.matching.block_matcher import normalize_features
from tfhand.simulation.examples import generate_hand_frame
from tfhand.simulation.hands import sample_hands
from tfhand.simulation.primitives import Primitives
from tfhand.simulation.scenes import Scene, SceneSampler
from tfhand.simulation.sensors.depth_sensor import sample_base_sensor
from tfhand.simulation.viewpoints import VIEWPOINT_PRIORS
from tfpalm.simulation.hand_images import generate_subject_images
from tfpalm.simulation.scans import generate_subject_scans

CAMERAS = {w: Camera(f, f, w / 2, h / 2, (w, h)) for w, h, f in ((320, 240, 241), (640, 480, 476), (1280, 720, 640))}


def generate_scenes(width, count=24):
    """Return `count` simulated (depth, labeled center) pairs in which the bundled model detects exactly one hand."""
    sampler, scenes = SceneSampler(np.random.default_rng(width)), []
    while len(scenes) < count:
        depth, joints = generate_hand_frame(sampler, CAMERAS[width])
        if joints[9, 2] < 700 and len(HandTracker(CAMERAS[width])(depth)) == 1:
            scenes.append((depth.astype(np.uint16), joints[9]))
    return scenes


def generate_moving_hand(camera, path_mm, seed):
    """Return the frames and joints of a random camera-facing hand along `path_mm`, with independent noise in each
    frame.
    """
    rng = np.random.default_rng(seed)
    hand = next(
        hand for hand in sample_hands(rng, 64) if hand.viewpoint is VIEWPOINT_PRIORS["facing"] and hand.scale > 0.8
    )
    wall = Primitives(boxes=np.array([[*np.eye(3), (0, 0, 1300), (3000, 3000, 20)]]))
    sensor = sample_base_sensor(rng, path_mm[0, 2], camera.fx)
    hands = [hand.apply_transform(np.eye(3), position) for position in path_mm]
    frames = [
        Scene([hand], wall).render_depth(rng, camera, camera.size[::-1], sensor).astype(np.uint16) for hand in hands
    ]
    return frames, np.array([hand.joints for hand in hands])


def generate_scan(count):
    """Return a simulated scan resampled to `count` points, with Gaussian noise added."""
    rng, scan = np.random.default_rng(count), next(generate_subject_scans(1, 1, seed=9))[1][0]
    return (np.resize(rng.permutation(scan), (count, 3)) + rng.normal(0, 0.15, (count, 3))).astype(np.float32)


def generate_hand_image(width, seed=9):
    """Return a simulated RGB hand image, `width` pixels wide."""
    grayscale = Image.fromarray(next(generate_subject_images(1, 1, seed))[1][0])
    return np.asarray(grayscale.resize((width, width * 3 // 4), Image.Resampling.BICUBIC).convert("RGB"))


def crop_palm(image):
    grayscale = Image.fromarray(image).convert("L")
    roi = compute_palm_roi(find_hand(PalmModel().run, grayscale).landmarks)
    return crop_rotated_roi(grayscale, roi, 128).astype(np.uint8)


def create_populated_recognizer(path, count, modality, model="shipped", genuine_samples=()):
    """Return a recognizer with `count` templates: those of `genuine_samples`, then random ones."""
    recognizer = PalmRecognizer(model, path, simulated=True)
    shape = recognizer.model.encode(generate_scan(50_000)).feature_map.shape
    random_maps = normalize_features(np.random.default_rng(0).standard_normal((min(count, 1000), *shape), np.float32))
    palms = [EnrolledPalm(str(i), np.roll(random_maps[i % 1000], i // 1000), 4) for i in range(count)]
    palms[: len(genuine_samples)] = [
        EnrolledPalm(f"known {i}", recognizer.model.encode(palm).feature_map) for i, palm in enumerate(genuine_samples)
    ]
    recognizer.gallery.add(
        palms, GalleryModel(recognizer.model.metadata.model_id, recognizer.model.file.content, modality)
    )
    return recognizer
