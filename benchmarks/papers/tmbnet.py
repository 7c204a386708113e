"""TMBNet's Tables 1 and 3 to 5 and its Eq. 4: cost for every row, and accuracy where a data set is given."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import tfpalm
from benchmarks.common.timing import convert_network, create_inference_job, measure_interleaved_ms, print_table
from tfedge.cli.options import split_names
from tfedge.lazy_imports import load_training_libraries
from tfedge.palms.matching.block_matcher import normalize_features
from tfexport.cost import count_macs
from tfpalm.datasets import PalmDataset
from tfpalm.evaluation.metrics import Scores
from tfpalm.settings import PalmConfig

# Published accuracy in percent on the PolyU contact-free set, with Basic Projection and with MVP, and "MFLOPs".
ROWS = {
    "tmbnet-120": (None, 93.47, 26),
    "tmbnet-160": (None, 94.28, 48),
    "tmbnet-224": (61.4, 95.61, 95),
    "mobilenetv2-224": (64.89, 97.95, 290),
    "efficientnetb0-224": (57.27, 97.66, 372),
    "resnet50-224": (72.61, 98.53, 3608),
    "vgg16-224": (74.85, 98.82, 15_670),
    "pointnet": (92.90, None, 440),
    "pointnet2": (93.26, None, 1680),
}


def parse_row_settings(row):
    model, _, size = row.partition("-")
    return {"model": model, "size": int(size or 120)}


def report_accuracy(data, rows, splits, projections, output_directory, **overrides):
    results = []
    for row in rows:
        for projection in projections:
            options = {**parse_row_settings(row), "projection": projection, **overrides}
            result = tfpalm.run_closed_set_protocol(
                data, output_directory / f"{row}-{projection}", splits=splits, **options
            )
            percents = [100 * result[key] for key in ("mean", "min", "max")]
            results.append([row, projection, splits, *percents, ROWS[row][projection == "mvp"]])
    name = f"{'simulated ' * result['simulated']}scans of {result['palms']} palms"
    print_table([name, "projection", "splits", "mean, %", "min", "max", "published, on PolyU"], results)
    palms = PalmDataset.load_for_training(data, PalmConfig(head="softmax"))
    images = palms.inputs.reshape(len(palms.inputs), 1, 1, -1).astype(np.float32)
    scores = Scores.from_features(normalize_features(images - images.mean(axis=0)), palms.labels)
    rank1 = scores.compute_summary()["rank1"]
    print(f"Leave-one-out nearest-neighbor accuracy on the aligned images: {rank1:.1%}")


def report_costs(rows):
    import keras

    from tfpalm.models.networks import build_network
    from tfpalm.models.tmbnet import apply_inverted_residual, lirb

    models = {
        row: build_network(PalmConfig(**parse_row_settings(row), head="softmax"), 114, channels=3) for row in rows
    }
    for channels in (32, 256):
        for block in (lirb, apply_inverted_residual):
            x = keras.Input((14, 14, channels))
            models[f"`{block.__name__}`, {channels} channels, 14x14"] = keras.Model(x, block(x, channels))
    files = {name: convert_network(model) for name, model in models.items()}
    times = measure_interleaved_ms({name: create_inference_job(content) for name, content in files.items()}, 5)
    results = [
        [name, model.count_params() / 1e6, count_macs(files[name]) / 1e6, ROWS.get(name, [None])[-1], times[name]]
        for name, model in models.items()
    ]
    print_table(["3 channels, 114 classes", "parameters, M", "MACs, M", "published", "float32, ms"], results)


def main(
    data: Annotated[Path | None, typer.Argument(help="A palm data set. Without one, costs are measured.")] = None,
    rows: Annotated[str, typer.Option(help="Default: all of them.")] = ",".join(ROWS),
    projections: str = "basic,mvp",
    splits: int = 10,
    epochs: int | None = None,
    learning_rate: float | None = None,
    out: Annotated[Path, typer.Option(help="The output directory. Running again resumes.")] = Path("runs/palm-tables"),
):
    load_training_libraries()
    if data:
        report_accuracy(
            data, split_names(rows), splits, split_names(projections), out, epochs=epochs, learning_rate=learning_rate
        )
    else:
        report_costs(split_names(rows))


if __name__ == "__main__":
    typer.run(main)
