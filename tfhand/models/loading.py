"""Loading trained hand networks, including the bundled ones."""

from pathlib import Path
from typing import Any

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfedge.shipped import resolve_model_path
from tffit.keras_files import load_keras_file
from tffit.run import Run
from tfhand.models.hand_detector import HandDetector
from tfhand.models.hand_folding_net import HandFoldingNet

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights"


def load_pose_model(source: PathLike) -> HandFoldingNet:
    """Load a trained pose network.

    Args:
        source: A run directory, a `.keras` file, or "shipped".

    Returns:
        The model, without its optimizer.

    Raises:
        InputError: If `source` does not contain a trained `HandFoldingNet`.
    """
    return _load_model(source, "hand", HandFoldingNet)


def load_detector(source: PathLike) -> HandDetector:
    """Load a trained hand detector.

    Args:
        source: A run directory, a `.keras` file, or "shipped".

    Returns:
        The model, without its optimizer.

    Raises:
        InputError: If `source` does not contain a trained `HandDetector`.
    """
    return _load_model(source, "detector", HandDetector)


def _load_model(source: PathLike, kind: str, expected_class: type) -> Any:
    path = resolve_model_path(source, SHIPPED_WEIGHTS / f"{kind}.keras")
    if path.is_dir():
        path = Run.open(path, kind).get_trained_model_path()
    model = load_keras_file(path)
    if not isinstance(model, expected_class):
        raise InputError(f"{path}: expected a {expected_class.__name__}, got a {type(model).__name__}")
    return model
