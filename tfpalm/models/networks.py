"""Builders of the palm networks and of their training and inference models."""

import keras
import numpy as np
from keras import layers

from tfpalm.layers.multi_view_projection import MultiViewProjection
from tfpalm.layers.point_jitter import PointJitter
from tfpalm.layers.sensor_noise import SensorNoise
from tfpalm.models import baselines
from tfpalm.models.losses import Cosines
from tfpalm.models.tmbnet import (
    FEATURE_MAP_NETWORK_NAME,
    FEATURE_MAP_POOL_NAME,
    TMBNet,
    build_classifier,
    build_feature_map_network,
)
from tfpalm.settings import PalmConfig

# The ridge that is added to each variance before whitening, in units of the mean variance.
_WHITENING_RIDGE = 3.0


def build_network(settings: PalmConfig, classes: int, channels: int = 1) -> keras.Model:
    """Build a network that outputs probabilities of `classes` for the softmax head, else standardized features."""
    is_classifier = settings.head == "softmax"
    if settings.model == "tmbnet":
        network = TMBNet(settings.size, classes if is_classifier else None, channels)
        if is_classifier:
            return network
    elif settings.takes_points:
        network = (
            baselines.build_pointnet_backbone()
            if settings.model == "pointnet"
            else baselines.build_pointnet2_backbone()
        )
    else:
        network = baselines.build_image_backbone(settings.model, settings.size, channels)
    inputs = network.inputs[0]
    if is_classifier:
        return build_classifier(inputs, network.outputs[0], classes, settings.model)
    # Subtracting the mean feature leaves the discriminative component.
    standardized = layers.BatchNormalization(momentum=0.9, center=False, scale=False)(network.outputs[0])
    return keras.Model(inputs, standardized, name=settings.model)


def build_augmentation(settings: PalmConfig, modality: str) -> list[keras.layers.Layer]:
    """Build the augmentation layers. An embedding is position-sensitive, so its ranges are below the paper's."""
    if settings.projection == "basic":
        return []
    if settings.takes_points:
        return [PointJitter()]
    if settings.head == "softmax":
        return [MultiViewProjection()]
    if modality == "photo":
        return [MultiViewProjection(5, 0.04, 0.05, 2), SensorNoise(0.3)]
    return [MultiViewProjection(5, 0.03, 0.02, 2), SensorNoise(0.08)]


def apply_augmentation(augmentation: list[keras.layers.Layer], inputs: np.ndarray) -> np.ndarray:
    inputs = inputs.astype(np.float32)
    for layer in augmentation:
        inputs = keras.ops.convert_to_numpy(layer(inputs, training=True))
    return inputs


def build_trainer(settings: PalmConfig, network: keras.Model, modality: str, classes: int) -> keras.Model:
    head = [Cosines(classes)] if settings.head == "embedding" else []
    return keras.Sequential(
        [keras.Input(network.input_shape[1:]), *build_augmentation(settings, modality), network, *head]
    )


def fit_pca_whitening(features: np.ndarray, dimensions: int) -> list[np.ndarray]:
    """Return the kernel and bias that project `features` on `dimensions` principal components, partly whitened.

    This lowers the variance of impostor scores, and reduces the gallery to a third of its size.
    """
    mean = features.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(features, rowvar=False))
    kernel = (axes / np.sqrt(variances + _WHITENING_RIDGE * variances.mean()))[:, ::-1][:, :dimensions]
    return [kernel, -mean @ kernel]


def build_inference_model(network: keras.Model, projection: list[np.ndarray]) -> keras.Model:
    """Append a dense layer with the weights `projection` to `network`, without nesting models."""
    dense = layers.Dense(projection[0].shape[1], name="embedding")
    model = keras.Model(network.inputs[0], dense(network.outputs[0]), name=network.name)
    dense.set_weights(projection)
    return model


def fold_batch_norm(network: keras.Model) -> keras.Model:
    """Fold the last batch normalization of `network` into its last layer. tfmot cannot quantize a standalone one."""
    if network.name == FEATURE_MAP_NETWORK_NAME:
        return _fold_feature_map_norm(network)
    if network.layers[-1].name != "embedding":
        return network
    norm, dense = network.layers[-2:]
    if not isinstance(norm, layers.BatchNormalization) or norm.center or norm.scale:
        return network
    (mean, variance), (kernel, bias) = norm.get_weights(), dense.get_weights()
    kernel = kernel / np.sqrt(variance + norm.epsilon)[:, None]
    return build_inference_model(
        keras.Model(network.inputs[0], norm.input, name=network.name), [kernel, bias - mean @ kernel]
    )


def _fold_feature_map_norm(network: keras.Model) -> keras.Model:
    *body, last, norm = network.layers
    (kernel,), (mean, variance) = last.get_weights(), norm.get_weights()
    scale = 1 / np.sqrt(variance + norm.epsilon)
    folded = build_feature_map_network(len(mean), folded=True)
    for source, target in zip(body, folded.layers, strict=False):
        target.set_weights(
            [np.full(target.kernel.shape, 0.25)] if target.name == FEATURE_MAP_POOL_NAME else source.get_weights()
        )
    folded.layers[-1].set_weights([kernel * scale, -mean * scale])
    return folded


def build_embedding_model(network: keras.Model) -> keras.Model:
    """Return the embedding model of `network`. For a classifier, its output is the input of the last dense layer."""
    last_dense = find_classifier_layer(network)
    return keras.Model(network.inputs[0], last_dense.input) if last_dense else network


def find_classifier_layer(network: keras.Model) -> layers.Dense | None:
    """Return the dense layer before the final softmax of `network`, or None."""
    last = network.layers[-1]
    if not (isinstance(last, layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax):
        return None
    return next((layer for layer in network.layers[:-3:-1] if isinstance(layer, layers.Dense)), None)


def strip_augmentation(model: keras.Model) -> keras.Model:
    """Return the inner network if `model` is a `Sequential` of augmentation and one network, else `model`."""
    other_layers = [layer for layer in model.layers if not isinstance(layer, MultiViewProjection | SensorNoise)]
    is_wrapper = (
        isinstance(model, keras.Sequential) and len(other_layers) == 1 and isinstance(other_layers[0], keras.Model)
    )
    return other_layers[0] if is_wrapper else model
