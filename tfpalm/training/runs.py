"""Palm training runs, with subjects held out for threshold calibration."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfedge.palms.matching.calibration import MIN_SUBJECTS
from tffit.run import NETWORK_FILE, Run
from tfpalm.datasets import PalmDataset, PalmDataSource
from tfpalm.models.initial_weights import InitialWeights
from tfpalm.run_config import PalmRunConfig, PalmRunNotes
from tfpalm.settings import PalmConfig
from tfpalm.training.embedding import SMALL_DATASET_SUBJECTS
from tfpalm.training.feature_map import generate_simulated_dataset
from tfpalm.training.pipelines import select_pipeline

_HELD_OUT_FRACTION, _MAX_HELD_OUT_SUBJECTS = 0.2, 400
_FOLD_COUNT = 3
_STORED_TRAINING_SAMPLES = 600


def train(
    data: PalmDataSource | PathLike,
    out: PathLike,
    *,
    init: PathLike | None = None,
    seed: int = 0,
    force: bool = False,
    **overrides: Any,
) -> Run:
    """Train a palm model into the directory `out`, or resume the run in it.

    20% of the subjects are held out, for `export` to calibrate the threshold on. With fewer than 60 subjects, the model
    trains on all of them, and three cross-validation runs under `out` each hold out a third.

    Args:
        data: A palm directory, or "simulated" to train a feature map on simulated skin only.
        out: The run directory.
        init: A run, or "shipped", to fine-tune.
        seed: The seed of the split and of training.
        force: Whether to overwrite an existing run.
        overrides: Fields of `PalmConfig`.

    Returns:
        The finished run.

    Raises:
        InputError: If a setting is invalid or conflicts with `init`, or `data` has too few new subjects.
    """
    source, initial_weights = PalmDataSource.from_argument(data), InitialWeights.load(init) if init else None
    settings = _resolve_settings(overrides, initial_weights)
    if source.is_simulator:
        if settings.head != "code":
            raise InputError(
                f"simulated skin requires the head code, got {settings.head}; write a data set with `tfpalm simulate`"
            )
        palms = generate_simulated_dataset(seed)
        return train_split(out, settings, palms, palms.labels % 2 == 1, initial_weights, seed, force)

    palms = PalmDataset.load_for_training(source, settings, initial_weights.modality if initial_weights else None)
    palm_count, rng = len(palms.names), np.random.default_rng(seed)
    if palm_count < (2 if settings.head == "softmax" else MIN_SUBJECTS):
        raise InputError(f"training requires directories for at least {MIN_SUBJECTS} palms, found {palm_count}")
    if settings.head == "softmax":
        return train_split(out, settings, palms, np.zeros(len(palms.labels), bool), initial_weights, seed, force)

    # Subjects that the initial weights were trained on cannot serve as held-out subjects.
    known_digests = set(initial_weights.subject_digests if initial_weights else ())
    new_subjects = rng.permutation([i for i in range(palm_count) if known_digests.isdisjoint(palms.digests[i])]).astype(
        int
    )
    if len(new_subjects) < MIN_SUBJECTS:
        raise InputError(f"{init}: was trained on these subjects; calibration requires {MIN_SUBJECTS} new ones")
    if len(new_subjects) >= SMALL_DATASET_SUBJECTS:
        held_out_subjects = new_subjects[: min(round(_HELD_OUT_FRACTION * len(new_subjects)), _MAX_HELD_OUT_SUBJECTS)]
        return train_split(out, settings, palms, np.isin(palms.labels, held_out_subjects), initial_weights, seed, force)
    run = train_split(
        out, settings, palms, np.zeros(len(palms.labels), bool), initial_weights, seed, force, _FOLD_COUNT
    )
    for directory, held_out_subjects in zip(
        run.fold_directories, np.array_split(new_subjects, _FOLD_COUNT), strict=True
    ):
        train_split(directory, settings, palms, np.isin(palms.labels, held_out_subjects), initial_weights, seed, force)
    return run


def train_split(
    out: PathLike,
    settings: PalmConfig,
    palms: PalmDataset,
    held_out: np.ndarray,
    initial_weights: InitialWeights | None = None,
    seed: int = 0,
    force: bool = False,
    folds: int = 0,
) -> Run:
    """Train one run in `out` on the samples of `palms` outside the mask `held_out`."""
    rows = np.flatnonzero(~held_out)
    subjects, labels = np.unique(palms.labels[rows], return_inverse=True)
    defaults, fine_tuning = settings.head_settings, bool(initial_weights)
    settings = replace(
        settings,
        epochs=settings.epochs or defaults.get_default_epochs(len(rows), fine_tuning),
        learning_rate=settings.learning_rate or defaults.get_default_learning_rate(settings.model, fine_tuning),
    )
    pipeline = select_pipeline(settings)
    subject_digests = {digest for subject in subjects for digest in palms.digests[subject]}
    file_digests = {digest for subject in subjects for digest in palms.digests[subject][1:]}
    config = PalmRunConfig(
        settings=settings,
        modality=palms.modality,
        preprocessing=pipeline.preprocessing,
        data={"people": len(subjects), "scans": len(rows), "simulated": palms.simulated, "failed": palms.failure_count},
        fingerprint=palms.fingerprint,
        classes=[palms.names[subject] for subject in subjects] if settings.head == "softmax" else len(subjects),
        init=initial_weights.name if initial_weights else None,
        seed=seed,
        folds=folds,
        subject_digests=sorted(subject_digests.union(initial_weights.subject_digests if initial_weights else ())),
        notes=PalmRunNotes(
            training_files=sorted(file_digests.union(initial_weights.file_digests if initial_weights else ())),
            init_weights=hashlib.sha256(initial_weights.path.read_bytes()).hexdigest() if initial_weights else None,
            cropped=palms.cropped,
        ),
    )
    run = Run.start(out, config, force)
    if not run.is_fresh and (run.directory / NETWORK_FILE).exists():
        return run
    stored_rows = rows[np.isin(labels, np.arange(math.ceil(len(subjects) * _STORED_TRAINING_SAMPLES / len(rows))))]
    run.save_examples(
        seen=palms.inputs[stored_rows],
        seen_labels=palms.labels[stored_rows],
        unseen=palms.inputs[held_out],
        unseen_labels=palms.labels[held_out],
    )
    network = pipeline.train_network(run, palms, held_out, initial_weights)
    with run.write_file(NETWORK_FILE) as temporary_path:
        network.save(temporary_path)
    return run


def _resolve_settings(overrides: dict[str, Any], initial_weights: InitialWeights | None) -> PalmConfig:
    """Apply `overrides` to the defaults, or to the architecture of `initial_weights`."""
    if not initial_weights:
        return PalmConfig.from_overrides(**overrides)
    initial = initial_weights.settings
    is_feature_map = initial.head == "code"
    inherited = {key: getattr(initial, key) for key in ("model", "size", "dimensions")}
    settings = PalmConfig.from_overrides(
        **{**inherited, "head": "code" if is_feature_map else "embedding", **overrides}
    )
    if (settings.head == "code") != is_feature_map:
        raise InputError(f"{initial_weights.name}: has the head {initial.head}, which cannot become {settings.head}")
    return settings
