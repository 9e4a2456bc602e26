"""The costs of a run by model, and its returns at other amounts of capital."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from klplug.components.trade_costs import list_cost_names
from klplug.errors import ParameterError
from klplug.simulation.baseline import get_metric_options
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import check_reproduced, simulate_strategy
from klplug.utils.validation import PositiveFloat, validate_parameter

_CAPITAL_FACTORS = np.outer(10.0 ** np.arange(-2, 3), [1, 3]).ravel()[:-1]
_CAPACITY_METRICS = ("annual_return", "sharpe", "final_log_wealth")


def build_cost_table(result: Simulation) -> pd.DataFrame:
    """Return `Result.costs`. A run with only a constant fee has no log of costs, so that it does no extra work."""
    values, fee = result.cost_log, result.config.fee
    if values is None and isinstance(fee, float) and not result.ruined:
        paid_fractions = fee * result.outputs.turnover
        values = (result.outputs.growth * paid_fractions / (1 - paid_fractions))[:, None]
    elif values is None:
        logged_result = simulate_strategy(result.strategy, result.market, result.config, keep_costs=True)
        check_reproduced(result.final_log_wealth, logged_result)
        values = logged_result.cost_log
    return pd.DataFrame(values, result.market.dates, pd.Index(list_cost_names(result.config.costs)), copy=True)


def compute_annual_costs(result: Simulation, periods_per_year: float | None) -> "pd.Series[float]":
    """Return the mean of each column of `Result.costs` up to any ruin, times `periods_per_year`."""
    return build_cost_table(result).iloc[: result.periods].mean() * (periods_per_year or result.market.periods_per_year)


def depends_on_capital(result: Simulation) -> bool:
    """Return whether one of the cost models of `result` reads the wealth."""
    return any(model.needs_capital for model in result.config.costs)


def check_depends_on_capital(result: Simulation) -> None:
    """Raise `ParameterError` unless `depends_on_capital`."""
    if not depends_on_capital(result):
        raise ParameterError("no cost of this run depends on the capital; add SquareRootImpact to `costs`")


def build_capacity_table(
    result: Simulation, capitals: Iterable[float] | None = None, periods_per_year: float | None = None
) -> pd.DataFrame:
    """Return `Result.capacity`, running one backtest for each capital."""
    check_depends_on_capital(result)
    if capitals is None:
        capitals = _CAPITAL_FACTORS * (result.config.capital or 1.0)
    options, rows = get_metric_options(result)._replace(benchmark=None).override(periods_per_year), {}
    for capital in sorted(validate_parameter("capitals", capitals, set[PositiveFloat])):
        run = simulate_strategy(result.strategy, result.market, replace(result.config, capital=capital))
        summary = options.build_baseline(run.market, run.config).summarize_result(run)
        annual_costs = compute_annual_costs(run, summary["periods_per_year"]).add_suffix("_cost")
        rows[capital] = {name: summary[name] for name in _CAPACITY_METRICS} | annual_costs.to_dict()
    if not rows:
        raise ParameterError("capitals has no values")
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("capital")
