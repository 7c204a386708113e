"""The forward pass and loss of the encoder "votes", a U-Net whose cells vote for the joints."""

import numpy as np
from keras import ops

from tfedge.hands.skeleton import Skeleton
from tfhand.layers.confidence_head import ConfidenceHead
from tfhand.layers.portable_ops import Tensor, compute_squared_norm
from tfhand.layers.votes import compute_cell_centers, compute_voting_loss
from tfhand.layers.window_cells import CELL_PIXELS, Cells, Frustum, WindowCells
from tfhand.models.pipeline import PosePipeline, Tensors
from tfhand.models.skeleton_template import find_adjacent_joints
from tfhand.models.voting_network import VotingNetwork
from tfhand.settings import ModelConfig

# The outputs of the confidence head. Each is conditional on the previous one.
HEAD_TARGETS = ("hand is present", "handedness is wrong", "all joints are accurate")
# The error thresholds of `score` (worst joint) and `confidence` (each joint), for a hand of adult size.
_SCORE_ERROR_MM, _CONFIDENCE_ERROR_MM = 27.0, 20.0
_VOTING_RADIUS_MM = 11.0


class VotingPipeline(PosePipeline):
    """Divides the window into cells in frustum coordinates, and runs `VotingNetwork` and any student on them."""

    confidence_head: ConfidenceHead
    student: "VotingPipeline | None"

    def __init__(self, architecture: ModelConfig, skeleton: Skeleton, template: np.ndarray) -> None:
        super().__init__(architecture, skeleton, template)
        self.cells = WindowCells(architecture.window_pixels, architecture.window_mm)
        self.geometry_layers = {"cells": self.cells}
        self.network = VotingNetwork(architecture, template, find_adjacent_joints(skeleton))
        widths = architecture.cell_widths[-1], architecture.local_widths[-1]
        self.confidence_head = self._build_confidence_head(len(HEAD_TARGETS), *widths)

    def estimate_from_window(self, inputs: Tensors, side: Tensor, training: bool) -> Tensors:
        frustum, cells = self.cells.from_window(inputs["window"], inputs["camera"], side)
        outputs = self._estimate_pose(frustum, cells, training)
        if self.student and training:
            outputs["student"] = self.student._estimate_pose(frustum, cells, training)
        return outputs

    def estimate_from_points(self, points_mm: Tensor, center_mm: Tensor, side: Tensor, training: bool) -> Tensors:
        return self._estimate_pose(*self.cells.from_points(points_mm, center_mm, side), training)

    def compute_loss(self, outputs: Tensors, joints_mm: Tensor, presence_label: Tensor) -> Tensor:
        loss = self._compute_supervised_loss(outputs, joints_mm, presence_label)
        if "student" in outputs:
            loss += self._compute_supervised_loss(outputs["student"], joints_mm, presence_label)
            loss += compute_distillation_loss(outputs["student"], outputs, presence_label)
        return loss

    def _estimate_pose(self, frustum: Frustum, cells: Cells, training: bool) -> Tensors:
        result = self.network(cells.features, cells.positions, training=training)
        joints = frustum.to_camera(result["joints"])
        logits = self.confidence_head(result["feature"], result["embeddings"], training=training)
        is_hand, is_mirrored, is_accurate = ops.split(ops.sigmoid(logits), len(HEAD_TARGETS), axis=1)
        presence = is_hand * self._compute_coverage_score(cells.coverage)
        return {
            "joints": joints,
            "next_center": self._compute_center(joints),
            "presence": presence,
            "score": presence * (1 - is_mirrored) * is_accurate,
            "other_side": presence * is_mirrored,
            "confidence": presence * (1 - is_mirrored) * ops.sigmoid(result["confidence_logits"]),
            "logits": logits,
            "frustum": {name: value for name, value in frustum._asdict().items() if name != "half_mm"},
            **{name: result[name] for name in ("folds", "confidence_logits", "vote_outputs")},
        }

    def _compute_supervised_loss(self, outputs: Tensors, joints_mm: Tensor, presence_label: Tensor) -> Tensor:
        """Return the weighted sum (B,) of one network's pose, confidence head and per-joint confidence losses."""
        frustum = Frustum(**outputs["frustum"], half_mm=self.architecture.window_mm / 2)
        is_labeled, is_mirrored = ops.relu(presence_label)[:, None], ops.relu(-presence_label)[:, None]
        is_hand = is_labeled + is_mirrored
        target = frustum.to_local(joints_mm) * is_hand[..., None]
        grid_size = self.architecture.window_pixels // CELL_PIXELS
        cell_centers, radius = compute_cell_centers(grid_size, grid_size), _VOTING_RADIUS_MM / frustum.half_mm
        joint_losses = compute_voting_loss(outputs["vote_outputs"], target, cell_centers, radius)
        distances = ops.sqrt(compute_squared_norm(outputs["folds"] - target[:, None])[..., 0] + 1e-4)
        joint_losses += ops.sum(distances[:, 1:], axis=1) + distances[:, -1]
        # A hand with the wrong handedness must still be tracked, so its center and wrist stay supervised.
        anchor_weights = np.maximum(self.skeleton.center_weights, np.array(self.skeleton.parents) < 0)
        pose_loss = ops.mean(joint_losses * (is_labeled + is_mirrored * anchor_weights), axis=1)

        errors_mm = ops.stop_gradient(distances[:, -1]) * frustum.half_mm
        is_accurate = ops.sigmoid((_SCORE_ERROR_MM - ops.max(errors_mm, axis=1, keepdims=True)) / 3)
        targets = ops.concatenate([is_hand, is_mirrored, is_accurate], axis=1)
        weights = ops.concatenate([is_labeled * 0 + 2.5, 1.5 * is_hand, 0.5 * is_labeled], axis=1)
        head_loss = ops.sum(weights * ops.binary_crossentropy(targets, outputs["logits"], from_logits=True), axis=1)
        is_near = ops.sigmoid((_CONFIDENCE_ERROR_MM - errors_mm) / 2)
        confidence_losses = ops.binary_crossentropy(is_near, outputs["confidence_logits"], from_logits=True)
        return 5 * pose_loss + 0.5 * head_loss + 0.3 * ops.mean(is_labeled * confidence_losses, axis=1)


def compute_distillation_loss(student: Tensors, teacher: Tensors, presence_label: Tensor) -> Tensor:
    """Return the loss (B,) between the joints and presence of `student` and `teacher`.

    On ambiguous input both then give the same estimate, so a track has no discontinuity when it switches network.
    No gradient reaches the teacher.
    """
    offsets = student["folds"][:, -1] - ops.stop_gradient(teacher["folds"][:, -1])
    joint_loss = ops.relu(presence_label) * ops.mean(ops.sqrt(compute_squared_norm(offsets)[..., 0] + 1e-4), axis=1)
    presence = ops.stop_gradient(ops.sigmoid(teacher["logits"][:, 0]))
    return 8 * joint_loss + 0.4 * ops.binary_crossentropy(presence, student["logits"][:, 0], from_logits=True)
