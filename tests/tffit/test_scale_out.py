"""Training on two virtual devices and on two workers. Importing TensorFlow is slow, so tests share child processes."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

import tfhand
import tfpalm
from helpers import TINY_HAND_OVERRIDES, run_python, skip_checkpoints_before
from tffit.run import Run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("scale")]

HAND_OPTIONS = {"preset": "lite", "epochs": 8, "validation": 0, **TINY_HAND_OVERRIDES, "batch_size": 16}
TRAIN_HAND_MODEL = f"""
import hashlib, json, sys
import tfhand.training.pose as training
from tffit.distribute import get_strategy
fit_model = training.fit_model

def fit_and_print_digest(run, model, *arguments):
    fit_model(run, model, *arguments)
    weights = hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()
    print(json.dumps(dict(replicas=get_strategy().num_replicas_in_sync, weights=weights)))

training.fit_model = fit_and_print_digest
training.train(sys.argv[1], sys.argv[2], **{HAND_OPTIONS})
"""
TRAIN_PALM_MODEL = """
import sys, helpers
from tfpalm.cli import app
with helpers.skip_checkpoints_before(12):
    options = ["--out", sys.argv[4], "--size", "48", "--epochs", "12", "--set", "dimensions=64"]
    assert not app(["train", sys.argv[3], *options], standalone_mode=False)
"""
CREATE_VIRTUAL_DEVICES = """
import json, tfhand, tensorflow as tf
tfhand.export
print(json.dumps(tf.config.experimental.tensor_float_32_execution_enabled()))
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""
OVERFLOW_ON_SECOND_REPLICA = """
import keras, numpy as np
from tffit.optimizers import create_optimizer
keras.config.set_dtype_policy("mixed_float16")
with get_strategy().scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(create_optimizer("adam", 0.1, "none", None), "mse", jit_compile=False)
for rows in ([0.1, 0.1, 900, 900], [0.1] * 4):
    model.fit(np.array(rows)[:, None], np.zeros((4, 1)), batch_size=4, shuffle=False, verbose=0)
    print(json.dumps([model.get_weights()[0].item(), model.optimizer.dynamic_scale.numpy().item()]))
"""


def compute_final_loss(directory):
    return sum(epoch["loss"] for epoch in Run.open(directory).history[-5:]) / 5


@pytest.fixture(scope="module")
def single_device_loss(recording_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single-device")
    with skip_checkpoints_before(8):
        tfhand.train(recording_directory, directory, **HAND_OPTIONS)
    return compute_final_loss(directory)


@pytest.fixture(scope="module")
def virtual_device_results(recording_directory, tmp_path_factory):
    """The results of one process with two virtual devices, by name."""
    directory = tmp_path_factory.mktemp("virtual-devices")
    script = CREATE_VIRTUAL_DEVICES + TRAIN_HAND_MODEL + OVERFLOW_ON_SECOND_REPLICA
    lines = map(json.loads, run_python(script, recording_directory, directory).stdout.splitlines())
    names = "uses_tensorfloat32", "training", "skipped_step", "applied_step"
    return dict(zip(names, lines, strict=True), loss=compute_final_loss(directory))


def test_two_virtual_devices_match_single_device_loss(virtual_device_results, single_device_loss):
    assert virtual_device_results["training"]["replicas"] == 2
    assert virtual_device_results["loss"] == pytest.approx(single_device_loss, rel=0.15)


def test_overflow_on_second_replica_skips_step_on_both(virtual_device_results):
    assert virtual_device_results["skipped_step"] == [1, 2**14]
    assert virtual_device_results["applied_step"] == [pytest.approx(0.9, abs=0.01), 2**14]


def test_tensorfloat32_is_disabled_for_export(virtual_device_results):
    assert virtual_device_results["uses_tensorfloat32"] is False


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_workers(script, *arguments):
    cluster = {"worker": [f"127.0.0.1:{find_free_port()}" for _ in range(2)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = sys.executable, "-c", script, *arguments
    workers = [subprocess.Popen(command, env={**environment, "TF_CONFIG": c}, stdout=subprocess.PIPE) for c in configs]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()


@pytest.fixture(scope="module")
def worker_results(recording_directory, palm_crop_directory, tmp_path_factory):
    """The results of two workers whose hand run is interrupted, and of two that train a palm model and resume it."""
    hand_run, palm_run = tmp_path_factory.mktemp("hand-run"), tmp_path_factory.mktemp("palm-run")
    results = {"hand_run": hand_run, "palm_run": palm_run}
    with start_workers(TRAIN_HAND_MODEL, recording_directory, hand_run) as workers:
        while not (hand_run / "model.keras").exists():
            assert all(worker.poll() is None for worker in workers)
            time.sleep(0.02)
        workers[1].kill()
        results |= {"survivor_status": workers[0].wait(240), "epochs_at_kill": len(Run.open(hand_run).history)}
    # The palm model comes first, so that each kind of training is once the first to use TensorFlow in its process.
    arguments = recording_directory, hand_run, palm_crop_directory, palm_run
    with start_workers(TRAIN_PALM_MODEL + TRAIN_HAND_MODEL, *arguments) as workers:
        outputs = [worker.communicate(timeout=600)[0] for worker in workers]
        assert [worker.returncode for worker in workers] == [0, 0]
    return results | {"resumed": [json.loads(output.splitlines()[-1]) for output in outputs]}


def test_two_workers_resume_after_kill_with_identical_weights(worker_results, single_device_loss):
    # The remaining worker must exit by itself, so that a supervisor restarts both.
    assert worker_results["survivor_status"] != 0
    assert 0 < worker_results["epochs_at_kill"] < 8
    first, second = worker_results["resumed"]
    assert first == second and first["replicas"] == 2
    assert len(Run.open(worker_results["hand_run"]).history) == 8
    assert compute_final_loss(worker_results["hand_run"]) == pytest.approx(single_device_loss, rel=0.15)


def test_two_workers_train_a_palm_model(worker_results, tmp_path):
    assert len(Run.open(worker_results["palm_run"]).history) == 12
    assert tfpalm.export(worker_results["palm_run"], tmp_path / "m.tflite")["rank1"] > 0.9
