"""Train the bundled hand networks on simulation alone, and install them in the packages.

Running a command again resumes it. `train` also runs on JAX, with KERAS_BACKEND=jax; `install` needs TensorFlow.
"""

import logging
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

# Each simulator process gets one core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import typer

import tfhand
from tfedge.lazy_imports import load_keras, load_training_libraries
from tfedge.shipped import get_bundled_model_path

app = typer.Typer()
Network = Literal["hand", "detector"]
# The batch size, the peak learning rate and the number of samples of each network.
SCHEDULES = {"hand": (512, 4e-3, 100_000_000), "detector": (256, 3e-3, 50_000_000)}


def build_network(network: Network) -> Any:
    """Build `network` under the current dtype policy, initialized with the bundled weights."""
    from tffit.keras_files import load_keras_file
    from tfhand.models.hand_detector import DETECTOR_OPTIONS, HandDetector
    from tfhand.models.hand_folding_net import HandFoldingNet
    from tfhand.models.loading import SHIPPED_WEIGHTS
    from tfhand.settings import STUDENT_WIDTHS

    bundled = load_keras_file(SHIPPED_WEIGHTS / f"{network}.keras")
    if network == "detector":
        detector = HandDetector(**DETECTOR_OPTIONS)
        detector.set_weights(bundled.get_weights())
        return detector
    architecture = replace(bundled.architecture, student_widths=STUDENT_WIDTHS)
    model = HandFoldingNet(architecture, bundled.skeleton, bundled.template)
    model.copy_weights_from(bundled)
    if model.student and bundled.student:
        model.student.copy_weights_from(bundled.student)
    return model


@app.command()
def train(
    network: Network,
    directory: Path,
    init: Annotated[Path | None, typer.Option(help="Start from this directory's weights, not the bundled.")] = None,
    learning_rate_scale: float = 1.0,
    batch_size: Annotated[int | None, typer.Option(help="Default: the network's size for a GPU.")] = None,
    timeout_s: Annotated[float, typer.Option(help="Compress the schedule to end within this time.")] = math.inf,
    workers: Annotated[int | None, typer.Option(help="Simulator processes. Default: one a core.")] = None,
    seed: int = 0,
) -> None:
    """Train one network, and save its weights in DIRECTORY."""
    load_keras()
    import keras

    from tffit.pretraining import PretrainingSchedule
    from tfhand.training.pretraining import pretrain_detector, pretrain_pose_model

    has_gpu = any(device.startswith("gpu") for device in keras.distribution.list_devices())
    keras.config.set_dtype_policy("mixed_bfloat16" if has_gpu else "float32")
    default_batch_size, learning_rate, sample_count = SCHEDULES[network]
    batch_size = batch_size or default_batch_size
    learning_rate *= learning_rate_scale
    schedule = PretrainingSchedule(sample_count, learning_rate, batch_size, timeout_s, worker_count=workers, seed=seed)
    # A segment should take about a minute or less, since the learning rate is constant within it.
    schedule = replace(schedule, replay_capacity=600) if has_gpu else replace(schedule, segment_steps=60)
    directory.mkdir(parents=True, exist_ok=True)
    pretrain = pretrain_detector if network == "detector" else pretrain_pose_model
    model = build_network(network)
    if init:
        model.load_weights(init / f"{network}.weights.h5")
    pretrain(model, directory / f"{network}.weights.h5", schedule)


@app.command()
def install(directory: Path) -> None:
    """Replace the bundled Keras files and the bundled TFLite file with the networks trained in DIRECTORY."""
    load_training_libraries()
    from tfhand.models.loading import SHIPPED_WEIGHTS

    for network in ("hand", "detector"):
        model = build_network(network)
        model.load_weights(directory / f"{network}.weights.h5")
        model.save(SHIPPED_WEIGHTS / f"{network}.keras")
    print(tfhand.export("shipped", get_bundled_model_path("hand"), force=True))


@app.command()
def relink() -> None:
    """Replace `track` in the bundled TFLite file, after a change to the tracker's code. The networks stay."""
    load_training_libraries()
    from tfedge.hands.model import HandModel
    from tfedge.runtime.model_file import ModelFile
    from tfexport.exporter import link_pipelines
    from tfhand.track_signature import convert_track_signature

    file, model = ModelFile.read("shipped", "hand"), HandModel.open("shipped")
    link_pipelines(file, convert_track_signature(model.metadata, model.run)).write(file.path)


if __name__ == "__main__":
    logging.getLogger("tffit").setLevel(logging.INFO)
    logging.getLogger("tffit").addHandler(logging.StreamHandler(sys.stderr))
    app()
