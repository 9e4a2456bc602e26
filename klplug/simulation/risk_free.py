"""The risk-free rate: its validation, and its growth in each period."""

import math
import os
from dataclasses import replace
from typing import Any

import numpy as np

from klplug.errors import DataError, ParameterError
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.utils.calendar import format_timestamp
from klplug.utils.specs import parse_value
from klplug.utils.typing import FloatArray
from klplug.utils.validation import validate_parameter

type RiskFreeRate = float | DatedTable | None

_LABEL = "`risk_free_rate`"


def convert_risk_free_rate(rate: Any) -> RiskFreeRate:
    """Validate an annual rate: None, a number, text such as "4%", or a source of a `DatedTable` with one column."""
    if isinstance(rate, str) and isinstance(number := parse_value(rate), int | float):
        rate = number
    if rate is None:
        return None
    if np.isscalar(rate) and not isinstance(rate, str | os.PathLike):
        rate = validate_parameter(_LABEL, rate, float)
        _check_range(np.array([rate]))
        return float(rate)
    table = DatedTable.convert(_LABEL, rate, is_series=True)
    # Without its missing values, the previous rate holds on a holiday.
    if not (is_known := ~np.isnan(table.values[:, 0])).any():
        raise DataError(f"{_LABEL} has no values")
    _check_range(table.values[is_known, 0])
    return replace(table, values=table.values[is_known], times=np.asarray(table.times)[is_known])


def _check_range(rates: FloatArray) -> None:
    if len(invalid_rates := rates[(rates <= -1) | (rates > 1)]):
        raise ParameterError(f"{_LABEL} must be in (-1, 1], got {invalid_rates[0]:g}; write 4% a year as 0.04")


def get_cash_growth(market: Market) -> FloatArray | None:
    """Return the growth of the cash asset in each period, or None if the market has none."""
    return None if market.cash is None else market.relatives[:, market.cash_index]


def compute_risk_free_growth(rate: RiskFreeRate, market: Market, periods_per_year: float) -> FloatArray | None:
    """Return the risk-free growth in each period of `market`, or None if there is neither a rate nor a cash asset."""
    if rate is None:
        return get_cash_growth(market)
    if not isinstance(rate, DatedTable):
        return np.full(market.periods, math.exp(math.log1p(rate) / periods_per_year))
    rates = rate.align(market)[:, 0].copy()
    if math.isnan(rates[1]):
        raise DataError(
            f"{_LABEL} has no value at or before {format_timestamp(market.dates[0])}, the end of the first period of "
            f"{market.name}; extend the series, or shorten the market"
        )
    if math.isnan(rates[0]):  # as in a series that is indexed by `market.dates`
        rates[0] = rates[1]
    return np.exp(np.log1p(rates[:-1]) / periods_per_year)
