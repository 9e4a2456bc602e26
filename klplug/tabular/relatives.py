"""Conversion of prices and returns to price relatives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.exclusion import Exclusion, check_values_remain
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel
from klplug.utils.calendar import format_timestamp, get_local_days
from klplug.utils.formatting import format_count, format_list
from klplug.utils.typing import AssetName, BoolArray, FloatArray


def drop_excluded_assets(panel: Panel, options: ReaderOptions) -> Panel:
    """Remove the assets in `exclude` that are named after a file or a sheet, and reject names that match nothing."""
    if not options.excluded_names:
        return panel
    exclusion = Exclusion(options, panel.excluded_names)
    columns = exclusion.select_assets(panel.assets)
    exclusion.check_all_matched(panel.assets)
    check_values_remain(len(columns))
    notes = (*panel.notes, f"excluded {format_list(options.excluded_names)}")
    return replace(panel, values=panel.values[:, columns], assets=[panel.assets[i] for i in columns], notes=notes)


def drop_time_of_day(panel: Panel) -> Panel:
    """Merge the rows of each calendar day; raise `DataError` if an asset has several values on one day."""
    if not isinstance(panel.dates, pd.DatetimeIndex):
        raise DataError("`drop_time` requires dates, but the table has none; pass `date_column`")
    days = pd.DataFrame(panel.values).groupby(get_local_days(panel.dates))
    counts = days.count()
    if len(conflicts := np.argwhere(counts.to_numpy() > 1)):
        row, column = conflicts[0]
        raise DataError(
            f"{panel.assets[column]} has several values on {format_timestamp(counts.index[row])}; "
            "`drop_time` requires at most one value per asset and day"
        )
    return replace(panel, values=days.first().to_numpy(), dates=counts.index, notes=(*panel.notes, "times dropped"))


def drop_empty_rows_and_columns(
    panel: Panel, *, has_prices: bool
) -> tuple[FloatArray, BoolArray, tuple[AssetName, ...], pd.Index, tuple[str, ...]]:
    """Return the values, their non-NaN mask, the assets, the dates and the notes, without all-NaN rows or columns."""
    values, notes = panel.values, panel.notes
    has_value = values == values  # False for NaN, in a single pass
    row_mask, column_mask = has_value.any(axis=1), has_value.any(axis=0)
    if row_mask.sum() < (2 if has_prices else 1):
        problem = "there is only one row" if row_mask.any() else "there are no rows"
        minimum = "two rows of prices" if has_prices else "one row"
        raise DataError(f"{problem} of values; a market needs at least {minimum}")
    dates = pd.RangeIndex(int(row_mask.sum())) if panel.dates is None else panel.dates[row_mask].rename(None)
    if dates.dtype.kind == "f" and (dates.to_numpy() % 1 == 0).all():
        dates = dates.astype(np.int64)
    if not row_mask.all():
        notes += (f"dropped {format_count(int((~row_mask).sum()), 'row')} with no values",)
        values, has_value = values[row_mask], has_value[row_mask]
    if not column_mask.all():
        empty_assets = [panel.assets[column] for column in np.flatnonzero(~column_mask)]
        notes += (f"dropped {format_list(empty_assets)} (no values)",)
        values, has_value = values[:, column_mask], has_value[:, column_mask]
    return values, has_value, tuple(panel.assets[column] for column in np.flatnonzero(column_mask)), dates, notes


def find_start_date(dates: pd.Index | None, first_period_end: Any) -> pd.Timestamp | None:
    """Return the date before `first_period_end`: that of the first prices, or of a leading empty row of returns."""
    if not isinstance(dates, pd.DatetimeIndex) or dates[0] == first_period_end:
        return None
    return dates[int(dates.searchsorted(first_period_end)) - 1]


def convert_prices(prices: FloatArray, has_value: BoolArray, assets: Sequence[AssetName]) -> FloatArray:
    """Divide each price by the asset's last previous price. The result has one row fewer than `prices`."""
    range_errors: list[str] = []
    with np.errstate(over="call", under="call", call=lambda error, _: range_errors.append(error)):
        relatives = np.divide(prices[1:], prices[:-1], order="C")
        if not has_value.all():
            has_gap = (has_value[1:] > has_value[:-1]).sum(axis=0) + has_value[0] > 1
            for column in np.flatnonzero(has_gap):
                rows = np.flatnonzero(has_value[:, column])
                relatives[rows[1:] - 1, column] = prices[rows[1:], column] / prices[rows[:-1], column]
    if range_errors and (is_invalid := ((relatives == 0) & (prices[1:] > 0)) | (relatives == np.inf)).any():
        asset = assets[int(is_invalid.any(axis=0).argmax())]
        raise DataError(f"a price change of {asset} is too large for float64; correct its values")
    return relatives


def convert_returns(values: FloatArray, kind: str | None) -> FloatArray:
    """Convert relatives, returns or percent returns to a new C-contiguous array of relatives."""
    if kind == "relatives":
        return np.array(values, order="C")
    return np.add(values / 100 if kind == "percent" else values, 1.0, order="C")
