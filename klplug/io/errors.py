"""The file size limit, and the translation of low-level exceptions to `DataError`."""

import csv
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from klplug.errors import DataError, KlplugError, LimitError

MAX_BYTES = 2 * 10**9


class NoNumbersError(DataError):
    """A file or worksheet contains no numeric table."""


def check_byte_count(byte_count: int, subject: str) -> None:
    """Raise a `LimitError` that names `subject` if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise LimitError(
            f"{subject} exceeds the limit of {MAX_BYTES / 1e9:g} GB; keep only the required columns and dates, "
            "or load it into a frame and pass that to Market.from_prices"
        )


def make_encoding_error(problem: str) -> DataError:
    """Return the error for text that cannot be decoded, with its remedy."""
    return DataError(f'{problem}; pass `encoding`, such as encoding="cp1251", or save the file as CSV (UTF-8)')


@contextmanager
def wrap_format_errors(format_name: str) -> Iterator[None]:
    """Convert the exceptions of a third-party reader to `DataError`."""
    try:
        yield
    except KlplugError, MemoryError, PermissionError:
        raise
    except Exception as error:  # the readers have no common base class for a corrupt file
        raise DataError(f"not a valid {format_name} file ({error}); export it again") from error


@contextmanager
def wrap_read_errors(source_name: str) -> Iterator[None]:
    """Convert I/O, decoding and parsing errors to single-line messages that name `source_name`."""
    try:
        yield
    except (DataError, LimitError) as error:
        raise type(error)(f"{source_name}: {' '.join(str(error).split())}") from error.__cause__
    except UnicodeError as error:
        raise make_encoding_error(f"{source_name}: cannot decode the text ({error})") from error
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise DataError(f"{source_name}: {cause}; check the quotes and separators") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {source_name}: {getattr(error, 'strerror', None) or error}") from error
