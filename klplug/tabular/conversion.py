"""The last step of every reader: the checks that need the whole panel, and its conversion to relatives."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from klplug.errors import emit_warning
from klplug.tabular.column_checks import check_columns_are_assets
from klplug.tabular.heuristics import check_kind, find_scale_warning
from klplug.tabular.jumps import resolve_jumps
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel
from klplug.tabular.relatives import (
    convert_prices,
    convert_returns,
    drop_empty_rows_and_columns,
    drop_excluded_assets,
    drop_time_of_day,
    find_start_date,
)
from klplug.tabular.validation import check_time_of_day_alignment
from klplug.tabular.zeros import clear_redundant_zeros
from klplug.utils.calendar import format_timestamp
from klplug.utils.typing import AssetName, BoolArray, FloatArray, IntArray

_MAX_EMITTED_COUNT = 5


class MarketFields(NamedTuple):
    """The attributes of a `Market` that its input determines."""

    relatives: FloatArray
    listed_at: IntArray
    assets: tuple[AssetName, ...]
    dates: pd.Index
    notes: tuple[str, ...]
    start: pd.Timestamp | None
    warnings: tuple[str, ...]
    warning_periods: tuple[int, ...]
    last_prices: dict[AssetName, float]


def convert_panel(panel: Panel, options: ReaderOptions) -> MarketFields:
    """Check and convert `panel`, and emit one warning that summarizes its suspected errors."""
    kind, has_prices = options.kind, options.is_price_kind
    panel = drop_excluded_assets(panel, options)
    if options.drop_time:
        panel = drop_time_of_day(panel)
    if has_zero := np.fmin.reduce(panel.values, axis=None, initial=np.inf) == options.total_loss_value:
        panel = replace(panel, values=clear_redundant_zeros(panel.values, panel.assets, panel.dates, options))
    values, has_value, assets, dates, notes = drop_empty_rows_and_columns(panel, has_prices=has_prices)
    column_warning = check_columns_are_assets(values, assets, None if panel.dates is None else dates, options)
    check_kind(values, kind)
    check_time_of_day_alignment(has_value, assets, dates)
    relatives = convert_prices(values, has_value, assets) if has_prices else convert_returns(values, kind)
    period_ends = dates[1:] if has_prices else dates

    warnings = [(0, text) for text in (column_warning, find_scale_warning(values, kind)) if text]
    if options.jumps:
        notes += (f"jumps={options.jumps}",)
    if has_prices or options.jumps or isinstance(dates, pd.DatetimeIndex):
        warnings += resolve_jumps(relatives, assets, period_ends, options)
    total_losses = [
        (period, f"total loss: {assets[column]} on {format_timestamp(period_ends[period])} (x0)")
        for period, column in (np.argwhere(relatives == 0).tolist() if has_zero else [])
    ]
    # A return of -100% is explicit, but a price of 0 may be a placeholder for a missing value.
    if emitted := [text for _, text in (total_losses if has_prices else []) + warnings]:
        omitted_count = len(emitted) - _MAX_EMITTED_COUNT
        suffix = f"; and {omitted_count} more" if omitted_count > 0 else ""
        emit_warning("; ".join(emitted[:_MAX_EMITTED_COUNT]) + suffix)
    warnings[:0] = total_losses
    return MarketFields(
        relatives,
        has_value.argmax(axis=0).astype(np.int64),
        assets,
        period_ends,
        (kind or "prices", *notes),
        find_start_date(dates if has_prices else panel.dates, period_ends[0]),
        tuple(text for _, text in warnings),
        tuple(period for period, _ in warnings),
        _find_last_prices(values, has_value, assets, panel.last_closes) if has_prices else {},
    )


def _find_last_prices(
    values: FloatArray, has_value: BoolArray, assets: tuple[AssetName, ...], closes: dict[str, float]
) -> dict[AssetName, float]:
    prices, stale_columns = values[-1].copy(), np.flatnonzero(~has_value[-1])
    prices[stale_columns] = values[-1 - has_value[::-1, stale_columns].argmax(axis=0), stale_columns]
    last_prices = dict(zip(assets, prices.tolist(), strict=True))
    return last_prices | {asset: closes[str(asset)] for asset in (assets if closes else ()) if str(asset) in closes}
