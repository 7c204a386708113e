"""Commands that administer a gallery. They need no model."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from tfedge import Gallery, InputError
from tfedge.cli import options as o
from tfedge.cli.application import App
from tfedge.cli.printing import print_result, print_row
from tfpalm.cli.options import GalleryFile, KeyFile, Name

app = App("")
log = logging.getLogger(__name__)


@app.register_command("list")
def list_subjects(gallery: GalleryFile, key: KeyFile = None, as_json: o.Json = False) -> None:
    """List the enrolled subjects, with their palms, enrollment time, expiry, and any badge and permitted doors."""
    opened_gallery = Gallery(gallery, key=key)
    subjects, permissions = opened_gallery.listing(), {}
    try:
        permissions = opened_gallery.read_permissions()
    except InputError as error:
        log.warning("badges and permitted doors are not shown: %s", error)
    for subject in subjects:
        fields = permissions[subject.name]._asdict() if subject.name in permissions else {}
        print_row({**subject._asdict(), **fields}, as_json)


@app.register_command()
def remove(name: Name, gallery: GalleryFile, key: KeyFile = None, as_json: o.Json = False) -> None:
    """Erase a subject from a gallery and from its log."""
    result = Gallery(gallery, key=key).remove(name)
    print_result({"removed": name, **result._asdict()}, as_json)


@app.register_command("backup")
def back_up_gallery(
    file: Annotated[Path, typer.Argument(help="The backup file to write.")],
    gallery: GalleryFile,
    key: KeyFile = None,
    force: o.Force = False,
    as_json: o.Json = False,
) -> None:
    """Write a verified copy of a gallery, even while another process uses it."""
    Gallery(gallery, key=key).backup(file, replace=force)
    print_result({"backup": str(file), "people": len(Gallery(file).listing())}, as_json)


@app.register_command("restore")
def restore_gallery(
    file: Annotated[Path, typer.Argument(help="The backup file to read.")],
    gallery: GalleryFile,
    key: KeyFile = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite a file that is not a gallery.")] = False,
    as_json: o.Json = False,
) -> None:
    """Replace a gallery with a backup, and show who was added and removed."""
    result = Gallery(gallery, key=key, validate=False).restore(file, replace=force)
    print_result({"restored": str(gallery), **result._asdict()}, as_json)


@app.register_command("log")
def show_log(gallery: GalleryFile, key: KeyFile = None, as_json: o.Json = False) -> None:
    """Show enrolments, removals and decisions, oldest first."""
    opened_gallery = Gallery(gallery, key=key)
    # A mistyped gallery is an error, and not an empty log.
    opened_gallery.listing()
    for event in opened_gallery.log.read_events():
        print_row(event, as_json)


@app.register_command()
def encrypt(
    gallery: GalleryFile,
    key: Annotated[Path, typer.Option(help="A file of 32 or more random bytes.")],
    old_key: Annotated[Path | None, typer.Option(help="The current key, if any.")] = None,
    as_json: o.Json = False,
) -> None:
    """Encrypt a gallery, or change its key."""
    Gallery(gallery, key=old_key).encrypt(key)
    print_result({"encrypted": str(gallery)}, as_json)
