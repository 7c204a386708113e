"""Interleaved timing against the reference model, and the models that the benchmarks time."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.hands.model import HandModel
from tfedge.lazy_imports import load_training_libraries
from tfedge.runtime.runner import TfliteRunner

ROOT = Path(__file__).parents[2]
FORMAT1_PALM_MODEL = ROOT / "tests" / "format1" / "palm.tflite"
AUTHORS_INFERENCE_RATIO, AUTHORS_TRAINING_RATIO = 18, 65


def measure_interleaved_ms(
    jobs: Mapping[str, Callable[[], object]], rounds: int = 15, burst_ms: float = 25
) -> dict[str, float]:
    """Return the median time of each job. Jobs alternate in warm bursts of `burst_ms`, so machine drift affects all
    equally.
    """
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()
            end = time.perf_counter() + burst_ms / 1000
            while (start := time.perf_counter()) < end:
                job()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * float(np.median(values)) for name, values in times.items()}


def convert_network(model: Any, precision: str = "float32") -> bytes:
    """Convert a single-input Keras `model` to TFLite at `precision`."""
    from tfexport.convert import Signature
    from tfexport.exporter import to_tflite

    examples = {"x": np.random.default_rng(0).normal(0, 0.3, (4, *model.input_shape[1:])).astype(np.float32)}
    return to_tflite({"f": Signature(lambda inputs: {"y": model(inputs["x"])}, examples)}, precision)


def create_inference_job(content: bytes, threads: int = 1) -> Callable[[], object]:
    runner = TfliteRunner(content, threads)
    x = np.random.default_rng(1).normal(0, 0.3, runner.get_shapes()["f"]["inputs"]["x"][1:]).astype(np.float32)
    return lambda: runner("f", x=x)


def create_mobilenet_job(precision: str = "float32") -> Callable[[], object]:
    """Return a job that runs MobileNetV2-224 on one thread. In float32 this is the reference model."""
    load_training_libraries()
    import keras

    model = keras.applications.MobileNetV2(weights=None)
    # With the initial batch statistics, activations vanish, which breaks int8 calibration.
    for layer in model.layers:
        if hasattr(layer, "momentum"):
            layer.momentum = 0.0
    model(np.random.default_rng(0).normal(0, 0.3, (2, 224, 224, 3)), training=True)
    return create_inference_job(convert_network(model, precision))


def build_untrained_hand_model(preset: str, skeleton: str = "msra", precision: str = "int8", **overrides: Any) -> Any:
    """Return a `HandModel` with the `pose` signature of `preset` and random weights, which do not affect latency."""
    load_training_libraries()
    from tfexport.convert import Signature
    from tfexport.exporter import to_tflite
    from tffit.batches import stack_examples
    from tfhand import HandFoldingNet
    from tfhand.exporter import LOW_PRECISION_SCOPE
    from tfhand.models.keras_runner import KerasRunner
    from tfhand.models.loading import load_detector
    from tfhand.simulation.examples import generate_hand_crop
    from tfhand.simulation.roi_jitter import RoiJitter
    from tfhand.simulation.scenes import SceneSampler

    model, sampler = (
        HandFoldingNet.from_preset(preset, skeleton, **overrides),
        SceneSampler(np.random.default_rng(0), 8),
    )
    roi_jitter = RoiJitter(model.architecture.window, 5)
    crops = stack_examples([{**generate_hand_crop(sampler, roi_jitter)[0], "side": np.ones(1)} for _ in range(4)])
    keras_runner = KerasRunner(model, load_detector("shipped"))
    content = to_tflite({"pose": Signature(keras_runner.functions["pose"], crops)}, precision, LOW_PRECISION_SCOPE)
    return HandModel(TfliteRunner(content), keras_runner.metadata)


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    """Print a Markdown table. A value of None gives an empty cell."""

    def format_cell(value: Any) -> str:
        if isinstance(value, float) and value < 1000:
            return f"{value:.3g}"
        if isinstance(value, int | float):
            return f"{value:,.0f}"
        return "" if value is None else str(value)

    lines = (f"| {' | '.join(map(format_cell, row))} |" for row in [header, ["---"] * len(header), *rows])
    print("\n".join(lines), end="\n\n", flush=True)
