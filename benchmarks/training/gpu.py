"""Train each network on simulated data in mixed_float16, on Keras's current backend, and time it.

Usage: [KERAS_BACKEND=jax] python -m benchmarks gpu-training [STEPS [NETWORK...]]
"""

import itertools
import os
import sys
import time

# Each batch generator process gets one core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import tfhand
import tfpalm
from benchmarks.common.timing import print_table
from tfedge.lazy_imports import load_keras

_EPOCHS = 5


def create_pose_builder(preset, **overrides):
    from tfhand.settings import PRESETS, SIMULATION_OVERRIDES

    def build_pose_model(steps):
        model, training_config = (
            tfhand.HandFoldingNet.from_preset(preset, **SIMULATION_OVERRIDES, **overrides),
            PRESETS[preset][1],
        )
        model.compile_for_training(training_config, steps)
        return model, tfhand.feed_for(model, "simulated", **vars(training_config)).build_batch

    return build_pose_model


def compile_with_muon(model, steps):
    from tffit.backend import should_jit_compile
    from tffit.optimizers import create_optimizer

    model.compile(create_optimizer("muon", 5e-3, "cosine", steps), jit_compile=should_jit_compile(False))
    return model


def build_detector(steps):
    from tffit.batches import stack_examples
    from tfhand.models.hand_detector import DETECTOR_OPTIONS
    from tfhand.simulation.examples import generate_detector_example
    from tfhand.simulation.scenes import SceneSampler

    def build_batch(batch_index, shard):
        sampler = SceneSampler(np.random.default_rng(batch_index), batch_size=48)
        return stack_examples([generate_detector_example(sampler) for _ in range(32)])

    return compile_with_muon(tfhand.HandDetector(**DETECTOR_OPTIONS), steps), build_batch


def build_locator(steps):
    from tfedge.palms.acquisition.landmarks import LANDMARK_COUNT
    from tffit.batches import stack_examples
    from tfpalm.models.hand_locator import HandLocator
    from tfpalm.simulation.locator_samples import LocatorSampleGenerator

    generator = LocatorSampleGenerator(0, 200)

    def build_batch(batch_index, shard):
        return stack_examples(
            [generator.generate_sample(np.random.default_rng((batch_index, row)), True) for row in range(48)]
        )

    return compile_with_muon(HandLocator(LANDMARK_COUNT), steps), build_batch


def build_feature_map_trainer(steps):
    from tfpalm.models.feature_map_trainer import FeatureMapTrainer
    from tfpalm.models.tmbnet import build_feature_map_network
    from tfpalm.simulation.skin import SkinTextureBank

    texture_bank = SkinTextureBank(0, 300)

    def build_batch(batch_index, shard):
        rng = np.random.default_rng(batch_index)
        pairs = [
            texture_bank.sample_pair(rng, conditions)
            for _ in range(4)
            for conditions in [texture_bank.sample_conditions(rng)] * 8
        ]
        return np.array(pairs, np.float32), np.zeros(len(pairs), np.float32)

    return compile_with_muon(FeatureMapTrainer(build_feature_map_network()), steps), build_batch


def build_classifier(steps):
    import keras

    from tfedge.palms.embedding.projection import project_scan
    from tffit.backend import should_jit_compile
    from tffit.optimizers import create_optimizer
    from tfpalm.simulation.scans import generate_subject_scans

    images = np.array(
        [[project_scan(scan, 224)[..., None] for scan in scans] for _, scans in generate_subject_scans(30, 2)]
    )

    def build_batch(batch_index, shard):
        subject_indices, scan_indices = np.random.default_rng(batch_index).integers(images.shape[:2], size=(32, 2)).T
        return images[subject_indices, scan_indices].astype(np.float32), subject_indices.astype(np.int32)

    model = keras.Sequential([tfpalm.MultiViewProjection(), tfpalm.TMBNet(224, len(images))])
    optimizer = create_optimizer("adamw", 4e-3, "cosine", steps)
    model.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=should_jit_compile(False))
    return model, build_batch


NETWORKS = {
    "voting": create_pose_builder("voting"),
    "lite": create_pose_builder("lite"),
    "paper": create_pose_builder("paper"),
    "detector": build_detector,
    "code": build_feature_map_trainer,
    "locator": build_locator,
    "tmbnet-224": build_classifier,
}


def benchmark_network(name, steps):
    """Train the network `name`, and return its table row. The first epoch includes compilation, and is not timed."""
    from tffit.batches import generate_batches

    model, build_batch = NETWORKS[name](steps * _EPOCHS)
    first_batch = build_batch(0, slice(None))
    targets = first_batch[1]
    batch_size = len(next(iter(targets.values())) if isinstance(targets, dict) else targets)

    def fit_epoch(source):
        start = time.perf_counter()
        history = model.fit(source, steps_per_epoch=steps, verbose=0, shuffle=False).history
        return history, steps * batch_size / (time.perf_counter() - start)

    batch_iterator = generate_batches(build_batch, itertools.count(), slice(None), None)
    histories, rates = zip(*(fit_epoch(batch for batch in batch_iterator) for _ in range(_EPOCHS)), strict=True)
    _, in_memory_rate = fit_epoch(first_batch for _ in itertools.count())
    batch_iterator.close()
    is_finite = all(np.isfinite(weight).all() for weight in model.get_weights())
    losses = [histories[epoch]["loss"][0] for epoch in (0, -1)]
    error_mm = histories[-1].get("error_mm", [None])[0]
    return [
        name,
        batch_size,
        float(np.median(rates[1:])),
        in_memory_rate,
        *losses,
        error_mm,
        "yes" if is_finite else "no",
    ]


if __name__ == "__main__":
    backend = load_keras()
    import keras

    keras.config.set_dtype_policy("mixed_float16")
    steps, rows = int(sys.argv[1]) if sys.argv[1:] else 400, []
    for name in sys.argv[2:] or NETWORKS:
        keras.utils.set_random_seed(0)
        rows.append(benchmark_network(name, steps))
        print(rows[-1], file=sys.stderr, flush=True)
    header = ["batch", "samples/s", "from memory", "first epoch's loss", "last's", "error, mm", "weights finite"]
    print_table([f"Keras on {backend}", *header], rows)
