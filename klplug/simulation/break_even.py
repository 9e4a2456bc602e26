"""Final wealth as a function of the fee, and the break-even fee."""

import math
from dataclasses import replace
from functools import cache

from klplug import strategies
from klplug.engine.config import DEFAULT_BENCHMARK
from klplug.simulation.benchmark import build_benchmark_config
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import check_reproduced, simulate_strategy
from klplug.strategies.base import Strategy

_MAX_FEE = 0.99
_MIN_LOG_WEALTH = -1e300  # replaces the -inf of a ruined run, so that differences are finite
_LOG_WEALTH_TOLERANCE = 1e-10


def compute_log_wealth_at_fee(result: Simulation, fee: float, strategy: Strategy | str | None = None) -> float:
    """Return the final log wealth of `strategy` (default: that of `result`) with `fee` on all assets.

    The market and the other terms are those of `result`, or of its benchmark if `strategy` is given. No warnings are
    emitted.
    """
    config = result.config if strategy is None else build_benchmark_config(result.config)
    strategy = result.strategy if strategy is None else strategies.strategy(strategy)
    return simulate_strategy(strategy, result.market, replace(config, fee=fee)).final_log_wealth


def find_break_even_fee(result: Simulation, benchmark: Strategy | str = DEFAULT_BENCHMARK) -> float:
    """Return the fee in [0, `_MAX_FEE`] at which the excess log wealth over `benchmark` is zero, or infinity."""
    from scipy.optimize import brentq

    check_reproduced(result.final_log_wealth, simulate_strategy(result.strategy, result.market, result.config))

    @cache
    def compute_excess_log_wealth(fee: float) -> float:
        log_wealth = max(compute_log_wealth_at_fee(result, fee), _MIN_LOG_WEALTH)
        return log_wealth - max(compute_log_wealth_at_fee(result, fee, benchmark), _MIN_LOG_WEALTH)

    if compute_excess_log_wealth(0.0) <= _LOG_WEALTH_TOLERANCE:
        return 0.0
    # Log wealth decreases by about fee * total turnover, which gives the initial bracket.
    total_turnover = max(float(result.outputs.turnover.sum()), 1.0)
    lower_fee, upper_fee = 0.0, min(1.25 * compute_excess_log_wealth(0.0) / total_turnover, _MAX_FEE)
    while compute_excess_log_wealth(upper_fee) > 0:
        if upper_fee == _MAX_FEE:
            return math.inf
        lower_fee, upper_fee = upper_fee, min(2 * upper_fee, _MAX_FEE)
    return float(brentq(compute_excess_log_wealth, lower_fee, upper_fee, xtol=1e-15, rtol=1e-10, maxiter=500))
