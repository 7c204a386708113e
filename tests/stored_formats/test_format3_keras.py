"""The names in `.keras` files, against `keras-layouts.json.xz`, which commit f9cc735 wrote. It is never regenerated.

Its `objects` have the serialized form of every registered class. Its `models` have the config of each network and
public layer, with the path and shape of every weight in its file.
"""

import io
import json
import lzma
import zipfile
from importlib import import_module

import h5py
import keras
import pytest

from helpers import ROOT
from tffit.keras_schema import PACKAGES, STORED_CLASSES

LAYOUTS = json.loads(lzma.decompress((ROOT / "tests" / "format3" / "keras-layouts.json.xz").read_bytes()))


@pytest.fixture(scope="module", autouse=True)
def register_all_classes():
    for package in PACKAGES:
        for path in (ROOT / package).rglob("*.py"):
            if "@register_stored_class" in path.read_text(encoding="utf-8"):
                import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))


def list_key_paths(config, prefix=""):
    if not isinstance(config, dict):
        return set()
    return {path for key, value in config.items() for path in (prefix + key, *list_key_paths(value, f"{prefix}{key}."))}


def read_weight_shapes(path):
    shapes = {}
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
        weights.visititems(lambda name, node: shapes.update({name: list(node.shape)} if hasattr(node, "shape") else {}))
    return shapes


def test_schema_lists_exactly_the_registered_classes():
    registered = {name for name in keras.saving.get_custom_objects() if name.split(">")[0] in PACKAGES}
    assert registered == STORED_CLASSES.keys() >= LAYOUTS["objects"].keys()


@pytest.mark.parametrize("name", LAYOUTS["objects"])
def test_class_reads_and_writes_its_released_name_and_config_keys(name):
    released = LAYOUTS["objects"][name]
    written = keras.saving.serialize_keras_object(keras.saving.deserialize_keras_object(released))
    assert (written["class_name"], written["registered_name"]) == (released["class_name"], released["registered_name"])
    for section in ("config", "build_config"):
        expected_keys = {key for key in list_key_paths(released.get(section)) if "shared_object_id" not in key}
        assert list_key_paths(written.get(section)) >= expected_keys


@pytest.mark.parametrize("name", LAYOUTS["models"])
@pytest.mark.slow
def test_model_has_its_released_weight_paths(name, tmp_path):
    released = LAYOUTS["models"][name]
    keras.saving.deserialize_keras_object(released["config"]).save(tmp_path / "m.keras")
    assert read_weight_shapes(tmp_path / "m.keras") == released["weights"]
