"""Joints of hands that are posed by their angles, for the tests of gestures and events."""

import numpy as np

from tfedge.hands.gestures import builtin
from tfedge.hands.kinematics import compute_hand_scale
from tfhand.simulation import anatomy

SHAPE = anatomy.sample_shapes(np.random.default_rng(0), np.ones(1), variation=0, proportions=anatomy.ADULT_PROPORTIONS)
EXTENDED, FLEXED, PINCHING = (0, 0, 0, 0), (0, 80, 100, 60), (0, 45, 55, 30)
THUMB_EXTENDED, THUMB_FLEXED, THUMB_PINCHING = (65, 5, 0, 0), (15, 35, 40, 45), (8, 32, 5, 15)
PALM_TO_CAMERA = np.diag([-1, -1, 1])


def build_joints(*digits):
    """Return the joints of a right hand with its palm to the camera and its fingers up."""
    return anatomy.compute_joints(SHAPE, np.array([digits], float))[0] @ PALM_TO_CAMERA + (0, 0, 500)


def classify_pose(joints_mm, hand_scale=1.0, previous="none"):
    """Return the extended digits and the built-in gesture of one pose."""
    shape = builtin.measure_shape(joints_mm.tolist(), hand_scale)
    digits = builtin.find_extended_digits(shape)
    return digits, builtin.classify_gesture(joints_mm.tolist(), hand_scale, shape, digits, previous)


def match_pose(gestures, joints_mm):
    """Return the custom gesture of one pose."""
    joints, hand_scale = joints_mm.tolist(), compute_hand_scale(joints_mm)
    return gestures.match_pose(joints, hand_scale, builtin.measure_shape(joints, hand_scale))


OPEN = build_joints(THUMB_EXTENDED, *[EXTENDED] * 4)
FIST = build_joints(THUMB_FLEXED, *[FLEXED] * 4)
PINCH = build_joints(THUMB_PINCHING, PINCHING, *[EXTENDED] * 3)
VICTORY = build_joints(THUMB_FLEXED, EXTENDED, EXTENDED, FLEXED, FLEXED)
HORNS = build_joints(THUMB_FLEXED, EXTENDED, FLEXED, FLEXED, EXTENDED)
