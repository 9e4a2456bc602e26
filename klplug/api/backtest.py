"""`backtest`, and the `Result` that it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from klplug import strategies
from klplug.engine.config import DEFAULT_BENCHMARK
from klplug.errors import emit_warning
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.market.market import Market
from klplug.simulation.baseline import MetricOptions, summarize_result
from klplug.simulation.benchmark import BenchmarkSpec, run_benchmark
from klplug.simulation.break_even import find_break_even_fee
from klplug.simulation.contributions import compute_contributions
from klplug.simulation.costs import build_capacity_table, build_cost_table, check_depends_on_capital
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import simulate_strategy
from klplug.strategies.base import Strategy
from klplug.trading.terms import resolve_config
from klplug.utils.files import PathLike


@dataclass(frozen=True, eq=False, repr=False)
class Result(Simulation):
    """The result of `backtest` or `walk_forward`.

    Per-period values are net of costs, and are indexed by the end of each period.

    Attributes
    ----------
    strategy
        The strategy that was run.
    market
        The market that it was run on.
    config
        The trading terms, as the keywords of `backtest` name them.
    ruined_in
        The index of the period in which the wealth fell to zero, or None.
    """

    _metric_options: MetricOptions = MetricOptions()  # noqa: RUF009 (a tuple is immutable)

    @classmethod
    def from_simulation(cls, simulation: Simulation, metric_options: MetricOptions | None = None) -> Self:
        """Create a result that shares the fields of `simulation`, with `metric_options` as its defaults."""
        values = {name: getattr(simulation, name) for name in Simulation.__dataclass_fields__}
        return cls(**values, _metric_options=metric_options or MetricOptions())

    def summary(
        self,
        periods_per_year: float | None = None,
        *,
        benchmark: BenchmarkSpec | None = None,
        risk_free_rate: Any = None,
    ) -> dict[str, Any]:
        """Compute the performance metrics.

        A ratio whose denominator is zero is NaN. For a result of `walk_forward` or `Sweep.result`, the keywords default
        to those of that run.

        Parameters
        ----------
        periods_per_year
            The number of periods in a year, for annualized metrics. The default is `market.periods_per_year`.
        benchmark
            A strategy or its text, which runs on the same market with the same fee, costs and timing; or another result
            or a market with one asset, whose returns are aligned by date.
        risk_free_rate
            The annual rate, as a number or as a dated series, which `sharpe`, `sortino`, `alpha` and `beta` subtract.
            The default is the return of the market's cash asset, or 0.

        Returns
        -------
        dict[str, Any]
            The metrics `final_wealth`, `final_log_wealth`, `annual_return`, `volatility`, `sharpe`, `sortino`,
            `max_drawdown`, `calmar`, `turnover` (the mean per period), `cvar` and `max_drawdown_duration`; with a
            benchmark, `alpha`, `beta`, `tracking_error` and `information_ratio`; then `periods`, `periods_per_year`,
            `updates`, `closed_gates`, `floored_steps`, `unmet_constraints`, `ruined` and `hindsight`.

        Raises
        ------
        ParameterError
            If an argument is invalid.
        DataError
            If `benchmark` or `risk_free_rate` cannot be aligned with the market's dates.
        """
        return summarize_result(self, periods_per_year, benchmark, risk_free_rate)

    @property
    def contributions(self) -> "pd.Series[float]":
        """The contribution of each asset to `final_log_wealth`, followed by that of all costs, labeled "(costs)".

        The values sum to `final_log_wealth`. After ruin they cover the earlier periods, and a row "(ruin)" is -inf.

        Raises
        ------
        ParameterError
            If the backtest ran with `keep_weights=False`.
        """
        return compute_contributions(self)

    @cached_property
    def regret(self) -> "pd.Series[float]":
        """The log wealth of the best constant rebalanced portfolio minus `log_wealth`, for each period.

        That portfolio is fitted to the whole market within the limits, pays no costs, and rebalances every period
        without delay.
        """
        limits = self.config.limits
        if isinstance(limits, PortfolioLimits):
            limits = replace(limits, max_turnover=None)
        bcrp_result = backtest(
            "bcrp",
            self.market,
            keep_weights=False,
            max_gap=self.config.max_gap,
            delisting_return=self.config.delisting_return,
            limits=limits,
        )
        return (bcrp_result.log_wealth - self.log_wealth).rename("regret")

    @cached_property
    def exposures(self) -> pd.DataFrame:
        """Each quantity that `PortfolioLimits` bound, at the start of each period, indexed like `weights`."""
        from klplug.simulation.exposures import list_exposures

        return pd.DataFrame({exposure.name: exposure.values for exposure in list_exposures(self)}, self.market.dates)

    @cached_property
    def limit_breaches(self) -> pd.DataFrame:
        """A row for each limit that is broken at the start of a period, indexed like `weights`.

        The columns are `limit`, `asset` (for a bound on a weight), `value`, `bound` and `cause`: "drift" between
        trades, "untradable asset" at a trade, or "other limits" if they required more than `max_turnover`.
        """
        from klplug.simulation.exposures import find_limit_breaches

        return find_limit_breaches(self)

    @cached_property
    def costs(self) -> pd.DataFrame:
        """The amount by which the fee and each cost model reduced each period's return, indexed like `returns`.

        `returns + costs.sum(axis=1)` is the return of the same `weights` without costs.
        """
        return build_cost_table(self)

    def capacity(self, capitals: Iterable[float] | None = None, periods_per_year: float | None = None) -> pd.DataFrame:
        """Run the backtest at several amounts of initial capital.

        Parameters
        ----------
        capitals
            The amounts. The default is nine, from 1/100 of this run's `capital` to 100 times it.
        periods_per_year
            The number of periods in a year. The default is `market.periods_per_year`.

        Returns
        -------
        pandas.DataFrame
            A row for each capital: `annual_return`, `sharpe` and `final_log_wealth` after costs, then the annualized
            mean of each column of `costs`, with the suffix `_cost`.

        Raises
        ------
        ParameterError
            If no cost model depends on the capital, or an amount is not positive.
        """
        return build_capacity_table(self, capitals, periods_per_year)

    def plot_capacity(self, capitals: Iterable[float] | None = None, periods_per_year: float | None = None) -> Any:
        """Plot the annual return after costs against the initial capital, beside that of the market portfolio.

        Parameters
        ----------
        capitals
            The amounts, as in `capacity`.
        periods_per_year
            The number of periods in a year. The default is `market.periods_per_year`.

        Returns
        -------
        plotly.graph_objects.Figure
            The figure.

        Raises
        ------
        ParameterError
            As in `capacity`.
        """
        from klplug.report.charts import plot_capacity
        from klplug.report.runs import list_runs

        check_depends_on_capital(self)
        benchmark = run_benchmark(strategies.strategy(DEFAULT_BENCHMARK), self.market, self.config)
        return plot_capacity(
            list_runs([self], benchmark), capitals, periods_per_year or self._metric_options.periods_per_year
        )

    def rerun(self, strategy: Strategy | str | None = None, **changes: Any) -> Result:
        """Run the backtest again on the same market, with another strategy or other keywords.

        Parameters
        ----------
        strategy
            The strategy to run, as an object or as text. The default is this result's strategy.
        **changes
            Keywords of `backtest`. The trading terms default to those of this result, and `keep_weights` to False.

        Returns
        -------
        Result
            The result of the new backtest.
        """
        keywords: dict[str, Any] = self.config.to_keywords() | {"keep_weights": False} | changes
        return self.from_simulation(backtest(strategy or self.strategy, self.market, **keywords), self._metric_options)

    def break_even_fee(self, benchmark: Strategy | str = DEFAULT_BENCHMARK) -> float:
        """Find the fee at which the strategy's final wealth equals the benchmark's.

        The fee applies to all assets and to both strategies. A `fee` parameter that the user has not set follows it.

        Parameters
        ----------
        benchmark
            The strategy to compare with, as an object or as text. The default is the market portfolio.

        Returns
        -------
        float
            The fee, as a fraction of the traded value. It is 0 if the strategy does not outperform the benchmark
            without fees, and infinite if it still does at a fee of 0.99.
        """
        return find_break_even_fee(self, benchmark)

    def plot(self, *others: Result, benchmark: BenchmarkSpec | None = None) -> Any:
        """Plot wealth and drawdown.

        Parameters
        ----------
        *others
            Further results on the same market.
        benchmark
            A benchmark, as in `summary`. The default is the market portfolio if there are no `others`.

        Returns
        -------
        plotly.graph_objects.Figure
            The figure.

        Raises
        ------
        ParameterError
            If the results are on different markets.
        """
        from klplug.report.backtest_report import plot_results

        return plot_results([self, *others], benchmark)

    def report(
        self,
        path: PathLike,
        periods_per_year: float | None = None,
        *,
        benchmark: BenchmarkSpec | None = None,
        risk_free_rate: Any = None,
        title: str | None = None,
    ) -> None:
        """Write a self-contained HTML report that compares the result with a benchmark.

        Parameters
        ----------
        path
            The output file.
        periods_per_year
            The number of periods in a year, for annualized metrics. The default is `market.periods_per_year`.
        benchmark
            A benchmark, as in `summary`. The default is the market portfolio.
        risk_free_rate
            The annual risk-free rate, as in `summary`.
        title
            The heading of the page. The default names the market.

        Raises
        ------
        OutputError
            If `path` cannot be written, or is a file that a market was read from.
        """
        from klplug.report.backtest_report import write_report

        write_report([self], path, periods_per_year, benchmark=benchmark, risk_free_rate=risk_free_rate, title=title)

    def _repr_html_(self) -> str:
        from klplug.report.notebook import render_result

        return render_result(self)


def backtest(
    strategy: Strategy | str,
    market: Market,
    fee: Any = 0.0,
    *,
    keep_weights: bool = True,
    progress: Callable[[int], object] | None = None,
    **terms: Any,
) -> Result:
    """Run a strategy over a market.

    The weights held during a period depend only on earlier periods, unless the strategy is marked as `hindsight`.

    Parameters
    ----------
    strategy
        A `Strategy`, or its text, such as `"cwmr:epsilon=0.5"`.
    market
        The market, from `read_market` or a constructor of `Market`.
    fee
        The fraction of each purchase and sale that is paid as a fee, in [0, 1), such as 0.001 or "10bp". It is one
        number; a sequence with one for each asset; a mapping or Series by asset name, in which "default" stands for
        the other assets; or a Series, frame or file by date. The initial purchase pays the fee, and cash never does. A
        strategy's own `fee` parameter defaults to this number, or to the mean over the assets in the first period.
    keep_weights
        Whether to store the weights of every period, which `Result.weights` requires.
    progress
        A function that is called periodically with the number of completed periods.
    **terms
        The other trading terms:

        - `rebalance_every` (int or str, default 1): trade only in the periods whose index is a multiple of this number,
          or at the last close of each calendar period of a pandas alias such as "W-FRI", "ME" or "QE". The holdings
          drift with the prices in between, and the strategy still observes every period.
        - `no_trade_band` (float, at least 0, default 0): skip a rebalance if every weight is within this distance of
          its target, and the holdings satisfy the limits.
        - `limits` (default None): a `PortfolioLimits` or its TOML file, or a `FeasibleSet` or its text.
        - `costs` (default none): a list of `CostModel` objects or their text, which are charged in addition to the fee.
        - `capital` (float, default None): the initial wealth in currency, which `SquareRootImpact` requires.
        - `delay` (int, at least 0, default 0): in period t, trade to the target weights of period t - `delay`. The
          initial portfolio is the target of the first `delay` periods.
        - `max_gap` (int, at least 0, default None): sell an asset after more than this many consecutive missing
          prices, whatever follows. With None, a holding stays frozen until its series resumes, and only a series that
          ends is sold, after 10 missing prices. The strategy forgets an asset after `max_gap`, or 10, missing prices.
        - `delisting_return` (float, from -1 to 1, default 0): such a forced sale is at the last price times 1 plus this
          number.

    Returns
    -------
    Result
        The weights, returns, wealth and metrics.

    Raises
    ------
    ParameterError
        If `strategy`, `fee` or a trading term is invalid, or a keyword is unknown.
    DataError
        If `market` is not a `Market`.
    LimitError
        If the strategy's state would exceed a size limit.
    NumericalError
        If the strategy produces weights that are not finite or not a portfolio.
    PluginError
        If a plugin's kernel fails to compile or raises an exception.

    Warns
    -----
    KlplugWarning
        If the strategy made no update, a trade could not meet every limit, or an input of a cost had gaps.
    """
    strategy = strategies.strategy(strategy)
    config = resolve_config(market, {"fee": fee, **terms})
    simulation = simulate_strategy(strategy, market, config, keep_weights=keep_weights, progress=progress)
    for message in simulation.strategy_warnings:
        emit_warning(message)
    return Result.from_simulation(simulation)
