"""Loading trained palm networks."""

from pathlib import Path

import keras

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfedge.shipped import resolve_model_path
from tffit.keras_files import load_keras_file
from tffit.run import NETWORK_FILE, Run
from tfpalm.models.hand_locator import HandLocator

SHIPPED_WEIGHTS = Path(__file__).parents[1] / "weights"


def load_network(source: Run | PathLike) -> keras.Model:
    """Load a trained palm network.

    Args:
        source: A finished run, a `.keras` file, or "shipped".

    Returns:
        The network from an image to a feature map, an embedding or class probabilities.

    Raises:
        InputError: If the run is unfinished or the file cannot be loaded.
    """
    if not isinstance(source, Run):
        path = resolve_model_path(source, SHIPPED_WEIGHTS / "code.keras")
        run = Run.find_for_path(path, "palm")
        return load_network(run) if run else load_keras_file(path)
    if not (source.directory / NETWORK_FILE).exists():
        raise InputError(
            f"{source.directory}: training has not finished; run the same training command again to resume"
        )
    return load_keras_file(source.directory / NETWORK_FILE)


def load_locator(signature: str) -> HandLocator:
    """Load the bundled network for `signature`, which is "find" or "landmarks"."""
    return load_keras_file(SHIPPED_WEIGHTS / f"{signature}.keras")
