"""The message on a door's display."""

import math
import time
from typing import Literal, NamedTuple

from tfedge.errors import Reason
from tfedge.palms.prompts import get_prompt

RESULT_DURATION_S = 3.0
# A prompt is shown once its reason has persisted for this long, so that it does not flicker.
_DEBOUNCE_S = 0.25
DisplayState = Literal["idle", "badge", "prompt", "accepted", "rejected", "enrolling", "enrolled", "offline"]


class DisplayMessage(NamedTuple):
    """What a display shows. `progress` is the fraction of an enrolment's samples that have been taken."""

    state: DisplayState
    text: str
    name: str | None = None
    progress: float | None = None


OFFLINE_MESSAGE = DisplayMessage("offline", "Out of service")


def format_prompt(code: Reason | None) -> str:
    """Return the prompt for `code` as a sentence. None is a usable palm."""
    prompt = "hold still" if code is None else get_prompt(code)
    return prompt[0].upper() + prompt[1:]


class DisplayModel:
    """The current prompt and the last result. One thread records the frames, and any may read."""

    def __init__(self) -> None:
        self._result: tuple[DisplayMessage, float] | None = None
        self._code: Reason | None = Reason.NO_HAND
        self._pending_code: Reason | None = Reason.NO_HAND
        self._pending_since_s, self._is_decided = -math.inf, False

    def record_frame(self, code: Reason | None) -> None:
        """Record a frame's failure to acquire, or None for a usable palm."""
        now_s = time.monotonic()
        if code != self._pending_code:
            self._pending_code, self._pending_since_s = code, now_s
        if now_s - self._pending_since_s >= _DEBOUNCE_S:
            self._code = code
            self._is_decided &= code is not Reason.NO_HAND

    def reset_prompt(self) -> None:
        self._code = self._pending_code = Reason.NO_HAND
        self._is_decided = False

    def show_result(self, message: DisplayMessage) -> None:
        """Show `message` for `RESULT_DURATION_S`."""
        self._result, self._is_decided = (message, time.monotonic() + RESULT_DURATION_S), True

    def clear_result(self) -> None:
        self._result = None

    def get_result(self) -> DisplayMessage | None:
        result = self._result
        return result[0] if result and time.monotonic() < result[1] else None

    def get_prompt(self) -> str | None:
        """Return the text for the hand in view, or None if there is no hand."""
        code = self._code
        if code is Reason.NO_HAND:
            return None
        # A palm that stays after its decision gets no second one.
        return "Take your hand away" if code is None and self._is_decided else format_prompt(code)
