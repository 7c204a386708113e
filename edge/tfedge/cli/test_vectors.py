"""Test vectors for porting a model: each host-side step and each signature."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from tfedge.cli.inspection import open_model
from tfedge.cli.sample_steps import build_sample_steps
from tfedge.io.files import PathLike, check_directory_name, check_overwrite


def write_test_vectors(model: PathLike, output_directory: PathLike, force: bool = False) -> Path:
    """Write each step's inputs and outputs as raw little-endian arrays, indexed in `vectors.json`.

    The inputs are simulated, so the vectors contain no biometric data.

    Args:
        model: A `.tflite` or `.onnx` path, "shipped" or "shipped-palm".
        output_directory: The directory to write.
        force: Write into a non-empty directory.

    Returns:
        The output directory.

    Raises:
        InputError: If `model` is invalid, or `output_directory` is not empty and `force` is false.
    """
    directory = Path(output_directory)
    check_directory_name(directory)
    check_overwrite(directory, force)
    steps = build_sample_steps(*open_model(model))
    directory.mkdir(parents=True, exist_ok=True)
    index: dict[str, Any] = {}
    for step, inputs_and_outputs in steps.items():
        for direction, arrays in zip(("inputs", "outputs"), inputs_and_outputs, strict=True):
            for name, values in arrays.items():
                array, file = np.asarray(values), f"{step}.{direction}.{name}.bin"
                array = array.astype("<f4") if array.dtype.kind == "f" else array
                (directory / file).write_bytes(array.tobytes())
                entry = {"file": file, "dtype": array.dtype.name, "shape": array.shape}
                index.setdefault(step, {}).setdefault(direction, {})[name] = entry
    (directory / "vectors.json").write_text(json.dumps(index, indent=1))
    return directory
