"""Feature extraction: read a sample, acquire its palms, and run the network on them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tfedge.errors import AcquisitionError, InputError, PresentationAttackError, Reason, add_error_context
from tfedge.io.camera import Camera
from tfedge.io.files import PathLike
from tfedge.io.frames import Frame
from tfedge.io.sources import open_source
from tfedge.io.sources.live import FrameStream
from tfedge.palms.acquisition.acquirer import Acquirer, HandCandidate, PalmRoi
from tfedge.palms.acquisition.hand_posture import check_enrollment_photo
from tfedge.palms.acquisition.landmarks import HandDetection, RotatedRoi
from tfedge.palms.acquisition.locator import track_hand
from tfedge.palms.acquisition.pipeline import AcquisitionPipeline, FeatureMapPipeline
from tfedge.palms.acquisition.reader import MISSING_CAMERA_MESSAGE, Capture, PalmReader, PalmSource, get_source_name
from tfedge.palms.embedding.pipeline import EmbeddingPipeline
from tfedge.palms.matching.block_matcher import normalize_features
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.pad.depth_pad import DepthPad
from tfedge.palms.types import InconclusiveAttemptError, PalmFeatures
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import InferenceFn, TfliteRunner
from tfedge.shipped import SHIPPED

# In half axes of a hand's ROI. Another hand is further away than this.
_MAX_TRACKED_ROI_SHIFT = 0.4


class HandSample(NamedTuple):
    """One hand of an input: its features or the failure to acquire them, and its `roi` if it was located."""

    result: PalmFeatures | AcquisitionError
    roi: RotatedRoi | None = None

    @property
    def error(self) -> AcquisitionError | None:
        """The failure to acquire, deferred or not, or None."""
        return self.result if isinstance(self.result, AcquisitionError) else self.result.deferred_error

    def get_features(self) -> PalmFeatures:
        """Return the features, or raise `error`."""
        if self.error:
            raise self.error
        assert isinstance(self.result, PalmFeatures)
        return self.result


class PalmEncoder:
    """Extracts palm features with a model's signatures, in any runtime. It is thread-safe.

    Args:
        run: Runs a signature of the model.
        metadata: The model's metadata, which selects the acquisition pipeline.
        camera, depth_unit_mm: The intrinsics and the unit of depth images.
        cropped: Images are upright crops of the palm, not whole hands. A model trained on crops implies it.
    """

    def __init__(
        self,
        run: InferenceFn,
        metadata: PalmMetadata,
        camera: Camera | None = None,
        depth_unit_mm: float | None = None,
        cropped: bool = False,
    ) -> None:
        self.run, self.metadata, self.cropped = run, metadata, cropped or metadata.cropped
        self.reader = PalmReader(metadata.modality, camera, depth_unit_mm)
        self._pipeline = _create_pipeline(run, metadata, self.cropped)
        self._depth_pad = DepthPad()

    @property
    def locates_hands(self) -> bool:
        """Whether images are searched for whole hands. If not, each is a crop of one palm."""
        return self._pipeline.locates_hands

    def encode(self, source: PalmSource) -> PalmFeatures:
        """Return the features of the first hand that is found in `source`, or raise `AcquisitionError`."""
        return next(self.encode_hands(source)).get_features()

    def encode_only_hand(self, source: PalmSource, previous_roi: RotatedRoi | None = None) -> PalmFeatures:
        """Return the features of the only hand in `source`, for an enrolment.

        Args:
            source: A path, an array or a frame.
            previous_roi: The hand's ROI in a recent frame that had no other hand. While the hand stays near it, the
                search for another one is skipped, which takes most of the time.

        Raises:
            AcquisitionError: If the hand is unusable or not clearly an open palm, or with code `multiple_hands` if
                there is another open hand.
        """
        samples = self.encode_hands(source, exhaustive=True, previous_roi=previous_roi)
        first = next(samples)
        # A face is often classified as a closed hand, so that class is no evidence of a second subject.
        is_closed = first.error and first.error.code is Reason.HAND_CLOSED
        is_tracked = previous_roi and first.roi and previous_roi.distance_to(first.roi) < _MAX_TRACKED_ROI_SHIFT
        if not (is_closed or is_tracked) and (second := next(samples, None)):
            centers = " and ".join(
                f"({roi.center.real:.0f}, {roi.center.imag:.0f})" for _, roi in (first, second) if roi
            )
            raise AcquisitionError(
                f"{get_source_name(source)}: enrolment needs one hand in view, but there are two, at pixels {centers}",
                Reason.MULTIPLE_HANDS,
            )
        features = first.get_features()
        if features.hand:
            with add_error_context(get_source_name(source)):
                check_enrollment_photo(features.hand)
        return features

    def encode_hands(
        self, source: PalmSource, *, exhaustive: bool = False, previous_roi: RotatedRoi | None = None
    ) -> Iterator[HandSample]:
        """Yield a sample for each hand, and always at least one. Additional hands are detected lazily.

        Args:
            source: A path, an array or a frame. A crop or a 3-D scan gives one sample.
            exhaustive: Also search for additional hands that would be too small to detect on their own.
            previous_roi: The `roi` of a sample of the previous frame. That hand is tracked, and is yielded first.

        Raises:
            InputError: If `source` cannot be read. A failure to acquire is yielded, not raised.
        """
        source_name = get_source_name(source)
        try:
            with add_error_context(source_name):
                capture = self.reader.read(source)
        except AcquisitionError as error:
            yield HandSample(error)
            return
        for candidate in self._pipeline.find_candidates(capture, exhaustive, previous_roi):
            yield self._build_sample(source_name, capture, candidate)

    def track_hand(self, source: PalmSource, previous_roi: RotatedRoi) -> HandDetection | None:
        """Return the open hand near `previous_roi` without encoding its palm, or None if it is lost."""
        if isinstance(source, Frame) and source.image is not None and source.image.shape[2:] == (3,):
            # The green channel is close enough to the luma for landmarks, and takes a fifth of the time.
            source = replace(source, image=np.ascontiguousarray(source.image[..., 1]))
        try:
            capture = self.reader.read(source)
        except InputError:
            # `encode_hands` reports it.
            return None
        return track_hand(self.run, capture.values, previous_roi) if capture.modality == "photo" else None

    def acquire(self, capture: Capture) -> PalmRoi:
        """Return the first palm in `capture`, whose `image` is the network's input, or raise `AcquisitionError`."""
        return self._pipeline.acquire(capture)

    def open_frames(self, source: PathLike, **options: Any) -> FrameStream:
        """Open a camera or a recording with this encoder's intrinsics and depth unit. See `open_source`."""
        needs_images = self.metadata.modality in (None, "photo")
        return open_source(
            source, camera=self.reader.camera, depth_unit_mm=self.reader.depth_unit_mm, images=needs_images, **options
        )

    def _build_sample(self, source_name: object, capture: Capture, candidate: HandCandidate) -> HandSample:
        try:
            features = self._extract_features(capture, candidate.acquire())
        except AcquisitionError as error:
            return HandSample(_add_source_context(error, source_name, capture), candidate.roi)
        if deferred_error := features.deferred_error:
            features = features._replace(deferred_error=_add_source_context(deferred_error, source_name, capture))
        return HandSample(features, candidate.roi)

    def _extract_features(self, capture: Capture, palm: PalmRoi) -> PalmFeatures:
        depth_checked = self._run_depth_pad(palm, capture)
        features = PalmFeatures(
            feature_map=self._encode_image(palm.image),
            modality=capture.modality,
            handedness=palm.handedness,
            threshold_margin=self._pipeline.get_threshold_margin(palm),
            quality=palm.quality,
            roi=palm.roi,
            depth_checked=depth_checked,
            pattern=palm.pattern,
            hand=palm.hand,
            deferred_error=palm.deferred_error,
        )
        if capture.modality != "photo" or not self.metadata.has_feature_map:
            return features
        # A directory's features are all held in memory, hence float16. `prepare` commutes with a flip.
        image = palm.image.astype(np.float16)
        return features._replace(image=image, get_mirrored_map=cache(partial(self._encode_image, image[:, ::-1])))

    def _encode_image(self, image: np.ndarray) -> np.ndarray:
        return encode_images(self.run, np.ascontiguousarray(image)[None, ..., None])[0]

    def _run_depth_pad(self, palm: PalmRoi, capture: Capture) -> bool:
        """Run presentation attack detection if there is a whole hand with depth, and return whether it ran."""
        if palm.hand is None or capture.depth_mm is None or capture.camera is None:
            return False
        try:
            self._depth_pad(palm.hand, palm.handedness, capture.depth_mm, capture.camera)
        except PresentationAttackError:
            # A fist fails this check too, and its owner needs the prompt to open it.
            if palm.deferred_error:
                raise InconclusiveAttemptError.from_deferred_error(palm.deferred_error) from None
            raise
        return True


def load_bundled_acquirer() -> Acquirer:
    """Load an `Acquirer` with the signatures and the quality thresholds of the shipped model."""
    file = ModelFile.read(SHIPPED, "palm")
    return Acquirer(TfliteRunner(file.content), PalmMetadata.from_file(file).quality_thresholds)


def encode_images(run: InferenceFn, images: np.ndarray) -> np.ndarray:
    """Compute the normalized features of acquired `images` (N, size, size, 1) with the signature `embed`.

    Returns:
        (N, cells, cells, channels) feature maps. A global embedding is a map of one cell.

    Raises:
        AcquisitionError: If a feature map is all zeros or not finite.
    """
    outputs = [run("embed", image=image.astype(np.float32, copy=False)) for image in images]
    features = np.array([output["code"] if "code" in output else output["embedding"][None, None] for output in outputs])
    if not (np.isfinite(features).all() and features.any(axis=(1, 2, 3)).all()):
        raise AcquisitionError("the palm's feature map is all zeros or not finite")
    return normalize_features(features)


def _add_source_context(error: AcquisitionError, source_name: object, capture: Capture) -> AcquisitionError:
    """Return a copy of `error` whose message names the source, and says if that may have been misread as infrared."""
    message = f"as infrared, {error}. Or it is {MISSING_CAMERA_MESSAGE}" if capture.may_be_depth else str(error)
    return type(error)(f"{source_name}: {message}", error.code)


def _create_pipeline(run: InferenceFn, metadata: PalmMetadata, cropped: bool) -> AcquisitionPipeline:
    """Select the pipeline for the model's type, once, when the model is loaded."""
    if metadata.has_feature_map:
        return FeatureMapPipeline(Acquirer(run, metadata.quality_thresholds), cropped)
    is_simulated = bool(metadata.training_data.get("simulated"))
    return EmbeddingPipeline(load_bundled_acquirer(), metadata.size, metadata.modality, is_simulated)
