"""The quantities that a run's limits bound, and the periods in which one is broken."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from klplug.engine.trade_rules import BREACH_CAUSE, DRIFT_BREACH, TRADE_BREACH, TURNOVER_BEFORE_COSTS
from klplug.kernels.limits import LIMIT_TOLERANCE, Polytope
from klplug.limits.binding import build_polytope
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.market.availability import find_start_prices
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import check_reproduced, simulate_strategy
from klplug.utils.formatting import deduplicate_labels
from klplug.utils.typing import FloatArray

_BREACH_COLUMNS = ["limit", "asset", "value", "bound", "cause"]


class Exposure(NamedTuple):
    """A quantity in each period, and its bounds, which are infinite where there is none."""

    name: str
    values: FloatArray
    lower: float
    upper: float


def list_exposures(result: Simulation) -> list[Exposure]:
    """Return each quantity that the `PortfolioLimits` of `result` bound. It is NaN while nothing is held.

    Assets that share a bound are summarized by their largest or smallest weight.
    """
    limits, market = result.config.limits, result.market
    if not isinstance(limits, PortfolioLimits):
        return []
    polytope, weights = build_polytope(limits, market.assets, market.cash_index), _get_bounded_weights(result)
    exposures = []
    for bounds, reduce, is_upper in ((polytope.upper, np.fmax.reduce, True), (polytope.lower, np.fmin.reduce, False)):
        for bound in np.unique(bounds[np.isfinite(bounds) & (is_upper | (bounds != 0))]).tolist():
            columns = np.flatnonzero(bounds == bound)
            name = (
                f"weight of {market.assets[columns[0]]}"
                if len(columns) == 1
                else f"{'largest' if is_upper else 'smallest'} weight"
            )
            interval = (-math.inf, bound) if is_upper else (bound, math.inf)
            exposures.append(Exposure(name, reduce(weights[:, columns], axis=1), *interval))
    exposures += _list_sums(result, limits, polytope, weights)
    names = deduplicate_labels(exposure.name for exposure in exposures)
    return [exposure._replace(name=name) for exposure, name in zip(exposures, names, strict=True)]


def _list_sums(result: Simulation, limits: PortfolioLimits, polytope: Polytope, weights: FloatArray) -> list[Exposure]:
    is_invested, weights = np.where(np.nan_to_num(weights).any(axis=1), 1.0, np.nan), np.nan_to_num(weights)
    shape = len(polytope.row_lower), len(polytope.lower)
    row_sums = csr_array((polytope.row_values, polytope.row_columns, polytope.row_starts), shape) @ weights.T
    rows = zip(limits.linear_limits, row_sums, polytope.row_lower.tolist(), polytope.row_upper.tolist(), strict=True)
    exposures = [Exposure(limit.name, values * is_invested, lower, upper) for limit, values, lower, upper in rows]
    if limits.max_gross_exposure is not None:
        gross_exposure = abs(weights) @ (np.arange(shape[1]) != result.market.cash_index)
        exposures.append(Exposure("gross exposure", gross_exposure * is_invested, -math.inf, limits.max_gross_exposure))
    if limits.max_turnover is not None and result.limit_log is not None:
        turnover = result.limit_log[:, TURNOVER_BEFORE_COSTS] * is_invested
        turnover[np.argmax(is_invested == 1)] = np.nan  # the first purchase is exempt
        exposures.append(Exposure("turnover", turnover, -math.inf, limits.max_turnover))
    return exposures


def _get_bounded_weights(result: Simulation) -> FloatArray:
    """Return the weights, with NaN while nothing is held and for an asset that has no price and is not held."""
    if not len(result.outputs.weights):
        original, result = result, simulate_strategy(result.strategy, result.market, result.config, keep_weights=True)
        check_reproduced(original.final_log_wealth, result)
    market, weights = result.market, result.outputs.weights
    has_price = find_start_prices(market.relatives, market.listed_at)[:-1]
    return np.where((has_price | (weights != 0)) & weights.any(axis=1, keepdims=True), weights, np.nan)


def find_limit_breaches(result: Simulation) -> pd.DataFrame:
    """Return the table that `Result.limit_breaches` describes."""
    market, limits = result.market, result.config.limits
    causes = np.zeros(0) if result.limit_log is None else result.limit_log[:, BREACH_CAUSE]
    periods = np.flatnonzero(causes)
    rows: list[tuple[Any, ...]] = []
    if len(periods) and isinstance(limits, PortfolioLimits):
        polytope, weights = build_polytope(limits, market.assets, market.cash_index), _get_bounded_weights(result)
        for name, bounds, sign in (("min_weight", polytope.lower, -1), ("max_weight", polytope.upper, 1)):
            for row, i in np.argwhere(sign * (weights[periods] - bounds) > LIMIT_TOLERANCE).tolist():
                rows.append((periods[row], name, market.assets[i], weights[periods[row], i], bounds[i], False))
        sums = _list_sums(result, limits, polytope, weights)
        for index, (name, values, lower, upper) in enumerate(sums):
            is_turnover = limits.max_turnover is not None and index == len(sums) - 1  # a linear limit can have its name
            bounded_values = values.clip(lower, upper)
            breach_periods = periods[abs(values - bounded_values)[periods] > LIMIT_TOLERANCE]
            rows += [
                (period, name, None, values[period], bounded_values[period], is_turnover) for period in breach_periods
            ]
    listed_periods = {row[0] for row in rows}
    rows += [
        (period, str(limits), None, math.nan, math.nan, False) for period in periods if period not in listed_periods
    ]
    rows.sort(key=lambda row: row[0])
    cause_names = {DRIFT_BREACH: "drift", TRADE_BREACH: "untradable asset"}
    records = [
        (*values, "other limits" if is_turnover else cause_names[causes[period]])
        for period, *values, is_turnover in rows
    ]
    return pd.DataFrame(records, market.dates[[row[0] for row in rows]], _BREACH_COLUMNS)
