"""Training, fine-tuning and export of the feature-map network."""

import numpy as np
import pytest

import tfpalm
from helpers import get_photo_path, parse_json_lines, run_command
from tfedge import InputError, PalmModel, PalmRecognizer
from tfedge.cli.inspection import inspect_model
from tfedge.runtime.tflite_file import list_operators
from tffit.run import Run
from tfpalm.datasets import PalmDataset
from tfpalm.models.initial_weights import InitialWeights
from tfpalm.models.loading import load_network
from tfpalm.settings import PalmConfig
from tfpalm.training import feature_map

pytestmark = pytest.mark.xdist_group("code")


@pytest.fixture(scope="module", autouse=True)
def short_epochs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(feature_map, "PAIRS_PER_EPOCH", 64)
        yield


@pytest.fixture(scope="module")
def fine_tuned_run(palm_photo_directory, tmp_path_factory):
    return tfpalm.train(palm_photo_directory, tmp_path_factory.mktemp("site"), init="shipped", epochs=1, batch_size=16)


def test_head_defaults_to_code_unless_overrides_imply_embedding():
    cases = ({}, {"size": 160}, {"dimensions": 64}, {"model": "MobileNetV2"})
    heads = [PalmConfig.from_overrides(**overrides).head for overrides in cases]
    assert heads == ["code", "code", "embedding", "embedding"]
    with pytest.raises(InputError, match="code requires tmbnet"):
        PalmConfig.from_overrides(model="vgg16", head="code")


@pytest.mark.slow
def test_feature_map_trains_on_simulated_skin_at_custom_size(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_map, "PAIRS_PER_EPOCH", 480)
    flags = "--epochs", 2, "--size", 96, "--set", "batch_size=16", "--json"
    (result,) = parse_json_lines(run_command("tfpalm", "train", "simulated", "--out", tmp_path, *flags))
    assert result["val_rank1"] > 0.9 and result["loss"] < Run.open(tmp_path).history[0]["loss"]
    tfpalm.export(tmp_path, tmp_path / "m.tflite", precision="float32")
    description = inspect_model(tmp_path / "m.tflite")
    assert (
        description["signatures"]["embed"]["outputs"] == {"code": [1, 24, 24, 8]} and description["calibration"] is None
    )
    assert description["signatures"]["fuse"]["outputs"] == {"template": [1, 24, 24, 8]}


@pytest.mark.slow
def test_bundled_model_fine_tunes_on_whole_hand_images(fine_tuned_run, palm_photo_directory, tmp_path):
    before, after = (
        InitialWeights.load("shipped").network.get_weights()[0],
        load_network(fine_tuned_run).get_weights()[0],
    )
    assert 0 < np.abs(after - before).max() < 0.1
    assert tfpalm.export(fine_tuned_run.directory, tmp_path / "m.tflite")["people"] == 12
    recognizer = PalmRecognizer(tmp_path / "m.tflite", tmp_path / "g.db", simulated=True)
    recognizer.enroll("ada", [get_photo_path(palm_photo_directory, 0, 0), get_photo_path(palm_photo_directory, 0, 1)])
    assert [recognizer.identify(get_photo_path(palm_photo_directory, subject, 2)).name for subject in (0, 2)] == [
        "ada",
        None,
    ]
    assert tfpalm.evaluate(fine_tuned_run.directory, palm_photo_directory)["rank1"] == 1


def test_dataset_distinguishes_crops_from_whole_hands(palm_crop_directory, palm_photo_directory):
    sources = (
        tfpalm.PalmDataSource(palm_crop_directory, ["p0*"]),
        tfpalm.PalmDataSource(palm_photo_directory, ["*[0-3]"]),
    )
    assert [PalmDataset.load_for_training(source, PalmConfig()).cropped for source in sources] == [True, False]


def test_offset_estimate_recovers_translation():
    first = np.random.default_rng(0).normal(size=(80, 80))
    assert feature_map._estimate_offset(first, np.roll(first, (3, -7), (0, 1))) == -7 + 3j


@pytest.mark.slow
def test_qat_with_pruning_exports_accurate_int8_model(palm_photo_directory, tmp_path):
    run = tfpalm.train("simulated", tmp_path / "run", init="shipped", size=96, epochs=1, batch_size=16)
    report = tfpalm.export(run.directory, tmp_path / "m.tflite", qat=True, sparsity=0.3, steps=20)
    assert report["rank1"] > 0.9
    assert {kind for name, kind in list_operators((tmp_path / "m.tflite").read_bytes()) if "CONV" in name} == {"INT8"}
    model = PalmModel(tmp_path / "m.tflite")
    first, second = (model.encode(get_photo_path(palm_photo_directory, 1, index)) for index in range(2))
    assert first.handedness == "left" and {"acquire", "fuse"} < set(model.file.pipelines)
    assert model.run("match", probe=first.feature_map, template=second.feature_map)["score"] > 0.25
