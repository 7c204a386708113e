"""Options and output helpers that the palm commands have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tfedge.cli.application import BAD_INPUT
from tfedge.cli.printing import print_result

Data = Annotated[Path, typer.Argument(help="A directory with a subdirectory of samples for each palm.")]
Name = Annotated[str, typer.Argument(help="The subject's name: any text.")]
GalleryFile = Annotated[Path, typer.Option("--gallery", help="The gallery's file.")]
KeyFile = Annotated[
    Path | None, typer.Option("--key", help="A file of 32 or more random bytes that encrypts the gallery.")
]
Only = Annotated[str | None, typer.Option(help="Patterns for the palms' names, such as 'palm[01]*'.")]
Cropped = Annotated[bool, typer.Option("--cropped", help="Photographs show only the palm, and not a whole hand.")]
Fmr = Annotated[float, typer.Option(help="The false-match rate that the threshold holds.")]


def print_result_and_check_failures(result: Mapping[str, Any], as_json: bool) -> None:
    """Print `result`, and exit with the status `BAD_INPUT` if its `failed` count is not zero."""
    print_result(result, as_json)
    if result["failed"]:
        raise typer.Exit(BAD_INPUT)
