"""Checks of the plugin contract, for the built-in plugins and for a plugin's own tests."""

from klplug.testing.runner import CheckError, Verdict, check_plugin, run_checks

__all__ = ["CheckError", "Verdict", "check_plugin", "run_checks"]
