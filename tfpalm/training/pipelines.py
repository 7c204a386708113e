"""The training and export steps that differ between feature-map models and global-embedding models."""

from abc import abstractmethod
from typing import ClassVar

import keras
import numpy as np

from tfedge.palms.acquisition.acquirer import SKIN_PREPROCESSING
from tfedge.palms.embedding.projection import PROJECTION_PREPROCESSING, project_scan
from tffit.run import Run
from tfhand.layers.portable_ops import Tensor
from tfpalm.datasets import PalmDataset
from tfpalm.layers.multi_view_projection import MultiViewProjection
from tfpalm.models import networks
from tfpalm.models.feature_map import compute_feature_map, resize_to_cells
from tfpalm.models.inference import EmbeddingInference, FeatureMapInference, InferencePipeline
from tfpalm.models.initial_weights import InitialWeights
from tfpalm.models.tmbnet import FEATURE_MAP_NETWORK_NAME
from tfpalm.settings import PalmConfig
from tfpalm.simulation.scans import generate_subject_scans
from tfpalm.training.embedding import train_embedding
from tfpalm.training.feature_map import generate_simulated_dataset, train_feature_map

_SIMULATED_PALM_COUNT, _SIMULATED_SCAN_COUNT = 64, 24


class PalmPipeline(InferencePipeline):
    """The steps for one type of palm model. `select_pipeline` chooses the subclass.

    Attributes:
        preprocessing: The preprocessing version that the run and the model file record.
        int8_scope: A regular expression for the name scopes that are quantized to int8.
        includes_acquisition: Whether the model file contains the acquisition signatures.
    """

    preprocessing: ClassVar[int]
    int8_scope: ClassVar[str]
    includes_acquisition: ClassVar[bool]

    @abstractmethod
    def train_network(
        self, run: Run, palms: PalmDataset, held_out: np.ndarray, initial_weights: InitialWeights | None
    ) -> keras.Model:
        """Train on the samples of `palms` outside the mask `held_out`, and return the inference network."""

    @abstractmethod
    def generate_calibration_dataset(self) -> PalmDataset:
        """Generate simulated inputs for the int8 calibration of a network whose training data is unknown."""

    @abstractmethod
    def build_compression_augmentation(self, modality: str) -> list[keras.layers.Layer]:
        """Build the augmentation layers for QAT and pruning on inputs of `modality`."""

    @abstractmethod
    def resize_inputs(self, images: np.ndarray) -> np.ndarray:
        """Return acquired `images` at the input size of the network."""

    @abstractmethod
    def compute_outputs(self, network: keras.Model, encoder: keras.Model, image: Tensor) -> dict[str, Tensor]:
        """Compute the outputs of the `embed` signature. `encoder` is `network` without a classifier layer."""


class FeatureMapPipeline(PalmPipeline, FeatureMapInference):
    """The steps for `head="code"`."""

    preprocessing = SKIN_PREPROCESSING
    int8_scope = FEATURE_MAP_NETWORK_NAME
    includes_acquisition = True

    def train_network(
        self, run: Run, palms: PalmDataset, held_out: np.ndarray, initial_weights: InitialWeights | None
    ) -> keras.Model:
        return train_feature_map(run, self.settings, palms, held_out, initial_weights)

    def generate_calibration_dataset(self) -> PalmDataset:
        # A feature-map network accepts every modality, so simulated skin is representative.
        return generate_simulated_dataset(0, _SIMULATED_PALM_COUNT)

    def build_compression_augmentation(self, modality: str) -> list[keras.layers.Layer]:
        return [MultiViewProjection()]

    def resize_inputs(self, images: np.ndarray) -> np.ndarray:
        return np.asarray(resize_to_cells(images, self.settings.size))

    def compute_outputs(self, network: keras.Model, encoder: keras.Model, image: Tensor) -> dict[str, Tensor]:
        return {"code": compute_feature_map(encoder, image, self.settings.size)}


class EmbeddingPipeline(PalmPipeline, EmbeddingInference):
    """The steps for `head="embedding"` and `head="softmax"`."""

    preprocessing = PROJECTION_PREPROCESSING
    int8_scope = ".*"
    includes_acquisition = False

    def train_network(
        self, run: Run, palms: PalmDataset, held_out: np.ndarray, initial_weights: InitialWeights | None
    ) -> keras.Model:
        return train_embedding(run, self.settings, palms, held_out, initial_weights)

    def generate_calibration_dataset(self) -> PalmDataset:
        # The modality is assumed to be 3-D scans, as in the paper.
        subjects = generate_subject_scans(_SIMULATED_SCAN_COUNT, 1)
        images = np.array([project_scan(scans[0], self.settings.size)[..., None] for _, scans in subjects])
        return PalmDataset(images, np.arange(len(images)), names=[], digests=[], modality="scan", simulated=True)

    def build_compression_augmentation(self, modality: str) -> list[keras.layers.Layer]:
        return networks.build_augmentation(self.settings, modality)

    def resize_inputs(self, images: np.ndarray) -> np.ndarray:
        # Basic Projection already produces the input size.
        return images

    def compute_outputs(self, network: keras.Model, encoder: keras.Model, image: Tensor) -> dict[str, Tensor]:
        outputs = {"embedding": encoder(image, training=False)}
        if classifier := networks.find_classifier_layer(network):
            logits = keras.ops.matmul(outputs["embedding"], classifier.kernel)
            outputs["probabilities"] = keras.ops.softmax(logits + classifier.bias if classifier.use_bias else logits)
        return outputs


def select_pipeline(settings: PalmConfig) -> PalmPipeline:
    """Return the pipeline for `settings.head`."""
    return FeatureMapPipeline(settings) if settings.head == "code" else EmbeddingPipeline(settings)
