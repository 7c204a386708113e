"""Scoring a palm model on a data set."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tfedge.io.files import PathLike
from tfedge.lazy_imports import load_training_libraries
from tfedge.palms.acquisition.reader import Capture
from tfedge.palms.encoder import encode_images
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.model import PalmModel
from tfedge.shipped import get_bundled_model_path, resolve_model_path
from tfpalm.datasets import PalmDataset, PalmDataSource
from tfpalm.evaluation.metrics import Evaluation, Scores
from tfpalm.run_config import PalmRunConfig

# A model's metadata, its function from a capture to an input, and its function from inputs to features.
_LoadedModel = tuple[PalmMetadata, Callable[[Capture], np.ndarray], Callable[[np.ndarray], np.ndarray]]


def evaluate(
    model: PathLike,
    data: PalmDataSource | PathLike,
    *,
    probe: PathLike | None = None,
    report: PathLike | None = None,
    threads: int = 1,
    device: str = "cpu",
) -> Evaluation:
    """Compute rank-1, the EER, and the error rates at the model's threshold, from sample-to-sample scores.

    An unreadable file or a failure to acquire counts as a false non-match.

    Args:
        model: A `.tflite` or `.onnx` file, "shipped", or a run.
        data: A directory with one subdirectory per palm.
        probe: A second directory to match against `data`. Without it, all pairs within `data` are compared.
        report: An output directory for the DET, CMC and score plots.
        threads: The number of inference threads, for a model file.
        device: The inference device, for a model file.

    Returns:
        The error rates, the threshold, and the counts of palms, pairs and failures.

    Raises:
        InputError: If the model or the data cannot be loaded, or there are no genuine or no impostor pairs.
    """
    source = PalmDataSource.from_argument(data)
    is_run = resolve_model_path(model, get_bundled_model_path("palm")).is_dir()
    metadata, prepare, encode = _load_run(model, source) if is_run else _load_model_file(model, source, threads, device)
    datasets = [PalmDataset.load(source, prepare, metadata.modality)]
    if probe:
        datasets.append(PalmDataset.load(replace(source, directory=probe), prepare, datasets[0].modality))
    names = (name for palms in datasets for name in (*palms.names, *palms.failures))
    label_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
    arguments = []
    for palms in datasets:
        features = encode(palms.inputs)
        sample_names = [*(palms.names[label] for label in palms.labels), *palms.failures]
        failures = np.zeros((palms.failure_count, *features.shape[1:]), features.dtype)
        arguments += [np.concatenate([features, failures]), np.array([label_by_name[name] for name in sample_names])]
    scores = Scores.from_features(*arguments)

    calibration = metadata.get_calibration(str(datasets[0].modality))
    threshold, basis = calibration.get_threshold() if calibration else (None, None)
    result: Evaluation = {
        **scores.compute_summary(threshold),
        "threshold": threshold,
        "fmr_basis": basis,
        "palms": len(label_by_name),
        "palms_trained_on": sum(metadata.training_file_digests.find_trained_palms(datasets[0].digests)),
        "failed": sum(palms.failure_count for palms in datasets),
        "simulated": any(palms.simulated for palms in datasets),
    }
    if report:
        from tfpalm.evaluation.report import write_report

        write_report(Path(report), result, scores)
    return result


def _load_model_file(model: PathLike, source: PalmDataSource, threads: int, device: str) -> _LoadedModel:
    palm_model = PalmModel(model, cropped=source.cropped, threads=threads, device=device)
    return (
        palm_model.metadata,
        lambda capture: palm_model.acquire(capture).image[..., None],
        partial(encode_images, palm_model.run),
    )


def _load_run(directory: PathLike, source: PalmDataSource) -> _LoadedModel:
    load_training_libraries()
    from tffit.run import Run
    from tfpalm.evaluation.calibration import build_calibrated_metadata, load_keras_encoder
    from tfpalm.models.inference import select_inference_pipeline

    run = Run.open(directory, "palm")
    metadata = build_calibrated_metadata(run)
    pipeline = select_inference_pipeline(run.decode_config(PalmRunConfig).settings)
    return metadata, pipeline.build_input_fn(metadata, source.cropped), load_keras_encoder(run)
