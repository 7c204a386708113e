"""Training of the paper's classifier or of a global embedding, with one class per training subject."""

import math

import keras
import numpy as np
import tensorflow as tf

from tfedge.errors import InputError
from tffit.dataset import create_options_without_autotune
from tffit.fit import enter_training_scope, fit_model
from tffit.optimizers import create_optimizer
from tffit.run import Run
from tfpalm.datasets import PalmDataset
from tfpalm.models import networks
from tfpalm.models.initial_weights import InitialWeights
from tfpalm.models.losses import CosineMargin, smoothed_crossentropy
from tfpalm.run_config import PalmRunConfig
from tfpalm.settings import PalmConfig

SMALL_DATASET_SUBJECTS = 60
_WHITENING_SAMPLE_COUNT = 3000
# Batch normalization statistics are moving averages, which a very short run leaves near their initial values.
_MIN_BATCH_NORM_STEPS = 50


def train_embedding(
    run: Run, settings: PalmConfig, palms: PalmDataset, held_out: np.ndarray, initial_weights: InitialWeights | None
) -> keras.Model:
    """Train on the samples of `palms` outside the mask `held_out`, and return the inference network."""
    assert settings.epochs and settings.learning_rate
    seed, modality, rows = run.decode_config(PalmRunConfig).seed, str(palms.modality), np.flatnonzero(~held_out)
    subjects, labels = np.unique(palms.labels[rows], return_inverse=True)
    is_embedding = settings.head == "embedding"
    # A photo rotated by a multiple of 90 degrees is not a real palm, so each rotation serves as an additional class.
    rotation_count = 4 if is_embedding and modality == "photo" and not initial_weights else 1
    batch_size = min(settings.batch_size, len(rows))
    steps = len(rows) // batch_size

    def build_batch(batch_index: int, shard: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        epoch, step = divmod(batch_index, steps)
        indices = np.random.default_rng((seed, epoch)).permutation(len(rows))[step * batch_size :][:batch_size][shard]
        rotations = np.random.default_rng((seed, batch_index, 1)).integers(rotation_count, size=batch_size)[shard]
        inputs = [np.rot90(palms.inputs[rows[i]], k) for i, k in zip(indices, rotations, strict=True)]
        return np.array(inputs, np.float32), (labels[indices] * rotation_count + rotations).astype(np.int32)

    with enter_training_scope(seed):
        network = networks.build_network(settings, len(subjects))
        if initial_weights:
            _copy_weights(initial_weights, network)
        trainer = networks.build_trainer(settings, network, modality, len(subjects) * rotation_count)
        if initial_weights and is_embedding:
            _init_class_centroids(trainer, network, palms.inputs[rows], labels)
        loss = CosineMargin(settings.margin) if is_embedding else smoothed_crossentropy
        optimizer = create_optimizer("adamw", settings.learning_rate, "cosine", steps * settings.epochs)
        # A metric that is given by name creates its variables in the first trace, which causes a second trace.
        metrics = [keras.metrics.SparseCategoricalAccuracy()]
        trainer.compile(optimizer, loss, metrics=metrics, jit_compile=settings.takes_points)
        validation = None
        if held_out.any() and not is_embedding:
            pairs = palms.inputs[held_out].astype(np.float32), subjects.searchsorted(palms.labels[held_out])
            validation = (
                tf.data.Dataset.from_tensor_slices(pairs)
                .batch(batch_size)
                .with_options(create_options_without_autotune())
            )
        fit_model(run, trainer, build_batch, batch_size, steps, settings.epochs, validation)

    # Rebuild outside the mixed-precision policy, so that the inference network is float32.
    inference_network = networks.build_network(settings, len(subjects))
    inference_network.set_weights(network.get_weights())
    update_statistics = tf.function(lambda inputs: inference_network(inputs, training=True), autograph=False)
    for batch_index in range(steps * settings.epochs, _MIN_BATCH_NORM_STEPS):
        update_statistics(build_batch(batch_index)[0])
    if (
        is_embedding
        and initial_weights
        and initial_weights.settings.head == "embedding"
        and len(subjects) < SMALL_DATASET_SUBJECTS
    ):
        # Few subjects span too few principal components, so keep the projection that was fitted on the larger data set.
        inference_network = networks.build_inference_model(
            inference_network, initial_weights.network.get_layer("embedding").get_weights()
        )
    elif is_embedding:
        features = _compute_whitening_features(inference_network, settings, modality, palms.inputs[rows])
        inference_network = networks.build_inference_model(
            inference_network, networks.fit_pca_whitening(features, settings.dimensions)
        )
    return inference_network


def _copy_weights(initial_weights: InitialWeights, network: keras.Model) -> None:
    source_layers, target_layers = (
        [layer for layer in model.layers if layer.weights] for model in (initial_weights.network, network)
    )
    try:
        for source, target in zip(source_layers, target_layers, strict=False):
            if target.name != "logits":
                target.set_weights(source.get_weights())
    except ValueError as error:
        raise InputError(f"{initial_weights.name}: its network has a different model, size or head") from error


def _init_class_centroids(trainer: keras.Model, network: keras.Model, inputs: np.ndarray, labels: np.ndarray) -> None:
    """Initialize each class weight to its mean feature. Random weights would destroy the pretrained features."""
    centroids = np.zeros((labels.max() + 1, network.output_shape[-1]))
    features = network.predict(inputs.astype(np.float32), verbose=0)
    np.add.at(centroids, labels, features - features.mean(axis=0))
    trainer.layers[-1].set_weights([(centroids / np.linalg.norm(centroids, axis=1, keepdims=True)).T])


def _compute_whitening_features(
    network: keras.Model, settings: PalmConfig, modality: str, inputs: np.ndarray
) -> np.ndarray:
    """Return the features of `inputs`, plus those of augmented copies if there are too few for a covariance."""
    samples = inputs[:: math.ceil(len(inputs) / (2 * _WHITENING_SAMPLE_COUNT))].astype(np.float32)
    augmentation = networks.build_augmentation(settings, modality)
    batches = [
        samples,
        *(
            networks.apply_augmentation(augmentation, samples)
            for _ in range(min(_WHITENING_SAMPLE_COUNT // len(samples), 8))
        ),
    ]
    network.compile(jit_compile=False)
    return network.predict(np.concatenate(batches), verbose=0)
