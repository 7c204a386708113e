"""One table of calibrations in memory, and the two keys that store it."""

from dataclasses import replace

import pytest

from helpers import FORMAT1_PALM_MODEL
from tfedge.palms.metadata import PalmMetadata
from tfedge.runtime.model_file import ModelFile


@pytest.mark.parametrize(
    ("model", "modalities", "stored_modalities"),
    [(FORMAT1_PALM_MODEL, {"scan"}, set()), ("shipped", {"photo", "scan"}, {"photo", "scan"})],
    ids=["one modality", "any modality"],
)
def test_calibrations_round_trip_through_released_keys(model, modalities, stored_modalities):
    file = ModelFile.read(model, "palm")
    metadata = PalmMetadata.from_file(file)
    stored = metadata.to_json()
    assert set(metadata.calibrations) == modalities and set(stored["calibrations"]) == stored_modalities
    assert (stored["calibration"] is None) == (metadata.modality is None)
    rewritten = ModelFile.from_bytes(file.path, file.with_metadata(stored).content)
    assert PalmMetadata.from_file(rewritten).calibrations == metadata.calibrations


def test_uncalibrated_model_stores_null_calibration():
    metadata = replace(PalmMetadata.from_file(ModelFile.read(FORMAT1_PALM_MODEL, "palm")), calibrations={})
    assert metadata.to_json()["calibration"] is None and metadata.get_calibration("scan") is None
