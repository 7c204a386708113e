"""Options shared by the three CLI programs: their Typer declarations and the parsers of their values."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tfedge.errors import InputError
from tfedge.io.camera import Camera

CameraOption = Annotated[
    str | None, typer.Option("--camera", help="fx,fy,cx,cy, a calibration file, or msra, icvl, nyu or cvar.")
]
_Rectified = Annotated[
    bool, typer.Option("--rectified", help="The frames have had the distortion of --camera removed.")
]
DepthUnit = Annotated[
    float | None, typer.Option("--depth-unit", help="Millimetres in one unit of depth. Default: 1, or float metres.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing output.")]
Threads = Annotated[int, typer.Option(min=1, help="CPU threads.")]
Device = Annotated[
    str,
    typer.Option(
        help="cpu or auto. For a .tflite, also gpu or a delegate library's path. For an .onnx, cuda or tensorrt."
    ),
]
RunOut = Annotated[Path, typer.Option(help="The run directory. The same command resumes it.")]
Vectors = Annotated[
    Path | None, typer.Option(help="A directory for test vectors of each host-side step and signature.")
]
Seed = Annotated[int, typer.Option(min=0, help="Seed of all random choices.")]
Epochs = Annotated[int | None, typer.Option(min=1, help="Passes over the data.")]
Precision = Annotated[
    Literal["int8", "float16", "float32"] | None, typer.Option(help="Default: int8, or float32 for ONNX.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override any setting: NAME=VALUE. May be repeated.")
]


class _RectifiedCameraText(str):
    """The value of `--camera`, when `--rectified` is given too."""


def add_rectified_option(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with `--rectified` after its `--camera`, if it has one. `parse_camera` applies the flag."""
    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())
    index = next((index for index, parameter in enumerate(parameters) if parameter.annotation == CameraOption), None)
    if index is None:
        return command
    parameters.insert(index + 1, parameters[index].replace(name="rectified", annotation=_Rectified, default=False))

    @functools.wraps(command)
    def run_command(*, camera: str | None, rectified: bool, **arguments: Any) -> None:
        command(camera=_RectifiedCameraText(camera) if camera and rectified else camera, **arguments)

    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {**command.__annotations__, "rectified": _Rectified}
    return run_command


def parse_camera(text: str | None) -> Camera | None:
    """Parse the value of `--camera`, or return None if it was not given."""
    return Camera.parse(text, rectified=isinstance(text, _RectifiedCameraText)) if text else None


def split_names(text: str | None) -> list[str]:
    """Split the comma-separated `text` into stripped, non-empty names."""
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def parse_overrides(assignments: Iterable[str] | None, **options: Any) -> dict[str, Any]:
    """Merge NAME=VALUE `assignments` over the `options` that are not None. A value is parsed as JSON if it is valid
    JSON.
    """
    overrides = {name: value for name, value in options.items() if value is not None}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"--set: expected NAME=VALUE, got {assignment!r}")
        try:
            overrides[name.replace("-", "_")] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            overrides[name.replace("-", "_")] = value
    return overrides
