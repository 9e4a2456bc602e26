"""The runs that a plot, a table or a report compares: results, and their benchmark."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from klplug.simulation.baseline import Baseline
from klplug.simulation.benchmark import BenchmarkRun
from klplug.simulation.result import Simulation
from klplug.utils.formatting import deduplicate_labels
from klplug.utils.typing import FloatArray


class ComparedRun(NamedTuple):
    """A result or a benchmark, on the periods of the results' market."""

    label: str
    growth: FloatArray
    simulation: Simulation | None
    """None for a benchmark that is a series of returns."""
    is_benchmark: bool

    @property
    def period_count(self) -> int:
        """The number of periods up to and including any period of ruin."""
        return len(self.growth) if self.growth.all() else int(self.growth.argmin()) + 1

    @property
    def log_wealth(self) -> FloatArray:
        """The log wealth at the end of each period, which is -inf from the period of ruin on."""
        with np.errstate(divide="ignore"):
            return np.log(self.growth).cumsum()


def list_runs(results: Sequence[Simulation], benchmark: BenchmarkRun | None = None) -> list[ComparedRun]:
    """Return `results` with unique labels, followed by `benchmark` unless it is among them."""
    runs = []
    for result in results:
        label, growth = result.label, result.outputs.growth
        is_benchmark = benchmark is not None and label == benchmark.label and np.array_equal(growth, benchmark.growth)
        runs.append(ComparedRun(label, growth, result, is_benchmark))
    if benchmark and not any(run.is_benchmark for run in runs):
        suffix = " (benchmark)" * any(run.label == benchmark.label for run in runs)
        runs.append(ComparedRun(benchmark.label + suffix, benchmark.growth, benchmark.simulation, is_benchmark=True))
    labels = deduplicate_labels(run.label for run in runs)
    return [run._replace(label=label) for run, label in zip(runs, labels, strict=True)]


def summarize_run(run: ComparedRun, baseline: Baseline) -> dict[str, Any]:
    """Return the metrics of `run`. The turnover of a series of returns is unknown, and is NaN."""
    if run.simulation:
        return baseline.summarize_result(run.simulation)
    return baseline.measure_periods(run.growth, np.full(len(run.growth), np.nan), 0, run.period_count).summary()
