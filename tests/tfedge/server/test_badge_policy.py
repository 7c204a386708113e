"""The rules of a served door, on single frames."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import parse_json_lines, run_command
from tfedge import Frame, InputError
from tfedge.server.config import DoorConfig
from tfedge.server.doors.badge_policy import BadgePolicy
from tfedge.server.shared_gallery import SharedGallery


@pytest.fixture
def decide(enrolled_recognizer, get_photos):
    """Return a function from a policy to the name or the reason code of a presentation by "staff 0"."""
    for subject in (0, 2):
        enrolled_recognizer.gallery.update_subject(f"staff {subject}", permissions={"badge": str(subject)})
    sample = next(enrolled_recognizer.model.encode_hands(get_photos(0)[2]))

    def decide_presentation(policy, depth_checked=False, age_s=0, before_attempt=lambda: None):
        samples = iter([sample._replace(result=sample.result._replace(depth_checked=depth_checked))])
        try:
            probe = next(policy.filter_samples(samples, Frame(time_s=time.monotonic() - age_s))).get_features()
            before_attempt()
            decision = policy.compare_probe(enrolled_recognizer, probe, 1).decision
        except InputError as error:
            return error.code
        finally:
            policy.consume_badge()
        return decision.name or decision.code

    return decide_presentation


def create_policy(has_depth=False, badge=None, **settings):
    policy = BadgePolicy("front", DoorConfig(**settings), lambda: has_depth, lambda code: None)
    policy.set_badge(badge)
    return policy


def test_badge_and_depth_rules(decide):
    assert decide(create_policy()) == "badge_required"
    assert decide(create_policy(badge="2")) == "no_match"
    assert decide(create_policy(badge="0", badge_timeout_s=0)) == "badge_required"
    policy = create_policy(badge="0")
    assert [decide(policy), decide(policy)] == ["staff 0", "badge_required"]
    policy.set_badge("0")
    assert decide(policy, before_attempt=lambda: policy.set_badge(None)) == "badge_required"
    assert decide(create_policy(allow_2d=True)) == "staff 0"
    assert decide(create_policy(allow_2d=True), age_s=6) == "stale_sample"
    assert decide(create_policy(True), depth_checked=True) == "staff 0"
    assert decide(create_policy(True, badge="2"), depth_checked=True) == "no_match"
    assert decide(create_policy(True, require_badge=True), depth_checked=True) == "badge_required"
    assert decide(create_policy(True, badge="0")) == "no_depth"


def test_permitted_doors_apply_to_the_server_and_to_watch(decide, enrolled_recognizer, cameras):
    gallery = enrolled_recognizer.gallery
    gallery.update_subject("staff 0", permissions={"doors": ["lab"]})
    assert decide(create_policy(allow_2d=True)) == decide(create_policy(badge="0")) == "wrong_door"
    argv = "tfpalm", "identify", "--watch", cameras.directory / "presentation.mp4", "--allow-2d"
    for options, code in (((), "wrong_door"), (("--door", "lab"), None)):
        assert [
            event["code"] for event in parse_json_lines(run_command(*argv, "--gallery", gallery.path, *options))
        ] == [code]


def test_readers_are_not_blocked_by_a_write(enrolled_recognizer):
    gallery, seen_names = SharedGallery(enrolled_recognizer.gallery.path), []
    palm = gallery.contents().palms[0]

    def read_from_another_thread(enrolled_palms):
        with ThreadPoolExecutor() as executor:
            seen_names.extend(executor.submit(gallery.contents).result(timeout=60).names)
        return [palm._replace(name="new")]

    gallery.add([palm._replace(name="new")], gallery.model(), validate=read_from_another_thread)
    assert gallery.contents().names == {*seen_names, "new"} and "new" not in seen_names
