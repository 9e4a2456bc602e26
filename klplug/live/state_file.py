"""The state file: a NumPy .npz archive of plain arrays, one of which is a header in JSON."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from klplug.errors import PluginError, StateError
from klplug.utils.files import PathLike, write_atomically

_FORMAT_NAME, _FORMAT_VERSION = "klplug learner", 2
LOCK_TIMEOUT_SECONDS = 60


def write_state(path: PathLike, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Atomically write `header` and `arrays` to the state file at `path`."""
    header_json = json.dumps(
        {"format": _FORMAT_NAME, "version": _FORMAT_VERSION, **header}, default=methodcaller("to_json")
    )
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, header=np.frombuffer(header_json.encode(), np.uint8), **arrays)


def get_previous_path(path: PathLike) -> Path:
    """Return the path at which the state before the latest revision is kept."""
    return Path(f"{os.fspath(path)}.previous").expanduser()


def keep_previous_state(path: PathLike) -> None:
    """Atomically copy the state file at `path`, if there is one, to `get_previous_path`."""
    if (state_path := Path(path).expanduser()).is_file():
        with write_atomically(get_previous_path(path)) as temporary_path:
            shutil.copy(state_path, temporary_path)


def read_state(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and the arrays of the state file at `path`, after verifying its format and checksums."""
    with wrap_state_errors(path), Path(path).expanduser().open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        header = json.loads(archive["header"].tobytes())
        if header["format"] != _FORMAT_NAME or archive.zip.testzip():  # type: ignore[union-attr]
            raise ValueError("wrong format name or CRC")
        if header["version"] > _FORMAT_VERSION:
            raise StateError(
                f"its format is version {header['version']}, and this release reads up to {_FORMAT_VERSION}; "
                "upgrade klplug"
            )
        return header, dict(archive)


@contextmanager
def wrap_state_errors(path: PathLike) -> Iterator[None]:
    """Convert any exception in this context to a `StateError` that names `path`."""
    try:
        yield
    except (StateError, PluginError, FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise StateError(f"cannot open {path}: {getattr(error, 'strerror', error)}") from error
    except Exception as error:
        raise StateError(f"cannot open {path}: it is damaged, or is not a klplug state file") from error


@contextmanager
def lock_state(path: PathLike) -> Iterator[None]:
    """Exclude other processes from the state file at `path`, waiting up to `LOCK_TIMEOUT_SECONDS` for one to finish."""
    state_path = Path(path).expanduser().resolve()
    if not os.access(state_path.parent, os.W_OK):  # this process cannot replace the file, so it needs no lock
        yield
        return
    # A save replaces the state file's inode, so the lock needs its own file.
    lock = filelock.FileLock(state_path.with_name(f".{state_path.name}.lock"))
    try:
        lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except filelock.Timeout:
        raise StateError(f"another process has locked {path} for more than {LOCK_TIMEOUT_SECONDS} seconds") from None
    except OSError as error:
        raise StateError(f"cannot lock {path}: {error}") from error
    try:
        yield
    finally:
        lock.release()
