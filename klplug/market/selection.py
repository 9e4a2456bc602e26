"""The periods of a date range, and the relatives and listings that remain after leading periods are removed."""

import re
from datetime import date, datetime
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import ParameterError
from klplug.utils.calendar import format_timestamp
from klplug.utils.typing import FloatArray, IntArray

_ISO_PREFIX_PATTERN = r"\d{4}(?:-\d\d(?:-\d\d(?:[ T]\d\d:.*)?)?)?"


def find_period_range(dates: "pd.Index[Any]", start: Any, end: Any) -> tuple[int, int]:
    """Return the index of the first of `dates` from `start` to `end`, and the index after the last."""
    first_period = 0 if start is None else _find_bound(dates, "start", start)
    stop = len(dates) if end is None else _find_bound(dates, "end", end)
    if first_period >= stop:
        raise ParameterError(
            f"`start` and `end` select no period; the periods end from {format_timestamp(dates[0])} to "
            f"{format_timestamp(dates[-1])}"
        )
    return first_period, stop


def _find_bound(dates: "pd.Index[Any]", keyword: str, value: Any) -> int:
    side: Any = "left" if keyword == "start" else "right"
    if not isinstance(dates, pd.DatetimeIndex):
        if not re.fullmatch(r"\d{1,15}", str(value)):
            raise ParameterError(f"the market has no dates, so `{keyword}` must be a period number, got {value!r:.80}")
        return int(dates.searchsorted(int(value), side))
    bound = str(value) if isinstance(value, Integral | date | np.datetime64 | pd.Period) else value
    if isinstance(bound, str) and re.fullmatch(_ISO_PREFIX_PATTERN, bound):
        try:
            timestamp = pd.Timestamp(value if isinstance(value, datetime) else bound)
            if timestamp.tz:
                return int(dates.searchsorted(timestamp, side))
            return int(dates.get_slice_bound(bound, side))
        except ValueError, TypeError, KeyError:
            pass
    raise ParameterError(
        f"`{keyword}` must be a date such as 2019, 2019-12 or 2019-12-31, with a time zone only if the market has one, "
        f"got {value!r:.80}"
    )


def drop_leading_rows(relatives: FloatArray, listed_at: IntArray, period_count: int) -> tuple[FloatArray, IntArray]:
    """Return `relatives` and `listed_at` from the period with index `period_count`, which is positive."""
    is_in_gap = (listed_at < period_count) & ~(relatives[period_count - 1] > 0)
    relatives, listed_at = relatives[period_count:], np.maximum(listed_at - period_count, 0)
    if is_in_gap.any():
        relatives = relatives.copy()
        for column in np.flatnonzero(is_in_gap):
            # The next relative spans the gap, so it starts before the first remaining period.
            next_period = next(iter(np.flatnonzero(~np.isnan(relatives[:, column]))), len(relatives))
            is_total_loss = not relatives[next_period : next_period + 1, column].all()
            relatives[: next_period + 1, column] = np.nan
            listed_at[column] = (len(relatives) if is_total_loss else next_period) + 1
    return relatives, listed_at
