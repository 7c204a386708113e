"""Hand pose from depth: HandFoldingNet, its data sets and its training. Keras is imported on first use."""

from typing import TYPE_CHECKING

from tfedge.lazy_imports import create_lazy_getattr

_ON_TENSORFLOW = {
    "export": "exporter",
    "run_protocol": "training.protocols",
    "train": "training.pose",
    "train_detector": "training.detector",
}
_ON_ANY_BACKEND = {
    "BallQuery": "layers.ball_query",
    "CellFold": "layers.cell_fold",
    "GlobalFold": "layers.global_fold",
    "HandDetector": "models.hand_detector",
    "HandFoldingNet": "models.hand_folding_net",
    "LocalFold": "layers.local_fold",
    "SetAbstraction": "layers.set_abstraction",
    "feed_for": "training.batch_generators",
    "load_detector": "models.loading",
    "load_pose_model": "models.loading",
}
_WITHOUT_KERAS = {
    "HandDataSource": "data.datasets",
    "evaluate": "evaluation.scoring",
    "learn_gesture": "gesture_learning",
    "predict": "prediction",
    "simulate": "simulation.recording",
}
__all__ = [
    "BallQuery",
    "CellFold",
    "GlobalFold",
    "HandDataSource",
    "HandDetector",
    "HandFoldingNet",
    "LocalFold",
    "SetAbstraction",
    "evaluate",
    "export",
    "feed_for",
    "learn_gesture",
    "load_detector",
    "load_pose_model",
    "predict",
    "run_protocol",
    "simulate",
    "train",
    "train_detector",
]

# Type checkers and editors read the imports. `__getattr__` is hidden from them, so that they report a misspelled name.
if TYPE_CHECKING:
    from tfhand.data.datasets import HandDataSource
    from tfhand.evaluation.scoring import evaluate
    from tfhand.exporter import export
    from tfhand.gesture_learning import learn_gesture
    from tfhand.layers.ball_query import BallQuery
    from tfhand.layers.cell_fold import CellFold
    from tfhand.layers.global_fold import GlobalFold
    from tfhand.layers.local_fold import LocalFold
    from tfhand.layers.set_abstraction import SetAbstraction
    from tfhand.models.hand_detector import HandDetector
    from tfhand.models.hand_folding_net import HandFoldingNet
    from tfhand.models.loading import load_detector, load_pose_model
    from tfhand.prediction import predict
    from tfhand.simulation.recording import simulate
    from tfhand.training.batch_generators import feed_for
    from tfhand.training.detector import train_detector
    from tfhand.training.pose import train
    from tfhand.training.protocols import run_protocol
else:
    __getattr__ = create_lazy_getattr(
        __name__, on_tensorflow=_ON_TENSORFLOW, on_any_backend=_ON_ANY_BACKEND, without_keras=_WITHOUT_KERAS
    )
