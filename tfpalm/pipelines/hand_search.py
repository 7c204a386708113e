"""The search for a hand: track it from the previous frame, or run `find` on tiles, and refine it with `landmarks`.

It is one loop over a state machine, because TFLite copies the pixel buffer into every nested loop or branch.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfedge.palms.acquisition.acquire_call import MAX_TILE_LEVELS, TILE_FRACTION
from tfedge.palms.acquisition.landmarks import HAND_CLASSES, LANDMARK_COUNT, LOCATOR_INPUT_PIXELS, MIRRORED_LANDMARKS
from tfedge.palms.acquisition.locator import MAX_ROI_SHIFT
from tfexport.pipeline import call_signature
from tfhand.layers.portable_ops import Tensor
from tfpalm.pipelines.geometry import (
    compute_detection_roi,
    compute_half_edge,
    compute_hand_roi,
    compute_roi_shift,
    to_image_coordinates,
)
from tfpalm.pipelines.graph_ops import clamp_to_unit, round_up, select_structure
from tfpalm.pipelines.sampling import ImageBuffer, sample_view

# The hand probability needed to refine a coarse detection, and to accept the refined one.
_MIN_CANDIDATE_PROBABILITY, _MIN_HAND_PROBABILITY = 0.25, 0.8
# Refinement stops when the ROI shifts by less than this fraction.
_CONVERGED_ROI_SHIFT, _MAX_ITERATIONS = 0.08, 4
# Below this class probability, the estimate is averaged with that of the flipped input.
_CONFIDENT_PROBABILITY = 0.93
_MIRRORED_CLASSES = [HAND_CLASSES.index(hand_class) for hand_class in ("left", "right", *HAND_CLASSES[2:])]
_MAX_TILES_PER_AXIS, _MIN_HALF_AXIS_PIXELS = 9, 12
# Clutter is misclassified as an open palm only in a smaller ROI, or with a lower probability, than these.
_MIN_ADDITIONAL_HAND_PIXELS, _MIN_ADDITIONAL_PALM_PROBABILITY = 48, 0.6
# Semi-axes of the ellipse that masks a known hand, across and along it, in half axes of its ROI.
_MASK_SEMI_AXES, _MAX_MASKED_FRACTION = (0.62, 0.95), 0.7
# A detection whose ROI center is within this many half axes of a known hand's is that hand, or a part of it.
_MIN_HAND_SEPARATION = 0.5
# The stages of the state machine.
_DETECT, _REFINE, _MIRROR, _DONE = map(float, range(4))


class Hand(NamedTuple):
    """`landmarks` (9, 2) in pixels, and the probability of each of `HAND_CLASSES`. All are zeros for no hand."""

    landmarks: Tensor
    verdict: Tensor

    def get_probability(self, *hand_classes: str) -> Tensor:
        return tf.reduce_sum(self.verdict * np.isin(HAND_CLASSES, hand_classes).astype(np.float32))

    @property
    def is_found(self) -> Tensor:
        return tf.reduce_sum(self.verdict) > 0


class SearchOptions(NamedTuple):
    """What to search for.

    Attributes:
        tracked_roi: A hand's ROI in the previous frame, or zeros.
        known_rois: (3, 4) hands to ignore, then zeros. The detector reports one hand, so they are masked from it.
        level_count: The number of tile sizes after the whole image, or -1 to skip the whole image too.
        requires_confidence: Ignore a hand unless its coarse detection has a high probability.
    """

    tracked_roi: Tensor
    known_rois: Tensor
    level_count: Tensor
    requires_confidence: Tensor

    @property
    def has_known_hands(self) -> Tensor:
        return tf.reduce_max(tf.abs(self.known_rois)) > 0


class _State(NamedTuple):
    """The state between two inferences.

    Attributes:
        stage: What to do with the pixels of `roi`.
        next_tile: The index of the tile at which detection continues. It is 0 while a hand is tracked.
        iteration: The number of refinements of `candidate`.
        result: The hand to return, so far.
        brightness: The highest local mean that detection has seen.
    """

    stage: Tensor
    roi: Tensor
    next_tile: Tensor
    iteration: Tensor
    candidate: Hand
    result: Hand
    brightness: Tensor


class _Tiling(NamedTuple):
    """The whole image, then its tiles from the center outwards. Each level halves the tile size.

    Attributes:
        center: The image's center (2,).
        half_edges: (levels,) in pixels.
        counts, steps: The number of tiles and their spacing (levels, 2), along the longer edge and the shorter one.
        ends: The index (levels,) after each level's last tile.
        is_portrait: Whether the longer edge is the vertical one.
    """

    center: Tensor
    half_edges: Tensor
    counts: Tensor
    steps: Tensor
    ends: Tensor
    is_portrait: Tensor

    @classmethod
    def from_image(cls, image: ImageBuffer) -> "_Tiling":
        long_edge, short_edge = tf.maximum(image.width, image.height), tf.minimum(image.width, image.height)
        halvings = 2 ** np.arange(MAX_TILE_LEVELS, dtype=np.float32)
        half_edges = tf.concat([[long_edge / 2], short_edge * (TILE_FRACTION / 2 / halvings)], 0)
        radii = tf.reshape(half_edges, (-1, 1))
        spans = tf.maximum(tf.stack([long_edge, short_edge]) - 2 * radii, 0)
        counts = tf.minimum(
            round_up(spans / radii) + 1, np.array([1, *_MAX_TILES_PER_AXIS * halvings], np.float32)[:, None]
        )
        long_counts, short_counts = tf.unstack(counts, axis=1)
        ends = tf.reduce_sum(long_counts * short_counts * np.tri(MAX_TILE_LEVELS + 1, dtype=np.float32), 1)
        center = (tf.stack([image.width, image.height]) - 1) / 2
        return cls(center, half_edges, counts, spans / tf.maximum(counts - 1, 1), ends, image.height > image.width)

    def get_tile(self, index: Tensor) -> Tensor:
        is_past = tf.cast(index >= self.ends, tf.float32)
        level = tf.cast(tf.minimum(tf.reduce_sum(is_past), MAX_TILE_LEVELS), tf.int32)
        counts, steps = tf.gather(self.counts, level), tf.gather(self.steps, level)
        index -= tf.reduce_max(self.ends * is_past)
        outer_rank = tf.floor((index + 0.5) / counts[1])
        # Along each axis the ranks alternate about the center: 0, -1, 1, -2 for an odd count, or else -0.5, 0.5.
        is_odd = counts - 2 * tf.floor(counts / 2)
        ranks = tf.stack([outer_rank, index - outer_rank * counts[1]]) + is_odd
        distances = tf.floor(ranks / 2)
        offsets = (distances + (1 - is_odd) / 2) * (2 * (ranks - 2 * distances) - 1) * steps
        center = self.center + tf.where(self.is_portrait, tf.gather(offsets, [1, 0]), offsets)
        return tf.concat([center, tf.gather(self.half_edges, level) * np.array([1, 0], np.float32)], 0)


def search_hand(image: ImageBuffer, options: SearchOptions) -> tuple[Hand, Tensor]:
    """Return the first open palm, or else any other hand, and the image's highest local mean if it was searched."""
    tiling, zero = _Tiling.from_image(image), tf.constant(0.0)
    last_level = tf.cast(tf.maximum(options.level_count, 0), tf.int32)
    tile_count = tf.where(options.level_count < 0, zero, tf.gather(tiling.ends, last_level))
    no_hand = Hand(tf.zeros((LANDMARK_COUNT, 2)), tf.zeros(len(HAND_CLASSES)))
    max_half_axis = 2 * tf.maximum(image.width, image.height)

    def prepare_stage(state: _State) -> _State:
        """Replace a ROI that is too small or too large to refine by the next tile, and stop after the last."""
        half_axis = compute_half_edge(state.roi)
        is_usable = (half_axis > _MIN_HALF_AXIS_PIXELS) & (half_axis < max_half_axis)
        is_detection = (state.stage == _DETECT) | ((state.stage == _REFINE) & ~is_usable)
        detection = state._replace(
            stage=tf.where(state.next_tile < tile_count, _DETECT, _DONE), roi=tiling.get_tile(state.next_tile)
        )
        stage, roi = select_structure(is_detection, detection[:2], state[:2])
        return state._replace(stage=stage, roi=roi)

    state = prepare_stage(_State(zero + _REFINE, options.tracked_roi, zero, zero, no_hand, no_hand, zero))
    while state.stage < _DONE:
        view = sample_view(image, state.roi)
        if state.stage == _DETECT:
            state = _detect_in_tile(state, view, options)
        else:
            state = _refine_candidate(state, view, options)
        state = prepare_stage(state)
    return state.result, state.brightness


def _detect_in_tile(state: _State, view: Tensor, options: SearchOptions) -> _State:
    pooled = tf.nn.avg_pool2d(tf.reshape(view, (1, *view.shape, 1)), 2, 2, "VALID")
    masked_fraction = tf.constant(0.0)
    if options.has_known_hands:
        mask = _build_hand_mask(state.roi, options.known_rois)
        masked_fraction = tf.reduce_mean(mask)
        view += mask * (tf.reduce_mean(view * (1 - mask)) / (1 - masked_fraction + 1e-6) - view)
    roi, probability = state.roi, tf.constant(0.0)
    if masked_fraction <= _MAX_MASKED_FRACTION:
        detection = _run_locator("find", view, 2)
        roi = compute_detection_roi(to_image_coordinates(state.roi, detection.landmarks))
        probability = (1 - detection.get_probability("none")) * tf.cast(
            _is_new_hand(roi, options.known_rois), tf.float32
        )
    min_probability = tf.where(options.requires_confidence, _CONFIDENT_PROBABILITY, _MIN_CANDIDATE_PROBABILITY)
    return state._replace(
        stage=tf.where(probability >= min_probability, _REFINE, _DETECT),
        roi=roi,
        next_tile=state.next_tile + 1,
        iteration=tf.constant(0.0),
        brightness=tf.maximum(state.brightness, tf.reduce_max(pooled)),
    )


def _refine_candidate(state: _State, view: Tensor, options: SearchOptions) -> _State:
    """Estimate the landmarks once. A ROI that does not converge, as on a false detection, is abandoned."""
    is_mirrored = state.stage == _MIRROR
    columns = np.arange(LOCATOR_INPUT_PIXELS, dtype=np.int32)
    outputs = _run_locator("landmarks", tf.gather(view, tf.where(is_mirrored, columns[::-1], columns), axis=1))
    unflipped = Hand(
        tf.gather(outputs.landmarks, MIRRORED_LANDMARKS) * np.array([-1, 1], np.float32),
        tf.gather(outputs.verdict, _MIRRORED_CLASSES),
    )
    outputs = select_structure(is_mirrored, unflipped, outputs)
    estimate = Hand(to_image_coordinates(state.roi, outputs.landmarks), outputs.verdict)
    new_roi = compute_hand_roi(estimate.landmarks)
    shift = compute_roi_shift(tf.where(is_mirrored, compute_hand_roi(state.candidate.landmarks), state.roi), new_roi)
    mean = tf.nest.map_structure(lambda first, second: (first + second) / 2, estimate, state.candidate)
    hand = select_structure(is_mirrored, mean, estimate)

    is_additional = options.has_known_hands
    is_candidate = hand.get_probability("none") <= 1 - _MIN_CANDIDATE_PROBABILITY
    is_candidate &= ~is_additional | _is_new_hand(new_roi, options.known_rois)
    iterates = is_candidate & ~is_mirrored & (shift >= _CONVERGED_ROI_SHIFT) & (state.iteration < _MAX_ITERATIONS - 1)
    has_converged = is_candidate & ~iterates & (shift <= MAX_ROI_SHIFT)
    needs_mirror = has_converged & ~is_mirrored & (tf.reduce_max(hand.verdict) < _CONFIDENT_PROBABILITY)
    is_hand = has_converged & ~needs_mirror & (hand.get_probability("none") < 1 - _MIN_HAND_PROBABILITY)
    is_palm = hand.get_probability("right", "left") > 0.5
    is_final = is_hand & ((is_additional & _is_clearly_open(hand)) | (~is_additional & is_palm))
    is_fallback = is_hand & ~is_additional & (state.next_tile > 0) & ~state.result.is_found
    return state._replace(
        stage=tf.where(iterates, _REFINE, tf.where(needs_mirror, _MIRROR, tf.where(is_final, _DONE, _DETECT))),
        roi=tf.where(iterates, new_roi, state.roi),
        iteration=state.iteration + 1,
        candidate=hand,
        result=select_structure(is_final | is_fallback, hand, state.result),
    )


def _run_locator(name: str, view: Tensor, point_count: int = LANDMARK_COUNT) -> Hand:
    """Return the outputs of the network `name`, whose points span [-1, 1] across `view`."""
    shapes = {"points": (1, point_count, 2), "verdict": (1, len(HAND_CLASSES))}
    outputs = call_signature(name, shapes, view=tf.reshape(view, (1, *view.shape)))
    return Hand(tf.reshape(outputs["points"], (point_count, 2)), tf.reshape(outputs["verdict"], (len(HAND_CLASSES),)))


def _is_new_hand(roi: Tensor, known_rois: Tensor) -> Tensor:
    distances = tf.sqrt(tf.reduce_sum(tf.square(known_rois - roi) * np.array([1, 1, 0, 0], np.float32), 1))
    return tf.reduce_min(distances - _MIN_HAND_SEPARATION * compute_half_edge(known_rois)) >= 0


def _is_clearly_open(hand: Hand) -> Tensor:
    """Return whether `hand` counts as a further one. Faces and furniture are often classed as closed hands."""
    is_palm = hand.get_probability("right", "left") > _MIN_ADDITIONAL_PALM_PROBABILITY
    is_open = is_palm | (hand.get_probability("back") > _CONFIDENT_PROBABILITY)
    return is_open & (2 * compute_half_edge(compute_hand_roi(hand.landmarks)) >= _MIN_ADDITIONAL_HAND_PIXELS)


def _build_hand_mask(tile: Tensor, known_rois: Tensor) -> Tensor:
    """Return 1 at the pixels of the locator's input for the upright `tile` that are within a known hand, else 0."""
    tile_x, tile_y, half_edge, _ = tf.unstack(tile)
    center_x, center_y, axis_x, axis_y = tf.split(tf.reshape(known_rois, (-1, 1, 4)), 4, axis=2)
    steps = half_edge * ((2 * np.arange(LOCATOR_INPUT_PIXELS, dtype=np.float32) + 1) / LOCATOR_INPUT_PIXELS - 1)
    x, y = tile_x - center_x + tf.reshape(steps, (1, 1, -1)), tile_y - center_y + tf.reshape(steps, (1, -1, 1))
    across = x * (axis_x / _MASK_SEMI_AXES[0]) + y * (axis_y / _MASK_SEMI_AXES[0])
    along = y * (axis_x / _MASK_SEMI_AXES[1]) - x * (axis_y / _MASK_SEMI_AXES[1])
    return clamp_to_unit(tf.reduce_max(tf.square(axis_x**2 + axis_y**2) - (across * across + along * along), 0))
