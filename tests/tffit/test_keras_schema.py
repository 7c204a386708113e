"""`.keras` files across renames, and from newer releases."""

import json
import zipfile

import keras
import numpy as np
import pytest

from tfedge import InputError
from tffit.keras_files import load_keras_file
from tffit.keras_schema import STORED_CLASSES, Renames, register_stored_class
from tfpalm import MultiViewProjection


class Head(keras.layers.Layer):
    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.width = width

    def build(self, places_shape, other_shape):
        self.look_for = keras.layers.Dense(self.width)
        self.look_for.build(places_shape)

    def call(self, places, other):
        return self.look_for(places + other)

    def get_config(self):
        return {**super().get_config(), "width": self.width}


class RenamedHead(keras.layers.Layer):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.units = units

    def build(self, positions_shape, other_shape):
        # This name sorts before the stored one, so Keras would find it first.
        self.attention_query = keras.layers.Dense(self.units)
        self.attention_query.build(positions_shape)

    def call(self, positions, other):
        return self.attention_query(positions + other)

    def get_config(self):
        return {**super().get_config(), "units": self.units}


def test_files_load_in_both_directions_across_a_rename(tmp_path, monkeypatch):
    def register_head(target, renames):
        monkeypatch.setitem(STORED_CLASSES, "test>Head", renames)
        return register_stored_class("test>Head")(target)

    path, features, inputs = tmp_path / "m.keras", np.float32([[1, 2, 3]]), keras.Input((3,))
    model = keras.Model(inputs, register_head(Head, Renames())(2)(inputs, inputs))
    model.save(path)

    arguments = {"width": "units", "places_shape": "positions_shape"}
    register_head(RenamedHead, Renames(attributes={"look_for": "attention_query"}, arguments=arguments))
    renamed = keras.saving.load_model(path)
    assert type(renamed.layers[1]) is RenamedHead
    np.testing.assert_array_equal(renamed(features), model(features))

    renamed.save(path)
    register_head(Head, Renames())
    np.testing.assert_array_equal(keras.saving.load_model(path)(features), model(features))


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_name"),
    [("tfpalm>MultiViewProjection", "tfpalm>Added", "tfpalm>Added"), ('"shear_deg"', '"added"', "added")],
)
def test_unknown_class_or_config_key_raises_upgrade_error(old_text, new_text, expected_name, tmp_path):
    model = keras.Sequential([keras.Input((8, 8, 1)), MultiViewProjection()])
    with zipfile.ZipFile(tmp_path / "m.keras", "w") as archive:
        archive.writestr(
            "config.json", json.dumps(keras.saving.serialize_keras_object(model)).replace(old_text, new_text)
        )
    with pytest.raises(InputError, match=rf"m\.keras: .*{expected_name}.*upgrade tfhand"):
        load_keras_file(tmp_path / "m.keras")
