"""Selection of the data rows of a table, and parsing of their dates."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.categorical import EncodedColumn, encode_column
from klplug.tabular.date_parser import parse_dates
from klplug.tabular.number_parser import is_missing, is_number
from klplug.tabular.options import ReaderOptions
from klplug.tabular.table import Table, clean_label, normalize_name
from klplug.utils.formatting import format_count
from klplug.utils.typing import BoolArray


class DatedRows(NamedTuple):
    """The data rows, their dates (with sorted categories), and notes on the rows that were removed."""

    table: Table
    dates: EncodedColumn
    notes: tuple[str, ...]


def select_dated_rows(table: Table, date_column: int, options: ReaderOptions) -> DatedRows:
    """Parse the dates, and remove comments, repeated headers, footers and any subsequent table."""
    notes: tuple[str, ...] = ()
    if (end_row := _find_first_table_end(table, date_column)) is not None:
        notes += (f"first table only (to {table.format_row(end_row - 1)})",)
        table = replace(table, cells=table.cells.iloc[:end_row])
    raw_dates = encode_column(join_date_parts(table, date_column))
    dates = raw_dates.map_categories(parse_dates(raw_dates.categories, options.date_order), sort=True)
    if dates.codes.min() >= 0:
        return DatedRows(table, dates, notes)
    has_date = dates.codes >= 0
    if skipped_count := _count_skippable_rows(table, date_column, has_date):
        notes += (f"skipped {format_count(skipped_count, 'row')} without a date",)
    return DatedRows(replace(table, cells=table.cells[has_date]), replace(dates, codes=dates.codes[has_date]), notes)


def join_date_parts(table: Table, date_column: int) -> "pd.Series[Any]":
    """Return the date column, concatenated with any separate quarter, month, day or time columns."""
    dates = table.cells[date_column]
    if date_column in table.find_columns(["year"]) and table.find_columns(["month"]):
        parts = table.cells[table.find_columns(["year", "month", "day"])].convert_dtypes().astype("string")
        return parts[date_column].str.cat(parts.drop(columns=date_column), sep="-")
    if date_column in table.find_columns(["year", "quarter"]):
        parts = table.cells[table.find_columns(["year", "quarter"])].convert_dtypes().astype("string")
        if parts.shape[1] == 2 and parts.iloc[:30, 1].str.fullmatch(r"\s*[Qq]?[1-4]\s*").any():
            return parts.iloc[:, 0].str.strip() + "Q" + parts.iloc[:, 1].str.strip("Qq ")
    for time_column in table.find_columns(["time"]):
        times = table.cells[time_column].astype("string")
        if time_column != date_column and times.iloc[:30].str.match(r"\s*\d\d?:\d\d").any():
            return dates.astype("string").str.removesuffix(" 00:00:00") + " " + times.str.strip()
    return dates


def _list_nonmissing_text(cells: Iterable[Any]) -> list[str]:
    return [text for cell in cells if not is_missing(text := str(cell).strip())]


def _find_first_table_end(table: Table, date_column: int) -> int | None:
    """Return the index of an empty row that precedes a title, a header and a second table over the same dates."""
    numeric_columns = set(range(table.cells.shape[1])) - {date_column, *table.text_columns}
    if any(table.cells[column].notna().any() for column in numeric_columns):
        return None  # a second header would give every value column a text dtype
    date_text = table.cells[date_column].convert_dtypes().astype("string").str.strip()
    for row in np.flatnonzero(date_text.isna()).tolist():
        window = [_list_nonmissing_text(cells) for cells in table.cells.iloc[row : row + 12].to_numpy()]
        data_offset = next((i for i, cells in enumerate(window) if len(cells) > 1 and is_number(cells[-1])), 0)
        has_title_and_header = (
            data_offset >= 3
            and not window[0]
            and len(window[data_offset - 1]) >= len(window[data_offset]) - 1
            and any(window[1 : data_offset - 1])
        )
        if has_title_and_header and date_text.iloc[:row].str.startswith(str(date_text.iloc[row + data_offset])).any():
            return int(row)
    return None


def _count_skippable_rows(table: Table, date_column: int, has_date: BoolArray) -> int:
    """Count the nonempty rows without a date; raise `DataError` unless each is a comment, a header or a footer."""
    last_dated_row = len(has_date) - 1 - int(np.argmax(has_date[::-1])) if has_date.any() else len(has_date)
    headers = [[name for name in row if name] for row in table.normalized_header]
    rows = np.flatnonzero(~has_date)
    rows = rows[table.cells.iloc[rows].notna().any(axis=1).to_numpy()]
    skipped_count = 0
    for row in rows.tolist():
        cells = table.cells.iloc[row]
        if not (texts := _list_nonmissing_text(cells)):
            continue
        date_text = "".join(_list_nonmissing_text([clean_label(cells[date_column])]))
        is_numeric = [is_number(text) for text in _list_nonmissing_text(cells.drop(date_column))]
        is_total = not any(map(str.isdigit, date_text)) and (bool(date_text) or not all(is_numeric))
        is_footer = row > last_dated_row and (is_total or not any(is_numeric))
        is_comment = len(texts) == 1 and not any(is_numeric)
        if not (is_comment or is_footer or [normalize_name(text) for text in texts] in headers):
            problem = f"{date_text!r} is not a date in the inferred format" if date_text else "there is no date"
            raise DataError(
                f"{table.format_row(row)}: {problem} (in {table.format_column(date_column)}); "
                "write it as YYYY-MM-DD or remove the row, or pass `date_column` or `date_order`"
            )
        skipped_count += 1
    return skipped_count
