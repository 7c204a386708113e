"""The stored keys of a palm model's metadata, and its migration from format 1."""

from typing import Annotated, Any

import msgspec

from tfedge.palms.training_files import TrainingFileDigests
from tfedge.schema import Schema, convert_stored

CALIBRATION = Schema(
    "the calibration",
    keys="fmr curve measurable highest people pairs distinct_pairs simulated mean spread",
    renamed={
        "measurable": "min_measurable_fmr",
        "highest": "max_impostor_score",
        "people": "subject_count",
        "pairs": "score_count",
        "distinct_pairs": "subject_pair_count",
        "mean": "impostor_mean",
        "spread": "impostor_std",
    },
)
QUALITY_THRESHOLDS = Schema(
    "the quality thresholds",
    keys="""
        min_palm_pixels min_brightness min_area min_sharpness max_sharpness max_grain
        max_spacing_mm min_relief_sharpness
    """,
    renamed={
        "min_area": "min_skin_fraction",
        "max_grain": "max_noise_ratio",
        "min_relief_sharpness": "min_scan_sharpness",
    },
)
TRAINING_FILE_DIGESTS = Schema("the training file digests", keys="salt digests")
PALM_METADATA = Schema(
    "the model's metadata",
    keys="""
        size modality identity model preprocessing calibrations gates cropped shipped
        trained_on training_data classes qat sparsity pipeline
    """,
    renamed={"identity": "model_id", "gates": "quality_thresholds", "trained_on": "training_file_digests"},
    nested={
        "calibrations": CALIBRATION,
        "gates": QUALITY_THRESHOLDS,
        "trained_on": TRAINING_FILE_DIGESTS,
    },
    ignores_unknown_keys=True,
)


class _Format1Calibration(msgspec.Struct):
    measurable: Annotated[float, msgspec.Meta(gt=0)]


class _Format1Metadata(msgspec.Struct):
    """The keys that the migration and the integrity check read. Format 1 has no checksum to detect a missing one."""

    modality: str
    precision: str
    preprocessing: int
    qat: bool
    trained_on: list[str]
    calibration: _Format1Calibration | None


class _StoredCalibrations(msgspec.Struct):
    """A file keeps the calibration of the model's own `modality` in `calibration`, and others in `calibrations`."""

    modality: str | None
    calibration: dict[str, Any] | None = None
    calibrations: dict[str, Any] = {}


def migrate_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata `stored`, of any released format, with the keys of `PALM_METADATA`."""
    if stored["format"] == 1:
        stored = _migrate_format_1(stored)
    split = convert_stored(stored, _StoredCalibrations, PALM_METADATA.description)
    calibrations = {modality: entry for modality, entry in split.calibrations.items() if modality != split.modality}
    if split.modality and split.calibration is not None:
        calibrations[split.modality] = split.calibration
    return stored | {"calibrations": calibrations}


def encode_metadata(metadata: Any) -> dict[str, Any]:
    """Return a `PalmMetadata` under its stored keys, with `calibration` split from `calibrations` as apps expect."""
    stored = PALM_METADATA.encode(metadata)
    stored["calibration"] = stored["calibrations"].pop(stored["modality"], None)
    return stored


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    old = convert_stored(stored, _Format1Metadata, PALM_METADATA.description)
    migrated = stored | {
        "cropped": old.modality == "photo",
        "trained_on": TRAINING_FILE_DIGESTS.encode(TrainingFileDigests.from_plain_digests(old.trained_on)),
    }
    if old.calibration:
        # Its `measurable` is one over the ordered pairs of subjects, or higher.
        migrated["calibration"] = stored["calibration"] | {"distinct_pairs": round(0.5 / old.calibration.measurable)}
    return migrated
