"""Azure Kinect's factory calibration, which Orbbec's Femto cameras also write."""

from collections.abc import Mapping
from typing import Any

from tfedge.errors import InputError

# For each depth mode's frame size: the binned sensor's side length, and the frame's offset on it. The first is the
# recorder's default.
_DEPTH_MODES = {
    (640, 576): (1024, 192, 180),
    (320, 288): (512, 96, 90),
    (512, 512): (512, 0, 0),
    (1024, 1024): (1024, 0, 0),
}
_PARAMETER_NAMES = ("cx", "cy", "fx", "fy", "k1", "k2", "k3", "k4", "k5", "k6", "codx", "cody", "p2", "p1")


def is_azure_calibration(document: Any) -> bool:
    return isinstance(document, Mapping) and "CalibrationInformation" in document


def list_depth_modes(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the depth camera's fields in each of its modes, for `parse_calibration`."""
    try:
        cameras = document["CalibrationInformation"]["Cameras"]
        intrinsics = next(camera for camera in cameras if camera["Purpose"].endswith("Depth"))["Intrinsics"]
        values = map(float, intrinsics["ModelParameters"][: len(_PARAMETER_NAMES)])
        fields: dict[str, Any] = dict(zip(_PARAMETER_NAMES, values, strict=True))
        fields["model"] = intrinsics["ModelType"].removeprefix("CALIBRATION_LensDistortionModel")
    except (AttributeError, KeyError, OverflowError, StopIteration, TypeError, ValueError) as error:
        raise InputError("expected an Azure Kinect calibration with a depth camera of 14 ModelParameters") from error
    # The intrinsics are fractions of the sensor, with the origin at its corner instead of at its first pixel's center.
    return [
        fields
        | {"width": width, "height": height, "fx": fields["fx"] * length, "fy": fields["fy"] * length}
        | {"cx": fields["cx"] * length - left - 0.5, "cy": fields["cy"] * length - top - 0.5}
        for (width, height), (length, left, top) in _DEPTH_MODES.items()
    ]
