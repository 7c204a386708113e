"""The fused optimizers, against Keras's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tffit.optimizers import create_optimizer


@pytest.mark.parametrize("name", ["adam", "adamw", "muon"])
def test_fused_updates_and_state_equal_keras(name):
    fused = create_optimizer(name, 0.1, "cosine", 40)
    config = {key: value for key, value in fused.get_config().items() if key != "name"}
    reference = getattr(keras.optimizers, {"adam": "Adam", "adamw": "AdamW", "muon": "Muon"}[name]).from_config(config)
    states = []
    for optimizer in (fused, reference):
        rng = np.random.default_rng(0)
        variables = [keras.Variable(rng.normal(size=shape), dtype="float32") for shape in ((8, 12), (12,))]
        for _ in range(5):
            optimizer.apply([tf.constant(rng.normal(size=v.shape), "float32") for v in variables], variables)
        states.append([*variables, *optimizer.variables])
    for actual, expected in zip(*states, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5)
