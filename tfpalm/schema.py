"""The stored keys of a palm run's `run.json`."""

from tfedge.schema import Schema

PALM_CONFIG = Schema(
    "the palm settings",
    keys="model size projection head dimensions margin epochs batch_size learning_rate",
    is_settings=True,
)
PALM_RUN_NOTES = Schema("the run's notes", keys="training_files init_weights cropped")
PALM_RUN = Schema(
    "run.json",
    keys="palm modality preprocessing data fingerprint classes init seed folds trained_on notes",
    renamed={"trained_on": "subject_digests", "palm": "settings"},
    nested={"palm": PALM_CONFIG, "notes": PALM_RUN_NOTES},
    ignores_unknown_keys=True,
)
