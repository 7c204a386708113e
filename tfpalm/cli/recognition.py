"""Commands that enroll and recognize palms on a device."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from tfedge import Gallery, PalmModel, PalmRecognizer
from tfedge.access_control import watch_loop
from tfedge.access_control.events import AccessEvent, build_decision_event, build_error_event
from tfedge.access_control.match_hook import MatchHook
from tfedge.access_control.presentation import process_presentations
from tfedge.cli import options as o
from tfedge.cli.application import BAD_INPUT, NO_MATCH, App, stop_on_signals, tolerate_output_failures
from tfedge.cli.printing import format_message, print_error, print_result, print_row
from tfedge.errors import AcquisitionError, InputError, NoHandError, Reason, get_error_code
from tfedge.io.file_types import PALM_SAMPLE_TYPES, FileType
from tfedge.io.files import PathLike, check_overwrite, find_files
from tfedge.io.sources import is_live, is_stream, redact_urls
from tfedge.palms.model import resolve_model_file
from tfpalm.cli.options import Cropped, Data, GalleryFile, KeyFile, Name, Only, print_result_and_check_failures

app = App("")
log = logging.getLogger(__name__)

Model = Annotated[
    str | None, typer.Option(help="A file from `tfpalm export`, or `shipped`. Default: the gallery's, else shipped.")
]
Simulated = Annotated[
    bool, typer.Option("--simulated", help="The samples are simulated, as the model's calibration subjects were.")
]


_SOURCES_HELP = "Photographs, scans or directories; or webcam, realsense, /dev/v4l/..., rtsp://... or a recording."


@app.register_command()
def enroll(
    gallery: GalleryFile,
    name: Annotated[str | None, typer.Argument(help="The subject's name: any text.")] = None,
    scans: Annotated[list[str] | None, typer.Argument(help=_SOURCES_HELP)] = None,
    directory: Annotated[
        Path | None, typer.Option("--from", help="Enrol every palm's directory under this one.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="The last day of access, as 2030-12-31, or `never`. With no scans, changes it.")
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Add a palm to an enrolled subject, and keep the others.")] = False,
    only: Only = None,
    model: Model = None,
    key: KeyFile = None,
    cropped: Cropped = False,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    simulated: Simulated = False,
    device: o.Device = "cpu",
    threads: o.Threads = 1,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Add subjects to a gallery. With a camera, print prompts for the subject."""
    if name is not None and until is not None and not (scans or directory):
        Gallery(gallery, key=key).set_until(name, until)
        print_result({"name": name, "until": until}, as_json)
        return
    if bool(directory) == (name is not None) or bool(directory) == bool(scans):
        raise InputError("give either NAME and one or more scans, or --from DIR")
    recognizer = _create_recognizer(model, gallery, key, cropped, camera, depth_unit, simulated, device, threads)
    if directory:
        report = recognizer.enroll_directory(directory, o.split_names(only), replace=force, add=add, until=until)
        print_result_and_check_failures(report, as_json)
    elif name is not None and scans:
        with _print_refusal_as_json({"name": name}, as_json):
            sample_count = recognizer.enroll(name, _expand_sources(scans), replace=force, add=add, until=until)
        if any(map(is_stream, scans)):
            log.info("Done: %s is enrolled", name)
        print_result({"name": name, "scans": sample_count}, as_json)


@app.register_command()
def verify(
    name: Name,
    scan: Annotated[
        str, typer.Argument(help="A photograph or a scan; or a camera or recording, for one presentation.")
    ],
    gallery: GalleryFile,
    model: Model = None,
    key: KeyFile = None,
    cropped: Cropped = False,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    simulated: Simulated = False,
    device: o.Device = "cpu",
    threads: o.Threads = 1,
    as_json: o.Json = False,
) -> None:
    """Verify a claimed identity. The exit status is 1 if the palm does not match."""
    recognizer = _create_recognizer(model, gallery, key, cropped, camera, depth_unit, simulated, device, threads)
    with _print_refusal_as_json({"scan": redact_urls(scan), "name": None, "match": False}, as_json):
        if is_stream(scan):
            recognizer.check_is_enrolled(name)
            (event,) = islice(_process_stream(recognizer, scan, name), 1)
        else:
            event = asdict(recognizer.verify(name, Path(scan)))
        if "error" in event:
            raise _rebuild_error(event)
    print_result(event, as_json)
    raise typer.Exit(0 if event["match"] else NO_MATCH)


@app.register_command()
def identify(
    gallery: GalleryFile,
    scans: Annotated[list[str] | None, typer.Argument(help=_SOURCES_HELP)] = None,
    watch: Annotated[
        str | None,
        typer.Option(
            help="Decide on each presentation to this camera or in this video, or on each new file in this directory."
        ),
    ] = None,
    allow_2d: Annotated[
        bool, typer.Option("--allow-2d", help="With --watch, match images without depth. A print can then match.")
    ] = False,
    max_age: Annotated[
        float, typer.Option(help="With --watch of a directory, reject a sample older than this many seconds.")
    ] = watch_loop.DEFAULT_MAX_AGE_S,
    door: Annotated[
        str | None, typer.Option(help="With --watch, this door's name among a subject's permitted doors.")
    ] = None,
    on_match: Annotated[
        str | None, typer.Option(help="A program to run on each match, with the decision as JSON on its input.")
    ] = None,
    model: Model = None,
    key: KeyFile = None,
    cropped: Cropped = False,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    simulated: Simulated = False,
    device: o.Device = "cpu",
    threads: o.Threads = 1,
    as_json: o.Json = False,
) -> None:
    """Identify or reject each palm. Without --watch, the exit status is 1 if any did not match."""
    if bool(scans) == bool(watch):
        raise InputError("give either one or more scans, or --watch SOURCE")
    if door is not None and not watch:
        raise InputError("--door needs --watch")
    if on_match and not allow_2d and any(map(is_live, scans or ())):
        # A camera never ends, so this would be an unattended door without the depth policy of --watch.
        raise InputError("--on-match with a camera needs --watch, which requires depth, or --allow-2d", Reason.NO_DEPTH)
    recognizer = _create_recognizer(model, gallery, key, cropped, camera, depth_unit, simulated, device, threads)
    # Fail early on a mistyped gallery path, which would otherwise reject every subject.
    recognizer.gallery.contents()
    output_context = tolerate_output_failures() if watch else nullcontext()
    with output_context, _open_event_reporter(on_match, as_json or bool(watch)) as report_event:
        if watch:
            with stop_on_signals() as stop:
                for event in watch_loop.watch(recognizer, watch, stop, allow_2d=allow_2d, max_age_s=max_age, door=door):
                    report_event(event)
            return
        statuses = []
        for argument in scans or ():
            try:
                sources = _expand_sources([argument])
            except (InputError, OSError) as error:
                print_error(error)
                statuses.append(BAD_INPUT)
            else:
                statuses += [_identify_source(recognizer, source, report_event, as_json) for source in sources]
    raise typer.Exit(max(statuses))


@app.register_command()
def calibrate(
    model: Annotated[str, typer.Argument(help="A .tflite or .onnx file, which is updated, or `shipped`.")],
    data: Data,
    gallery: Annotated[Path | None, typer.Option(help="Store the threshold in this gallery instead.")] = None,
    out: Annotated[Path | None, typer.Option(help="Store it in this new copy of the model instead.")] = None,
    fmr: Annotated[float | None, typer.Option(help="The false-match rate to hold. Default: the file's own.")] = None,
    only: Only = None,
    key: KeyFile = None,
    cropped: Cropped = False,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    device: o.Device = "cpu",
    threads: o.Threads = 1,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Recalibrate the threshold on subjects that the model was not trained on."""
    model_file = resolve_model_file(gallery, model, key) if gallery else model
    depth_options: dict[str, Any] = {"camera": o.parse_camera(camera), "depth_unit_mm": depth_unit}
    palm_model = PalmModel(model_file, cropped=cropped, threads=threads, device=device, **depth_options)
    for path in palm_model.file.get_output_files(out) if out else ():
        check_overwrite(path, force)
    report = palm_model.calibrate(data, fmr, o.split_names(only), gallery=gallery, key=key, out=out)
    print_result_and_check_failures(report, as_json)


def _create_recognizer(
    model: str | None,
    gallery: Path,
    key: Path | None,
    cropped: bool,
    camera: str | None,
    depth_unit: float | None,
    simulated: bool,
    device: str,
    threads: int,
) -> PalmRecognizer:
    depth_options: dict[str, Any] = {"camera": o.parse_camera(camera), "depth_unit_mm": depth_unit}
    return PalmRecognizer(
        model, gallery, key=key, cropped=cropped, simulated=simulated, threads=threads, device=device, **depth_options
    )


def _expand_sources(arguments: Iterable[str]) -> list[PathLike]:
    return [
        source
        for argument in arguments
        for source in ([argument] if is_stream(argument) else find_files([argument], PALM_SAMPLE_TYPES, list(FileType)))
    ]


@contextmanager
def _open_event_reporter(on_match: str | None, as_json: bool) -> Iterator[Callable[[AccessEvent], None]]:
    """Yield a function that prints an event and, for a match, starts the `on_match` command."""
    hook = None if on_match is None else MatchHook(on_match)

    def report_event(event: AccessEvent) -> None:
        if hook and event["match"]:
            hook.start_process(event)
        print_row(event | {"error": format_message(event["error"])} if "error" in event else event, as_json)

    try:
        yield report_event
    finally:
        if hook:
            hook.wait_for_processes()


@contextmanager
def _print_refusal_as_json(fields: AccessEvent, as_json: bool) -> Iterator[None]:
    """With `as_json`, print a refusal that is raised inside as `fields` with its `error` and `code`, and re-raise it.

    An unreadable file or a bad option is no refusal, and gets only its message on standard error.
    """
    try:
        yield
    except InputError as error:
        if as_json and error.code is not Reason.BAD_INPUT:
            print_row({**fields, "error": format_message(error), "code": error.code}, as_json)
        raise


def _omit_time(event: AccessEvent) -> AccessEvent:
    return {key: value for key, value in event.items() if key != "time"}


def _rebuild_error(event: AccessEvent) -> InputError:
    """Return the exception for a presentation's `error`, which `print_error` prints with its code and prompt."""
    return AcquisitionError(event["error"], event["code"])


def _identify_source(
    recognizer: PalmRecognizer, source: PathLike, report_event: Callable[[AccessEvent], None], as_json: bool
) -> int:
    """Report the event of a sample file, or of each presentation in a stream, and return the exit status."""
    status = 0
    try:
        events: Iterable[AccessEvent]
        if is_stream(source):
            events = _process_stream(recognizer, source)
        else:
            events = [build_decision_event(source, recognizer.identify(source))]
        for event in events:
            if "error" in event:
                if as_json:
                    report_event(_omit_time(event))
                print_error(_rebuild_error(event))
                status = BAD_INPUT
            else:
                report_event(_omit_time(event))
                status = max(status, 0 if event["match"] else NO_MATCH)
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        if as_json and get_error_code(error) is not Reason.BAD_INPUT:
            report_event(_omit_time(build_error_event(redact_urls(source), error)))
        print_error(error)
        return BAD_INPUT
    return status


def _process_stream(recognizer: PalmRecognizer, source: PathLike, claim: str | None = None) -> Iterator[AccessEvent]:
    """Yield an event for each presentation in `source`, or raise `NoHandError` if there is none."""
    event = None
    with closing(recognizer.model.open_frames(source)) as frames:
        for event in process_presentations(recognizer, frames, claim):
            yield event
    if event is None:
        raise NoHandError(f"{redact_urls(source)}: no hand was shown")
