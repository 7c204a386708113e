"""The limits of the quality checks on images and 3-D scans."""

from dataclasses import dataclass

from tfedge.errors import AcquisitionError, Reason


@dataclass(frozen=True)
class QualityThresholds:
    """Limits of the quality checks. A model file stores its own, and its `acquire` has the defaults built in.

    Attributes:
        min_palm_pixels: The edge length of the palm ROI in the source image.
        min_brightness: The mean intensity of the center of the palm ROI, from 0 to 255.
        min_skin_fraction: The limit on the output `area` of the signature `prepare`.
        min_sharpness, max_sharpness: The limits on its output `sharpness`.
        max_noise_ratio: The limit on its output `grain`.
        max_spacing_mm: The distance between a scan's points on the palm.
        min_scan_sharpness: The `sharpness` of a scan, which is lower than a photo's, and lowest on small hands.
    """

    min_palm_pixels: int = 60
    min_brightness: float = 25.0
    min_skin_fraction: float = 0.55
    min_sharpness: float = 0.29
    max_sharpness: float = 0.75
    max_noise_ratio: float = 1.8
    max_spacing_mm: float = 1.7
    min_scan_sharpness: float = 0.16


def check_minimum(problem: str, code: Reason, metric: str, value: float, minimum: float) -> None:
    if value < minimum:
        raise AcquisitionError(describe_violation(problem, metric, value, minimum), code)


def check_maximum(problem: str, code: Reason, metric: str, value: float, maximum: float) -> None:
    if value > maximum:
        raise AcquisitionError(describe_violation(problem, metric, value, maximum), code)


def describe_violation(problem: str, metric: str, value: float, limit: float) -> str:
    relation = "below the minimum" if value < limit else "above the maximum"
    return f"{problem}: {metric}={value:.3g} is {relation} of {limit:.3g}"
