"""Badge numbers and permitted doors."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from gallery_helpers import KEY, MODEL, create_gallery, enroll_names, read_related_bytes
from helpers import ROOT, parse_json_lines, run_command
from tfedge import Gallery, InputError
from tfedge.palms.gallery.store import EnrolledPalm

PERMISSIONS = {"badge": "0042-7781", "doors": ["lab", "entrance"]}
EXPECTED = ("0042-7781", ("entrance", "lab"))


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
def test_permissions_survive_every_other_change(tmp_path, key):
    gallery = create_gallery(tmp_path / "g.db", "ada", key=key, permissions=PERMISSIONS)
    second_palm = EnrolledPalm("ada", np.ones((30, 30, 8)), handedness="left")
    for change in (
        lambda: enroll_names(gallery, "bob"),
        lambda: enroll_names(gallery, "ada", replace=True),
        lambda: gallery.add([second_palm], MODEL, keep_existing=True),
        lambda: gallery.set_until("ada", "2999-01-01"),
        lambda: gallery.embed_model(MODEL._replace(content=b"calibrated")),
        lambda: gallery.remove("bob"),
        lambda: gallery.encrypt(KEY[::-1]),
        lambda: Gallery(gallery.path).backup(tmp_path / "backup.db"),
        lambda: (gallery.remove("ada"), Gallery(gallery.path).restore(tmp_path / "backup.db")),
    ):
        change()
        assert {palm.permissions for palm in gallery.contents().palms if palm.name == "ada"} == {EXPECTED}
    assert b"0042-7781" not in (stored_bytes := read_related_bytes(gallery)) and b"entrance" not in stored_bytes


def test_update_changes_only_the_given_fields(tmp_path):
    gallery = create_gallery(tmp_path / "g.db", "ada", until="2999-01-01", permissions=PERMISSIONS)
    gallery.update_subject("ada", permissions={"doors": []})
    (palm,) = gallery.contents().palms
    assert (palm.expires_at, palm.permissions) == ("2999-01-01", ("0042-7781", ()))
    assert not palm.permissions.permits_door("lab")
    (row,) = parse_json_lines(run_command("tfpalm", "list", "--gallery", gallery.path, "--json"))
    assert (row["badge"], row["doors"]) == ("0042-7781", [])


@pytest.mark.parametrize(
    "update", [{"badge": " 0042-7781 "}, {"badge": " "}, {"doors": "lab"}, {"doors": ["a/b"]}, {"door": ["lab"]}]
)
def test_invalid_or_duplicate_permissions_change_nothing(tmp_path, update):
    gallery = create_gallery(tmp_path / "g.db", "ada", permissions=PERMISSIONS)
    with pytest.raises(InputError, match=r"badge|door"):
        enroll_names(gallery, "bob", permissions=update)
    assert gallery.contents().permissions == {"ada": EXPECTED}


@pytest.mark.parametrize("stored_path", ["format2/gallery.db", "format3/event-log/plain.db"])
def test_only_permissions_raise_the_format_beyond_earlier_releases(tmp_path, stored_path):
    gallery = Gallery(shutil.copyfile(ROOT / "tests" / stored_path, tmp_path / "g.db"))
    templates = {palm.name: palm.template for palm in gallery.contents().palms}
    gallery.set_until("ada", "never")
    assert execute_sql(gallery.path, "") == 3
    gallery.update_subject("ada", permissions=PERMISSIONS)
    assert execute_sql(gallery.path, "") == 4 and gallery.contents().names == templates.keys()
    assert all(np.array_equal(palm.template, templates[palm.name]) for palm in gallery.contents().palms)


@pytest.mark.parametrize("key", [None, KEY], ids=["plain", "encrypted"])
@pytest.mark.parametrize(
    "script",
    [
        "UPDATE palms SET permissions = NULL",
        "UPDATE palms SET permissions = (SELECT permissions FROM palms WHERE name = CAST('bob' AS BLOB))",
        "PRAGMA user_version = 3",
    ],
)
def test_altered_permissions_are_an_error(tmp_path, key, script):
    gallery = create_gallery(tmp_path / "g.db", "ada", key=key, permissions=PERMISSIONS)
    execute_sql(enroll_names(gallery, "bob", permissions={"badge": "7"}).path, script)
    with pytest.raises(InputError, match="'ada' has been altered" if key else "'ada' is damaged"):
        gallery.contents()
