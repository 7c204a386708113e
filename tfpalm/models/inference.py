"""Encoding palms with a Keras network, as feature maps or as global embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import keras
import numpy as np

from tfedge.palms.acquisition.reader import Capture
from tfedge.palms.encoder import PalmEncoder, load_bundled_acquirer
from tfedge.palms.matching.block_matcher import normalize_features
from tfedge.palms.metadata import PalmMetadata
from tfhand.layers.portable_ops import Tensor
from tfpalm.datasets import prepare_embedding_input
from tfpalm.models.feature_map import compute_feature_map
from tfpalm.models.networks import build_embedding_model
from tfpalm.settings import PalmConfig

_BATCH_SIZE = 64


class InferencePipeline(ABC):
    """The steps from a capture to its features. `select_inference_pipeline` chooses the subclass."""

    def __init__(self, settings: PalmConfig) -> None:
        self.settings = settings

    @abstractmethod
    def build_input_fn(self, metadata: PalmMetadata, cropped: bool) -> Callable[[Capture], np.ndarray]:
        """Return the function from a capture to a network input. `cropped` says that images are palm crops."""

    @abstractmethod
    def _build_feature_fn(self, network: keras.Model) -> Callable[[np.ndarray], Tensor]:
        """Return the function from a batch of inputs to its features, before their normalization."""

    def encode_inputs(self, network: keras.Model, inputs: np.ndarray) -> np.ndarray:
        """Return the features (N, cells, cells, channels) of `inputs`, in the format of `encode_images`."""
        compute_features = self._build_feature_fn(network)
        batches = (inputs[i : i + _BATCH_SIZE].astype(np.float32) for i in range(0, len(inputs), _BATCH_SIZE))
        return normalize_features(
            np.concatenate([keras.ops.convert_to_numpy(compute_features(batch)) for batch in batches])
        )


class FeatureMapInference(InferencePipeline):
    """The steps for `head="code"`."""

    def build_input_fn(self, metadata: PalmMetadata, cropped: bool) -> Callable[[Capture], np.ndarray]:
        encoder = PalmEncoder(load_bundled_acquirer().run, metadata, cropped=cropped)
        return lambda capture: encoder.acquire(capture).image[..., None]

    def _build_feature_fn(self, network: keras.Model) -> Callable[[np.ndarray], Tensor]:
        return lambda batch: compute_feature_map(network, batch, self.settings.size)


class EmbeddingInference(InferencePipeline):
    """The steps for `head="embedding"` and `head="softmax"`."""

    def build_input_fn(self, metadata: PalmMetadata, cropped: bool) -> Callable[[Capture], np.ndarray]:
        return partial(prepare_embedding_input, self.settings)

    def _build_feature_fn(self, network: keras.Model) -> Callable[[np.ndarray], Tensor]:
        model = build_embedding_model(network)
        return lambda batch: model(batch)[:, None, None]


def select_inference_pipeline(settings: PalmConfig) -> InferencePipeline:
    """Return the pipeline for `settings.head`."""
    return FeatureMapInference(settings) if settings.head == "code" else EmbeddingInference(settings)
