"""Access expiry and the audit log."""

import sqlite3
import stat
import time
from datetime import date, datetime, timedelta

import pytest

from helpers import get_photo_path, parse_json_lines, run_command
from tfedge import Gallery, InputError
from tfedge.palms.gallery import audit_log, log_file
from tfedge.palms.gallery.decision_log import log_decision
from tfedge.palms.gallery.expiry import check_expiry

TODAY, DAY = date.today(), timedelta(days=1)


@pytest.mark.parametrize(
    ("until", "is_accepted"),
    [
        (TODAY + DAY, True),
        (TODAY - DAY, False),
        ("never", True),
        ("2001-01-01 18:00", False),
        ("2999-01-01T00:00Z", True),
    ],
)
def test_expiry_determines_acceptance(enrolled_recognizer, palm_photo_directory, until, is_accepted):
    enrolled_recognizer.enroll("temp", get_photo_path(palm_photo_directory, 1, 0), until=until)
    for decision in (
        enrolled_recognizer.identify(get_photo_path(palm_photo_directory, 1, 1)),
        enrolled_recognizer.verify("temp", get_photo_path(palm_photo_directory, 1, 1)),
    ):
        assert (decision.match, decision.name) == (is_accepted, "temp" if is_accepted else None)
        assert decision.reason == (None if is_accepted else "this person's access has ended")
    assert enrolled_recognizer.gallery.log.read_events()[-1]["name"] == "temp"


def test_expiry_date_is_inclusive_and_clock_error_rejects_temporary_access():
    assert check_expiry(None, date.today().isoformat()) is None
    assert check_expiry("2998-01-01T00:00:00+00:00", "2999-01-01").code == "clock_error"
    assert check_expiry("2998-01-01T00:00:00+00:00", None) is None


def test_expiry_is_listed_survives_reenrollment_and_can_be_changed(enrolled_recognizer, palm_photo_directory):
    def enroll_and_list(*arguments):
        options = "--gallery", enrolled_recognizer.gallery.path
        assert run_command("tfpalm", "enroll", "temp", *arguments, *options).exit_code == 0
        return parse_json_lines(run_command("tfpalm", "list", *options, "--json"))[-1]

    summary = enroll_and_list(get_photo_path(palm_photo_directory, 1, 0), "--until", "2020-02-02")
    assert (summary["name"], summary["palms"], summary["until"]) == ("temp", ["left"], "2020-02-02")
    assert abs(datetime.fromisoformat(summary["enrolled"]).timestamp() - time.time()) < 600
    probe_path = get_photo_path(palm_photo_directory, 1, 2)
    assert enroll_and_list(get_photo_path(palm_photo_directory, 1, 1), "--force")["until"] == "2020-02-02"
    assert not enrolled_recognizer.identify(probe_path)
    assert enroll_and_list("--until", "never")["until"] is None
    assert enrolled_recognizer.identify(probe_path)


def test_log_omits_scores_and_file_names_and_redacts_removed_name(enrolled_recognizer, palm_photo_directory, tmp_path):
    (invalid_path := tmp_path / "staff 0.jpg").write_text("no picture")
    for path in (
        get_photo_path(palm_photo_directory, 0, 2),
        get_photo_path(palm_photo_directory, 2, 2),
        get_photo_path(palm_photo_directory, 8, 2),
        invalid_path,
    ):
        run_command("tfpalm", "identify", path, "--gallery", enrolled_recognizer.gallery.path)
    invalid_path.unlink()
    enrolled_recognizer.remove("staff 0")
    events = parse_json_lines(run_command("tfpalm", "log", "--gallery", enrolled_recognizer.gallery.path, "--json"))
    assert [(event["event"], event["name"]) for event in events] == [
        *[("enrolled", name) for name in (None, "staff 2", "staff 4", "staff 6")],
        *[("admitted", None), ("admitted", "staff 2"), ("turned away", None), ("refused", None), ("removed", None)],
    ]
    expected_keys = {"time", "event", "name", "code", "until", "depth_checked", "reason"}
    assert {key for event in events for key in event} == expected_keys
    assert all(b"staff 0" not in path.read_bytes() for path in tmp_path.iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert run_command("tfpalm", "log", "--gallery", tmp_path / "mistyped.db").exit_code == 2


def test_subject_removed_during_decision_is_redacted_from_log(enrolled_recognizer, palm_photo_directory):
    comparison = enrolled_recognizer.compare_probe(
        enrolled_recognizer.model.encode(get_photo_path(palm_photo_directory, 0, 2))
    )
    Gallery(enrolled_recognizer.gallery.path).remove("staff 0")
    log_decision(enrolled_recognizer.gallery, comparison)
    assert comparison.subject_name == "staff 0"
    assert all(event["name"] != "staff 0" for event in enrolled_recognizer.gallery.log.read_events())


def test_logging_does_not_invalidate_gallery_snapshot(enrolled_recognizer, palm_photo_directory):
    time.sleep(0.1)
    snapshot = enrolled_recognizer.gallery.contents()
    assert enrolled_recognizer.identify(get_photo_path(palm_photo_directory, 0, 2))
    assert enrolled_recognizer.gallery.contents() is snapshot


def test_log_event_count_is_bounded(enrolled_recognizer, monkeypatch):
    log = enrolled_recognizer.gallery.log
    monkeypatch.setattr(audit_log, "MAX_EVENTS", 50)
    log.record_events("repeated", [(str(index), {}) for index in range(80)])
    assert [event["name"] for event in log.read_events()] == [str(index) for index in range(30, 80)]


def test_damaged_locked_or_deleted_log_blocks_no_decision(
    enrolled_recognizer, palm_photo_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(log_file, "_BUSY_TIMEOUT_S", 0.05)
    for path in tmp_path.glob("*-log*"):
        path.unlink()
    assert enrolled_recognizer.identify(get_photo_path(palm_photo_directory, 0, 2))
    assert len(enrolled_recognizer.gallery.log.read_events()) == 1
    (other_writer := sqlite3.connect(enrolled_recognizer.gallery.log.path)).execute("BEGIN IMMEDIATE")
    assert enrolled_recognizer.identify(get_photo_path(palm_photo_directory, 0, 2))
    other_writer.close()
    enrolled_recognizer.gallery.log.path.write_text("not a database, but long enough to be mistaken for one" * 99)
    assert enrolled_recognizer.identify(get_photo_path(palm_photo_directory, 0, 2))
    with pytest.raises(InputError, match=r"staff.db-log: .*delete it"):
        enrolled_recognizer.gallery.log.read_events()
