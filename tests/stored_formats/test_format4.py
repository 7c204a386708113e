"""An encrypted format 4 gallery with two synthetic templates, one with permissions. It is never regenerated."""

import shutil

import numpy as np

from helpers import ROOT
from tfedge import Gallery


def test_stored_permissions_decrypt_with_their_key(tmp_path):
    path = shutil.copyfile(ROOT / "tests" / "format4" / "gallery.db", tmp_path / "g.db")
    snapshot = Gallery(path, key=bytes(range(32))).contents()
    assert snapshot.permissions == {"ada": (None, None), "Zoë": ("0042", ("front", "lab"))}
    assert all(np.array_equal(palm.template.ravel(), range(32)) for palm in snapshot.palms)
