"""The writers of `predict --overlay`."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from tfedge.errors import InputError
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.visualization import draw_cloud_overlay, draw_overlay
from tfedge.io.file_types import FileType, format_suffixes, get_file_type, has_format_suffix
from tfedge.io.files import PathLike, atomic_write, check_overwrite
from tfedge.io.sources import is_stream
from tfedge.lazy_imports import import_extra
from tfedge.output_redirection import suppress_stderr
from tfhand.outputs.rerun_writer import open_rerun_writer
from tfhand.prediction import Prediction

WriteFn = Callable[[Prediction], None]
_MAX_ANIMATION_FRAMES, _ANIMATION_PIXELS = 600, 640
_VIDEO_FPS = 30


def open_overlay_writer(
    target: Path, sources: Sequence[PathLike], skeleton: Skeleton, force: bool
) -> AbstractContextManager[WriteFn]:
    """Return a writer of a video, an animation, a Rerun recording or an image directory, by the suffix of `target`."""
    # Symbolic links are not resolved, so that outputs use the link's name.
    absolute_paths = {Path(source): Path(os.path.normpath(Path(source).absolute())) for source in sources}
    if target.suffix.lower() == ".rrd":
        return open_rerun_writer(target, skeleton, force)
    if get_file_type(target) is FileType.VIDEO:
        return _open_video_writer(target, skeleton, force)
    if target.suffix.lower() in (".gif", ".webp"):
        return _open_animation_writer(
            target, _compute_source_tag(Path(os.path.commonpath(list(absolute_paths.values())))), skeleton, force
        )
    if (target.suffix or has_format_suffix(target) or target.exists()) and not target.is_dir():
        raise InputError(
            f"{target}: expected `overlay=` to be a directory, or to end in .gif, .webp, .rrd, "
            f"{format_suffixes([FileType.VIDEO])}. BVH and MCAP are `out=`. "
            "Create a directory first if its name has a dot"
        )
    return _open_directory_writer(
        target, absolute_paths, {Path(source) for source in sources if is_stream(source)}, skeleton, force
    )


def _render_overlay(prediction: Prediction, skeleton: Skeleton) -> Image.Image:
    frame = prediction.frame
    if frame.points is not None:
        return draw_cloud_overlay(frame.points, prediction.hands, skeleton)
    return draw_overlay(frame.require_depth(), prediction.hands, skeleton)


def _letterbox_image(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Scale and pad `image` to `size`. Video frames must have one size, and input files need not."""
    if image.size == size:
        return image
    scale = min(size[0] / image.width, size[1] / image.height)
    image = image.resize((max(1, int(image.width * scale)), max(1, int(image.height * scale))))
    padded = Image.new("RGB", size)
    padded.paste(image, ((size[0] - image.width) // 2, (size[1] - image.height) // 2))
    return padded


def _compute_video_size(image: Image.Image, max_length_px: int) -> tuple[int, int]:
    """Return the size of `image` limited to `max_length_px`, rounded to the even numbers that codecs require."""
    width, height = (max(16, int(length * min(1, max_length_px / max(image.size))) // 2 * 2) for length in image.size)
    return width, height


@contextmanager
def _open_video_writer(path: Path, skeleton: Skeleton, force: bool) -> Iterator[WriteFn]:
    check_overwrite(path, force)
    cv2, stack = import_extra("cv2", "video", "an overlay video"), ExitStack()
    writer: Any = None
    size = 0, 0

    def write_prediction(prediction: Prediction) -> None:
        nonlocal writer, size
        image = _render_overlay(prediction, skeleton)
        if writer is None:
            codec = cv2.VideoWriter_fourcc(*("VP80" if path.suffix.lower() == ".webm" else "mp4v"))
            size, temporary_path = (
                _compute_video_size(image, max(image.size)),
                stack.enter_context(atomic_write(path)).absolute(),
            )
            with suppress_stderr():
                writer = cv2.VideoWriter(str(temporary_path), codec, _VIDEO_FPS, size)
            stack.callback(writer.release)
            if not writer.isOpened():
                raise InputError(f"{path}: OpenCV cannot write this file")
        writer.write(cv2.cvtColor(np.asarray(_letterbox_image(image, size)), cv2.COLOR_RGB2BGR))

    with stack:
        yield write_prediction


@contextmanager
def _open_animation_writer(path: Path, source_tag: str, skeleton: Skeleton, force: bool) -> Iterator[WriteFn]:
    _check_overlay_overwrite(path, source_tag, force)
    images: list[Image.Image] = []

    def write_prediction(prediction: Prediction) -> None:
        if len(images) < _MAX_ANIMATION_FRAMES:
            image = _render_overlay(prediction, skeleton)
            images.append(
                _letterbox_image(image, images[0].size if images else _compute_video_size(image, _ANIMATION_PIXELS))
            )

    yield write_prediction
    if images:
        # GIF keeps a comment, and WebP only XMP.
        metadata: dict[str, Any] = {"comment": source_tag.encode(), "xmp": source_tag.encode()}
        with atomic_write(path) as temporary_path:
            images[0].save(temporary_path, save_all=True, append_images=images[1:], duration=50, loop=0, **metadata)


@contextmanager
def _open_directory_writer(
    directory: Path, sources: dict[Path, Path], streams: set[Path], skeleton: Skeleton, force: bool
) -> Iterator[WriteFn]:
    """Write images at their sources' paths relative to the common parent directory. A stream's frames are numbered.

    Each image is tagged with its source. Without `force`, only an image with the same tag is overwritten.
    """
    names, counts = _build_image_names(set(sources.values())), Counter[Path]()

    def get_output_path(source: Path) -> Path:
        frame_suffix = f".{counts[source]:06d}" if source in streams else ""
        return directory / f"{names[sources[source]]}{frame_suffix}.overlay.png"

    def write_prediction(prediction: Prediction) -> None:
        path, text = get_output_path(prediction.path), PngImagePlugin.PngInfo()
        counts[prediction.path] += 1
        text.add_text("comment", _compute_source_tag(sources[prediction.path]))
        path.parent.mkdir(parents=True, exist_ok=True)
        _render_overlay(prediction, skeleton).save(path, compress_level=1, pnginfo=text)

    for source, absolute_paths in sources.items():
        _check_overlay_overwrite(get_output_path(source), _compute_source_tag(absolute_paths), force)
    yield write_prediction


def _check_overlay_overwrite(path: Path, source_tag: str, force: bool) -> None:
    if not force and path.exists() and _read_source_tag(path) != source_tag:
        raise InputError(
            f"{path}: exists and is not an overlay of this input; choose another path, or use `force=True`"
        )


def _build_image_names(sources: set[Path]) -> dict[Path, str]:
    """Return each source's path relative to the common parent, with its suffix only if needed for uniqueness."""
    common_directory = os.path.commonpath([source.parent for source in sources])
    stems = Counter(source.with_suffix("") for source in sources)
    names = {source: source if stems[source.with_suffix("")] > 1 else source.with_suffix("") for source in sources}
    return {source: str(name.relative_to(common_directory)) for source, name in names.items()}


def _compute_source_tag(source: Path) -> str:
    return f"tfhand overlay {hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}"


def _read_source_tag(path: Path) -> str | None:
    try:
        with Image.open(path) as image:
            source_tag = image.info.get("comment") or image.info.get("xmp")
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return source_tag.decode(errors="replace") if isinstance(source_tag, bytes) else source_tag
