"""The reader of delimited text. The layout is inferred from the first rows, then pandas parses the file in one call."""

import codecs
import csv
import gzip
import io
import re
import warnings
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import pandas as pd

from klplug.errors import ParameterError
from klplug.io import errors
from klplug.io.header_detection import SAMPLE_ROW_COUNT, extract_header, find_first_data_row
from klplug.tabular.column_roles import TICKER_HEADERS
from klplug.tabular.date_parser import is_date
from klplug.tabular.number_parser import NA_VALUES, detect_decimal_mark, is_missing, is_number
from klplug.tabular.table import Table, normalize_name
from klplug.tabular.value_columns import DATE_HEADERS
from klplug.utils.typing import AssetName

_SEPARATORS = "\t;|, "
_SAMPLE_BYTES = 1 << 22
# Sequences that other encodings produce in Windows-1252, and that Western European text does not contain.
_MOJIBAKE_PATTERN = re.compile(
    r"[^\x00-\x7f\xa0–—…•·€]{3}|[ÂÃ][\xa0-\xbf]|[a-z][‚„ŠŒŽŸÀ-ÖØ-Þ]|ƒ"
    r"|[^\W\d][†‡ˆ‰˜¢¤¦¨¬¯±³¶¸¹¼½¾]|[†‡ˆ‰˜¢¤¦¨¬¯±³¶¸¹¼½¾][^\W\d]"
)


def read_delimited(path: Path, encoding: str | None) -> tuple[Table, tuple[str, ...]]:
    """Read a text file, optionally gzipped, inferring its separator, header, decimal mark and, if None, `encoding`.

    Return the table, and a note if its encoding is an assumption.
    """
    decompressed = _decompress_gzip(path) if path.suffix.lower() == ".gz" else None
    with path.open("rb") if decompressed is None else io.BytesIO(decompressed) as file:
        is_detected = encoding is None
        encoding = detect_encoding(file) if encoding is None else _validate_encoding(encoding)
        with io.TextIOWrapper(file, encoding, newline="") as text:
            lines = list(islice(text, SAMPLE_ROW_COUNT))
    separator = max(_SEPARATORS, key=lambda separator: _count_parsable_cells(lines, separator))
    rows = _split_lines(lines, separator)
    first_row = find_first_data_row(rows)
    column_count = max(len(row) for row in rows[max(first_row - 1, 0) :])
    sample = rows[first_row:]
    if separator in "\t " and first_row and _is_first_name_omitted(rows[first_row - 1], sample, column_count):
        rows[first_row - 1].insert(0, "")
    header = extract_header(rows[:first_row], column_count)
    decimal_mark = detect_decimal_mark(
        islice((cell for row in sample for cell in row if "." in cell or "," in cell), 500)
    )
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(
            path if decompressed is None else io.BytesIO(decompressed),
            sep=separator,
            encoding=encoding,
            compression=None,
            header=None,
            names=None if len(sample[0]) == column_count else range(column_count),
            skiprows=first_row,
            skip_blank_lines=False,  # preserves line numbers
            skipinitialspace=separator == " " or any(f"{separator} " in line for line in lines),
            decimal=decimal_mark or ".",
            keep_default_na=False,
            **_infer_dtype_options(header, sample, column_count, as_text=decimal_mark is None and separator != ","),
        )
    cells.index += first_row + 1
    notes = ("decoded as Windows-1252",) if is_detected and encoding == "cp1252" else ()
    return Table(cells, header, has_line_numbers=True, decimal_mark=decimal_mark), notes


def _decompress_gzip(path: Path) -> bytes:
    with gzip.open(path) as file:
        content = file.read(errors.MAX_BYTES + 1)
    errors.check_byte_count(len(content), "the decompressed file")
    return content


def _validate_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except LookupError, TypeError, ValueError:
        raise ParameterError(
            f"unknown `encoding` {encoding!r}; use the name of a Python codec, such as utf-8, cp1251 or shift_jis"
        ) from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


def detect_encoding(file: BinaryIO) -> str:
    """Return the codec of a text file in UTF-8, UTF-16 or Windows-1252, and rewind it."""
    sample = file.read(_SAMPLE_BYTES)
    file.seek(0)
    complete_lines = sample if len(sample) < _SAMPLE_BYTES else sample.rpartition(b"\n")[0] or sample
    matches = charset_normalizer.from_bytes(complete_lines, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # Almost any byte sequence is valid cp1252, so it has the lowest priority.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0\0" in str(match):
        raise errors.make_encoding_error("not a text file in UTF-8, UTF-16 or Windows-1252")
    if match.encoding == "cp1252" and (mojibake := _MOJIBAKE_PATTERN.search(str(match))):
        line_number = str(match).count("\n", 0, mojibake.start()) + 1
        raise errors.make_encoding_error(f"line {line_number} is neither UTF-8 nor plausible Windows-1252 text")
    return "utf-8-sig" if match.encoding == "utf_8" else match.encoding


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    return [list(map(str.strip, row)) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _count_parsable_cells(lines: list[str], separator: str) -> int:
    """Score `separator` by how many numbers and dates it yields."""
    lines_with_digits = [line for line in lines if re.search(r"\d", line)]
    cells = [cell for line in lines_with_digits[-60:] for row in _split_lines([line[:150]], separator) for cell in row]
    if separator == " " and any(other_separator in cell for cell in cells[-20:] for other_separator in "\t;|"):
        return 0
    return sum(is_number(cell) or (is_date(cell) and not re.search(r"[\t;|]|,\S", cell)) for cell in cells)


def _is_first_name_omitted(names: list[str], sample: list[list[str]], column_count: int) -> bool:
    """Detect the output of R's `write.table`, whose header has no cell for the column of row names."""
    is_header_short = 0 < len(names) == column_count - 1 and (
        normalize_name(names[0]) not in DATE_HEADERS or any(map(is_date, sample[0][1:2]))
    )
    return is_header_short and all(len(row) == column_count and row[-1] for row in sample if row)


def _infer_dtype_options(
    header: list[list[AssetName]], sample: list[list[str]], column_count: int, *, as_text: bool
) -> dict[str, Any]:
    """Return the `na_values` and `dtype` arguments of `pd.read_csv` that preserve tickers such as NA and 0005.

    `as_text` disables numeric conversion in all columns, for a file whose decimal mark is undetermined.
    """
    cells = [(column, cell) for row in sample[:10] for column, cell in enumerate(row[:12])]
    ticker_columns = {
        column for row in header for column, name in enumerate(row) if normalize_name(name) in (*TICKER_HEADERS, "code")
    }
    text_columns = {column for column, cell in cells if not (is_number(cell) or is_missing(cell) or is_date(cell))}
    code_columns = ticker_columns - {column for column, cell in cells if not cell.isdigit()}
    code_columns |= {column for column, cell in cells if re.fullmatch(r"0\d+", cell)}
    na_values = (
        {column: [""] if column in text_columns else NA_VALUES for column in range(column_count)}
        if text_columns
        else NA_VALUES
    )
    return {"na_values": na_values, "dtype": str if as_text else dict.fromkeys(code_columns, str) or None}
