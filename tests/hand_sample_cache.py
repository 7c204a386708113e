"""A cache of hand samples, for tests of what happens after encoding. Each distinct image is encoded once."""

import copy
from itertools import tee

_SAMPLES = {}


def cache_hand_samples(recognizer, monkeypatch):
    """Make `recognizer`, which must have the shipped model, look frames without depth up by their pixels."""
    encode_hands = recognizer.model.encode_hands

    def get_samples(source, *, exhaustive=False, previous_roi=None):
        if getattr(source, "image", None) is None or source.depth_mm is not None or exhaustive:
            return encode_hands(source, exhaustive=exhaustive)
        key = source.image.shape, hash(source.image.tobytes())
        if key not in _SAMPLES:
            # Each copy of a tee iterator starts from the beginning, and additional hands stay lazy.
            (_SAMPLES[key],) = tee(encode_hands(source), 1)
        return copy.copy(_SAMPLES[key])

    monkeypatch.setattr(recognizer.model, "encode_hands", get_samples)
    monkeypatch.setattr(
        recognizer.model, "track_hand", lambda frame, _: getattr(next(get_samples(frame)).result, "hand", None)
    )
    return recognizer
