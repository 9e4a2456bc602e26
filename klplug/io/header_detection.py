"""Detection of the first data row and of the header rows in a text file or a worksheet."""

import re
from collections import Counter
from itertools import takewhile
from typing import Literal

from klplug.io.errors import NoNumbersError
from klplug.tabular.date_parser import is_date
from klplug.tabular.number_parser import is_missing, is_number
from klplug.tabular.table import clean_label
from klplug.utils.typing import AssetName

type _CellType = Literal["", "integer", "float", "date", "text"]  # "" is a missing value

SAMPLE_ROW_COUNT = 120
_EDGE_COLUMN_COUNT = 12  # columns sampled at each end of a row
_NUMERIC_TYPES = ("integer", "float")


def find_first_data_row(rows: list[list[str]]) -> int:
    """Return the index of the first row whose cell types match the most common type of each column."""
    if not any(map(any, rows)):
        raise NoNumbersError("the file is empty")
    column_count = max(map(len, rows))
    columns = [i for i in range(column_count) if not _EDGE_COLUMN_COUNT <= i < column_count - _EDGE_COLUMN_COUNT]
    cell_types = [[_classify_cell(row[column] if column < len(row) else "") for column in columns] for row in rows]
    value_rows = [row for row in cell_types if {*_NUMERIC_TYPES, "date"}.intersection(row)]
    if not value_rows:
        first_line = " ".join(next(filter(any, rows)))
        raise NoNumbersError(f"there are no rows of numbers under the header {first_line[:60]!r}")
    # The rows are reversed so that ties go to the type in the last row.
    modes = {
        column: counts.most_common(1)[0]
        for column, types in enumerate(zip(*reversed(value_rows), strict=True))
        if (counts := Counter(filter(None, types)))
    }
    date_column = next(
        (column for column, (mode, count) in modes.items() if mode == "date" and 2 * count >= len(value_rows)), None
    )
    numeric_columns = [column for column, (mode, _) in modes.items() if mode in _NUMERIC_TYPES]

    def is_data_row(row: list[_CellType]) -> bool:
        types = [row[column] for column in numeric_columns]
        if date_column is not None:
            return row[date_column] == "date" and (not types or any(cell_type in _NUMERIC_TYPES for cell_type in types))
        return any(types) and "text" not in types and types.count("date") <= max(1, len(types) // 2)

    def is_malformed_or_empty(index: int) -> bool:
        row = cell_types[index]
        return "float" in row or (date_column is not None and row[date_column] == "date") or not any(row)

    first_row = next(
        (i for i, row in enumerate(cell_types) if is_data_row(row) and not _is_integer_header(rows, cell_types, i)),
        None,
    )
    if first_row is None:
        return cell_types.index(value_rows[-1])
    # Include malformed data rows directly above, so that they are reported instead of skipped as titles.
    preceding_rows = takewhile(is_malformed_or_empty, reversed(range(first_row)))
    return min((index for index in preceding_rows if any(cell_types[index])), default=first_row)


def _classify_cell(cell: str) -> _CellType:
    if is_number(cell) and not (len(cell) == 8 and is_date(cell)):
        return "integer" if cell.isdigit() else "float"
    return "" if is_missing(cell) else "date" if is_date(cell) else "text"


def _is_integer_header(rows: list[list[str]], cell_types: list[list[_CellType]], index: int) -> bool:
    """Return whether row `index` holds pandas' default names (0, 1, 2) or codes that differ from the next row."""
    names = [cell for cell in rows[index] if cell]
    if "date" in cell_types[index] or not all(map(str.isdigit, names)) or any(map(any, cell_types[:index])):
        return False
    if names == [str(number) for number in range(len(names))]:
        return True
    next_row = rows[index + 1] if index + 1 < len(rows) else []
    integer_parts = [re.split("[.,]", cell)[0] for cell in next_row]
    mismatches = [
        _is_magnitude_mismatch(name, integer_part)
        for name, integer_part in zip(rows[index], integer_parts, strict=False)
        if name and integer_part
    ]
    return len(set(names)) == len(names) > 1 and 2 * sum(mismatches) >= len(mismatches) > 0


def _is_magnitude_mismatch(first: str, second: str) -> bool:
    """Return whether two integers differ too much to be consecutive prices of one asset."""
    if len(first) >= 4 and second.isdecimal() and not 2 / 3 < float(second) / max(float(first), 1) < 3 / 2:
        return True
    return abs(len(first) - len(second)) > 1


def extract_header(rows: list[list[str]], column_count: int) -> list[list[AssetName]]:
    """Return the rows of column names among the `rows` above the data, without titles, padded to `column_count`."""
    rows = list(rows)
    while rows and all(map(is_missing, rows[-1])):
        rows.pop()
    last_block = list(takewhile(any, reversed(rows)))[::-1]
    name_rows = [row for row in last_block if any(row[1:]) or column_count == 1]
    # A row with only a first cell ("Date,,,") names the first column if it is below the names; above, it is a title.
    header = last_block[last_block.index(name_rows[0]) :] if name_rows else []
    if last_block and not header and len(rows) > len(last_block):
        return extract_header(rows[: -len(last_block)], column_count)
    if last_block and not header and len(last_block[-1][0].split()) == 1:
        header = last_block[-1:]
    return [[clean_label(cell) for cell in row[:column_count]] + [""] * (column_count - len(row)) for row in header]
