"""Training of the hand detector and the landmark network, on any Keras backend."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from tfedge.palms.acquisition.landmarks import (
    HAND_CLASSES,
    LANDMARK_COUNT,
    LOCATOR_INPUT_PIXELS,
    MIRRORED_LANDMARKS,
)
from tffit.batches import generate_batches, stack_examples
from tffit.pretraining import PretrainingSchedule, run_pretraining
from tfhand.layers.portable_ops import Tensor
from tfpalm.models.hand_locator import HandLocator
from tfpalm.simulation.locator_samples import LocatorSampleGenerator

# For each signature, the index of each of its points after a horizontal flip.
_MIRRORED_POINTS = {"find": [0, 1], "landmarks": MIRRORED_LANDMARKS}
_MIRRORED_CLASSES = [HAND_CLASSES.index({"right": "left", "left": "right"}.get(name, name)) for name in HAND_CLASSES]


class LocatorTrainer(keras.Model):
    """Trains both locators in one step, and augments their samples on the accelerator, which sees each many times.

    Its input maps each signature's name to a batch from `LocatorSampleGenerator`.

    Args:
        locators: The network of each signature. Default: both, with random weights.
        seed: The seed of the augmentation.
    """

    def __init__(self, locators: dict[str, HandLocator] | None = None, seed: int = 0) -> None:
        super().__init__(autocast=False)
        self.locators = locators or {"find": HandLocator(2), "landmarks": HandLocator(LANDMARK_COUNT)}
        self._seed_generator = keras.random.SeedGenerator(seed)
        self.built = True

    def call(self, batches: dict[str, Any], training: bool = False) -> dict[str, Any]:
        outputs = {}
        for name, locator in self.locators.items():
            views, labels = batches[name]
            views, labels = augment_batch(views, labels, _MIRRORED_POINTS[name], self._seed_generator)
            outputs[name] = {"labels": labels, "predictions": locator(views, training=training)}
        return outputs

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        return sum(
            locator.compute_loss(y=y_pred[name]["labels"], y_pred=y_pred[name]["predictions"])
            for name, locator in self.locators.items()
        )


def augment_batch(
    views: Tensor, labels: dict[str, Tensor], mirrored_points: list[int], seed: keras.random.SeedGenerator
) -> tuple[Tensor, dict[str, Tensor]]:
    """Randomly flip, scale and shift `views` together with their `labels`, and vary their tone and noise."""
    count, size = ops.shape(views)[0], LOCATOR_INPUT_PIXELS
    # One draw for the whole batch, since each compiles to a separate kernel.
    values = keras.random.uniform((8, count, 1, 1), -1, 1, "float32", seed)
    is_flipped = values[0] > 0
    zoom = 1 + 0.05 * values[1] + 0.025 * values[2] * np.array([1, -1], np.float32)
    zoom = ops.where(is_flipped, zoom * np.array([-1, 1], np.float32), zoom)
    shift = 0.05 * ops.concatenate([values[3], values[4]], axis=2)
    points = ops.where(is_flipped, ops.take(labels["points"], mirrored_points, axis=1), labels["points"])
    classes = ops.cast(labels["verdict"], "int32")
    labels = {
        "points": points * zoom + shift,
        "verdict": ops.where(is_flipped[:, 0, 0], ops.take(np.array(_MIRRORED_CLASSES, np.int32), classes), classes),
        "silhouette": _resample_images(labels["silhouette"], zoom, shift),
    }
    views = _resample_images(views, zoom, shift)
    # A faint overlay of another sample stands for shadows and reflections. 0 marks the outside of the image, and stays.
    overlay = ops.transpose(ops.roll(views, 1, axis=0), (0, 2, 1)) / 255 - 0.5
    toned = 255 * (ops.maximum(views, 0) / 255) ** ops.exp(0.25 * values[5]) * (1 + 0.2 * values[6] ** 3 * overlay)
    noise = keras.random.normal((count, size, size), dtype="float32", seed=seed) * (0.2 + 1.5 * values[7] ** 4)
    return ops.clip(ops.round(toned + noise), 0, 255) * ops.cast(views > 0, "float32"), labels


def _resample_images(images: Tensor, zoom: Tensor, shift: Tensor) -> Tensor:
    """Map the normalized coordinates of square `images` to `coordinates * zoom + shift`. Both are (B, 1, 2)."""
    size = images.shape[1]
    indices = ops.arange(size, dtype="float32")
    sources = (((2 * indices[:, None] + 1) / size - 1 - shift) / zoom + 1) * size / 2 - 0.5
    distances = ops.abs(ops.clip(sources, 0, size - 1)[..., None] - indices)
    # A cubic kernel, since linear interpolation would blur every sample.
    near, far = 1 + distances**2 * (1.5 * distances - 2.5), -0.5 * (distances - 1) * ops.relu(2 - distances) ** 2
    weights = ops.where(distances < 1, near, far)
    resampled = weights[:, :, 1] @ images @ ops.transpose(weights[:, :, 0], (0, 2, 1))
    return ops.clip(resampled, 0, ops.max(images, axis=(1, 2), keepdims=True))


def train_locators(
    trainer: LocatorTrainer, generator: LocatorSampleGenerator, path: Path, schedule: PretrainingSchedule
) -> None:
    """Train or resume `trainer` on the samples of `generator`, saving its weights at `path`."""

    def build_batch(batch_index: int, rows: slice) -> Any:
        rng = np.random.default_rng((schedule.seed, batch_index))
        batches = {
            name: stack_examples(
                [generator.generate_sample(rng, name == "landmarks") for _ in range(schedule.batch_size)]
            )
            for name in trainer.locators
        }
        return (batches,)

    def read_batches(first_index: int) -> Iterator[Any]:
        return generate_batches(build_batch, itertools.count(first_index), slice(None), schedule.worker_count)

    run_pretraining(trainer, read_batches, path, schedule)
