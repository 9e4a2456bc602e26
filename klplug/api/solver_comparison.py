"""`compare_solvers`, and the `SolverComparison` that it returns."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from klplug import strategies
from klplug.api.backtest import Result, backtest
from klplug.api.builtin import RECORD_LENGTH, STEP_FIELDS, KLSimplex, build_comparison_recipe
from klplug.errors import ParameterError
from klplug.kernels.interface import DEGENERATE, FLOORED, GATE_CLOSED, IDLE, NOT_FINITE, UNMET, UPDATED
from klplug.market.market import Market
from klplug.simulation.solver_comparison import SolverRuns
from klplug.strategies.base import Strategy
from klplug.trading.engine_setup import adapt_to_limits, build_market_slice, create_engine
from klplug.utils.files import PathLike

_SOLVER_NAMES = ("lemma", "exact")
_OUTCOME_NAMES = {
    IDLE: "idle",
    UPDATED: "updated",
    GATE_CLOSED: "gate_closed",
    FLOORED: "floored",
    UNMET: "unmet",
    DEGENERATE: "degenerate",
    NOT_FINITE: "not_finite",
}


class SolverComparison(SolverRuns[Result]):
    """The result of `compare_solvers`.

    Attributes
    ----------
    lemma
        The `Result` of the backtest with `solver="lemma"`.
    exact
        The `Result` of the backtest with `solver="exact"`.
    table
        Both solvers' steps from the belief of `lemma`, indexed by the end of the period that they respond to. It ends
        before the period of ruin. `weight_distance` is half the L1 distance between the two new portfolios. Each other
        column has the prefix `lemma_` or `exact_`:

        - `outcome`: "idle", "updated", "gate_closed", "floored" or "unmet". An exact step that would have stopped a
          run is "degenerate" or "not_finite", and its values are NaN.
        - `step`: the change m′ − m of the mean return, before the projection.
        - `gain`: the precision gain q.
        - `divergence`: the KL divergence of the new belief from the old, before the projection and the transform.
        - `slack`: h(y·f(m′) − ε) − φ·√(xᵀΣx) for that belief, which is negative if it violates the constraint. It is
          NaN if m′ is outside the domain, all relatives are equal, or the period's direction is 0.
    """

    def plot(self) -> Any:
        """Plot the wealth of both backtests, above both solvers' steps and the distance between their weights.

        Returns
        -------
        plotly.graph_objects.Figure
            The figure.
        """
        from klplug.report.solver_report import plot_comparison

        return plot_comparison(self)

    def report(self, path: PathLike, periods_per_year: float | None = None) -> None:
        """Write a self-contained HTML report.

        Parameters
        ----------
        path
            The output file.
        periods_per_year
            The number of periods in a year, for annualized metrics. The default is `market.periods_per_year`.

        Raises
        ------
        OutputError
            If `path` cannot be written, or is a file that a market was read from.
        """
        from klplug.report.solver_report import write_comparison_report

        write_comparison_report(self, path, periods_per_year)


def compare_solvers(
    strategy: Strategy | str,
    market: Market,
    fee: Any = 0.0,
    *,
    keep_weights: bool = True,
    progress: Callable[[int], object] | None = None,
    **terms: Any,
) -> SolverComparison:
    """Measure how far the lemmas' step is from the exact step, in each period and in final wealth.

    It runs one backtest with each solver. It then replays the lemma run, and solves each step exactly from the same
    belief.

    Parameters
    ----------
    strategy
        A `KLSimplex`, or its text, such as `"kl:constraint=hinge2"`. Its `solver` is ignored.
    market
        The market, from `read_market` or a constructor of `Market`.
    fee
        The fee of both backtests, as in `backtest`. It does not affect the steps.
    keep_weights
        Whether both backtests store the weights of every period.
    progress
        A function that is called periodically with the number of completed periods, out of `3 * market.periods`.
    **terms
        The other trading terms of `backtest`.

    Returns
    -------
    SolverComparison
        The table of steps, both results, their summary and their plot.

    Raises
    ------
    ParameterError
        If `strategy` is not a `KLSimplex`, or as in `backtest`.
    NumericalError
        If either backtest produces weights that are not finite.
    """
    kl_strategy = strategies.strategy(strategy)
    if not isinstance(kl_strategy, KLSimplex):
        raise ParameterError(f"`strategy` must be a KL simplex, such as kl:constraint=hinge2, got {kl_strategy}")

    def make_progress_callback(run_index: int) -> Callable[[int], object]:
        return lambda period_count: progress and progress(run_index * market.periods + period_count)

    lemma, exact = (
        backtest(
            kl_strategy.with_parameters(solver=solver),
            market,
            fee,
            keep_weights=keep_weights,
            progress=make_progress_callback(run_index),
            **terms,
        )
        for run_index, solver in enumerate(_SOLVER_NAMES)
    )
    return SolverComparison(lemma, exact, _record_steps(kl_strategy, lemma, make_progress_callback(2)))


def _record_steps(strategy: KLSimplex, lemma: Result, progress: Callable[[int], object]) -> pd.DataFrame:
    market = lemma.market
    recipe = build_comparison_recipe(adapt_to_limits(strategy, lemma.config.limits), len(market.assets), market.periods)
    engine = create_engine(strategy, recipe, market, lemma.config)
    outputs = engine.allocate_outputs(market.periods, keep_weights=False)
    for period_count in engine.run_in_chunks(build_market_slice(engine, market), outputs, market.dates.__getitem__):
        progress(period_count)
    records = engine.get_state_arrays()["0.numbers"][-market.periods * RECORD_LENGTH :].reshape(-1, RECORD_LENGTH)
    columns = [f"{solver}_{field}" for solver in _SOLVER_NAMES for field in STEP_FIELDS] + ["weight_distance"]
    table = pd.DataFrame(records[: engine.period], market.dates[: engine.period], columns, copy=True)
    for solver in _SOLVER_NAMES:
        table[f"{solver}_outcome"] = table[f"{solver}_outcome"].map(_OUTCOME_NAMES).astype(str)
    return table
