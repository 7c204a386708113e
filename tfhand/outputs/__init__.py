"""The optional outputs of `tfhand predict`: CSV, BVH, MCAP, overlay images, video and a 3-D view."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tfedge.errors import InputError
from tfedge.hands.skeleton import Skeleton
from tfedge.io.file_types import FileType, get_file_type, has_format_suffix
from tfedge.io.files import PathLike, check_overwrite
from tfhand.outputs.bvh_writer import open_bvh_writer
from tfhand.outputs.csv_writer import open_csv_writer
from tfhand.outputs.mcap_writer import open_mcap_writer
from tfhand.outputs.overlay_writer import open_overlay_writer
from tfhand.outputs.rerun_writer import open_rerun_writer
from tfhand.prediction import Prediction

_MOTION_WRITERS = {".bvh": open_bvh_writer, ".mcap": open_mcap_writer}
# Their suffixes, such as .txt and .dat, are usual for any table.
_TEXT_TYPES = (FileType.TEXT, FileType.TEXT_CLOUD, FileType.POLYU_HEIGHTS)


@contextmanager
def open_writers(
    sources: Sequence[PathLike],
    skeleton: Skeleton,
    *,
    out: Path | None = None,
    csv: Path | None,
    overlay: Path | None,
    view: bool,
    force: bool,
) -> Iterator[Callable[[Prediction], None]]:
    """Yield a function that writes a prediction to each requested output. The files are complete on exit."""
    _validate_paths(sources, skeleton, out, csv, overlay, force)
    interruption = None
    with ExitStack() as stack:
        # This writer is closed last, so that its error for a BVH file with no hand does not discard the other files.
        writers = [stack.enter_context(_MOTION_WRITERS[out.suffix.lower()](out))] if out else []
        writers += [stack.enter_context(open_csv_writer(csv, skeleton))] if csv else []
        writers += [stack.enter_context(open_overlay_writer(overlay, sources, skeleton, force))] if overlay else []
        writers += [stack.enter_context(open_rerun_writer(None, skeleton))] if view else []

        def write_prediction(prediction: Prediction) -> None:
            for writer in writers:
                writer(prediction)

        try:
            yield write_prediction
        except (BrokenPipeError, KeyboardInterrupt) as error:
            # Finalize the files even after a broken pipe or a second Ctrl-C.
            interruption = error
    if interruption:
        raise interruption


def _validate_paths(
    sources: Sequence[PathLike],
    skeleton: Skeleton,
    out: Path | None,
    csv: Path | None,
    overlay: Path | None,
    force: bool,
) -> None:
    """Raise `InputError` before any frame is read if an output has a wrong suffix, or would replace what it may not."""
    if out and out.suffix.lower() not in _MOTION_WRITERS:
        raise InputError(f"{out}: expected `out=` to end in .bvh or .mcap. A table is `csv=`, and a video `overlay=`")
    if out and skeleton.mediapipe_order is None:
        raise InputError(f"{out}: `out=` needs a model with MediaPipe's 21 joints; use `csv=` for this one")
    if csv and has_format_suffix(csv) and get_file_type(csv) not in _TEXT_TYPES:
        raise InputError(f"{csv}: `csv=` writes CSV, not {csv.suffix}. BVH and MCAP are `out=`, and a video `overlay=`")
    if csv and overlay and os.path.realpath(csv) == os.path.realpath(overlay):
        raise InputError(f"{csv}: `csv=` and `overlay=` have the same path")
    for path in filter(None, (out, csv, overlay)):
        if path.is_file() and any(Path(source).exists() and _is_part_of_source(path, source) for source in sources):
            raise InputError(f"{path}: is an input, which an output may not replace; choose another name")
    for path in filter(None, (out, csv)):
        if path.is_dir():
            raise InputError(f"{path}: expected the name of a file to write, got a directory")
        check_overwrite(path, force)


def _is_part_of_source(path: Path, source: PathLike) -> bool:
    """Return whether `path` is the file `source`, or a storage file of the ROS 2 bag in the directory `source`."""
    return path.samefile(source) or (get_file_type(path) is FileType.RECORDING and path.parent.samefile(source))
