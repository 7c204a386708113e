"""Simulated training examples for the pose network and the detector."""

from itertools import compress

import numpy as np
from scipy import ndimage

from tfedge.hands.rigid.forward_kinematics import build_rotation
from tfedge.hands.roi import DETECTOR_SHAPE, TILE_FRACTION, DepthCropConfig, HandRoi, downsample_frame
from tfedge.hands.skeleton import WRIST
from tfedge.io.camera import Camera
from tfhand.simulation.environment import build_body, sample_isolated_distractor, sample_table_scene
from tfhand.simulation.hands import SimulatedHand
from tfhand.simulation.primitives import concatenate_primitives
from tfhand.simulation.roi_jitter import RoiJitter
from tfhand.simulation.scenes import Scene, SceneSampler, sample_camera
from tfhand.simulation.sensors.degradations import dilate_surfaces
from tfhand.simulation.sensors.mixture import sample_degradations, sample_sensor
from tfhand.simulation.tabletop import build_tabletop

Example = tuple[dict[str, np.ndarray], np.ndarray]
_MIN_PIXEL_MM = 2.6
_TRUNCATION_PROBABILITY, _DROPOUT_PATCH_PROBABILITY, _NEGATIVE_FRAME_PROBABILITY = 0.12, 0.2, 0.1
_FLYING_PIXEL_PROBABILITY = 0.4
_MAX_DISTRACTOR_DEPTH_MM = 2400
_MIN_JOINTS_IN_FRAME = 12
# The fraction of detector frames that show one tile of the search for far hands.
_TILE_PROBABILITY = 0.2


def generate_hand_crop(sampler: SceneSampler, roi_jitter: RoiJitter) -> Example:
    """Return a depth crop around a simulated right hand, and its joints in the crop's camera coordinates."""
    rng = sampler.rng
    while True:
        camera = sample_camera(rng)
        scene = sampler.sample_scene(
            camera, second_hand_probability=0.12, handedness=1.0, no_background_probability=0.6
        )
        hand = scene.hands[0]
        roi = roi_jitter.sample_roi(rng, hand.center, hand.joints)
        depth, patch_camera = _render_patch(rng, scene, camera, roi, roi_jitter.window.size_mm)
        _add_dropout_patch(rng, depth, patch_camera, hand)
        if rng.random() < _TRUNCATION_PROBABILITY:
            _erase_outside_box(rng, depth, patch_camera, hand.joints)
        if _is_visible(hand, depth, patch_camera):
            return roi_jitter.window.sample_roi(depth, patch_camera, roi), roi.to_local(hand.joints).astype(np.float32)


def generate_hand_frame(sampler: SceneSampler, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Return a depth frame with one visible right hand, and its joints. `camera` must have a size."""
    assert camera.size
    while True:
        scene = sampler.sample_scene(camera, second_hand_probability=0, handedness=1.0)
        hand = scene.hands[0]
        depth = scene.render_depth(
            sampler.rng, camera, camera.size[::-1], sample_sensor(sampler.rng, hand.center[2], camera.fx)
        )
        if _is_visible(hand, depth, camera):
            return depth, hand.joints


def generate_negative_crop(sampler: SceneSampler, window: DepthCropConfig) -> dict[str, np.ndarray]:
    """Return a depth crop without a hand: a forearm, a hand-sized object, a head or furniture."""
    rng = sampler.rng
    camera = sample_camera(rng)
    kind_probabilities = {
        "erased": 0.36,
        "forearm": 0.02,
        "distractor": 0.13,
        "table": 0.27,
        "scene": 0.1,
        "body": 0.07,
        "surface": 0.05,
    }
    kind = rng.choice(list(kind_probabilities), p=list(kind_probabilities.values()))
    full_scene = sampler.sample_scene(
        camera,
        second_hand_probability=0,
        no_background_probability={"scene": 0, "table": 1, "body": 1, "surface": 1}.get(kind, 0.5),
    )
    hand = full_scene.hands[0]
    # A false track may also converge on the hole that an erased hand leaves, where no surface is.
    is_on_hole = kind == "erased" and rng.random() < 0.25
    if kind == "distractor":
        target = hand.center * min(rng.uniform(1, 2.5), _MAX_DISTRACTOR_DEPTH_MM / hand.center[2])
        scene = Scene([], concatenate_primitives([full_scene.background, sample_isolated_distractor(rng, target)]))
    elif kind == "table":
        target = hand.center * rng.uniform(300, _MAX_DISTRACTOR_DEPTH_MM) / hand.center[2]
        scene = Scene([], sample_table_scene(rng, target))
    elif kind == "surface":
        target = hand.center + rng.normal(0, 50, 3)
        scene = Scene([], build_tabletop(rng, hand))
    elif kind == "body":
        # A head, shoulder or elbow has about the size of a fist in an ROI that is scaled to fit it.
        body = concatenate_primitives([build_body(rng, hand, rng.normal(5, 15)), hand.arm])
        scene = Scene([], body.apply_transform(build_rotation(2, rng.choice([0, 360]) * rng.random()), np.zeros(3)))
        target = _sample_background_point(rng, scene, camera)
    elif kind == "scene":
        scene = full_scene.remove_hand(hand)
        target = _sample_background_point(rng, scene, camera)
    else:
        scene = full_scene if kind == "erased" else full_scene.remove_hand(hand)
        # A false track drifts along the forearm to where its taper best resembles a hand seen edge-on.
        wrist, elbow = hand.joints[WRIST], hand.arm.capsules[1, 1, :3]
        target = wrist + (elbow - wrist) * rng.uniform(0, 0.55) * (rng.random() < 0.55)
        target = _clip_to_frame(hand.center if is_on_hole else target, camera)
    # A tracker that misclassifies a forearm as a hand rotates and scales its ROI to match.
    rotation = (
        HandRoi.from_joints(hand.joints).rotation + rng.normal(0, 0.3)
        if rng.random() < 0.7
        else rng.uniform(-np.pi, np.pi)
    )
    roi = HandRoi(target + rng.normal(0, 15, 3), rotation, rng.lognormal(-0.15, 0.28) if rng.random() < 0.8 else 1.0)
    # Objects at the limit of a sensor's range are as noisy and irregular as a distant fist.
    is_at_range_limit = kind in ("distractor", "table", "scene", "body") and rng.random() < 0.35
    depth, patch_camera = _render_patch(rng, scene, camera, roi, window.size_mm * 1.2, is_at_range_limit)
    if kind == "erased":
        _erase_hand_depth(rng, depth, patch_camera, hand)
        # A driver's filters also process the hole that an erased hand leaves.
        for degrade in sample_degradations(rng, target[2], patch_camera.fx) if rng.random() < 0.3 else ():
            depth = degrade(rng, depth)
        if rng.random() < 0.12:
            depth = dilate_surfaces(rng, depth, width_px=int(rng.integers(2, 5)))
    if rng.random() < (_TRUNCATION_PROBABILITY if kind != "erased" else 0.3):
        _erase_outside_box(
            rng, depth, patch_camera, target + rng.normal(0, 30, (8, 3)) * (1 + (kind == "erased")) * (1, 1, 0.5)
        )
    surface_points = patch_camera.resample_grid(0, 0, 4, 4).to_point_cloud(depth[::4, ::4])
    if len(surface_points) and not is_on_hole:
        # A detector's false positives lie on surfaces, so center the ROI on the nearest one.
        target = surface_points[np.square(surface_points - roi.center_mm).sum(axis=1).argmin()] + rng.normal(
            (0, 0, 15), 14
        )
        roi = roi._replace(center_mm=np.maximum(target, (-np.inf, -np.inf, 150)))
    return window.sample_roi(depth, patch_camera, roi)


def _sample_background_point(rng: np.random.Generator, scene: Scene, camera: Camera) -> np.ndarray:
    """Sample a capsule end or a box center from the background of `scene`, clipped to the frame of `camera`."""
    positions = np.concatenate([scene.background.capsules[..., :3].reshape(-1, 3), scene.background.boxes[:, 3]])
    return _clip_to_frame(positions[rng.integers(len(positions))], camera)


def _clip_to_frame(point_mm: np.ndarray, camera: Camera) -> np.ndarray:
    """Return the nearest point that lies well inside the frame and the working range."""
    x, y, z = point_mm
    size = np.array(camera.size)
    pixel = camera.project([x, y, np.clip(z, 220, _MAX_DISTRACTOR_DEPTH_MM)])
    return camera.unproject(np.clip(pixel, (*(0.05 * size), 0), (*(0.95 * size), np.inf)))


def generate_negative_frame(
    rng: np.random.Generator, camera: Camera, shape: tuple[int, int], reduction: float = 1
) -> np.ndarray:
    """Return a depth frame of `shape` that shows a cluttered table and no person."""
    center = camera.unproject([*(rng.uniform(0.2, 0.8, 2) * shape[::-1]), rng.uniform(450, _MAX_DISTRACTOR_DEPTH_MM)])
    sensor = sample_sensor(rng, center[2], camera.fx, reduction)
    return Scene([], sample_table_scene(rng, center, max_count=12)).render_depth(rng, camera, shape, sensor)


def generate_detector_example(sampler: SceneSampler) -> Example:
    """Return a downsampled frame, and labels (2, 4): each hand's center and handedness, which is 0 for no hand."""
    rng = sampler.rng
    full_camera = sample_camera(rng)
    assert full_camera.size
    width, height = full_camera.size
    reduction = max(width / DETECTOR_SHAPE[1], height / DETECTOR_SHAPE[0])
    camera = full_camera.resample_grid(0, 0, reduction, reduction)
    shape = round(height / reduction), round(width / reduction)
    labels = np.zeros((2, 4), np.float32)
    if rng.random() < _NEGATIVE_FRAME_PROBABILITY:
        return downsample_frame(generate_negative_frame(rng, camera, shape, reduction / 1.5), camera), labels
    scene = sampler.sample_scene(full_camera)
    hands = scene.hands
    if hands[0].center[2] > 600 and rng.random() < 2 * _TILE_PROBABILITY:
        reduction *= TILE_FRACTION
        corner = full_camera.project(hands[0].center)[:2] - rng.uniform(0.05, 0.95, 2) * shape[::-1] * reduction
        left, top = np.clip(corner, 0, np.multiply(full_camera.size, 1 - TILE_FRACTION))
        camera = full_camera.resample_grid(left, top, reduction, reduction)
    erased_flags = [rng.random() < 0.1 for _ in hands]
    for hand in compress(hands, erased_flags):
        scene = scene.remove_hand(hand)
    depth = scene.render_depth(rng, camera, shape, sample_sensor(rng, hands[0].center[2], camera.fx, reduction / 1.5))
    for hand, is_erased in zip(hands, erased_flags, strict=True):
        (_erase_hand_depth if is_erased else _add_dropout_patch)(rng, depth, camera, hand)
    for slot, hand in enumerate(scene.hands):
        # A mostly occluded hand is neither a positive nor a negative, which the label 2 marks.
        labels[slot] = *hand.center, hand.handedness if _is_visible(hand, depth, camera) else 2
    return downsample_frame(depth, camera), labels


def _render_patch(
    rng: np.random.Generator,
    scene: Scene,
    camera: Camera,
    roi: HandRoi,
    size_mm: float,
    is_at_range_limit: bool = False,
) -> tuple[np.ndarray, Camera]:
    """Render the region that `roi` covers, at no finer a pitch than a crop uses. Return its depth and camera."""
    assert camera.size
    u, v, z = camera.project(roi.center_mm).tolist()
    step = max(1.0, _MIN_PIXEL_MM * roi.scale * camera.fx / z)
    half_size_px = size_mm / 2 * roi.scale * (abs(np.cos(roi.rotation)) + abs(np.sin(roi.rotation))) * camera.fx / z
    left, top = max(u - half_size_px, 0), max(v - half_size_px, 0)
    right, bottom = min(u + half_size_px, camera.size[0]), min(v + half_size_px, camera.size[1])
    shape = max(int((bottom - top) / step), 0) + 1, max(int((right - left) / step), 0) + 1
    patch_camera = camera.resample_grid(left, top, step, step)
    sensor = sample_sensor(rng, z, patch_camera.fx, step)
    if is_at_range_limit:
        sensor = sensor._replace(range_mm=z * rng.uniform(0.97, 1.25), holes=rng.uniform(0.3, 4))
    return scene.render_depth(rng, patch_camera, shape, sensor), patch_camera


def _is_visible(hand: SimulatedHand, depth: np.ndarray, camera: Camera) -> bool:
    """Return whether most joints of `hand` are inside the frame and not occluded by another object."""
    u, v, z = camera.project(hand.joints).T
    is_inside = (u > -0.5) & (u < depth.shape[1] - 0.5) & (v > -0.5) & (v < depth.shape[0] - 0.5)
    surface = depth[np.rint(v[is_inside]).astype(int), np.rint(u[is_inside]).astype(int)]
    visible_count = np.sum((surface > z.min() - 60) & (surface < z[is_inside] + 30))
    return is_inside.sum() >= _MIN_JOINTS_IN_FRAME and visible_count >= 10


def _erase_outside_box(rng: np.random.Generator, depth: np.ndarray, camera: Camera, points: np.ndarray) -> None:
    """Erase `depth` outside a tight bounding box of `points`, as the frame's edge or a user's crop does."""
    pixels = camera.project(points)[:, :2]
    margins = (rng.exponential(26, (2, 2)) - 1) * camera.fx / points[:, 2].mean()
    corners = pixels.min(axis=0) - margins[0], pixels.max(axis=0) + margins[1] + 1
    (left, top), (right, bottom) = np.maximum(corners, 0).astype(int)
    depth[:top] = depth[bottom:] = depth[:, :left] = depth[:, right:] = 0


def _add_dropout_patch(rng: np.random.Generator, depth: np.ndarray, camera: Camera, hand: SimulatedHand) -> None:
    """Randomly erase some or all depth in a patch on the arm, as a black strap or a specular reflection does."""
    if rng.random() > _DROPOUT_PATCH_PROBABILITY:
        return
    wrist, elbow = hand.arm.capsules[1, :, :3]
    arm_fraction = rng.uniform(-0.25, 0.6)
    u, v, z = camera.project(wrist + arm_fraction * (elbow - wrist)).tolist()
    if z < 100:
        return
    radii = rng.uniform(6, 40 if arm_fraction > 0.1 else 18, 2) * hand.scale * camera.fx / z
    rows, columns = np.ogrid[: depth.shape[0], : depth.shape[1]]
    is_inside = np.square((columns - u) / radii[0]) + np.square((rows - v) / radii[1]) < 1
    depth[is_inside] *= rng.random(is_inside.sum()) > rng.uniform(0.1, 1.4)


def _erase_hand_depth(rng: np.random.Generator, depth: np.ndarray, camera: Camera, hand: SimulatedHand) -> None:
    """Erase the depth around `hand`, as sensor saturation at close range or a black glove does."""
    margin_mm = rng.uniform(22, 44) * hand.scale
    joints = hand.joints.copy()
    joints[:2] += np.outer((1, 0.5), hand.center - joints[WRIST]) * rng.uniform(0, 0.5)
    joints += rng.normal(0, 7, 3)
    pixels = camera.project(joints)[:, :2]
    margin = margin_mm * camera.fx / hand.center[2]
    (left, top), (right, bottom) = np.maximum([pixels.min(0) - margin, pixels.max(0) + margin + 1], 0).astype(int)
    box = depth[top:bottom, left:right]
    if rng.random() < 0.15:
        box[:] = 0
        return
    points = camera.resample_grid(left, top, 1, 1).to_point_cloud(box)
    joint_terms = np.square(joints).sum(axis=1)[:, None] - 2 * joints @ points.T
    squared_distances = np.square(points).sum(axis=1) + joint_terms.min(axis=0)
    original = box.copy()
    box[box > 0] *= squared_distances > margin_mm**2
    if rng.random() < _FLYING_PIXEL_PROBABILITY:
        # Pixels on the outline mix the hand with its background, so they survive, at a greater depth.
        is_erased = original != box
        is_outline = is_erased & ~ndimage.binary_erosion(is_erased, iterations=int(rng.integers(1, 3)))
        is_outline &= rng.random(box.shape) < rng.uniform(0.1, 1.1)
        offsets_mm = rng.uniform(15, 70) + rng.exponential(rng.uniform(3, 40), is_outline.sum())
        box[is_outline] = original[is_outline] + np.rint(offsets_mm)
