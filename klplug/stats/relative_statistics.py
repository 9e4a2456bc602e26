"""The statistics of a run's returns relative to a benchmark's."""

import math
from typing import NamedTuple

from klplug.stats.sharpe import RISK_TOLERANCE
from klplug.utils.typing import FloatArray


class RelativeStatistics(NamedTuple):
    """Per-period statistics. An active return is the run's return minus the benchmark's."""

    alpha: float
    beta: float
    mean_active_return: float
    active_deviation: float


def compute_relative_statistics(
    growth: FloatArray, benchmark_growth: FloatArray, risk_free_growth: FloatArray | None
) -> RelativeStatistics:
    """Regress the excess returns on the benchmark's. `alpha` and `beta` are NaN if the latter are constant."""
    active_returns = growth - benchmark_growth
    mean_active_return = float(active_returns.mean())
    if (degrees_of_freedom := len(growth) - 1) == 0:
        return RelativeStatistics(math.nan, math.nan, mean_active_return, math.nan)
    benchmark_returns = benchmark_growth - (1.0 if risk_free_growth is None else risk_free_growth)
    mean_benchmark_return = float(benchmark_returns.mean())
    active_returns -= mean_active_return
    benchmark_returns -= mean_benchmark_return
    square_sum = float((benchmark_returns**2).sum())
    has_risk = square_sum > RISK_TOLERANCE**2 * degrees_of_freedom
    # The slope of the active returns is beta - 1, which is exactly 0 for the benchmark itself.
    slope = float((active_returns * benchmark_returns).sum()) / square_sum if has_risk else math.nan
    active_deviation = math.sqrt((active_returns**2).sum() / degrees_of_freedom)
    alpha = mean_active_return - slope * mean_benchmark_return
    return RelativeStatistics(alpha, 1 + slope, mean_active_return, active_deviation)
