"""The model metadata and the calibration runs of a palm training run."""

from dataclasses import replace

from tfedge.errors import InputError
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.training_files import TrainingFileDigests
from tffit.run import NETWORK_FILE, Run
from tfpalm.run_config import PalmRunConfig


def build_run_metadata(run: Run) -> PalmMetadata:
    """Build the model metadata that `run` determines, without a model ID or a calibration."""
    config = run.decode_config(PalmRunConfig)
    return PalmMetadata(
        size=config.settings.size,
        modality=config.modality,
        model_id="",
        model=config.settings.model,
        preprocessing=config.preprocessing,
        cropped=config.is_cropped,
        training_file_digests=TrainingFileDigests.from_plain_digests(config.training_file_digests),
        training_data=config.data,
        classes=config.classes if isinstance(config.classes, list) else None,
    )


def get_calibration_runs(run: Run) -> list[Run]:
    """Return the runs whose held-out subjects calibrate `run`: its folds, or itself. A classifier has none."""
    config = run.decode_config(PalmRunConfig)
    if config.settings.head == "softmax":
        return []
    if not all((directory / NETWORK_FILE).exists() for directory in run.fold_directories):
        raise InputError(f"{run.directory}: its cross-validation has not finished; run the same training command again")
    folds = [Run.open(directory, "palm") for directory in run.fold_directories]
    for fold in folds:
        if not _is_matching_fold(fold.decode_config(PalmRunConfig), config):
            raise InputError(f"{fold.directory}: its configuration differs from the run's; train with `force=True`")
    return folds or [run]


def _is_matching_fold(fold: PalmRunConfig, run: PalmRunConfig) -> bool:
    def get_training_key(config: PalmRunConfig) -> list[object]:
        return [
            config.fingerprint,
            config.init,
            config.seed,
            config.notes.init_weights,
            replace(config.settings, epochs=None),
        ]

    def has_default_epochs(config: PalmRunConfig) -> bool:
        defaults = config.settings.head_settings
        return config.settings.epochs == defaults.get_default_epochs(config.data["scans"], bool(config.init))

    # A fold has fewer samples, so its default epoch count may be higher.
    same_epochs = fold.settings.epochs == run.settings.epochs
    return get_training_key(fold) == get_training_key(run) and (
        same_epochs or (has_default_epochs(fold) and has_default_epochs(run))
    )
