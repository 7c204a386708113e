"""Hard negative mining: simulated crops without a hand that the pose network classified as one."""

from collections import deque
from typing import Any

import numpy as np

from tffit.batches import stack_examples
from tfhand.models.hand_folding_net import HandFoldingNet

_MIN_PRESENCE = 0.3
_MAX_POOL_SIZE, _MAX_CANDIDATE_COUNT = 60_000, 16_384
_BATCH_FRACTION = 0.07


class HardNegativeMiner:
    """Collects the negatives of passing batches, keeps the model's false detections, and mixes those into batches.

    One thread may call `mix_into_batch` while another calls `mine_candidates`.
    """

    def __init__(self, model: HandFoldingNet, batch_size: int, seed: int = 0) -> None:
        self._model, self._batch_size, self._rng = model, batch_size, np.random.default_rng(seed)
        self._candidates: deque[dict[str, np.ndarray]] = deque(maxlen=_MAX_CANDIDATE_COUNT)
        self._pool: deque[dict[str, np.ndarray]] = deque(maxlen=_MAX_POOL_SIZE)

    def mix_into_batch(self, batch: Any) -> Any:
        """Record the negatives of `batch` as candidates, then overwrite its last rows with mined negatives."""
        inputs, joints_mm = batch
        for row in np.flatnonzero(inputs["truth"][:, 0] == 0).tolist():
            self._candidates.append({name: values[row].copy() for name, values in inputs.items()})
        # A small pool would be memorized, so its fraction of a batch grows with its size.
        count = min(int(_BATCH_FRACTION * len(joints_mm)), len(self._pool) // 100)
        for row in range(-count, 0):
            for name, value in self._pool[self._rng.integers(len(self._pool))].items():
                inputs[name][row] = value
            inputs["side"][row], joints_mm[row] = self._rng.choice([-1, 1]), 0
        return batch

    def mine_candidates(self) -> float:
        """Move the candidates that the model classifies as hands to the pool, and return their fraction."""
        is_false_detection: list[bool] = []
        for _ in range(len(self._candidates) // self._batch_size):
            windows = [self._candidates.popleft() for _ in range(self._batch_size)]
            is_hard = self._model.predict_on_batch(stack_examples(windows))["presence"][:, 0] > _MIN_PRESENCE
            self._pool.extend(windows[row] for row in np.flatnonzero(is_hard))
            is_false_detection.extend(is_hard)
        return float(np.mean(is_false_detection)) if is_false_detection else 0.0
