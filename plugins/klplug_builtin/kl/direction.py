"""A direction y that changes by period.

The recipe holds the parameters of both directions. Its kernel runs the ordinary update over each run of periods with
one direction, so a constant direction executes none of this code.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from klplug import DatedTable, ParameterError, Recipe
from klplug.kernels import ADVANCE, DEGENERATE, IDLE, Block, State, call_advance, copy_vector, kernel, view_array
from klplug_builtin.kl.layout import DIRECTED_UPDATE


def convert_direction(value: Any) -> int | DatedTable | None:
    """Validate the parameter `direction` of `KLSimplex`."""
    if value is None:
        return None
    if np.isscalar(value) and not (isinstance(value, str) and "." in value):
        if isinstance(value, bool) or value not in (-1, 1):
            raise ParameterError(f"kl's direction should be -1 or 1, a dated series or a file, got {value!r}")
        return 1 if value == 1 else -1
    table = DatedTable.convert("direction", value, is_series=True)
    if len(invalid_values := table.values[~np.isin(np.nan_to_num(table.values), (-1, 0, 1))]):
        raise ParameterError(f"kl's direction must hold -1, 1, or 0 for no update, got {invalid_values[0]:g}")
    return table


def combine_directions(negative: Recipe, positive: Recipe, directions: DatedTable) -> Recipe:
    """Return a recipe that follows `negative` or `positive`, which differ only in their parameters."""
    functions = [*negative.functions, 0][:DIRECTED_UPDATE]
    return replace(
        negative,
        update=_advance_by_direction,
        convention=ADVANCE,
        parameters=[*negative.parameters, *positive.parameters],
        functions=[*functions, negative.convention.get_address(negative.update)],
        table=directions,
    )


@kernel
def _advance_run(state: State, block: Block, start: int, end: int, is_positive: bool) -> None:
    """Run the wrapped update over periods [start, end) of `block`."""
    n, parameter_count, period_count = len(state.weights), len(state.parameters) // 2, end - start
    parameters = view_array(state.parameters, is_positive * parameter_count, (parameter_count,))
    run_state = State(
        state.weights,
        parameters,
        state.numbers,
        state.vectors,
        state.matrix,
        state.scratch,
        state.functions,
        state.columns,
        state.limits,
    )
    run = Block(
        block.start + start,
        view_array(block.relatives, start * n, (period_count, n)),
        view_array(block.inputs, start * n, (len(block.inputs), period_count + 1, n)),  # at most one input
        view_array(block.outputs, start * n, (period_count + 1, n)),
        view_array(block.outcomes, start, (period_count,)),
        block.trace,
        block.table,
    )
    call_advance(state.functions[DIRECTED_UPDATE], (run_state, run))


@kernel
def _advance_by_direction(state: State, block: Block) -> None:
    copy_vector(state.weights, block.outputs[0])
    start = 0
    while start < len(block.relatives):
        direction, end = block.table[start + 1, 0], start + 1
        if abs(direction) == 1:
            while end < len(block.relatives) and block.table[end + 1, 0] == direction:
                end += 1
            _advance_run(state, block, start, end, direction > 0)
        else:
            block.outcomes[start] = IDLE
            copy_vector(state.weights, block.outputs[end])
        for t in range(start, end):
            if block.outcomes[t] >= DEGENERATE:
                return
        start = end
