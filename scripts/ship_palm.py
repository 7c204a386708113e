"""Train the bundled palm model on simulation alone, and install it in the packages.

The locators and the feature-map network are trained and installed separately. Replacing the locators keeps `embed`, the
model id and the calibrations, so existing galleries keep working. Running a training command again resumes it.
`train-locators` also runs on JAX, with KERAS_BACKEND=jax; the other commands need TensorFlow.
"""

import logging
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

# Each simulator process gets one core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import typer

import tfpalm
from tfedge import AcquisitionError, PalmModel
from tfedge.lazy_imports import load_keras, load_training_libraries
from tfedge.palms.enrollment.directory_dataset import find_palm_files
from tfedge.palms.matching.calibration import calibrate_threshold, combine_strictest
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.metadata import PalmMetadata
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import TfliteRunner
from tfedge.shipped import SHIPPED, get_bundled_model_path

app = typer.Typer()
LOCATOR_WEIGHTS = "locators.weights.h5"
# The samples of each locator, the peak learning rate and the batch size.
LOCATOR_SCHEDULE = (25_000_000, 4e-3, 384)
# Public-domain and CC0 images in scikit-image's wheel. The benchmarks use its other images, and none of these.
BACKGROUND_PHOTOS = ("cell", "clock", "grass", "hubble_deep_field", "immunohistochemistry", "retina", "text")
# The remaining palms of both data sets are the test set.
TONGJI_PALMS, HANDS11K_PALMS = 100, 29
# Clean images would allow a lower threshold, but a mark on the lens or a smear raises all impostor scores. This minimum
# uses the margin below the genuine scores of the development set.
MIN_PHOTO_THRESHOLD = 0.19


def load_background_photos() -> list[np.ndarray]:
    from PIL import Image
    from skimage import data

    return [np.asarray(Image.fromarray(getattr(data, name)()).convert("L")) for name in BACKGROUND_PHOTOS]


@app.command()
def train_locators(
    directory: Path,
    init: Annotated[Path | None, typer.Option(help="Start from this directory's weights, not random ones.")] = None,
    learning_rate_scale: float = 1.0,
    timeout_s: Annotated[float, typer.Option(help="Compress the schedule to end within this time.")] = math.inf,
    sprite_count: Annotated[int, typer.Option(help="Pre-rendered hands, of about 0.25 MB each.")] = 16_000,
    workers: Annotated[int | None, typer.Option(help="Simulator processes. Default: one a core.")] = None,
    seed: int = 0,
) -> None:
    """Train `find` and `landmarks`, and save their weights in DIRECTORY."""
    deadline = time.monotonic() + timeout_s
    load_keras()
    import keras

    from tffit.batches import get_default_worker_count
    from tffit.pretraining import PretrainingSchedule
    from tfpalm.simulation.locator_samples import LocatorSampleGenerator
    from tfpalm.training import locator

    workers = workers or get_default_worker_count()
    generator = LocatorSampleGenerator(seed, sprite_count, load_background_photos(), workers)
    has_gpu = any(device.startswith("gpu") for device in keras.distribution.list_devices())
    keras.config.set_dtype_policy("mixed_bfloat16" if has_gpu else "float32")
    keras.utils.set_random_seed(seed)
    trainer = locator.LocatorTrainer(seed=seed)
    if init:
        trainer.load_weights(init / LOCATOR_WEIGHTS)
    sample_count, learning_rate, batch_size = LOCATOR_SCHEDULE
    schedule = PretrainingSchedule(
        sample_count,
        learning_rate * learning_rate_scale,
        batch_size,
        deadline - time.monotonic(),
        replay_capacity=1000 if has_gpu else 8,
        worker_count=workers,
        seed=seed,
    )
    directory.mkdir(parents=True, exist_ok=True)
    locator.train_locators(trainer, generator, directory / LOCATOR_WEIGHTS, schedule)


@app.command()
def install_locators(directory: Path) -> None:
    """Replace the locators in the bundled Keras and TFLite files with those trained in DIRECTORY."""
    load_training_libraries()
    from tfedge.runtime.tflite_merge import merge_signatures
    from tfexport.exporter import to_tflite
    from tfpalm.models.hand_locator import ENCODER
    from tfpalm.models.loading import SHIPPED_WEIGHTS
    from tfpalm.signatures import build_acquisition_signatures
    from tfpalm.training.locator import LocatorTrainer

    trainer = LocatorTrainer()
    trainer.load_weights(directory / LOCATOR_WEIGHTS)
    for name, locator in trainer.locators.items():
        locator.save(SHIPPED_WEIGHTS / f"{name}.keras")
    bundled = ModelFile.read(SHIPPED, "palm")
    locators = to_tflite(build_acquisition_signatures(), "int8", ENCODER)
    content = merge_signatures(
        [(bundled.content, ["embed"]), (locators, list(trainer.locators)), (bundled.content, ["prepare"])]
    )
    write_bundled_model(content)


@app.command()
def install_pipelines() -> None:
    """Convert `acquire`, `match` and the other pipelines again, after a change to their code or their constants."""
    load_training_libraries()
    from tfedge.runtime.tflite_merge import merge_signatures
    from tfpalm.signatures import ACQUISITION_SIGNATURES

    write_bundled_model(
        merge_signatures([(ModelFile.read(SHIPPED, "palm").content, ["embed", *ACQUISITION_SIGNATURES])])
    )


def write_bundled_model(networks: bytes) -> None:
    """Write the bundled file with `networks` and newly converted pipelines. Its id and its calibrations stay."""
    from tfpalm.pipelines.host_constants import build_host_constants
    from tfpalm.signatures import PIPELINE_SIGNATURES, add_pipelines

    bundled = ModelFile.read(SHIPPED, "palm")
    content = add_pipelines(TfliteRunner(networks), reuses_bundled=False)
    metadata = replace(PalmMetadata.from_file(bundled), pipeline=build_host_constants())
    fields = metadata.to_json() | {"pipelines": PIPELINE_SIGNATURES}
    replace(bundled, content=content).with_metadata(fields).write(get_bundled_model_path("palm"))


@app.command()
def train_code(directory: Path) -> None:
    """Train the feature-map network in DIRECTORY."""
    tfpalm.train("simulated", directory / "code", epochs=40, batch_size=16)


@app.command()
def install_code(directory: Path, data: Path) -> None:
    """Replace `embed` with the network trained in DIRECTORY, which changes the model id.

    DATA is the research data, whose real palms are used only to calibrate the photo threshold.
    """
    load_training_libraries()
    from tffit.run import Run
    from tfpalm.models.loading import SHIPPED_WEIGHTS, load_network
    from tfpalm.simulation.scans import generate_subject_scans

    load_network(Run.open(directory / "code")).save(SHIPPED_WEIGHTS / "code.keras")
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory) / "palm.tflite"
        print(tfpalm.export(directory / "code", path))
        model, crop_model = PalmModel(path), PalmModel(path, cropped=True)

    tongji = list(find_palm_files(data / "tongji").values())[:TONGJI_PALMS]
    hands11k = list(find_palm_files(data / "hands11k" / "palms").values())[:HANDS11K_PALMS]
    scans = (scans for _, scans in generate_subject_scans(150, 4, seed=12, hand="mixed", sizes=(0.75, 1.25)))
    photo_calibrations = [
        calibrate_on_palms(crop_model, (files[::3] for files in tongji)),
        calibrate_on_palms(model, hands11k),
    ]
    photo = combine_strictest(photo_calibrations)
    photo = replace(photo, curve=np.maximum(photo.curve, MIN_PHOTO_THRESHOLD).tolist())
    calibrations = {"photo": photo, "scan": calibrate_on_palms(model, scans, simulated=True)}
    metadata = replace(model.metadata, calibrations=calibrations, shipped=True)
    model.file.with_metadata(metadata.to_json()).write(get_bundled_model_path("palm"))
    for calibration in (*photo_calibrations, *calibrations.values()):
        print(calibration.build_report())


def calibrate_on_palms(
    model: PalmModel, palms: Iterable[Iterable[Any]], simulated: bool = False
) -> ThresholdCalibration:
    def encode_sources(sources: Iterable[Any]) -> Iterator[np.ndarray]:
        for source in sources:
            try:
                yield model.encode(source).feature_map
            except AcquisitionError as error:
                print(f"skipped: {error}")

    feature_maps = [np.array(palm_maps) for sources in palms if (palm_maps := list(encode_sources(sources)))]
    return calibrate_threshold([(feature_maps, [])], simulated=simulated)


if __name__ == "__main__":
    logging.getLogger("tffit").setLevel(logging.INFO)
    logging.getLogger("tffit").addHandler(logging.StreamHandler(sys.stderr))
    app()
