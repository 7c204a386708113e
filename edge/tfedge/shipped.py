"""Paths of the bundled models, which the name "shipped" selects."""

import os
from pathlib import Path

SHIPPED = "shipped"
MODELS = Path(__file__).with_name("models")


def resolve_model_path(model: str | os.PathLike[str], bundled_path: Path) -> Path:
    """Return the path for `model`: `bundled_path` for "shipped", the palm model for "shipped-palm", or else `model`."""
    return {SHIPPED: bundled_path, f"{SHIPPED}-palm": get_bundled_model_path("palm")}.get(str(model), Path(model))


def is_shipped(model: object) -> bool:
    return str(model) in (SHIPPED, f"{SHIPPED}-palm")


def get_bundled_model_path(kind: str) -> Path:
    """Return the path of the bundled `.tflite` of `kind`, "hand" or "palm"."""
    return MODELS / f"{kind}.tflite"
