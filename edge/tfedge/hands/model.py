"""A hand model's signatures, with their inputs prepared from frames and point clouds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from tfedge.hands.kinematics import compute_norms
from tfedge.hands.metadata import HandMetadata
from tfedge.hands.roi import HandRoi
from tfedge.io.camera import Camera
from tfedge.io.files import PathLike
from tfedge.runtime.array_ops import EAGER_OPS, ArrayOps
from tfedge.runtime.devices import open_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import Arrays, InferenceFn

_RIGHT = np.ones(1, np.float32)


@dataclass(frozen=True)
class HandModel:
    """The signatures `pose`, `detect` and `points`, and any `pipelines`, in any runtime. Trackers may share one."""

    run: InferenceFn
    metadata: HandMetadata
    pipelines: Collection[str] = ()

    @classmethod
    def open(cls, model: PathLike, *, threads: int = 1, device: str = "cpu") -> "HandModel":
        """Open a file from `tfhand export`, or "shipped", with `threads` on `device`."""
        file = ModelFile.read(model, "hand")
        metadata = HandMetadata.from_file(file)
        return cls(open_runner(file, metadata, threads=threads, device=device), metadata, file.pipelines)

    def bind_depth_frame(
        self, depth_mm: np.ndarray, camera: Camera, signature: str = "pose", ops: ArrayOps = EAGER_OPS
    ) -> Callable[[HandRoi], Arrays]:
        """Return a function that runs the pose `signature` on an ROI of `depth_mm`."""

        def run_inference(roi: HandRoi) -> Arrays:
            # The model can mirror too, but rounds differently then, and tracking would let a frame and its mirror
            # image drift apart.
            return self.run(signature, **self.metadata.window.sample_roi(depth_mm, camera, roi, ops), side=_RIGHT)

        return run_inference

    def bind_point_cloud(self, points_mm: np.ndarray) -> Callable[[HandRoi], Arrays]:
        """Return a function that runs the signature `points` on the part of `points_mm` inside an ROI."""

        def run_inference(roi: HandRoi) -> Arrays:
            points, center = (roi.to_local(mm).astype(np.float32) for mm in (points_mm, roi.center_mm))
            inside = points[compute_norms(points - center) < self.metadata.window.size_mm / 2]
            return self.run("points", points=np.resize(inside, (self.metadata.points, 3)), center=center, side=_RIGHT)

        return run_inference
