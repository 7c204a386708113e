"""Thread safety of recognizers, trackers and standard streams."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import open3d
import pytest

from helpers import FORMAT1_DIRECTORY, run_python
from tfedge import HandTracker, PalmRecognizer, read_depth
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME


def test_concurrent_identify_calls_match_sequential_results(scan_directory, tmp_path):
    recognizer = PalmRecognizer(
        FORMAT1_DIRECTORY / "palm.tflite", tmp_path / "g.db", camera=SAMPLE_CAMERA, simulated=True
    )
    recognizer.enroll("ada", sorted(scan_directory.glob("*0/[0-3].npy")))
    palms = [*(np.load(path) for path in sorted(scan_directory.glob("*[0-3]/4.npy"))), read_depth(SAMPLE_FRAME)]
    expected = [recognizer.identify(palm) for palm in palms]
    assert [match.name for match in expected] == ["ada", None, None, None, None]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(recognizer.identify, palms * 100)) == expected * 100


def test_tracker_raises_on_concurrent_call():
    has_entered, may_continue = threading.Event(), threading.Event()
    tracker, depth = HandTracker(SAMPLE_CAMERA), read_depth(SAMPLE_FRAME)

    class BlockingFrame:
        def __array__(self, dtype=None, copy=None):
            has_entered.set()
            may_continue.wait(20)
            return depth

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(tracker, BlockingFrame())
        has_entered.wait(20)
        try:
            with pytest.raises(RuntimeError, match="another thread"):
                tracker(depth)
        finally:
            may_continue.set()
        assert len(future.result()) == len(tracker(depth)) == 1


def test_concurrent_redirection_restores_stdout_and_stderr(tmp_path):
    points = open3d.utility.Vector3dVector(np.random.default_rng(0).normal(size=(20_000, 3)))
    open3d.io.write_point_cloud(str(tmp_path / "a.ply"), open3d.geometry.PointCloud(points))
    code = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from tfedge import HandTracker, read_points
sys.setswitchinterval(1e-5)
def load_and_read(index):
    HandTracker()
    read_points(sys.argv[1])
    print("failed\\n", end="")
with ThreadPoolExecutor(4) as pool:
    list(pool.map(load_and_read, range(60)))
print("from Python", file=sys.stderr, flush=True)
os.write(2, b"from C")
"""
    result = run_python(code, tmp_path / "a.ply")
    assert result.stdout == "failed\n" * 60 and result.stderr == "from Python\nfrom C"
