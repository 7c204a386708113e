"""Palm identity: Multi-View Projection, TMBNet and their training. Keras is imported on first use."""

from typing import TYPE_CHECKING

from tfedge.lazy_imports import create_lazy_getattr

_ON_TENSORFLOW = {"run_closed_set_protocol": "training.protocol", "export": "exporter", "train": "training.runs"}
_ON_ANY_BACKEND = {
    "MultiViewProjection": "layers.multi_view_projection",
    "TMBNet": "models.tmbnet",
    "ghost": "models.tmbnet",
    "lirb": "models.tmbnet",
    "load_network": "models.loading",
}
_WITHOUT_KERAS = {
    "PalmDataSource": "datasets",
    "evaluate": "evaluation.scoring",
    "load_palms": "datasets",
    "simulate": "simulation.dataset_writer",
}
__all__ = [
    "MultiViewProjection",
    "PalmDataSource",
    "TMBNet",
    "evaluate",
    "export",
    "ghost",
    "lirb",
    "load_network",
    "load_palms",
    "run_closed_set_protocol",
    "simulate",
    "train",
]

# Type checkers and editors read the imports. `__getattr__` is hidden from them, so that they report a misspelled name.
if TYPE_CHECKING:
    from tfpalm.datasets import PalmDataSource, load_palms
    from tfpalm.evaluation.scoring import evaluate
    from tfpalm.exporter import export
    from tfpalm.layers.multi_view_projection import MultiViewProjection
    from tfpalm.models.loading import load_network
    from tfpalm.models.tmbnet import TMBNet, ghost, lirb
    from tfpalm.simulation.dataset_writer import simulate
    from tfpalm.training.protocol import run_closed_set_protocol
    from tfpalm.training.runs import train
else:
    __getattr__ = create_lazy_getattr(
        __name__, on_tensorflow=_ON_TENSORFLOW, on_any_backend=_ON_ANY_BACKEND, without_keras=_WITHOUT_KERAS
    )
