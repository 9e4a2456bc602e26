"""Scoring and ranking of configurations in each training window."""

import math
from functools import partial
from typing import Any

import numpy as np

from klplug.engine.config import TradingConfig
from klplug.errors import ParameterError
from klplug.market.market import Market
from klplug.simulation.baseline import Baseline, BaselineCache, MetricOptions
from klplug.simulation.result import Simulation
from klplug.stats.criterion import Criterion
from klplug.stats.metrics import METRICS
from klplug.stats.sharpe import compute_sharpe_from_sums
from klplug.sweeps.batch import BatchResult, RowWriter
from klplug.sweeps.grid import Plan
from klplug.utils.typing import FloatArray, IntArray

_UNDEFINED_KEY = float(np.finfo(float).min)  # ranks last, but above the -inf of a ruined configuration


class WindowScorer:
    """A `CellEvaluator` whose row holds a run's rank key in each window, then its log growth in each window.

    A rank key is the score, with the sign that makes a higher value better. `window_ends` are exclusive.
    """

    def __init__(
        self, window_starts: IntArray, window_ends: IntArray, criterion: Criterion, options: MetricOptions
    ) -> None:
        self.window_starts, self.window_ends, self._criterion = window_starts, window_ends, criterion
        self.column_count = 2 * len(window_ends)
        self._baselines = BaselineCache(options)

    def create_row_writer(self, market: Market, config: TradingConfig) -> RowWriter:
        """Return the row writer for `market` and `config`."""
        return partial(self._write_row, self._baselines.get_baseline(market, config))

    def convert_to_scores(self, rank_keys: FloatArray) -> FloatArray:
        """Return the value of the metric or function for each of `rank_keys`."""
        return np.where(rank_keys == _UNDEFINED_KEY, np.nan, self._criterion.sign * rank_keys)

    def _write_row(self, baseline: Baseline, result: Simulation, row: FloatArray) -> None:
        growth = result.outputs.growth
        rank_keys = log_wealth = self._sum_windows(np.log(np.where(growth > 0, growth, 1.0)))
        if self._criterion.name == "sharpe":
            excess_returns = growth - (1.0 if baseline.risk_free_growth is None else baseline.risk_free_growth)
            return_sums, square_sums = self._sum_windows(excess_returns), self._sum_windows(excess_returns**2)
            sharpe_ratios = compute_sharpe_from_sums(return_sums, square_sums, self.window_ends - self.window_starts)
            rank_keys = np.nan_to_num(sharpe_ratios) * math.sqrt(baseline.periods_per_year)
        elif self._criterion.name != "final_log_wealth":
            windows = zip(self.window_starts.tolist(), self.window_ends.tolist(), strict=True)
            rank_keys = np.array([self._compute_rank_key(baseline, result, *window) for window in windows])
        if result.ruined_in is not None:
            rank_keys = np.where(self.window_ends > result.ruined_in, -np.inf, rank_keys)
        row[:] = np.concatenate([rank_keys, log_wealth])

    def _compute_rank_key(self, baseline: Baseline, result: Simulation, start: int, stop: int) -> float:
        if result.ruined_in is not None and stop > result.ruined_in:
            return -math.inf
        performance = baseline.measure_periods(result.outputs.growth, result.outputs.turnover, start, stop)
        score, metric = self._criterion.compute_score(performance), METRICS.get(self._criterion.name)
        if math.isnan(score) and metric and metric.score_without_risk:
            score = metric.score_without_risk(performance)
        rank_key = self._criterion.sign * score
        return rank_key if rank_key > _UNDEFINED_KEY else _UNDEFINED_KEY

    def _sum_windows(self, values: FloatArray) -> FloatArray:
        """Use prefix sums, so that no later value affects a window's sum, even through rounding."""
        prefix_sums: FloatArray = np.append(0.0, values.cumsum())
        return prefix_sums[self.window_ends] - prefix_sums[self.window_starts]


class TopKTracker:
    """The `top_count` best cells so far in each window, as arrays of shape (rank, window).

    The lower cell index wins a tie, so the ranking does not depend on the order of the batches.
    """

    def __init__(self, plan: Plan, window_count: int, top_count: int) -> None:
        self._plan, self._top_count = plan, top_count
        self.cells: IntArray = np.empty((0, window_count), np.int64)
        self.scores: FloatArray = np.empty((0, window_count))
        self.log_wealth: FloatArray = np.empty((0, window_count))

    def merge_batch(self, batch: BatchResult) -> None:
        """Merge rows from `WindowScorer` into the ranking. Raise `ParameterError` if a cell of `batch` failed."""
        if batch.errors:
            # Excluding the cell from the windows before its failure would be look-ahead bias.
            cell = min(batch.errors)
            raise ParameterError(
                f"{batch.errors[cell]}. Every candidate must complete its run, so correct that, "
                f"or remove {self._plan.format_cell_name(cell)} from the grid"
            )
        scores, log_wealth = np.hsplit(batch.rows, 2)
        cells = np.broadcast_to(batch.first_cell + np.arange(len(scores))[:, None], scores.shape)
        merged_arrays: list[Any] = [
            np.vstack(pair) for pair in ((self.cells, cells), (self.scores, scores), (self.log_wealth, log_wealth))
        ]
        merged_cells, merged_scores, _ = merged_arrays
        top_indices = np.lexsort((merged_cells, -merged_scores), axis=0)[: self._top_count]
        self.cells, self.scores, self.log_wealth = (
            np.take_along_axis(values, top_indices, axis=0) for values in merged_arrays
        )
