"""`sweep`, and the `Sweep` that it returns."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from klplug.api.backtest import Result
from klplug.engine.config import DEFAULT_BENCHMARK
from klplug.errors import emit_warning
from klplug.io.export import write_table
from klplug.market.market import Market
from klplug.simulation.baseline import MetricOptions
from klplug.simulation.benchmark import BenchmarkSpec
from klplug.stats.criterion import Criterion, ScoreFunction
from klplug.stats.metrics import RELATIVE_METRICS
from klplug.sweeps.batch import BatchResult
from klplug.sweeps.cell_metrics import EXCESS_SHARPE, CellMetrics, validate_metric_names
from klplug.sweeps.cell_store import CellStore
from klplug.sweeps.checkpoint import open_checkpoint
from klplug.sweeps.executor import Executor, Progress
from klplug.sweeps.grid import Grid, Plan, StrategySpecs
from klplug.sweeps.results import SweepResults
from klplug.utils.files import PathLike


class Sweep(SweepResults):
    """The result of `sweep`: a table with one row for each cell, and the winners with their significance tests.

    Attributes
    ----------
    errors
        The error message of each failed cell, by row index.
    warnings
        The warning messages of each cell that has any, by row index.
    resumed
        The number of cells that were loaded from the checkpoint.
    """

    def result(self, row: int, *, keep_weights: bool = True) -> Result:
        """Run the backtest of one cell again, to get its per-period values.

        Parameters
        ----------
        row
            The index of the cell's row in `table`.
        keep_weights
            Whether to store the weights of every period.

        Returns
        -------
        Result
            The result of the backtest. Its `summary` and `report` default to the sweep's `benchmark`,
            `risk_free_rate` and `periods_per_year`.

        Raises
        ------
        ParameterError
            If `row` is out of range.
        """
        return Result.from_simulation(self.simulate_cell(row, keep_weights=keep_weights), self.cell_metrics.options)

    def write(self, path: PathLike) -> None:
        """Write `table` to a file.

        Parameters
        ----------
        path
            The output file. Its suffix selects the format: `.csv`, `.tsv`, `.parquet` or `.xlsx`.

        Raises
        ------
        OutputError
            If `path` cannot be written, or is a file that a market was read from.
        """
        write_table(self.table, path)

    def plot(self, metric: str | None = None) -> Any:
        """Plot a heatmap of a metric over the two longest axes, with the best value over the other axes.

        Parameters
        ----------
        metric
            The name of a metric in `table`, `"excess_sharpe"` or `"score"`. The default is the sweep's `by`.

        Returns
        -------
        plotly.graph_objects.Figure
            The figure.

        Raises
        ------
        ParameterError
            If `metric` is not in the table.
        """
        from klplug.report.heatmap import build_cube, plot_heatmap

        metric = self.cell_metrics.criterion.name if metric is None else metric
        return plot_heatmap(build_cube(self, metric), metric)

    def report(self, path: PathLike, *, title: str | None = None) -> None:
        """Write a self-contained HTML report of the sweep and its first winner.

        Parameters
        ----------
        path
            The output file.
        title
            The heading of the page. The default names the strategies.

        Raises
        ------
        OutputError
            If `path` cannot be written, or is a file that a market was read from.
        """
        from klplug.report.sweep_report import write_sweep_report

        write_sweep_report(self, path, title)

    def _repr_html_(self) -> str:
        from klplug.report.notebook import render_sweep

        return render_sweep(self)


def sweep(
    strategy: StrategySpecs,
    grid: Grid,
    market: Market | Sequence[Market] | Mapping[str, Market],
    fee: Any = 0.0,
    *,
    benchmark: BenchmarkSpec | None = DEFAULT_BENCHMARK,
    risk_free_rate: Any = None,
    by: str | ScoreFunction = EXCESS_SHARPE,
    metrics: str | Iterable[str] = (),
    periods_per_year: float | None = None,
    n_jobs: int = -1,
    scheduler: Any = None,
    checkpoint: PathLike | None = None,
    progress: Progress = True,
    **terms: Any,
) -> Sweep:
    """Backtest every combination of markets, trading terms, strategies and parameter values.

    Each combination is a cell. Only its metrics are stored. A cell that fails has its error message in the table, and
    does not stop the other cells.

    Parameters
    ----------
    strategy
        A `Strategy` subclass, an instance or its text, or a list of those. It can also be a function that takes a value
        of `fee` and returns any of these; its parameter must be named `fee`.
    grid
        A mapping from parameter name to a list, range or array of values, or to a single value. A dotted name, such as
        `"forecast.window"`, refers to a component's parameter. Every strategy must have all of these parameters.
    market
        A market, a list of markets, or a mapping from name to market.
    fee
        A fee as in `backtest`, or a list of fees. A list is an axis of the sweep, so per-asset fees must be a mapping
        or a Series.
    benchmark
        A strategy, its text, a result or a market with one asset, as in `Result.summary`. Its returns are subtracted
        for `excess_sharpe` and the significance tests. The default is the market portfolio. Any other adds `alpha`,
        `beta`, `tracking_error` and `information_ratio` to the table. With None, the risk-free return is subtracted.
    risk_free_rate
        The annual rate, as a number or as a dated series. The default is the return of each market's cash asset, or 0.
    by
        What selects the winners: `"excess_sharpe"`; a metric of `Result.summary`, which is minimized if it measures
        risk or turnover; or a function from a cell's `Performance` to a number, which is maximized.
    metrics
        The names of further metrics of `Result.summary` to add to the table, or `"all"`. By default it has those from
        `final_wealth` to `turnover`.
    periods_per_year
        The number of periods in a year, for annualized metrics. The default is each market's `periods_per_year`.
    n_jobs
        The number of threads, or -1 for one per core. It has no effect with `scheduler`.
    scheduler
        The address of a Dask scheduler, or a `distributed.Client`, to run the cells on a cluster. It requires the
        `cluster` extra.
    checkpoint
        A SQLite file in which completed cells are saved. It is created if it does not exist. A cell that it holds for
        the same data, terms, strategy, benchmark, risk-free rate and metrics is loaded instead of run.
    progress
        Whether to show a progress bar in a terminal or notebook, or a function that is called with the number of
        completed cells.
    **terms
        The trading terms `rebalance_every`, `delay`, `max_gap` and `delisting_return`, which `backtest` describes. Each
        is one value, or a list of values that is an axis of the sweep. One value of `costs` is a list of models, so its
        axis is a list of lists.

    Returns
    -------
    Sweep
        The table of metrics, and the winner for each market and set of terms.

    Raises
    ------
    ParameterError
        If an argument is invalid, an axis is empty, or a name in `grid` is not a parameter of every strategy.
    DataError
        If a market is not a `Market`, or `benchmark` or `risk_free_rate` cannot be aligned with its dates.
    LimitError
        If there are more than 1,000,000 cells.
    StateError
        If `checkpoint` is not a usable checkpoint file, or another sweep has it open.
    ClusterError
        If the cluster is unreachable, loses its scheduler or workers, or has different source code.
    PluginError
        If a worker of the cluster cannot import a plugin.
    """
    plan = Plan(strategy, grid, market, {"fee": fee, **terms})
    options, has_benchmark = (
        MetricOptions().override(periods_per_year, benchmark, risk_free_rate),
        benchmark is not None,
    )
    criterion = Criterion.convert(by, {EXCESS_SHARPE: EXCESS_SHARPE}, has_benchmark=has_benchmark)
    metric_names = validate_metric_names(metrics, has_benchmark=has_benchmark)
    if benchmark not in (None, DEFAULT_BENCHMARK):
        metric_names += RELATIVE_METRICS
    for plan_market in plan.markets.values():
        options.check_market(plan_market)
    cell_metrics = CellMetrics(options, criterion, metric_names)
    metric_rows = np.full((plan.cell_count, cell_metrics.column_count), np.nan)
    is_pending = np.ones(plan.cell_count, bool)
    errors: dict[int, str] = {}
    warnings: dict[int, str] = {}
    store: CellStore | None = None

    def record_batch(batch: BatchResult) -> None:
        cells = slice(batch.first_cell, batch.first_cell + len(batch.rows))
        metric_rows[cells], is_pending[cells] = batch.rows, False
        errors.update(batch.errors)
        warnings.update(batch.warnings)

    def save_and_record_batch(batch: BatchResult) -> None:
        if store:
            store.save_batch(batch)
        record_batch(batch)

    with ExitStack() as stack:
        if checkpoint is not None:
            checkpoint_file = stack.enter_context(open_checkpoint(checkpoint, is_writable=True))
            if checkpoint_file.count_format_1_batches() and not checkpoint_file.count_cells():
                emit_warning(
                    f"{checkpoint} holds rows of format 1, which does not identify its cells, so they are computed "
                    "again; the old rows stay in the file, and klplug.read_checkpoint returns them"
                )
            store = CellStore(checkpoint_file, plan, cell_metrics)
            for batch in store.iter_stored_results():
                record_batch(batch)
        resumed_count = plan.cell_count - int(is_pending.sum())
        executor = Executor(n_jobs=n_jobs, scheduler=scheduler, progress=progress)
        executor.run_cells(plan, cell_metrics, is_pending, save_and_record_batch)
        foreign_row_count = store.count_foreign_rows() if store else 0
    return Sweep(plan, cell_metrics, metric_rows, errors, warnings, resumed_count, foreign_row_count)
