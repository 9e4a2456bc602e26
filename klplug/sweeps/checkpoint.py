"""The SQLite file that stores a sweep's completed cells. docs/sweeps.md specifies its formats."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from klplug.errors import StateError
from klplug.utils.files import PathLike
from klplug.utils.typing import FloatArray

_FORMAT_VERSION = 2
_FORMAT_1_COLUMN_COUNT = 50
_APPLICATION_ID = int.from_bytes(b"klsw")
_CREATE_CELL_TABLE = "CREATE TABLE cell (key BLOB PRIMARY KEY, metadata TEXT, metrics BLOB, checksum BLOB)"
# The casts keep a damaged row readable, so that its checksum rejects it.
_SELECT_CELLS = "SELECT CAST(key AS BLOB), CAST(metadata AS BLOB), CAST(metrics AS BLOB), checksum FROM cell"


class StoredCell(NamedTuple):
    """A row of the table `cell`."""

    key: bytes
    metadata: dict[str, Any]
    metrics: FloatArray


class Format1Cell(NamedTuple):
    """A cell that format 1 stored. Its only identity is its row in the table of the sweep that wrote it."""

    row: int
    metrics: FloatArray
    warning: str | None
    has_failed: bool


class Checkpoint:
    """An open checkpoint file."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._table_names = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}

    def count_cells(self) -> int:
        """Return the number of rows in the table `cell`, including damaged ones."""
        return int(self._database.execute("SELECT count(*) FROM cell").fetchone()[0])

    def find_cell(self, key: bytes) -> StoredCell | None:
        """Return the cell with `key`, or None if it is absent or its checksum does not match."""
        row = self._database.execute(f"{_SELECT_CELLS} WHERE key = ?", (key,)).fetchone()
        return _decode_cell(*row) if row and row[0] == key else None

    def iter_cells(self) -> Iterator[StoredCell | None]:
        """Yield each cell in the order written, or None for one whose checksum does not match."""
        if "cell" in self._table_names:
            yield from (_decode_cell(*row) for row in self._database.execute(f"{_SELECT_CELLS} ORDER BY rowid"))

    def save_cells(self, cells: Iterable[StoredCell]) -> None:
        """Insert `cells` in one transaction, replacing rows with the same keys."""
        with self._database:
            self._database.execute("BEGIN")
            self._database.executemany("INSERT OR REPLACE INTO cell VALUES (?, ?, ?, ?)", map(_encode_cell, cells))

    def read_format_1_cells(self) -> list[Format1Cell]:
        """Return the latest version of each cell that format 1 stored, ordered by row."""
        if "batch" not in self._table_names:
            return []
        cells = {}
        for first_row, blob, warnings_json, failed_json in self._database.execute("SELECT * FROM batch ORDER BY rowid"):
            try:
                warnings, failed_rows = dict(json.loads(warnings_json)), set(json.loads(failed_json))
                batch = np.frombuffer(blob, "<f8").reshape(-1, _FORMAT_1_COLUMN_COUNT)
            except (TypeError, ValueError) as error:
                raise sqlite3.DatabaseError(f"the format 1 batch at row {first_row} is damaged") from error
            for row, metrics in enumerate(batch, first_row):
                cells[row] = Format1Cell(row, metrics, warnings.get(row), row in failed_rows)
        return [cells[row] for row in sorted(cells)]

    def count_format_1_batches(self) -> int:
        """Return the number of batches that format 1 stored."""
        has_batches = "batch" in self._table_names
        return int(self._database.execute("SELECT count(*) FROM batch").fetchone()[0]) if has_batches else 0


def _compute_checksum(key: bytes, metadata: bytes, metrics: bytes) -> bytes:
    return hashlib.sha256(key + metadata + metrics).digest()[:16]


def _encode_cell(cell: StoredCell) -> tuple[bytes, str, bytes, bytes]:
    metadata, metrics = json.dumps(cell.metadata), cell.metrics.astype("<f8").tobytes()
    return cell.key, metadata, metrics, _compute_checksum(cell.key, metadata.encode(), metrics)


def _decode_cell(key: bytes, metadata: bytes, metrics: bytes, checksum: bytes) -> StoredCell | None:
    if not (key and metadata and metrics) or checksum != _compute_checksum(key, metadata, metrics):
        return None
    return StoredCell(key, json.loads(metadata), np.frombuffer(metrics, "<f8"))


@contextmanager
def open_checkpoint(path: PathLike, *, is_writable: bool) -> Iterator[Checkpoint]:
    """Open the file at `path` exclusively. If `is_writable`, create it or migrate it to the current format."""
    resolved_path = Path(path).expanduser().resolve()
    # A write-ahead log exists while a sweep runs or after a crash, and must be replayed. Without one, `immutable`
    # reads the file without creating files in its directory.
    mode = "mode=rwc" if is_writable else "mode=rw" if Path(f"{resolved_path}-wal").exists() else "mode=ro&immutable=1"
    try:
        connection = sqlite3.connect(f"{resolved_path.as_uri()}?{mode}", timeout=0, isolation_level=None, uri=True)
        with closing(connection) as database:
            # An exclusive lock also lets the log work without shared memory, as on a network drive.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            is_new = is_writable and not database.execute("SELECT 1 FROM sqlite_master").fetchone()
            version = 0 if is_new else _read_format_version(database, path)
            if is_writable:
                _prepare_for_writing(database, version)
            yield Checkpoint(database)
    except sqlite3.Error as error:
        is_locked = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
        cause = "it is locked by a running sweep" if is_locked else f"{error}; use another path"
        raise StateError(f"cannot use {path} as a checkpoint: {cause}") from error


def _read_format_version(database: sqlite3.Connection, path: PathLike) -> int:
    if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise StateError(f"{path} is not a sweep's checkpoint file; use another path")
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > _FORMAT_VERSION:
        raise StateError(
            f"{path} has format {version}, and this version of klplug reads up to format {_FORMAT_VERSION}; "
            "upgrade klplug"
        )
    return version


def _prepare_for_writing(database: sqlite3.Connection, version: int) -> None:
    if version < _FORMAT_VERSION:  # the tables of format 1 stay in the file
        database.execute("BEGIN")
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {_FORMAT_VERSION}")
        database.execute(_CREATE_CELL_TABLE)
        database.execute("COMMIT")
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")
