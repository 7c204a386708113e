import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial import cKDTree

from tfedge.runtime.runner import TfliteRunner
from tfexport.convert import Signature, convert_signatures
from tfhand import BallQuery, CellFold, GlobalFold, HandFoldingNet, LocalFold, SetAbstraction
from tfhand.layers.perceptron import Groups, Perceptron
from tfhand.models.point_pipeline import compute_folding_loss, compute_smooth_l1

rng = np.random.default_rng(0)
POINTS = rng.uniform(-0.5, 0.5, (2, 64, 3)).astype("float32")
FEATURES = rng.normal(size=(2, 64, 5)).astype("float32")
JOINTS = rng.uniform(-0.3, 0.3, (2, 3, 3)).astype("float32")
EMBEDDINGS = rng.normal(size=(2, 3, 4)).astype("float32")
LAYERS = {
    "BallQuery": (lambda: BallQuery(4, 0.1, "runs"), [JOINTS, POINTS]),
    "SetAbstraction": (lambda: SetAbstraction([8, 8, 16], 16, 4, 0.1, after_max=1), [POINTS, FEATURES]),
    "SetAbstraction of all": (lambda: SetAbstraction([8, 16]), [POINTS, FEATURES]),
    "GlobalFold": (lambda: GlobalFold([[0, 0], [0, 1], [1, 1]], [8, 4], waves=2), [FEATURES[:, 0]]),
    "LocalFold": (lambda: LocalFold([(1, 2), (0, 1), (0, 2)], [8, 8], [8], 4), [JOINTS, EMBEDDINGS, POINTS, FEATURES]),
    "CellFold": (lambda: CellFold([(1, 2), (0, 1), (0, 2)]), [JOINTS, EMBEDDINGS, POINTS, FEATURES]),
}


def build_model(name):
    create_layer, arrays = LAYERS[name]
    inputs = [keras.Input(array.shape[1:]) for array in arrays]
    return keras.Model(inputs, create_layer()(*inputs)), arrays


def get_first_output(outputs):
    return np.asarray(tf.nest.flatten(outputs)[0], "float32")


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.slow
def test_layer_round_trips_through_saving_and_conversion(name, tmp_path):
    model, arrays = build_model(name)
    model(arrays, training=True)
    expected = get_first_output(model(arrays))
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(get_first_output(keras.saving.load_model(tmp_path / "m.keras")(arrays)), expected)

    def call_model(inputs):
        return {"y": keras.ops.cast(tf.nest.flatten(model([inputs[key] for key in sorted(inputs)]))[0], "float32")}

    named_inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    runner = TfliteRunner(convert_signatures({"f": Signature(call_model, named_inputs)}))
    np.testing.assert_allclose(runner("f", **{k: v[1] for k, v in named_inputs.items()})["y"], expected[1], atol=1e-5)


@pytest.mark.slow
def test_swish_activation_converts_to_tflite():
    x = np.float32([[0, 1]])
    runner = TfliteRunner(
        convert_signatures({"f": Signature(lambda inputs: {"y": keras.activations.swish(inputs["x"])}, {"x": x})})
    )
    np.testing.assert_allclose(runner("f", x=x[0])["y"], [0, 1 / (1 + np.exp(-1))], atol=1e-5)


@pytest.fixture
def mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.slow
def test_geometry_stays_float32_under_mixed_precision(mixed_precision):
    from helpers import TINY_HAND_OVERRIDES

    model = HandFoldingNet.from_preset("lite", **TINY_HAND_OVERRIDES)
    cloud = {"points": POINTS * (60, 160, 20) + (0, 0, 1500.37)}
    box = model(cloud)
    assert model.network.sa1.mlp[0].compute_dtype == "float16"
    assert box["joints"].dtype == "float32"
    np.testing.assert_allclose(box["origin"][:, 0], cloud["points"].mean(axis=1), atol=0.01)
    # With its variables already created, the step is traced once.
    model.optimizer.build(model.trainable_variables)
    assert np.isfinite(model.train_on_batch(cloud, np.tile(cloud["points"][:, :1], (1, 21, 1)))).all()


def test_exact_search_returns_nearest_points_within_radius():
    index = np.asarray(BallQuery(8, 0.05)(JOINTS, POINTS))
    for centers, points, actual in zip(JOINTS, POINTS, index, strict=True):
        distances, expected = cKDTree(points).query(centers, 8)
        assert (distances**2 > 0.05).any()
        np.testing.assert_array_equal(actual, np.where(distances**2 > 0.05, expected[:, :1], expected))


def test_runs_search_returns_nearest_point_of_each_run():
    squared = np.square(JOINTS[:, :, None] - POINTS[:, None]).sum(axis=-1)
    runs = squared.reshape(2, 3, 8, 8)
    expected = np.where(runs.min(-1) > 0.05, squared.argmin(-1)[..., None], runs.argmin(-1) + 8 * np.arange(8))
    np.testing.assert_array_equal(BallQuery(8, 0.05, "runs")(JOINTS, POINTS), expected)


def test_factored_perceptron_matches_unfactored_layers():
    index = rng.integers(64, size=(2, 3, 4)).astype("int32")
    rows = np.arange(2)[:, None, None]
    context = np.repeat(np.concatenate([JOINTS, EMBEDDINGS], -1)[:, :, None], 4, axis=2)
    reference = np.concatenate([context, POINTS[rows, index] - JOINTS[:, :, None], FEATURES[rows, index]], axis=-1)
    layer = Perceptron(6, reference.shape[-1], pool=True)
    layer.gamma.assign([1, -1, 2, -0.5, 1, 1])
    layer.bias.assign(rng.normal(size=6))
    norm = keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    norm.build((None, None, None, 6))
    norm.gamma.assign(layer.gamma)
    for training in (True, False):
        expected = np.maximum(norm(reference @ layer.kernel.numpy() + layer.bias.numpy(), training=training), 0).max(2)
        actual = layer(Groups(JOINTS, POINTS, index, FEATURES, EMBEDDINGS), training=training)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("units", [3, 9], ids=["narrowing", "widening"])
def test_pooling_perceptron_gradients_match_unfactored_layers(units):
    # Repeated neighbours tie in the max.
    index = np.tile(rng.integers(64, size=(6, 3)), 2)
    features, weights = tf.Variable(FEATURES[0]), rng.normal(size=(6, units)).astype("float32")
    layer, norm = Perceptron(units, 5, pool=True), keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    norm.build((None, None, units))
    layer.gamma.assign(rng.normal(size=units))
    layer.bias.assign(rng.normal(size=units))
    norm.gamma.assign(layer.gamma)
    with tf.GradientTape(persistent=True) as tape:
        x = tf.gather(features, index)
        factored = layer(x, training=True) * weights
        reference = tf.reduce_max(tf.nn.relu(norm(x @ layer.kernel + layer.bias, training=True)), axis=1) * weights
    actual = tape.gradient(factored, [features, layer.kernel, layer.bias, layer.gamma, layer.beta])
    expected = tape.gradient(reference, [features, layer.kernel, layer.bias, norm.gamma, norm.beta])
    for a, b in zip([*actual, layer.mean, layer.variance], [*expected, *norm.non_trainable_weights], strict=True):
        np.testing.assert_allclose(tf.convert_to_tensor(a), tf.convert_to_tensor(b), atol=1e-4)


def test_loss_is_quadratic_below_beta_and_doubles_the_last_fold():
    np.testing.assert_allclose(compute_smooth_l1(np.float32([0.004, -0.1])), [0.0008, 0.095], rtol=1e-5)
    folds = np.zeros((1, 3, 1, 3), "float32")
    folds[0, :, 0, 0] = 0.105, 0.205, 0.305
    np.testing.assert_allclose(
        compute_folding_loss(folds, np.zeros((1, 1, 3), "float32")), [0.1 + 0.2 + 2 * 0.3], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("overrides", "published_millions"),
    [
        ({"local_folds": 0}, 0.38),
        ({"local_folds": 1}, 0.78),
        ({"local_folds": 3}, 1.78),
        ({"local_features": False}, 1.21),
        ({"spatial_dependency": False}, 1.08),
        ({"feature_level": 0}, 1.21),
        ({"feature_level": 2}, 1.34),
    ],
)
@pytest.mark.slow
def test_ablations_run_and_match_published_parameter_counts(overrides, published_millions):
    model = HandFoldingNet.from_preset("paper", "icvl", search="runs", **overrides)
    assert sum(np.prod(w.shape) for w in model.trainable_weights) // 10_000 == round(published_millions * 100)
    assert model({"points": rng.normal((0, 0, 500), 30, (1, 1024, 3))})["joints"].shape == (1, 16, 3)
