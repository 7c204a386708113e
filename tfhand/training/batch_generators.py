"""Indexed batches for the pose network, from recordings or from the simulator."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tfedge.errors import InputError
from tfedge.hands.hand import HANDEDNESS_SIGNS
from tfedge.hands.roi import HandRoi
from tfedge.hands.skeleton import SKELETONS, Skeleton
from tfedge.io.files import PathLike
from tffit.batches import generate_batches, stack_examples
from tfhand.data.cache import CropCache
from tfhand.data.datasets import HandDataSource, Recording
from tfhand.models.hand_folding_net import HandFoldingNet
from tfhand.models.point_pipeline import SECOND_PASS_MARGIN_MM
from tfhand.settings import ModelConfig, TrainingConfig, apply_overrides, get_fine_tuning_configs
from tfhand.simulation.examples import Example, generate_hand_crop, generate_negative_crop
from tfhand.simulation.roi_jitter import RoiJitter
from tfhand.simulation.scenes import SceneSampler

_SIMULATOR_SKELETON = SKELETONS["mediapipe"]
_MIN_SUBJECTS_FOR_SPLIT = 5
_MAX_VALIDATION_FRAMES, _EXPORT_EXAMPLES = 2048, 192
# The fractions of a batch that train the confidence head: crops without a hand, and hands with inverted handedness.
_NEGATIVE_FRACTION, _WRONG_HANDEDNESS_FRACTION = 0.23, 0.13


class BatchGenerator:
    """Batches of `(inputs, joints_mm)`. A subclass supplies the hands; this class adds negatives and crop bounds."""

    steps: int
    validation_size: int
    description: dict[str, Any]

    def __init__(
        self, architecture: ModelConfig, training_config: TrainingConfig, seed: int, skeleton: Skeleton
    ) -> None:
        self.architecture, self.training_config, self.seed, self.skeleton = (
            architecture,
            training_config,
            seed,
            skeleton,
        )
        self.roi_jitter = RoiJitter(
            architecture.window,
            training_config.center_jitter_mm,
            architecture.encoder_settings.requires_upright_roi(skeleton),
        )
        self._common_joints, self._simulated_fraction = _SIMULATOR_SKELETON.find_common_joints(skeleton), 1.0

    def get_training_example(self, sampler: SceneSampler, position: int) -> Example:
        """Return the training example at `position` in the infinite stream."""
        raise NotImplementedError

    def get_validation_example(self, index: int) -> Example:
        raise NotImplementedError

    def build_batch(self, batch_index: int, rows: slice = slice(None)) -> Any:
        size = self.training_config.batch_size
        positions = range(batch_index * size, (batch_index + 1) * size)[rows]
        scene_count = round(len(positions) * min(self._simulated_fraction + 2 * _NEGATIVE_FRACTION, 1) * 4) // 3
        sampler = SceneSampler(np.random.default_rng((self.seed, positions[0])), batch_size=max(scene_count, 1))
        return stack_examples([self._build_example(sampler, position) for position in positions])

    def batches(self, workers: int | None = None) -> Iterator[Any]:
        """Generate training batches indefinitely, for a custom `model.fit`. One epoch is `steps` batches.

        Args:
            workers: The number of worker processes. None uses every core, and 1 uses the calling thread.

        Returns:
            An iterator of `(inputs, joints_mm)`.
        """
        return generate_batches(self.build_batch, itertools.count(), slice(None), workers)

    @property
    def validation_steps(self) -> int:
        return self.validation_size // min(self.training_config.batch_size, max(self.validation_size, 1))

    def build_validation_batch(self, batch_index: int, rows: slice = slice(None)) -> Any:
        size = min(self.training_config.batch_size, self.validation_size)
        return stack_examples([self.get_validation_example(batch_index * size + i) for i in range(size)[rows]])

    def build_export_examples(self) -> dict[str, np.ndarray]:
        """Return training examples for calibration and, as `check_*`, examples for validation, held out if possible."""
        sampler = SceneSampler(np.random.default_rng((self.seed, 0, 3)))
        training_examples = [self.get_training_example(sampler, position) for position in range(2 * _EXPORT_EXAMPLES)]
        indices = np.unique(np.linspace(0, self.validation_size - 1, _EXPORT_EXAMPLES).astype(int))
        held_out = (
            [self.get_validation_example(i) for i in indices]
            if self.validation_size
            else training_examples[_EXPORT_EXAMPLES:]
        )
        examples: dict[str, np.ndarray] = {}
        for prefix, (inputs, joints_mm) in (
            ("", stack_examples(training_examples[:_EXPORT_EXAMPLES])),
            ("check_", stack_examples(held_out)),
        ):
            examples |= {prefix + name: values for name, values in {**inputs, "joints": joints_mm}.items()}
        return examples

    def _generate_simulated_example(self, sampler: SceneSampler) -> Example:
        inputs, simulated = generate_hand_crop(sampler, self.roi_jitter)
        simulator_indices, model_indices = self._common_joints
        joints = np.full((len(self.skeleton), 3), np.nan, np.float32)
        joints[model_indices] = simulated[simulator_indices]
        return {**inputs, "side": np.ones(1)}, joints

    def _build_example(self, sampler: SceneSampler, position: int) -> Example:
        rng = sampler.rng
        draw = rng.random() if self.architecture.verdict_width else 1.0
        if draw < _NEGATIVE_FRACTION:
            inputs = {**generate_negative_crop(sampler, self.architecture.window), "side": rng.choice([-1.0, 1.0], 1)}
            joints, presence_label = np.zeros((len(self.skeleton), 3)), 0.0
        else:
            is_simulated = rng.random() < self._simulated_fraction
            inputs, joints = (
                self._generate_simulated_example(sampler)
                if is_simulated
                else self.get_training_example(sampler, position)
            )
            presence_label = -1.0 if draw < _NEGATIVE_FRACTION + _WRONG_HANDEDNESS_FRACTION else 1.0
            inputs["side"] = inputs["side"] * presence_label
        if self.architecture.passes == 2:
            margin = (
                SECOND_PASS_MARGIN_MM + rng.normal(0, 5, 6)
                if presence_label and rng.random() < 0.6
                else np.full(6, 1e4)
            )
            inputs["bounds"] = np.concatenate([joints.min(axis=0) - margin[:3], joints.max(axis=0) + margin[3:]])
        return {**inputs, "truth": np.array([presence_label])}, joints


class SimulatedBatchGenerator(BatchGenerator):
    """New simulated hands in every batch. Joints of `skeleton` that the simulator lacks are NaN."""

    steps, validation_size = 500, 256

    def __init__(
        self,
        architecture: ModelConfig,
        training_config: TrainingConfig,
        seed: int,
        skeleton: Skeleton = _SIMULATOR_SKELETON,
    ) -> None:
        super().__init__(architecture, training_config, seed, skeleton)
        self.description = {"layout": "simulated", "simulated": True}
        sampler = SceneSampler(np.random.default_rng((seed, 0, 1)))
        self._held_out = [self.get_training_example(sampler, 0) for _ in range(self.validation_size)]

    def get_training_example(self, sampler: SceneSampler, position: int) -> Example:
        return self._generate_simulated_example(sampler)

    def get_validation_example(self, index: int) -> Example:
        return self._held_out[index]


class RecordedBatchGenerator(BatchGenerator):
    """Shuffled crops from the on-disk cache, each resampled around a jittered center.

    The fraction `validation` is held out: whole subjects if there are at least five, or else the end of each recording,
    since adjacent frames are nearly identical.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        architecture: ModelConfig,
        training_config: TrainingConfig,
        seed: int,
        validation: float,
    ) -> None:
        super().__init__(architecture, training_config, seed, recordings[0].skeleton)
        if not 0 <= validation < 1:
            raise InputError(f"validation: expected a fraction in [0, 1), got {validation}")
        window, max_scale = architecture.window, 1 + training_config.size_jitter
        half_size_mm = window.size_mm / 2 * max_scale * architecture.encoder_settings.crop_radius_factor
        radius_mm = half_size_mm + 3 * training_config.center_jitter_mm
        self.caches = [CropCache(r, radius_mm, window.size_mm / window.pixels / max_scale) for r in recordings]
        self._simulated_fraction = training_config.simulated_share if _is_supported_by_simulator(self.skeleton) else 0.0
        lengths = np.array([len(cache) for cache in self.caches])
        subjects = list(dict.fromkeys(recording.subject for recording in recordings))
        held_out_counts = (lengths * validation).astype(int)
        if validation and len(subjects) >= _MIN_SUBJECTS_FOR_SPLIT:
            training_subjects = subjects[: max(1, len(subjects) - max(1, round(validation * len(subjects))))]
            held_out_counts = lengths * [recording.subject not in training_subjects for recording in recordings]
        self._training_counts = lengths - held_out_counts
        self._train_ends, self._held_out_ends = np.cumsum(self._training_counts), np.cumsum(held_out_counts)
        self.steps = max(1, int(self._train_ends[-1]) // training_config.batch_size)
        self.validation_size = min(int(held_out_counts.sum()), _MAX_VALIDATION_FRAMES)
        self._get_permutation = lru_cache(2)(
            lambda epoch: np.random.default_rng((seed, epoch, 2)).permutation(self._train_ends[-1])
        )
        self.description = {
            "layout": recordings[0].layout,
            "subjects": subjects,
            "frames": int(self._train_ends[-1]),
            "simulated": all(recording.simulated for recording in recordings),
            "fingerprint": [cache.fingerprint[:12] for cache in self.caches],
        }

    def get_training_example(self, sampler: SceneSampler, position: int) -> Example:
        epoch, offset = divmod(position, int(self._train_ends[-1]))
        return self._crop_example(*_locate_index(self._train_ends, self._get_permutation(epoch)[offset]), sampler.rng)

    def get_validation_example(self, index: int) -> Example:
        recording_index, offset = _locate_index(
            self._held_out_ends, index * self._held_out_ends[-1] // self.validation_size
        )
        return self._crop_example(recording_index, self._training_counts[recording_index] + offset, None)

    def _crop_example(self, recording_index: int, index: int, rng: np.random.Generator | None) -> Example:
        depth_mm, camera, center, joints = self.caches[recording_index][index]
        roi_jitter = self.roi_jitter
        roi = HandRoi(center)
        if roi_jitter.upright:
            ordered = joints[self.skeleton.mediapipe_order]
            roi = roi_jitter.sample_roi(rng, center, ordered) if rng else HandRoi.from_joints(ordered)
        elif rng:
            # Scaling the depth of the same pixels simulates another hand size, which must still fit the window.
            max_scale = roi_jitter.window.size_mm / 2 / np.linalg.norm(joints - center, axis=1).max()
            scale = min((1 + self.training_config.size_jitter) ** rng.uniform(-1, 1), max(1.0, max_scale))
            roi = HandRoi(
                center + rng.normal(0, self.training_config.center_jitter_mm * rng.uniform(0, 1.5), 3), scale=1 / scale
            )
        handedness = np.array([HANDEDNESS_SIGNS[self.caches[recording_index].recording.handedness]])
        return {**roi_jitter.window.sample_roi(depth_mm, camera, roi), "side": handedness}, roi.to_local(joints)


def feed_for(
    model: HandFoldingNet, data: HandDataSource | PathLike, *, seed: int = 0, **overrides: Any
) -> BatchGenerator:
    """Create the batch generator that `tfhand train` would use for `model`, with no validation split.

    Args:
        model: The model to train.
        data: Labeled recordings, or "simulated".
        seed: The random seed.
        **overrides: Fields of `TrainingConfig`, such as `batch_size` or `simulated_share`.

    Returns:
        A generator with `batches()` and `steps`.

    Raises:
        InputError: If an override is invalid, or `data` does not have the model's skeleton.

    Example:
        >>> feed = feed_for(model, "recordings")
        >>> model.fit(feed.batches(), steps_per_epoch=feed.steps, epochs=30)
    """
    source = HandDataSource.from_argument(data)
    _, training_config = apply_overrides(*get_fine_tuning_configs(model.architecture), **overrides)
    if source.is_simulator:
        if not _is_supported_by_simulator(model.skeleton):
            raise InputError("the simulator has only MediaPipe's joints, and this model has others")
        return SimulatedBatchGenerator(model.architecture, training_config, seed, model.skeleton)
    recordings = source.find_recordings("train")
    if recordings[0].skeleton.names != model.skeleton.names:
        raise InputError(f"{source.directory}: its skeleton is not the model's")
    return RecordedBatchGenerator(recordings, model.architecture, training_config, seed, validation=0)


def _is_supported_by_simulator(skeleton: Skeleton) -> bool:
    return set(skeleton.names) <= set(_SIMULATOR_SKELETON.names)


def _locate_index(ends: np.ndarray, index: int) -> tuple[int, int]:
    """Return which of the consecutive ranges with these `ends` contains `index`, and the offset within it."""
    recording_index = int(ends.searchsorted(index, side="right"))
    return recording_index, int(index - (ends[recording_index - 1] if recording_index else 0))
