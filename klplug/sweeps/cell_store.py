"""Storage of one sweep's cells in a checkpoint, keyed by digests of each cell's inputs."""

import hashlib
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from klplug.components.description import Describer
from klplug.market.return_series import ReturnSeries
from klplug.sweeps.batch import BatchResult
from klplug.sweeps.cell_metrics import CellMetrics
from klplug.sweeps.checkpoint import Checkpoint, StoredCell
from klplug.sweeps.grid import Plan
from klplug.utils.formatting import format_label

RESULTS_VERSION = 2
"""Increment this when a built-in strategy, the accounting or a metric gives different numbers."""


class CellStore:
    """The cells of `plan` in `checkpoint`."""

    def __init__(self, checkpoint: Checkpoint, plan: Plan, cell_metrics: CellMetrics) -> None:
        self._checkpoint, self._plan, self._cell_metrics = checkpoint, plan, cell_metrics
        self._describer = Describer()
        # The function `by` can change the values that it references, so it is described before it is called.
        self._metric_inputs = self._describe_metric_inputs()
        self._strategy_digests: dict[int, bytes | None] = {}
        self._used_keys: set[bytes] = set()
        # Cells arrive grouped by scenario.
        self._get_scenario_record = lru_cache(maxsize=64)(self._build_scenario_record)

    def iter_stored_results(self) -> Iterator[BatchResult]:
        """Yield a one-cell batch for each cell of the plan that the checkpoint holds."""
        if not self._checkpoint.count_cells():
            return
        for cell in range(self._plan.cell_count):
            if (key := self._compute_key(cell)) and (stored_cell := self._checkpoint.find_cell(key)):
                self._used_keys.add(key)
                warning = stored_cell.metadata["warning"]
                yield BatchResult(cell, stored_cell.metrics[None], {}, {cell: warning} if warning else {})

    def save_batch(self, batch: BatchResult) -> None:
        """Store the cells of `batch` that did not fail."""
        _, scenario_metadata = self._get_scenario_record(batch.first_cell // self._plan.configuration_count)
        stored_cells = []
        for cell, metrics in enumerate(batch.rows, batch.first_cell):
            if cell not in batch.errors and (key := self._compute_key(cell)):
                labels = {name: _to_json_scalar(value) for name, value in self._plan.get_cell_labels(cell).items()}
                metadata = {"labels": labels, "warning": batch.warnings.get(cell)} | scenario_metadata
                stored_cells.append(StoredCell(key, metadata, metrics))
                self._used_keys.add(key)
        self._checkpoint.save_cells(stored_cells)

    def count_foreign_rows(self) -> int:
        """Return the number of stored cells and format 1 batches that are not part of this sweep's table."""
        return self._checkpoint.count_cells() - len(self._used_keys) + self._checkpoint.count_format_1_batches()

    def _compute_key(self, cell: int) -> bytes | None:
        """Return None if the cell's strategy cannot be built; the executor then reports the error."""
        strategy_index = self._plan.get_strategy_index(cell)
        if strategy_index not in self._strategy_digests:
            try:
                strategy = self._plan.build_strategy(cell).resolve_components()
            except Exception:
                self._strategy_digests[strategy_index] = None
            else:
                # Only the text distinguishes a `fee` that follows the account's from an equal explicit value.
                self._strategy_digests[strategy_index] = _hash_json(
                    [self._describer.describe_value(strategy), str(strategy)]
                )
        scenario_digest, _ = self._get_scenario_record(cell // self._plan.configuration_count)
        strategy_digest = self._strategy_digests[strategy_index]
        return strategy_digest and scenario_digest + strategy_digest

    def _build_scenario_record(self, scenario_index: int) -> tuple[bytes, dict[str, Any]]:
        market, config = self._plan.get_scenario(scenario_index)
        metadata = {
            "periods": market.periods,
            "periods_per_year": self._cell_metrics.options.periods_per_year or market.periods_per_year,
            "metrics": " ".join(self._cell_metrics.columns),
        }
        terms = {name: self._describer.describe_value(value) for name, value in config.to_keywords().items()}
        return _hash_json([RESULTS_VERSION, market.digest, terms, self._metric_inputs, metadata]), metadata

    def _describe_metric_inputs(self) -> Any:
        """Describe the benchmark, and the risk-free rate and the function `by` if there is either."""
        (_, benchmark, rate), function = self._cell_metrics.options, self._cell_metrics.criterion.function
        source = benchmark.digest if isinstance(benchmark, ReturnSeries) else benchmark
        return self._describer.describe_value(source if rate is None and function is None else [source, rate, function])


def _hash_json(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()[:16]


def _to_json_scalar(value: Any) -> Any:
    return value if isinstance(value, int | float) else format_label(value)
