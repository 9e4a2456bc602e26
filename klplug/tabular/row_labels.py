"""Row labels that are not dates, such as "Day 1", and a final row of totals."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.column_roles import has_dates, sample_cells
from klplug.tabular.number_parser import is_missing, is_number
from klplug.tabular.table import Table
from klplug.utils.typing import FloatArray

# Not matched: "t-3", which counts backward, and "FY99", which precedes "FY00".
_NUMBERED_LABEL_PATTERN = r"^(?![CF]Y ?\d\d$)([^\W\d_]+[ _.#]*)(\d{1,4})$"


def find_numbered_label_column(table: Table, columns: Sequence[int]) -> int | None:
    """Return the first of `columns` that holds one word followed by consecutive numbers, or None."""
    for column in sorted(set(columns).intersection(table.text_columns)):
        cells = sample_cells(table, column)
        if not any(cell[:1].isalpha() for cell in cells) or has_dates(table, column):
            continue
        parts = pd.Series(cells, dtype=object).str.extract(_NUMBERED_LABEL_PATTERN).dropna()
        steps = np.diff(parts[1].to_numpy(int))
        if 2 * len(parts) > len(cells) and parts[0].nunique() == 1 and 2 * np.sum(np.abs(steps) == 1) > len(steps):
            return column
    return None


def strip_label_prefix(table: Table, column: int) -> Table:
    """Replace the numbered labels in `column` with their numbers. Other labels, such as "Total", are unchanged."""
    labels = table.cells[column].astype("string").str.strip()
    parts = labels.str.extract(_NUMBERED_LABEL_PATTERN)
    cells = table.cells.copy(deep=False)
    cells[column] = labels.mask((parts[0] == parts[0].mode()[0]).fillna(False), parts[1])
    return replace(table, cells=cells)


def check_no_unparsed_labels(table: Table, columns: Sequence[int]) -> None:
    """Reject a column of row labels in a table without dates, since the order of the rows is then unknown."""
    row_count = min(len(table.cells), 30)
    for column in sorted(set(columns).intersection(table.text_columns)):
        labels = [cell for cell in sample_cells(table, column) if not (is_number(cell) or is_missing(cell))]
        if 2 * len(labels) > row_count and len(set(labels)) >= min(3, max(row_count, 2)):
            raise DataError(
                f"the row labels in {table.format_column(column)!r} ({labels[0][:40]!r}, {labels[1][:40]!r}) are not "
                "dates or period numbers, so the rows may be securities rather than periods, or newest first; write "
                "the dates as YYYY-MM-DD, or pass `exclude` with that name if the rows are periods, oldest first"
            )


def has_total_row(values: FloatArray) -> bool:
    """Return whether, in every column, the last row is the sum of the other rows."""
    if len(values) < 5 or values.shape[1] < 2:
        return False
    # The first column alone rules out almost every table, without a pass over the others.
    return bool(values[-1].all()) and all(
        np.allclose(np.nansum(part[:-1], axis=0), part[-1], rtol=1e-4, atol=0) for part in (values[:, :1], values)
    )
