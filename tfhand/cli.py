"""The `tfhand` command."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from tfedge.cli import options
from tfedge.cli.application import BAD_INPUT, INTERRUPTED, App, stop_on_signals
from tfedge.cli.printing import print_error, print_result, print_row
from tfedge.cli.test_vectors import write_test_vectors
from tfedge.errors import InputError
from tfedge.hands.model import HandModel
from tfedge.hands.tracking.tracker import HandTracker
from tfedge.hands.visualization import format_caption
from tfedge.io.sources import find_sources, is_live
from tfedge.lazy_imports import load_training_libraries
from tfedge.shipped import SHIPPED
from tfhand import gesture_learning, prediction
from tfhand.data.datasets import HandDataSource
from tfhand.outputs import open_writers

app = App("Hand pose from depth cameras.")

Model = Annotated[str, typer.Option(help="A .tflite or .onnx file.")]
Topic = Annotated[str | None, typer.Option(help="A ROS bag's depth topic, if it has several.")]
Handedness = Annotated[Literal["auto", "right", "left"], typer.Option(help="Which hand the frames show.")]
Data = Annotated[Path, typer.Argument(help="A data set's directory.")]
TrainingData = Annotated[Path, typer.Argument(help="A data set's directory, or `simulated` for fresh simulated data.")]
Only = Annotated[str | None, typer.Option(help="Subjects, sequences or splits to use, such as P1,P4.")]
Valid = Annotated[Path | None, typer.Option(help="MSRA's list of valid frames, msra_valid.mat.")]
Preset = Annotated[
    Literal["lite", "voting", "paper"] | None, typer.Option(help="Default: voting; paper for protocols.")
]
Init = Annotated[str | None, typer.Option(help="Fine-tune a run, a .keras file or `shipped`.")]


@app.register_command()
def predict(
    inputs: Annotated[
        list[str], typer.Argument(help="realsense[:SERIAL], recordings, ROS bags, depth frames, clouds or directories.")
    ],
    model: Model = SHIPPED,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnit = None,
    topic: Topic = None,
    hand: Handedness = "auto",
    max_hands: Annotated[
        int | None, typer.Option(help="Track the nearest N hands, up to 8. Default: 2, or 1 with --hand.", metavar="N")
    ] = None,
    center: Annotated[
        str | None, typer.Option(help="U,V,Z of the middle finger's MCP joint, in place of the detector.")
    ] = None,
    gestures: Annotated[Path | None, typer.Option(help="Report the custom gestures of this file.")] = None,
    smooth: Annotated[bool, typer.Option(help="Smooth the joints, and fit a rigid skeleton to them.")] = True,
    fps: Annotated[float | None, typer.Option(help="The frame rate of loose frames, which have no times.")] = None,
    out: Annotated[Path | None, typer.Option(help="A .bvh animation or a .mcap of ROS 2 messages to write.")] = None,
    overlay: Annotated[Path | None, typer.Option(help="A .mp4, .gif, .webp or .rrd, or a directory.")] = None,
    csv: Annotated[Path | None, typer.Option(help="A CSV file to write, with a row for each hand.")] = None,
    view: Annotated[bool, typer.Option("--view", help="Show the cloud and the hands in 3-D, in Rerun.")] = False,
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="Change a tracking threshold, such as cutoff_hz=1.5.")
    ] = None,
    device: options.Device = "cpu",
    threads: options.Threads = 1,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Detect hands and estimate their joints."""
    try:
        center_mm = [float(value) for value in center.split(",")] if center else None
    except ValueError:
        raise InputError(f"--center: expected U,V,Z, got {center!r}") from None
    hand_model = HandModel.open(model, threads=max(1, threads // 2), device=device)
    thresholds = vars(hand_model.metadata.tracking.with_overrides(**options.parse_overrides(changes)))
    tracker = HandTracker(
        options.parse_camera(camera),
        hand_model,
        hand=hand,
        max_hands=max_hands,
        smooth=smooth,
        gestures=gestures,
        **thresholds,
    )
    input_errors: list[Exception] = []
    sources = find_sources(inputs, input_errors.append)
    for error in input_errors:
        print_error(error)
    if not sources:
        raise typer.Exit(BAD_INPUT)
    has_errors = bool(input_errors)
    results = prediction.predict(
        tracker, sources, center=center_mm, depth_unit_mm=depth_unit, topic=topic, fps=fps, threads=threads
    )
    outputs = open_writers(sources, tracker.skeleton, out=out, csv=csv, overlay=overlay, view=view, force=force)
    with stop_on_signals() as stop, outputs as write, closing(results):
        for result in results:
            if result.error:
                print_error(result.error)
                has_errors = True
            else:
                write(result)
                _print_prediction(result, "given" if center_mm else "detector", as_json)
            if stop.is_set():
                break
    # Ctrl-C is the normal way to stop a live camera, but leaves any other source incomplete.
    is_interrupted = stop.is_set() and not is_live(sources[-1])
    raise typer.Exit(BAD_INPUT if has_errors else INTERRUPTED if is_interrupted else 0)


def _print_prediction(result: prediction.Prediction, crop: str, as_json: bool) -> None:
    if as_json:
        print_row({**result.to_json(), "crop": crop}, as_json)
    else:
        hands = [f"{format_caption(h)} at ({', '.join(f'{value:.0f}' for value in h.center)}) mm" for h in result.hands]
        events = {"events": [f"{event.type} #{event.hand_id}" for event in result.events]} if result.events else {}
        print_row({"frame": result.frame.name, "hands": hands or "none", **events}, as_json)


@app.register_command("gesture")
def learn_gesture(
    name: Annotated[str, typer.Argument(help="The gesture's name.")],
    sources: Annotated[list[str], typer.Argument(help="Frames, recordings or a camera that show the pose.")],
    gestures: Annotated[Path, typer.Option(help="The gesture file to create or add to.")],
    replace: Annotated[bool, typer.Option("--replace", help="Discard the gesture's earlier examples.")] = False,
    model: Model = SHIPPED,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnit = None,
    topic: Topic = None,
    hand: Handedness = "auto",
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Learn a custom gesture from a few frames, for `predict --gestures`."""
    tracker = HandTracker(options.parse_camera(camera), model, hand=hand, depth_unit_mm=depth_unit, device=device)
    report = gesture_learning.learn_gesture(name, sources, gestures, tracker=tracker, topic=topic, replace=replace)
    print_result(report, as_json)


@app.register_command()
def train(
    data: TrainingData,
    out: options.RunOut,
    preset: Preset = None,
    search: Annotated[Literal["exact", "runs"] | None, typer.Option(help="The neighbour search method.")] = None,
    protocol: Annotated[Literal["msra", "icvl", "nyu"] | None, typer.Option(help="Run a paper's benchmark.")] = None,
    only: Only = None,
    init: Init = None,
    distill: Annotated[
        bool | None,
        typer.Option(help="Also train a narrower network, for faster tracking. Default: if --init has one."),
    ] = None,
    epochs: options.Epochs = None,
    validation: Annotated[float, typer.Option(help="Fraction of the data to hold out.")] = 0.1,
    changes: options.Overrides = None,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnit = None,
    valid: Valid = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train HandFoldingNet."""
    load_training_libraries()
    from tfhand.training import pose, protocols

    source = HandDataSource(data, options.split_names(only), options.parse_camera(camera), depth_unit, valid)
    settings = {
        "init": init,
        "seed": seed,
        "force": force,
        **options.parse_overrides(changes, search=search, epochs=epochs),
    }
    settings["distill"] = distill
    if protocol:
        print_result(protocols.run_protocol(protocol, source, out, preset=preset, **settings), as_json)
    else:
        print_result(pose.train(source, out, preset=preset, validation=validation, **settings).build_summary(), as_json)


@app.register_command("train-detector")
def train_detector(
    data: TrainingData,
    out: options.RunOut,
    only: Only = None,
    init: Init = None,
    epochs: Annotated[int, typer.Option(min=1, help="Epochs of 8,000 frames.")] = 40,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnit = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train a hand detector, for `export --detector`."""
    load_training_libraries()
    from tfhand.training import detector

    source = HandDataSource(data, options.split_names(only), options.parse_camera(camera), depth_unit)
    run = detector.train_detector(source, out, init=init, epochs=epochs, seed=seed, force=force)
    print_result(run.build_summary(), as_json)


@app.register_command()
def evaluate(
    model: Annotated[str, typer.Argument(help="A run, a model's file, a text file of predictions, or `shipped`.")],
    data: Data,
    only: Only = None,
    crop: Annotated[
        Literal["detector", "labels"] | None, typer.Option(help="The source of the hand's position.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="A directory for the curve, overlays and predictions.")] = None,
    camera: options.CameraOption = None,
    depth_unit: options.DepthUnit = None,
    valid: Valid = None,
    device: options.Device = "cpu",
    threads: options.Threads = 1,
    as_json: options.Json = False,
) -> None:
    """Measure joint errors against a data set's labels."""
    from tfhand.evaluation import scoring

    source = HandDataSource(data, options.split_names(only), options.parse_camera(camera), depth_unit, valid)
    print_result(scoring.evaluate(model, source, crop=crop, report=report, threads=threads, device=device), as_json)


@app.register_command()
def export(
    model: Annotated[str, typer.Argument(help="A training run, a .keras file, or `shipped`.")],
    out: Annotated[Path, typer.Option(help="The .tflite or .onnx file to write.")],
    data: Annotated[Path | None, typer.Option(help="Recordings to calibrate and check the file on.")] = None,
    precision: options.Precision = None,
    detector: Annotated[str, typer.Option(help="A run of train-detector, or `shipped`.")] = SHIPPED,
    vectors: options.Vectors = None,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write a model as one .tflite file or as ONNX, after checking it against the Keras model."""
    load_training_libraries()
    from tfhand import exporter

    print_result(exporter.export(model, out, data=data, precision=precision, detector=detector, force=force), as_json)
    if vectors:
        write_test_vectors(out, vectors, force)


@app.register_command()
def simulate(
    out: Annotated[Path, typer.Option(help="The directory to write.")],
    frames: Annotated[int, typer.Option(help="How many frames.")] = 1000,
    camera: options.CameraOption = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Write simulated depth frames with labels."""
    from tfhand.simulation import recording

    directory = recording.simulate(out, frames, camera=options.parse_camera(camera), seed=seed, force=force)
    print_result({"folder": str(directory), "frames": frames, "simulated": True}, as_json)
