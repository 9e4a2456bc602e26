"""Digests of a package's source files, computed once per process."""

import hashlib
import sys
from functools import cache
from pathlib import Path

OWN_PACKAGES = frozenset({"klplug", "klplug_builtin"})


def is_own_function(function: object) -> bool:
    """Return whether klplug or its built-in plugins define `function`."""
    return str(function.__module__).partition(".")[0] in OWN_PACKAGES


def _list_source_files(package: str) -> list[Path]:
    module = sys.modules[package]
    paths = [path for directory in getattr(module, "__path__", ()) for path in sorted(Path(directory).rglob("*.py"))]
    return paths or [Path(str(module.__file__))]


def _stat_source_files(package: str) -> list[tuple[int, int]]:
    return [(status.st_mtime_ns, status.st_size) for status in map(Path.stat, _list_source_files(package))]


@cache
def _get_snapshot(package: str) -> tuple[list[tuple[int, int]], str]:
    file_stats = _stat_source_files(package)
    source = b"\0".join(map(Path.read_bytes, _list_source_files(package)))
    return file_stats, hashlib.sha256(source).hexdigest()


def get_source_digest(package: str) -> str:
    """Return the SHA-256 digest of the sources of `package`, as of the first call for that package."""
    return _get_snapshot(package)[1]


def is_source_unchanged(package: str) -> bool:
    """Return whether the sources of `package` have the sizes and modification times that they had when digested.

    If not, the digest may not describe the imported code.
    """
    return _stat_source_files(package) == _get_snapshot(package)[0]
