import hashlib
import itertools
import json
import os

import keras
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import tfpalm
from helpers import generate_fake_photo, parse_json_lines, run_command, skip_checkpoints_before
from tfedge import InputError, PalmModel, PalmRecognizer
from tfedge.cli.inspection import inspect_model
from tfedge.palms.training_files import compute_palm_digests
from tfedge.runtime.runner import TfliteRunner
from tfedge.runtime.tflite_file import list_operators
from tfexport import exporter
from tfexport.convert import Signature, convert_signatures
from tfexport.cost import count_macs
from tffit.run import Run
from tfpalm.datasets import PalmDataset
from tfpalm.models.loading import load_network
from tfpalm.models.networks import build_network
from tfpalm.settings import MODELS, STORED_POINT_COUNT, PalmConfig

pytestmark = pytest.mark.xdist_group("palm")


@pytest.mark.parametrize(("size", "expected_macs"), [(224, 95e6), (160, 48e6), (120, 26e6)])
@pytest.mark.slow
def test_tmbnet_mac_count_matches_paper(size, expected_macs):
    model = tfpalm.TMBNet(size, classes=114, channels=3)
    content = convert_signatures({"f": Signature(lambda x: {"y": model(x["x"])}, {"x": np.zeros((1, size, size, 3))})})
    assert count_macs(content) == pytest.approx(expected_macs, rel=0.04)


def test_multi_view_projection_warps_within_limits_only_in_training(tmp_path):
    images = np.zeros((200, 41, 41, 1), "float32")
    images[:, 19:22, 19:22] = 1
    model = keras.Sequential([keras.Input((41, 41, 1)), tfpalm.MultiViewProjection(shift=0.2)])
    model.save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    np.testing.assert_array_equal(model(images), images)
    warped = np.asarray(model(images, training=True))[..., 0]
    shifts = warped.sum(axis=1) @ np.arange(-20, 21) / warped.sum(axis=(1, 2))
    assert 7 < np.abs(shifts).max() < 11.5
    assert 0.75 * 9 < warped.sum(axis=(1, 2)).min() < 8.5 and 9.5 < warped.sum(axis=(1, 2)).max() < 1.3 * 9


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_every_model_outputs_class_probabilities(name):
    settings = PalmConfig(model=name, size=32, head="softmax")
    inputs = np.random.default_rng(0).normal(
        0, 0.3, (2, STORED_POINT_COUNT, 3) if settings.takes_points else (2, 32, 32, 1)
    )
    probabilities = np.asarray(build_network(settings, 5)(inputs.astype("float32"), training=True))
    assert probabilities.shape == (2, 5)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_exported_model_identifies_held_out_subjects(photo_run, photo_model, palm_crop_directory, tmp_path):
    examples = photo_run.load_examples()
    held_out_names = [f"p{label:02d}" for label in np.unique(examples["unseen_labels"])]
    assert len(held_out_names) == 13 and not set(examples["seen_labels"]) & set(examples["unseen_labels"])
    options = "--only", ",".join(held_out_names), "--report", tmp_path, "--json"
    result = run_command("tfpalm", "evaluate", photo_model, palm_crop_directory, *options)
    (scores,) = parse_json_lines(result)
    assert (scores["genuine_pairs"], scores["impostor_pairs"], scores["palms_trained_on"]) == (78, 1248, 0)
    assert scores["rank1"] > 0.9 and scores["fmr_basis"] == "extrapolated"
    assert all(Image.open(tmp_path / f"{name}.png").width > 500 for name in ("det", "cmc", "scores"))
    keras_scores = tfpalm.evaluate(photo_run.directory, tfpalm.PalmDataSource(palm_crop_directory, held_out_names))
    # An int8 file has its own threshold, since quantization shifts the highest impostor scores.
    float_report = tfpalm.export(photo_run.directory, tmp_path / "float.tflite", precision="float32")
    assert keras_scores["threshold"] == pytest.approx(float_report["threshold"], abs=0.002)
    assert scores["threshold"] == PalmModel(photo_model).metadata.calibrations["photo"].get_threshold()[0]


def test_threshold_generalizes_to_new_subjects(photo_model, tmp_path):
    for subject, sample_index in itertools.product(range(200, 260), range(2)):
        (tmp_path / str(subject)).mkdir(exist_ok=True)
        Image.fromarray(generate_fake_photo(subject, sample_index).astype(np.uint8)).save(
            tmp_path / str(subject) / f"{sample_index}.png"
        )
    scores = tfpalm.evaluate(photo_model, tmp_path)
    # With some processors' rounding, one of these synthetic patterns is rejected as a whole hand.
    assert scores["failed"] <= 1 and scores["impostor_pairs"] == 7080 - 118 * scores["failed"]
    # 13 subjects extrapolate to an FMR of 0.1% only roughly. A threshold that accepts or rejects everything fails.
    assert scores["fmr"] < 0.005 and scores["fnmr"] < 0.2


def test_failed_parity_check_preserves_existing_file(photo_run, tmp_path, monkeypatch):
    class FaultyRunner(TfliteRunner):
        def __call__(self, signature, **inputs):
            return {name: value[::-1] for name, value in super().__call__(signature, **inputs).items()}

    monkeypatch.setattr(exporter, "load_runner", FaultyRunner)
    (tmp_path / "m.tflite").write_bytes(b"the old one")
    with pytest.raises(exporter.ExportError, match="not written"):
        tfpalm.export(photo_run.directory, tmp_path / "m.tflite", force=True)
    assert (tmp_path / "m.tflite").read_bytes() == b"the old one"


def test_metadata_matches_training_file_digests_but_not_name_digests(photo_run, photo_model, palm_crop_directory):
    name = f"p{photo_run.load_examples()['seen_labels'][0]:02d}"
    name_digest, file_digest = compute_palm_digests(name, [palm_crop_directory / name / "0.png"])
    assert name_digest == hashlib.sha256(name.encode()).hexdigest()[:12]
    assert not any(digest.encode() in photo_model.read_bytes() for digest in (name_digest, file_digest))
    digests = PalmModel(photo_model).metadata.training_file_digests
    assert digests.find_trained_palms([[name_digest], [file_digest]]) == [False, True]


@pytest.fixture(scope="module")
def shared_pruning():
    """Make the exports of `photo_run` share one pruning stage of 480 steps. QAT converges in far fewer."""
    from tfexport import optimize

    prune_model, pruned_models = optimize._prune_model, {}

    def get_pruned_model(model, teacher, batches, sparsity, steps):
        if sparsity not in pruned_models:
            pruned_models[sparsity] = prune_model(model, teacher, batches, sparsity, 480)
        return pruned_models[sparsity]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optimize, "_prune_model", get_pruned_model)
        yield


@pytest.mark.usefixtures("shared_pruning")
@pytest.mark.parametrize("flags", [["--qat"], ["--sparsity", "0.5"], ["--qat", "--sparsity", "0.5"]], ids=" ".join)
def test_qat_and_pruning_export_int8_with_requested_sparsity(photo_run, photo_model, tmp_path, flags):
    path = tmp_path / "m.tflite"
    result = run_command("tfpalm", "export", photo_run.directory, "--out", path, *flags, "--steps", 24, "--json")
    assert result.exit_code == 0, result.stderr
    assert {kind for name, kind in list_operators(path.read_bytes()) if "CONV" in name or "FULLY" in name} == {"INT8"}
    buffers = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0).buffers
    largest_kernel = max((buffer.data for buffer in buffers if buffer.data is not None), key=len)
    assert np.mean(largest_kernel == 0) == pytest.approx(0.5 if "--sparsity" in flags else 0, abs=0.05)
    assert inspect_model(path)["identity"] != inspect_model(photo_model)["identity"]
    assert "TF_USE_LEGACY_KERAS" not in os.environ


def test_onnx_and_family_exports_share_model_id(photo_run, tmp_path):
    import onnx

    assert tfpalm.export(photo_run.directory / "model.keras", tmp_path / "m.onnx")["cosine_to_keras"] > 0.9999
    assert json.loads(onnx.load(tmp_path / "m.onnx").metadata_props[0].value)["calibration"]["people"] == 13
    table = run_command("tfpalm", "export", photo_run.directory, "--family", "--out", tmp_path / "family").stdout
    assert len(table.splitlines()) == 4 and "latency_ms" in table
    sizes = [(tmp_path / "family" / f"tmbnet-48-{p}.tflite").stat().st_size for p in ("float16", "float32")]
    assert sizes[0] < 0.7 * sizes[1]
    paths = tmp_path / "m.onnx", *(tmp_path / "family").iterdir()
    assert len({inspect_model(path)["identity"] for path in paths}) == 1


def test_small_dataset_fine_tunes_with_cross_validation(photo_run, tmp_path):
    for subject in range(100, 109):
        (directory := tmp_path / "site" / str(subject)).mkdir(parents=True)
        for sample_index in range(4):
            Image.fromarray(generate_fake_photo(subject, sample_index).astype(np.uint8)).save(
                directory / f"{sample_index}.png"
            )
    with skip_checkpoints_before(2):
        run = tfpalm.train(tmp_path / "site", tmp_path / "run", init=photo_run.directory, epochs=2)
    assert [Run.open(run.directory / f"fold{k}").settings["data"]["people"] for k in (1, 2, 3)] == [6, 6, 6]
    assert tfpalm.export(run.directory, tmp_path / "m.tflite")["people"] == 9
    recognizer = PalmRecognizer(tmp_path / "m.tflite", tmp_path / "g.db")
    recognizer.enroll_directory(tmp_path / "site")
    assert recognizer.identify(generate_fake_photo(103, 9).astype(np.uint8)).name == "103"
    assert recognizer.identify(generate_fake_photo(200, 0).astype(np.uint8)).name is None
    with pytest.raises(InputError, match="leaving out 9 people"):
        recognizer.model.calibrate(tmp_path / "site")

    # A fold with the same subjects and seed, but different training settings.
    config_path = run.directory / "fold2" / "run.json"
    original = config_path.read_text()
    for old_text, new_text in (('"margin": 0.3', '"margin": 0.1'), ('"epochs": 2', '"epochs": 15')):
        config_path.write_text(original.replace(old_text, new_text))
        with pytest.raises(InputError, match="fold2: its configuration differs"):
            tfpalm.export(run.directory, tmp_path / "other.tflite")


@pytest.mark.slow
def test_fingerprint_depends_on_input_size(scan_directory):
    first, repeated, larger = (
        PalmDataset.load_for_training(scan_directory, PalmConfig(size=size, head="embedding")).fingerprint
        for size in (48, 48, 64)
    )
    assert first == repeated != larger


@pytest.mark.slow
def test_closed_set_protocol_reports_accuracy_and_exports_classifier(palm_crop_directory, tmp_path):
    flags = "--protocol", "closed-set", "--splits", 2, "--size", 32, "--epochs", 12, "--json"
    flags += "--only", "p0[0-7]", "--set", "batch_size=4", "--projection", "basic"
    with skip_checkpoints_before(12):
        (result,) = parse_json_lines(run_command("tfpalm", "train", palm_crop_directory, "--out", tmp_path, *flags))
    accuracies = []
    for run in (Run.open(tmp_path / f"split{i}") for i in (1, 2)):
        predictions = np.argmax(load_network(run)(run.load_examples()["unseen"].astype("float32")), axis=1)
        accuracies.append(np.mean(predictions == run.load_examples()["unseen_labels"]))
    assert result["accuracies"] == pytest.approx(accuracies) and not result["simulated"] and max(accuracies) > 1 / 8
    assert result["mean"] == pytest.approx(sum(accuracies) / 2)
    first, second = (Run.open(tmp_path / f"split{i}").load_examples() for i in (1, 2))
    assert sorted(first["unseen_labels"]) == list(range(8)) and not np.array_equal(first["unseen"], second["unseen"])
    tfpalm.export(tmp_path / "split1", tmp_path / "m.tflite", precision="float32")
    assert inspect_model(tmp_path / "m.tflite")["signatures"]["embed"]["outputs"]["probabilities"] == [1, 8]
    with pytest.raises(InputError, match="has no threshold"):
        PalmRecognizer(tmp_path / "m.tflite", tmp_path / "g.db")


@pytest.mark.slow
def test_pointnet_trains_on_aligned_points(scan_directory, tmp_path):
    # At the default learning rate, the T-Nets raise the loss for longer than this test runs.
    with skip_checkpoints_before(4):
        run = tfpalm.train(
            scan_directory, tmp_path, model="PointNet", head="softmax", epochs=4, batch_size=8, learning_rate=1e-4
        )
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    assert tfpalm.evaluate(tmp_path, scan_directory)["genuine_pairs"] == 80


def test_project_command_writes_augmented_projections(scan_directory, tmp_path):
    scan_path = scan_directory / "person77-0000" / "0.npy"
    run_command("tfpalm", "project", scan_path, "--out", tmp_path / "v.png", "--views", 2, "--size", 64)
    basic, warped, _ = np.hsplit(np.asarray(Image.open(tmp_path / "v.png")), 3)
    assert basic.shape == (64, 64) and basic.std() > 20 and not np.array_equal(basic, warped)
