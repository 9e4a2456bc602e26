"""The timing rule: which rows of a dated table are known at each close of a market."""

import re
from typing import Any

import numpy as np
import pandas as pd

from klplug.tabular.panel import Panel
from klplug.utils.calendar import get_local_days, is_daily, to_utc_array

_MIN_DAILY_INTERVAL = pd.Timedelta(hours=20)  # allows for an early close and a change of the clocks
_MAX_MONTH_END_HOLIDAY = np.timedelta64(3, "D")


def infer_label_unit(panel: Panel) -> str:
    """Return "M" or "Y" if the rows are labeled by month or year, "number" if numbered from other than 0, or ""."""
    if not isinstance(dates := panel.dates, pd.DatetimeIndex):
        return "" if dates is None or dates[0] == 0 else "number"
    label = str(panel.first_label).strip().removesuffix(".0")
    number_count, has_month_name = len(re.findall(r"\d+", label)), re.search(r"[^\W\d]{3}", label)
    has_no_day = len(label) in (4, 6) if label.isdigit() else number_count == (1 if has_month_name else 2)
    if not (has_no_day and dates.is_month_start.all()):
        return ""
    return "Y" if len(label) == 4 and dates.is_year_start.all() else "M"


def get_last_days(dates: np.ndarray, unit: str) -> np.ndarray:
    """Return the last day of the month or year that contains each of `dates`."""
    return (dates.astype(f"M8[{unit}]") + np.timedelta64(1, unit)).astype("M8[us]") - np.timedelta64(1, "D")  # type: ignore[call-overload,no-any-return]


def compute_closes(dates: "pd.Index[Any]", start: pd.Timestamp | None, label_unit: str) -> "pd.Index[Any]":
    """Return the start of the first period and the end of each period.

    An unknown start is estimated too early rather than too late: two of the longest periods before the first date.
    """
    if not isinstance(dates, pd.DatetimeIndex):
        return dates.insert(0, dates[0] - np.diff(dates).max(initial=1))
    if label_unit in ("M", "Y"):  # the reader dates a month or a year at its first day, but its close is on the last
        labels = to_utc_array(dates if start is None else dates.insert(0, start)).astype(f"M8[{label_unit}]")
        if start is None:
            labels = np.insert(labels, 0, labels[0] - np.diff(labels).max(initial=1))
        return pd.DatetimeIndex(get_last_days(labels, label_unit))
    if start is None:
        start = dates[0] - (2 * (dates[1:] - dates[:-1]).max() if len(dates) > 1 else pd.Timedelta(days=366))
    return dates.insert(0, start)


def has_one_close_per_day(closes: pd.DatetimeIndex) -> bool:
    """Return whether each of the ascending `closes` is the close of its day, and not the end of an intraday bar."""
    if len(closes) < 2 or is_daily(closes):
        return is_daily(closes)
    return bool(get_local_days(closes).is_unique and (closes[1:] - closes[:-1]).min() >= _MIN_DAILY_INTERVAL)


def compute_cutoffs(closes: "pd.Index[Any]", unit: str, *, is_intraday: bool) -> np.ndarray:
    """Return the latest time of a row that is known at each of `closes`, for a `DatedTable` with this `unit`."""
    if not isinstance(closes, pd.DatetimeIndex):
        return closes.to_numpy(float)
    if unit in ("us", "utc"):
        return to_utc_array(closes)
    days: np.ndarray = to_utc_array(get_local_days(closes))
    if is_intraday:  # no bar shows that it is the last of its day
        return np.asarray(days - np.timedelta64(1, "D"))
    if unit == "D":
        return days
    # In a monthly market, the last trading day is the close of its month.
    month_ends = get_last_days(days, "M")
    is_only_close = month_ends[1:] > month_ends[:-1]
    is_month_close = (month_ends - days <= _MAX_MONTH_END_HOLIDAY) & np.append(True, is_only_close)
    is_month_close[0] &= is_month_close[1]
    cutoffs: np.ndarray = np.minimum.accumulate(np.where(is_month_close, month_ends, days)[::-1])
    return cutoffs[::-1]
