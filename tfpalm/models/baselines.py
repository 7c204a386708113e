"""The paper's baseline networks. All are randomly initialized."""

from typing import Any

import keras
from keras import layers

from tfhand.layers.perceptron import build_mlp
from tfhand.layers.set_abstraction import SetAbstraction
from tfpalm.layers.farthest_point_order import FarthestPointOrder
from tfpalm.layers.point_alignment import PointAlignment
from tfpalm.layers.point_sample import PointSample
from tfpalm.settings import SAMPLED_POINT_COUNT, STORED_POINT_COUNT

Tensor = Any
_APPLICATIONS = {
    "vgg16": keras.applications.VGG16,
    "resnet50": keras.applications.ResNet50,
    "efficientnetb0": keras.applications.EfficientNetB0,
    "mobilenetv2": keras.applications.MobileNetV2,
}


def build_image_backbone(name: str, size: int, channels: int = 1) -> keras.Model:
    """Build the `keras.applications` network `name` up to its global average pool, for `size` x `size` inputs."""
    model = _APPLICATIONS[name](include_top=False, weights=None, input_shape=(size, size, channels), pooling="avg")
    for layer in model.layers:
        # The defaults suit ImageNet: statistics that converge over thousands of steps, and pixel values up to 255.
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.9
        if isinstance(layer, layers.Rescaling):
            layer.scale = 1.0
    return model


def build_pointnet_backbone() -> keras.Model:
    """Build PointNet, with its T-Nets on the input and on the features."""
    scan = keras.Input((STORED_POINT_COUNT, 3), name="points")
    x = PointAlignment()(PointSample(SAMPLED_POINT_COUNT)(scan))
    point_mlp, feature_mlp = build_mlp(3, (64, 64)), build_mlp(64, (64, 128, 1024), pool_after=3, name="feature_mlp")
    stages: list[keras.Layer] = [*point_mlp, PointAlignment(orthogonality_weight=0.001), *feature_mlp]
    for layer in stages:
        x = layer(x)
    return keras.Model(scan, _apply_mlp_head(x, dropout_rate=0.3), name="pointnet")


def build_pointnet2_backbone() -> keras.Model:
    """Build PointNet++ with single-scale grouping."""
    scan = keras.Input((STORED_POINT_COUNT, 3), name="points")
    points = FarthestPointOrder(512)(PointSample(SAMPLED_POINT_COUNT)(scan))
    features = SetAbstraction([64, 64, 128], 512, 32, 0.2**2)(points)
    features = SetAbstraction([128, 128, 256], 128, 64, 0.4**2)(points[:, :512], features)
    pooled = SetAbstraction([256, 512, 1024])(points[:, :128], features)
    return keras.Model(scan, _apply_mlp_head(pooled, dropout_rate=0.5), name="pointnet2")


def _apply_mlp_head(x: Tensor, dropout_rate: float) -> Tensor:
    for width in (512, 256):
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(layers.Dense(width, use_bias=False)(x)))
        x = layers.Dropout(dropout_rate)(x)
    return x
