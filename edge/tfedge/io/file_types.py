"""File types, identified by suffix."""

from collections.abc import Iterable
from enum import Enum
from pathlib import Path

from tfedge.errors import InputError


class FileType(Enum):
    """A file type. Each member's value is its tuple of suffixes."""

    # A depth frame if it has at least 16 bits per pixel, and otherwise an intensity image.
    IMAGE = (".png", ".tif", ".tiff", ".pgm", ".pfm")
    PHOTO = (".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".hif", ".avif", ".bmp", ".webp")
    # A depth frame, an image or a point cloud, depending on its shape.
    ARRAY = (".npy", ".npz")
    MSRA_DEPTH = (".bin",)
    RAW_DEPTH = (".raw",)
    POLYU_HEIGHTS = (".dat",)
    PLY_OR_PCD = (".ply", ".pcd")
    TEXT_CLOUD = (".xyz", ".xyzn", ".xyzrgb", ".asc")
    OBJ_MESH = (".obj",)
    # A point cloud, a depth grid, labels, or notes.
    TEXT = (".csv", ".tsv", ".txt", ".pts")
    CALIBRATION = (".json", ".yaml", ".yml", ".xml")
    RECORDING = (".bag", ".db3", ".mcap", ".zstd")
    VIDEO = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".3gp", ".mts", ".ts")
    TFLITE = (".tflite",)
    ONNX = (".onnx",)
    KERAS = (".keras",)
    UNKNOWN = ()


POINT_CLOUD_TYPES = (FileType.PLY_OR_PCD, FileType.TEXT_CLOUD, FileType.OBJ_MESH, FileType.TEXT)
DEPTH_FRAME_TYPES = (FileType.IMAGE, FileType.ARRAY, FileType.MSRA_DEPTH, FileType.RAW_DEPTH)
PALM_SAMPLE_TYPES = (*POINT_CLOUD_TYPES, *DEPTH_FRAME_TYPES, FileType.PHOTO, FileType.POLYU_HEIGHTS)
_TYPES_BY_SUFFIX = {suffix: file_type for file_type in FileType for suffix in file_type.value}
# Formats that no command reads, but that a user may ask one to write.
_OUTPUT_SUFFIXES = (".bvh", ".fbx", ".glb", ".gltf", ".gif", ".rrd", ".svg", ".pdf", ".html", ".xlsx", ".zip", ".h5")


def get_file_type(path: Path | str) -> FileType:
    """Return the `FileType` for the suffix of `path`, ignoring case."""
    name = path if isinstance(path, str) else path.name
    return _TYPES_BY_SUFFIX.get(name[name.rfind(".") :].lower(), FileType.UNKNOWN)


def has_format_suffix(path: Path) -> bool:
    """Return whether `path` ends in the suffix of a known file format, unlike a name such as `run-0.5`."""
    return get_file_type(path) is not FileType.UNKNOWN or path.name.lower().endswith(_OUTPUT_SUFFIXES)


def format_suffixes(file_types: Iterable[FileType]) -> str:
    return ", ".join(sorted(suffix for file_type in file_types for suffix in file_type.value))


def require_file_type(path: Path, file_types: tuple[FileType, ...], description: str) -> FileType:
    """Return the type of `path`, or raise `InputError`, naming `description`, unless it is in `file_types`."""
    if get_file_type(path) not in file_types:
        raise InputError(f"{path}: expected {description}, in a file that ends in {format_suffixes(file_types)}")
    return get_file_type(path)
