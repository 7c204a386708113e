"""The resolution and frame rate that follow a camera's name, as in `webcam:1,size=1920x1080,fps=15`."""

import re
from typing import NamedTuple

from tfedge.errors import InputError

# Palm lines need more than the drivers' default of 640x480.
DEFAULT_IMAGE_SIZE = (1280, 720)
_SETTING_PATTERN = re.compile(r"(size|image_size)=([1-9]\d{1,3})x([1-9]\d{1,3})|fps=([1-9]\d{0,2})")


class CaptureSettings(NamedTuple):
    """A camera's requested mode. None selects the default.

    Attributes:
        size: The (width, height) of a webcam's images, or of a RealSense's depth.
        image_size: The (width, height) of a RealSense's color images.
        fps: Frames per second.
    """

    size: tuple[int, int] | None = None
    image_size: tuple[int, int] | None = None
    fps: int | None = None


def parse_capture_settings(text: str) -> CaptureSettings:
    """Parse the comma-separated settings in `text`, or raise `InputError`."""
    sizes, fps = {}, None
    for setting in filter(None, text.split(",")):
        match = _SETTING_PATTERN.fullmatch(setting.strip())
        if match is None:
            raise InputError(f"expected size=WxH, image_size=WxH or fps=N after the camera's name, got {setting!r}")
        if match[1]:
            sizes[match[1]] = int(match[2]), int(match[3])
        else:
            fps = int(match[4])
    return CaptureSettings(sizes.get("size"), sizes.get("image_size"), fps)
