"""Conversion of the value columns of a table to a float array."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.column_roles import has_dates, sample_cells
from klplug.tabular.number_parser import is_number, parse_numbers
from klplug.tabular.options import ReaderOptions
from klplug.tabular.table import Table
from klplug.utils.typing import FloatArray

_COLUMN_REMEDY = "pass `exclude` with the name of that column, or `value_column` if the columns are one asset's fields"

type CellFormatter = Callable[[int, int], str]
"""A function from a row index and a column index to the location of that cell, for an error message."""


class ParsedValues(NamedTuple):
    """A float array, the table column of each of its columns, and notes on the columns that were ignored."""

    values: FloatArray
    columns: list[int]
    notes: tuple[str, ...]


def parse_values(
    table: Table, options: ReaderOptions, columns: list[int], format_cell: CellFormatter, *, keep_empty: bool
) -> ParsedValues:
    """Parse `columns`, omitting comment columns and empty columns. `keep_empty` keeps the named empty ones."""
    text_columns = set(table.text_columns)
    parsed = {
        column: _parse_text_column(table, options, column, columns, format_cell)
        for column in columns
        if column in text_columns
    }
    comment_columns = [column for column, values in parsed.items() if values is None]
    notes = (f"ignored the text in {table.format_columns(comment_columns)}",) if comment_columns else ()
    omitted = set(comment_columns)
    for column in set(table.find_columns([""])).intersection(columns) if keep_empty else columns:
        if column not in omitted and len(columns) > 1 and np.all(pd.isna(parsed.get(column, table.cells[column]))):
            omitted.add(column)
    if not (columns := [column for column in columns if column not in omitted]):
        raise DataError(
            f"there are no numbers in {table.format_columns(table.cells)}; check the separator and the header"
        )
    cells = table.cells.iloc[:, columns[0] : columns[-1] + 1]  # slicing contiguous columns avoids a copy
    cells = cells if cells.shape[1] == len(columns) else table.cells[columns]
    if parsed:
        cells = pd.DataFrame({column: parsed.get(column, cells[column]) for column in columns}, cells.index)
    values = cells.to_numpy(float)
    if options.is_return_kind:  # sentinel values for a missing return
        values = np.where((values == -99.99) | (values == -999), np.nan, values)
    return ParsedValues(values, columns, notes)


def _parse_text_column(
    table: Table, options: ReaderOptions, column: int, columns: list[int], format_cell: CellFormatter
) -> FloatArray | None:
    """Return the numbers in `column`, one of the value `columns`, or None if it holds dates or comments."""
    if has_dates(table, column):
        return None
    cells = table.cells[column]
    values, is_invalid, is_percent = parse_numbers(cells, table.decimal_mark)
    if is_invalid.any():
        invalid_text = cells[is_invalid].astype(str)
        # The pattern matches spreadsheet errors and malformed numbers, which must not be taken for comments.
        if np.isnan(values).all() and invalid_text.str.contains(r"^#[A-Z]|^\W*\d[^:]*$|\d[.,]\d").mean() <= 0.5:
            return None
        if options.is_return_kind:  # CRSP's codes for a return that has no previous price
            is_invalid[is_invalid] = ~invalid_text.isin(["B", "C"]).to_numpy()
    if is_invalid.any():
        row = int(is_invalid.argmax())
        is_column_invalid = int(is_invalid.sum()) > max(1, int(np.isfinite(values).sum()))
        remedy = _COLUMN_REMEDY if is_column_invalid else "correct or clear the cell"
        raise DataError(f"{format_cell(row, column)} is {str(cells.iloc[row])[:60]!r}, which is not a number; {remedy}")
    if is_percent.any() and not options.is_return_kind:
        row = int(is_percent.argmax())
        # Among prices, a column of percentages is a daily change, and kind="percent" would misread the prices.
        has_prices = any(
            not any("%" in cell for cell in sample) and any(map(is_number, sample))
            for sample in (sample_cells(table, other) for other in columns)
        )
        remedy = _COLUMN_REMEDY if has_prices else 'for returns, pass kind="percent"'
        raise DataError(f"{format_cell(row, column)} is {cells.iloc[row]!r}, a percentage; {remedy}")
    return np.where(is_percent, values / 100, values) if options.kind == "returns" else values
