"""Small galleries with random templates, for the storage tests."""

import numpy as np

from tfedge import Gallery
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel

MODEL = GalleryModel("model-a", b"its file", "photo")
KEY = bytes(range(32))


def enroll_names(gallery, *names, **options):
    """Enroll each of `names` with a template of the bundled model's size, which spans several SQLite pages."""
    templates = [np.random.default_rng(list(name.encode())).normal(size=(30, 30, 8)) for name in names]
    gallery.add(list(map(EnrolledPalm, names, templates)), MODEL, **options)
    return gallery


def create_gallery(path, *names, key=None, **options):
    return enroll_names(Gallery(path, key=key), *names, **options)


def list_events(gallery):
    return [(event["event"], event["name"]) for event in gallery.log.read_events()]


def read_related_bytes(gallery):
    """Return the concatenated bytes of the gallery, its log and their journals."""
    return b"".join(path.read_bytes() for path in gallery.path.parent.glob(f"{gallery.path.name}*"))
