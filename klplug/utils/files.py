"""Atomic file writes that never overwrite an input."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from klplug.errors import OutputError

PathLike = str | os.PathLike[str]

_INPUT_FILE_IDS: set[tuple[int, int, int]] = set()


def _get_file_id(path: Path) -> tuple[int, int, int]:
    file_stat = path.stat()
    return file_stat.st_dev, file_stat.st_ino, file_stat.st_mtime_ns


def register_input_file(path: Path) -> None:
    """Register `path` as an input; `write_atomically` raises `OutputError` if asked to overwrite it."""
    _INPUT_FILE_IDS.add(_get_file_id(path))


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write, which atomically replaces `path` if the block raises no exception."""
    target_path = Path(path).expanduser().resolve()
    try:
        if target_path.exists() and _get_file_id(target_path) in _INPUT_FILE_IDS:
            raise OutputError(f"{path} was read as a market and cannot be overwritten; choose another output path")
        with tempfile.TemporaryDirectory(prefix=f".{target_path.name}.", dir=target_path.parent) as directory:
            temporary_path = Path(directory, target_path.name)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target_path.is_file():
                shutil.copymode(target_path, temporary_path)
            temporary_path.replace(target_path)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error
