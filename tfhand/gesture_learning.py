"""Adding a custom gesture to a gesture file, from depth frames, recordings or a camera."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypedDict

from tfedge.errors import InputError, quote_name
from tfedge.hands.gestures.builtin import MIN_GESTURE_SCORE
from tfedge.hands.gestures.custom import GestureSet, has_content, normalize_gesture_name
from tfedge.hands.hand import Hand
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.io.files import PathLike, check_parent_directory
from tfedge.io.sources import find_sources, is_live
from tfhand.prediction import predict

# A live camera is read until this many frames have a usable hand, or for this many frames in all.
_LIVE_HAND_COUNT, _MAX_LIVE_FRAMES = 90, 900
log = logging.getLogger(__name__)


class GestureReport(TypedDict):
    """The result of `learn_gesture`.

    Attributes:
        gesture: The gesture's name.
        frames: The number of frames that were read.
        added: The number of examples that were added.
        gestures: The number of examples of each gesture in the file.
    """

    gesture: str
    frames: int
    added: int
    gestures: dict[str, int]


def learn_gesture(
    name: str,
    sources: PathLike | Iterable[PathLike],
    gestures: PathLike,
    *,
    tracker: HandTracker | None = None,
    topic: str | None = None,
    replace: bool = False,
) -> GestureReport:
    """Add the pose of the nearest hand in each frame of `sources` to the gesture `name`, as `GestureSet.add` does.

    Args:
        name: Any printable text but "none".
        sources: Files, directories, recordings or camera names. A live camera is read until 90 frames have a hand.
        gestures: The gesture file. It is created if it does not exist.
        tracker: The tracker, with the camera and the depth unit that `sources` need.
        topic: The depth topic of a ROS bag.
        replace: Whether to discard the earlier examples of `name`.

    Returns:
        The counts of frames and examples.

    Raises:
        InputError: If `name`, `gestures` or any source is invalid, or no pose can be learned. The file is unchanged.
    """
    name, path = normalize_gesture_name(name), Path(gestures)
    # Fail before the user poses for a camera.
    check_parent_directory(path)
    _load_or_create_set(path)
    sources = find_sources([sources] if isinstance(sources, str | os.PathLike) else sources)
    hands_by_frame = _track_nearest_hands(name, tracker or HandTracker(), sources, topic)
    with _lock_directory(path.resolve().parent):
        gesture_set = _load_or_create_set(path)
        added_count = gesture_set.add(name, [hand for hand in hands_by_frame if hand], replace=replace)
        gesture_set.save(path)
    counts = gesture_set.example_counts
    return {"gesture": name, "frames": len(hands_by_frame), "added": added_count, "gestures": counts}


def _load_or_create_set(path: Path) -> GestureSet:
    return GestureSet.load(path) if has_content(path) else GestureSet()


def _track_nearest_hands(
    name: str, tracker: HandTracker, sources: list[PathLike], topic: str | None
) -> list[Hand | None]:
    """Return the nearest hand of each frame, or None where there is no hand."""
    has_live_source = any(map(is_live, sources))
    if has_live_source:
        if len(sources) > 1:
            raise InputError("a live camera must be the only source of a gesture")
        log.info("hold the gesture %s in view for three seconds, and turn the hand a little", quote_name(name))
    hands: list[Hand | None] = []
    usable_count = 0
    with closing(predict(tracker, sources, topic=topic)) as predictions:
        for prediction in predictions:
            if prediction.error:
                raise prediction.error
            hand = min(prediction.hands, key=lambda candidate: candidate.center[2], default=None)
            hands.append(hand)
            usable_count += hand is not None and hand.score >= MIN_GESTURE_SCORE
            if has_live_source and (usable_count == _LIVE_HAND_COUNT or len(hands) == _MAX_LIVE_FRAMES):
                break
    return hands


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Serialize the processes that update a file in `directory`. The file is replaced, so it cannot hold the lock."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
