"""Inference of the date column, the asset column and the columns that hold no values."""

import re
from collections.abc import Sequence
from datetime import date
from itertools import takewhile

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.date_parser import convert_numbers_to_dates, is_date
from klplug.tabular.number_parser import is_number
from klplug.tabular.options import ReaderOptions
from klplug.tabular.table import Table
from klplug.tabular.value_columns import CLOSE_FIELDS, DATE_HEADERS
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName, FloatArray

_PERIOD_HEADERS = ("time", "day", "week", "month", "year", "period")
_CALENDAR_HEADERS = (*DATE_HEADERS, *_PERIOD_HEADERS, "quarter", "weekday", "dayofweek", "unix", "unixtime", "epoch")
_ROW_NUMBER_HEADERS = ("", "index", "level0", "id", "no", "nr", "row")
_PERMANENT_ID_HEADERS = ("permno", "gvkey", "secid")
TICKER_HEADERS = ("ticker", "symbol", "tic", *_PERMANENT_ID_HEADERS)
_GENERIC_ASSET_HEADERS = ("asset", "instrument", "security", "stock", "code", "isin", "cusip", "ric", "name", "id")


def find_date_column(table: Table, options: ReaderOptions, columns: Sequence[int]) -> int | None:
    """Return the date column among `columns`, found by name or else by content, or None if there is none."""
    if options.date_column is not None:
        return table.require_column(options.date_column, "date_column")
    if named_columns := [column for column in table.find_columns(DATE_HEADERS) if column in columns]:
        return named_columns[0]
    for column in table.text_columns:
        if has_dates(table, column) and column in columns:
            return column
    year_columns = [column for column in table.find_columns(["year"]) if column in columns]
    if year_columns and table.find_columns(["month"]):
        return year_columns[0]
    period_columns = table.find_columns(_PERIOD_HEADERS)
    for column in columns[:2]:
        if _is_date_candidate(table, column, has_period_header=column in period_columns):
            return column
    return None


def has_dates(table: Table, column: int) -> bool:
    """Return whether most of the first cells of `column` match a date pattern."""
    sample = sample_cells(table, column)
    return 2 * sum(map(is_date, sample)) > len(sample)


def sample_cells(table: Table, column: int) -> list[str]:
    """Return the text of the nonmissing cells among the first 30 of `column`."""
    return [str(cell).strip() for cell in table.cells[column].iloc[:30].dropna()]


def _sample_integers(table: Table, column: int) -> FloatArray | None:
    """Return the first values of a numeric column, or None unless they are all integers."""
    numbers = table.cells[column].iloc[:1000].dropna().to_numpy(float)
    return numbers if len(numbers) and (np.floor(numbers) == numbers).all() else None


def _is_date_candidate(table: Table, column: int, *, has_period_header: bool) -> bool:
    is_unnamed = column in table.find_columns([""])
    if is_unnamed and table.has_line_numbers and _starts_with_consecutive_years(table, column):
        return True
    if column in table.text_columns:
        # Dates in an unsupported format must raise an error: ignoring them could leave the rows in reverse order.
        sample = sample_cells(table, column)
        date_count = sum(bool(re.search(r"\b\d{4}(?!\d)|\d\W.*\d", cell)) and not is_number(cell) for cell in sample)
        return has_period_header or (column == 0 and 2 * date_count > len(sample) and len(set(sample)) > 3)
    if (numbers := _sample_integers(table, column)) is None:
        # Fractional serials, or months such as 1990.04. DAY and TIME are also tickers, so the values must be ordered.
        serials = table.cells[column].iloc[:1000].dropna().astype(float)
        is_ordered = len(serials) > 1 and (serials.is_monotonic_increasing or serials.is_monotonic_decreasing)
        if not (has_period_header and is_ordered and serials.median() < 80_000):
            return False
        return (dates := convert_numbers_to_dates(np.asarray(serials, np.float64))) is not None and not dates.hasnans
    if has_period_header:
        return True
    if (len(numbers) < 10 and not is_unnamed) or numbers.min() < 10_000:
        return False
    if (dates := convert_numbers_to_dates(numbers)) is None:
        return False
    is_row_number = numbers.max() < 80_000 and (np.diff(numbers) == 1).all() and is_unnamed
    is_monotonic = dates.is_monotonic_increasing or dates.is_monotonic_decreasing
    return dates.nunique() > 1 and not is_row_number and not dates.hasnans and (is_monotonic or is_unnamed)


def _starts_with_consecutive_years(table: Table, column: int) -> bool:
    """Return whether the cells of `column`, up to a footer or another table, are consecutive past years."""
    cells = [cell.removesuffix(".0") for cell in sample_cells(table, column)]
    years = [int(cell) for cell in takewhile(re.compile(r"[0-9]{4}").fullmatch, cells)]
    is_consecutive = len(years) >= 3 and set(np.diff(years).tolist()) in ({1}, {-1})
    return is_consecutive and min(years) >= 1800 and max(years) <= date.today().year


def find_date_part_columns(table: Table, columns: Sequence[int]) -> list[int]:
    """Return the columns that repeat the date or a part of it. DAY is also a ticker, so the values must match."""
    return [
        column
        for column in dict.fromkeys(table.find_columns(_CALENDAR_HEADERS))
        if column in columns
        and column not in table.text_columns
        and (numbers := _sample_integers(table, column)) is not None
        and (numbers.max() <= 53 or convert_numbers_to_dates(numbers) is not None)
    ]


def find_row_number_columns(table: Table, columns: Sequence[int]) -> list[int]:
    """Return the columns of row numbers, recognized by their header or, in a file, by 10 consecutive integers."""
    named_columns = table.find_columns(_ROW_NUMBER_HEADERS)
    row_number_columns = []
    for column in sorted({*columns[:2], *columns[-1:]}.difference(table.text_columns)):
        if (numbers := _sample_integers(table, column)) is None:
            continue
        is_consecutive = (np.abs(np.diff(numbers)) == 1).all() and len(set(numbers)) == len(numbers)
        # An index of prices can also be named "index", and can rise by 1 in a few consecutive rows.
        is_consecutive &= numbers.min() <= 1 or (column in named_columns and len(numbers) >= 10)
        is_unnamed = column < min(2, _get_header_width(table)) and not any(
            row[column] for row in table.normalized_header
        )
        has_evidence = column in named_columns or (table.has_line_numbers and len(numbers) >= 10)
        if is_unnamed or (is_consecutive and has_evidence):
            row_number_columns.append(column)
    return row_number_columns


def find_asset_column(
    table: Table, options: ReaderOptions, columns: Sequence[int], *, has_repeated_dates: bool
) -> int | None:
    """Return the index of the column of asset names in a long table, or None for a wide table."""
    if options.asset_column is not None:
        return table.require_column(options.asset_column, "asset_column")
    text_columns = [column for column in table.text_columns if column in columns]
    candidates = columns if has_repeated_dates else text_columns
    if ticker_columns := [column for column in table.find_columns(TICKER_HEADERS) if column in candidates]:
        return _select_identifier_column(table, ticker_columns[0])
    generic_columns = [column for column in table.find_columns(_GENERIC_ASSET_HEADERS) if column in candidates]
    if not has_repeated_dates:
        # Assets with consecutive listing periods share few dates, so test for repeated names instead.
        max_asset_count = len(table.cells) / 2
        return next((index for index in generic_columns if 1 < table.cells[index].nunique() <= max_asset_count), None)
    non_numeric_columns = [column for column in text_columns if not any(map(is_number, sample_cells(table, column)))]
    return next(iter(generic_columns or non_numeric_columns), None)


def _select_identifier_column(table: Table, ticker_column: int) -> int:
    """Prefer a permanent identifier to `ticker_column` if a ticker was changed or reused."""
    for id_column in table.find_columns(_PERMANENT_ID_HEADERS):
        if id_column != ticker_column:
            pairs = table.cells[[ticker_column, id_column]].drop_duplicates()
            if len(pairs) > pairs.nunique().min():
                return id_column
    return ticker_column


def _get_header_width(table: Table) -> int:
    """Return the number of columns up to and including the last named one."""
    return max((column + 1 for row in table.header for column, name in enumerate(row) if name != ""), default=0)


def check_no_extra_columns(table: Table, columns: list[int]) -> None:
    """Reject numbers to the right of the header, which an unquoted separator (as in 1,209.28) produces."""
    if len(table.header) != 1 or not (header_width := _get_header_width(table)):
        return
    for column in columns:
        if column >= header_width and column not in table.text_columns and table.cells[column].notna().any():
            raise _make_unnamed_column_error(table, column)


def _make_unnamed_column_error(table: Table, column: int) -> DataError:
    first_row = int(np.argmax(table.cells[column].notna()))
    return DataError(
        f"{table.format_row(first_row)} has a value in column {column + 1}, which has no name; "
        "name the column, or quote numbers that contain the separator"
    )


def check_not_transposed(names: list[AssetName]) -> None:
    """Reject column names that are dates."""
    if len(names) > 2 and not is_date(str(names[0])):
        names = names[1:]  # the first column holds the asset names
    if len(names) > 1 and all(is_date(str(name)) for name in (*names[:5], names[-1])):
        raise DataError(f"the columns are dates ({format_list(names, 2)}); transpose the table so that rows are dates")


def check_asset_names(table: Table, columns: list[int], names: list[AssetName]) -> None:
    """Reject column names that are empty or duplicated."""
    if "" in names:
        raise _make_unnamed_column_error(table, columns[names.index("")])
    if (is_duplicate := pd.Index(names).duplicated()).any():
        remedy = "pass `value_column`" if len(table.header) > 1 else "rename or remove one"
        raise DataError(f"two columns are named {names[int(is_duplicate.argmax())]!r}; {remedy}")


def check_single_date_column(table: Table, date_column: int) -> None:
    """Reject adjacent blocks of columns with separate dates, since their rows may be misaligned."""
    named_columns = [
        column
        for row in table.normalized_header
        for column, name in enumerate(row)
        if name.rstrip("0123456789") in DATE_HEADERS
    ]
    for column in sorted({*named_columns, *table.text_columns} - {date_column}):
        is_between_values = date_column + 1 < column < table.cells.shape[1] - 1
        is_date_column = is_between_values and (column in named_columns or has_dates(table, column))
        is_single_asset = len(table.find_columns(CLOSE_FIELDS)) == 1
        if is_date_column and not is_single_asset and not table.cells[column].equals(table.cells[date_column]):
            raise DataError(
                f"columns {date_column + 1} and {column + 1} contain different dates; "
                "align the assets on one date column, or save one file per asset"
            )
