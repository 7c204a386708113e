"""Conversion of signatures to a model file with metadata. The caller validates the model before writing it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from tfedge.errors import InputError
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.files import PathLike, check_overwrite
from tfedge.runtime.loader import load_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import ModelRunner
from tfexport.convert import Signature, convert_signatures
from tfexport.onnx import import_tf2onnx, to_onnx
from tfexport.onnx_linker import link_onnx
from tfexport.pipeline import UnlinkedPipelines
from tfexport.quantize import to_float16, to_int8
from tfexport.tflite_linker import link_tflite

PRECISIONS = ("int8", "float16", "float32")


class ExportError(InputError):
    """The converted model's outputs differ from the Keras model's, so no file was written."""


class ExportResult(TypedDict):
    file: str
    precision: str
    bytes: int
    zipped_bytes: int


@dataclass(frozen=True)
class ExportTarget:
    """A `.tflite` or `.onnx` file to write."""

    path: Path
    precision: str
    force: bool = False

    @classmethod
    def from_path(cls, out: PathLike, precision: str | None, force: bool) -> "ExportTarget":
        """Validate the output path `out` and `precision`, whose default is int8 for TFLite and float32 for ONNX.

        Raises:
            InputError: If the suffix or `precision` is unsupported, or `out` exists and `force` is false.
        """
        path = Path(out)
        precisions = {FileType.TFLITE: PRECISIONS, FileType.ONNX: ("float32",)}.get(get_file_type(path))
        if not precisions:
            raise InputError(f"{path}: expected a name that ends in .tflite or .onnx")
        if precision not in (None, *precisions):
            raise InputError(f"{path}: expected a precision of {' or '.join(precisions)}, got {precision}")
        check_overwrite(path, force)
        target = cls(path, precision or precisions[0], force)
        if target.is_onnx:
            # The conversion first needs it after most of the export's work.
            import_tf2onnx()
        return target

    @property
    def is_onnx(self) -> bool:
        return get_file_type(self.path) is FileType.ONNX

    def build_runner(self, signatures: Mapping[str, Signature], scope: str = ".*") -> ModelRunner:
        """Convert `signatures`, and return a runner. Ops whose names do not match the regex `scope` stay float32."""
        return load_runner(to_onnx(signatures) if self.is_onnx else to_tflite(signatures, self.precision, scope))

    def write_model(
        self, runner: ModelRunner, metadata: dict[str, Any], pipelines: UnlinkedPipelines | None = None
    ) -> ExportResult:
        """Write the networks of `runner`, from `build_runner`, with `pipelines` and `metadata`. Return the sizes."""
        file = ModelFile(self.path, runner.content, {**metadata, "precision": self.precision})
        file = link_pipelines(file, pipelines) if pipelines else file.with_metadata({})
        # Loading verifies that reserializing with the metadata did not corrupt the model.
        load_runner(file.content, pipelines=file.pipelines)
        files = file.get_output_files(self.path)
        for path in files:
            check_overwrite(path, self.force)
        file.write(self.path)
        content = b"".join(files.values())
        zipped = zlib.compress(content)
        return ExportResult(file=str(self.path), precision=self.precision, bytes=len(content), zipped_bytes=len(zipped))


def link_pipelines(file: ModelFile, pipelines: UnlinkedPipelines) -> ModelFile:
    """Return `file` with `pipelines` added or replaced, and listed in its metadata."""
    content = (link_onnx if file.is_onnx else link_tflite)(file.content, pipelines)
    return replace(file, content=content).with_metadata({"pipelines": list(pipelines.names)})


def to_tflite(signatures: Mapping[str, Signature], precision: str, scope: str = ".*") -> bytes:
    """Convert `signatures` to TFLite, with `precision` applied to the ops whose names match the regex `scope`."""
    content = convert_signatures(signatures)
    if precision == "int8":
        return to_int8(content, signatures, scope)
    return to_float16(content, scope) if precision == "float16" else content
