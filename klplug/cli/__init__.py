"""The command line."""

from klplug.cli.app import main

__all__ = ["main"]
