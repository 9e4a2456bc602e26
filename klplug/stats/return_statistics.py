"""The statistics of a run's returns from which the metrics are computed."""

import math
from typing import NamedTuple

from numba import types

from klplug.compiler.jit import compile_lazily, kernel
from klplug.kernels.scalars import subtract_strict
from klplug.kernels.signatures import INPUT_VECTOR
from klplug.kernels.vectors import sum_vector
from klplug.utils.typing import FloatArray


class ReturnStatistics(NamedTuple):
    """Statistics of one run. The mean and the deviations are of the simple returns, and are not annualized."""

    log_wealth: float
    max_drawdown: float
    standard_deviation: float
    mean_excess_return: float
    """Like the next two fields, in excess of the risk-free return."""
    excess_deviation: float
    downside_deviation: float
    mean_turnover: float


@kernel(strict=True)
def _compute_log_wealth_and_drawdown(growth: FloatArray) -> tuple[float, float]:
    """Return the log wealth and the maximum drawdown.

    For speed, a logarithm is taken only when the running product leaves [1e-30, 1e30).
    """
    log_wealth, product, peak, min_peak_ratio = 0.0, 1.0, 1.0, 1.0
    for t in range(len(growth)):
        product *= growth[t]
        peak = max(peak, product)
        if not max(min_peak_ratio * peak, 1e-30) <= product < 1e30:
            min_peak_ratio = min(min_peak_ratio, product / peak)
            if not 1e-30 <= product < 1e30:
                log_wealth, peak, product = log_wealth + math.log(product), min(peak / product, 1e200), 1.0
    return log_wealth + math.log(product), 1 - min_peak_ratio


@kernel
def _compute_moments(growth: FloatArray, base: float) -> tuple[float, float, float]:
    """Return the mean, standard deviation and downside deviation of `growth - base`, in two passes for accuracy."""
    period_count = len(growth)
    mean = squared_deviation_sum = squared_loss_sum = 0.0
    for t in range(period_count):
        mean += subtract_strict(growth[t], base)
    mean /= period_count
    for t in range(period_count):
        simple_return = subtract_strict(growth[t], base)
        squared_deviation_sum += subtract_strict(simple_return, mean) ** 2
        squared_loss_sum += simple_return * simple_return if simple_return < 0 else 0.0
    standard_deviation = math.sqrt(squared_deviation_sum / (period_count - 1)) if period_count > 1 else math.nan
    return mean, standard_deviation, math.sqrt(squared_loss_sum / period_count)


@kernel
def _compute_statistics_tuple(
    growth: FloatArray, turnover: FloatArray, excess_returns: FloatArray
) -> tuple[float, ...]:
    """Return the fields of `ReturnStatistics`. `excess_returns` is empty if the risk-free return is zero."""
    log_wealth, max_drawdown = _compute_log_wealth_and_drawdown(growth)
    moments = _compute_moments(growth, 1.0)
    mean, deviation, downside = _compute_moments(excess_returns, 0.0) if len(excess_returns) else moments
    return log_wealth, max_drawdown, moments[1], mean, deviation, downside, sum_vector(turnover) / len(growth)


_get_statistics_kernel = compile_lazily(
    _compute_statistics_tuple, types.UniTuple(types.float64, 7)(INPUT_VECTOR, INPUT_VECTOR, INPUT_VECTOR)
)


def compute_statistics(
    growth: FloatArray, turnover: FloatArray, risk_free_growth: FloatArray | None = None
) -> ReturnStatistics:
    """Return the statistics of a run with these per-period growth factors and turnovers."""
    excess_returns = growth[:0] if risk_free_growth is None else growth - risk_free_growth
    return ReturnStatistics(*_get_statistics_kernel()(growth, turnover, excess_returns))
