"""A validated model file in memory."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfedge.errors import InputError, add_error_context
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.files import PathLike, atomic_write, validate_file
from tfedge.runtime import onnx_files, tflite_file
from tfedge.shipped import get_bundled_model_path, resolve_model_path


@dataclass(frozen=True)
class ModelFile:
    """The bytes of a `.tflite` file or an ONNX bundle, and its stored metadata.

    `HandMetadata` and `PalmMetadata` decode `fields`.
    """

    path: Path
    content: bytes
    fields: dict[str, Any]
    # If true, `path` is a container, such as a gallery, in which the model is embedded.
    is_embedded: bool = False

    @classmethod
    def read(cls, model: PathLike, kind: str | None = None) -> "ModelFile":
        """Read and validate a model file.

        Args:
            model: A path, or "shipped". If `kind` is None, "shipped" is the hand model and "shipped-palm" the palm
                model.
            kind: The expected kind, "hand" or "palm", or None for either.

        Returns:
            The file.

        Raises:
            InputError: If the file is missing, corrupt, or of another kind.
        """
        path = resolve_model_path(model, get_bundled_model_path(kind or "hand"))
        is_onnx = get_file_type(path) is FileType.ONNX
        content = onnx_files.read_bundle(path) if is_onnx else validate_file(path).read_bytes()
        if not is_onnx and onnx_files.is_bundle(content):
            raise InputError(f"{path}: not a .tflite or .onnx file; a Keras model must be exported first")
        return cls.from_bytes(path, content, kind)

    @classmethod
    def from_bytes(cls, path: Path, content: bytes, kind: str | None = None) -> "ModelFile":
        """Validate the in-memory model `content` as `read` does. `path` is used in error messages."""
        with add_error_context(path):
            fields = (onnx_files if onnx_files.is_bundle(content) else tflite_file).read_metadata(content)
            stored_kind = fields.get("kind")
            if stored_kind is None:
                raise InputError("the model's metadata is damaged: it has no `kind`")
            if kind and stored_kind != kind:
                raise InputError(f"expected a {kind} model, got a {stored_kind} model")
        return cls(path, content, fields)

    @property
    def is_onnx(self) -> bool:
        return onnx_files.is_bundle(self.content)

    @property
    def pipelines(self) -> list[str]:
        """The signatures that are not networks."""
        return self.fields.get("pipelines", [])

    def with_metadata(self, fields: dict[str, Any]) -> "ModelFile":
        """Return a copy with `fields` merged into its metadata."""
        fields = self.fields | fields
        content = (onnx_files if self.is_onnx else tflite_file).with_metadata(self.content, fields)
        return replace(self, content=content, fields=fields)

    def get_output_files(self, path: Path) -> dict[Path, bytes]:
        """Return the content of each file that `write(path)` would write, by path."""
        if self.is_onnx != (get_file_type(path) is FileType.ONNX):
            raise InputError(f"{path}: expected a name that ends in {'.onnx' if self.is_onnx else '.tflite'}")
        return onnx_files.get_bundle_files(self.content, path) if self.is_onnx else {path: self.content}

    def write(self, path: Path) -> None:
        for file_path, content in self.get_output_files(path).items():
            with atomic_write(file_path) as temporary_path:
                temporary_path.write_bytes(content)

    def list_operators(self) -> list[str]:
        if self.is_onnx:
            return onnx_files.list_operators(self.content)
        return [name for name, _ in tflite_file.list_operators(self.content)]
