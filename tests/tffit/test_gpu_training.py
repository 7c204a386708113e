"""GPU-specific code paths, emulated with float16 on the CPU."""

import os
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfhand
from helpers import TINY_HAND_OVERRIDES
from tffit import dataset
from tffit.fit import fit_model
from tffit.hardware import describe_hardware
from tffit.loss_scaling import LossScaleOptimizer
from tffit.optimizers import create_optimizer
from tffit.run import Run
from tfhand.settings import get_preset
from tfhand.training.batch_generators import SimulatedBatchGenerator


@pytest.fixture
def set_policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("policies", [("mixed_float16", "float32"), ("float32", "mixed_float16")], ids=" to ".join)
@pytest.mark.slow
def test_optimizer_state_resumes_across_dtype_policies(set_policy, policies, tmp_path):
    run, states = Run.start(tmp_path, {"kind": "detector", "seed": 0}), []
    for name in policies:
        set_policy(name)
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
        model.compile(create_optimizer("adam", 0.01, "cosine", 10), "mse", jit_compile=False)
        batch = lambda *_: (np.full((4, 1), 0.1, "float32"), np.zeros((4, 1), "float32"))  # noqa: E731
        fit_model(run, model, batch, 4, 5, 1)
        states.append([np.array(v) for v in getattr(model.optimizer, "inner_optimizer", model.optimizer).variables])
    assert states[0][0] == 5 and all(np.array_equal(*pair) for pair in zip(*states, strict=True))
    fit_model(run, model, batch, 4, 5, 2)
    assert int(model.optimizer.iterations) == 10


@pytest.mark.slow
def test_fine_tuned_detector_uses_loss_scaling_in_float16(set_policy, monkeypatch, tmp_path):
    optimizers = []
    monkeypatch.setattr("tffit.fit.get_host_cpu_features", dict)
    monkeypatch.setattr("tfhand.training.detector.fit_model", lambda run, model, *_: optimizers.append(model.optimizer))
    set_policy("mixed_float16")
    tfhand.train_detector("simulated", tmp_path, init="shipped")
    assert isinstance(optimizers[0], LossScaleOptimizer)


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="this machine's GPU works")
@pytest.mark.slow
def test_hardware_description_diagnoses_unused_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    description = describe_hardware.__wrapped__()
    assert description.startswith("the CPU, and not on this machine's NVIDIA GPU: ") and "cuda" in description.lower()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert describe_hardware.__wrapped__().endswith("CUDA_VISIBLE_DEVICES hides it")


@pytest.mark.slow
def test_worker_batches_match_single_thread_batches():
    generator = SimulatedBatchGenerator(*get_preset("lite", **TINY_HAND_OVERRIDES), 0)
    batches = list(
        dataset.create_dataset(generator.build_batch, 3, 14, slice(1, None, 2), workers=3).as_numpy_iterator()
    )
    assert len(batches) == 11
    for batch_index, batch in enumerate(batches, 3):
        np.testing.assert_equal(batch, generator.build_batch(batch_index, slice(1, None, 2)))


WORKER_SCRIPT = """
import os, time, numpy as np
from tffit.dataset import create_dataset
for pid in create_dataset(lambda *_: time.sleep(0.05) or np.array(os.getpid()), 0, 10**6, workers=2):
    print(int(pid), flush=True)
"""


@pytest.mark.slow
def test_workers_exit_when_parent_is_killed():
    def is_running(pid):
        status = Path(f"/proc/{pid}/stat")
        return status.exists() and ") Z " not in status.read_text()

    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT], stdout=subprocess.PIPE, env=environment) as training:
        workers = {int(training.stdout.readline()) for _ in range(20)} - {training.pid}
        training.kill()
    deadline = time.monotonic() + 60
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(workers) == 2 and not any(map(is_running, workers))
