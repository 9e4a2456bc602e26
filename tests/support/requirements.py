"""Handling of data and programs that tests need and that `make test` does not install."""

import os
import sys

import pytest


def skip_or_fail(remedy):
    """Skip the test with `remedy` as the reason, or fail it if `CI` is set."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(remedy)


def require_h5py():
    """Skip the test on a Python version for which klplug does not install h5py."""
    if sys.version_info >= (3, 15):
        pytest.importorskip("h5py")
