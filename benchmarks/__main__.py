"""Run one benchmark suite: `python -m benchmarks SUITE [ARGUMENT...]`."""

import argparse
import runpy
import sys

# Only the selected module is imported, since some set thread counts that NumPy reads when it is first imported.
SUITES = {
    "hand-accuracy": "accuracy.hand_pose",
    "hand-jitter": "accuracy.hand_jitter",
    "hand-events": "accuracy.hand_events",
    "hand-skeleton": "accuracy.hand_skeleton",
    "hand-robustness": "accuracy.hand_robustness",
    "hand-fine-tuning": "accuracy.hand_fine_tuning",
    "stereo-imitation": "accuracy.stereo_imitation",
    "palm-accuracy": "accuracy.palm_recognition",
    "palm-rooms": "accuracy.real_rooms",
    "palm-locators": "accuracy.palm_locators",
    "access-control": "accuracy.access_control",
    "speed": "latency.suite",
    "server": "latency.server",
    "ops": "latency.op_profile",
    "gpu-training": "training.gpu",
    "hand-tables": "papers.hand_folding_net",
    "palm-tables": "papers.tmbnet",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run one benchmark suite.")
    parser.add_argument("suite", choices=SUITES)
    suite = parser.parse_args(sys.argv[1:2]).suite
    del sys.argv[1]
    runpy.run_module(f"benchmarks.{SUITES[suite]}", run_name="__main__", alter_sys=True)
