"""Detection of corrupt model files."""

import pytest

from helpers import BUNDLED_HAND_MODEL, FORMAT1_DIRECTORY
from tfedge import HandTracker, InputError, PalmModel


@pytest.mark.parametrize(
    ("path", "load"),
    [(BUNDLED_HAND_MODEL, lambda path: HandTracker(None, path)), (FORMAT1_DIRECTORY / "palm.tflite", PalmModel)],
    ids=["with a checksum", "format 1"],
)
def test_zeroed_block_at_any_offset_is_rejected(path, load, tmp_path):
    content = path.read_bytes()
    for start in range(0, len(content) - 4096, len(content) // 40):
        (tmp_path / "m.tflite").write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        with pytest.raises(InputError, match=r"m\.tflite: "):
            load(tmp_path / "m.tflite")


@pytest.mark.parametrize("fragment", [b'"checksum"', b'"format": 2', b'"min_report_lead": 0.15', b'"size_mm": 260'])
def test_bit_flip_in_metadata_is_rejected(fragment, tmp_path):
    content = bytearray(BUNDLED_HAND_MODEL.read_bytes())
    content[content.index(fragment) + len(fragment) - 1] ^= 2
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        HandTracker(None, tmp_path / "m.tflite")
