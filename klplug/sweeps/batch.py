"""A batch of sweep cells, and the job that runs it on a worker."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from klplug.engine.config import TradingConfig
from klplug.errors import KlplugError, describe_failure
from klplug.market.market import Market
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import simulate_strategy
from klplug.strategies.base import Strategy
from klplug.utils.typing import FloatArray

type RowWriter = Callable[[Simulation, FloatArray], None]


class CellEvaluator(Protocol):
    """A reduction of each cell's simulation to a fixed-length row of numbers."""

    @property
    def column_count(self) -> int:
        """The length of a row."""

    def create_row_writer(self, market: Market, config: TradingConfig) -> RowWriter:
        """Return a function that writes the row of a simulation on `market` under `config`."""


class Batch(NamedTuple):
    """Consecutive cells of one scenario."""

    first_cell: int
    market_index: int
    config: TradingConfig
    strategies: list[Strategy | str]
    """Each cell's strategy, or the error message if it could not be built."""


class BatchResult(NamedTuple):
    """The rows of a batch, with its error and warning messages by cell index."""

    first_cell: int
    rows: FloatArray
    """The row of a failed cell is NaN."""
    errors: dict[int, str]
    warnings: dict[int, str]
    elapsed_seconds: float = 0.0


class Job:
    """The data that all batches share. It is sent once to each worker of a cluster."""

    def __init__(self, markets: list[Market], evaluator: CellEvaluator) -> None:
        self.markets, self.evaluator = markets, evaluator
        self.is_canceled = False

    def run_batch(self, batch: Batch) -> BatchResult:
        """Simulate and evaluate each cell of `batch`. A failure of either is recorded in `errors`."""
        start_time, market = time.perf_counter(), self.markets[batch.market_index]
        write_row = self.evaluator.create_row_writer(market, batch.config)
        rows = np.full((len(batch.strategies), self.evaluator.column_count), np.nan)
        errors, warnings = {}, {}
        for cell, (strategy, row) in enumerate(zip(batch.strategies, rows, strict=True), batch.first_cell):
            if self.is_canceled:
                break
            if isinstance(strategy, str):
                errors[cell] = strategy
                continue
            try:
                result = simulate_strategy(strategy, market, batch.config, progress=self._check_cancellation)
                write_row(result, row)
            except Exception as error:
                errors[cell], row[:] = format_cell_error(error), np.nan
                continue
            if result.strategy_warnings:
                warnings[cell] = "; ".join(result.strategy_warnings)
        return BatchResult(batch.first_cell, rows, errors, warnings, time.perf_counter() - start_time)

    def _check_cancellation(self, _: int) -> None:
        """Poll `is_canceled`, because only the main thread receives `KeyboardInterrupt`."""
        if self.is_canceled:
            raise InterruptedError


class WorkerPool(NamedTuple):
    """The threads or cluster workers that run the batches of one job."""

    create_parallel: Callable[..., Any]
    """A factory of `joblib.Parallel`, with the backend and the number of workers bound."""
    run_batch: Callable[[Batch], BatchResult]
    worker_count: int


def format_cell_error(error: Exception) -> str:
    """Return the message for the `error` column of a sweep's table."""
    return str(error) if isinstance(error, KlplugError) else describe_failure(error)
