"""The `tfedge` command."""

from pathlib import Path
from typing import Annotated

import typer

from tfedge.cli import inspection
from tfedge.cli import options as o
from tfedge.cli.application import App
from tfedge.cli.printing import print_result
from tfedge.cli.test_vectors import write_test_vectors
from tfedge.shipped import SHIPPED

app = App("Inspect, benchmark and probe model files.")

Model = Annotated[str, typer.Argument(help="A .tflite or .onnx file, `shipped` for the hand model, or `shipped-palm`.")]


@app.register_command()
def inspect(model: Model, as_json: o.Json = False) -> None:
    """Show a file's inputs, outputs, ops, precision and metadata. --json includes the long entries."""
    print_result(inspection.inspect_model(model, summarize=not as_json), as_json)


@app.register_command()
def bench(
    model: Model,
    repeats: Annotated[int, typer.Option(min=1, help="Number of timed calls.")] = 200,
    device: o.Device = "cpu",
    threads: o.Threads = 1,
    as_json: o.Json = False,
) -> None:
    """Measure a model's latency on this device."""
    print_result(inspection.benchmark_model(model, threads=threads, device=device, repeats=repeats), as_json)


@app.register_command()
def vectors(
    model: Model, out: Annotated[Path, typer.Option(help="The output directory.")], force: o.Force = False
) -> None:
    """Write test vectors for each host-side step and each signature."""
    write_test_vectors(model, out, force)


@app.register_command()
def devices(model: Model = SHIPPED, as_json: o.Json = False) -> None:
    """Probe a model on this machine's runtimes and devices."""
    print_result(inspection.probe_devices(model), as_json)
