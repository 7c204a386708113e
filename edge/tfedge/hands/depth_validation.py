"""Distinguishing a stream with a wrong depth unit or focal length from one without hands."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfedge.errors import InputError
from tfedge.hands.hand import MIN_DEPTH_MM
from tfedge.hands.pose_estimator import Pose
from tfedge.hands.working_range import estimate_min_depth, select_surface_depths, subsample_frame
from tfedge.io.camera import Camera
from tfedge.io.depth import to_millimeters

# No depth camera's nearest surface lies outside this range.
_PLAUSIBLE_MIN_DEPTHS_MM = (MIN_DEPTH_MM / 2, 20_000.0)
_KNOWN_UNITS_MM = {
    "D405": 0.1,
    "SR300 and SR305": 0.125,
    "the TUM data sets": 0.2,
    "L515": 0.25,
    "half millimetres": 0.5,
    "millimetres": 1,
    "centimetres": 10,
    "metres": 1000,
}
# Hand scales, with 1 for an average adult: all that are possible, up to one enlarged by a badly calibrated camera,
# and those that an adult's hand may be measured as.
_PLAUSIBLE_SCALES, _ADULT_SCALES = (0.45, 1.65), (0.75, 1.25)
# The pose score above which a scale is trusted. It is higher in a rescaled frame, where a body can resemble a fist.
_MIN_SCALE_SCORE, _MIN_RESCALED_SCORE = 0.5, 0.65
# To detect a hand in another unit, the frame is rescaled so that its nearest surface is at each of these depths.
_TRIAL_DEPTHS_MM = (240, 400, 680)
# A unit coarser than 1 mm can leave the scene in range, but with its nearest surface within this depth. These factors
# are then tried.
_MAX_COARSE_UNIT_DEPTH_MM, _COARSE_UNIT_FACTORS = 250, (2.5, 4)
# A smaller hand is a toddler's, or an adult's in a unit of 2 mm. No frame can tell which, so the unit must be stated.
_MIN_SCALE_WITHOUT_UNIT = 0.6
_CHECK_INTERVAL_FRAMES = 30
# An uncropped frame of any depth camera is wider than this many focal lengths, or 44 degrees.
_MIN_WIDTH_IN_FOCAL_LENGTHS = 0.8
# Returns the poses in a frame of millimeters from a camera.
DetectionFn = Callable[[np.ndarray, Camera], list[Pose]]


class DepthUnitValidator:
    """Periodically tests other depth units and focal lengths, until a hand of plausible scale confirms the unit."""

    def __init__(self) -> None:
        self._is_confirmed, self._frames_without_hands = False, 0

    def __call__(
        self, depth: np.ndarray, camera: Camera, poses: list[Pose], detect_poses: DetectionFn, has_explicit_unit: bool
    ) -> None:
        """Raise `InputError` if `depth`, in which `poses` were found, cannot be millimeters from `camera`."""
        if self._is_confirmed:
            return
        is_due = self._frames_without_hands % _CHECK_INTERVAL_FRAMES == 0
        if (poses or is_due) and all(pose.scale.value < _ADULT_SCALES[0] for pose in poses):
            _validate_focal_length(depth, camera, detect_poses)
        self._is_confirmed = any(_confirms_unit(pose.scale.value, has_explicit_unit) for pose in poses)
        if not self._is_confirmed:
            validate_hand_scale(poses, has_explicit_unit)
            if is_due:
                _validate_depth_unit(depth, camera, detect_poses, has_explicit_unit)
            self._frames_without_hands += 1


def has_plausible_scale(pose: Pose) -> bool:
    return (pose.scale.value >= _PLAUSIBLE_SCALES[0]) & (pose.scale.value <= _PLAUSIBLE_SCALES[1])


def _confirms_unit(scale: float, has_explicit_unit: bool) -> bool:
    """Return whether a hand of this `scale` shows that the depth unit is correct."""
    return (_PLAUSIBLE_SCALES[0] if has_explicit_unit else _MIN_SCALE_WITHOUT_UNIT) <= scale <= _PLAUSIBLE_SCALES[1]


def validate_hand_scale(poses: list[Pose], has_explicit_unit: bool = True) -> None:
    """Raise `InputError` if any of `poses` has a high score, and a scale that is implausible or needs a stated unit."""
    for pose in poses:
        if pose.score < _MIN_SCALE_SCORE:
            continue
        scale = pose.scale.value
        if has_plausible_scale(pose) and not _confirms_unit(scale, has_explicit_unit):
            raise InputError(
                f"the hand is only {scale:.2g} times the size of an adult's, so unless it is a toddler's, the depth "
                f"unit is wrong: {_format_unit_advice(scale, has_explicit_unit)}, also if it is 1"
            )
        if not has_plausible_scale(pose):
            raise InputError(
                f"the hand is {scale:.2g} times the size of an adult's, and no hand is that "
                f"{'large' if scale > 1 else 'small'}. Either the camera's focal length is for another resolution "
                f"(`camera=`), or the depth unit is probably wrong: {_format_unit_advice(scale, has_explicit_unit)}"
            )


def _validate_focal_length(depth: np.ndarray, camera: Camera, detect_poses: DetectionFn) -> None:
    """Raise if the frame was downscaled but kept its original focal length, which is correct only for a crop."""
    if camera.size or max(depth.shape) > _MIN_WIDTH_IN_FOCAL_LENGTHS * camera.fx:
        return
    for factor in (2, 3, 4):
        poses = detect_poses(depth, replace(camera, fx=camera.fx / factor, fy=camera.fy / factor))
        scales = [pose.scale.value for pose in poses if pose.score >= _MIN_RESCALED_SCORE]
        if any(_ADULT_SCALES[0] < scale < _ADULT_SCALES[1] for scale in scales):
            raise InputError(
                f"an adult's hand shows at about 1/{factor} of the focal length, so that is probably for another "
                "resolution (`camera=`). For cropped frames, give a calibration file that states their size"
            )


def _validate_depth_unit(depth: np.ndarray, camera: Camera, detect_poses: DetectionFn, has_explicit_unit: bool) -> None:
    """Raise if a hand appears only after rescaling `depth`, or its nearest surface is at an implausible depth."""
    surface_depths = select_surface_depths(to_millimeters(subsample_frame(depth), 1))
    min_depth = estimate_min_depth(surface_depths) if surface_depths.size else 0
    if min_depth == 0:
        return
    factors = np.divide(_TRIAL_DEPTHS_MM, min_depth).tolist()
    if MIN_DEPTH_MM < min_depth < max(_TRIAL_DEPTHS_MM):
        factors = _COARSE_UNIT_FACTORS if min_depth < _MAX_COARSE_UNIT_DEPTH_MM else ()
    cause = f"the nearest depth is {min_depth:g} mm, so the depth unit is probably wrong"
    if not has_explicit_unit:
        scored_scales = [
            (pose.score, pose.scale.value / factor)
            for factor in factors
            for pose in detect_poses(to_millimeters(depth, factor), camera)
        ]
        score, scale = max(scored_scales, default=(0, 1))
        if score >= _MIN_RESCALED_SCORE and not _confirms_unit(scale, has_explicit_unit):
            raise InputError(f"{cause}: {_format_unit_advice(scale, has_explicit_unit)}")
    if not _PLAUSIBLE_MIN_DEPTHS_MM[0] < min_depth < _PLAUSIBLE_MIN_DEPTHS_MM[1]:
        raise InputError(f"{cause}: `depth_unit_mm=` takes the millimetres in one unit, such as 1 or 0.125")


def _format_unit_advice(scale: float, has_explicit_unit: bool) -> str:
    """Describe the units that fit a hand of this `scale`. It cannot separate similar units, so all are listed."""
    min_unit, max_unit = (adult_scale / scale for adult_scale in _ADULT_SCALES)
    matches = ", ".join(f"{unit:g} ({name})" for name, unit in _KNOWN_UNITS_MM.items() if min_unit <= unit <= max_unit)
    suffix = f", which fits {matches}" if matches and not has_explicit_unit else ""
    return (
        f"an adult's hand shows at {_format_two_digits(min_unit)} to {_format_two_digits(max_unit)} times the unit "
        f"used{suffix}. Give your camera's own with `depth_unit_mm=`"
    )


def _format_two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"
