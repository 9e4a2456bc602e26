"""Timing functions and the measurement record that all benchmarks share."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

CVXPORTFOLIO_PYTHON = os.environ.get(
    "CVXPORTFOLIO_PYTHON", Path(__file__).parent.parent / ".venv/cvxportfolio/bin/python"
)


@dataclass(frozen=True)
class Measurement:
    """One row of the report: a measured value and its optional bounds."""

    label: str
    value: float
    _: KW_ONLY
    max_value: float | None = None
    min_value: float | None = None

    @property
    def target(self) -> str:
        return f"≤ {self.max_value:g}" if self.max_value else f"≥ {self.min_value:g}" if self.min_value else ""

    @property
    def is_target_missed(self) -> bool:
        return not (self.min_value or 0) <= self.value <= (self.max_value or math.inf)


def time_call(function: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the duration of `function()` in seconds, by default on the wall clock."""
    start_time = clock()
    function()
    return clock() - start_time


def measure_min_times(
    *functions: Callable[[], object], round_count: int = 7, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Return each function's minimum duration. The calls are interleaved, so background load affects all equally."""
    rounds = [[time_call(function, clock) for function in functions] for _ in range(round_count)]
    return [min(durations) for durations in zip(*rounds, strict=True)]
