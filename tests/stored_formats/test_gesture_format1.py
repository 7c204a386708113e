"""A format 1 gesture file, with two posed examples of each gesture. It is never regenerated."""

import pytest

from hand_poses import FIST, HORNS, VICTORY, match_pose
from helpers import ROOT
from tfedge import GestureSet

STORED_PATH = ROOT / "tests" / "format5" / "gestures.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stored_gestures_match_and_are_saved_unchanged(encoding, tmp_path):
    path = tmp_path / "gestures.json"
    path.write_text(STORED_PATH.read_text("utf-8"), encoding)
    gestures = GestureSet.load(path)
    assert [match_pose(gestures, joints) for joints in (HORNS, VICTORY, FIST)] == ["horns", "två", "none"]
    gestures.save(path)
    assert path.read_bytes() == STORED_PATH.read_bytes()
