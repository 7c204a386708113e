"""Commands that train, evaluate and export palm models."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tfedge.cli import options as o
from tfedge.cli.application import App
from tfedge.cli.printing import print_result, print_table
from tfedge.cli.test_vectors import write_test_vectors
from tfedge.errors import InputError
from tfedge.lazy_imports import load_training_libraries
from tfedge.palms.matching.thresholds import DEFAULT_FMR
from tfpalm.cli import gallery, recognition, serve
from tfpalm.cli.options import Cropped, Data, Fmr, Only, print_result_and_check_failures
from tfpalm.datasets import PalmDataSource

app = App("Palm recognition from scans, depth frames and photographs.")
app.add_typer(recognition.app)
app.add_typer(gallery.app)
app.add_typer(serve.app)


@app.register_command()
def train(
    data: Annotated[
        Path, typer.Argument(help="A directory with a subdirectory for each palm, or `simulated` for skin.")
    ],
    out: o.RunOut,
    model: Annotated[
        str | None, typer.Option(help="tmbnet (default), vgg16, resnet50, efficientnetb0, mobilenetv2, pointnet[2].")
    ] = None,
    size: Annotated[int | None, typer.Option(help="The image's edge length. Default: 120.")] = None,
    projection: Annotated[Literal["mvp", "basic"] | None, typer.Option(help="Default: mvp.")] = None,
    head: Annotated[Literal["code", "embedding", "softmax"] | None, typer.Option(help="Default: code.")] = None,
    protocol: Annotated[Literal["closed-set"] | None, typer.Option(help="The paper's random 4:1 splits.")] = None,
    splits: Annotated[int, typer.Option(min=1, help="Splits of the protocol.")] = 10,
    only: Only = None,
    cropped: Cropped = False,
    init: Annotated[str | None, typer.Option(help="Fine-tune a run, or `shipped`.")] = None,
    epochs: o.Epochs = None,
    changes: o.Overrides = None,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    seed: o.Seed = 0,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Train TMBNet or a baseline."""
    if protocol and init:
        raise InputError("the closed-set protocol trains from scratch, so it cannot be combined with --init")
    load_training_libraries()
    from tfpalm.training import runs
    from tfpalm.training.protocol import run_closed_set_protocol

    source = PalmDataSource(data, o.split_names(only), o.parse_camera(camera), depth_unit, cropped)
    config_overrides = o.parse_overrides(
        changes, model=model, size=size, projection=projection, head=head, epochs=epochs
    )
    if protocol:
        print_result_and_check_failures(
            run_closed_set_protocol(source, out, splits=splits, seed=seed, force=force, **config_overrides), as_json
        )
    else:
        run = runs.train(source, out, init=init, seed=seed, force=force, **config_overrides)
        print_result_and_check_failures({**run.build_summary(), **run.settings["data"]}, as_json)


@app.register_command()
def evaluate(
    model: Annotated[str, typer.Argument(help="A .tflite or .onnx file, `shipped`, or a run.")],
    data: Data,
    probe: Annotated[Path | None, typer.Option(help="A second directory, matched against the first.")] = None,
    only: Only = None,
    cropped: Cropped = False,
    report: Annotated[Path | None, typer.Option(help="A directory for the DET, CMC and score plots.")] = None,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    device: o.Device = "cpu",
    threads: o.Threads = 1,
    as_json: o.Json = False,
) -> None:
    """Measure rank-1, EER and the error rates at the model's threshold."""
    from tfpalm.evaluation import scoring

    source = PalmDataSource(data, o.split_names(only), o.parse_camera(camera), depth_unit, cropped)
    result = scoring.evaluate(model, source, probe=probe, report=report, threads=threads, device=device)
    print_result_and_check_failures(result, as_json)


@app.register_command()
def export(
    models: Annotated[
        list[str], typer.Argument(help="A run, a .keras file or `shipped`; or with --family, a run for each size.")
    ],
    out: Annotated[Path, typer.Option(help="The .tflite or .onnx file, or with --family a directory.")],
    data: Annotated[Path | None, typer.Option(help="The palms that a .keras file was trained on.")] = None,
    precision: o.Precision = None,
    qat: Annotated[bool, typer.Option("--qat", help="Fine-tune with quantization-aware training.")] = False,
    sparsity: Annotated[float, typer.Option(help="Fraction of the weights to prune.")] = 0.0,
    steps: Annotated[int, typer.Option(min=2, help="Batches of fine-tuning, for each of those two.")] = 300,
    family: Annotated[bool, typer.Option("--family", help="Export every run at every precision.")] = False,
    fmr: Fmr = DEFAULT_FMR,
    vectors: o.Vectors = None,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Write a model as one .tflite file or as ONNX, after checking it against the Keras model."""
    if len(models) > 1 and not family:
        raise InputError("several runs need --family")
    if family and (precision or vectors or data):
        raise InputError("--family writes several files, so it excludes --precision, --vectors or --data")
    load_training_libraries()
    from tfpalm import exporter

    options: dict[str, Any] = {"qat": qat, "sparsity": sparsity, "steps": steps, "fmr": fmr, "force": force}
    if family:
        columns = ("file", "bytes", "latency_ms", "rank1", "eer", "cosine_to_keras")
        print_table(exporter.export_family(models, out, **options), columns, as_json)
    else:
        print_result(exporter.export(models[0], out, data=data, precision=precision, **options), as_json)
        if vectors:
            write_test_vectors(out, vectors, force)


@app.register_command()
def project(
    scan: Annotated[Path, typer.Argument(help="A scan.")],
    out: Annotated[Path, typer.Option(help="The PNG to write.")],
    views: Annotated[int, typer.Option(min=0, max=120, help="Random views after the Basic Projection.")] = 5,
    size: Annotated[int, typer.Option(min=32, max=1024, help="Each projection's edge length.")] = 224,
    camera: o.CameraOption = None,
    depth_unit: o.DepthUnit = None,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Render the projections of a 3-D scan that are the network's input."""
    from tfpalm.projection_preview import draw_projections

    draw_projections(
        scan, out, views=views, size=size, camera=o.parse_camera(camera), depth_unit_mm=depth_unit, force=force
    )
    print_result({"file": str(out), "views": views}, as_json)


@app.register_command()
def simulate(
    out: Annotated[Path, typer.Option(help="The directory to write.")],
    people: Annotated[int, typer.Option(help="The number of subjects.")] = 114,
    scans: Annotated[int, typer.Option(help="Samples per subject.")] = 5,
    hand: Annotated[Literal["right", "left", "mixed"], typer.Option(help="The subjects' handedness.")] = "right",
    sizes: Annotated[
        tuple[float, float] | None, typer.Option(help="The minimum and maximum hand size, where an adult's is 1.")
    ] = None,
    photographs: Annotated[bool, typer.Option("--photographs", help="Photograph whole hands instead.")] = False,
    seed: o.Seed = 0,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Write samples of simulated subjects. Each seed gives different subjects."""
    from tfpalm.simulation import dataset_writer

    dataset_writer.simulate(out, people, scans, hand=hand, sizes=sizes, photographs=photographs, seed=seed, force=force)
    print_result({"folder": str(out), "people": people, "scans": people * scans, "simulated": True}, as_json)
