"""Predicted joints for labeled recordings, computed by a model or read from a text file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.hands.model import HandModel
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.files import PathLike, atomic_write
from tfedge.io.formats.tables import Table
from tfedge.lazy_imports import load_training_libraries
from tfedge.shipped import get_bundled_model_path, resolve_model_path
from tfhand.data.datasets import LabeledFrame, Recording

MISS_THRESHOLD_MM = 50.0


@dataclass(frozen=True)
class Predictions:
    """Joints (frames, J, 3) in camera millimeters per recording. NaN marks a missed hand, and inf a missing image."""

    skeleton: Skeleton
    joints_mm: Sequence[np.ndarray]
    crop: str

    def compute_errors_mm(self, recordings: Sequence[Recording]) -> list[np.ndarray]:
        """Return the distances (frames, common joints) from the labels, for each of `recordings`."""
        model_indices, label_indices = self.skeleton.find_common_joints(recordings[0].skeleton)
        if not model_indices:
            raise InputError(f"{recordings[0].labels}: the labels and the model have no joint name in common")
        return [
            np.linalg.norm(
                joints[:, model_indices] - np.array([f.joints_mm[label_indices] for f in recording.iter_frames()]),
                axis=-1,
            )
            for recording, joints in zip(recordings, self.joints_mm, strict=True)
        ]

    def write(self, path: Path, recordings: Sequence[Recording]) -> None:
        """Write the standard text format to `path`: one line per frame, with u v d per labeled joint, or `nan`."""
        model_indices, label_indices = self.skeleton.find_common_joints(recordings[0].skeleton)
        with atomic_write(path) as temporary_path, temporary_path.open("w") as file:
            for recording, joints in zip(recordings, self.joints_mm, strict=True):
                uvd = np.full((len(joints), len(recording.skeleton), 3), np.nan)
                uvd[:, label_indices] = recording.camera.project(
                    np.where(np.isinf(joints), np.nan, joints)[:, model_indices]
                )
                np.savetxt(file, uvd.reshape(len(uvd), -1), "%.4f")


def read_predictions(path: PathLike, recordings: Sequence[Recording]) -> Predictions:
    skeleton = recordings[0].skeleton
    table = Table(path, 3)
    width = 3 * len(skeleton)
    if len(table.first_row) not in (width, width + 1):
        raise InputError(f"{path}: expected u v d for {len(skeleton)} joints a line, got {len(table.first_row)} fields")
    uvd = np.array([values for _, values in table.iter_rows(width)]).reshape(-1, len(skeleton), 3)
    counts = [sum(1 for _ in recording.iter_frames()) for recording in recordings]
    if len(uvd) != sum(counts):
        raise InputError(f"{path}: has {len(uvd)} frames, but the labels have {sum(counts)}")
    predicted_indices = np.flatnonzero(~np.isnan(uvd).all(axis=(0, 2)))
    if 2 <= len(predicted_indices) < len(skeleton):
        # A model of another skeleton leaves whole columns empty.
        skeleton = Skeleton(
            tuple(skeleton.names[i] for i in predicted_indices), (-1, *[0] * (len(predicted_indices) - 1))
        )
        uvd = uvd[:, predicted_indices]
    parts = np.split(uvd, np.cumsum(counts)[:-1])
    return Predictions(
        skeleton, [r.camera.unproject(part) for r, part in zip(recordings, parts, strict=True)], "unknown"
    )


def predict_recordings(
    model: PathLike, recordings: Sequence[Recording], crop: str | None = None, threads: int = 1, device: str = "cpu"
) -> Predictions:
    is_segmented = recordings[0].layout == "msra"
    crop = crop or ("labels" if is_segmented else "detector")
    if crop not in ("labels", "detector"):
        raise InputError(f"crop: expected labels or detector, got {crop!r}")
    hand_model = _open_model(model, threads, device)
    joints = []
    for recording in recordings:
        tracker = HandTracker(recording.camera, hand_model)
        joints.append(np.array(list(_track_recording(tracker, recording, crop)), np.float32))
    return Predictions(tracker.skeleton, joints, "segmented pixels" if is_segmented and crop == "labels" else crop)


def _open_model(model: PathLike, threads: int, device: str) -> HandModel:
    if get_file_type(resolve_model_path(model, get_bundled_model_path("hand"))) in (FileType.TFLITE, FileType.ONNX):
        return HandModel.open(model, threads=threads, device=device)
    load_training_libraries()
    from tfhand.models.keras_runner import KerasRunner
    from tfhand.models.loading import load_detector, load_pose_model

    runner = KerasRunner(load_pose_model(model), load_detector("shipped"))
    return HandModel(runner, runner.metadata)


def _track_recording(tracker: HandTracker, recording: Recording, crop: str) -> Iterator[np.ndarray]:
    missing_joints = np.full((len(tracker.skeleton), 3), np.nan)
    for frame in recording.iter_frames():
        if not frame.path.exists():
            yield np.full_like(missing_joints, np.inf)
            continue
        with add_error_context(frame.path):
            joints = _predict_joints(tracker, recording, frame, crop)
        yield missing_joints if joints is None else joints


def _predict_joints(tracker: HandTracker, recording: Recording, frame: LabeledFrame, crop: str) -> np.ndarray | None:
    depth_mm = recording.load_depth(frame)
    if crop == "labels":
        center = recording.compute_crop_center(frame, depth_mm)
        return None if center is None else tracker.estimate_pose_at(depth_mm, center, recording.handedness).joints
    # The label only selects which detected hand is scored.
    label = recording.skeleton.center_weights @ frame.joints_mm
    candidates = [(np.linalg.norm(hand.center - label), hand.joints) for hand in tracker(depth_mm)]
    distance_mm, joints = min(candidates, key=lambda pair: pair[0], default=(np.inf, None))
    return joints if distance_mm <= MISS_THRESHOLD_MM else None
