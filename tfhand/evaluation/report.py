"""The directory that `evaluate --report` writes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfedge.hands.hand import Hand
from tfedge.hands.visualization import draw_overlay
from tfedge.io.reports import write_report_metrics
from tfhand.data.datasets import Recording
from tfhand.evaluation.metrics import Evaluation, compute_success_rate
from tfhand.evaluation.predictions import Predictions

_OVERLAY_COUNT = 12


def write_report(
    directory: Path, result: Evaluation, predictions: Predictions, recordings: Sequence[Recording]
) -> None:
    """Write metrics.json, predictions.txt, success_rate.png and, where there are images, overlays.png."""
    write_report_metrics(directory, result, ("predictions.txt", "success_rate.png", "overlays.png"))
    predictions.write(directory / "predictions.txt", recordings)
    errors = np.concatenate(predictions.compute_errors_mm(recordings))
    scored = np.flatnonzero(~np.isinf(errors).any(axis=1))
    _draw_curves(directory / "success_rate.png", errors[scored], result)
    ranked = scored[np.argsort(errors[scored].mean(axis=1))]
    selected_indices = ranked[np.unique(np.linspace(0, len(ranked) - 1, _OVERLAY_COUNT).astype(int))]
    _draw_overlays(directory / "overlays.png", selected_indices.tolist(), errors, predictions, recordings)


def _draw_curves(path: Path, errors: np.ndarray, result: Evaluation) -> None:
    figure = Figure((11, 4.5), layout="constrained")
    curves, bars = figure.subplots(1, 2)
    thresholds = np.linspace(0, 80, 161)
    curves.plot(
        thresholds, compute_success_rate(errors.mean(axis=1), thresholds), label="mean error under the threshold"
    )
    curves.plot(
        thresholds, compute_success_rate(errors.max(axis=1), thresholds), label="worst joint under the threshold"
    )
    curves.set(xlabel="threshold (mm)", ylabel="fraction of frames", xlim=(0, 80), ylim=(0, 1.01))
    curves.legend(loc="lower right")
    curves.grid(alpha=0.3)
    names = [name.replace("$", r"\$") for name in result["per_joint_mm"]]
    bars.barh(names, [value or 0 for value in result["per_joint_mm"].values()])
    bars.set(xlabel="mean error (mm)")
    bars.invert_yaxis()
    figure.suptitle(f"{result['frames']} {'simulated ' * result['simulated']}frames, crop: {result['crop']}")
    figure.savefig(path, dpi=110)


def _draw_overlays(
    path: Path,
    selected_indices: list[int],
    errors: np.ndarray,
    predictions: Predictions,
    recordings: Sequence[Recording],
) -> None:
    """Draw the frames at `selected_indices`, which range from the best to the worst, with labels as red dots."""
    all_frames = ((recording, frame) for recording in recordings for frame in recording.iter_frames())
    frames = {i: pair for i, pair in enumerate(all_frames) if i in selected_indices and pair[1].path.exists()}
    if not frames:
        return
    joints = np.concatenate(predictions.joints_mm)
    figure = Figure((14, 11), layout="constrained")
    for subplot_index, index in enumerate(i for i in selected_indices if i in frames):
        recording, frame = frames[index]
        camera, depth_mm, error = recording.camera, recording.load_depth(frame), errors[index].mean()
        hand = Hand(recording.handedness, np.nan, joints[index], camera.project(joints[index])[:, :2], joints[index, 0])
        labels = camera.project(frame.joints_mm)
        image = draw_overlay(depth_mm, [] if np.isnan(error) else [hand], predictions.skeleton, labels[:, :2])
        scale = image.width / depth_mm.shape[1]
        u, v, z = labels.mean(axis=0)
        half_size_px = 150 * camera.fx / z
        axes = figure.add_subplot(3, 4, subplot_index + 1)
        axes.imshow(
            image.crop(
                tuple(scale * np.array([u - half_size_px, v - half_size_px, u + half_size_px, v + half_size_px]))
            )
        )
        caption = "missed" if np.isnan(error) else f"{error:.1f} mm"
        axes.set_title(f"{recording.name}/{frame.path.name}: {caption}", fontsize=9, parse_math=False)
        axes.axis("off")
    figure.savefig(path, dpi=90)
