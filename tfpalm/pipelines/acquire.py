"""The signature `acquire`: from a camera's pixels to the input of `embed`, or to a reason code."""

import numpy as np
import tensorflow as tf

from tfedge.palms.acquisition import acquire_call as layout
from tfedge.palms.acquisition.acquire_call import Mode
from tfedge.palms.acquisition.checks import PHOTO_CHECKS, STATUS_CODES, Check, Measurement
from tfedge.palms.acquisition.hand_posture import MIN_HANDEDNESS_PROBABILITY, measure_posture, measure_proportions
from tfedge.palms.acquisition.landmarks import PALM_PIXELS
from tfexport.pipeline import Pipeline
from tfhand.layers.portable_ops import Tensor
from tfpalm.pipelines.geometry import build_grid, compute_half_edge, compute_hand_roi, compute_palm_roi
from tfpalm.pipelines.graph_ops import GRAPH, clamp, round_up, select_structure, to_output
from tfpalm.pipelines.hand_search import Hand, SearchOptions, search_hand
from tfpalm.pipelines.palm_checks import LIMITS, Outcome, apply_checks, assess_palm
from tfpalm.pipelines.sampling import ImageBuffer, resize_crop, sample_palm

# A crop larger than this may be a whole scene that contains a small hand.
_MAX_UNTILED_CROP_PIXELS = 300
# A whole hand's palm ROI is at most this fraction of the image's shorter edge. A crop's creases can pass for fingers.
_MAX_WHOLE_HAND_PALM_FRACTION = 0.6
_MIN_VISIBLE_FRACTION, _VISIBILITY_GRID_SIZE = LIMITS.min_skin_fraction + 0.05, 10
_MAX_COORDINATE = 1e6
_CHECK_STATUSES = np.array([STATUS_CODES.index(check.code) if check else 0 for check in PHOTO_CHECKS], np.int32)


def build_acquire_pipeline() -> Pipeline:
    inputs = {
        "pixels": tf.TensorSpec((1, layout.BUFFER_LENGTH), tf.uint8),
        "size": tf.TensorSpec((1, 3), tf.int32),
        "roi": tf.TensorSpec((1, layout.REQUEST_LENGTH)),
    }
    return Pipeline(acquire_palm, inputs)


def acquire_palm(pixels: Tensor, size: Tensor, roi: Tensor) -> dict[str, Tensor]:
    """Return the outputs that docs/phones.md describes."""
    image, is_valid_size = _wrap_buffer(pixels, size)
    # A value that is not a number would become an invalid index.
    request = tf.reshape(tf.where(tf.abs(roi) < _MAX_COORDINATE, roi, tf.zeros_like(roi)), (-1,))
    mode = request[layout.MODE]
    is_crop, options = mode == float(Mode.CROP), _decode_search_options(request, image)
    hand, brightness = search_hand(image, options)
    palm_roi = compute_palm_roi(hand.landmarks)
    outcome = apply_checks([Measurement(Check.BAD_SIZE, ~is_valid_size, 0)]).append(
        select_structure(
            is_crop,
            _check_crop(image, hand, palm_roi),
            _check_hand(image, hand, palm_roi, tf.where(options.has_known_hands, 255.0, brightness)),
        )
    )
    has_palm = (mode <= float(Mode.CROP)) & ~outcome.is_fatal
    # The checks are outside the branches, since TFLite prepares a branch's ops again at every call.
    if has_palm & ~is_crop:
        palm_pixels = sample_palm(image, palm_roi)
    elif has_palm:
        palm_pixels = resize_crop(image)
    else:
        palm_pixels = tf.zeros((PALM_PIXELS, PALM_PIXELS))
    palm = assess_palm(palm_pixels, is_crop, has_palm)
    outcome = outcome.append(palm.outcome)
    enrollment_checks = [*_measure_posture(hand, True), *measure_proportions(hand.landmarks, GRAPH)]
    posture = apply_checks([check._replace(is_active=~is_crop) for check in enrollment_checks])
    is_comparable = ~outcome.is_fatal
    output_image = palm.image * tf.cast(is_comparable, tf.float32)
    sides = [
        tf.cast(~is_crop & (hand.get_probability(side) > MIN_HANDEDNESS_PROBABILITY), tf.int32)
        for side in layout.SIDES[1:]
    ]
    hand_roi, image_shape = compute_hand_roi(hand.landmarks), (1, PALM_PIXELS, PALM_PIXELS, 1)
    next_request = tf.where(is_crop, request, tf.pad(hand_roi, [(0, layout.REQUEST_LENGTH - 4)]))
    return {
        "status": _get_status(outcome),
        "enroll_status": _get_status(outcome.append(posture)),
        "comparable": to_output(is_comparable, tf.int32),
        "image": tf.reshape(output_image, image_shape),
        "mirrored_image": tf.reshape(_flip_image(output_image), image_shape),
        "margin": to_output(palm.margin),
        "alignment_margin": to_output(palm.alignment_margin),
        "structured_margin": to_output(palm.structured_margin),
        "quality": to_output(palm.area * palm.sharpness),
        "area": to_output(palm.area),
        "side": to_output(sides[0] + 2 * sides[1], tf.int32),
        "landmarks": hand.landmarks[None],
        "verdict": hand.verdict[None],
        "palm_roi": palm_roi[None],
        "roi": next_request[None],
        "other_roi": _build_other_request(image, hand_roi, options.known_rois)[None],
        "failure": outcome.failure[None],
    }


def _wrap_buffer(pixels: Tensor, size: Tensor) -> tuple[ImageBuffer, Tensor]:
    """Return the image, and whether `size` fits the buffer. If it does not, the image has one pixel."""
    size = tf.cast(tf.reshape(size, (3,)), tf.float32)
    width, height, stride = tf.unstack(size)
    is_valid = (tf.reduce_min(size) >= 1) & (stride >= width) & (stride * (height - 1) + width <= pixels.shape[1])
    return ImageBuffer(pixels, *tf.unstack(tf.where(is_valid, size, tf.ones(3)))), is_valid


def _decode_search_options(request: Tensor, image: ImageBuffer) -> SearchOptions:
    is_crop, is_skipped = (request[layout.MODE] == float(mode) for mode in (Mode.CROP, Mode.SKIP))
    crop_level_count = tf.cast(tf.minimum(image.width, image.height) > _MAX_UNTILED_CROP_PIXELS, tf.float32)
    level_count = clamp(1 + request[layout.EXTRA_TILE_LEVELS], 1, layout.MAX_TILE_LEVELS)
    return SearchOptions(
        tracked_roi=request[layout.TRACKED_ROI],
        known_rois=tf.reshape(request[layout.KNOWN_ROIS], (-1, 4)),
        level_count=tf.where(is_skipped, -1.0, tf.where(is_crop, crop_level_count, level_count)),
        requires_confidence=is_crop,
    )


def _build_other_request(image: ImageBuffer, hand_roi: Tensor, known_rois: Tensor) -> Tensor:
    """Return the input `roi` for an exhaustive search that ignores `hand_roi` too. It finds nothing at `MAX_HANDS`."""
    known_values = tf.reshape(known_rois, (-1,))
    is_last = tf.reduce_max(tf.abs(known_values[-4:])) > 0
    tile_pixels = layout.TILE_FRACTION * tf.minimum(image.width, image.height)
    extra_levels = tf.maximum(round_up(tf.math.log(tile_pixels / layout.MAX_FINEST_TILE_PIXELS) / np.log(2)), 1)
    mode = tf.where(is_last, float(Mode.SKIP), float(Mode.PALM))
    return tf.concat([tf.zeros(4), [mode, extra_levels], hand_roi, known_values[:-4]], 0)


def _check_hand(image: ImageBuffer, hand: Hand, palm_roi: Tensor, brightness: Tensor) -> Outcome:
    visible_fraction = tf.reduce_mean(image.compute_inside_mask(*build_grid(palm_roi, _VISIBILITY_GRID_SIZE)))
    return apply_checks(
        [
            Measurement(Check.DARK_IMAGE, brightness, LIMITS.min_brightness, is_active=~hand.is_found),
            Measurement(Check.NO_HAND, ~hand.is_found, 0),
            *_measure_posture(hand, False),
            Measurement(Check.SMALL_PALM, 2 * compute_half_edge(palm_roi), LIMITS.min_palm_pixels),
            Measurement(Check.CUT_OFF, visible_fraction, _MIN_VISIBLE_FRACTION - 1e-4),
        ]
    )


def _check_crop(image: ImageBuffer, hand: Hand, palm_roi: Tensor) -> Outcome:
    edge_pixels = tf.minimum(image.width, image.height)
    is_small = 2 * compute_half_edge(palm_roi) < _MAX_WHOLE_HAND_PALM_FRACTION * edge_pixels
    is_whole_hand = hand.is_found & (hand.get_probability("closed") < 0.5) & is_small
    return apply_checks(
        [
            Measurement(Check.SMALL_CROP, edge_pixels, LIMITS.min_palm_pixels),
            Measurement(Check.WHOLE_HAND, is_whole_hand, 0, is_deferred=True),
        ]
    )


def _measure_posture(hand: Hand, for_enrollment: bool) -> list[Measurement]:
    return measure_posture(hand.get_probability("closed"), hand.get_probability("right", "left"), for_enrollment)


def _flip_image(image: Tensor) -> Tensor:
    """Reverse the columns of `image`. TFLite copies whole rows quickly, but single elements slowly."""
    return tf.transpose(tf.gather(tf.transpose(image), np.arange(PALM_PIXELS, dtype=np.int32)[::-1]))


def _get_status(outcome: Outcome) -> Tensor:
    return to_output(tf.gather(_CHECK_STATUSES, tf.cast(outcome.failure[0], tf.int32)), tf.int32)
