"""The differences between the outputs of a converted model and of its Keras model, and their limits."""

from typing import TypedDict

import numpy as np

from tfedge.runtime.runner import Arrays, InferenceFn

# Pixels on a flat patch are equidistant neighbors, and rounding decides their order, so even float32 has a mean error.
# Slight depth noise breaks most ties, and the median ignores the rest.
_TIE_BREAKING_MM, TIE_FREE_EXAMPLE_COUNT = 1.0, 64
_MAX_MEAN_MM = {"int8": 4.0, "float16": 2.0, "float32": 2.0}
_MAX_MEDIAN_MM = {"int8": 4.0, "float16": 0.5, "float32": 0.5}
_MAX_SCORE_ERROR = {"int8": 0.05, "float16": 0.01, "float32": 0.01}
_PROBABILITY_OUTPUTS = {"score", "other_side", "presence", "confidence"}
_MAX_ERROR_INCREASE_MM = 0.5
_MAX_DETECTOR_MM = 10.0


class ConversionErrors(TypedDict):
    """The differences between a converted model and its Keras model.

    Attributes:
        drift_mm: The mean distance between their joints.
        median_drift_mm: The median distance on tie-free inputs, maximized over signatures, `joints` and `next_center`.
        score_drift: The largest mean difference in `score` or another probability output, on those inputs.
        keras_error_mm, file_error_mm: Each model's mean distance from the labels, or None if no joint is labeled.
        detector_drift_mm: The median distance between their top detections.
    """

    drift_mm: float
    median_drift_mm: float
    score_drift: float
    keras_error_mm: float | None
    file_error_mm: float | None
    detector_drift_mm: float


def measure_conversion_errors(
    exported_model: InferenceFn, keras_model: InferenceFn, inputs: dict[str, Arrays], labels_mm: np.ndarray
) -> ConversionErrors:
    """Compare both models on the batched `inputs` of each signature. `labels_mm` belong to the first of `pose`."""

    def run_both_models(signature: str, examples: Arrays) -> tuple[Arrays, Arrays]:
        return _run_signature(exported_model, signature, examples), _run_signature(keras_model, signature, examples)

    medians, scores = [], []
    for signature in inputs.keys() - {"detect"}:
        depth_key = "points" if signature == "points" else "window"
        actual, reference = run_both_models(signature, _add_tie_breaking_noise(inputs[signature], depth_key))
        medians.append(np.median(_compute_distance(actual["joints"], reference["joints"]).mean(axis=1)))
        medians.append(np.median(_compute_distance(actual["next_center"], reference["next_center"])))
        scores += [np.abs(actual[name] - reference[name]).mean() for name in actual.keys() & _PROBABILITY_OUTPUTS]
    labeled_windows = {name: values[: len(labels_mm)] for name, values in inputs["pose"].items()}
    exported, original = (outputs["joints"] for outputs in run_both_models("pose", labeled_windows))
    actual_centers, expected_centers = (outputs["centers"] for outputs in run_both_models("detect", inputs["detect"]))
    return ConversionErrors(
        drift_mm=float(_compute_distance(exported, original).mean()),
        median_drift_mm=float(np.max(medians)),
        score_drift=float(np.max(scores)),
        keras_error_mm=_compute_mean_error_mm(original, labels_mm),
        file_error_mm=_compute_mean_error_mm(exported, labels_mm),
        detector_drift_mm=float(np.median(_compute_distance(actual_centers, expected_centers[:, :1]).min(axis=1))),
    )


def get_failed_checks(errors: ConversionErrors, precision: str) -> str:
    """Return the comma-separated names of the `errors` that exceed the limits for `precision`, or ""."""
    # Rounding displaces an inaccurate model's joints more, and a few hundred examples leave some sampling error.
    keras_error_mm, file_error_mm = errors["keras_error_mm"] or 0, errors["file_error_mm"] or 0
    tolerance_scale = max(1, keras_error_mm / 20)
    passed = {
        "drift_mm": errors["drift_mm"] <= _MAX_MEAN_MM[precision] * tolerance_scale,
        "median_drift_mm": errors["median_drift_mm"] <= _MAX_MEDIAN_MM[precision] * tolerance_scale,
        "score_drift": errors["score_drift"] <= _MAX_SCORE_ERROR[precision],
        "file_error_mm": file_error_mm - keras_error_mm <= _MAX_ERROR_INCREASE_MM + errors["drift_mm"] / 10,
        "detector_drift_mm": errors["detector_drift_mm"] <= _MAX_DETECTOR_MM,
    }
    return ", ".join(name for name, is_within_limit in passed.items() if not is_within_limit)


def _add_tie_breaking_noise(examples: Arrays, depth_key: str) -> Arrays:
    subset = {name: values[:TIE_FREE_EXAMPLE_COUNT] for name, values in examples.items()}
    noise = np.random.default_rng(0).uniform(-_TIE_BREAKING_MM, _TIE_BREAKING_MM, subset[depth_key].shape)
    return subset | {depth_key: (subset[depth_key] + noise * (subset[depth_key] != 0)).astype(np.float32)}


def _run_signature(run: InferenceFn, signature: str, examples: Arrays) -> Arrays:
    rows = [run(signature, **dict(zip(examples, row, strict=True))) for row in zip(*examples.values(), strict=True)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _compute_mean_error_mm(joints_mm: np.ndarray, labels_mm: np.ndarray) -> float | None:
    labeled = np.isfinite(labels_mm).all(axis=-1)
    return float(_compute_distance(joints_mm, labels_mm)[labeled].mean()) if labeled.any() else None


def _compute_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.linalg.norm(a - b, axis=-1)
