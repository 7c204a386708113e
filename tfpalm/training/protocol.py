"""The paper's closed-set protocol."""

from pathlib import Path
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfpalm.datasets import PalmDataset, PalmDataSource, group_by_subject
from tfpalm.settings import PalmConfig
from tfpalm.training.runs import train_split


def run_closed_set_protocol(
    data: PalmDataSource | PathLike,
    out: PathLike,
    *,
    splits: int = 10,
    seed: int = 0,
    force: bool = False,
    **overrides: Any,
) -> dict[str, Any]:
    """Train and test a softmax classifier on random 4:1 splits of each palm's samples.

    Each split is a run under `out`, scored at its last epoch. A repeated call resumes.

    Args:
        data: A directory with one subdirectory per palm.
        out: The output directory.
        splits: The number of random splits.
        seed: The seed of the splits and of training.
        force: Whether to overwrite existing runs.
        overrides: Fields of `PalmConfig`.

    Returns:
        The test `accuracies` with their `mean`, `min` and `max`, and `palms`, `failed` and `simulated`.

    Raises:
        InputError: If there are fewer than two palms, or a palm has fewer than two samples.
    """
    settings = PalmConfig.from_overrides(**{**overrides, "head": "softmax"})
    palms = PalmDataset.load_for_training(data, settings)
    groups = group_by_subject(np.arange(len(palms.labels)), palms.labels)
    if len(groups) < 2 or min(map(len, groups)) < 2:
        raise InputError("the closed-set protocol requires at least two palms, each with at least two samples")
    accuracies = []
    for split in range(splits):
        rng = np.random.default_rng((seed, split))
        test_indices = np.concatenate([rng.permutation(rows)[: max(1, round(len(rows) / 5))] for rows in groups])
        held_out = np.isin(np.arange(len(palms.labels)), test_indices)
        run = train_split(Path(out) / f"split{split + 1}", settings, palms, held_out, None, seed + split, force)
        accuracies.append(run.history[-1]["val_sparse_categorical_accuracy"])
    return {
        "mean": float(np.mean(accuracies)),
        "min": min(accuracies),
        "max": max(accuracies),
        "accuracies": accuracies,
        "palms": len(groups),
        "failed": palms.failure_count,
        "simulated": palms.simulated,
    }
