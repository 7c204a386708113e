"""The metadata of a hand model file."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfedge.errors import add_error_context
from tfedge.hands.roi import DepthCropConfig, downsample_frame
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME, load_sample_points
from tfedge.hands.schema import HAND_METADATA
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import TrackingThresholds
from tfedge.io.frames import read_depth
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import Arrays

_MAX_DEVICE_DRIFT_MM = 2.0


@dataclass(frozen=True)
class HandMetadata:
    """The parameters that a host needs to call a hand model.

    Attributes:
        points: The number of points that the `points` signature takes.
        search: The network's neighbor search.
        predicts_handedness: Whether `other_side` is learned. If not, handedness comes from the detector.
        upright: Whether the network expects a crop that is rotated and scaled to the hand.
        has_student: Whether the file has `pose_fast`, a narrower network with the inputs and outputs of `pose`.
    """

    skeleton: Skeleton
    window: DepthCropConfig
    points: int
    search: str
    predicts_handedness: bool
    upright: bool = False
    tracking: TrackingThresholds = field(default_factory=TrackingThresholds)
    training_data: dict[str, Any] = field(default_factory=dict)
    has_student: bool = False

    @classmethod
    def from_file(cls, file: ModelFile) -> "HandMetadata":
        with add_error_context(file.path):
            return HAND_METADATA.decode(file.fields, cls)

    def to_json(self) -> dict[str, Any]:
        return {"kind": "hand", **HAND_METADATA.encode(self)}

    def build_sample_inputs(self) -> dict[str, Arrays]:
        """Return inputs for each signature, from the sample frame."""
        depth_mm, side = read_depth(SAMPLE_FRAME), np.ones(1, np.float32)
        points = np.resize(np.random.default_rng(0).permutation(load_sample_points()), (self.points, 3))
        window = {**self.window.cut(depth_mm, SAMPLE_CAMERA, SAMPLE_CENTER_MM), "side": side}
        return {
            "pose": window,
            **({"pose_fast": window} if self.has_student else {}),
            "detect": downsample_frame(depth_mm, SAMPLE_CAMERA),
            "points": {"points": points, "center": SAMPLE_CENTER_MM, "side": side},
        }

    def compare_outputs(self, expected: Arrays, actual: Arrays) -> str | None:
        """Describe how a device's `actual` outputs differ from the `expected` ones, or return None if they agree."""
        a, b = (outputs["joints"] if "joints" in outputs else outputs["centers"][:1] for outputs in (expected, actual))
        distance_mm = np.linalg.norm(a - b, axis=-1).mean()
        return None if distance_mm <= _MAX_DEVICE_DRIFT_MM else f"the positions are {distance_mm:.1f} mm apart"
