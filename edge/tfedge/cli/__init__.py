"""Code shared by the three CLI programs, and the `tfedge` program."""

from tfedge.cli.commands import app

__all__ = ["app"]
