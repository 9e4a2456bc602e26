"""Walk-forward selection: rank configurations on past periods and hold the best."""

from typing import Any

import numpy as np
import pandas as pd

from klplug.api.backtest import Result, backtest
from klplug.components.fusion import Fusion
from klplug.engine.config import DEFAULT_BENCHMARK
from klplug.errors import LimitError, ParameterError
from klplug.market.market import Market
from klplug.selection.ranking import TopKTracker, WindowScorer
from klplug.selection.schedule import Schedule
from klplug.simulation.baseline import MetricOptions
from klplug.simulation.benchmark import BenchmarkSpec
from klplug.stats.criterion import Criterion, ScoreFunction
from klplug.stats.metrics import RELATIVE_METRICS
from klplug.sweeps.executor import Executor, Progress
from klplug.sweeps.grid import Grid, Plan, StrategySpecs
from klplug.trading.terms import resolve_config
from klplug.utils.validation import PositiveInt, validate_parameter

_MAX_SELECTIONS = 10_000_000
_DEVIATION_METRICS = ("volatility", "sharpe", *RELATIVE_METRICS)


def walk_forward(
    strategy: StrategySpecs,
    grid: Grid,
    market: Market,
    fee: Any = 0.0,
    *,
    train: int = 252,
    test: int = 63,
    expanding: bool = False,
    by: str | ScoreFunction = "wealth",
    benchmark: BenchmarkSpec | None = None,
    risk_free_rate: Any = None,
    periods_per_year: float | None = None,
    top: int = 1,
    fusion: Fusion | str = "fed",
    keep_weights: bool = True,
    n_jobs: int = -1,
    scheduler: Any = None,
    progress: Progress = True,
    **terms: Any,
) -> Result:
    """Every `test` periods, rank the configurations on the last `train` periods, and hold the best ones.

    Every configuration runs over the whole market, and is scored on its own returns net of fees. One account follows
    the selected configurations, and pays the fee when the selection changes. It makes its first purchase after the
    first `train` periods, and the result covers only the periods from then on. A ruined configuration is excluded from
    later selections.

    Parameters
    ----------
    strategy
        The candidate strategies, as in `sweep`: a `Strategy` subclass, an instance or its text, a list of those, or a
        function from the fee to any of these.
    grid
        A mapping from parameter name to values, as in `sweep`. Each combination of a strategy and these values is a
        configuration.
    market
        One market.
    fee
        The fee, in any form that `backtest` accepts.
    train
        The number of periods in each training window. It must be less than `market.periods`.
    test
        The number of periods for which each selection is held.
    expanding
        Whether every training window starts at period 0. The first one still has `train` periods.
    by
        The score of a training window: `"wealth"` for the log growth; a metric of `Result.summary`, which is minimized
        if it measures risk or turnover; or a function from the window's `Performance` to a number, which is maximized.
        On a tie, the earlier configuration ranks higher.
    benchmark
        A strategy, its text, a result or a market with one asset, as in `Result.summary`. `by` uses it, or the market
        portfolio if it is None. Like the next two, it is also the default of the result's `summary` and `report`.
    risk_free_rate
        The annual rate, as a number or as a dated series. The default is the return of the market's cash asset, or 0.
    periods_per_year
        The number of periods in a year, for annualized metrics. The default is `market.periods_per_year`.
    top
        The number of configurations in each selection.
    fusion
        The fusion, or its name, that combines their weights if `top` is more than 1. It receives each configuration's
        log growth in the training window.
    keep_weights
        Whether to store the weights of every period, which `Result.weights` requires.
    n_jobs
        The number of threads, or -1 for one per core. It has no effect with `scheduler`.
    scheduler
        The address of a Dask scheduler, or a `distributed.Client`, to score the configurations on a cluster.
    progress
        Whether to show a progress bar in a terminal or notebook, or a function that is called with the number of scored
        configurations.
    **terms
        The trading terms `rebalance_every`, `delay`, `max_gap` and `delisting_return`, which `backtest` describes. They
        apply to the account and to the scoring of each configuration.

    Returns
    -------
    Result
        The account's backtest, whose `market` lacks the first `train` periods. `result.strategy.choices` is a DataFrame
        of the selections, with the columns `decided` (the last training period's label), `period` (the index in the
        whole market of the first period held), `rank`, `strategy` and `score`.

    Raises
    ------
    ParameterError
        If an argument is invalid, a candidate uses hindsight, or a configuration fails.
    DataError
        If `market` is not a `Market`, or `benchmark` or `risk_free_rate` cannot be aligned with its dates.
    LimitError
        If there are more than 1,000,000 configurations, or `top` times the number of windows exceeds 10,000,000.
    ClusterError
        If the cluster is unreachable, loses its scheduler or workers, or has different source code.
    """
    config = resolve_config(market, {"fee": fee, **terms})
    criterion = Criterion.convert(by, {"excess_sharpe": "information_ratio"}, has_benchmark=True)
    options, fusion = MetricOptions().override(periods_per_year, benchmark, risk_free_rate), Fusion.named(fusion)
    train = validate_parameter("train", train, PositiveInt)
    test = validate_parameter("test", test, PositiveInt)
    top = validate_parameter("top", top, PositiveInt)
    if train >= market.periods:
        raise ParameterError(f"`train` must be less than the market's {market.periods} periods, got {train}")
    if criterion.name in _DEVIATION_METRICS and train < 2:
        raise ParameterError(f'by="{by}" requires `train` of at least 2, got {train}')
    # `Plan` would treat a sequence of per-asset fees as an axis.
    plan_fee = pd.Series(config.fee, market.assets) if isinstance(config.fee, np.ndarray) else config.fee
    plan = Plan(strategy, grid, market, config.to_keywords() | {"fee": plan_fee})
    for template in plan.get_templates(0):
        if template.strategy_class.hindsight:
            raise ParameterError(f"{template.label} uses hindsight, so it cannot be a walk-forward candidate")
    top = min(top, plan.cell_count)
    window_ends = np.arange(train, market.periods + 1, min(test, market.periods))
    if top * len(window_ends) > _MAX_SELECTIONS:
        raise LimitError(
            f"selecting {top:,} configurations in each of {len(window_ends):,} windows exceeds the limit of "
            f"{_MAX_SELECTIONS:,} selections; increase `test` or decrease `top`"
        )

    test_market = market.drop_leading_periods(train)
    scoring_options = _select_scoring_options(options, criterion)
    scoring_options.check_market(market)
    options.check_market(test_market)

    tracker = TopKTracker(plan, len(window_ends), top)
    window_starts = np.zeros_like(window_ends) if expanding else window_ends - train
    scorer = WindowScorer(window_starts, window_ends, criterion, scoring_options)
    executor = Executor(n_jobs=n_jobs, scheduler=scheduler, progress=progress)
    executor.run_cells(plan, scorer, np.ones(plan.cell_count, bool), tracker.merge_batch)

    is_solvent = -np.inf < tracker.scores.T
    selected_cells = np.unique(tracker.cells.T[is_solvent])
    schedule = Schedule(
        members=tuple(map(plan.build_strategy, selected_cells.tolist())),
        member_indices=np.where(is_solvent, selected_cells.searchsorted(tracker.cells.T), -1),
        scores=scorer.convert_to_scores(tracker.scores.T),
        log_wealth=tracker.log_wealth.T,
        selection_dates=market.dates[window_ends - 1],
        plan=plan,
        test_market=test_market,
        train=train,
        test=test,
        expanding=bool(expanding),
        by=criterion.label,
        fusion=fusion,
    )
    return Result.from_simulation(
        backtest(schedule, test_market, keep_weights=keep_weights, **config.to_keywords()), options
    )


def _select_scoring_options(options: MetricOptions, criterion: Criterion) -> MetricOptions:
    """Return the options that `criterion` reads. A series that it does not read need not cover the first window."""
    if criterion.function or criterion.name in RELATIVE_METRICS:
        return options.override(benchmark=options.benchmark or DEFAULT_BENCHMARK)
    risk_free_rate = options.risk_free_rate if criterion.name in ("sharpe", "sortino") else None
    return MetricOptions(options.periods_per_year, None, risk_free_rate)
