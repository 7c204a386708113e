import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from helpers import run_python
from tfedge import Gallery, InputError
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel

MODEL = GalleryModel("model-a", b"its file", "scan")


def create_palm(name, seed):
    return EnrolledPalm(name, np.random.default_rng(seed).normal(size=(1, 1, 256)).astype("float32"))


def list_names(gallery):
    return [palm.name for palm in gallery.contents().palms]


@pytest.fixture
def gallery(tmp_path):
    gallery = Gallery(tmp_path / "g.db", "model-a")
    gallery.add([create_palm("ada", 0)], MODEL)
    return gallery


def test_file_has_mode_600_and_is_bound_to_model_id(gallery):
    assert stat.S_IMODE(gallery.path.stat().st_mode) == 0o600
    with pytest.raises(InputError, match="another model"):
        Gallery(gallery.path, "model-b")


def test_names_may_be_arbitrary_text(gallery):
    unusual_names = ["'); DROP TABLE people; --", "李 雷", "a\nb\0c", "=1+1", "007", "\udcff", "Zoë"]
    gallery.add([create_palm(name, i) for i, name in enumerate(unusual_names)], MODEL)
    assert set(gallery.people()) == {"ada", *unusual_names}
    np.testing.assert_array_equal(gallery.contents().palms[-1].template, create_palm("", 6).template)
    gallery.remove("Zoe\u0308")
    assert "Zoë" not in gallery.people()


def test_enrollment_is_atomic_and_replaces_only_on_request(gallery):
    with pytest.raises(InputError, match="already enrolled"):
        gallery.add([create_palm("bob", 1), create_palm("ada", 2)], MODEL)
    assert list(gallery.people()) == ["ada"]
    gallery.add([create_palm("ada", 2)], MODEL, replace=True)
    assert create_palm("", 0).template.tobytes()[:32] not in gallery.path.read_bytes()


@pytest.mark.parametrize("handedness_pair", [("left", "right"), ("", ""), ("", "left"), ("right", "")])
@pytest.mark.parametrize("key", [None, bytes(range(32))], ids=["plain", "encrypted"])
def test_keep_existing_adds_palm_and_preserves_dates(tmp_path, monkeypatch, handedness_pair, key):
    gallery = Gallery(tmp_path / "g.db", key=key)
    first, second = (
        create_palm("ada", seed)._replace(handedness=handedness) for seed, handedness in enumerate(handedness_pair)
    )
    gallery.add([first], MODEL, until="2999-01-01")
    (before,) = gallery.listing()
    monkeypatch.setattr("tfedge.palms.gallery.gallery.format_timestamp", lambda: "2998-01-01T00:00:00+00:00")
    gallery.add([second], MODEL, keep_existing=True)
    assert gallery.listing()[0].palms == [handedness or "unknown" for handedness in sorted(handedness_pair)]
    dates = {(palm.enrolled_at, palm.expires_at) for palm in gallery.contents().palms}
    assert dates == {(before.enrolled, "2999-01-01")}
    gallery.set_until("ada", "never")
    for stored, expected in zip(gallery.contents().palms, (first, second), strict=True):
        assert stored.handedness == expected.handedness and np.array_equal(stored.template, expected.template)


def test_keep_existing_replaces_duplicate_only_on_request(gallery):
    gallery.add([create_palm("ada", 1)._replace(handedness="left")], MODEL, keep_existing=True)
    other_left = create_palm("ada", 2)._replace(handedness="left", sample_count=5)
    for duplicate in (create_palm("ada", 0), other_left):
        with pytest.raises(InputError, match="already has"):
            gallery.add([duplicate], MODEL, keep_existing=True)
    assert gallery.people() == {"ada": 2}
    gallery.add([other_left], MODEL, replace=True, keep_existing=True, until="2999-01-01")
    assert [(palm.handedness, palm.sample_count, palm.expires_at) for palm in gallery.contents().palms] == [
        ("", 1, "2999-01-01"),
        ("left", 5, "2999-01-01"),
    ]


def test_log_returns_reason_codes(gallery):
    gallery.log.record_event("refused", code="blurred")
    assert [event["code"] for event in gallery.log.read_events()] == [None, "blurred"]


def test_removal_erases_name_and_template_bytes(gallery):
    gallery.add([create_palm(f"person-{i:03d}", i + 1) for i in range(300)], MODEL)
    gallery.remove("person-123")
    content = b"".join(path.read_bytes() for path in gallery.path.parent.iterdir())
    assert b"person-123" not in content and create_palm("", 124).template.tobytes()[:32] not in content
    assert b"person-124" in content and len(gallery.people()) == 300


def test_changes_by_other_processes_and_restored_backup_are_detected(gallery, tmp_path):
    assert list_names(gallery) == ["ada"]
    shutil.copy(gallery.path, tmp_path / "backup")
    setup_code = "import sys, numpy, tfedge; from tfedge.palms.gallery.store import EnrolledPalm; "
    setup_code += "g = tfedge.Gallery(sys.argv[1]); "
    run_python(
        setup_code + "g.add([EnrolledPalm('bob', numpy.ones((1, 1, 256)))], g.model()); g.remove('ada')", gallery.path
    )
    assert list_names(gallery) == ["bob"]
    (tmp_path / "backup").replace(gallery.path)
    assert list_names(gallery) == ["ada"]


def test_foreign_files_and_newer_formats_are_rejected_unchanged(gallery, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be mistaken for one" * 9)
    with (
        closing(sqlite3.connect(tmp_path / "other.db")) as other_database,
        closing(sqlite3.connect(gallery.path)) as gallery_database,
    ):
        other_database.execute("CREATE TABLE t (x)")
        gallery_database.execute("PRAGMA user_version = 99")
    for name, expected_message in (
        ("notes.txt", "not a database"),
        ("other.db", "not a gallery"),
        ("g.db", "format 99 is newer"),
    ):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match=expected_message):
            Gallery(tmp_path / name, "model-a").add([create_palm("bob", 1)], MODEL)
        assert (tmp_path / name).read_bytes() == before


ENROLLMENT_SCRIPT = """
import sys, numpy as np
from tfedge import Gallery
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel
gallery = Gallery(sys.argv[1], "model-a")
for i in range(int(sys.argv[3])):
    name = f"{sys.argv[2]}-{i}"
    gallery.add([EnrolledPalm(name, np.full((1, 1, 256), i))], GalleryModel("model-a", None, "scan"))
    assert [palm.template.max() for palm in gallery.contents().palms if palm.name == name] == [i]
    print(name, flush=True)
"""


def test_concurrent_enrollment_by_eight_processes_loses_no_subject(tmp_path):
    processes = [
        subprocess.Popen([sys.executable, "-c", ENROLLMENT_SCRIPT, tmp_path / "g.db", str(i), "15"]) for i in range(8)
    ]
    assert [process.wait(200) for process in processes] == [0] * 8
    assert len(Gallery(tmp_path / "g.db").people()) == 120
    assert [event["event"] for event in Gallery(tmp_path / "g.db").log.read_events()] == ["enrolled"] * 120


def test_killed_process_loses_no_confirmed_enrollment(gallery):
    confirmed = {"ada"}
    for attempt, delay_s in enumerate(np.random.default_rng(0).uniform(0, 0.05, 4)):
        command = [sys.executable, "-c", ENROLLMENT_SCRIPT, gallery.path, str(attempt), "9999"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            confirmed.add(process.stdout.readline().strip())
            time.sleep(delay_s)
            process.kill()
            confirmed.update(process.stdout.read().split())
        assert confirmed <= set(list_names(gallery))
