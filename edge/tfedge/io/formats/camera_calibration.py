"""Parsers for camera calibration files and messages."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfedge.errors import InputError
from tfedge.io.distortion import DistortionModel
from tfedge.io.file_types import FileType, get_file_type
from tfedge.io.formats.arrays import read_arrays
from tfedge.io.formats.azure_calibration import is_azure_calibration, list_depth_modes
from tfedge.io.formats.calibration_tables import check_pixel_values, read_calibration_table
from tfedge.io.formats.documents import normalize_key, parse_document
from tfedge.io.formats.tables import read_text

MAX_CALIBRATION_BYTES = 2**24
# The keys that calibration tools use for each field, as normalized by `normalize_key`.
_MATRIX_KEYS = ("intrinsicmatrix", "cameramatrix", "k", "mtx", "intrinsics", "intrinsic", "camk")
_PROJECTION_KEYS = ("projectionmatrix", "p")
_COEFFICIENT_KEYS = ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "coeffs", "dist", "d")
_MODEL_KEYS = ("distortionmodel", "model", "distorsion")
_WIDTH_KEYS, _HEIGHT_KEYS = ("width", "imagewidth", "resolutionx"), ("height", "imageheight", "resolutiony")
_KNOWN_MODELS = re.compile(r"plumb.?bob|rational|brown|radtan|none|^[123]?$", re.IGNORECASE)


class CameraFields(NamedTuple):
    """The fields of a `Camera`."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int] | None = None
    lens: DistortionModel | None = None
    depth_unit_mm: float | None = None


def read_calibration(path: Path, rectified: bool = False) -> list[CameraFields]:
    """Return each mode of the calibration at `path`: JSON, YAML, XML, NumPy, a matrix, or RealSense Viewer's CSV."""
    file_type = get_file_type(path)
    if file_type is FileType.ARRAY:
        arrays = read_arrays(path)
        return [parse_calibration(arrays if len(arrays) != 1 else {"k": arrays.popitem()[1]}, rectified)]
    if file_type not in (FileType.CALIBRATION, FileType.TEXT, FileType.UNKNOWN):
        raise InputError("expected a calibration as JSON, YAML, XML, NPY, NPZ or text")
    text = read_text(path, MAX_CALIBRATION_BYTES)
    if file_type is FileType.CALIBRATION or re.search(r"^ *(K|k|camera_matrix):\s*[-[\n]", text, re.MULTILINE):
        return parse_calibration_text(text, rectified, is_xml=path.suffix.lower() == ".xml")
    camera = parse_calibration(read_calibration_table(path, text), rectified)
    check_pixel_values({"fx": camera.fx, "fy": camera.fy, "cx": camera.cx, "cy": camera.cy})
    return [camera]


def parse_calibration_text(text: str, rectified: bool = False, is_xml: bool = False) -> list[CameraFields]:
    """Return each mode of the calibration in the JSON, YAML or XML `text`."""
    document = parse_document(text, is_xml)
    modes = list_depth_modes(document) if is_azure_calibration(document) else [document]
    return [parse_calibration(fields, rectified) for fields in modes]


def is_calibrated(matrix: Any) -> bool:
    """Return whether `matrix` has a focal length. ROS drivers fill a matrix that they lack with zeros, NaN or ones."""
    values = _to_array(matrix)
    return bool(values.size and values[0] not in (0, 1) and np.isfinite(values).all())


def has_calibration(fields: Mapping[Any, Any]) -> bool:
    """Return whether `fields` has a focal length or an intrinsic matrix at its top level."""
    return any(
        normalize_key(key) == "fx" or (normalize_key(key) in _MATRIX_KEYS and not _is_group(value))
        for key, value in fields.items()
    )


def parse_calibration(fields: Any, rectified: bool = False) -> CameraFields:
    """Parse `fields`, such as a ROS CameraInfo. If `rectified`, use the projection matrix and no distortion."""
    try:
        fields = _select_camera_fields(fields if isinstance(fields, Mapping) else {"k": fields})
        projection, matrix = (_get_first_value(fields, keys, ()) for keys in (_PROJECTION_KEYS, _MATRIX_KEYS))
        if (rectified or not ("fx" in fields or is_calibrated(matrix))) and is_calibrated(projection):
            fx, fy, cx, cy = _parse_intrinsic_matrix(_to_array(projection))
        elif "fx" in fields:
            principal_point = _get_first_value(fields, ("ppx", "cx")), _get_first_value(fields, ("ppy", "cy"))
            fx, fy, cx, cy = map(_to_scalar, (fields["fx"], fields.get("fy"), *principal_point))
        else:
            fx, fy, cx, cy = _parse_intrinsic_matrix(_to_array(matrix))
        width, height = (int(_to_scalar(_get_first_value(fields, names, 0))) for names in (_WIDTH_KEYS, _HEIGHT_KEYS))

        # ROS gives the full sensor's calibration, and separately the frames' ROI and binning.
        region = {normalize_key(key): value for key, value in fields.get("roi", {}).items()}
        region = {name: _to_scalar(region.get(name, 0)) for name in ("width", "height", "xoffset", "yoffset")}
        if region["width"] and region["height"]:
            width, height = int(region["width"]), int(region["height"])
            cx, cy = cx - region["xoffset"], cy - region["yoffset"]
        binning_x, binning_y = (max(1, int(_to_scalar(fields.get(name, 1)))) for name in ("binningx", "binningy"))
        size = (width // binning_x, height // binning_y) if width and height else None
        lens = None if rectified else _parse_distortion(fields)
        return CameraFields(
            fx / binning_x, fy / binning_y, cx / binning_x, cy / binning_y, size, lens, parse_depth_unit_mm(fields)
        )
    except InputError:
        raise
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"a calibration value is missing or not numeric ({str(error)[:120]})") from error


def parse_depth_unit_mm(fields: Mapping[Any, Any]) -> float | None:
    """Return the depth unit in `fields` in millimeters, or None.

    Open3D gives units per meter and RealSense meters per unit. No unit exceeds 1 m, which resolves the ambiguity.
    """
    raw_scale = _get_first_value(
        {normalize_key(key): value for key, value in fields.items()}, ("depthscale", "depthunits")
    )
    if raw_scale is None:
        return None
    scale = _to_scalar(raw_scale)
    if not 0 < scale < np.inf:
        raise InputError(f"depth_scale: expected a positive number, got {scale}")
    return float(f"{1000 * min(scale, 1 / scale):.6g}")


def _select_camera_fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the fields of the only camera in `fields`, or of the depth camera, with normalized keys."""
    normalized = {normalize_key(key): value for key, value in fields.items()}
    if has_calibration(normalized):
        return normalized
    cameras = {key: value for key, value in normalized.items() if _is_group(value) and has_calibration(value)}
    cameras |= {
        key: {"k": normalized[key]}
        for key in normalized.keys() - cameras.keys()
        if key.endswith(_MATRIX_KEYS[:2] + _MATRIX_KEYS[4:5])
    }
    candidates = [key for key in cameras if "depth" in key] or list(cameras)
    if len(candidates) > 1:
        raise InputError(f"it has several cameras ({', '.join(sorted(candidates))[:200]}); keep only the depth camera")
    if not candidates:
        raise InputError("expected `intrinsic_matrix`, `camera_matrix`, `K`, or `fx`, `fy`, `ppx` and `ppy`")
    return normalized | {normalize_key(key): value for key, value in cameras[candidates[0]].items()}


def _parse_intrinsic_matrix(values: np.ndarray) -> tuple[float, float, float, float]:
    """Return fx, fy, cx and cy of the 3x3 matrix in `values`, which may be padded to 3x4 or 4x4."""
    shape = {9: (3, 3), 12: (3, 4), 16: (4, 4)}.get(values.size)
    # The positions of the zeros distinguish row-major (ROS) from column-major (Open3D, MATLAB). Some ROS drivers
    # omit the final 1.
    for k in (values.reshape(shape), values.reshape(shape[::-1]).T) if shape else ():
        if k[2, :3].tolist() in ([0, 0, 1], [0, 0, 0]) and k[1, 0] == 0 and k[:, 2].any():
            return float(k[0, 0]), float(k[1, 1]), float(k[0, 2]), float(k[1, 2])
    raise InputError(f"expected the matrix fx 0 cx, 0 fy cy, 0 0 1, got {values[:16].tolist()}")


def _parse_distortion(fields: Mapping[str, Any]) -> DistortionModel | None:
    named_coefficients = [fields.get(name, 0) for name in vars(DistortionModel())]
    coefficients = _to_array(_get_first_value(fields, (*_COEFFICIENT_KEYS, "distortion"), named_coefficients))
    # Some ROS drivers publish NaN for a camera that has no distortion coefficients.
    coefficients = np.zeros(0) if np.isnan(coefficients).all() else coefficients
    model = str(_get_first_value(fields, _MODEL_KEYS, ""))
    if re.search("equi|fish|kannala|theta", model, re.I) or (coefficients.any() and not _KNOWN_MODELS.search(model)):
        raise InputError(f"the lens model is {model[:40]}, not Brown-Conrady or rational; use rectified frames")
    if coefficients[8:].any() or not np.isfinite(coefficients).all():
        raise InputError("expected at most 8 finite distortion coefficients; use rectified frames")
    has_distortion = coefficients.any() and not model.lower().endswith("none")
    return DistortionModel(*coefficients[:8].tolist()) if has_distortion else None


def _is_group(value: Any) -> bool:
    return isinstance(value, Mapping) and "data" not in value


def _get_first_value(fields: Mapping[str, Any], names: tuple[str, ...], default: Any = None) -> Any:
    return next((fields[name] for name in names if name in fields and not _is_group(fields[name])), default)


def _to_array(value: Any) -> np.ndarray:
    return np.asarray(value["data"] if isinstance(value, Mapping) else value, np.float64).ravel()


def _to_scalar(value: Any) -> float:
    if value is None:
        raise ValueError("fx, fy, and ppx and ppy or cx and cy must all be given")
    return _to_array(value).item()
