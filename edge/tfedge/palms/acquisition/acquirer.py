"""Acquisition of an upright palm image from a `Capture`, with the quality checks.

A sample that fails here can neither match nor be enrolled. A *deferred* failure only prevents enrollment: the matcher
keeps impostors out, so the sample is compared, and the failure is reported if it does not match. prompts.json has the
prompt for each reason code. Photos pass through the model's signature `acquire`, and 3-D data through the steps here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image

from tfedge.errors import AcquisitionError, NoHandError, Reason
from tfedge.palms.acquisition.acquire_call import (
    MAX_HANDS,
    SIDES,
    AcquireResult,
    Mode,
    Request,
    count_exhaustive_levels,
    run_acquire,
)
from tfedge.palms.acquisition.checks import PHOTO_CHECKS, Check, Measurement, build_pattern_error, require_measurements
from tfedge.palms.acquisition.hand_posture import check_open_palm, get_handedness
from tfedge.palms.acquisition.landmarks import (
    LOCATOR_INPUT_PIXELS,
    PALM_PIXELS,
    HandDetection,
    RotatedRoi,
    compute_palm_roi,
)
from tfedge.palms.acquisition.locator import estimate_averaged_landmarks
from tfedge.palms.acquisition.point_cloud.height_map import rasterize_point_cloud
from tfedge.palms.acquisition.point_cloud.height_residual import compute_height_residual
from tfedge.palms.acquisition.point_cloud.plane import subsample_points
from tfedge.palms.acquisition.point_cloud.segmenter import segment_capture
from tfedge.palms.acquisition.quality_thresholds import QualityThresholds, check_maximum, check_minimum
from tfedge.palms.acquisition.reader import Capture
from tfedge.palms.filters import apply_gaussian_blur
from tfedge.palms.fixed_patterns import PatternEstimate, estimate_pattern
from tfedge.runtime.runner import InferenceFn

# The preprocessing version, stored in models and galleries. A change to the images that invalidates stored templates
# must change it.
SKIN_PREPROCESSING = 2
# The area of an average adult hand with part of the wrist, and its ROI relative to the center of its height map.
_MEAN_HAND_AREA_MM2, _MEAN_HAND_ROI_MM = 15_000.0, RotatedRoi(-30j, 100)
# The locator's height map needs no more resolution than the locator's input.
_LOCATOR_POINT_COUNT, _LOCATOR_MAP_PIXELS, _HEIGHT_TO_INTENSITY = 8000, 72, 100
# The pads below the fingers have a similar shape on all subjects, so a scan's ROI is shifted towards the wrist.
_SCAN_ROI_SHIFT = 0.15


class PalmRoi(NamedTuple):
    """An acquired palm.

    Attributes:
        image: (120, 120) palm lines, 0 where there is no skin.
        handedness: "right", "left", or "" if unknown.
        length_mm: For a 3-D scan, the distance from the wrist to the tips of the middle and ring fingers.
        quality: Higher for more skin and sharper lines. It only ranks the frames of one presentation.
        hand, roi: For an image of a whole hand, its detection and the ROI of its palm.
        pattern: The threshold margins needed against a pattern that is fixed to the camera.
        deferred_error: The failure to acquire that is reported unless the palm matches.
    """

    image: np.ndarray
    handedness: str = ""
    length_mm: float | None = None
    quality: float = 0.0
    hand: HandDetection | None = None
    roi: RotatedRoi | None = None
    pattern: PatternEstimate = PatternEstimate()
    deferred_error: AcquisitionError | None = None


class HandCandidate(NamedTuple):
    """A hand in a capture: a function that returns its palm or raises `AcquisitionError`, and its `roi` if located."""

    acquire: Callable[[], PalmRoi]
    roi: RotatedRoi | None = None


@dataclass(frozen=True)
class Acquirer:
    """Acquires palms with a model's signatures `acquire`, `landmarks` and `prepare`.

    Attributes:
        run: Runs a signature.
        quality_thresholds: The limits for 3-D data. For photos only `min_skin_fraction` applies, besides `acquire`'s.
        check_hand: An extra check for 3-D scans, called with the handedness and the hand length in millimetres.
    """

    run: InferenceFn
    quality_thresholds: QualityThresholds
    check_hand: Callable[[str, float], None] | None = None

    def __call__(self, capture: Capture, cropped: bool = False) -> PalmRoi:
        """Return the palm in `capture`. If `cropped`, an image is an upright crop of the palm.

        Raises:
            AcquisitionError: Unless `capture` has an open palm that passes the quality checks.
        """
        palm = self.acquire_probe(capture, cropped)
        if palm.deferred_error:
            raise palm.deferred_error
        return palm

    def acquire_probe(self, capture: Capture, cropped: bool = False) -> PalmRoi:
        """Return the palm in `capture` as `__call__` does, but without raising its `deferred_error`."""
        if capture.modality == "scan":
            return self._acquire_scan(segment_capture(capture).values)
        if capture.modality == "heights":
            return self._acquire_height_map(capture.values)
        request = Request(Mode.CROP if cropped else Mode.PALM)
        return self._decode_palm(run_acquire(self.run, capture.values, request), cropped)

    def find_hands(
        self, pixels: np.ndarray, exhaustive: bool = False, previous_roi: RotatedRoi | None = None
    ) -> Iterator[HandCandidate]:
        """Yield the hands in the grayscale `pixels` lazily, at least one and up to `MAX_HANDS`.

        After the first only open hands are reported, because faces and furniture are often classed as closed ones.

        Args:
            pixels: The image.
            exhaustive: Search for the further hands in smaller tiles too.
            previous_roi: A hand's ROI in the previous frame, from which the first one is tracked.
        """
        result = run_acquire(self.run, pixels, Request(tracked_roi=previous_roi))
        known_rois = [result.hand.roi] if result.hand else []
        yield HandCandidate(partial(self._decode_palm, result), *known_rois)
        extra_tile_levels = count_exhaustive_levels(pixels) if exhaustive else 0
        while 0 < len(known_rois) < MAX_HANDS:
            result = run_acquire(self.run, pixels, Request(known_rois=known_rois, extra_tile_levels=extra_tile_levels))
            if result.hand is None:
                return
            known_rois.append(result.hand.roi)
            yield HandCandidate(partial(self._decode_palm, result), known_rois[-1])

    def _decode_palm(self, result: AcquireResult, cropped: bool = False) -> PalmRoi:
        outputs, hand = result.outputs, None if cropped else result.hand
        check_index, value, limit = outputs["failure"].tolist()
        check = PHOTO_CHECKS[int(check_index)]
        error = check.build_error(value, limit) if check else None
        if error and not outputs["comparable"]:
            raise error
        require_measurements(
            [Measurement(Check.OCCLUDED, outputs["area"][0], self.quality_thresholds.min_skin_fraction)]
        )
        margins = (float(outputs[name][0]) for name in ("margin", "alignment_margin", "structured_margin"))
        return PalmRoi(
            image=outputs["image"][..., 0],
            handedness=SIDES[outputs["side"][0]],
            quality=float(outputs["quality"][0]),
            hand=hand,
            roi=compute_palm_roi(hand.landmarks) if hand else None,
            pattern=PatternEstimate(None, *margins),
            deferred_error=error,
        )

    def _acquire_scan(self, points: np.ndarray) -> PalmRoi:
        height_map = rasterize_point_cloud(subsample_points(points, _LOCATOR_POINT_COUNT), _LOCATOR_MAP_PIXELS)
        # The height map is already upright and its area gives the scale, so the landmarks need no iteration.
        scale = (height_map.area_mm2 / _MEAN_HAND_AREA_MM2) ** 0.5
        hand_roi = RotatedRoi(_MEAN_HAND_ROI_MM.center * scale, _MEAN_HAND_ROI_MM.half_axis * scale)
        offset_mm = hand_roi.center.real, hand_roi.center.imag
        crop = height_map.crop_upright(hand_roi.edge_length, LOCATOR_INPUT_PIXELS, offset_mm)
        hand = estimate_averaged_landmarks(self.run, crop * np.float32(_HEIGHT_TO_INTENSITY), hand_roi)
        palm_roi = compute_palm_roi(hand.landmarks)
        palm_roi = palm_roi._replace(center=palm_roi.center + 1j * _SCAN_ROI_SHIFT * palm_roi.half_axis)
        if hand.get_probability("none") > 0.5 or not 0.1 < palm_roi.edge_length / hand_roi.edge_length < 0.6:
            raise NoHandError("no hand was found in the scan")
        residual = compute_height_residual(points, height_map, palm_roi, PALM_PIXELS)
        max_spacing_mm = self.quality_thresholds.max_spacing_mm
        check_maximum("the scan is too coarse", Reason.TOO_FAR, "spacing_mm", residual.spacing_mm, max_spacing_mm)
        # Lighting does not affect a scan, so an open palm's class is certain, and any doubt indicates a curled hand.
        check_open_palm(hand, for_enrollment=True)
        handedness = get_handedness(hand)
        if self.check_hand:
            self.check_hand(handedness, hand.length)
        return self._prepare_residual(residual.pixels)._replace(handedness=handedness, length_mm=hand.length)

    def _acquire_height_map(self, heights: np.ndarray) -> PalmRoi:
        """Acquire a palm from `heights`. Their unit is unknown, so the residual is scaled to a photo's contrast."""
        min_pixels = self.quality_thresholds.min_palm_pixels
        if min(heights.shape) < min_pixels or not np.isfinite(heights).all():
            raise AcquisitionError(f"the height map is not finite, or is smaller than min_palm_pixels={min_pixels}")
        resized = np.array(Image.fromarray(heights.astype(np.float32)).resize((PALM_PIXELS, PALM_PIXELS)))
        residual = resized - apply_gaussian_blur(resized, PALM_PIXELS / 20)
        amplitude = float(np.median(np.abs(residual)))
        if not amplitude > 1e-4 * np.ptp(resized):
            raise AcquisitionError("the height map is flat")
        return self._prepare_residual(110 * np.exp(0.025 * (residual / amplitude).clip(-30, 30)), cropped=True)

    def _prepare_residual(self, pixels: np.ndarray, cropped: bool = False) -> PalmRoi:
        """Run `prepare` on the height residual of a palm ROI, and apply the quality checks for 3-D data."""
        outputs, limits = self.run("prepare", pixels=pixels.astype(np.float32, copy=False)), self.quality_thresholds
        skin_fraction, sharpness = outputs["area"][0], outputs["sharpness"][0]
        require_measurements([Measurement(Check.OCCLUDED, skin_fraction, limits.min_skin_fraction)])
        problem = "the scan is too smooth, as with a scanner's smoothing on"
        check_minimum(problem, Reason.BLURRED, "relief_sharpness", sharpness, limits.min_scan_sharpness)
        check_maximum("the scan is too noisy", Reason.NOISY, "sharpness", sharpness, limits.max_sharpness)
        image = outputs["image"][..., 0]
        pattern = estimate_pattern(image, cropped)
        if pattern.dominant:
            raise build_pattern_error(pattern.dominant)
        return PalmRoi(image, quality=float(skin_fraction * sharpness), pattern=pattern)
