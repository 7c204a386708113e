"""Predictions in 3-D, in Rerun's viewer or in one of its recordings."""

import shutil
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.hands.point_cloud import sample_hand_points_mm
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.visualization import format_caption, get_joint_colors
from tfedge.hands.working_range import WORKING_RANGE_MM
from tfedge.io.files import atomic_write, check_overwrite
from tfedge.io.frames import Frame
from tfedge.lazy_imports import import_extra
from tfhand.prediction import Prediction

_MAX_POINTS = 40_000
_VIEWER_MEMORY = "1GB"


@contextmanager
def open_rerun_writer(
    path: Path | None, skeleton: Skeleton, force: bool = False
) -> Iterator[Callable[[Prediction], None]]:
    """Yield a function that logs the point cloud and skeletons to the viewer or, if `path` is given, to that file."""
    rr = import_extra("rerun", "view", "the 3-D view")
    stream, frame_indices = rr.RecordingStream("tfhand"), count()

    def write_prediction(prediction: Prediction) -> None:
        stream.set_time("frame", sequence=next(frame_indices))
        if prediction.frame.time_s is not None:
            stream.set_time("time", duration=prediction.frame.time_s)
        _log_prediction(rr, stream, prediction, skeleton)

    with ExitStack() as stack:
        if path:
            check_overwrite(path, force)
            stream.save(stack.enter_context(atomic_write(path)))
        else:
            _start_viewer(rr, stream)
        stack.callback(stream.disconnect)
        stream.log("/", rr.ViewCoordinates.RDF, static=True)
        yield write_prediction


def _start_viewer(rr: Any, stream: Any) -> None:
    # The viewer is installed in this environment's scripts directory, which may not be on PATH.
    executable = shutil.which("rerun", path=sysconfig.get_path("scripts"))
    try:
        rr.spawn(recording=stream, executable_path=executable, memory_limit=_VIEWER_MEMORY, hide_welcome_screen=True)
    except RuntimeError as error:
        raise InputError(
            f"the viewer did not start; without a display, pass `overlay=` an .rrd path ({error})"
        ) from error


def _log_prediction(rr: Any, stream: Any, prediction: Prediction, skeleton: Skeleton) -> None:
    """Log all hands as one entity, so that a lost hand is cleared in the next frame."""
    hands, colors = prediction.hands, get_joint_colors(skeleton)
    bones = [hand.joints[list(bone)] for hand in hands for bone in skeleton.bones]
    bone_colors = [colors[child] for _, child in skeleton.bones] * len(hands)
    joints = np.reshape([hand.joints for hand in hands], (-1, 3))
    centers = np.reshape([hand.center for hand in hands], (-1, 3))
    stream.log(
        "cloud",
        rr.Points3D(_sample_point_cloud(prediction.frame), colors=(150, 150, 150), radii=rr.Radius.ui_points(0.8)),
    )
    stream.log("hands/bones", rr.LineStrips3D(bones, colors=bone_colors, radii=1.5))
    stream.log("hands/joints", rr.Points3D(joints, colors=colors * len(hands), radii=3.5))
    stream.log("hands/captions", rr.Points3D(centers, labels=list(map(format_caption, hands)), radii=0.1))


def _sample_point_cloud(frame: Frame) -> np.ndarray:
    """Return a subsample of the points of `frame` within the working range, in millimeters."""
    if frame.points is not None:
        sample = sample_hand_points_mm(frame.points, _MAX_POINTS)
        return np.empty((0, 3)) if sample is None else sample
    assert frame.camera
    step = int(np.ceil(np.sqrt(frame.require_depth().size / _MAX_POINTS)))
    depth_mm = frame.require_depth()[::step, ::step]
    return frame.camera.resample_grid(0, 0, step, step).to_point_cloud(depth_mm * (depth_mm < WORKING_RANGE_MM[1]))
