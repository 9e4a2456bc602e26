"""The returns of an index or of another backtest, and their alignment with a market's periods."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.market.market import Market
from klplug.market.timing import compute_closes, compute_cutoffs
from klplug.utils.calendar import format_timestamp, get_local_days, is_daily, to_utc_array
from klplug.utils.formatting import format_list
from klplug.utils.typing import FloatArray, IntArray

_MAX_CLOSURE = np.timedelta64(14, "D")
_MAX_UNCOVERED_TIME = np.timedelta64(5, "D")
_MAX_UNCOVERED_PERIODS = 5
_MIN_UPDATED_FRACTION = 0.6  # admits 252 business days against 365 calendar days


@dataclass(frozen=True, eq=False)
class ReturnSeries:
    """Growth factors over consecutive periods.

    Unlike a `DatedTable`, which is known before the period that it applies to, a series covers the same interval as the
    period.
    """

    label: str
    growth: FloatArray
    dates: "pd.Index[Any]"
    """The end of each period."""
    start: Any
    """The start of the first period, or None if it is unknown."""
    label_unit: str
    """As in `Market`."""

    @classmethod
    def from_market(cls, index: Market) -> Self:
        """Return the series of the only asset of `index`, without the periods that have no price."""
        if len(index.assets) != 1:
            raise DataError(
                f"a market that is a `benchmark` must have one asset, but {index.name} has {len(index.assets)}: "
                f"{format_list(index.assets, 4)}"
            )
        if not (is_known := ~np.isnan(index.relatives[:, 0])).any():
            raise DataError(f"the `benchmark` {index.name} has no returns")
        start = index.dates[index.listed_at[0] - 1] if index.listed_at[0] else index.start
        asset = index.assets[0]
        label = asset if index.name == Market.name and isinstance(asset, str) else index.name
        return cls(
            "index" if label == Market.name else label,
            index.relatives[is_known, 0],
            index.dates[is_known],
            start,
            index.label_unit,
        )

    @cached_property
    def digest(self) -> str:
        """The hexadecimal SHA-256 of every attribute that can affect `align`."""
        labels = f"{self.start} {getattr(self.dates, 'tz', None)} {self.label_unit}".encode()
        return hashlib.sha256(labels + to_utc_array(self.dates).tobytes() + self.growth.tobytes()).hexdigest()

    def align(self, market: Market) -> FloatArray:
        """Return the growth between the latest values at or before the start and the end of each period of `market`.

        Raises `DataError` if the series does not cover the market, has a long gap, or has a lower frequency.
        """
        has_dates = isinstance(self.dates, pd.DatetimeIndex)
        if has_dates != isinstance(market.dates, pd.DatetimeIndex):
            raise DataError(f"only one of the `benchmark` {self.label} and {market.name} has dates")
        if not has_dates:
            return self._align_by_position(market)
        has_same_ends = self.dates.equals(market.dates) and self.label_unit == market.label_unit
        if has_same_ends and (self.start is None or market.start in (None, self.start)):
            return self.growth
        series_times, boundary_times = self._get_comparable_times(market)
        if market.start is None and (earlier_count := series_times.searchsorted(boundary_times[1])):
            nearest_index = np.abs(series_times[:earlier_count] - boundary_times[0]).argmin()
            boundary_times[0] = series_times[nearest_index]
        rows = series_times.searchsorted(boundary_times, side="right") - 1
        self._check_coverage(market, series_times, boundary_times, rows)
        rows = np.maximum(rows, 0)
        products = np.multiply.reduceat(np.append(self.growth, 1.0), rows)[:-1]
        return np.where(rows[1:] > rows[:-1], products, 1.0)

    def _align_by_position(self, market: Market) -> FloatArray:
        """Require a shared end, because a table of prices numbers its periods from 1 and one of returns from 0."""
        if len(self.dates) == market.periods and not self.label_unit == market.label_unit == "number":
            return self.growth
        for periods in (slice(market.periods), slice(-market.periods, None)):
            if self.dates[periods].equals(market.dates):
                return self.growth[periods]
        raise DataError(
            f"without dates, the `benchmark` {self.label} ({_format_range(self)}) must have as many periods as "
            f"{market.name} ({_format_range(market)}), or start or end with its period numbers"
        )

    def _get_comparable_times(self, market: Market) -> tuple[np.ndarray, np.ndarray]:
        """Return the boundaries of the periods of this series and of `market`, on one scale."""
        series_times, boundaries = _compute_boundaries(self), _compute_boundaries(market)
        if self.label_unit in ("M", "Y"):
            return to_utc_array(series_times), compute_cutoffs(boundaries, "M", is_intraday=False).copy()
        if is_daily(boundaries[1:]):
            series_times, boundaries = get_local_days(series_times), get_local_days(boundaries)
        elif is_daily(series_times[1:]):
            days = get_local_days(boundaries)
            if not days[1:].is_unique:
                raise DataError(f"the `benchmark` {self.label} has no times of day, but {market.name} is intraday")
            series_times, boundaries = get_local_days(series_times), days
        elif (series_times.tz is None) != (boundaries.tz is None):
            raise DataError(
                f"only one of the `benchmark` {self.label} and {market.name} has a time zone; localize the other"
            )
        return to_utc_array(series_times), to_utc_array(boundaries).copy()

    def _check_coverage(
        self, market: Market, series_times: np.ndarray, boundary_times: np.ndarray, rows: IntArray
    ) -> None:
        first_time, last_time = series_times[[0, -1]]
        uncovered_time = max(first_time - boundary_times[0], boundary_times[-1] - last_time)
        uncovered_count = max(np.sum(boundary_times < first_time), np.sum(boundary_times > last_time))
        if uncovered_count > _MAX_UNCOVERED_PERIODS or uncovered_time > _MAX_UNCOVERED_TIME:
            raise DataError(
                f"the `benchmark` {self.label} ({_format_range(self)}) does not cover {market.name} "
                f"({_format_range(market)}); extend the benchmark, or shorten the market"
            )
        if (updated_count := np.count_nonzero(np.diff(rows))) < _MIN_UPDATED_FRACTION * market.periods:
            raise DataError(
                f"the `benchmark` {self.label} has a new value in only {updated_count:,} of the {market.periods:,} "
                f"periods of {market.name}; use a benchmark with at least the market's frequency"
            )
        ages = boundary_times - series_times[np.maximum(rows, 0)]
        if len(stale_indices := np.flatnonzero(ages > _MAX_CLOSURE)):
            date = format_timestamp(market.dates[max(stale_indices[0] - 1, 0)])
            raise DataError(f"the `benchmark` {self.label} has no value in the {_MAX_CLOSURE} up to {date}")


def _compute_boundaries(source: ReturnSeries | Market) -> pd.DatetimeIndex:
    """Return the start of the first period and each end. An unknown first period has the median length."""
    closes = pd.DatetimeIndex(compute_closes(source.dates, source.start, source.label_unit))
    if source.start is not None or source.label_unit in ("M", "Y"):
        return closes
    ends = closes[1:]
    length = ends.to_series().diff().median() if len(ends) > 1 else pd.Timedelta(days=1)
    return pd.DatetimeIndex(ends.insert(0, ends[0] - length))


def _format_range(source: ReturnSeries | Market) -> str:
    start = source.dates[0] if source.start is None else source.start
    return f"{format_timestamp(start)} to {format_timestamp(source.dates[-1])}"
