"""Timestamp formatting and calendar inference."""

from typing import Any

import numpy as np
import pandas as pd

from klplug.utils.typing import FloatArray

TRADING_DAYS_PER_YEAR = 252.0
_CALENDAR_DAYS_PER_YEAR = 365.0
_MEAN_YEAR_DAYS = 365.25
_LOW_FREQUENCIES = (52.0, 26.0, 24.0, 12.0, 4.0, 2.0, 1.0)  # periods per year
_MAX_HOLIDAY_DAYS = 14


def get_local_days(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return the local date of each timestamp, without a time zone, in which midnight might not exist."""
    return dates.tz_localize(None).normalize()


def is_daily(dates: pd.DatetimeIndex) -> bool:
    """Return whether every timestamp is NaT or the start of its day, which is 01:00 if the clocks skip midnight."""
    return bool((get_local_days(dates) != get_local_days(dates - pd.Timedelta(1, dates.unit))).all())


def to_utc_array(dates: "pd.Index[Any]") -> np.ndarray:
    """Convert timestamps to `datetime64[us]`, in UTC if they have a time zone. Other labels keep their dtype."""
    return dates.to_numpy("datetime64[us]" if isinstance(dates, pd.DatetimeIndex) else None)


def format_timestamp(timestamp: Any) -> str:
    """Format a timestamp, omitting a time of midnight. Any other label is formatted as a period number."""
    if isinstance(timestamp, pd.Timestamp):
        return f"{timestamp:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return f"period {timestamp}"


def infer_periods_per_year(dates: "pd.Index[Any]") -> float:
    """Return the number of intervals between ascending `dates` per elapsed year, or 252 without timestamps.

    A conventional frequency replaces the result if it is within 2%, or if evenly spaced dates span less than a year.
    """
    if not isinstance(dates, pd.DatetimeIndex) or len(dates) < 2:
        return TRADING_DAYS_PER_YEAR
    interval_days = np.asarray((dates[1:] - dates[:-1]) / pd.Timedelta(days=1))
    days = get_local_days(dates)
    bar_counts = np.bincount(np.asarray((days - days.min()).days))
    has_intraday_bars = np.median(interval_days) < 0.8
    # The first and last days of intraday data may be incomplete.
    complete_days = slice(1, -1) if has_intraday_bars and np.count_nonzero(bar_counts) > 2 else slice(None)
    complete_counts = bar_counts[complete_days]
    # The upper median is the larger count if there are only two days.
    bars_per_day = float(np.quantile(complete_counts[complete_counts > 0], 0.5, method="higher"))

    if interval_days.sum() < _CALENDAR_DAYS_PER_YEAR:
        if frequency := _match_low_frequency(interval_days):
            return frequency
        has_weekend = {5, 6} <= set(days.unique().day_of_week)
        days_per_year = _match_days_per_year(complete_counts / bars_per_day, has_weekend=has_weekend)
        if days_per_year and interval_days.max() <= _MAX_HOLIDAY_DAYS:
            return days_per_year * bars_per_day
    measured = _MEAN_YEAR_DAYS / float(interval_days.mean())
    conventions = (TRADING_DAYS_PER_YEAR * bars_per_day, _CALENDAR_DAYS_PER_YEAR * bars_per_day, *_LOW_FREQUENCIES)
    return next((frequency for frequency in conventions if abs(frequency / measured - 1) <= 0.02), measured)


def _match_low_frequency(interval_days: FloatArray) -> float | None:
    """Return the weekly or lower frequency that every interval has, allowing for dates that holidays shift."""
    interval_years = interval_days / _MEAN_YEAR_DAYS
    frequency = min(_LOW_FREQUENCIES, key=lambda frequency: abs(interval_years.mean() * frequency - 1))
    deviations = interval_years * frequency - 1
    return frequency if abs(deviations.mean()) < 0.15 and np.abs(deviations).max() < 0.45 else None


def _match_days_per_year(coverage: FloatArray, *, has_weekend: bool) -> float | None:
    """Return 365 for a seven-day week, 252 for a five-day week with holidays, and otherwise None.

    `coverage` has the number of bars on each consecutive calendar day, as a fraction of the usual number.
    """
    weekdays = [coverage[offset::7] for offset in range(min(7, len(coverage)))]
    closed_weekdays = sorted((weekday for weekday in weekdays if weekday.mean() <= 0.5), key=np.mean)
    if sum(len(weekday) >= 4 and not weekday.any() for weekday in closed_weekdays) > 2:
        return None  # holidays do not close one weekday for four weeks
    if has_weekend and not closed_weekdays:
        days_per_year, expected_count = _CALENDAR_DAYS_PER_YEAR, len(coverage)
    elif len(weekdays) - len(closed_weekdays) <= 5:
        days_per_year, expected_count = TRADING_DAYS_PER_YEAR, len(coverage) - sum(map(len, closed_weekdays[:2]))
    else:
        return None
    return days_per_year if abs(coverage.sum() - expected_count) <= 1 + expected_count / 4 else None
