"""Predictions as a BVH animation, in centimeters, with x right, y up and z toward the camera.

In the rest pose a hand is flat, with its fingers along +y and its back toward +z.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from tfedge.errors import InputError
from tfedge.hands.hand import HANDEDNESS_SIGNS
from tfedge.hands.rigid.forward_kinematics import (
    REST_FRAMES,
    build_rotation,
    compute_chain_joints,
    compute_digit_frames,
)
from tfedge.hands.rigid.inverse_kinematics import compute_joint_angles_deg, compute_palm_frame
from tfedge.hands.rigid.joint_poses import CAMERA_TO_VIEW
from tfedge.hands.skeleton import SKELETONS
from tfedge.io.files import atomic_write
from tfhand.outputs.timeline import DEFAULT_FRAME_INTERVAL_S, Timeline
from tfhand.prediction import Prediction

_MM_PER_UNIT = 10
# BVH has a constant frame rate, so a gap repeats a frame. The limit is for the gap between two recordings.
_MAX_FRAME_REPEATS = 300
_ROTATION_CHANNELS = "Zrotation Xrotation Yrotation"
_ROOT_CHANNELS = f"CHANNELS 6 Xposition Yposition Zposition {_ROTATION_CHANNELS}"
_ZERO_OFFSET = "OFFSET 0 0 0"


class _Sample(NamedTuple):
    """One hand in one frame, with its joints in MediaPipe's order."""

    frame_index: int
    track_id: int
    handedness: float
    joints_mm: np.ndarray


@contextmanager
def open_bvh_writer(path: Path) -> Iterator[Callable[[Prediction], None]]:
    """Yield a function that collects predictions, and write them to `path` on exit.

    Raises:
        InputError: On exit, if no frame had a hand.
    """
    timeline, times_s, samples = Timeline(), list[float](), defaultdict[str, list[_Sample]](list)

    def write_prediction(prediction: Prediction) -> None:
        time_s, hands = timeline.add_prediction(prediction)
        for name, hand in hands.items():
            joints_mm = hand.joints[hand.skeleton.mediapipe_order].astype(float)
            samples[name].append(_Sample(len(times_s), hand.id, HANDEDNESS_SIGNS[hand.side], joints_mm))
        times_s.append(time_s)

    with atomic_write(path) as temporary_path, temporary_path.open("w", newline="\n") as file:
        yield write_prediction
        if not samples:
            raise InputError(f"{path}: not written, since no hand was found and a BVH file needs a skeleton")
        _write_animation(file, np.array(times_s), samples)


def _write_animation(file: TextIO, times_s: np.ndarray, samples: dict[str, list[_Sample]]) -> None:
    frame_indices, frame_time_s = _resample_frames(times_s)
    lines, channels = [], []
    for name, hand_samples in sorted(samples.items()):
        bases_mm, lengths_mm, hand_channels = _compute_motion(hand_samples)
        lines += _format_hand("ROOT" if len(samples) == 1 else "JOINT", name, bases_mm, lengths_mm)
        # An absent hand holds its last pose or, before it appears, its first.
        sample_indices = np.searchsorted([sample.frame_index for sample in hand_samples], frame_indices, "right") - 1
        channels.append(hand_channels[sample_indices.clip(0)])
    if len(samples) > 1:
        # Most readers accept only one root.
        lines = _format_node("ROOT camera", [_ZERO_OFFSET, _ROOT_CHANNELS, *lines])
        channels.insert(0, np.zeros((len(frame_indices), 6)))
    header = ["HIERARCHY", *lines, "MOTION", f"Frames: {len(frame_indices)}", f"Frame Time: {frame_time_s:.8f}"]
    np.savetxt(file, np.hstack(channels), "%.4f", header="\n".join(header), comments="")


def _resample_frames(times_s: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the index in `times_s` of each output frame, and their constant interval. No frame is dropped."""
    intervals_s = np.diff(times_s)
    if not len(intervals_s):
        return np.zeros(1, int), DEFAULT_FRAME_INTERVAL_S
    median_s = np.sort(intervals_s)[(len(intervals_s) - 1) // 2]
    intervals_s = intervals_s.clip(max=_MAX_FRAME_REPEATS * median_s)
    repeat_counts = np.rint(intervals_s / median_s).clip(1).astype(int)
    return np.repeat(np.arange(len(times_s)), [*repeat_counts, 1]), intervals_s.sum() / repeat_counts.sum()


def _compute_motion(samples: list[_Sample]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one hand's digit bases (5, 3) and bone lengths (5, 3) in millimeters, and its channels (N, 51)."""
    handedness, joints_mm = samples[0].handedness, np.array([sample.joints_mm for sample in samples])
    # A left hand's palm frame is left-handed, which no rotation can express.
    mirror = np.diag([handedness, 1, 1])
    palm_frames = mirror @ np.array([compute_palm_frame(joints, handedness) for joints in joints_mm])
    digits_mm = ((joints_mm[:, 1:] - joints_mm[:, :1]) @ palm_frames.swapaxes(1, 2)).reshape(-1, 5, 4, 3)
    shapes_mm = np.stack([digits_mm[:, :, 0], np.linalg.norm(np.diff(digits_mm, axis=2), axis=3)], axis=1)
    bases_mm, lengths_mm = _select_shape(shapes_mm, [sample.track_id for sample in samples])

    angles_deg = np.array([compute_joint_angles_deg(joints, handedness) for joints in joints_mm])
    bone_rotations = mirror @ compute_digit_frames(angles_deg) @ REST_FRAMES.swapaxes(1, 2)[:, None] @ mirror
    posed_mm = compute_chain_joints(np.broadcast_to(bases_mm, (len(samples), 5, 3)), lengths_mm, bone_rotations)
    # Where a frame's own bone lengths differ, matching the centroids spreads the error over the hand.
    wrists_mm = joints_mm[:, :1] + (digits_mm - posed_mm).mean(axis=(1, 2))[:, None] @ palm_frames

    relative_rotations = bone_rotations.copy()
    relative_rotations[:, :, 1:] = bone_rotations[:, :, :-1].swapaxes(3, 4) @ bone_rotations[:, :, 1:]
    wrist_rotations = CAMERA_TO_VIEW @ palm_frames.swapaxes(1, 2)
    rotations = np.concatenate([wrist_rotations[:, None], relative_rotations.reshape(-1, 15, 3, 3)], axis=1)
    positions = wrists_mm[:, 0] @ CAMERA_TO_VIEW.T / _MM_PER_UNIT
    return bases_mm, lengths_mm, np.hstack([positions, _to_euler_angles_deg(rotations).reshape(len(samples), -1)])


def _select_shape(shapes_mm: np.ndarray, track_ids: list[int]) -> np.ndarray:
    """Return the one of `shapes_mm` (N, ...) on which the longest track settled or, if it did not, its median."""
    shapes_mm = shapes_mm[np.equal(track_ids, Counter(track_ids).most_common(1)[0][0])]
    is_constant = len(shapes_mm) > 1 and np.allclose(shapes_mm[-1], shapes_mm[-2], atol=0.005)
    return shapes_mm[-1] if is_constant else np.median(shapes_mm, axis=0)


def _to_euler_angles_deg(rotations: np.ndarray) -> np.ndarray:
    """Return the z, x and y angles (N, J, 3) of `rotations` (N, J, 3, 3) = Rz Rx Ry, continuous along the first axis.

    Of the two solutions, the first frame has the one with y within 90 degrees, so that x can follow a flexion past 90.
    """
    y = np.degrees(np.arctan2(-rotations[..., 2, 0], rotations[..., 2, 2]))
    y = np.unwrap((y + 90) % 180 - 90, period=180, axis=0)
    remainders = rotations @ build_rotation(1, -y)
    z_and_x = np.degrees(np.arctan2(remainders[..., [1, 2], [0, 1]], remainders[..., [0, 2], [0, 2]]))
    return np.concatenate([np.unwrap(z_and_x, period=360, axis=0), y[..., None]], axis=-1)


def _format_hand(keyword: str, hand_name: str, bases_mm: np.ndarray, lengths_mm: np.ndarray) -> list[str]:
    """Return the lines of one hand's hierarchy. The fingertips are its end sites."""
    lines, joint_names = [_ZERO_OFFSET, _ROOT_CHANNELS], SKELETONS["mediapipe"].names
    for digit_index, (base_mm, digit_lengths_mm) in enumerate(zip(bases_mm, lengths_mm, strict=True)):
        offsets = np.vstack([base_mm, np.outer(digit_lengths_mm, (0, 1, 0))]) / _MM_PER_UNIT
        offset_lines = ["OFFSET {:.4f} {:.4f} {:.4f}".format(*offset) for offset in offsets]
        node = _format_node("End Site", offset_lines[3:])
        for index in (2, 1, 0):
            title = f"JOINT {hand_name}_{joint_names[1 + 4 * digit_index + index]}"
            node = _format_node(title, [offset_lines[index], f"CHANNELS 3 {_ROTATION_CHANNELS}", *node])
        lines += node
    return _format_node(f"{keyword} {hand_name}_wrist", lines)


def _format_node(title: str, lines: list[str]) -> list[str]:
    return [title, "{", *(f"\t{line}" for line in lines), "}"]
