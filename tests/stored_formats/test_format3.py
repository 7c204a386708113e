"""An encrypted format 3 gallery with one synthetic template. It is never regenerated."""

import shutil

import numpy as np

from helpers import ROOT
from tfedge import Gallery


def test_stored_encrypted_gallery_decrypts_with_its_key(tmp_path):
    path = shutil.copyfile(ROOT / "tests" / "format3" / "gallery.db", tmp_path / "g.db")
    gallery = Gallery(path, key=bytes(range(32)))
    (palm,) = gallery.contents().palms
    assert (palm.name, palm.handedness, palm.sample_count, palm.expires_at) == ("Zoë", "left", 3, "2030-12-31")
    assert gallery.model() == ("made up", b"no model", "photo") and np.array_equal(palm.template.ravel(), range(32))
