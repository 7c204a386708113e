"""Event logs and their galleries, written by commit f9cc735. They are never regenerated.

Each `NAME.json` has the events that the same commit read back from `NAME.db-log`. The log has no key of its own.
"""

import json
import shutil
import time
from datetime import datetime

import pytest

from helpers import ROOT
from tfedge import Gallery


@pytest.mark.parametrize(
    ("name", "key"), [("plain", None), ("encrypted", bytes(range(32)))], ids=["plain", "encrypted"]
)
def test_stored_event_log_returns_every_event(name, key, tmp_path, monkeypatch):
    directory = shutil.copytree(ROOT / "tests" / "format3" / "event-log", tmp_path / "event-log")
    expected_events = json.loads((directory / f"{name}.json").read_text(encoding="utf-8"))
    # The fixture would otherwise age out of the retention period.
    monkeypatch.setattr(time, "time", lambda: datetime.fromisoformat(expected_events[-1]["time"]).timestamp() + 60)

    gallery = Gallery(directory / f"{name}.db", key=key)

    assert {palm.name: palm.expires_at for palm in gallery.contents().palms} == {"ada": None, "Zoë": "2020-01-31"}
    for event, expected in zip(gallery.log.read_events(), expected_events, strict=True):
        assert event.items() >= expected.items()
