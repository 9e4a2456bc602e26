"""Conversion of a wide or long table to a panel: one row per date in ascending order, one column per asset."""

import re
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular import column_roles, row_labels
from klplug.tabular.categorical import Codes, EncodedColumn, encode_column
from klplug.tabular.closes import read_last_closes
from klplug.tabular.exclusion import Exclusion, check_values_remain
from klplug.tabular.heuristics import check_not_ohlc
from klplug.tabular.options import ReaderOptions
from klplug.tabular.row_filter import select_dated_rows
from klplug.tabular.table import Table, check_cell_count, clean_label, normalize_name
from klplug.tabular.validation import check_value_range
from klplug.tabular.value_columns import check_single_value_column, select_value_columns
from klplug.tabular.value_parser import CellFormatter, parse_values
from klplug.tabular.zeros import check_no_interior_zeros
from klplug.utils.calendar import format_timestamp
from klplug.utils.formatting import format_count
from klplug.utils.typing import AssetName, FloatArray

_MARKUP_PATTERN = r"</?\w+>|&\w+;|\[[\d;]*m"  # HTML tags, HTML entities and ANSI color codes


@dataclass(frozen=True)
class Panel:
    """Validated values (dates x assets) with their labels, and notes on how the input was interpreted."""

    values: FloatArray
    assets: list[AssetName]
    dates: "pd.Index[Any] | None"
    notes: tuple[str, ...]
    _: KW_ONLY
    has_asset_column: bool = False
    excluded_names: frozenset[str] = frozenset()
    """The names in the option `exclude` that have matched a column or an asset."""
    first_label: object = None
    """The cell of the first date, as it was written."""
    last_closes: dict[str, float] = field(default_factory=dict)
    """The unadjusted closes on the last date, by the text of an asset's name, if `values` are adjusted closes."""


def build_panel(table: Table, options: ReaderOptions, *, is_single_asset: bool = False) -> Panel:
    """Infer the layout of `table` and convert it. With `is_single_asset`, a wide table must have one value column."""
    if is_single_asset and not Exclusion(options).select_assets([table.name]):
        # An excluded file is not parsed, since it may be invalid. Its name is matched again after the merge.
        return Panel(np.empty((0, 1)), [table.name], pd.DatetimeIndex([]), ())
    _check_not_empty(table)
    dates: EncodedColumn | None = None
    notes: tuple[str, ...] = ()
    exclusion = Exclusion(options)
    columns = exclusion.select_columns(table)
    date_column = column_roles.find_date_column(table, options, columns)
    label_column = row_labels.find_numbered_label_column(table, columns if date_column is None else [date_column])
    if label_column is not None:
        table, date_column = row_labels.strip_label_prefix(table, label_column), label_column
    if date_column is not None:
        table, dates, notes = select_dated_rows(table, date_column, options)
        _check_not_empty(table)

    columns = [column for column in columns if column != date_column]
    if exclusion.matched_names:
        check_values_remain(len(columns))
    has_repeated_dates = dates is not None and len(dates.codes) >= 1.2 * len(dates.categories)
    asset_column = column_roles.find_asset_column(table, options, columns, has_repeated_dates=has_repeated_dates)
    columns = [column for column in columns if column != asset_column]
    row_number_columns = column_roles.find_row_number_columns(table, columns)
    columns = [column for column in columns if column not in row_number_columns]
    if date_column is not None and (date_part_columns := column_roles.find_date_part_columns(table, columns)):
        notes += (f"{table.format_columns(date_part_columns)} taken as part of the date",)
        columns = [column for column in columns if column not in date_part_columns]

    if table.has_line_numbers:
        column_roles.check_no_extra_columns(table, columns)
    if not columns:
        raise DataError(f"there is no value column among {table.format_columns(table.cells)}; check the separator")
    if date_column is not None and asset_column is None:
        column_roles.check_single_date_column(table, date_column)
    unselected_columns = columns
    columns, names, selection_notes, close_columns = select_value_columns(
        table, options, columns, is_long=asset_column is not None
    )
    notes += selection_notes

    if asset_column is not None:
        if dates is None:
            raise DataError(
                f"the table has an asset column, {table.format_column(asset_column)}, but no dates; pass `date_column`"
            )
        has_field_note = any(note.startswith("column ") for note in notes)
        panel = _convert_long_table(
            table, options, dates, asset_column, columns, exclusion, has_field_note=has_field_note
        )
    else:
        if row_number_columns and table.has_line_numbers:
            notes += ("ignored row numbers",)
        if dates is None and row_number_columns:
            dates = _encode_row_numbers(table, row_number_columns[0])
        names_by_column = {columns[index]: names[index] for index in exclusion.select_table_assets(names)}
        if date_column is None:
            column_roles.check_not_transposed(names)
            row_labels.check_no_unparsed_labels(table, unselected_columns)
        panel = _convert_wide_table(table, options, dates, names_by_column, is_single_asset=is_single_asset)
    if close_columns and dates is not None and options.is_price_kind:
        panel = replace(panel, last_closes=read_last_closes(table, dates, close_columns, asset_column))
    first_label = None if date_column is None else table.cells[date_column].iloc[0]
    return replace(
        panel, notes=notes + panel.notes, excluded_names=frozenset(exclusion.matched_names), first_label=first_label
    )


def _check_not_empty(table: Table) -> None:
    if table.cells.empty:
        raise DataError("there are no rows of data; a market needs at least two rows of prices")


def _encode_row_numbers(table: Table, column: int) -> EncodedColumn | None:
    """Return the row numbers as period labels, or None unless they are strictly increasing."""
    numbers = pd.Index(table.cells[column])
    if numbers.is_monotonic_increasing and numbers.is_unique:
        return EncodedColumn(np.arange(len(numbers)), numbers)
    # The unnamed index of a frame also decreases after the frame was reversed into date order.
    is_frame_index = not table.has_line_numbers and column in table.find_columns(["", "index"])
    if numbers.is_monotonic_decreasing and not is_frame_index and table.header:
        raise DataError(
            f"the row numbers in {table.format_column(column)!r} decrease, so the rows may be newest first; pass "
            "`date_column` with that name to order the rows by it, or `exclude` to keep their order"
        )
    return None


def _convert_wide_table(
    table: Table,
    options: ReaderOptions,
    dates: EncodedColumn | None,
    names_by_column: dict[int, AssetName],
    *,
    is_single_asset: bool,
) -> Panel:
    def format_cell(row: int, column: int) -> str:
        date_suffix = "" if dates is None else f" on {format_timestamp(dates.categories[dates.codes[row]])}"
        name = names_by_column[column]
        if table.header and isinstance(name, int):
            name = f"asset {name}"
        if not (isinstance(name, str) and name):
            name = table.format_column(column)
        return f"{table.format_row(row)}: {name}{date_suffix}"

    def format_value_cell(row: int, value_index: int) -> str:
        return format_cell(row, columns[value_index])

    def format_candidate_cell(row: int, column: int) -> str:
        if is_single_asset:  # an ambiguous column is reported before an invalid cell
            check_single_value_column(table, list(names_by_column))
        return format_cell(row, column)

    def format_sorted_cell(row: int, value_index: int) -> str:
        if dates is not None:
            row = int(np.argmax((dates.codes == row) & (values[:, value_index] == options.total_loss_value)))
        return format_value_cell(row, value_index)

    values, columns, notes = parse_values(
        table, options, list(names_by_column), format_candidate_cell, keep_empty=not is_single_asset
    )
    assets = [names_by_column[column] for column in columns]
    if is_single_asset:
        check_single_value_column(table, columns)
    else:
        column_roles.check_asset_names(table, columns, assets)
    if dates is None and row_labels.has_total_row(values):
        values, notes = values[:-1], (*notes, "dropped the row of totals")
    if options.is_price_kind:
        check_not_ohlc(values, assets)
    has_zero = check_value_range(values, options, format_value_cell)
    panel = Panel(values, assets, None, notes)
    if dates is not None:
        sorted_values, order_notes = _sort_rows(table, values, dates, format_value_cell)
        panel = Panel(sorted_values, assets, dates.categories, notes + order_notes)
    if has_zero:
        check_no_interior_zeros(panel.values, options, format_sorted_cell)
    return panel


def _sort_rows(
    table: Table, values: FloatArray, dates: EncodedColumn, format_cell: CellFormatter
) -> tuple[FloatArray, tuple[str, ...]]:
    """Return one row of `values` per date in ascending order, and notes on the changes."""
    is_descending = np.diff(dates.codes) < 0
    notes = ("sorted by date",) if is_descending.any() else ()
    if duplicate_count := len(dates.codes) - len(dates.categories):
        merged_values = _merge_duplicate_rows(table, values, dates.codes, format_cell)
        return merged_values, (_format_duplicate_note(duplicate_count), *notes)
    if not is_descending.any():
        return values, notes
    return (values[::-1], ("order reversed",)) if is_descending.all() else (values[np.argsort(dates.codes)], notes)


def _convert_long_table(
    table: Table,
    options: ReaderOptions,
    dates: EncodedColumn,
    asset_column: int,
    candidate_columns: list[int],
    exclusion: Exclusion,
    *,
    has_field_note: bool,
) -> Panel:
    assets = _encode_assets(table, asset_column)
    if len(kept_codes := exclusion.select_table_assets(assets.categories.tolist())) < len(assets.categories):
        is_kept = np.isin(assets.codes, [-1, *kept_codes])
        table, dates = replace(table, cells=table.cells[is_kept]), replace(dates, codes=dates.codes[is_kept])
        assets = _encode_assets(table, asset_column)
    names = assets.categories.tolist()

    def format_cell(row: int, _: int) -> str:
        name = names[assets.codes[row]] if assets.codes[row] >= 0 else "the value"
        return f"{table.format_row(row)}: {name} on {format_timestamp(dates.categories[dates.codes[row]])}"

    def format_candidate_cell(row: int, column: int) -> str:
        check_single_value_column(table, candidate_columns)  # an ambiguous column is reported before an invalid cell
        return format_cell(row, column)

    def format_pivoted_cell(row: int, column: int) -> str:
        return format_cell(int(np.argmax((dates.codes == row) & (assets.codes == column))), 0)

    values, columns, notes = parse_values(table, options, candidate_columns, format_candidate_cell, keep_empty=False)
    check_single_value_column(table, columns)
    has_zero = check_value_range(values, options, format_cell)
    if not has_field_note:
        notes += (f"column {table.format_column(columns[0])!r}",)
    notes += (f"assets from {table.format_column(asset_column)!r}",)
    check_cell_count(len(dates.categories), len(names))
    wide_values, duplicate_count = _pivot_values(table, values, dates, assets, format_cell)
    if duplicate_count:
        notes += (_format_duplicate_note(duplicate_count),)
    _check_name_variants(wide_values, names)
    if has_zero:
        check_no_interior_zeros(wide_values, options, format_pivoted_cell)
    return Panel(wide_values, names, dates.categories, notes, has_asset_column=True)


def _encode_assets(table: Table, column: int) -> EncodedColumn:
    raw_assets = encode_column(table.cells[column])
    labels = [clean_label(value) for value in raw_assets.categories]
    if any(label and isinstance(label, str) for label in labels):  # 7203 is a string among tickers such as 130A
        labels = list(map(str, labels))
    return raw_assets.map_categories(pd.Index([None if label == "" else label for label in labels], dtype="object"))


def _pivot_values(
    table: Table, values: FloatArray, dates: EncodedColumn, assets: EncodedColumn, format_cell: CellFormatter
) -> tuple[FloatArray, int]:
    """Return one column of `values` as a dates x assets array, and the number of identical duplicate rows."""
    has_value = ~np.isnan(values[:, 0])
    if assets.codes.min() < 0 and (is_unnamed := has_value & (assets.codes < 0)).any():
        raise DataError(
            f"{format_cell(int(is_unnamed.argmax()), 0)} has no asset name; fill in the name, or remove the row"
        )
    rows = slice(None) if has_value.all() else has_value
    wide_values = np.full((len(dates.categories), len(assets.categories)), np.nan)
    wide_values[dates.codes[rows], assets.codes[rows]] = values[rows, 0]
    duplicate_count = int(np.count_nonzero(has_value) - np.count_nonzero(~np.isnan(wide_values)))
    if duplicate_count and (is_conflict := has_value & (wide_values[dates.codes, assets.codes] != values[:, 0])).any():
        row = int(is_conflict.argmax())
        has_same_key = has_value & (dates.codes == dates.codes[row]) & (assets.codes == assets.codes[row])
        raise _make_conflict_error(table, values, row, int(np.flatnonzero(has_same_key)[-1]), 0, format_cell)
    return wide_values, duplicate_count


def _merge_duplicate_rows(
    table: Table, values: FloatArray, date_codes: Codes, format_cell: CellFormatter
) -> FloatArray:
    """Return one row per date, sorted by date; raise `DataError` if rows with the same date disagree."""
    merged = pd.DataFrame(values).groupby(date_codes).first().to_numpy()
    if (is_conflict := (merged[date_codes] != values) & ~np.isnan(values)).any():
        row, column = map(int, np.unravel_index(is_conflict.argmax(), is_conflict.shape))
        first_row = int(np.argmax((date_codes == date_codes[row]) & ~np.isnan(values[:, column])))
        raise _make_conflict_error(table, values, row, first_row, column, format_cell)
    return merged


def _format_duplicate_note(duplicate_count: int) -> str:
    return f"dropped {format_count(duplicate_count, 'repeated row')}"


def _make_conflict_error(
    table: Table, values: FloatArray, row: int, other_row: int, column: int, format_cell: CellFormatter
) -> DataError:
    return DataError(
        f"{format_cell(row, column)} is {values[row, column]:.12g}, but {values[other_row, column]:.12g} at the "
        f"duplicate date in {table.format_row(other_row)}; remove one, or pass `asset_column` if the rows are "
        "different assets"
    )


def _check_name_variants(values: FloatArray, names: list[AssetName]) -> None:
    """Reject two names that are equal after normalization and share no date, since they denote one asset."""
    columns_by_key: dict[str, int] = {}
    name_set = set(names)
    for column, name in enumerate(names):
        text = re.sub(_MARKUP_PATTERN, "", str(name))
        first_word, _, remainder = text.partition(" ")
        if remainder and first_word in name_set and np.isfinite(values[:, column]).sum() == 1:
            text = first_word  # a comment appended to the name in one cell
        first_column = columns_by_key.setdefault(normalize_name(text) or str(name), column)
        if first_column != column and np.isnan(values[:, first_column] + values[:, column]).all():
            raise DataError(f"{names[first_column]!r} and {name!r} appear to be one asset; use one name in every row")
