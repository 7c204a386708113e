import keras
import numpy as np
import tensorflow as tf

from tffit.batch_normalization import BatchNormalization


def test_fused_batch_normalization_matches_keras_layer():
    rng = np.random.default_rng(0)
    x = tf.Variable(rng.normal(3, 2, (8, 16, 16, 3)).astype("float32"))
    upstream_gradient = rng.normal(size=x.shape).astype("float32")
    weights = [*rng.normal(size=(3, 3)), rng.uniform(1, 2, 3)]
    results = []
    for layer_class in (BatchNormalization, keras.layers.BatchNormalization):
        layer = layer_class(momentum=0.7, epsilon=0.1)
        layer.build(x.shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            y = layer(x, training=True)
            loss = tf.reduce_mean(y * upstream_gradient, axis=(0, 1))
        results.append([y, *tape.gradient(loss, [x, layer.gamma, layer.beta]), *layer.get_weights(), layer(x)])
    # The fused kernel's variance is the unbiased one, which is 1 part in 2,048 larger here.
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=5e-4, atol=1e-3 * np.abs(expected).mean())
