"""The compiled main loop, which advances the pipeline and then the account, one block of periods at a time."""

from functools import cache
from typing import Any

from numba import types

from klplug.compiler.clock import read_monotonic_nanoseconds
from klplug.compiler.intrinsics import as_read_only, view_array
from klplug.compiler.jit import compile_lazily, kernel
from klplug.engine.accounting import ACCOUNT, PERIOD_OUTPUTS, TARGET_ROW, Account, PeriodOutputs, update_account
from klplug.engine.pipeline import PIPELINE, Pipeline, count_outcomes, run_stages
from klplug.engine.resizing import resize_states
from klplug.engine.universe import UNIVERSE, Universe, gather_relatives, scan_gaps
from klplug.kernels.interface import INFEASIBLE
from klplug.kernels.signatures import INDICES, INPUT_INDICES, INPUT_MATRIX, VECTOR
from klplug.kernels.vectors import copy_vector, fill_vector
from klplug.utils.typing import FloatArray, IntArray

# Indices into `Engine.counters`. State files depend on their order.
PERIOD, ASSET_COUNT, FAILED_STAGE = range(3)
RUINED = -1
"""The status that the loop returns after ruin."""


@kernel
def _scatter_weights(target: FloatArray, columns: IntArray, next_weights: FloatArray) -> None:
    fill_vector(next_weights, 0.0)
    for i in range(len(columns)):
        next_weights[columns[i]] = target[i]


@kernel
def _run_loop(
    pipeline: Pipeline,
    universe: Universe,
    account: Account,
    counters: IntArray,
    next_weights: FloatArray,
    outputs: PeriodOutputs,
    stop: int,
    deadline: int,
    first_period: int,
    market_relatives: FloatArray,
    listed_at: IntArray,
    is_complete: bool,
    tables: FloatArray,
) -> int:
    """Run until period `stop`; row 0 of `market_relatives` is period `first_period`.

    It returns early after the first block that ends past `deadline`, in nanoseconds of the monotonic clock.
    Returns 0, `RUINED`, `INFEASIBLE`, or the outcome that stopped stage `counters[FAILED_STAGE]`.
    """
    column_count, block_size = len(next_weights), len(universe.has_paused_asset)
    has_universe_changed = True
    while True:
        if has_universe_changed:
            counters[ASSET_COUNT] = resize_states(universe, pipeline, counters[ASSET_COUNT])
            has_universe_changed = False
            if counters[ASSET_COUNT] < 0:
                return INFEASIBLE
        start, n = counters[PERIOD], counters[ASSET_COUNT]
        columns, first_row = view_array(universe.columns, 0, (n,)), start - first_period
        # Blocks end on multiples of `block_size`, so that rounding does not depend on the size of a chunk.
        period_count = min(stop - start, block_size - start % block_size)
        relatives = active_relatives = view_array(
            market_relatives, first_row * column_count, (period_count, column_count)
        )
        if not is_complete:
            period_count, has_universe_changed, has_gaps = scan_gaps(universe, n, relatives, listed_at, start)
            if has_gaps or n < column_count:
                gather_relatives(
                    relatives, columns, has_gaps, view_array(universe.active_relatives, 0, (period_count, n))
                )
                active_relatives = as_read_only(view_array(universe.active_relatives, 0, (period_count, n)))

        targets = view_array(pipeline.outputs, 0, (period_count + 1, n))
        if first_row + period_count < len(outputs.weights):
            # Writing targets directly into `outputs.weights` overlaps the memory latency with the learner's work. They
            # are aligned to the end of the block's rows, so each is read before a wider output row overwrites it.
            offset = first_row * column_count + (period_count + 1) * (column_count - n)
            targets = view_array(outputs.weights, offset, (period_count + 1, n))
        valid_row_count, failure, counters[FAILED_STAGE] = run_stages(
            pipeline, columns, start, active_relatives, targets, tables, first_row
        )
        valid_period_count = min(valid_row_count, period_count)
        relatives = view_array(relatives, 0, (valid_period_count, column_count))
        completed_count = update_account(account, universe, columns, targets, relatives, start, outputs, first_row)
        if outputs.trace.size:
            for t in range(valid_period_count):
                for flag in range(outputs.trace.shape[1]):
                    outputs.trace[first_row + t, flag] = pipeline.trace[t, flag] != 0
        counters[PERIOD] += completed_count
        if failure and completed_count == valid_period_count:
            return failure
        count_outcomes(pipeline, completed_count)
        if completed_count < valid_period_count or counters[PERIOD] == stop:
            _scatter_weights(targets[completed_count], columns, next_weights)
        if completed_count < valid_period_count:
            if len(outputs.weights):
                copy_vector(account.buffers[TARGET_ROW], outputs.weights[first_row + completed_count])
            return RUINED
        # If the universe changed in the last period, an extra empty block updates `next_weights`.
        if counters[PERIOD] == stop and not has_universe_changed:
            return 0
        if counters[PERIOD] < stop and read_monotonic_nanoseconds() > deadline:
            return 0


_MARKET_SLICE_TYPES = types.int64, INPUT_MATRIX, INPUT_INDICES, types.boolean, INPUT_MATRIX
get_compiled_loop = compile_lazily(
    _run_loop,
    types.int64(
        PIPELINE, UNIVERSE, ACCOUNT, INDICES, VECTOR, PERIOD_OUTPUTS, types.int64, types.int64, *_MARKET_SLICE_TYPES
    ),
)


@cache
def get_unchecked_loop() -> Any:
    """Return the compiled loop without Numba's dispatch on argument types, which is half the time of a live update."""
    compiled_loop: Any = get_compiled_loop()
    return compiled_loop.get_overload(compiled_loop.signatures[0])
