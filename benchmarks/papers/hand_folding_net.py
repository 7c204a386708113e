"""HandFoldingNet's Tables 2 to 6: cost for every row, and accuracy where a data set is given."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import tfhand
from benchmarks.common.timing import build_untrained_hand_model, measure_interleaved_ms, print_table
from tfedge import HandTracker, read_depth
from tfedge.cli.options import split_names
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_CENTER_MM, SAMPLE_FRAME
from tfexport.cost import count_macs

# Each row's table numbers, its overrides, and the published ICVL error, parameters (M) and "FLOPs" (G).
ROWS = {
    "full network": ((2, 3, 4, 5, 6), {}, 5.95, 1.28, 1.10),
    "runs search": ((6,), {"search": "runs"}, None, None, None),
    "exact search": ((6,), {"search": "exact"}, None, None, None),
    "no local fold": ((3,), {"local_folds": 0}, 8.13, 0.38, 0.46),
    "1 local fold": ((3,), {"local_folds": 1}, 6.34, 0.78, 0.78),
    "3 local folds": ((3,), {"local_folds": 3}, 6.08, 1.78, 1.48),
    "no local feature": ((4,), {"local_features": False}, 7.90, 1.21, 1.04),
    "no spatial dependency": ((4,), {"spatial_dependency": False}, 6.35, 1.08, 0.91),
    "features from the input": ((5,), {"feature_level": 0}, 6.58, 1.21, 1.04),
    "features from level 2": ((5,), {"feature_level": 2}, 6.48, 1.34, 1.17),
}


def count_parameters(preset, overrides):
    model = tfhand.HandFoldingNet.from_preset(preset, "icvl", **overrides)
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def main(
    data: Annotated[Path | None, typer.Argument(help="A data set. Without one, only costs are measured.")] = None,
    table: Annotated[int | None, typer.Option(min=2, max=6, help="Default: all of them.")] = None,
    preset: str = "paper",
    protocol: Annotated[str | None, typer.Option(help="msra, icvl or nyu; else give --train and --test.")] = None,
    train: str = "",
    test: str = "",
    epochs: int | None = None,
    seed: int = 0,
    out: Annotated[Path, typer.Option(help="The output directory. Running again resumes.")] = Path("runs/hand-tables"),
):
    default_search = "exact search" if preset == "paper" else "runs search"
    rows = {name: row[1:] for name, row in ROWS.items() if table in (None, *row[0]) and name != default_search}
    if data:
        options, errors = {"seed": seed} | ({"epochs": epochs} if epochs else {}), []
        for name, (overrides, published, *_) in rows.items():
            run_directory = out / f"{protocol or 'custom'}-{preset}-{name.replace(' ', '-')}-{seed}"
            settings = {"preset": preset, **overrides, **options}
            if protocol:
                result = tfhand.run_protocol(protocol, tfhand.HandDataSource(data), run_directory, **settings)
            else:
                tfhand.train(tfhand.HandDataSource(data, split_names(train)), run_directory, **settings)
                result = tfhand.evaluate(run_directory, tfhand.HandDataSource(data, split_names(test)), crop="labels")
            errors.append([name, result["mean_error_mm"], published])
        print_table([f"`{preset}` on {data.name}", "mean error, mm", "published, on ICVL"], errors)
        return
    models = {name: build_untrained_hand_model(preset, "icvl", **overrides) for name, (overrides, *_) in rows.items()}
    frame = read_depth(SAMPLE_FRAME).astype("uint16"), SAMPLE_CENTER_MM, "right"
    times = measure_interleaved_ms(
        {name: partial(HandTracker(SAMPLE_CAMERA, m).estimate_pose_at, *frame) for name, m in models.items()}
    )
    costs = []
    for name, (overrides, _, published_parameters, published_macs) in rows.items():
        parameter_count, macs = count_parameters(preset, overrides), count_macs(models[name].run.content)
        costs.append([name, parameter_count / 1e6, published_parameters, macs / 1e9, published_macs, times[name]])
    print_table([f"`{preset}`, 16 joints", "parameters, M", "published", "MACs, G", "published", "int8, ms"], costs)


if __name__ == "__main__":
    typer.run(main)
