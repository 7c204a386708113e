"""Log retention and expiry under a wrong wall clock."""

import shutil
import time
from datetime import date, timedelta

import pytest

from gallery_helpers import create_gallery, enroll_names, list_events
from helpers import ROOT
from tfedge import Gallery

DAY_S = 86_400


class FakeClock:
    def __init__(self):
        self.true_s, self.error_s, self.uptime_s = time.time(), 0, 1000

    def advance_days(self, days):
        self.true_s += days * DAY_S
        self.uptime_s += days * DAY_S

    def reset_to_1970(self):
        self.error_s, self.uptime_s = 30 - self.true_s, 30


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(time, "time", lambda: clock.true_s + clock.error_s)
    monkeypatch.setattr(time, "monotonic", lambda: clock.uptime_s)
    return clock


@pytest.mark.parametrize("is_migrated", [False, True], ids=["new log", "stored log"])
@pytest.mark.parametrize("error_days", [365, 91, 36_500, -365, -20_000])
def test_wrong_clock_deletes_no_event(tmp_path, clock, error_days, is_migrated):
    if is_migrated:
        gallery = Gallery(shutil.copytree(ROOT / "tests/format3/event-log", tmp_path / "log") / "plain.db")
    else:
        gallery = create_gallery(tmp_path / "g.db", "ada")
    expected_events = list_events(gallery)
    for error_s in [error_days * DAY_S, 0] * 3:
        clock.error_s = error_s
        assert list_events(gallery) == expected_events
        gallery.log.record_event("admitted", "ada")
        expected_events.append(("admitted", "ada"))


def test_events_stamped_1970_are_kept_for_the_retention_period(tmp_path, clock):
    clock.reset_to_1970()
    gallery = create_gallery(tmp_path / "g.db", "ada")
    clock.error_s = 0
    for days, expected_count in ((0, 1), (89, 1), (2, 0)):
        clock.advance_days(days)
        assert len(gallery.log.read_events()) == expected_count


def test_retention_applies_to_a_device_that_reboots_daily(tmp_path, clock):
    gallery = create_gallery(tmp_path / "g.db", "ada")
    for _ in range(100):
        clock.advance_days(1.001)
        clock.uptime_s = 30
        gallery.log.record_event("refused")
    assert list_events(gallery) == [("refused", None)] * 90


@pytest.mark.parametrize("stored_format", ["format1", "format2"])
def test_unset_clock_restores_no_subject_without_enrollment_date(tmp_path, clock, stored_format):
    gallery = Gallery(shutil.copyfile(ROOT / "tests" / stored_format / "gallery.db", tmp_path / "g.db"))
    gallery.set_until("ada", date.today() - timedelta(days=5))
    (palm,) = (palm for palm in gallery.contents().palms if palm.name == "ada")
    assert gallery.check_access(palm).code == "expired"
    clock.error_s = -10 * DAY_S
    assert gallery.check_access(palm).code == "clock_error"
    clock.reset_to_1970()
    gallery.log.path.unlink()
    assert gallery.check_access(palm).code == "clock_error"
    assert gallery.check_access(palm._replace(expires_at=None)) is None


def test_clock_set_back_to_before_an_expiry_restores_no_access(tmp_path, clock):
    gallery = create_gallery(tmp_path / "g.db", "ada", until=date.today() + timedelta(days=10))
    (palm,) = gallery.contents().palms
    clock.advance_days(20)
    gallery.log.record_event("refused")
    for error_days in (-12, -14, -16):
        clock.error_s = error_days * DAY_S
        gallery.log.record_event("refused")
        assert gallery.check_access(palm).code == "clock_error"


def test_corrected_clock_that_was_ahead_denies_no_valid_access(tmp_path, clock):
    gallery = create_gallery(tmp_path / "g.db", "ada", until=date.today() + timedelta(days=10))
    (palm,) = gallery.contents().palms
    clock.error_s = 365 * DAY_S
    enroll_names(gallery, "bob")
    assert gallery.check_access(palm).code == "expired"
    clock.error_s = 0
    assert gallery.check_access(palm) is None
