"""Backups, and galleries and logs that are replaced, moved or emptied."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from gallery_helpers import KEY, MODEL, create_gallery, enroll_names, list_events, read_related_bytes
from helpers import ROOT, parse_json_lines, run_command, run_python
from tfedge import Gallery, InputError
from tfedge.palms.gallery import journals
from tfedge.palms.gallery.store import GalleryStore

PAGE_BYTES = 4096
COPY_METHODS = pytest.mark.parametrize("copy", [shutil.copyfile, os.replace], ids=["cp", "mv"])


@pytest.fixture(params=[None, KEY], ids=["plain", "encrypted"])
def key(request):
    return request.param


@contextmanager
def keep_journal(gallery):
    """Leave the journal of the block's first transaction, as a kill just before its deletion at commit does."""
    journal_path, link_path = Path(f"{gallery.path}-journal"), gallery.path.with_name("journal-link")
    insert = GalleryStore.insert_palms

    def insert_and_link_journal(store, palms):
        insert(store, palms)
        os.link(journal_path, link_path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GalleryStore, "insert_palms", insert_and_link_journal)
        patch.setattr(Gallery, "_compact", lambda self: None)
        yield journal_path
    link_path.rename(journal_path)


@COPY_METHODS
@pytest.mark.parametrize("is_running", [False, True], ids=["restarted", "running"])
@pytest.mark.parametrize("is_ancestor", [False, True], ids=["other gallery", "earlier state"])
def test_stale_journal_is_not_replayed_into_a_restored_backup(tmp_path, key, copy, is_running, is_ancestor):
    gallery, backup_path = create_gallery(tmp_path / "g.db", "ada", key=key), tmp_path / "backup.db"
    if is_ancestor:
        shutil.copyfile(gallery.path, backup_path)
    else:
        enroll_names(create_gallery(backup_path, "ada", key=key), "ada", replace=True)
    expected_bytes = backup_path.read_bytes()
    assert enroll_names(gallery, "mallory").contents().names == {"ada", "mallory"}
    with keep_journal(gallery) as journal_path:
        enroll_names(gallery, "mallory", replace=True)
    copy(backup_path, gallery.path)
    assert (gallery if is_running else Gallery(gallery.path, key=key)).contents().names == {"ada"}
    assert gallery.path.read_bytes() == expected_bytes and not journal_path.exists()
    assert list_events(gallery) == [("enrolled", "ada"), ("enrolled", None), ("enrolled", None), ("replaced", None)]
    assert b"mallory" not in read_related_bytes(gallery)


@pytest.mark.parametrize("stored_path", ["format1/gallery.db", "format2/gallery.db", "format3/event-log/plain.db"])
@pytest.mark.parametrize("byte_count", [None, 5000], ids=["whole", "partly copied"])
def test_stale_journal_leaves_a_backup_of_any_format_unchanged(tmp_path, stored_path, byte_count):
    gallery = create_gallery(tmp_path / "g.db", "mallory")
    with keep_journal(gallery):
        enroll_names(gallery, "eve")
    gallery.path.write_bytes(expected_bytes := (ROOT / "tests" / stored_path).read_bytes()[:byte_count])
    result = run_command("tfpalm", "list", "--gallery", gallery.path)
    assert gallery.path.read_bytes() == expected_bytes
    assert result.exit_code == 2 if byte_count else "ada" in result.stdout


@pytest.mark.parametrize(
    "change",
    [
        lambda gallery: enroll_names(gallery, "bob", "eve"),
        lambda gallery: gallery.set_until("ada", "2999-01-01"),
        lambda gallery: gallery.encrypt(KEY[::-1]),
    ],
    ids=["add", "set_until", "encrypt"],
)
def test_partly_written_commit_is_rolled_back(tmp_path, key, change):
    gallery = create_gallery(tmp_path / "g.db", "ada", key=key)
    old_bytes = gallery.path.read_bytes()
    with keep_journal(gallery) as journal_path:
        change(gallery)
    new_bytes, journal_bytes = gallery.path.read_bytes(), journal_path.read_bytes()

    def dump_after_recovery(content):
        gallery.path.write_bytes(content)
        journal_path.write_bytes(journal_bytes)
        Gallery(gallery.path)
        with closing(sqlite3.connect(gallery.path)) as database:
            return database.execute("PRAGMA integrity_check").fetchall(), list(database.iterdump())

    expected_states = [dump_after_recovery(old_bytes), dump_after_recovery(new_bytes)]
    for offset in range(PAGE_BYTES, len(new_bytes), PAGE_BYTES):
        assert dump_after_recovery(new_bytes[:offset] + old_bytes[offset:]) in expected_states


def test_commits_sync_the_directory(tmp_path):
    with create_gallery(tmp_path / "g.db", "ada")._connect() as database:
        assert database.execute("PRAGMA synchronous").fetchone() == (3,)


@COPY_METHODS
@pytest.mark.parametrize("writer", ["killed", "running", "exits"])
def test_stale_wal_is_not_replayed_into_a_restored_log(tmp_path, copy, writer):
    path, backup_path = create_gallery(tmp_path / "g.db", "ada").path, tmp_path / "backup-log"
    shutil.copyfile(f"{path}-log", backup_path)
    create_gallery(path, "bob")
    if writer == "killed":
        code = "import os, sys, tfedge; g = tfedge.Gallery(sys.argv[1]); "
        code += "g.log.record_event('admitted', 'bob'); os._exit(0)"
        run_python(code, path)
    else:
        gallery = Gallery(path)
        gallery.log.record_event("admitted", "bob")
    copy(backup_path, f"{path}-log")
    if writer == "running":
        gallery.log.record_event("refused")
    gallery = None
    events = [event for event in list_events(Gallery(path)) if event[0] != "replaced"]
    assert events == [("enrolled", "ada"), ("refused", None)][: 1 + (writer == "running")]


def test_wal_of_a_killed_writer_is_recovered(tmp_path):
    gallery = create_gallery(tmp_path / "g.db", "ada")
    for _ in range(400):
        gallery.log.record_event("admitted", "ada")
    snapshot_directory = shutil.copytree(tmp_path, tmp_path / "snapshot", ignore=shutil.ignore_patterns("snapshot"))
    assert list_events(Gallery(snapshot_directory / "g.db")) == [("enrolled", "ada"), *[("admitted", "ada")] * 400]


def test_wal_that_restarts_during_the_check_is_kept(tmp_path, monkeypatch):
    gallery = create_gallery(tmp_path / "g.db", "ada")
    wal_path = Path(f"{gallery.log.path}-wal")

    def scan_while_restarting(wal, header):
        wal_path.write_bytes(bytes(len(header)))
        yield b"from a partial scan"

    monkeypatch.setattr(journals, "_read_commit_tokens", scan_while_restarting)
    journals.discard_foreign_wal(gallery.log.path)
    assert wal_path.exists()


def test_own_changes_are_not_logged_as_replacements(tmp_path):
    reader = create_gallery(tmp_path / "g.db", "ada", "bob")
    writer = enroll_names(Gallery(reader.path), "eve")
    writer.embed_model(MODEL._replace(content=b"calibrated"))
    writer.remove("bob")
    writer.encrypt(KEY)
    assert list(reader.people()) == ["ada", "eve"]
    assert [event for event, _ in list_events(reader)] == [*["enrolled"] * 3, "removed", "encrypted"]


@pytest.mark.parametrize("damage", ["none", "deleted", "emptied", "truncated", "stale journal"])
def test_backup_and_restore_commands(tmp_path, key, damage):
    gallery, backup_path = create_gallery(tmp_path / "g.db", "ada", "bob", key=key), tmp_path / "backup.db"
    options = backup_path, "--gallery", gallery.path, "--json"
    assert parse_json_lines(run_command("tfpalm", "backup", *options)) == [{"backup": str(backup_path), "people": 2}]
    gallery.remove("bob")
    enroll_names(gallery, "mallory")
    if damage == "stale journal":
        with keep_journal(gallery):
            enroll_names(gallery, "mallory", replace=True)
    elif damage == "deleted":
        gallery.path.unlink()
    elif damage != "none":
        os.truncate(gallery.path, 0 if damage == "emptied" else 5000)

    (result,) = parse_json_lines(run_command("tfpalm", "restore", *options))

    is_readable = damage in ("none", "stale journal")
    assert (result["added"], result["removed"]) == ((["bob"], ["mallory"]) if is_readable else (["ada", "bob"], []))
    assert gallery.contents().names == {"ada", "bob"} and b"mallory" not in read_related_bytes(gallery)
    assert list_events(gallery)[-2:] == [("enrolled", None), ("replaced", None)]
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_rejected_backup_or_restore_changes_no_file(tmp_path):
    gallery = create_gallery(tmp_path / "g.db", "ada", key=KEY)
    create_gallery(tmp_path / "plain.db", "bob")
    damaged = bytearray(gallery.path.read_bytes())
    damaged[5 * PAGE_BYTES + 100] ^= 1
    (tmp_path / "damaged.db").write_bytes(damaged)
    (tmp_path / "empty.db").touch()
    (tmp_path / "notes.txt").write_text("not a database" * 20)
    expected = {path: path.read_bytes() for path in tmp_path.glob("*.*") if "-log" not in path.name}
    for operation, message in (
        (lambda: gallery.backup(tmp_path / "plain.db"), "already exists"),
        (lambda: gallery.backup(gallery.path, replace=True), "is a file of the gallery"),
        (lambda: gallery.backup(gallery.log.path, replace=True), "is a file of the gallery"),
        (lambda: gallery.backup(tmp_path / "typo" / "b.db"), "does not exist"),
        (lambda: Gallery(tmp_path / "damaged.db").backup(tmp_path / "plain.db", replace=True), "damaged"),
        (lambda: gallery.restore(tmp_path / "absent.db"), "no such backup"),
        (lambda: gallery.restore(tmp_path / "empty.db"), "empty"),
        (lambda: gallery.restore(tmp_path / "notes.txt"), "not a database"),
        (lambda: gallery.restore(tmp_path / "damaged.db"), "damaged"),
        (lambda: gallery.restore(tmp_path / "plain.db"), "not encrypted"),
        (lambda: Gallery(tmp_path / "notes.txt", validate=False).restore(gallery.path), "is not a gallery"),
    ):
        with pytest.raises(InputError, match=message):
            operation()
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*") if "-log" not in path.name} == expected


@pytest.mark.parametrize("action", ["moved", "emptied"])
def test_gallery_that_disappears_is_an_error_and_keeps_its_log(tmp_path, action):
    path = tmp_path / "g.db"
    gallery = Gallery(path)
    assert not gallery.contents(missing_ok=True).palms
    content = create_gallery(path, "ada").path.read_bytes()
    assert gallery.contents(missing_ok=True).names == {"ada"}
    path.rename(tmp_path / "elsewhere.db") if action == "moved" else os.truncate(path, 0)
    for read in (lambda: gallery.contents(missing_ok=True), gallery.listing, Gallery(path).contents):
        with pytest.raises(InputError) as raised:
            read()
        assert raised.value.code == "gallery_unavailable"
    path.write_bytes(content)
    assert gallery.contents().names == {"ada"} and list_events(gallery) == [("enrolled", "ada")]


def test_new_gallery_beside_an_old_log_is_a_replacement(tmp_path):
    create_gallery(tmp_path / "g.db", "ada").path.unlink()
    expected_events = [("enrolled", None), ("replaced", None), ("enrolled", "bob")]
    assert list_events(create_gallery(tmp_path / "g.db", "bob")) == expected_events


def test_mistyped_gallery_path_creates_no_directory(tmp_path):
    with pytest.raises(InputError, match="typo does not exist"):
        create_gallery(tmp_path / "a" / "typo" / "g.db", "ada")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", ["none", "deleted", "emptied", "truncated", "log deleted"])
@pytest.mark.parametrize("is_converted", [False, True], ids=["created encrypted", "converted"])
def test_plain_backup_does_not_replace_an_encrypted_gallery(tmp_path, damage, is_converted):
    backup_path = create_gallery(tmp_path / "backup.db", "bob").path
    gallery = create_gallery(tmp_path / "g.db", "ada", key=None if is_converted else KEY)
    if is_converted:
        gallery.encrypt(KEY)
    if damage in ("emptied", "truncated"):
        os.truncate(gallery.path, 0 if damage == "emptied" else 5000)
    elif damage != "none":
        (gallery.path if damage == "deleted" else gallery.log.path).unlink()
    expected_bytes = gallery.path.exists() and gallery.path.read_bytes()
    argv = "tfpalm", "restore", backup_path, "--gallery", gallery.path, "--force"

    result = run_command(*argv)

    assert result.exit_code == 2 and "backup.db: is not encrypted" in result.stderr
    assert (gallery.path.exists() and gallery.path.read_bytes()) == expected_bytes
    Gallery(backup_path).encrypt(KEY)
    assert run_command(*argv).exit_code == 0 and gallery.contents().names == {"bob"}
