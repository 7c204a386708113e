"""Encrypted galleries."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing, nullcontext

import pytest

from helpers import FORMAT1_DIRECTORY, get_photo_path, get_scan_path, parse_json_lines, run_command
from tfedge import Gallery, InputError, PalmRecognizer
from tfedge.palms.gallery.store import _compute_checksum


@pytest.fixture
def key(tmp_path):
    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_text(os.urandom(24).hex())
    return tmp_path / "key"


@pytest.fixture
def encrypted_recognizer(palm_photo_directory, key, tmp_path):
    recognizer = PalmRecognizer("shipped", tmp_path / "locked.db", key=key)
    recognizer.enroll("ada", get_photo_path(palm_photo_directory, 0, 0), until="2999-01-01")
    recognizer.enroll("bob", get_photo_path(palm_photo_directory, 2, 0))
    return recognizer


def contains_plaintext_template(path, gallery):
    return any(
        palm.template.astype("<f2").tobytes()[3000:3064] in path.read_bytes() for palm in gallery.contents().palms
    )


def test_encrypted_gallery_requires_correct_key(encrypted_recognizer, key, palm_photo_directory, tmp_path):
    def run_identify(*options):
        photo_path, gallery_path = get_photo_path(palm_photo_directory, 0, 1), encrypted_recognizer.gallery.path
        return run_command("tfpalm", "identify", photo_path, "--gallery", gallery_path, "--json", *options)

    key.write_text(key.read_text() + "\r\n")
    assert parse_json_lines(run_identify("--key", key))[0]["name"] == "ada"
    assert not contains_plaintext_template(encrypted_recognizer.gallery.path, encrypted_recognizer.gallery)
    (tmp_path / "wrong").touch(0o600)
    (tmp_path / "wrong").write_bytes(os.urandom(32))
    (tmp_path / "short").write_text("hunter2")
    for options, message in (
        ((), "locked.db: is encrypted; give its key"),
        (("--model", FORMAT1_DIRECTORY.parent.parent / "edge/tfedge/models/palm.tflite"), "is encrypted"),
        (("--key", tmp_path / "wrong"), "locked.db: the key is not this gallery's"),
        (("--key", tmp_path / "short"), "short: expected 32"),
        (("--key", tmp_path / "absent"), "absent: no such file"),
    ):
        result = run_identify(*options)
        assert result.exit_code == 2 and message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("mode", "owner_id", "is_accepted"),
    [
        (0o600, 1000, True),
        (0o400, 1000, True),
        (0o640, 0, True),
        (0o440, 0, True),
        (0o640, 1000, False),
        (0o644, 0, False),
        (0o604, 1000, False),
        (0o660, 0, False),
    ],
)
def test_key_file_permissions(key, tmp_path, monkeypatch, mode, owner_id, is_accepted):
    key.chmod(mode)
    fields = list(key.stat())
    fields[stat.ST_UID] = owner_id
    monkeypatch.setattr(os, "fstat", lambda descriptor: os.stat_result(fields))
    with nullcontext() if is_accepted else pytest.raises(InputError, match=rf"mode {mode:o}.*chmod 600"):
        assert not Gallery(tmp_path / "g.db", key=key).contents(missing_ok=True).palms


def test_list_and_remove_need_no_key_but_enroll_and_extend_do(encrypted_recognizer, palm_photo_directory):
    gallery = "--gallery", encrypted_recognizer.gallery.path
    assert run_command("tfpalm", "enroll", "eve", get_photo_path(palm_photo_directory, 4, 0), *gallery).exit_code == 2
    assert run_command("tfpalm", "enroll", "ada", "--until", "never", *gallery).exit_code == 2
    assert run_command("tfpalm", "remove", "bob", *gallery).exit_code == 0
    assert [line["name"] for line in parse_json_lines(run_command("tfpalm", "list", *gallery, "--json"))] == ["ada"]
    assert encrypted_recognizer.identify(get_photo_path(palm_photo_directory, 0, 1))
    assert not encrypted_recognizer.identify(get_photo_path(palm_photo_directory, 2, 1))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE palms SET until = NULL",
        "UPDATE palms SET name = CAST('eve' AS BLOB) WHERE name = CAST('bob' AS BLOB)",
        "UPDATE palms SET template = (SELECT max(template) FROM palms)",
        "UPDATE palms SET template = CAST(substr(template, 1, 99) || 'altered!' || substr(template, 108) AS BLOB)",
        "UPDATE palms SET template = x''",
        "UPDATE model SET file = CAST(file || ' ' AS BLOB)",
        "UPDATE model SET seal = NULL",
        "UPDATE model SET salt = NULL",
        "PRAGMA user_version = 2",
    ],
)
def test_tampering_is_detected_despite_valid_checksum(encrypted_recognizer, key, palm_photo_directory, change):
    with closing(sqlite3.connect(encrypted_recognizer.gallery.path)) as database, database:
        database.execute(change)
        for row_id, *metadata, template, _ in database.execute("SELECT rowid, * FROM palms").fetchall():
            checksum = _compute_checksum(tuple(metadata), template)
            database.execute("UPDATE palms SET checksum = ? WHERE rowid = ?", (checksum, row_id))
    for get_recognizer in (
        lambda: encrypted_recognizer,
        lambda: PalmRecognizer(None, encrypted_recognizer.gallery.path, key=key),
    ):
        with pytest.raises(InputError, match=r"locked\.db: .*(altered|not encrypted)"):
            get_recognizer().identify(get_photo_path(palm_photo_directory, 0, 1))


def test_plain_gallery_cannot_replace_encrypted_gallery(
    encrypted_recognizer, enrolled_recognizer, palm_photo_directory
):
    shutil.copyfile(enrolled_recognizer.gallery.path, encrypted_recognizer.gallery.path)
    with pytest.raises(InputError, match="is not encrypted"):
        encrypted_recognizer.identify(get_photo_path(palm_photo_directory, 0, 1))


def test_plain_gallery_is_encrypted_and_key_is_rotated(enrolled_recognizer, key, palm_photo_directory, tmp_path):
    path, new_key = enrolled_recognizer.gallery.path, tmp_path / "new key"
    new_key.touch(0o600)
    new_key.write_bytes(os.urandom(32))
    assert contains_plaintext_template(path, enrolled_recognizer.gallery)
    assert run_command("tfpalm", "encrypt", "--gallery", path, "--key", key).exit_code == 0
    assert not contains_plaintext_template(path, Gallery(path, key=key))
    assert run_command("tfpalm", "encrypt", "--gallery", path, "--key", new_key).exit_code == 2
    assert run_command("tfpalm", "encrypt", "--gallery", path, "--key", new_key, "--old-key", key).exit_code == 0
    result = run_command("tfpalm", "calibrate", "shipped", palm_photo_directory, "--gallery", path, "--key", new_key)
    assert result.exit_code == 0
    recognizer = PalmRecognizer(None, path, key=new_key.read_bytes(), simulated=True)
    decision = recognizer.identify(get_photo_path(palm_photo_directory, 4, 2))
    assert (decision.name, decision.calibration_people) == ("staff 4", 129)


def test_format_1_gallery_keeps_subjects_when_encrypted(scan_directory, key, tmp_path):
    path = shutil.copyfile(FORMAT1_DIRECTORY / "gallery.db", tmp_path / "g.db")
    Gallery(path).encrypt(key)
    recognizer = PalmRecognizer(FORMAT1_DIRECTORY / "palm.tflite", path, key=key, simulated=True)
    assert recognizer.identify(get_scan_path(scan_directory, 0, 4)).name == "ada"
