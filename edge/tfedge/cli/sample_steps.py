"""The inputs and outputs of a model's signatures and host-side steps, on the simulated samples."""

from typing import Any

import numpy as np

from tfedge.hands.metadata import HandMetadata
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME, load_sample_points
from tfedge.hands.tracking.smoothing import create_smoothing_state, pack_sample
from tfedge.io.depth import decode_depth16
from tfedge.io.frames import read_depth
from tfedge.palms.acquisition.acquire_call import Request, run_acquire
from tfedge.palms.acquisition.point_cloud.plane import fit_plane
from tfedge.palms.embedding.projection import project_heights, project_photo, project_scan
from tfedge.palms.matching.block_matcher import normalize_features
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.sample_data import load_sample_image
from tfedge.runtime.runner import Arrays, InferenceFn, ModelRunner

Step = tuple[dict[str, Any], dict[str, Any]]


def build_sample_steps(runner: ModelRunner, metadata: HandMetadata | PalmMetadata) -> dict[str, Step]:
    """Run each signature and host-side step, and return its inputs and outputs by name."""
    if isinstance(metadata, HandMetadata):
        return _build_hand_steps(runner, metadata)
    return (_build_feature_map_steps if metadata.has_feature_map else _build_embedding_steps)(runner, metadata)


def _build_hand_steps(runner: ModelRunner, metadata: HandMetadata) -> dict[str, Step]:
    depth_mm = read_depth(SAMPLE_FRAME).astype(np.uint16)
    height, width = depth_mm.shape
    confidence = (np.arange(width) % 7 + 2) % 8 << 13
    buffer = np.pad(depth_mm | confidence.astype(np.uint16), ((0, 0), (0, 16)), constant_values=0xFFFF)
    layout = np.array([width, height, 2 * buffer.shape[1]], np.int32)
    frame, samples = {"depth_mm": depth_mm, "camera": SAMPLE_CAMERA.values}, metadata.build_sample_inputs()
    decoded = decode_depth16(buffer.tobytes(), *layout.tolist())
    steps: dict[str, Step] = {
        "depth16": ({"buffer": buffer.view(np.uint8), "width_height_stride": layout}, {"depth_mm": decoded}),
        "reduce": (frame, samples["detect"]),
        "cut": (
            {**frame, "center_mm": SAMPLE_CENTER_MM},
            {name: samples["pose"][name] for name in ("window", "camera")},
        ),
        **{name: (inputs, runner(name, **inputs)) for name, inputs in samples.items()},
    }
    if track := runner.get_shapes().get("track"):
        inputs = {name: np.zeros(track["inputs"][name][1], np.float32) for name in ("depth", "state")}
        inputs["depth"][: depth_mm.size] = depth_mm.ravel()
        inputs |= {"size": np.array([width, height, width], np.int32), "camera": np.array(SAMPLE_CAMERA.values, "f4")}
        steps["track"] = inputs, (outputs := runner("track", **inputs))
        sample = pack_sample(outputs["joints"], outputs["confidence"], 1, 1 / 30, True, metadata.tracking)
        inputs = {"state": create_smoothing_state(metadata.skeleton), "sample": sample}
        steps["smooth"] = inputs, runner("smooth", **inputs)
    return steps


def _build_feature_map_steps(runner: InferenceFn, metadata: PalmMetadata) -> dict[str, Step]:
    steps: dict[str, Step] = {}

    def run_step(signature: str, **inputs: np.ndarray) -> Arrays:
        steps[signature] = inputs, runner(signature, **inputs)
        return steps[signature][1]

    for name, inputs in metadata.build_sample_inputs().items():
        run_step(name, **inputs)
    if metadata.pipeline:
        photo = load_sample_image()
        images = [
            run_acquire(run_step, np.asarray(photo.rotate(angle)), Request()).outputs["image"] for angle in (20, 0)
        ]
        code, template = (run_step("embed", image=image)["code"] for image in images)
        for name in ("match", "realign"):
            run_step(name, probe=code, template=template)
        fusion = {"template": template, "count": np.ones(1, np.int32), "code": code}
        run_step("fuse", **fusion)
        run_step("fuse_frame", **fusion, template_image=images[1], image=images[0])
    return steps


def _build_embedding_steps(runner: InferenceFn, metadata: PalmMetadata) -> dict[str, Step]:
    points, size = load_sample_points(), metadata.size
    steps: dict[str, Step] = {}
    if metadata.modality == "scan":
        steps["plane"] = {"points": points}, dict(zip(("axes", "mean", "reach_mm"), fit_plane(points), strict=True))
        source, image = {"points": points}, project_scan(points, size)
    else:
        pixels = (project_scan(points, 256)[64:192, 64:192] * 90).clip(0, 255).astype(np.uint8)
        project = project_photo if metadata.modality == "photo" else project_heights
        source, image = {"pixels": pixels}, project(pixels, size)
    outputs = runner("embed", image=image[..., None])
    return {
        **steps,
        "project": (source, {"image": image}),
        "embed": ({"image": image}, outputs),
        "normalize": (
            {"embedding": outputs["embedding"]},
            {"unit": normalize_features(outputs["embedding"][None, None, None]).ravel()},
        ),
    }
