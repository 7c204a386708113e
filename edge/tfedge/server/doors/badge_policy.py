"""The rules of a served door: badges, depth, and the age of a decision."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfedge.access_control.depth_policy import reject_unchecked_images
from tfedge.access_control.door_policy import DoorPolicy, apply_door_permissions
from tfedge.access_control.watch_loop import DEFAULT_MAX_AGE_S
from tfedge.errors import AcquisitionError, InputError, Reason
from tfedge.io.frames import Frame
from tfedge.palms.encoder import HandSample
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.matching.decision import ComparisonResult
from tfedge.palms.recognizer import PalmRecognizer
from tfedge.palms.types import PalmFeatures
from tfedge.server.config import DoorConfig


class _BadgeClaim(NamedTuple):
    badge: str
    deadline_s: float


class BadgePolicy(DoorPolicy):
    """Verifies the next presentation against the holder of a badge, or else identifies it if the door permits that.

    Args:
        door_name: The door's name.
        config: The door's settings.
        has_depth: Returns whether the door's camera has depth.
        on_frame: Called with each frame's failure to acquire, or None for a usable palm.
    """

    def __init__(
        self,
        door_name: str,
        config: DoorConfig,
        has_depth: Callable[[], bool],
        on_frame: Callable[[Reason | None], None],
    ) -> None:
        super().__init__(door_name=door_name)
        self._config, self._has_depth, self._on_frame = config, has_depth, on_frame
        self._lock, self._frame_time_s = threading.Lock(), 0.0
        self._pending_claim: _BadgeClaim | None = None
        self._compared_claim: _BadgeClaim | None = None

    @property
    def requires_badge(self) -> bool:
        return self._config.require_badge or not (self._has_depth() or self._config.allow_2d)

    @property
    def has_pending_badge(self) -> bool:
        return self._get_claim() is not None

    def set_badge(self, badge: str | None) -> None:
        """Replace the pending badge, from any thread. It expires after `badge_timeout_s`."""
        with self._lock:
            deadline_s = time.monotonic() + self._config.badge_timeout_s
            self._pending_claim = None if badge is None else _BadgeClaim(badge, deadline_s)

    def consume_badge(self) -> bool:
        """Discard the badge that the last attempt was verified against, and return whether there was one.

        A badge that has arrived since stays pending, as does one whose palm could not be acquired.
        """
        with self._lock:
            claim, self._compared_claim = self._compared_claim, None
            if claim is self._pending_claim:
                self._pending_claim = None
        return claim is not None

    def filter_samples(self, samples: Iterator[HandSample], frame: Frame) -> Iterator[HandSample]:
        self._frame_time_s = frame.time_s or 0.0
        if self._has_depth() and not self._config.allow_2d:
            samples = reject_unchecked_images(samples, frame.name)
        lacks_badge = self.requires_badge and not self.has_pending_badge
        for index, sample in enumerate(samples):
            if lacks_badge:
                sample = sample._replace(result=sample.error or self._build_badge_error())
            if index == 0:
                self._on_frame(sample.error.code if sample.error else None)
            yield sample

    def compare_probe(self, recognizer: PalmRecognizer, probe: PalmFeatures, attempt_count: int) -> ComparisonResult:
        claim = self._compared_claim = self._get_claim()
        # The badge may have expired since the probe passed `filter_samples`.
        is_unchecked = probe.modality == "photo" and not (probe.depth_checked or self._config.allow_2d)
        if claim is None and (self.requires_badge or is_unchecked):
            raise self._build_badge_error()
        name = find_badge_holder(recognizer.gallery, claim.badge) if claim else None
        comparison = recognizer.compare_probe(probe, name, attempt_count)
        comparison = apply_door_permissions(comparison, recognizer.gallery, self.door_name)
        # Another process may have held the gallery's lock until the subject left.
        if (age_s := time.monotonic() - self._frame_time_s) > DEFAULT_MAX_AGE_S:
            raise InputError(f"the frame is {age_s:.1f} s old", Reason.STALE_SAMPLE)
        return comparison

    def _get_claim(self) -> _BadgeClaim | None:
        claim = self._pending_claim
        return claim if claim and time.monotonic() < claim.deadline_s else None

    def _build_badge_error(self) -> AcquisitionError:
        message = f"door {self.door_name} needs a badge, as it has require_badge, or has neither depth nor allow_2d"
        return AcquisitionError(message, Reason.BADGE_REQUIRED)


def find_badge_holder(gallery: Gallery, badge: str) -> str:
    """Return the name of the subject who has `badge`, or raise `InputError` with code `unknown_badge`."""
    name = gallery.contents().badge_holders.get(badge)
    if name is None:
        raise InputError("no enrolled subject has this badge", Reason.UNKNOWN_BADGE)
    return name
