"""Running a tracker over files, recordings and cameras."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.hands.hand import Hand
from tfedge.hands.tracking.events import HandEvent
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.hands.working_range import describe_range_violation, subsample_frame
from tfedge.io.files import PathLike
from tfedge.io.frames import Frame, read_frame
from tfedge.io.sources import find_sources, is_stream, open_source, redact_urls

_PREFETCH_PER_THREAD = 4
_MIN_FPS, _MAX_FPS = 0.001, 10_000
# Few cameras measure nearer than this, so a whole scene within it suggests a coarser depth unit.
_MIN_SCENE_DEPTH_MM = 250
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """The result for one frame.

    Attributes:
        path: The frame's source.
        frame: The decoded frame.
        hands: The tracked hands.
        note: Why detection was impossible, if the frame has no depth in the working range.
        error: The exception that prevented processing, if any.
        events: The frame's events.
    """

    path: Path
    frame: Frame = field(default_factory=Frame)
    hands: Sequence[Hand] = ()
    note: str | None = None
    error: Exception | None = None
    events: Sequence[HandEvent] = ()

    def to_json(self) -> dict[str, Any]:
        optional = {"time_s": self.frame.time_s, "note": self.note}
        present = {name: value for name, value in optional.items() if value is not None}
        hands, events = [hand.to_json() for hand in self.hands], [event.to_json() for event in self.events]
        return {"frame": self.frame.name, **present, "hands": hands, "events": events}


def predict(
    tracker: HandTracker,
    inputs: Iterable[PathLike],
    *,
    center: Sequence[float] | None = None,
    depth_unit_mm: float | None = None,
    topic: str | None = None,
    fps: float | None = None,
    threads: int = 1,
) -> Generator[Prediction, None, None]:
    """Track the hands in each frame or point cloud. A stream, or the files of one directory, form one sequence.

    Args:
        tracker: The tracker, which is reset before each sequence.
        inputs: Files, directories, recordings or camera names.
        center: The hand's (u, v, z), which replaces detection.
        depth_unit_mm: Millimeters per depth unit. The default is the tracker's.
        topic: The depth topic of a ROS bag.
        fps: The frame rate that gives each sequence of files its times, from 0. A stream keeps its own times.
        threads: The total thread count. Additional threads decode files, which takes longer than inference.

    Yields:
        One `Prediction` per frame, in order. An invalid file or stream yields one with an `error`, and the remaining
        inputs are still processed.

    Raises:
        InputError: If `fps` is outside 0.001 to 10,000.
    """
    if fps is not None and not _MIN_FPS <= fps <= _MAX_FPS:
        raise InputError(f"expected `fps=` to be from {_MIN_FPS} to {_MAX_FPS:,}, got {fps}")
    depth_unit_mm = tracker.depth_unit_mm if depth_unit_mm is None else depth_unit_mm
    sources: list[PathLike] = []
    for source in inputs:
        try:
            sources += find_sources([source])
        except (InputError, OSError) as error:
            yield Prediction(Path(source), error=error)
    _raise_malloc_thresholds()

    def read_file(path: Path) -> Prediction:
        try:
            return Prediction(path, read_frame(path, tracker.camera, depth_unit_mm))
        except (InputError, OSError) as error:
            return Prediction(path, error=error)

    def track_stream(source: PathLike) -> Iterator[Prediction]:
        """Track the frames of `source` until the first invalid one, since the rest would raise the same error."""
        frames = open_source(source, camera=tracker.camera, depth_unit_mm=depth_unit_mm, topic=topic, images=False)
        path = Path(redact_urls(source))
        try:
            with closing(frames):
                for frame in frames:
                    yield _track_frame(tracker, Prediction(path, frame), center)
        except (InputError, OSError) as error:
            yield Prediction(path, error=error)

    def track_files(paths: list[Path]) -> Iterator[Prediction]:
        decoded = map(read_file, paths) if threads == 1 else _prefetch_files(read_file, paths, threads - 1)
        for index, prediction in enumerate(decoded):
            if fps:
                prediction = replace(prediction, frame=replace(prediction.frame, time_s=index / fps))
            try:
                yield prediction if prediction.error else _track_frame(tracker, prediction, center)
            except InputError as error:
                yield Prediction(prediction.path, error=error)

    for group_key, group in groupby(sources, lambda source: source if is_stream(source) else Path(source).parent):
        tracker.reset()
        group_sources = list(group)
        yield from _check_working_range(
            track_stream(group_key) if group_key == group_sources[0] else track_files(list(map(Path, group_sources)))
        )


def _track_frame(tracker: HandTracker, prediction: Prediction, center: Sequence[float] | None) -> Prediction:
    depth_mm = prediction.frame.depth_mm
    with add_error_context(prediction.frame.name):
        hands = tracker(prediction.frame, center)
    return Prediction(
        prediction.path,
        prediction.frame,
        hands,
        None if hands or depth_mm is None else describe_range_violation(depth_mm),
        events=tracker.events,
    )


def _check_working_range(sequence: Iterator[Prediction]) -> Iterator[Prediction]:
    """Yield `sequence`, then an error if no frame had depth in the working range or all were too near: a wrong unit."""
    first, in_range, near_path, is_always_near = None, False, None, True
    for prediction in sequence:
        is_always_near = is_always_near and _is_implausibly_near(prediction)
        near_path = near_path or prediction.path
        in_range = in_range or prediction.note is None
        if first is None and not in_range:
            first = prediction
            log.warning("%s: %s", first.frame.name, first.note)
        yield prediction
    if first and not in_range and not (first.frame.has_explicit_unit and first.frame.require_depth().any()):
        hint = ". If its depth unit is not 1 mm, pass `depth_unit_mm=`" if first.frame.require_depth().any() else ""
        yield Prediction(first.path, error=InputError(f"{first.path}: no frame has depth in the working range{hint}"))
    elif near_path and is_always_near:
        message = (
            f"{near_path}: no hand was found, and most of the depth is under {_MIN_SCENE_DEPTH_MM} mm. If its unit is "
            "coarser than 1 mm, pass `depth_unit_mm=`, such as 10 for centimetres; if not, pass 1"
        )
        yield Prediction(near_path, error=InputError(message))


def _is_implausibly_near(prediction: Prediction) -> bool:
    """Return whether a frame without a hand or a stated unit has its median depth under `_MIN_SCENE_DEPTH_MM`."""
    if prediction.hands or prediction.frame.depth_mm is None or prediction.frame.has_explicit_unit:
        return False
    values = subsample_frame(prediction.frame.depth_mm)
    return bool(values.any() and np.median(values[values > 0]) < _MIN_SCENE_DEPTH_MM)


def _raise_malloc_thresholds() -> None:
    """Stop glibc from releasing each frame's pages and faulting them in again, which costs as much as decoding.

    Freeing one large, untouched block raises its mmap and trim thresholds to that size.
    """
    np.empty(30 * 2**20, np.uint8)


def _prefetch_files(read_file: Callable[[Path], Any], paths: list[Path], worker_count: int) -> Iterator[Any]:
    """Yield `read_file` of each path in order. Workers prefetch, and this thread reads too instead of blocking."""
    remaining_paths = iter(paths)
    with ThreadPoolExecutor(worker_count) as pool:
        pending = deque(
            (path, pool.submit(read_file, path))
            for path in islice(remaining_paths, _PREFETCH_PER_THREAD * (worker_count + 1))
        )
        while pending:
            for group_key in range(len(pending)):
                if pending[0][1].done():
                    break
                path, future = pending[group_key]
                if future.cancel():
                    pending[group_key] = path, Future()
                    pending[group_key][1].set_result(read_file(path))
            yield pending.popleft()[1].result()
            pending.extend((path, pool.submit(read_file, path)) for path in islice(remaining_paths, 1))
