"""The results of a sweep: its table, and its winners with their significance tests."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from klplug.engine.config import TERM_FIELDS
from klplug.errors import ParameterError
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import check_reproduced, simulate_strategy
from klplug.stats.significance import (
    SLICE_COUNT,
    ReturnSample,
    compute_overfitting_probability,
    compute_sharpe_variance,
)
from klplug.strategies.base import Strategy
from klplug.sweeps.cell_metrics import (
    EXCESS_SHARPE,
    RETURN_SUM_COLUMNS,
    SQUARE_SUM_COLUMNS,
    SUMMARY_COLUMNS,
    CellMetrics,
    compute_excess_sharpe,
    get_column_dtype,
    get_column_name,
)
from klplug.sweeps.grid import Plan
from klplug.utils.formatting import deduplicate_labels, format_label
from klplug.utils.typing import FloatArray
from klplug.utils.validation import NonNegativeInt, validate_parameter

SIGNIFICANCE_LEVEL = 0.05
_MIN_TEST_PERIODS = 2 * SLICE_COUNT


# The field names are also keys of the command line's JSON output.
@dataclass(frozen=True)
class Winner:
    """The best cell, as ranked by the sweep's `by`, for one market and set of trading terms.

    Failed, ruined and hindsight cells are not eligible. `deflated_sharpe`, `p_value` and `overfitting_probability` are
    NaN for a market of fewer than 32 periods.

    Attributes
    ----------
    row
        The index of the cell's row in `Sweep.table`.
    setting
        The market's name, the fee, and each other trading term that the sweep varies.
    strategy
        The cell's strategy.
    excess_sharpe
        The annualized Sharpe ratio of the returns minus the benchmark's returns.
    trials
        The number of cells with this market and these terms, excluding failed and hindsight cells.
    deflated_sharpe
        The probability that the true excess Sharpe ratio exceeds the expected maximum of `trials` trials whose true
        ratio is zero.
    p_value
        The p-value of a true excess Sharpe ratio of at most zero, multiplied by `trials` (Bonferroni) and capped at 1.
    overfitting_probability
        The fraction of the splits of 16 slices into halves in which the best trial on one half ranks below the median
        on the other. It ranks by excess Sharpe ratio, so it is NaN if the sweep ranks by anything else.
    score
        The value of the metric or function `by`.
    """

    row: int
    setting: dict[str, Any]
    strategy: Strategy
    excess_sharpe: float
    trials: int
    deflated_sharpe: float
    p_value: float
    overfitting_probability: float
    score: float

    @property
    def significant(self) -> bool:
        """Whether `p_value` is at most 0.05."""
        return self.p_value <= SIGNIFICANCE_LEVEL

    @property
    def verdict(self) -> str:
        """The text "significant" or "not significant", or "too few periods to tell" if `p_value` is NaN."""
        if math.isnan(self.p_value):
            return "too few periods to tell"
        return "significant" if self.significant else "not significant"


@dataclass(frozen=True, eq=False, repr=False)
class SweepResults:
    """The data of a completed sweep. `Sweep` adds the methods that depend on higher layers."""

    plan: Plan
    """The axes of the sweep, and the mapping from row index to cell."""
    cell_metrics: CellMetrics
    """The evaluator that computed `metric_rows`, with the sweep's `benchmark`, `by` and other metric keywords."""
    metric_rows: FloatArray
    """The array from which `table` and `winners` are computed, with one row for each cell."""
    errors: dict[int, str]
    """The error message of each failed cell, by row index."""
    warnings: dict[int, str]
    """The warning messages of each cell that has any, by row index."""
    resumed: int = 0
    """The number of cells that were loaded from the checkpoint."""
    foreign_row_count: int = 0
    """The number of rows in the checkpoint that do not belong to this sweep."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each cell.

        The columns are `market`, `fee`, the other terms that vary, `strategy`, the grid's keys, the metrics from
        `final_wealth` to `turnover` and the counts of `Result.summary`, the optional metrics, `score` if `by` is a
        function, `excess_sharpe`, `warning` and `error`. If a grid key is also the name of an optional column, that
        column has the prefix `metric.`; if it is the name of another column, the key has the prefix `strategy.`. A
        failed cell has missing metrics, and its message in `error`.
        """
        plan, columns = self.plan, self._build_axis_columns()
        for index, name in enumerate(self.cell_metrics.columns):
            values = pd.Series(self.metric_rows[:, index], dtype=get_column_dtype(name))
            columns[get_column_name(name, plan.parameter_columns)] = values
        annualization_factors = np.sqrt(
            [self.cell_metrics.options.periods_per_year or market.periods_per_year for market in plan.markets.values()]
        )
        cells_per_market = plan.cell_count // len(plan.markets)
        columns[EXCESS_SHARPE] = self._excess_sharpe_ratios * annualization_factors.repeat(cells_per_market)
        for name, messages in (("warning", self.warnings), ("error", self.errors)):
            columns[name] = pd.Series(messages, dtype="string").reindex(range(plan.cell_count)).array
        return pd.DataFrame(columns)

    @cached_property
    def rank_keys(self) -> FloatArray:
        """For each cell, a number that is higher if `by` ranks the cell higher, or NaN if it has no score."""
        criterion = self.cell_metrics.criterion
        if criterion.name == EXCESS_SHARPE:
            return self._excess_sharpe_ratios
        name = "final_log_wealth" if criterion.name == "final_wealth" else criterion.name  # which cannot overflow
        return criterion.sign * self.metric_rows[:, self.cell_metrics.columns.index(name)]

    @cached_property
    def winners(self) -> list[Winner]:
        """The winner for each market and set of trading terms that has an eligible cell, in row order."""
        return self.get_first_winners(self.plan.scenario_count)

    def get_first_winners(self, max_count: int) -> list[Winner]:
        """Return the first elements of `winners`, without computing the rest.

        Parameters
        ----------
        max_count
            The maximum number of winners.

        Returns
        -------
        list[Winner]
            Up to `max_count` winners, in row order.
        """
        return list(islice(filter(None, map(self._get_winner, range(self.plan.scenario_count))), max_count))

    @property
    def winner(self) -> Winner:
        """The winner of a sweep that has one market and one set of trading terms.

        Raises
        ------
        ParameterError
            If the sweep has several markets or sets of terms, or no eligible cell.
        """
        if self.plan.scenario_count > 1:
            raise ParameterError(
                f"the sweep has {self.plan.scenario_count} combinations of market and terms; use .winners"
            )
        if not self.winners:
            raise ParameterError(self.no_winner_message)
        return self.winners[0]

    @property
    def no_winner_message(self) -> str:
        """The message to show if `winners` is empty, with the first cell error if there is one."""
        cause = f"; the first error is: {self.errors[min(self.errors)]}" if self.errors else ""
        criterion = self.cell_metrics.criterion
        reason = "matched the benchmark" if criterion.name == EXCESS_SHARPE else f"has no value of {criterion.label}"
        return f"there is no winner: each cell failed, was ruined, used hindsight or {reason}{cause}"

    def simulate_cell(self, row: int, *, keep_weights: bool) -> Simulation:
        """Run the backtest of one cell again. `Sweep.result` returns the same data as a `Result`.

        Parameters
        ----------
        row
            The index of the cell's row in `table`.
        keep_weights
            Whether to store the weights of every period.

        Returns
        -------
        Simulation
            The per-period values and metrics.

        Raises
        ------
        ParameterError
            If `row` is out of range.
        PluginError
            If the run no longer gives the wealth in `table`, because a plugin has changed.
        """
        if (row := validate_parameter("row", row, NonNegativeInt)) >= self.plan.cell_count:
            raise ParameterError(f"row must be less than the table's {self.plan.cell_count} rows, got {row}")
        scenario = self.plan.get_scenario(row // self.plan.configuration_count)
        result = simulate_strategy(self.plan.build_strategy(row), *scenario, keep_weights=keep_weights)
        if row not in self.errors:
            check_reproduced(self.metric_rows[row, SUMMARY_COLUMNS.index("final_log_wealth")], result)
        return result

    def _build_axis_columns(self) -> dict[str, Any]:
        plan, cells = self.plan, np.arange(self.plan.cell_count)
        axes = {"market": list(plan.markets), **plan.terms, "strategy": plan.get_templates(0)}
        columns: dict[str, Any] = {}
        stride = plan.cell_count
        for name, values in (axes | dict(zip(plan.parameter_columns, plan.grid.values(), strict=True))).items():
            stride //= len(values)
            if name == "strategy":
                columns[name] = pd.array(plan.get_strategy_labels(), "string")[cells // stride]
            elif name == "fee" or name not in TERM_FIELDS or len(values) > 1:
                columns[name] = _to_column_array(values)[cells // stride % len(values)]
        return columns

    @cached_property
    def _excess_sharpe_ratios(self) -> FloatArray:
        """The per-period ratio of each cell."""
        markets = self.plan.markets.values()
        period_counts = np.repeat([market.periods for market in markets], self.plan.cell_count // len(markets))
        return compute_excess_sharpe(self.metric_rows, period_counts)

    @cached_property
    def _winner_cache(self) -> dict[int, Winner | None]:
        return {}

    def _get_winner(self, scenario_index: int) -> Winner | None:
        if scenario_index not in self._winner_cache:
            self._winner_cache[scenario_index] = self._select_winner(scenario_index)
        return self._winner_cache[scenario_index]

    def _select_winner(self, scenario_index: int) -> Winner | None:
        first_cell = scenario_index * self.plan.configuration_count
        cells = slice(first_cell, first_cell + self.plan.configuration_count)
        rows, sharpe_ratios = self.metric_rows[cells], self._excess_sharpe_ratios[cells]
        is_trial = rows[:, SUMMARY_COLUMNS.index("hindsight")] == 0  # also false for the NaN of a failed cell
        rank_keys, criterion = self.rank_keys[cells], self.cell_metrics.criterion
        is_eligible = is_trial & (rows[:, SUMMARY_COLUMNS.index("ruined")] == 0) & ~np.isnan(rank_keys)
        if not is_eligible.any():
            return None
        best_row = first_cell + int(np.flatnonzero(is_eligible)[rank_keys[is_eligible].argmax()])
        trial_count = int(is_trial.sum())
        result = self.simulate_cell(best_row, keep_weights=False)
        baseline = self.cell_metrics.baselines.get_baseline(result.market, result.config)
        with np.errstate(all="ignore"):  # the excess returns are constant if the winner matches the benchmark
            sample = ReturnSample.from_returns(result.outputs.growth - baseline.reference_growth)
        deflated_sharpe = p_value = overfitting_probability = math.nan
        if sample.period_count >= _MIN_TEST_PERIODS:
            sharpe_variance = compute_sharpe_variance(sharpe_ratios[is_trial])
            deflated_sharpe = sample.compute_deflated_sharpe(trial_count, sharpe_variance)
            p_value = 1.0 if math.isnan(sample.sharpe) else float(np.minimum(trial_count * sample.compute_p_value(), 1))
            if criterion.name in (EXCESS_SHARPE, "information_ratio"):
                # Column 0 of each group is the sum over the periods before the first slice.
                overfitting_probability = compute_overfitting_probability(
                    rows[is_trial, RETURN_SUM_COLUMNS][:, 1:], rows[is_trial, SQUARE_SUM_COLUMNS][:, 1:]
                )
        score = excess_sharpe = sample.sharpe * math.sqrt(baseline.periods_per_year)
        if criterion.name != EXCESS_SHARPE:
            score = float(self.metric_rows[best_row, self.cell_metrics.columns.index(criterion.name)])
        return Winner(
            row=best_row,
            setting=self.plan.describe_scenario(scenario_index),
            strategy=result.strategy,
            excess_sharpe=excess_sharpe,
            trials=trial_count,
            deflated_sharpe=deflated_sharpe,
            p_value=p_value,
            overfitting_probability=overfitting_probability,
            score=score,
        )

    def __repr__(self) -> str:
        return f"<Sweep of {self.plan.cell_count:,} cells, {len(self.errors):,} failed>"


def _to_column_array(values: list[Any]) -> Any:
    """Return a numeric array if all `values` are numbers, and strings otherwise: a Parquet column has one type."""
    if all(isinstance(value, int | float) for value in values) and (numbers := np.array(values)).dtype != object:
        return numbers
    return pd.array(deduplicate_labels(map(format_label, values)), "string")
