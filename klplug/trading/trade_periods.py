"""The periods in which an account rebalances, if a calendar rule or the strategy's own dates decide them."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from klplug.engine.config import TradingConfig
from klplug.errors import ParameterError
from klplug.market.market import Market
from klplug.utils.typing import BoolArray


def find_trade_periods(
    market: Market, config: TradingConfig, first_period: int, has_new_target: BoolArray | None
) -> BoolArray:
    """Return whether each period of `market`, and the next, starts with a rebalance. None does before `first_period`.

    `has_new_target` is the result of `Strategy.get_trade_periods`.
    """
    is_due = np.zeros(market.periods + 1, bool)
    if isinstance(config.rebalance_every, str):
        is_due[first_period:] = find_calendar_starts(market, config.rebalance_every)[first_period:]
    else:
        is_due[first_period :: min(config.rebalance_every, len(is_due))] = True
    is_due[first_period] = True
    if has_new_target is not None:
        due_periods = np.flatnonzero(is_due)
        target_counts = np.append(0, np.cumsum(has_new_target))[np.maximum(due_periods + 1 - config.delay, 0)]
        is_due[due_periods] = np.diff(target_counts, prepend=0) > 0
    return is_due


def find_calendar_starts(market: Market, rule: str) -> BoolArray:
    """Return whether each period of `market`, and the next, starts at the last close of a calendar period of `rule`."""
    if not isinstance(market.dates, pd.DatetimeIndex):
        raise ParameterError(
            f'rebalance_every="{rule}" needs dates, and {market.name} has none; pass a number of periods'
        )
    return _find_calendar_starts(market.dates.tz_localize(None).as_unit("us").to_numpy().tobytes(), rule)


@lru_cache(maxsize=16)
def _find_calendar_starts(date_bytes: bytes, rule: str) -> BoolArray:
    dates, offset = pd.DatetimeIndex(np.frombuffer(date_bytes, "M8[us]")), parse_calendar_rule(rule)
    dates = dates.insert(len(dates), _estimate_next_close(dates))
    if isinstance(offset, pd.offsets.Tick):  # grouping would allocate a bin for each interval of a short duration
        bins: np.ndarray = dates.ceil(offset).to_numpy()
    else:
        bins = pd.Series(0, dates.normalize()).groupby(pd.Grouper(freq=offset)).ngroup().to_numpy()
    return np.append(False, bins[1:] != bins[:-1])


def _estimate_next_close(dates: pd.DatetimeIndex) -> pd.Timestamp:
    """Extend `dates` by their usual interval, skipping the weekdays on which they never fall."""
    interval = dates.to_series().diff().median() if len(dates) > 1 else pd.Timedelta(days=1)
    next_close = dates[-1] + interval
    weekdays = set(dates.day_of_week) | set(range(5) if len(dates) < 10 else ())
    while interval <= pd.Timedelta(days=1) and next_close.day_of_week not in weekdays:
        next_close += pd.Timedelta(days=1)
    return next_close


def parse_calendar_rule(rule: str) -> pd.offsets.BaseOffset:
    """Return the offset of a pandas frequency alias, in any letter case."""
    with suppress(ValueError):
        is_duration = re.fullmatch(r"\d*(h|min|s)", alias := rule.strip().lower())
        if (offset := to_offset(alias if is_duration else alias.upper())).n > 0:
            return offset
    raise ParameterError(
        f"`rebalance_every` must be a number of periods, or a pandas alias such as W-FRI, ME, QE or YE, got {rule!r}"
    )
