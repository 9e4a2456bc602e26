"""The inputs of costs, such as fees and volumes, which are given as a number, by asset or by date."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klplug.errors import DataError, ParameterError
from klplug.market.asset_values import AssetValues
from klplug.market.availability import find_start_prices
from klplug.market.data_parameter import match_names
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.tabular.table import normalize_name
from klplug.utils.calendar import format_timestamp
from klplug.utils.formatting import format_count, format_list
from klplug.utils.specs import parse_pairs, parse_value
from klplug.utils.typing import BoolArray, FloatArray
from klplug.utils.validation import validate_parameter

type CostInput = float | AssetValues | DatedTable


class AlignedInput(NamedTuple):
    """The values of an input on a market, and the warnings about those that were substituted."""

    values: FloatArray
    """Shape (1, asset_count), or a row for each period and for the next. Every value is valid."""
    warnings: tuple[str, ...] = ()


def parse_rates(source: Any) -> Any:
    """Replace text such as "10bp" by its number, also in a mapping or a sequence."""
    source = parse_value(source) if isinstance(source, str) else source
    source = parse_pairs(source) or source
    if isinstance(source, Mapping):
        return {key: parse_rates(value) for key, value in source.items()}
    return type(source)(map(parse_rates, source)) if type(source) in (list, tuple) else source


def is_file(source: Any) -> bool:
    """Return whether `source` names a file, alone or as the entry `path` of a mapping of options."""
    if isinstance(source, Mapping):
        return isinstance(source.get("path"), str | os.PathLike)
    if isinstance(source, str):  # other text is a malformed number
        return os.path.exists(os.path.expanduser(source)) or bool(re.search(r"\.[a-z]\w{1,7}$", source))  # noqa: PTH110, PTH111
    return isinstance(source, os.PathLike)


def is_dated(source: Any) -> bool:
    """Return whether `source` is a frame, a file, or a series or mapping whose keys are dates."""
    return is_file(source) or hasattr(source, "columns") or _has_date_keys(source)


def _has_date_keys(source: Any) -> bool:
    key = next(iter(source.keys()), None) if isinstance(source, Mapping | pd.Series) else None
    is_date_text = isinstance(key, str) and re.match(r"\d{4}-\d\d-\d\d", key)
    return isinstance(key, date | np.datetime64 | pd.Period) or bool(is_date_text)


def convert_input(label: str, source: Any, annotation: Any) -> CostInput:
    """Validate `source`, whose numbers must satisfy `annotation`. In a dated table, 0 may stand for a missing value."""
    source = parse_rates(source)
    if is_dated(source):
        is_series = _has_date_keys(source) or getattr(source, "columns", ()) is None
        converted: CostInput = DatedTable.convert(label, source, is_series=is_series)
    elif isinstance(source, AssetValues | Mapping | list | tuple) or getattr(source, "ndim", 0) > 0:
        converted = AssetValues.convert(label, source)
    else:
        return float(validate_parameter(label, source, annotation))
    values = converted.values  # type: ignore[union-attr]
    for extreme in (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)):
        if not (isinstance(converted, DatedTable) and (extreme == 0 or np.isnan(extreme))):
            validate_parameter(f"each value of {label}", extreme, annotation)
    return converted


def accepts_value(annotation: Any, value: object) -> bool:
    """Return whether `value` satisfies `annotation`."""
    try:
        validate_parameter("value", value, annotation)
    except ParameterError:
        return False
    return True


def align_input(label: str, source: CostInput, annotation: Any, market: Market) -> AlignedInput:
    """Return the values of `source` on `market`. Where none is needed, as for cash, the value is 0, or 1 if invalid."""
    if isinstance(source, float):
        return AlignedInput(np.full((1, len(market.assets)), source))
    placeholder = 0.0 if accepts_value(annotation, 0.0) else 1.0
    if isinstance(source, DatedTable):
        return _align_table(label, source, market, placeholder)
    if source.names and "default" not in source.names:
        # Each asset then needs its own value, which exposes a misspelled name, so other assets may be listed too.
        is_known = match_names(source.names, market.assets) >= 0
        source = AssetValues(source.values[is_known], tuple(np.compress(is_known, source.names).tolist()))
    values = source.align_with_default(label, market.assets)
    _require_assets(label, np.isnan(values), market)
    return AlignedInput(np.nan_to_num(values, nan=placeholder)[None])


def _require_assets(label: str, is_absent: BoolArray, market: Market) -> None:
    if assets := [market.assets[index] for index in np.flatnonzero(is_absent) if index != market.cash_index]:
        raise ParameterError(
            f"{label} has no value for {format_list(list(map(repr, assets)), 5)}; give each one a value, "
            "or add a value named 'default'"
        )


def _select_columns(table: DatedTable, market: Market) -> AlignedInput:
    """Return a column for each asset. A series, or a column named "default" or like the input, fills missing values."""
    if table.columns is None:
        return AlignedInput(np.repeat(table.values, len(market.assets), axis=1))
    indices = table.match_columns(market.assets)
    default_names = "default", normalize_name(table.label.rpartition("'s ")[2])
    for column in np.flatnonzero(indices < 0).tolist():
        if normalize_name(table.columns[column]) in default_names:
            names = table.columns[:column] + table.columns[column + 1 :]
            exceptions = replace(table, values=np.delete(table.values, column, axis=1), columns=names)
            values = np.full((len(table.values), len(market.assets)), np.nan)
            values[:, indices[indices >= 0]] = table.values[:, indices >= 0]
            values = np.where(np.isnan(values), table.values[:, [column]], values)
            return AlignedInput(values, exceptions.list_warnings(market))
    return AlignedInput(table.select_columns(market.assets))


def _align_table(label: str, table: DatedTable, market: Market, placeholder: float) -> AlignedInput:
    """Replace a missing value by the asset's latest earlier one, or else by the period's median over the others."""
    rows, (values, warnings) = table.find_rows(market), _select_columns(table, market)
    if placeholder:
        values[values == 0] = np.nan
    if rows[0] >= 0 and not np.isnan(values.sum()):
        return AlignedInput(values.take(rows, axis=0), warnings)
    has_price = find_start_prices(market.relatives, market.listed_at)
    has_price &= np.arange(len(market.assets)) != market.cash_index
    _require_assets(label, has_price.any(axis=0) & np.isnan(values).all(axis=0), market)
    values = np.vstack([values, np.full(len(market.assets), np.nan)])  # the row with index -1
    is_substituted = np.isnan(values[rows]) & has_price
    values[:-1] = pd.DataFrame(values[:-1]).ffill()
    aligned = values[rows]
    for period in np.flatnonzero((np.isnan(aligned) & has_price).any(axis=1)).tolist():
        is_missing = np.isnan(aligned[period])
        if is_missing.all():
            raise DataError(
                f"{label} has no value at {_describe_start(market, period)}; a row applies from the close of its date, "
                "so add an earlier row, or start the market later"
            )
        aligned[period, is_missing & has_price[period]] = np.median(aligned[period, ~is_missing])
    aligned[np.isnan(aligned)] = placeholder
    if not is_substituted.any():
        return AlignedInput(aligned, warnings)
    period, column = np.argwhere(is_substituted)[0]
    noun = "missing or zero value" if placeholder else "missing value"
    warning = (
        f"{label} has {format_count(int(is_substituted.sum()), noun)} "
        f"where there is a price, first for {market.assets[column]!r} at {_describe_start(market, period)}; each is "
        "replaced by the asset's latest earlier value, or without one by the median of the other assets"
    )
    return AlignedInput(aligned, (*warnings, warning))


def _describe_start(market: Market, period: int) -> str:
    if not isinstance(market.dates, pd.DatetimeIndex):
        return f"the start of period {period}"
    start = market.dates[period - 1] if period else market.start
    return format_timestamp(start) if start else f"the start of the period to {format_timestamp(market.dates[0])}"


def compute_period_years(market: Market) -> FloatArray:
    """Return the length in years of each period and of the next. An unknown one is 1 / `market.periods_per_year`."""
    years = np.full(market.periods + 1, 1 / market.periods_per_year)
    if isinstance(market.dates, pd.DatetimeIndex):
        years[1:-1] = np.diff(market.dates.values) / np.timedelta64(365, "D")
        if market.start is not None:
            years[0] = (market.dates[0] - market.start) / pd.Timedelta(days=365)
    return years
