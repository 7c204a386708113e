"""The `tfpalm` command."""

from tfpalm.cli.commands import app

__all__ = ["app"]
