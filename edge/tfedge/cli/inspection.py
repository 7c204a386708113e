"""Model inspection, latency measurement and device probing for the `tfedge` commands."""

import importlib.util
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from tfedge.cli.sample_steps import build_sample_steps
from tfedge.hands.metadata import HandMetadata
from tfedge.hands.model import HandModel
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME, load_sample_points
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.io.files import PathLike
from tfedge.io.frames import read_depth
from tfedge.palms.embedding.projection import project_scan
from tfedge.palms.encoder import PalmEncoder, encode_images
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.model import add_bundled_acquisition
from tfedge.palms.sample_data import load_sample_image
from tfedge.palms.schema import CALIBRATION
from tfedge.runtime.device_probe import probe_gpu
from tfedge.runtime.devices import get_gpu_devices, open_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import RUNTIMES, Arrays, ModelRunner
from tfedge.runtime.timing import measure_median_ms
from tfedge.shipped import SHIPPED


def read_model_metadata(file: ModelFile) -> HandMetadata | PalmMetadata:
    """Decode the metadata of `file` as `HandMetadata` or `PalmMetadata`, according to its `kind`."""
    return HandMetadata.from_file(file) if file.fields["kind"] == "hand" else PalmMetadata.from_file(file)


def open_model(
    model: PathLike, *, threads: int = 1, device: str = "cpu"
) -> tuple[ModelRunner, HandMetadata | PalmMetadata]:
    """Return the runner and the metadata of the hand or palm `model`. `threads` and `device` go to `open_runner`."""
    file = ModelFile.read(model)
    metadata = read_model_metadata(file)
    return open_runner(file, metadata, threads=threads, device=device), metadata


def inspect_model(model: PathLike, summarize: bool = False) -> dict[str, Any]:
    """Return the signatures, op counts and metadata of `model`. `summarize` omits curves and file digests."""
    file = ModelFile.read(model)
    metadata = read_model_metadata(file)
    report = file.fields | metadata.to_json()
    if isinstance(metadata, PalmMetadata):

        def encode_calibration(calibration: ThresholdCalibration) -> dict[str, Any]:
            return {**({} if summarize else CALIBRATION.encode(calibration)), **calibration.build_report()}

        calibrations = {modality: encode_calibration(entry) for modality, entry in metadata.calibrations.items()}
        # The report has the layout of the file.
        report["calibration"] = calibrations.pop(metadata.modality, None) if metadata.modality else None
        report["calibrations"] = calibrations
        if summarize:
            del report["trained_on"], report["pipeline"]
    shapes = open_runner(file, metadata).get_shapes()
    ops = Counter(file.list_operators())
    return {"bytes": len(file.content), **report, "signatures": shapes, "ops": dict(ops.most_common())}


def benchmark_model(path: PathLike, *, threads: int = 1, device: str = "cpu", repeats: int = 200) -> dict[str, Any]:
    """Return the median latency of each signature over `repeats` calls, and end to end on a simulated input."""
    file, (runner, metadata) = ModelFile.read(path), open_model(path, threads=threads, device=device)
    signature_inputs = metadata.build_sample_inputs() | _build_pipeline_inputs(runner, metadata, file)
    jobs: dict[str, Callable[[], object]] = {
        name: partial(runner, name, **inputs) for name, inputs in signature_inputs.items()
    }
    if isinstance(metadata, HandMetadata):
        tracker = HandTracker(SAMPLE_CAMERA, HandModel(runner, metadata, file.pipelines))
        frame = read_depth(SAMPLE_FRAME).astype("uint16")

        def detect_and_track() -> None:
            tracker.reset()
            tracker(frame)

        jobs |= {"tracked_frame": partial(tracker, frame), "frame_with_detection": detect_and_track}
    elif metadata.has_feature_map and metadata.modality in (None, "photo") and not metadata.cropped:
        encoder = PalmEncoder(add_bundled_acquisition(runner, file, metadata), metadata)
        jobs["photograph_to_code"] = partial(encoder.encode, np.asarray(load_sample_image()))
    elif not metadata.has_feature_map and metadata.modality == "scan":
        points, size = load_sample_points(), metadata.size
        jobs["scan_to_embedding"] = lambda: encode_images(runner, project_scan(points, size)[None, ..., None])
    times = {name: measure_median_ms(job, repeats) for name, job in jobs.items()}
    return {"device": runner.device, "runtime": runner.runtime, "threads": threads, "median_ms": times}


def _build_pipeline_inputs(
    runner: ModelRunner, metadata: HandMetadata | PalmMetadata, file: ModelFile
) -> dict[str, Arrays]:
    """Return inputs for each pipeline of `file`. A `state` is that of a first call, so `track` follows a hand."""
    steps = build_sample_steps(runner, metadata) if file.pipelines else {}
    return {
        name: inputs | ({"state": outputs["state"]} if "state" in outputs else {})
        for name, (inputs, outputs) in steps.items()
        if name in file.pipelines
    }


def probe_devices(model: PathLike = SHIPPED) -> dict[str, Any]:
    """Return the installed runtimes, the `GpuReport` of each GPU device for `model`, and the device that "auto"
    selects.
    """
    modules = {**RUNTIMES, "onnxruntime": "onnxruntime"}
    installed = [name for name, module in modules.items() if importlib.util.find_spec(module.split(".")[0])]
    file = ModelFile.read(model)
    reports = {gpu: probe_gpu(file, read_model_metadata(file), gpu) for gpu in get_gpu_devices(file)}
    default_gpu = get_gpu_devices(file)[0]
    return {
        "runtimes": installed,
        "cpu": {"works": True},
        **{gpu: asdict(report) for gpu, report in reports.items()},
        "auto": default_gpu if reports[default_gpu].preferred else "cpu",
    }
