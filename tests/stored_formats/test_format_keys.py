"""The stored keys of model metadata and of `run.json`, against the files that commit f9cc735 wrote."""

import json
import tarfile
from dataclasses import fields

import pytest

from helpers import ROOT
from tfedge.hands import schema as hand_schema
from tfedge.hands.metadata import HandMetadata
from tfedge.hands.roi import DepthCropConfig
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import TrackingThresholds
from tfedge.palms import schema as palm_schema
from tfedge.palms.acquisition.quality_thresholds import QualityThresholds
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.training_files import TrainingFileDigests
from tfedge.runtime.model_file import ModelFile
from tffit.run import Run
from tffit.run_schema import encode_run_config
from tfhand.run_config import PoseRunConfig
from tfhand.schema import MODEL_CONFIG, POSE_RUN, TRAINING_CONFIG
from tfhand.settings import ModelConfig, TrainingConfig
from tfpalm.run_config import PalmRunConfig, PalmRunNotes
from tfpalm.schema import PALM_CONFIG, PALM_RUN, PALM_RUN_NOTES
from tfpalm.settings import PalmConfig

SCHEMAS = {
    Skeleton: hand_schema.SKELETON,
    DepthCropConfig: hand_schema.WINDOW,
    TrackingThresholds: hand_schema.TRACKING_THRESHOLDS,
    HandMetadata: hand_schema.HAND_METADATA,
    ThresholdCalibration: palm_schema.CALIBRATION,
    QualityThresholds: palm_schema.QUALITY_THRESHOLDS,
    TrainingFileDigests: palm_schema.TRAINING_FILE_DIGESTS,
    PalmMetadata: palm_schema.PALM_METADATA,
    ModelConfig: MODEL_CONFIG,
    TrainingConfig: TRAINING_CONFIG,
    PoseRunConfig: POSE_RUN,
    PalmConfig: PALM_CONFIG,
    PalmRunNotes: PALM_RUN_NOTES,
    PalmRunConfig: PALM_RUN,
}


def read_archive_member(archive_name, member):
    with tarfile.open(ROOT / "tests" / f"{archive_name}.tar.xz") as archive:
        return archive.extractfile(member).read()


def assert_contains(written, released):
    """Assert that `written` has every key of `released` with the same value. Additional keys are allowed."""
    for key, value in released.items():
        if isinstance(value, dict):
            assert_contains(written[key], value)
        else:
            assert written[key] == value, key


@pytest.mark.parametrize("target", SCHEMAS)
def test_schema_lists_a_key_for_every_field(target):
    schema = SCHEMAS[target]
    assert {schema.renamed.get(key, key) for key in schema.keys.split()} == {field.name for field in fields(target)}


@pytest.mark.parametrize(("name", "metadata_class"), [("voting", HandMetadata), ("code", PalmMetadata)])
def test_model_metadata_round_trips_through_its_released_keys(name, metadata_class, tmp_path):
    file = ModelFile.from_bytes(tmp_path, read_archive_member(f"format3/{name}-run", f"{name}.tflite"))
    released = {key: value for key, value in file.fields.items() if key not in ("format", "checksum", "precision")}
    assert_contains(json.loads(json.dumps(metadata_class.from_file(file).to_json())), released)


@pytest.mark.parametrize(
    ("archive_name", "config_class"),
    [
        ("format1/hand-run", PoseRunConfig),
        ("format1/palm-run", PalmRunConfig),
        ("format3/voting-run", PoseRunConfig),
        ("format3/code-run", PalmRunConfig),
    ],
)
def test_run_json_round_trips_through_its_released_keys_and_resumes(archive_name, config_class, tmp_path):
    content = read_archive_member(archive_name, f"{archive_name.split('/')[1]}/run.json")
    (tmp_path / "run.json").write_bytes(content)
    config = Run.open(tmp_path).decode_config(config_class)
    assert_contains(encode_run_config(config), json.loads(content))
    assert Run.start(tmp_path, config).settings == json.loads(content)
