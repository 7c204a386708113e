"""The access control loop over a camera, a recording or a directory. No sample can terminate it."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from tfedge.access_control.backoff import FailureBackoff
from tfedge.access_control.depth_policy import build_no_depth_error, check_first_frame, reject_unchecked_images
from tfedge.access_control.directory_watcher import DirectoryWatcher, WatchedFile
from tfedge.access_control.door_policy import DoorPolicy, apply_door_permissions
from tfedge.access_control.events import AccessEvent, build_decision_event, build_error_event
from tfedge.access_control.presentation import process_presentations
from tfedge.errors import InputError, Reason, add_error_context, get_error_code
from tfedge.io.files import PathLike
from tfedge.io.sources import can_have_depth, is_live, is_stream, redact_urls
from tfedge.palms.gallery.decision_log import log_decision, log_failure
from tfedge.palms.matching.decision import ComparisonResult
from tfedge.palms.recognizer import PalmRecognizer
from tfedge.palms.types import InconclusiveAttemptError

DEFAULT_MAX_AGE_S = 5.0
log = logging.getLogger(__name__)


def watch(
    recognizer: PalmRecognizer,
    source: PathLike,
    stop: threading.Event | None = None,
    *,
    allow_2d: bool = False,
    max_age_s: float = DEFAULT_MAX_AGE_S,
    door: str | None = None,
) -> Iterator[AccessEvent]:
    """Yield an event for each presentation to a camera or in a recording, or for each new file in a directory.

    Args:
        recognizer: Encodes the samples and compares them with its gallery.
        source: A camera, a recording or a directory. A camera that is absent or unplugged is waited for.
        stop: Ends the iteration once it is set. So does the end of a recording.
        allow_2d: Match images that are not checked against depth, which a print or a screen can pass.
        max_age_s: A file in a directory is rejected if it is older than this when its decision is ready.
        door: The door's name, for the log. A subject with permitted doors is rejected unless it is one of them.

    Yields:
        A dict: the `time` and the `scan`, with the fields of a `Match`, or with an `error`, its `code` and no match.

    Raises:
        InputError: If `source` cannot be opened or, without `allow_2d`, is a camera or a recording without depth.

    Example:
        >>> for event in watch(recognizer, "realsense"):
        ...     print(event["name"])
    """
    if not 0 < max_age_s < math.inf:
        raise InputError(f"`max_age_s=` must be positive and finite, got {max_age_s}")
    stop = stop or threading.Event()
    if not is_stream(source):
        yield from _watch_directory(recognizer, source, stop, allow_2d, max_age_s, door)
        return
    source_name = redact_urls(source)
    # An absent webcam would be waited for, and rejected only when it was plugged in.
    if not allow_2d and is_live(source) and not can_have_depth(source):
        raise build_no_depth_error(source_name)
    log.info("Watching %s", source_name)
    with closing(recognizer.model.open_frames(source, reconnect=True, stop=stop)) as frames:
        checked_frames = frames if allow_2d else check_first_frame(frames, source_name, recognizer.model)
        policy = DoorPolicy(require_depth=not allow_2d, door_name=door)
        yield from process_presentations(recognizer, checked_frames, policy=policy)


def _watch_directory(
    recognizer: PalmRecognizer,
    directory: PathLike,
    stop: threading.Event,
    allow_2d: bool,
    max_age_s: float,
    door: str | None,
) -> Iterator[AccessEvent]:
    watcher = DirectoryWatcher(directory, stop, on_repeat=lambda: recognizer.gallery.log.record_event("repeated"))
    modality = None
    with suppress(InputError):
        modality = recognizer.gallery.contents().modality
    log.info("Watching %s", directory)
    if modality == "photo" and not allow_2d:
        log.warning("%s", build_no_depth_error(directory, "photographs here will be refused, as they have no depth"))
    backoff = FailureBackoff()
    for file in watcher:
        try:
            _check_age(file, max_age_s)
            backoff_s = backoff.get_delay_s(time.monotonic())
            if backoff_s and file.compute_age_s() + backoff_s > max_age_s:
                message = f"{file.path}: the backoff after repeated failures lasts another {backoff_s:.0f} s"
                raise InputError(message, Reason.THROTTLED)
            if stop.wait(backoff_s):
                return
            comparison = apply_door_permissions(_compare_file(recognizer, file, allow_2d), recognizer.gallery, door)
            backoff.record_attempt(comparison.decision.match, time.monotonic())
            _check_age(file, max_age_s)
        except Exception as error:
            code = get_error_code(error)
            # Otherwise the depth check, or a comparison of a poor sample, could be attempted without limit.
            if code is Reason.PRESENTATION_ATTACK or isinstance(error, InconclusiveAttemptError):
                backoff.record_attempt(False, time.monotonic())
            # Otherwise appending a byte would make an old sample new.
            if code not in (Reason.STALE_SAMPLE, Reason.THROTTLED):
                watcher.allow_retry(file.path)
            log_failure(recognizer.gallery, error, door)
            yield build_error_event(file.path, error)
        else:
            log_decision(recognizer.gallery, comparison, door)
            yield build_decision_event(file.path, comparison.decision)


def _check_age(file: WatchedFile, max_age_s: float) -> None:
    if (age_s := file.compute_age_s()) > max_age_s:
        message = f"{file.path}: the sample is {age_s:.1f} s old, and `max_age_s=` is {max_age_s:g}"
        raise InputError(message, Reason.STALE_SAMPLE)


def _compare_file(recognizer: PalmRecognizer, file: WatchedFile, allow_2d: bool) -> ComparisonResult:
    path = file.path
    recognizer.check_has_subjects()
    with add_error_context(path):
        samples = recognizer.model.encode_hands(path)
        return recognizer.compare_hands(samples if allow_2d else reject_unchecked_images(samples, path))
