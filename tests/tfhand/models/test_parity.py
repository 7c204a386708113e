"""The `paper` preset against the authors' network, and the evaluation against published errors."""

import numpy as np
import pytest

from helpers import parse_json_lines, run_command
from tfedge.runtime.runner import TfliteRunner
from tfexport.convert import Signature, convert_signatures
from tfhand import HandFoldingNet


@pytest.mark.slow
def test_paper_preset_matches_reference_outputs(data_directory):
    reference = np.load(data_directory / "handfold" / "parity.npz")
    model = HandFoldingNet.from_preset("paper", "msra", template=reference["skeleton"])
    network = model.network
    assert sum(np.prod(w.shape) for w in model.trainable_weights) == 1_282_505
    np.testing.assert_array_equal(network.adjacent, reference["neighbours"])

    blocks = {f"sa{i}": getattr(network, f"sa{i}").mlp for i in (1, 2, 3)}
    blocks |= {"global.embed": network.global_fold.embed, "global.head": [network.global_fold.output_layer]}
    for i, fold in enumerate(network.local_folds, 1):
        blocks |= {f"local{i}.embed": fold.embed, f"local{i}.head": [*fold.regress, fold.output_layer]}
    for block, layers in blocks.items():
        for i, layer in enumerate(layers):
            for weight in layer.weights:
                weight.assign(reference[f"{block}.{i}.{weight.name}"].astype("float32"))

    points = reference["points"].astype("float32")
    np.testing.assert_allclose(network(points)["folds"], reference["joints"], atol=1e-4, rtol=0)
    runner = TfliteRunner(
        convert_signatures({"f": Signature(lambda x: {"y": network(x["points"])["folds"]}, {"points": points})})
    )
    np.testing.assert_allclose([runner("f", points=p)["y"] for p in points], reference["joints"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("predictions", "camera", "error_mm"),
    [
        ("icvl/predictions_handfoldingnet.txt", "icvl", 5.951),
        ("icvl/predictions_handfoldingnet.txt", "240.99,240.96,160,120", 5.958),
        ("icvl/predictions_v2v.txt", "240.99,240.96,160,120", 6.284),
        ("nyu/predictions_v2v.txt", "588.03,587.07,320,240", 8.419),
    ],
)
def test_published_predictions_have_their_reference_errors(data_directory, predictions, camera, error_mm):
    path = data_directory / predictions
    (result,) = parse_json_lines(run_command("tfhand", "evaluate", path, path.parent, "--camera", camera, "--json"))
    assert result["mean_error_mm"] == pytest.approx(error_mm, abs=0.001)
    assert result["missed"] == 0
