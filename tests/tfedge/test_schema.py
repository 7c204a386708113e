"""Stored files across added and renamed fields, and from newer releases."""

from dataclasses import dataclass, field, make_dataclass, replace

import numpy as np
import pytest

from tfedge import InputError
from tfedge.cli.inspection import read_model_metadata
from tfedge.hands.thresholds import TrackingThresholds
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.schema import PALM_METADATA
from tfedge.runtime import metadata as metadata_module
from tfedge.runtime.model_file import ModelFile
from tfedge.schema import Schema


@dataclass(frozen=True)
class Limits:
    max_ratio: float
    count: int = 3
    is_enabled: bool = True


LIMITS = Schema("the limits", keys="grain count is_enabled", renamed={"grain": "max_ratio"}, is_settings=True)


def test_new_field_with_a_default_keeps_the_shipped_model_readable():
    extended = make_dataclass("Extended", [("added", int, field(default=7))], bases=(PalmMetadata,), frozen=True)
    file = ModelFile.read("shipped", "palm")
    metadata = extended.from_file(file)
    assert (metadata.added, metadata.calibrations) == (7, PalmMetadata.from_file(file).calibrations)
    assert PALM_METADATA.encode(metadata)["added"] == 7


def test_renamed_field_keeps_its_stored_key():
    assert LIMITS.encode(Limits(1.8)) == {"grain": 1.8, "count": 3, "is_enabled": True}
    assert LIMITS.decode({"grain": 1.8}, Limits) == Limits(1.8)


def test_unmapped_rename_raises_instead_of_using_default():
    with pytest.raises(TypeError, match="no field 'grain'"):
        replace(LIMITS, renamed={}).decode({"grain": 1.8}, Limits)


def test_schema_default_overrides_field_default():
    assert replace(LIMITS, defaults={"count": 1}).decode({"grain": 1.8}, Limits).count == 1


def test_settings_accept_booleans_for_numbers_and_numpy_scalars():
    assert LIMITS.decode({"grain": False, "count": True, "is_enabled": 0}, Limits) == Limits(0, 1, False)
    assert TrackingThresholds(hold_mm=np.float32(2), jump_mm=np.float64(3), search_every=np.int64(4)).search_every == 4


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1, "1", None, object(), np.ones(2)])
def test_invalid_setting_is_named(value):
    with pytest.raises(InputError, match="hold_mm: expected"):
        TrackingThresholds(hold_mm=value)


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        ("shipped", {"tracking": {"added": 1}}, "`added`.*upgrade tfhand"),
        ("shipped-palm", {"gates": {"added": 1}}, "`added`.*upgrade tfhand"),
        ("shipped-palm", {"preprocessing": 99}, "preprocessing 99.*upgrade tfhand"),
        ("shipped", {"window": {"pixels": 80}}, "damaged.*size_mm"),
        ("shipped-palm", {"gates": {"min_area": "half"}}, r"damaged.*gates\.min_area"),
    ],
)
def test_unreadable_metadata_names_the_file_and_the_key(model, overrides, message):
    file = ModelFile.read(model)
    with pytest.raises(InputError, match=rf"\.tflite: .*{message}"):
        read_model_metadata(replace(file, fields=file.fields | overrides))


def test_newer_model_format_raises_upgrade_error(monkeypatch):
    file = ModelFile.read("shipped")
    with monkeypatch.context() as patch:
        patch.setattr(metadata_module, "FORMAT_VERSION", 99)
        content = file.with_metadata({"kind": ["another", "header"]}).content
    with pytest.raises(InputError, match=r"model format 99.*upgrade tfhand"):
        ModelFile.from_bytes(file.path, content)
