"""The merge of a new input into a learner's history. The input prevails on its own dates; earlier periods are kept."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klplug.engine.universe import MAX_PERIOD
from klplug.errors import StateError
from klplug.live.history import History
from klplug.market.market import Market
from klplug.utils.calendar import format_timestamp, to_utc_array
from klplug.utils.formatting import format_count, format_list
from klplug.utils.typing import AssetName, BoolArray, FloatArray, IntArray

_REPORTING_TOLERANCE = 1e-5
"""A smaller change of a relative, as from rescaled prices, is replayed but not reported."""
_RENAMING_TOLERANCE = 1e-6
"""It is far below the daily difference between two funds that track one index."""
_RENAMING_ROW_COUNT = 32
_MAX_SHARED_DEVIATION = 0.25
"""The fraction of an asset's mean absolute return by which a relative may differ, and still count as shared."""


class Merge(NamedTuple):
    """A merged history, and how its first `processed_count` periods differ from the previous history."""

    history: History
    processed_count: int
    changes: list[str]
    is_extension: bool
    """Whether those periods are exactly the previous ones, so that the learner can resume after them."""


def merge_market(history: History, market: Market, is_active: BoolArray) -> Merge:
    """Merge `market` into `history`; raise `StateError` if it is older than the history, or unrelated to it.

    `is_active` marks the history's assets that the learner has not dropped.
    """
    old = history.market
    market, kept_count = _find_splice(old, market)
    old_dates, dates = to_utc_array(old.dates), to_utc_array(market.dates)
    _, old_rows, rows = np.intersect1d(old_dates, dates, assume_unique=True, return_indices=True)
    renamed = _find_renamed_assets(old, market, old_rows, rows)
    names = [renamed.get(asset, asset) for asset in old.assets]
    columns = pd.Index(market.assets, dtype=object).get_indexer(pd.Index(names, dtype=object))
    is_compared = (columns >= 0) & (np.array(names, object) != "cash")
    _check_shared(old.relatives[old_rows][:, is_compared], market.relatives[rows][:, columns[is_compared]], market)

    # The column of a delisted asset may go, and so may that of an asset with no price on the input's dates.
    has_price = ~np.isnan(old.relatives[kept_count:]).all(axis=0) | (old.listed_at >= kept_count)
    is_removed = (columns < 0) & is_active & has_price & (history.ended_at == MAX_PERIOD)
    old_columns = np.flatnonzero(~(is_removed & (old.listed_at >= kept_count)))
    new_columns = np.setdiff1d(np.arange(len(market.assets)), columns)
    sources = np.append(columns[old_columns], new_columns)
    assets = (*(names[column] for column in old_columns), *(market.assets[column] for column in new_columns))
    period_count, processed_count = kept_count + market.periods, kept_count + int((dates <= old_dates[-1]).sum())

    relatives = np.full((period_count, len(assets)), np.nan)
    relatives[:kept_count, : len(old_columns)] = old.relatives[:kept_count, old_columns]
    relatives[kept_count:, sources >= 0] = market.relatives[:, sources[sources >= 0]]
    listed_at, ended_at = kept_count + market.listed_at[sources], np.full(len(assets), MAX_PERIOD)
    for column, old_column in enumerate(old_columns.tolist()):
        source, copied_count = columns[old_column], 0
        if source < 0:
            listed_at[column] = old.listed_at[old_column]
            if is_removed[old_column]:
                ended_at[column] = kept_count
            else:
                copied_count = market.periods
                end = MAX_PERIOD if is_active[old_column] else period_count
                ended_at[column] = min(history.ended_at[old_column], end)
        elif kept_count and old.listed_at[old_column] <= kept_count:
            listed_at[column] = old.listed_at[old_column]
            # An input that starts inside a gap lacks the relative across it, and the first interest needs a start.
            copied_count = market.listed_at[source] or int(assets[column] == market.cash and market.start is None)
            if kept_count + copied_count > processed_count and market.last_prices:
                if is_active[old_column]:
                    raise StateError(
                        f"{market.name} must include the last price of {assets[column]} that was processed"
                    )
                relatives[kept_count + copied_count - 1, column] = 1.0
        if copied_count:
            is_copied = rows < copied_count
            relatives[kept_count + rows[is_copied], column] = old.relatives[old_rows[is_copied], old_column]

    halted_assets = (assets[column] for column in np.flatnonzero((sources < 0) & (ended_at == MAX_PERIOD)))
    last_prices = {asset: old.last_prices[asset] for asset in halted_assets if asset in old.last_prices}
    labels: dict[str, Any] = {"assets": assets, "last_prices": last_prices | market.last_prices}
    if kept_count:
        labels["dates"] = _convert_dates(np.append(old_dates[:kept_count], dates), market.dates)
        labels["start"] = old.start and _convert_dates(to_utc_array(pd.DatetimeIndex([old.start])), market.dates)[0]
        labels["label_unit"] = old.label_unit or market.label_unit
    merged = replace(market, relatives=relatives, listed_at=listed_at, warnings=(), warning_periods=(), **labels)
    current_names = dict.fromkeys(old.assets) | {old.assets[column]: names[column] for column in old_columns}
    former_names = {
        name: None if asset is None else current_names[asset] for name, asset in history.former_names.items()
    }
    former_names |= {str(asset): name for asset, name in current_names.items() if name != asset}

    changes = [f"{asset} was renamed to {name}" for asset, name in renamed.items()]
    changes += _describe_names("removed", [old.assets[column] for column in np.flatnonzero(is_removed)])
    added_assets = [assets[i] for i in range(len(old_columns), len(assets)) if listed_at[i] <= processed_count]
    changes += _describe_names("added with earlier prices", added_assets)
    changes += _describe_dates(old.dates.delete(old_rows)[kept_count:], "removed")
    changes += _describe_dates(market.dates[: processed_count - kept_count].delete(rows), "added")
    is_remaining = ~is_removed[old_columns]
    changes += _describe_relatives(
        old.relatives[old_rows][:, old_columns[is_remaining]],
        relatives[kept_count + rows][:, np.flatnonzero(is_remaining)],
        [assets[column] for column in np.flatnonzero(is_remaining)],
        market.dates[rows],
    )
    is_extension = (
        not changes
        and np.array_equal(relatives[:processed_count, : len(names)], old.relatives, equal_nan=True)
        and np.array_equal(listed_at[: len(names)], old.listed_at)
        and np.array_equal(ended_at[: len(names)].clip(max=old.periods), history.ended_at.clip(max=old.periods))
    )
    return Merge(History(merged, ended_at, former_names), processed_count, changes, is_extension)


def _find_splice(old: Market, market: Market) -> tuple[Market, int]:
    """Return `market` from its first close that `old` has, and the number of periods of `old` up to that close."""
    old_dates, dates = to_utc_array(old.dates), to_utc_array(market.dates)
    last_date = format_timestamp(old.dates[-1])
    if (dates.dtype.kind == "M") != (old_dates.dtype.kind == "M"):
        raise _make_unrelated_error(market, "only one of them has dates")
    if dates[-1] < old_dates[-1]:
        raise StateError(
            f"{market.name} ends at {format_timestamp(market.dates[-1])}, but the state has reached {last_date}"
        )
    if not (is_common := np.isin(dates, old_dates)).any():
        raise _make_unrelated_error(market, f"it must include the period that ends at {last_date}")
    if market.start is None:
        return market, int((old_dates < dates[0]).sum())
    start = to_utc_array(pd.DatetimeIndex([market.start]))[0]
    if start > old_dates[0] and start not in old_dates and is_common.sum() > 1:
        return _find_splice(old, market.drop_leading_periods(int(is_common.argmax()) + 1))
    return market, int((old_dates <= start).sum())


def _find_renamed_assets(old: Market, market: Market, old_rows: IntArray, rows: IntArray) -> dict[AssetName, AssetName]:
    """Match each asset that `market` lacks with the only new one that has most of its latest nonzero returns."""
    old_assets, assets, renamed = set(old.assets), set(market.assets), {}
    candidates = [column for column, asset in enumerate(market.assets) if asset not in old_assets]
    for old_column, asset in enumerate(old.assets):
        if candidates and asset not in assets:
            values = old.relatives[old_rows, old_column]
            indices = np.flatnonzero(abs(values - 1) > _RENAMING_TOLERANCE)[-_RENAMING_ROW_COUNT:]
            differences = market.relatives[np.ix_(rows[indices], candidates)] - values[indices, None]
            # An adjustment that is rounded to cents may come with the new name.
            rounding_errors = np.minimum(0.01 / (old.last_prices.get(asset) or np.inf), abs(values[indices] - 1) / 10)
            is_equal = abs(differences) <= rounding_errors.clip(_RENAMING_TOLERANCE)[:, None]
            matches = np.flatnonzero(2 * is_equal.sum(axis=0) > len(indices))
            if len(matches) == 1:
                renamed[asset] = market.assets[candidates.pop(matches[0])]
    return renamed


def _check_shared(old_relatives: FloatArray, relatives: FloatArray, market: Market) -> None:
    """Raise `StateError` unless half of the relatives on the common dates and assets are similar."""
    is_known = ~np.isnan(old_relatives + relatives)
    if not is_known.any():
        raise _make_unrelated_error(market, "they have no asset in common")
    mean_returns = np.where(is_known, abs(old_relatives - 1), 0).sum(axis=0) / is_known.sum(axis=0).clip(1)
    is_similar = abs(relatives - old_relatives) <= _MAX_SHARED_DEVIATION * mean_returns + _REPORTING_TOLERANCE
    if 2 * is_similar.sum() < is_known.sum():
        raise _make_unrelated_error(market, "most of their relatives differ on the same dates")


def _make_unrelated_error(market: Market, reason: str) -> StateError:
    return StateError(
        f"{market.name} shares no history with the state: {reason}; check the file, or use another state file for it"
    )


def _convert_dates(utc_dates: np.ndarray, model: "pd.Index[Any]") -> "pd.Index[Any]":
    """Invert `to_utc_array`, in the time zone of `model`."""
    if time_zone := getattr(model, "tz", None):
        return pd.DatetimeIndex(utc_dates, tz="UTC").tz_convert(time_zone)
    dates: pd.Index = pd.Index(utc_dates)
    return dates


def _describe_names(change: str, names: list[AssetName]) -> list[str]:
    return [f"{format_list(names)} {'were' if names[1:] else 'was'} {change}"] if names else []


def _describe_dates(dates: "pd.Index[Any]", change: str) -> list[str]:
    if len(dates) > 1:
        return [f"{len(dates)} periods {_format_span(dates)} were {change}"]
    return [f"the period ending at {format_timestamp(date)} was {change}" for date in dates]


def _format_span(dates: "pd.Index[Any]") -> str:
    first, last = format_timestamp(dates[0]), format_timestamp(dates[-1])
    return f"from {first} to {last}" if len(dates) > 1 else f"at {first}"


def _describe_relatives(
    old_relatives: FloatArray, relatives: FloatArray, assets: list[AssetName], dates: "pd.Index[Any]"
) -> list[str]:
    differences = abs(relatives - old_relatives)
    masks = {
        "filled in": np.isnan(old_relatives) > np.isnan(relatives),
        "deleted": np.isnan(old_relatives) < np.isnan(relatives),
        f"changed by up to {100 * np.fmax.reduce(differences, None, initial=0):.2g}%": differences
        > _REPORTING_TOLERANCE,
    }
    return [
        f"{format_count(count, 'return')} of {format_list([assets[i] for i in np.flatnonzero(mask.any(axis=0))])} "
        f"{_format_span(dates[mask.any(axis=1)])} {'were' if count > 1 else 'was'} {change}"
        for change, mask in masks.items()
        if (count := int(mask.sum()))
    ]
