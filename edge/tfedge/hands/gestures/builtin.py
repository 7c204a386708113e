"""Classifying extended fingers and the built-in gestures from one pose.

This runs on every frame, where plain Python is several times faster than NumPy on so few values. All distances are for
a hand of scale 1.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfedge.hands.skeleton import DIGITS, INDEX_MCP, INDEX_TIP, MCP_JOINTS, MIDDLE_MCP, PINKY_MCP, THUMB_TIP, WRIST

# 21 joints in MediaPipe's order, as `ndarray.tolist` returns them.
JointList = Sequence[Sequence[float]]
NO_GESTURE = "none"
# A pose with a lower score is no evidence for a gesture.
MIN_GESTURE_SCORE = 0.3

_GESTURE_BY_FINGERS = {DIGITS[1:]: "open_palm", ("index",): "point", ("index", "middle"): "victory"}
_THUMB_CMC, _INDEX_PIP = 1, INDEX_MCP + 1
# A finger is extended above this extension, and the thumb if its tip is this far from the middle MCP joint.
_MIN_FINGER_EXTENSION, _MIN_THUMB_EXTENSION_MM = 0.6, 72.0
# To change state, a digit must pass its threshold by this fraction of it.
_HYSTERESIS = 0.1
PINCH_START_MM, PINCH_END_MM = 30.0, 45.0
# A loose fist also brings the tips within `PINCH_START_MM`, so a pinch with the other fingers curled needs contact.
_CURLED_PINCH_START_MM = 22.0
# The thumb cannot reach the tip of a finger that is more extended than this, so such a pose is an estimation error.
_MAX_PINCH_EXTENSION = 0.75
# An index finger that is less straight than this is curled into the palm.
_MIN_PINCH_STRAIGHTNESS = 0.62
# Relaxed fingers are more extended than this, and close by less than this while the index finger pinches.
_MIN_RELAXED_EXTENSION, _MAX_RELAXED_CLOSING = -0.1, 0.2
# The mean and the largest extension of the fingers, below which a hand closes, and below which it stays closed.
_GRAB_START_EXTENSIONS, _GRAB_END_EXTENSIONS = (0.3, _MIN_FINGER_EXTENSION), (0.45, 0.75)
# Below this mean extension there is no room for an object, and the thumb is clear of the fingers if its tip is this far
# from the index finger's tip and PIP joint.
_MAX_CURLED_EXTENSION, _MIN_THUMB_TO_TIP_MM, _MIN_THUMB_TO_PIP_MM = 0.1, 55.0, 50.0


class HandShape(NamedTuple):
    """Measurements of one pose that do not depend on its position, rotation, scale or handedness.

    Attributes:
        extensions: For each finger, index first, how far its tip is beyond its MCP joint along the palm, as a fraction
            of its length. It is 1 in a flat hand, and about -0.2 in a fist.
        straightness: For each finger, the distance from its MCP joint to its tip, as a fraction of its length.
        thumb_extension_mm: From the thumb's tip to the middle MCP joint.
        pinch_mm: From the thumb's tip to the index finger's.
        index_isolation: From 0 if the index finger is flexed like the middle and ring fingers, as in a fist, to 1 if
            those are extended, or are curled much further.
    """

    extensions: list[float]
    straightness: list[float]
    thumb_extension_mm: float
    pinch_mm: float
    index_isolation: float

    @property
    def neighbor_extension(self) -> float:
        """The mean extension of the middle and ring fingers."""
        return (self.extensions[1] + self.extensions[2]) / 2

    @property
    def pinch_strength(self) -> float:
        return compute_ramp(self.pinch_mm, 80.0, 15.0) * self.index_isolation

    @property
    def grab_strength(self) -> float:
        # The most extended finger has half of the weight, so that a pointing hand is far from a fist.
        return compute_ramp(sum(self.extensions) / 8 + max(self.extensions) / 2, 0.9, 0.0)


def compute_ramp(value: float, zero_at: float, one_at: float) -> float:
    """Map `value` linearly so that `zero_at` gives 0 and `one_at` gives 1, and clip the result to that range."""
    fraction = (value - zero_at) / (one_at - zero_at)
    return 0.0 if fraction < 0 else 1.0 if fraction > 1 else fraction


def measure_shape(joints: JointList, hand_scale: float) -> HandShape:
    """Measure the pose `joints`, in millimeters, of a hand whose scale is `hand_scale`."""
    wrist, center, thumb_tip = joints[WRIST], joints[MIDDLE_MCP], joints[THUMB_TIP]
    extensions, straightness = [], []
    for first in MCP_JOINTS:
        mcp, pip, dip, tip = joints[first : first + 4]
        length = math.dist(mcp, pip) + math.dist(pip, dip) + math.dist(dip, tip) + 1e-6
        # A widely spread little finger is up to 55 degrees from the palm's axis, so it has its own metacarpal as axis.
        axis_end = mcp if first == PINKY_MCP else center
        x, y, z = axis_end[0] - wrist[0], axis_end[1] - wrist[1], axis_end[2] - wrist[2]
        projection = (tip[0] - mcp[0]) * x + (tip[1] - mcp[1]) * y + (tip[2] - mcp[2]) * z
        extensions.append(projection / (length * math.hypot(x, y, z) + 1e-6))
        straightness.append(math.dist(mcp, tip) / length)
    neighbor_extension = (extensions[1] + extensions[2]) / 2
    index_isolation = compute_ramp(neighbor_extension, 0.25, 0.55)
    if index_isolation < 1:
        is_straighter = compute_ramp(straightness[0] - (straightness[1] + straightness[2]) / 2, 0.1, 0.26)
        is_farther = compute_ramp(extensions[0] - neighbor_extension, 0.1, 0.3)
        index_isolation = max(index_isolation, min(is_straighter, is_farther))
    thumb_extension_mm, pinch_mm = math.dist(thumb_tip, center), math.dist(thumb_tip, joints[INDEX_TIP])
    return HandShape(extensions, straightness, thumb_extension_mm / hand_scale, pinch_mm / hand_scale, index_isolation)


def isolate_relaxed_pinch(shape: HandShape, open_shape: HandShape | None) -> HandShape:
    """Return `shape`, with an `index_isolation` of 1 if the index finger alone has closed since `open_shape`.

    In one frame, a pinch with the other fingers relaxed and half closed resembles a hand that holds an object.
    """
    if open_shape is None or shape.index_isolation == 1 or shape.straightness[0] < _MIN_PINCH_STRAIGHTNESS:
        return shape
    min_extension = max(open_shape.neighbor_extension - _MAX_RELAXED_CLOSING, _MIN_RELAXED_EXTENSION)
    return shape._replace(index_isolation=1.0) if shape.neighbor_extension > min_extension else shape


def find_extended_digits(shape: HandShape, previous: tuple[str, ...] | None = None) -> tuple[str, ...]:
    """Return the names of the extended digits, with hysteresis toward the `previous` result."""
    margin = 0.0 if previous is None else _HYSTERESIS
    ratios = [shape.thumb_extension_mm / _MIN_THUMB_EXTENSION_MM]
    ratios += [extension / _MIN_FINGER_EXTENSION for extension in shape.extensions]
    extended = [
        digit
        for digit, ratio in zip(DIGITS, ratios, strict=True)
        if ratio > (1 - margin if previous and digit in previous else 1 + margin)
    ]
    return tuple(extended)


def classify_gesture(
    joints: JointList, hand_scale: float, shape: HandShape, digits: tuple[str, ...], previous: str = NO_GESTURE
) -> str:
    """Return the built-in gesture of a pose with this `shape` and these extended `digits`.

    A `previous` gesture of "pinch" or "fist" is kept within wider limits than those that start it.
    """
    extensions = shape.extensions
    is_index_curled = shape.index_isolation == 0 and shape.straightness[0] < _MIN_PINCH_STRAIGHTNESS
    if previous == "pinch" and shape.pinch_mm < PINCH_END_MM and not is_index_curled:
        return "pinch"
    mean_extension = sum(extensions) / 4
    max_mean, max_single = _GRAB_END_EXTENSIONS if previous == "fist" else _GRAB_START_EXTENSIONS
    is_closed = mean_extension < max_mean and max(extensions) < max_single
    # The index finger of a hand that holds an object is often straighter than the others, and near the thumb.
    can_pinch = shape.index_isolation > 0.5 and not (is_closed and previous == "fist")
    max_pinch_mm = _CURLED_PINCH_START_MM if is_closed else PINCH_START_MM
    if can_pinch and shape.pinch_mm < max_pinch_mm and extensions[0] < _MAX_PINCH_EXTENSION:
        return "pinch"
    if not is_closed:
        return _GESTURE_BY_FINGERS.get(digits[1:] if "thumb" in digits else digits, NO_GESTURE)
    thumb_base, thumb_tip = joints[_THUMB_CMC], joints[THUMB_TIP]
    is_thumb_clear = (
        shape.pinch_mm > _MIN_THUMB_TO_TIP_MM
        and math.dist(thumb_tip, joints[_INDEX_PIP]) > hand_scale * _MIN_THUMB_TO_PIP_MM
    )
    if is_thumb_clear and mean_extension < _MAX_CURLED_EXTENSION:
        points_down = thumb_tip[1] - thumb_base[1] > 0.3 * math.dist(thumb_tip, thumb_base)
        return "thumb_up" if digits == ("thumb",) and not points_down else NO_GESTURE
    # A closed hand whose index finger is isolated is about to pinch.
    return "fist" if previous == "fist" or shape.index_isolation < 1 else NO_GESTURE
