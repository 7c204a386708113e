"""The report directory of `evaluate --report`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfedge.io.reports import write_report_metrics
from tfpalm.evaluation.metrics import Evaluation, Scores


def write_report(directory: Path, result: Evaluation, scores: Scores) -> None:
    """Write metrics.json, det.png, cmc.png and scores.png to `directory`."""
    figures = {name: Figure((6, 4.5), layout="constrained") for name in ("det", "cmc", "scores")}
    write_report_metrics(directory, result, (f"{name}.png" for name in figures))
    det, cmc, histogram = (figure.subplots() for figure in figures.values())

    fmr, fnmr = scores.compute_rates(np.linspace(-1, 1, 2001))
    min_rates = 0.5 / len(scores.impostor), 0.5 / len(scores.genuine)
    det.loglog(np.maximum(fmr, min_rates[0]), np.maximum(fnmr, min_rates[1]))
    det.set(xlabel="false-match rate", ylabel="false-non-match rate")
    ranks = np.arange(1, min(result["palms"], 20) + 1)
    cmc.plot(ranks, np.mean(scores.ranks[:, None] < ranks, axis=0), marker=".")
    cmc.set(xlabel="rank", ylabel="identification rate", xticks=ranks[::2])
    for label, values in (("impostor", scores.impostor), ("genuine", scores.genuine)):
        histogram.stairs(*np.histogram(values, 100, (-0.5, 1.001), density=True), fill=True, alpha=0.6, label=label)
    histogram.set(xlabel="score", ylabel="density")
    if result["threshold"] is not None:
        histogram.axvline(result["threshold"], color="black", linestyle="--", label="threshold")
        det.plot(*np.maximum(scores.compute_rates(result["threshold"]), min_rates), "ko", label="threshold")
        det.legend()
    histogram.legend()

    for name, figure in figures.items():
        figure.axes[0].grid(alpha=0.3)
        figure.suptitle(f"{result['palms']} {'simulated ' * result['simulated']}palms")
        figure.savefig(directory / f"{name}.png", dpi=110)
