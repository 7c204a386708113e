"""The feature vector by which custom gestures are compared."""

import math

from tfedge.hands.gestures.builtin import HandShape, JointList, compute_ramp
from tfedge.hands.skeleton import INDEX_MCP, MCP_JOINTS, MIDDLE_MCP, PINKY_MCP, THUMB_TIP

# People differ most in how far they spread the little finger.
_SPREAD_WEIGHTS = (0.8, 0.5, 0.3)
_BEND_WEIGHT, _CONTACT_WEIGHT = 0.5, 0.3


def compute_features(joints: JointList, hand_scale: float, shape: HandShape) -> list[float]:
    """Return features that do not depend on the hand's position, rotation, scale or handedness.

    A change that makes another gesture, such as folding one finger, moves the vector by about 1. Each feature saturates
    at both ends, since how tightly a finger is curled, or how widely it is spread, differs more between people than
    between gestures.
    """
    extensions = [compute_ramp(extension, 0.0, 0.7) for extension in shape.extensions]
    bends = [_BEND_WEIGHT * compute_ramp(straightness, 0.6, 0.95) for straightness in shape.straightness]
    # How much farther apart two neighboring fingers are at their tips than at their MCP joints, if both are extended.
    spreads = []
    for finger, weight in enumerate(_SPREAD_WEIGHTS):
        a, b = MCP_JOINTS[finger : finger + 2]
        spread_mm = (math.dist(joints[a + 3], joints[b + 3]) - math.dist(joints[a], joints[b])) / hand_scale
        spreads.append(weight * compute_ramp(spread_mm, 2.0, 16.0) * min(extensions[finger : finger + 2]))
    # The thumb's tip along the line of the knuckles: under 0 across the palm, and about 85 mm when held out.
    tip, index, center, pinky = joints[THUMB_TIP], joints[INDEX_MCP], joints[MIDDLE_MCP], joints[PINKY_MCP]
    projection = sum([(tip[axis] - center[axis]) * (index[axis] - pinky[axis]) for axis in range(3)])
    thumb_offset_mm = projection / (hand_scale * math.dist(index, pinky) + 1e-6)
    thumb = 1.4 * compute_ramp(thumb_offset_mm, -15.0, 85.0)
    return [*extensions, *bends, *spreads, thumb, _CONTACT_WEIGHT * compute_ramp(shape.pinch_mm, 60.0, 20.0)]
