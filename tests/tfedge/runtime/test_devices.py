"""The GPU accelerator on a software Vulkan driver, and device selection."""

import json
import os
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest

from helpers import (
    BIN,
    BUNDLED_HAND_MODEL,
    FORMAT1_DIRECTORY,
    ROOT,
    SAMPLE_CAMERA_TEXT,
    parse_json_lines,
    require_program,
    run_command,
    run_python,
)
from tfedge import HandTracker, InputError
from tfedge.cli.inspection import open_model
from tfedge.hands.sample_data import SAMPLE_FRAME, load_sample_points
from tfedge.palms.embedding.projection import project_scan
from tfedge.palms.metadata import PalmMetadata
from tfedge.runtime.device_probe import probe_gpu
from tfedge.runtime.model_file import ModelFile
from tfexport.convert import Signature, convert_signatures
from tfexport.exporter import PRECISIONS, ExportTarget
from tfpalm.models import networks
from tfpalm.settings import PalmConfig

VULKAN_DRIVER = Path(os.environ.get("VK_ICD_FILENAMES", "/usr/lib/chromium/vk_swiftshader_icd.json"))
COMPARISON_SCRIPT = """
import json, sys
from tfedge.cli.inspection import open_model
from tfedge.runtime.gpu_runner import GpuRunner
from tfedge.runtime.model_file import ModelFile
for path in sys.argv[1:]:
    cpu, metadata = open_model(path)
    gpu = GpuRunner(cpu.content, ModelFile.read(path).pipelines, quiet=False)
    for name, inputs in metadata.build_sample_inputs().items():
        print(json.dumps([{k: v.tolist() for k, v in run(name, **inputs).items()} for run in (cpu, gpu)]))
"""


@pytest.fixture
def vulkan_driver(monkeypatch):
    require_program(VULKAN_DRIVER.exists(), "a software Vulkan driver, such as Chromium's")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(VULKAN_DRIVER))


def run_on_cpu_and_gpu(*paths):
    result = run_python(COMPARISON_SCRIPT, *paths)
    # GpuRunner raises unless every op is on the accelerator; the log shows that the accelerator was WebGPU's.
    assert result.stderr.count("Initializing WebGPU-based API") >= len(paths)
    return parse_json_lines(result)


@pytest.mark.slow
def test_bundled_hand_model_is_fully_gpu_accelerated(vulkan_driver):
    results = run_on_cpu_and_gpu(BUNDLED_HAND_MODEL)
    assert len(results) == 4
    for cpu, gpu in results:
        expected, actual = (np.array(outputs.get("joints") or outputs["centers"][:1]) for outputs in (cpu, gpu))
        assert np.linalg.norm(expected - actual, axis=1).mean() < 1


@pytest.mark.slow
def test_bundled_palm_model_is_fully_gpu_accelerated(vulkan_driver):
    results = run_on_cpu_and_gpu("shipped-palm")
    assert len(results) == 4
    for cpu, gpu in results:
        for name in cpu:
            expected, actual = np.ravel(cpu[name]), np.ravel(gpu[name])
            assert np.linalg.norm(expected - actual) < 0.1 * np.linalg.norm(expected), name


@pytest.mark.parametrize("size", [120, 160, 224])
@pytest.mark.slow
def test_tmbnet_is_fully_gpu_accelerated(vulkan_driver, size, tmp_path, monkeypatch):
    # A random network amplifies rounding error, so its size-independent blocks get weights trained on simulation.
    keras.utils.set_random_seed(0)
    network = networks.build_network(PalmConfig(size=size, head="embedding"), 0)
    for weight, trained in zip(network.weights, np.load(ROOT / "tests" / "tmbnet_blocks.npz").values(), strict=False):
        weight.assign(trained.astype("float32"))
    images = project_scan(load_sample_points(), size)[None, ..., None]
    projection = [np.random.default_rng(0).normal(0, 0.05, (network.output_shape[1], 256)), np.zeros(256)]
    network = networks.fold_batch_norm(networks.build_inference_model(network, projection))
    signatures = {"embed": Signature(lambda x: {"embedding": network(x["image"])}, {"image": images})}
    # Every precision starts from the same float32 conversion.
    float_content = convert_signatures(signatures)
    monkeypatch.setattr("tfexport.exporter.convert_signatures", lambda _: float_content)
    for precision in PRECISIONS:
        target = ExportTarget.from_path(tmp_path / f"{precision}.tflite", precision, False)
        target.write_model(target.build_runner(signatures), PalmMetadata(size, "scan", "").to_json())
    results = run_on_cpu_and_gpu(*tmp_path.iterdir())
    assert len(results) == 3
    for cpu, gpu in results:
        expected, actual = np.array(cpu["embedding"]), np.array(gpu["embedding"])
        cosine = expected @ actual / np.linalg.norm(expected) / np.linalg.norm(actual)
        assert cosine > 0.999


@pytest.mark.slow
def test_gpu_output_is_valid_json_and_auto_skips_software_driver(vulkan_driver):
    argv = [BIN / "tfhand", "predict", SAMPLE_FRAME, "--camera", SAMPLE_CAMERA_TEXT, "--device", "gpu", "--json"]
    assert json.loads(subprocess.check_output(argv))["hands"][0]["side"] == "right"
    file = ModelFile.read(FORMAT1_DIRECTORY / "palm.tflite")
    report = probe_gpu(file, PalmMetadata.from_file(file))
    assert report.works and not report.hardware and not report.preferred


@pytest.mark.slow
def test_missing_adapter_raises_for_gpu_and_auto_selects_cpu(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/nonexistent.json")
    with pytest.raises(InputError, match="cannot run on the GPU: no usable adapter"):
        open_model(BUNDLED_HAND_MODEL, device="gpu")
    assert open_model(BUNDLED_HAND_MODEL, device="auto")[0].device == "cpu"
    assert parse_json_lines(run_command("tfedge", "devices", "--json"))[0]["auto"] == "cpu"


def test_gpu_probe_imports_nothing_from_working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VK_ICD_FILENAMES", "/nonexistent.json")
    for module in ("numpy", "tfedge", "json"):
        (tmp_path / f"{module}.py").write_text("open('ran', 'w')")
    HandTracker(device="auto")
    assert not (tmp_path / "ran").exists()


def test_driver_crash_is_isolated_in_probe_process(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert open_model(BUNDLED_HAND_MODEL, device="auto")[0].device == "cpu"
    with pytest.raises(InputError, match="crashed"):
        open_model(BUNDLED_HAND_MODEL, device="gpu")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_unloadable_delegate_raises(tmp_path):
    (tmp_path / "delegate.so").write_text("no library")
    with pytest.raises(InputError, match=r"does not load with .*delegate\.so"):
        open_model(BUNDLED_HAND_MODEL, device=str(tmp_path / "delegate.so"))


def test_inspect_and_bench_report_expected_keys():
    (report,) = parse_json_lines(run_command("tfedge", "inspect", FORMAT1_DIRECTORY / "palm.tflite", "--json"))
    assert report["precision"] == "int8" and report["calibration"]["simulated"]
    assert report["ops"]["DEPTHWISE_CONV_2D"] == 20
    assert len(report["calibration"]["curve"]) == 45 and report["calibration"]["threshold"] and report["trained_on"]
    assert "curve" not in run_command("tfedge", "inspect", "shipped-palm").stdout
    (times,) = parse_json_lines(run_command("tfedge", "bench", "shipped", "--repeats", 2, "--json"))
    assert times["median_ms"].keys() == {
        "pose",
        "pose_fast",
        "detect",
        "track",
        "smooth",
        "points",
        "tracked_frame",
        "frame_with_detection",
    }
    for model, job in (
        ("shipped-palm", "photograph_to_code"),
        (FORMAT1_DIRECTORY / "palm.tflite", "scan_to_embedding"),
    ):
        assert job in parse_json_lines(run_command("tfedge", "bench", model, "--repeats", 2, "--json"))[0]["median_ms"]
