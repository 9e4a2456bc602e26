"""The row of metrics that a sweep stores for each cell."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from klplug.engine.config import TradingConfig
from klplug.errors import ParameterError, make_unknown_name_error
from klplug.market.market import Market
from klplug.simulation.baseline import BaselineCache, MetricOptions
from klplug.simulation.result import Simulation
from klplug.stats.criterion import SCORE_COLUMN, Criterion
from klplug.stats.metrics import BASIC_METRICS, METRICS, RELATIVE_METRICS
from klplug.stats.sharpe import compute_sharpe_from_sums
from klplug.stats.significance import SLICE_COUNT, compute_slice_starts
from klplug.sweeps.batch import RowWriter
from klplug.utils.typing import FloatArray

EXCESS_SHARPE = "excess_sharpe"
BREACH_PERIODS = "breach_periods"
_COUNT_COLUMNS = ("periods", "updates", "closed_gates", "floored_steps", "unmet_constraints")
_FLAG_COLUMNS = ("ruined", "hindsight")
SUMMARY_COLUMNS = (*BASIC_METRICS, *_COUNT_COLUMNS, *_FLAG_COLUMNS)
# The row continues with the optional columns, then with sums of the excess returns, then with sums of their squares.
# Each group has one sum for the periods before the first slice, and one for each slice.
_SUM_COUNT = SLICE_COUNT + 1
RETURN_SUM_COLUMNS = slice(-2 * _SUM_COUNT, -_SUM_COUNT)
SQUARE_SUM_COLUMNS = slice(-_SUM_COUNT, None)


class CellMetrics:
    """The `CellEvaluator` of `sweep`: summary metrics, and sums of the returns in excess of the benchmark's."""

    def __init__(self, options: MetricOptions, criterion: Criterion, metric_names: Iterable[str]) -> None:
        self.options, self.criterion = options, criterion
        requested_names = {*metric_names, criterion.name}.difference(BASIC_METRICS)
        self.optional_columns = tuple(name for name in (*METRICS, SCORE_COLUMN) if name in requested_names)
        self.breach_columns = (BREACH_PERIODS,) if BREACH_PERIODS in requested_names else ()
        self.columns = (*SUMMARY_COLUMNS, *self.optional_columns, *self.breach_columns)
        self.column_count = len(self.columns) + 2 * _SUM_COUNT
        self.baselines = BaselineCache(options)

    def create_row_writer(self, market: Market, config: TradingConfig) -> RowWriter:
        """Return the row writer for one scenario. It reuses a buffer, so it is not thread-safe."""
        baseline = self.baselines.get_baseline(market, config)
        benchmark_growth = baseline.reference_growth
        basic_formulas = [METRICS[name].compute for name in BASIC_METRICS]
        optional_formulas = [
            METRICS[name].compute if name in METRICS else self.criterion.compute_score for name in self.optional_columns
        ]
        # A leading zero keeps the segment before the first slice nonempty, as `reduceat` requires.
        segment_starts = np.append(0, 1 + compute_slice_starts(market.periods))
        buffer = np.zeros((2, 1 + market.periods + (market.periods < SLICE_COUNT)))
        excess_returns, squared_returns = buffer[:, 1 : 1 + market.periods]

        def write_row(result: Simulation, row: FloatArray) -> None:
            performance = baseline.measure_result(result)
            row[: RETURN_SUM_COLUMNS.start] = [
                *[compute_metric(performance) for compute_metric in basic_formulas],
                *[getattr(result, name) for name in _COUNT_COLUMNS],
                result.ruined,
                result.strategy.hindsight,
                *[compute_metric(performance) for compute_metric in optional_formulas],
                *[result.breach_periods for _ in self.breach_columns],
            ]
            np.subtract(result.outputs.growth, benchmark_growth, out=excess_returns)
            np.square(excess_returns, out=squared_returns)
            np.add.reduceat(buffer, segment_starts, axis=1, out=row[RETURN_SUM_COLUMNS.start :].reshape(2, -1))

        return write_row


def validate_metric_names(metrics: Any, *, has_benchmark: bool) -> list[str]:
    """Validate the keyword `metrics`: a name or a collection of names, in which "all" stands for every metric."""
    names = list(metrics) if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
    for name in names:
        if not isinstance(name, str) or name not in ("all", *METRICS, BREACH_PERIODS):
            raise make_unknown_name_error("name in `metrics`", name, ["all", *METRICS, BREACH_PERIODS])
        if name in RELATIVE_METRICS and not has_benchmark:
            raise ParameterError(f"{name} in `metrics` requires a `benchmark`")
    if "all" in names:
        names += [name for name in METRICS if has_benchmark or name not in RELATIVE_METRICS]
    return [name for name in names if name != "all"]


def get_column_name(name: str, label_columns: Collection[str]) -> str:
    """Return the column of the metric `name`. It has a prefix if a grid key, such as `beta` of `ons`, has its name."""
    return f"metric.{name}" if name in label_columns else name


def get_column_dtype(name: str) -> str:
    """Return the pandas dtype of the metric column `name`."""
    is_count = name in (*_COUNT_COLUMNS, BREACH_PERIODS)
    return "Int64" if is_count else "boolean" if name in _FLAG_COLUMNS else "float64"


def compute_excess_sharpe(rows: FloatArray, period_counts: Any) -> FloatArray:
    """Return the per-period Sharpe ratio of each row's returns in excess of the benchmark's."""
    return_sums, square_sums = rows[:, RETURN_SUM_COLUMNS].sum(axis=1), rows[:, SQUARE_SUM_COLUMNS].sum(axis=1)
    return compute_sharpe_from_sums(return_sums, square_sums, period_counts)
