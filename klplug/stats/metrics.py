"""Performance metrics, and the sample of periods from which they are computed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import pandas as pd

from klplug.errors import ParameterError
from klplug.stats.relative_statistics import RelativeStatistics, compute_relative_statistics
from klplug.stats.return_statistics import ReturnStatistics, compute_statistics
from klplug.stats.sharpe import RISK_TOLERANCE, divide_by_risk
from klplug.stats.tail_risk import compute_cvar, compute_max_drawdown_duration
from klplug.utils.typing import FloatArray


def compute_exp(log_value: float) -> float:
    """Return `math.exp(log_value)`, or infinity if it would overflow."""
    return math.inf if log_value > 709.78 else math.exp(log_value)


@dataclass(eq=False, repr=False)
class Performance:
    """The returns of a run over consecutive periods: the argument of a function that is passed as `by`.

    In `sweep` it covers a cell's whole run, and in `walk_forward` one training window.

    Attributes
    ----------
    periods_per_year
        The number of periods in a year, for annualized metrics.
    """

    periods_per_year: float
    _growth: FloatArray
    _turnover: FloatArray
    _risk_free_growth: FloatArray | None
    _benchmark_growth: FloatArray | None
    _market_dates: "pd.Index[Any]"
    _first_period: int

    @property
    def returns(self) -> "pd.Series[float]":
        """The simple return of each period, net of costs, indexed by the end of the period."""
        return self._to_series(self._growth - 1, "return")

    @property
    def turnover(self) -> "pd.Series[float]":
        """The fraction of wealth bought plus the fraction sold at the start of each period."""
        return self._to_series(self._turnover.copy(), "turnover")

    @property
    def benchmark_returns(self) -> "pd.Series[float]":
        """The benchmark's simple return in each period.

        Raises
        ------
        ParameterError
            If there is no benchmark.
        """
        return self._to_series(self._get_benchmark_growth() - 1, "return")

    def summary(self) -> dict[str, Any]:
        """Compute the metrics of `Result.summary` over these periods.

        Returns
        -------
        dict[str, Any]
            The value of each metric. Without a benchmark, the metrics that need one are absent.
        """
        has_benchmark = self._benchmark_growth is not None
        return {
            name: metric.compute(self)
            for name, metric in METRICS.items()
            if has_benchmark or metric.group != "relative"
        }

    @cached_property
    def _statistics(self) -> ReturnStatistics:
        return compute_statistics(self._growth, self._turnover, self._risk_free_growth)

    @cached_property
    def _relative_statistics(self) -> RelativeStatistics:
        return compute_relative_statistics(self._growth, self._get_benchmark_growth(), self._risk_free_growth)

    def _get_benchmark_growth(self) -> FloatArray:
        if self._benchmark_growth is None:
            raise ParameterError("there are no benchmark returns, because `benchmark` is None")
        return self._benchmark_growth

    def _to_series(self, values: FloatArray, name: str) -> "pd.Series[float]":
        dates = self._market_dates[self._first_period : self._first_period + len(values)]
        return pd.Series(values, dates, name=name, copy=False)


class Metric(NamedTuple):
    """The formula of a metric, its presentation in tables, and its use in rankings."""

    compute: Callable[[Performance], float]
    header: str | None = None
    """`None` if comparison tables have no separate column for the metric."""
    format_spec: str = ""
    is_lower_better: bool = False
    group: Literal["basic", "tail", "relative"] = "basic"
    """Every sweep computes the basic metrics, which share one kernel call. The relative ones need a benchmark."""
    score_without_risk: Callable[[Performance], float] | None = None
    """The score of a training window in which the metric is NaN. If this is None, such a window ranks last."""


def _compute_annual_return(run: Performance) -> float:
    return compute_exp(run._statistics.log_wealth * run.periods_per_year / len(run._growth)) - 1


def _annualize_ratio(run: Performance, mean_return: float, deviation: float) -> float:
    return divide_by_risk(mean_return, deviation) * math.sqrt(run.periods_per_year)


def _score_lossless_gain(gain: float) -> float:
    return math.inf if gain > RISK_TOLERANCE else 0.0


METRICS = {
    "final_wealth": Metric(lambda run: compute_exp(run._statistics.log_wealth)),
    "final_log_wealth": Metric(lambda run: run._statistics.log_wealth),
    "annual_return": Metric(_compute_annual_return, "Annual", ".1%"),
    "volatility": Metric(
        lambda run: run._statistics.standard_deviation * math.sqrt(run.periods_per_year),
        "Vol.",
        ".1%",
        is_lower_better=True,
    ),
    "sharpe": Metric(
        lambda run: _annualize_ratio(run, run._statistics.mean_excess_return, run._statistics.excess_deviation),
        "Sharpe",
        ".2f",
    ),
    "sortino": Metric(
        lambda run: _annualize_ratio(run, run._statistics.mean_excess_return, run._statistics.downside_deviation),
        "Sortino",
        ".2f",
        score_without_risk=lambda run: _score_lossless_gain(run._statistics.mean_excess_return),
    ),
    "max_drawdown": Metric(lambda run: run._statistics.max_drawdown, "Drawdown", ".1%", is_lower_better=True),
    "calmar": Metric(
        lambda run: divide_by_risk(_compute_annual_return(run), run._statistics.max_drawdown),
        "Calmar",
        ".2f",
        score_without_risk=lambda run: _score_lossless_gain(run._statistics.log_wealth),
    ),
    "turnover": Metric(lambda run: run._statistics.mean_turnover, "Turnover", ".3f", is_lower_better=True),
    "cvar": Metric(lambda run: compute_cvar(run._growth), "CVaR", ".2%", is_lower_better=True, group="tail"),
    "max_drawdown_duration": Metric(
        lambda run: compute_max_drawdown_duration(run._growth),
        "Longest drawdown",
        ",.0f",
        is_lower_better=True,
        group="tail",
    ),
    "alpha": Metric(
        lambda run: run._relative_statistics.alpha * run.periods_per_year, "Alpha", ".1%", group="relative"
    ),
    "beta": Metric(lambda run: run._relative_statistics.beta, "Beta", ".2f", is_lower_better=True, group="relative"),
    "tracking_error": Metric(
        lambda run: run._relative_statistics.active_deviation * math.sqrt(run.periods_per_year),
        "Tracking error",
        ".1%",
        is_lower_better=True,
        group="relative",
    ),
    "information_ratio": Metric(
        lambda run: _annualize_ratio(
            run, run._relative_statistics.mean_active_return, run._relative_statistics.active_deviation
        ),
        "Information ratio",
        ".2f",
        group="relative",
        score_without_risk=lambda _: 0.0,
    ),
}
"""Every metric, in the order of `summary()`. Sweeps, rankings, text tables and reports read this table."""

BASIC_METRICS = tuple(name for name, metric in METRICS.items() if metric.group == "basic")
RELATIVE_METRICS = tuple(name for name, metric in METRICS.items() if metric.group == "relative")
