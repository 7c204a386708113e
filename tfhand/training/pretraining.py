"""Pretraining of the bundled hand networks: long training on simulated data, on any Keras backend."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tffit.batches import generate_batches, stack_examples
from tffit.pretraining import PretrainingSchedule, run_pretraining
from tfhand.models.hand_detector import HandDetector
from tfhand.models.hand_folding_net import HandFoldingNet
from tfhand.settings import PRESETS
from tfhand.simulation.examples import generate_detector_example
from tfhand.simulation.scenes import SceneSampler
from tfhand.training.batch_generators import SimulatedBatchGenerator
from tfhand.training.hard_negatives import HardNegativeMiner


def pretrain_pose_model(model: HandFoldingNet, path: Path, schedule: PretrainingSchedule) -> None:
    """Train `model` and its student on simulated windows and mined hard negatives, saving the weights at `path`."""
    training_config = replace(PRESETS["voting"][1], batch_size=schedule.batch_size)
    generator = SimulatedBatchGenerator(model.architecture, training_config, schedule.seed, model.skeleton)
    miner = HardNegativeMiner(model, schedule.batch_size, schedule.seed)

    def read_batches(first_index: int) -> Iterator[Any]:
        batches = generate_batches(
            generator.build_batch, itertools.count(first_index), slice(None), schedule.worker_count
        )
        return map(miner.mix_into_batch, batches)

    run_pretraining(model, read_batches, path, schedule, lambda: {"false_detections": miner.mine_candidates()})


def pretrain_detector(model: HandDetector, path: Path, schedule: PretrainingSchedule) -> None:
    """Train `model` on simulated frames, saving the weights at `path`."""

    def simulate_batch(index: int, rows: slice) -> Any:
        sampler = SceneSampler(np.random.default_rng((schedule.seed, index)))
        return stack_examples([generate_detector_example(sampler) for _ in range(schedule.batch_size)])

    def read_batches(first_index: int) -> Iterator[Any]:
        return generate_batches(simulate_batch, itertools.count(first_index), slice(None), schedule.worker_count)

    run_pretraining(model, read_batches, path, schedule)
