"""The conditional value at risk, and the duration of drawdowns."""

import numpy as np
from numba import types

from klplug.compiler.jit import compile_lazily, kernel
from klplug.kernels.signatures import INPUT_VECTOR
from klplug.utils.typing import FloatArray

_PERIODS_PER_TAIL_PERIOD = 20
_PEAK_TOLERANCE = 1e-12  # a wealth that returns exactly to its peak can be below it by rounding error


def compute_cvar(growth: FloatArray) -> float:
    """Return the mean loss in the worst 5% of the periods, whose number is rounded up."""
    last_index = (len(growth) - 1) // _PERIODS_PER_TAIL_PERIOD
    return float((1 - np.partition(growth, last_index)[: last_index + 1]).sum()) / (last_index + 1)


@kernel(strict=True)
def _count_longest_drawdown(growth: FloatArray) -> int:
    peak_ratio, duration, max_duration = 1.0, 0, 0
    for t in range(len(growth)):
        peak_ratio, duration = peak_ratio * growth[t], duration + 1
        if peak_ratio >= 1 - _PEAK_TOLERANCE:
            peak_ratio, duration = 1.0, 0
        max_duration = max(max_duration, duration)
    return max_duration


_get_duration_kernel = compile_lazily(_count_longest_drawdown, types.int64(INPUT_VECTOR))


def compute_max_drawdown_duration(growth: FloatArray) -> int:
    """Return the largest number of consecutive periods that end below an earlier peak of wealth."""
    return int(_get_duration_kernel()(growth))
