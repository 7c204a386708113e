"""Reason codes, parameter names in messages, and escaping."""

import json
import pickle

import pytest

from tfedge import get_prompt
from tfedge.cli.printing import format_message
from tfedge.errors import AcquisitionError, Reason, add_error_context, escape_control_characters, quote_name


def test_code_survives_error_context_pickling_and_json():
    with pytest.raises(AcquisitionError, match=r"^a\.jpg: sharpness") as caught, add_error_context("a.jpg"):
        raise AcquisitionError("sharpness=0.1", Reason.BLURRED)
    code = pickle.loads(pickle.dumps(caught.value)).code
    assert code == "blurred" == f"{code}" and json.dumps(code) == '"blurred"'


def test_every_code_has_a_distinct_prompt():
    assert len({get_prompt(code.value) for code in Reason}) == len(Reason)


def test_command_line_rewrites_parameters_as_flags():
    message = "pass `allow_2d=True`, `replace=True`, `camera=` or `depth_unit_mm=`; got size=3"
    assert format_message(message) == "pass --allow-2d, --force, --camera or --depth-unit; got size=3"


@pytest.mark.parametrize("name", ["山田\u3000太郎", "de\u00a0Vries", "می\u200cشود", "👩\u200d🔬", "\ue000田"])
def test_legitimate_unicode_is_not_escaped(name):
    assert escape_control_characters(name) == name and quote_name(name) == f"'{name}'"


@pytest.mark.parametrize("character", "\x1b\n\x7f\x85\x9b\u2028\u202e\u2066\u200b\udc80", ids=ascii)
def test_control_characters_are_escaped(character):
    assert escape_control_characters(f"a{character}\u3000") == f"a{ascii(character)[1:-1]}\u3000"
