"""Assertions on reason codes, and composite images of two hands."""

from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from tfedge import InputError


@contextmanager
def expect_code(*codes, error_type=InputError):
    """Assert that the block raises an error with one of the reason `codes`."""
    with pytest.raises(error_type) as caught:
        yield caught
    assert caught.value.code in codes, caught.value


def join_images(first, second, scale=1.0, vertical=False):
    """Return two grayscale images side by side, or one above the other, with `second` resized by `scale`."""
    first, second = (
        Image.fromarray(source) if isinstance(source, np.ndarray) else Image.open(source) for source in (first, second)
    )
    second = second.resize((round(scale * second.width), round(scale * second.height)), Image.Resampling.LANCZOS)
    left, top = (0, first.height) if vertical else (first.width, 0)
    size = max(first.width, left + second.width), max(first.height, top + second.height)
    joined = Image.new("L", size, second.convert("L").getpixel((0, 0)))
    joined.paste(first)
    joined.paste(second, (left, top))
    return np.asarray(joined)
