"""Training the hand detector."""

from typing import Any

import keras
import numpy as np

from tfedge.hands.hand import HANDEDNESS_SIGNS
from tfedge.hands.roi import downsample_frame
from tfedge.io.files import PathLike
from tffit.batches import stack_examples
from tffit.fit import enter_training_scope, fit_model
from tffit.optimizers import create_optimizer
from tffit.run import Run
from tfhand.data.cache import compute_fingerprint
from tfhand.data.datasets import HandDataSource
from tfhand.models.hand_detector import DETECTOR_OPTIONS, HandDetector
from tfhand.models.loading import load_detector
from tfhand.simulation.examples import Example, generate_detector_example
from tfhand.simulation.scenes import SceneSampler

_BATCH_SIZE, _STEPS = 32, 250


def train_detector(
    data: HandDataSource | PathLike,
    out: PathLike,
    *,
    init: PathLike | None = None,
    epochs: int = 40,
    steps: int = _STEPS,
    seed: int = 0,
    force: bool = False,
) -> Run:
    """Train the hand detector, or resume the run in `out`.

    Args:
        data: "simulated", or labeled recordings. Recordings fill half of each batch, and simulation supplies what they
            rarely contain: left hands, two hands and no hand.
        out: The run directory.
        init: A run directory, a `.keras` file or "shipped" to fine-tune.
        epochs: The epoch count.
        steps: Batches per epoch.
        seed: The random seed.
        force: Whether to replace an existing run in `out`.

    Returns:
        The finished run.

    Raises:
        InputError: If `data` is invalid, `out` contains a different run, or training diverges.
    """
    source = HandDataSource.from_argument(data)
    recordings = [] if source.is_simulator else source.find_recordings("train")
    frames = [
        (recording, frame) for recording in recordings for frame in recording.iter_frames() if frame.path.exists()
    ]

    def sample_recorded_example(rng: np.random.Generator) -> Example:
        recording, frame = frames[rng.integers(len(frames))]
        depth_mm, camera = recording.load_depth(frame), recording.camera
        labels = np.zeros((2, 4))
        labels[0] = *(recording.skeleton.center_weights @ frame.joints_mm), HANDEDNESS_SIGNS[recording.handedness]
        if rng.random() < 0.5:
            depth_mm, camera = depth_mm[:, ::-1], camera.flip_horizontally(depth_mm.shape[1])
            labels *= (-1, 1, 1, -1)
        return downsample_frame(depth_mm, camera), labels

    def build_batch(batch_index: int, row_slice: slice) -> Any:
        rows = range(_BATCH_SIZE)[row_slice]
        sampler = SceneSampler(np.random.default_rng((seed, batch_index, rows[0])), batch_size=len(rows) * 3 // 2)
        return stack_examples(
            [
                sample_recorded_example(sampler.rng)
                if frames and 2 * i < _BATCH_SIZE
                else generate_detector_example(sampler)
                for i in rows
            ]
        )

    run_config = {
        "data": [compute_fingerprint(r)[:12] for r in recordings],
        "epochs": epochs,
        "steps": steps,
        "seed": seed,
    }
    with enter_training_scope(seed, convolutional=True):
        model: keras.Model = load_detector(init) if init else HandDetector(**DETECTOR_OPTIONS)
        run = Run.start(out, {"kind": "detector", **run_config, "init": init and str(init)}, force)
        model.compile(create_optimizer("muon", 1e-3 if init else 5e-3, "cosine", epochs * steps), jit_compile=False)
        fit_model(run, model, build_batch, _BATCH_SIZE, steps, epochs)
    return run
