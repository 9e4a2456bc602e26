"""Concatenation of files that each hold all assets for one date or range of dates."""

import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.io.file_reader import LoadedFile, locate_date_column
from klplug.tabular.column_roles import find_asset_column
from klplug.tabular.date_parser import is_date
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel, build_panel
from klplug.tabular.row_filter import join_date_parts
from klplug.tabular.table import Table
from klplug.utils.typing import AssetName

_FILE_DATE_PATTERN = re.compile(
    r"(?i)(?<!\d)(?:\d{1,4}([-.])\d\d?\1\d{1,4}|\d\d?-?[a-z]{3}-?(?:\d{4}|\d\d)|\d{8}|\d{6}|\d{4}-?(?:Q\d|\d\d))(?!\d)"
)


def is_split_by_date(files: list[LoadedFile], options: ReaderOptions) -> bool:
    """Return whether the files are long tables with the same columns, or have common columns and no common date."""
    if len(files) < 2 or any(len(file.tables) > 1 for file in files):
        return False
    tables = [file.tables[0] for file in files]
    keys = [set(_get_column_keys(table)) for table in tables]
    has_same_columns = all(table_keys == keys[0] for table_keys in keys)
    with suppress(DataError):  # reported with the name of the file when it is converted
        if (date_column := locate_date_column(tables[0], options)) is None:
            is_long = _count_assets(tables[0], options, None) > 1
            has_one_date = has_same_columns if is_long else all(len(table.cells) == 1 for table in tables)
            return has_one_date and all(map(_find_file_date, files))
        dates = join_date_parts(tables[0], date_column).dropna()
        if _count_assets(tables[0], options, date_column) > 1:
            return has_same_columns and len(dates) >= 1.2 * dates.nunique()
        return len(keys[0].intersection(*keys)) > 2 and _has_disjoint_dates(tables, options)
    return False


def _count_assets(table: Table, options: ReaderOptions, date_column: int | None) -> int:
    """Return the number of assets in a long table, or 0 for a wide table."""
    columns = [column for column in range(table.cells.shape[1]) if column != date_column]
    asset_column = find_asset_column(table, options, columns, has_repeated_dates=True)
    return 0 if asset_column is None else table.cells[asset_column].nunique()


def _has_disjoint_dates(tables: list[Table], options: ReaderOptions) -> bool:
    seen_dates: set[str] = set()
    for table in tables:
        if (date_column := locate_date_column(table, options)) is None:
            return False
        dates = set(join_date_parts(table, date_column).dropna().astype(str).tolist())
        if any(map(is_date, dates & seen_dates)) or dates <= seen_dates:
            return False
        seen_dates |= dates
    return True


def _get_column_keys(table: Table) -> list[Hashable]:
    """Identify each column by its names and by the number of earlier columns with those names."""
    keys: list[Hashable] = []
    counts = Counter[tuple[str, ...]]()
    for column in range(table.cells.shape[1]):
        names = tuple(str(row[column]).casefold() for row in table.header)
        counts[names] += 1
        keys.append((names, counts[names]))
    return keys


def _find_file_date(file: LoadedFile) -> str | None:
    match = _FILE_DATE_PATTERN.search(file.stem.replace("_", "-"))
    return match[0] if match else None


def _list_file_dates(files: list[LoadedFile]) -> list[str]:
    """Return the dates in the file names, with separators in digits that do not start with the year."""
    dates = [_find_file_date(file) or "" for file in files]
    if all(map(is_date, dates)):
        return dates
    return [re.sub(r"^(\d\d)(\d\d)(\d+)$", r"\1-\2-\3", date) for date in dates]


def concatenate_files(files: list[LoadedFile], options: ReaderOptions) -> Panel:
    """Convert the rows of all files as one table, so that one date format applies to all of them."""
    table = _concatenate_tables([file.tables[0] for file in files])
    row_counts = [len(file.tables[0].cells) for file in files]
    notes = [*dict.fromkeys(note for file in files for note in file.notes), f"{len(files)} files concatenated"]
    if locate_date_column(files[0].tables[0], options) is None:
        dates = pd.Series(_list_file_dates(files)).repeat(row_counts).to_frame().set_axis(table.cells.index)
        cells = pd.concat([dates, table.cells], axis=1, ignore_index=True)
        table = replace(table, cells=cells, header=[["date", *row] for row in table.header])
        notes.append("dates from the file names")
    try:
        panel = build_panel(table, options)
    except DataError:
        # A text index is slow, so it is built only to repeat the error with the name of the file.
        names = np.repeat([file.path.name for file in files], row_counts)
        locations = table.cells.index.astype(str) + " of " + pd.Index(names)
        build_panel(replace(table, cells=table.cells.set_axis(locations)), options)
        raise
    return replace(panel, notes=(*notes, *panel.notes))


def _concatenate_tables(tables: list[Table]) -> Table:
    """Stack `tables`, aligning their columns by name."""
    indices: dict[Hashable, int] = {}
    names: dict[int, list[AssetName]] = {}
    frames = []
    for table in tables:
        columns = [indices.setdefault(key, len(indices)) for key in _get_column_keys(table)]
        names = {index: [row[column] for row in table.header] for column, index in enumerate(columns)} | names
        frames.append(table.cells.set_axis(columns, axis=1))
    header = [[names[index][level] for index in range(len(names))] for level in range(len(tables[0].header))]
    decimal_marks = {table.decimal_mark for table in tables} - {None}
    decimal_mark = decimal_marks.pop() if len(decimal_marks) == 1 else None
    return replace(tables[0], cells=pd.concat(frames).sort_index(axis=1), header=header, decimal_mark=decimal_mark)
