"""The paper's three benchmarks, each from training to one file of predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfhand.data.datasets import HandDataSource
from tfhand.evaluation.predictions import Predictions, predict_recordings
from tfhand.evaluation.scoring import score_predictions
from tfhand.training.pose import train

# Section 4.1, with the authors' crop and augmentation for each set. MSRA's step comes after 60 of its 80 epochs.
PROTOCOL_OVERRIDES: dict[str, dict[str, Any]] = {
    "msra": {"epochs": 80, "decay": "step", "stretch": 0.0, "shift_mm": 0.0},
    "icvl": {"epochs": 400, "decay": "none", "stretch_evenly": True},
    "nyu": {"epochs": 200, "decay": "none", "window_mm": 300.0},
}


def run_protocol(
    name: str, data: HandDataSource, out: PathLike, *, preset: str | None = None, crop: str = "labels", **options: Any
) -> dict[str, Any]:
    """Run a benchmark protocol: train on all but the test frames, evaluate the last epoch, and write `predictions.txt`.

    MSRA uses leave-one-subject-out cross-validation, with one run per subject under `out`. A repeated call resumes.

    Args:
        name: "msra", "icvl" or "nyu".
        data: That data set.
        out: The output directory.
        preset: As in `train`. The default is "paper", unless `init` is given.
        crop: As in `evaluate`.
        **options: Passed to `train`.

    Returns:
        The metrics of `evaluate`, and the path of the `predictions`.

    Raises:
        InputError: If `name` is unknown, or `data` is not the complete data set.
    """
    if name not in PROTOCOL_OVERRIDES:
        raise InputError(f"protocol: expected one of {', '.join(PROTOCOL_OVERRIDES)}, got {name!r}")
    test_recordings = data.find_recordings("test")
    if test_recordings[0].layout != name or (data.only and name != "msra"):
        raise InputError(f"{data.directory}: the {name} protocol needs the whole of that data set")
    subjects = list(dict.fromkeys(recording.subject for recording in test_recordings))
    folds = [(Path(out), data, test_recordings)]
    if name == "msra":
        if len(subjects) < 2:
            raise InputError(f"{data.directory}: leaving one subject out needs at least two")
        folds = [
            (
                Path(out) / subject,
                replace(data, only=sorted({*subjects} - {subject})),
                [r for r in test_recordings if r.subject == subject],
            )
            for subject in subjects
        ]
    preset = preset or (None if options.get("init") else "paper")
    protocol_overrides = PROTOCOL_OVERRIDES[name] if preset == "paper" else {}
    fold_predictions = []
    for directory, source, recordings in folds:
        train(source, directory, preset=preset, **{**protocol_overrides, **options, "validation": 0})
        fold_predictions.append(predict_recordings(directory, recordings, crop))
    predictions = Predictions(
        fold_predictions[0].skeleton,
        [joints for part in fold_predictions for joints in part.joints_mm],
        fold_predictions[0].crop,
    )
    predictions.write(Path(out) / "predictions.txt", test_recordings)
    return {"predictions": str(Path(out) / "predictions.txt"), **score_predictions(predictions, test_recordings)}
