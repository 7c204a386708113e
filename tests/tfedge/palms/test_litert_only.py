"""Verification of real palms with LiteRT's interpreter and the bundled file, and no code of this project."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

INTERPRETER = Interpreter(str(Path(__file__).parents[3] / "edge/tfedge/models/palm.tflite"))
acquire, embed, fuse, match = map(INTERPRETER.get_signature_runner, ("acquire", "embed", "fuse", "match"))


def encode_palm(path):
    image = Image.open(path).convert("L")
    inputs = {name: np.zeros(tensor["shape"], tensor["dtype"]) for name, tensor in acquire.get_input_details().items()}
    inputs["pixels"][0, : image.width * image.height], inputs["size"][0] = np.ravel(image), (*image.size, image.width)
    palm = acquire(**inputs)
    assert palm["status"] == 0
    # 0.19 is `pipeline.matching.thresholds[2]` in the file's metadata.
    return embed(image=palm["image"])["code"], 0.19 + palm["margin"].item()


def test_real_palms_match_only_their_own_templates(data_directory):
    directories = [path.parent for path in sorted(data_directory.glob("hands11k/palms/*/2.jpg"))[:3]]
    palms = [[encode_palm(directory / f"{index}.jpg") for index in range(3)] for directory in directories]
    templates = [fuse(template=a, count=np.int32([[1]]), code=b)["template"] for (a, _), (b, _), _ in palms]
    for row, (*_, (code, threshold)) in zip(np.eye(3), palms, strict=True):
        assert [match(probe=code, template=t)["score"].item() >= threshold for t in templates] == row.tolist()
