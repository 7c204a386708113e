"""Selection of a live RealSense's stream profiles."""

from typing import Any

from tfedge.errors import InputError
from tfedge.io.sources.capture_settings import DEFAULT_IMAGE_SIZE, CaptureSettings

# The stereo matcher's largest disparity. The nearest depth is fx * baseline / this, so it falls with the resolution.
_MAX_DISPARITY_PIXELS = 126
# The nearest point of a hand whose palm is at 250 mm.
_REQUIRED_MIN_DEPTH_MM = 220
# A wider depth frame takes longer to process, and the pose model's input has no use for its pixels.
_MAX_DEPTH_WIDTH = 848
_DEFAULT_FPS = 30


def list_profiles(device: Any, stream_type: Any) -> list[Any]:
    """Return the video profiles of `stream_type` among all sensors of `device`."""
    profiles = (profile for sensor in device.query_sensors() for profile in sensor.get_stream_profiles())
    return [profile.as_video_stream_profile() for profile in profiles if profile.stream_type() == stream_type]


def select_profiles(rs: Any, device: Any, settings: CaptureSettings, images: bool) -> list[Any]:
    """Return a depth profile that reaches a hand at 25 cm and, if `images`, a color or else an infrared profile.

    Raises:
        InputError: If `device` has no profile with the size and the rate in `settings`. The message lists its modes.
    """
    depth_profiles = list_profiles(device, rs.stream.depth)
    if not depth_profiles:
        raise InputError("it has no depth stream")
    option = rs.option.stereo_baseline
    baseline_mm = next((sensor.get_option(option) for sensor in device.query_sensors() if sensor.supports(option)), 0)

    def rank_depth_profile(profile: Any) -> tuple[float, ...]:
        min_depth_mm = profile.get_intrinsics().fx * abs(baseline_mm) / _MAX_DISPARITY_PIXELS
        return (
            max(min_depth_mm, _REQUIRED_MIN_DEPTH_MM),
            abs(profile.fps() - _DEFAULT_FPS),
            *_rank_size(profile, _MAX_DEPTH_WIDTH),
        )

    depth = min(_filter_profiles(depth_profiles, "depth", settings.size, settings.fps), key=rank_depth_profile)
    if not images:
        return [depth]

    def rank_format(profile: Any) -> tuple[bool, int]:
        # The first infrared stream is the left imager, whose pixels are the depth's.
        return profile.format() not in (rs.format.rgb8, rs.format.y8), profile.stream_index()

    if color_profiles := list_profiles(device, rs.stream.color):
        candidates = _filter_profiles(color_profiles, "color", settings.image_size, settings.fps)
        # In a D405, color comes from the depth's own sensor, which runs in one mode at a time.
        if any(profile.stream_type() == rs.stream.color for profile in _list_sibling_profiles(device, depth)):
            candidates = [profile for profile in candidates if _get_mode(profile) == _get_mode(depth)] or candidates
    else:
        candidates = list_profiles(device, rs.stream.infrared)
        candidates = [profile for profile in candidates if _get_mode(profile) == _get_mode(depth)] or candidates

    def rank_image_profile(profile: Any) -> tuple[float, ...]:
        return abs(profile.fps() - depth.fps()), *_rank_size(profile, DEFAULT_IMAGE_SIZE[0]), *rank_format(profile)

    return [depth, min(candidates, key=rank_image_profile)] if candidates else [depth]


def _list_sibling_profiles(device: Any, profile: Any) -> list[Any]:
    groups = (sensor.get_stream_profiles() for sensor in device.query_sensors())
    return next(group for group in groups if any(other.stream_type() == profile.stream_type() for other in group))


def _get_mode(profile: Any) -> tuple[int, int, int]:
    return profile.width(), profile.height(), profile.fps()


def _rank_size(profile: Any, max_width: int) -> tuple[int, int]:
    """Return a sort key that puts the largest profile within `max_width` first."""
    return max(profile.width(), max_width), -profile.width() * profile.height()


def _filter_profiles(profiles: list[Any], name: str, size: tuple[int, int] | None, fps: int | None) -> list[Any]:
    matches = [
        profile for profile in profiles if size in (None, _get_mode(profile)[:2]) and fps in (None, profile.fps())
    ]
    if matches:
        return matches
    rates: dict[str, list[str]] = {}
    for width, height, rate in sorted(set(map(_get_mode, profiles))):
        rates.setdefault(f"{width}x{height}", []).append(str(rate))
    modes = "; ".join(f"{resolution} at {', '.join(values)}" for resolution, values in rates.items())
    raise InputError(f"it has no {name} stream of that size and fps. Its modes are: {modes}")
