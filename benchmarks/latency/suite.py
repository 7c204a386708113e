"""Time the public calls and commands on an idle machine. Usage: python -m benchmarks speed [SECTION...]"""

import os

# Single-threaded timing includes NumPy's BLAS. Child processes inherit the variable.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import tempfile
from pathlib import Path

from benchmarks.common.timing import create_mobilenet_job
from benchmarks.latency.access_control import benchmark_access_calls, benchmark_access_commands
from benchmarks.latency.calls import benchmark_hand_calls, benchmark_palm_calls
from benchmarks.latency.commands import benchmark_hand_workflow, benchmark_palm_workflow, benchmark_predict
from benchmarks.latency.formats import benchmark_formats
from benchmarks.latency.palm_targets import benchmark_palm_targets
from benchmarks.latency.readers import benchmark_readers
from benchmarks.latency.routes import benchmark_routes
from benchmarks.latency.sources import benchmark_sources
from benchmarks.latency.tracking import benchmark_tracking
from benchmarks.training.throughput import benchmark_batch_generator, benchmark_training

SECTIONS = {
    "tracking": benchmark_tracking,
    "hands": benchmark_hand_calls,
    "palms": benchmark_palm_calls,
    "palm_targets": benchmark_palm_targets,
    "door_calls": benchmark_access_calls,
    "reading": benchmark_readers,
    "training": benchmark_training,
    "feed": benchmark_batch_generator,
    "predict": benchmark_predict,
    "sources": benchmark_sources,
    "door_commands": benchmark_access_commands,
    "routes": benchmark_routes,
    "formats": benchmark_formats,
    "hand_workflow": benchmark_hand_workflow,
    "palm_workflow": benchmark_palm_workflow,
}

if __name__ == "__main__":
    reference_job = create_mobilenet_job()
    for name in sys.argv[1:] or SECTIONS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            SECTIONS[name](Path(temporary_directory), reference_job)
