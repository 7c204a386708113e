"""The forward pass and loss of the encoder "points", the paper's PointNet++."""

import numpy as np
from keras import ops

from tfedge.hands.skeleton import Skeleton
from tfhand.layers.box_augmentation import BoxAugmentation
from tfhand.layers.oriented_box import Box, OrientedBox
from tfhand.layers.portable_ops import Tensor, apply_ramp, compute_ball_margin
from tfhand.layers.surface_normals import SurfaceNormals
from tfhand.layers.window_points import SampledPoints
from tfhand.models.folding_network import FoldingNetwork
from tfhand.models.pipeline import PosePipeline, Tensors, compute_mean_distance
from tfhand.models.skeleton_template import find_adjacent_joints
from tfhand.settings import ModelConfig

SECOND_PASS_MARGIN_MM = 20.0
# The mean joint error, as a fraction of the hand's radius, at which the target score is 0.5.
_HALF_SCORE_ERROR = 0.5
_HEAD_TARGETS = ("score", "other_side")
_X_AXIS = np.array([1, 0, 0], np.float32)


class PointPipeline(PosePipeline):
    """Samples points, normalizes them to their oriented bounding box, adds normals, and runs `FoldingNetwork`."""

    def __init__(self, architecture: ModelConfig, skeleton: Skeleton, template: np.ndarray) -> None:
        super().__init__(architecture, skeleton, template)
        config = architecture
        self.orient = OrientedBox(config.origin)
        self.augment = BoxAugmentation(
            config.turn_deg, config.half_turn, config.stretch, config.shift_mm, config.tilt_deg, config.stretch_evenly
        )
        self.normals = SurfaceNormals(config.normal_neighbours)
        self.geometry_layers = {"orient": self.orient, "augment": self.augment, "normals": self.normals}
        self.network = FoldingNetwork(config, template, find_adjacent_joints(skeleton))
        self.network.build((None, config.points, 6))
        widths = (
            config.encoder_widths[-1][-1],
            (config.local_widths if config.local_folds else config.global_widths)[-1],
        )
        self.confidence_head = (
            self._build_confidence_head(len(_HEAD_TARGETS), *widths) if config.verdict_width else None
        )

    def estimate_from_window(self, inputs: Tensors, side: Tensor, training: bool) -> Tensors:
        window, camera, bounds = inputs["window"], inputs["camera"], inputs.get("bounds")
        if self.architecture.passes == 2 and bounds is None and not training:
            coarse = self._estimate_pose(self.sample(window, camera, side), side, training, refine=False)["joints"]
            lower, upper = -ops.max(-coarse, axis=1), ops.max(coarse, axis=1)
            bounds = ops.concatenate([lower - SECOND_PASS_MARGIN_MM, upper + SECOND_PASS_MARGIN_MM], axis=-1)
        return self._estimate_pose(self.sample(window, camera, side, bounds), side, training)

    def estimate_from_points(self, points_mm: Tensor, center_mm: Tensor, side: Tensor, training: bool) -> Tensors:
        return self._estimate_pose(SampledPoints(points_mm - center_mm, center_mm, None), side, training)

    def compute_loss(self, outputs: Tensors, joints_mm: Tensor, presence_label: Tensor) -> Tensor:
        is_labeled = ops.relu(presence_label)
        box = Box(outputs["origin"], outputs["axes"], outputs["scale"])
        loss = is_labeled * compute_folding_loss(outputs["folds"], box.to_local(joints_mm))
        if self.confidence_head:
            error_mm = ops.stop_gradient(compute_mean_distance(outputs["joints"], joints_mm))
            radius_mm = compute_mean_distance(joints_mm, ops.mean(joints_mm, axis=1, keepdims=True))
            target_score = is_labeled * ops.sigmoid((_HALF_SCORE_ERROR - error_mm / (radius_mm + 1)) * 12)
            targets = ops.stack([target_score, ops.relu(-presence_label)], axis=-1)
            loss += ops.sum(ops.binary_crossentropy(targets, outputs["logits"], from_logits=True), axis=-1)
        return loss

    def _estimate_pose(self, sample: SampledPoints, side: Tensor, training: bool, refine: bool = True) -> Tensors:
        """Run one pass. With `refine=False`, skip the local folds and the scores."""
        points, center, coverage = sample
        mirror = ops.reshape(side, (-1, 1, 1)) * _X_AXIS + (1 - _X_AXIS)
        points = points * mirror
        box = self.augment(self.orient(points), training=training)
        local_points = box.to_local(points)
        features = ops.concatenate([local_points, self.normals(local_points, box.to_local(-center * mirror))], axis=-1)
        result = self.network(ops.stop_gradient(features), training=training, refine=refine)

        box = Box(box.origin * mirror + center, box.axes * ops.transpose(mirror, (0, 2, 1)), box.scale)
        joints = box.to_camera(result["joints"])
        outputs = {"joints": joints, "folds": result["folds"], **box._asdict()}
        if not refine:
            return outputs
        outputs["next_center"] = self._compute_center(joints)
        if self.confidence_head:
            outputs["logits"] = self.confidence_head(result["feature"], result["embeddings"], training=training)
            probabilities = ops.sigmoid(outputs["logits"])
            score, outputs["other_side"] = probabilities[:, :1], probabilities[:, 1:]
        else:
            score, outputs["other_side"] = _compute_fit_score(result["joints"], local_points, coverage), side * 0
        if coverage is not None:
            score = score * self._compute_coverage_score(coverage)
        size_mm = ops.max(box.scale, axis=-1)
        return {**outputs, "score": score * apply_ramp(size_mm, 40, 60) * apply_ramp(size_mm, 700, 600)}


def compute_smooth_l1(difference: Tensor, *, beta: float = 0.01) -> Tensor:
    """Return d² / (2 beta) below `beta`, and |d| - beta / 2 above. The paper's Eq. 5 misprints the first case."""
    magnitude = ops.abs(difference)
    return ops.where(magnitude < beta, 0.5 / beta * magnitude * magnitude, magnitude - 0.5 * beta)


def compute_folding_loss(folds: Tensor, target: Tensor) -> Tensor:
    """Return Eq. 6 for `folds` (B, F, J, 3) and `target` (B, J, 3), summed over joints. The last fold has weight 2."""
    weights = np.array([1] * (folds.shape[1] - 1) + [2], np.float32)
    return ops.sum(ops.sum(compute_smooth_l1(folds - ops.expand_dims(target, 1)), axis=(2, 3)) * weights, axis=1)


def _compute_fit_score(joints: Tensor, points: Tensor, coverage: Tensor) -> Tensor:
    """Return a heuristic score, which is high if `joints` are near `points` and the points do not fill the window."""
    distance_squared = -ops.max(compute_ball_margin(joints, points, 0.0), axis=-1)
    score = ops.mean(apply_ramp(distance_squared, 0.2**2, 0.1**2), axis=1, keepdims=True) ** 2
    return score if coverage is None else score * apply_ramp(coverage, 0.75, 0.6)
