"""The signatures `match`, `realign`, `fuse` and `fuse_frame`, traced from the functions that Python runs on NumPy."""

import tensorflow as tf

from tfedge.palms.acquisition.checks import STATUS_CODES, Check
from tfedge.palms.acquisition.landmarks import PALM_PIXELS
from tfedge.palms.fixed_patterns import measure_camera_alignment, measure_pattern
from tfedge.palms.matching.block_matcher import (
    average_aligned_blocks,
    find_block_shifts,
    normalize_features,
    score_pair,
)
from tfedge.palms.matching.realignment import score_realigned
from tfexport.pipeline import Pipeline
from tfhand.layers.portable_ops import Tensor
from tfpalm.pipelines.graph_ops import GRAPH, to_output


def build_matching_pipelines(code_shape: tuple[int, ...]) -> dict[str, Pipeline]:
    """Return the pipelines for an `embed` whose output has `code_shape`, with the batch axis."""
    code, image = tf.TensorSpec(code_shape), tf.TensorSpec((1, PALM_PIXELS, PALM_PIXELS, 1))
    pair = {"probe": code, "template": code}
    fusion = {"template": code, "count": tf.TensorSpec((1, 1), tf.int32), "code": code}
    return {
        "match": Pipeline(match_codes, pair),
        "realign": Pipeline(realign_codes, pair),
        "fuse": Pipeline(fuse_codes, fusion),
        "fuse_frame": Pipeline(fuse_frame, {**fusion, "template_image": image, "image": image}),
    }


@tf.autograph.experimental.do_not_convert
def match_codes(probe: Tensor, template: Tensor) -> dict[str, Tensor]:
    probe, template = _normalize_code(probe), _normalize_code(template)
    forward_score = score_pair(probe, template, GRAPH)
    score = (forward_score + score_pair(template, probe, GRAPH)) / 2
    alignment = measure_camera_alignment(probe, template, score, GRAPH)
    return {"score": to_output(score), "forward_score": to_output(forward_score), "alignment": to_output(alignment)}


@tf.autograph.experimental.do_not_convert
def realign_codes(probe: Tensor, template: Tensor) -> dict[str, Tensor]:
    # The penalty depends on the calibration, which can change without a new export, so the host subtracts it.
    return {"score": to_output(score_realigned(_normalize_code(probe), _normalize_code(template), 0, GRAPH))}


@tf.autograph.experimental.do_not_convert
def fuse_codes(template: Tensor, count: Tensor, code: Tensor) -> dict[str, Tensor]:
    return {"template": _add_code(template, count, code)[0]}


@tf.autograph.experimental.do_not_convert
def fuse_frame(
    template: Tensor, count: Tensor, code: Tensor, template_image: Tensor, image: Tensor
) -> dict[str, Tensor]:
    fused_code, shifts, weight = _add_code(template, count, code)
    reference = _drop_batch_axis(tf.where(weight > 0, template_image, image))
    mean_image = average_aligned_blocks(reference, image, shifts, code.shape[1], weight, GRAPH)
    pattern = measure_pattern(tf.reshape(mean_image, image.shape[1:3]), False, GRAPH, is_fused=True)
    is_dominant = tf.reduce_max(pattern.strengths) >= 1
    return {
        "template": fused_code,
        "template_image": tf.reshape(mean_image, image.shape),
        "margin": to_output(pattern.margin),
        "status": to_output(tf.where(is_dominant, STATUS_CODES.index(Check.ISOTROPIC.code), 0), tf.int32),
    }


def _add_code(template: Tensor, count: Tensor, code: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `template` with `code` added, the shifts that aligned `code`, and the weight that `template` had."""
    weight = tf.maximum(tf.cast(tf.reshape(count, ()), tf.float32), 0)
    reference, feature_map = _normalize_code(tf.where(weight > 0, template, code)), _normalize_code(code)
    shifts = find_block_shifts([feature_map], reference, GRAPH)
    mean = average_aligned_blocks(reference, tf.reshape(feature_map, code.shape), shifts, code.shape[1], weight, GRAPH)
    return normalize_features(tf.reshape(mean, code.shape), GRAPH), shifts, weight


def _normalize_code(code: Tensor) -> Tensor:
    return _drop_batch_axis(normalize_features(code, GRAPH))


def _drop_batch_axis(values: Tensor) -> Tensor:
    return tf.reshape(values, values.shape[1:])
