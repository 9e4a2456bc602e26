"""Execution of a plan's cells in batches, through joblib."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import joblib
import numpy as np

from klplug.errors import ParameterError
from klplug.strategies.base import Strategy
from klplug.sweeps.batch import Batch, BatchResult, CellEvaluator, Job, WorkerPool, format_cell_error
from klplug.sweeps.grid import Plan
from klplug.utils.progress import open_progress_bar
from klplug.utils.typing import BoolArray
from klplug.utils.validation import validate_parameter

type Progress = bool | Callable[[int], object]

# Long enough to amortize the dispatch overhead, and short enough that an interruption loses little work.
_TARGET_BATCH_SECONDS = 0.1
_MAX_BATCH_CELLS = 256
_MAX_BATCH_VALUES = 2**20


def _try_build_strategy(plan: Plan, cell: int) -> Strategy | str:
    """Return the strategy of `cell`, or the error message if it cannot be built."""
    try:
        return plan.build_strategy(cell).resolve_components()
    except Exception as error:
        return format_cell_error(error)


class _Batcher:
    """An iterable of batches of the pending cells, whose size adapts to the duration of the latest batch."""

    def __init__(self, plan: Plan, is_pending: BoolArray, column_count: int, worker_count: int) -> None:
        self._plan, self._is_pending, self._worker_count = plan, is_pending, worker_count
        self._max_batch_size = min(_MAX_BATCH_CELLS, _MAX_BATCH_VALUES // column_count + 1)
        self._batch_size = 1

    def update_batch_size(self, batch: BatchResult) -> None:
        success_count = len(batch.rows) - len(batch.errors)
        if success_count:
            target_size = _TARGET_BATCH_SECONDS * success_count / (batch.elapsed_seconds + 1e-9)
        else:
            target_size = 2 * self._batch_size
        self._batch_size = int(min(target_size, 4 * self._batch_size, self._max_batch_size)) or 1

    def __iter__(self) -> Iterator[Batch]:
        plan, remaining_count = self._plan, int(self._is_pending.sum())
        for scenario_index in range(plan.scenario_count):
            market_index = plan.get_scenario_indices(scenario_index)[0]
            config = plan.get_scenario(scenario_index).config
            for start, stop in self._find_pending_ranges(scenario_index):
                while start < stop:
                    # Smaller batches near the end balance the load between the workers.
                    balanced_size = (
                        remaining_count if self._worker_count == 1 else remaining_count // (2 * self._worker_count) + 1
                    )
                    # A batch has one template, since the next one can have a very different cost per cell.
                    remaining_grid_points = plan.grid_point_count - start % plan.grid_point_count
                    size = min(self._batch_size, stop - start, balanced_size, remaining_grid_points)
                    strategies = [_try_build_strategy(plan, cell) for cell in range(start, start + size)]
                    yield Batch(start, market_index, config, strategies)
                    start, remaining_count = start + size, remaining_count - size

    def _find_pending_ranges(self, scenario_index: int) -> list[list[int]]:
        """Return `[start, stop]` for each run of consecutive pending cells in the scenario."""
        first_cell = scenario_index * self._plan.configuration_count
        is_pending = self._is_pending[first_cell : first_cell + self._plan.configuration_count]
        boundaries = first_cell + np.flatnonzero(np.diff(is_pending, prepend=False, append=False))
        return boundaries.reshape(-1, 2).tolist()


def _count_threads(n_jobs: int) -> int:
    with joblib.parallel_config("threading"):  # the caller's backend would limit the count inside its own workers
        return int(joblib.effective_n_jobs(n_jobs))


def _open_progress_callback(progress: Progress, cell_count: int) -> AbstractContextManager[Callable[[int], object]]:
    if callable(progress):
        return nullcontext(progress)
    return open_progress_bar("Backtests", cell_count) if progress else nullcontext(lambda _: None)


@dataclass(frozen=True, kw_only=True)
class Executor:
    """A runner of cells on threads or on a Dask cluster. The fields are the keywords of `sweep`."""

    n_jobs: int = -1
    scheduler: Any = None
    progress: Progress = True

    def run_cells(
        self, plan: Plan, evaluator: CellEvaluator, is_pending: BoolArray, handle_batch: Callable[[BatchResult], None]
    ) -> None:
        """Run the pending cells, and call `handle_batch` in this thread with each batch in order of completion."""
        if validate_parameter("n_jobs", self.n_jobs, int) == 0:
            raise ParameterError("n_jobs must be a number of threads, or -1 for one per core, got 0")
        if not is_pending.any():
            return
        job, pending_count = Job(list(plan.markets.values()), evaluator), int(is_pending.sum())
        completed_count = plan.cell_count - pending_count
        with (
            self._open_pool(job, pending_count) as pool,
            _open_progress_callback(self.progress, plan.cell_count) as report_progress,
        ):
            batcher = _Batcher(plan, is_pending.copy(), evaluator.column_count, pool.worker_count)
            parallel = pool.create_parallel(return_as="generator_unordered", batch_size=1)
            batch_results = parallel(joblib.delayed(pool.run_batch)(batch) for batch in batcher)
            try:
                for batch_result in batch_results:
                    batcher.update_batch_size(batch_result)
                    handle_batch(batch_result)
                    completed_count += len(batch_result.rows)
                    report_progress(completed_count)
            except BaseException as error:
                job.is_canceled = True
                batch_results.throw(error)  # `close` would make joblib warn about the unused results

    def _open_pool(self, job: Job, pending_count: int) -> AbstractContextManager[WorkerPool]:
        if self.scheduler is None:
            thread_count = min(_count_threads(int(self.n_jobs)), pending_count)
            create_parallel = partial(joblib.Parallel, thread_count, backend="threading")
            return nullcontext(WorkerPool(create_parallel, job.run_batch, thread_count))
        if find_spec("distributed") is None:
            raise ParameterError('`scheduler` requires Dask; install the cluster extra: pip install ".[cluster]"')
        from klplug.sweeps.dask_backend import open_cluster_pool

        return open_cluster_pool(self.scheduler, job)
