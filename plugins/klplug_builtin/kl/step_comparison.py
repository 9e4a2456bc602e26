"""A learner that follows the lemma solver, and also records the exact solver's step from each of its beliefs.

It wraps the strategy's own update kernel, which it runs on a copy of the belief and then on the belief itself. So it
supports every option of `KLSimplex`, and a backtest contains none of its code.
"""

import math
from dataclasses import replace

import numpy as np

from klplug import Recipe
from klplug.kernels import ADVANCE, DEGENERATE, Block, FloatArray, IntArray, State, call_advance, is_finite, kernel
from klplug_builtin.kl.layout import (
    DIRECTED_UPDATE,
    H_VALUE,
    PHI,
    SOLVE,
    SOLVER,
    SolverResult,
    call_solver,
    evaluate_curve,
)
from klplug_builtin.kl.lemma_solvers import compute_margin
from klplug_builtin.kl.strategies import KLSimplex

STEP_FIELDS = ("outcome", "step", "gain", "divergence", "slack")
"""The values that are recorded for each solver."""
_FIELD_COUNT = len(STEP_FIELDS)
RECORD_LENGTH = 2 * _FIELD_COUNT + 1
"""The length of a period's record: the lemma solver's fields, the exact solver's, and the distance of their weights."""

# Indices into `state.functions`. The wrapped recipe's functions keep theirs, because its `admit` kernel calls them.
_WRAPPED_COUNT = DIRECTED_UPDATE + 1
_UPDATE, _RECORDER, _LEMMA_SOLVER, _EXACT_SOLVER, _RECORDS_OFFSET = range(_WRAPPED_COUNT, _WRAPPED_COUNT + 5)


def build_comparison_recipe(strategy: KLSimplex, asset_count: int, period_count: int) -> Recipe:
    """Return a recipe whose `state.numbers` ends with a record for each of `period_count` periods."""
    lemma, exact = (
        strategy.inherit_limits(strategy.with_parameters(solver=solver)).build_recipe(asset_count)
        for solver in ("lemma", "exact")
    )
    extra_entries = [lemma.convention.get_address(lemma.update), SOLVE.get_address(_solve_and_record)]
    extra_entries += lemma.functions[SOLVER], exact.functions[SOLVER], lemma.numbers
    return replace(
        lemma,
        update=_compare_steps,
        convention=ADVANCE,
        block=1,
        parameters=exact.parameters,  # those of the lemma solver, followed by the convex region
        functions=[*lemma.functions, *[0] * (_WRAPPED_COUNT - len(lemma.functions)), *extra_entries],
        numbers=lemma.numbers + period_count * RECORD_LENGTH,
    )


@kernel(strict=True, allocates=True)
def _solve_and_record(functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float) -> SolverResult:
    """Call the solver whose address precedes the last `_FIELD_COUNT` entries of `functions`, and fill those entries."""
    result: SolverResult = call_solver(functions[-_FIELD_COUNT - 1], (functions, parameters, m, v, spread))
    tau, gain, _ = result
    try:
        new_margin = compute_margin(functions, parameters, m + tau * spread)
        new_value = evaluate_curve(functions, parameters, H_VALUE, new_margin) if is_finite(new_margin) else math.nan
    except Exception:  # a curve can mark the end of its domain with any exception
        new_value = math.nan
    fields = functions[-_FIELD_COUNT:].view(np.float64)
    fields[1], fields[2] = tau * spread, gain
    fields[3] = (tau * tau * spread + math.log1p(gain * v) - gain * v / (1 + gain * v)) / 2
    fields[4] = new_value - parameters[PHI] * math.sqrt(v / (1 + gain * v))
    return result


@kernel(allocates=True, inline=False)
def _run_update(state: State, block: Block, solver_index: int, fields: FloatArray) -> None:
    """Run the wrapped update with the solver at `solver_index`, and write the values of `STEP_FIELDS` to `fields`."""
    # A solver can write only to `functions`, so the fields are returned at its end.
    functions = np.zeros(_WRAPPED_COUNT + 1 + _FIELD_COUNT, np.int64)
    for i in range(_WRAPPED_COUNT):
        functions[i] = state.functions[i]
    functions[SOLVER], functions[_WRAPPED_COUNT] = state.functions[_RECORDER], state.functions[solver_index]
    recorded_fields = functions[-_FIELD_COUNT:].view(np.float64)
    recorded_fields[4] = math.nan  # no solver is called if all relatives are equal, or the direction is 0
    wrapped_state = State(
        state.weights,
        state.parameters,
        state.numbers,
        state.vectors,
        state.matrix,
        state.scratch,
        functions,
        state.columns,
        state.limits,
    )
    call_advance(state.functions[_UPDATE], (wrapped_state, block))
    if len(block.outcomes):
        for i in range(_FIELD_COUNT):
            fields[i] = recorded_fields[i] if block.outcomes[0] < DEGENERATE else math.nan
        fields[0] = block.outcomes[0]


@kernel(allocates=True)
def _compare_steps(state: State, block: Block) -> None:
    """Process a block of at most one period."""
    records_offset = state.functions[_RECORDS_OFFSET]
    record = state.numbers[records_offset + block.start * RECORD_LENGTH :]
    weights, numbers = state.weights.copy(), state.numbers[:records_offset].copy()
    vectors, matrix = state.vectors.copy(), state.matrix.copy()
    state_copy = State(
        weights, state.parameters, numbers, vectors, matrix, state.scratch, state.functions, state.columns, state.limits
    )
    _run_update(state_copy, block, _EXACT_SOLVER, record[_FIELD_COUNT:])
    _run_update(state, block, _LEMMA_SOLVER, record)
    if len(block.outcomes):
        distance = 0.0
        for i in range(len(weights)):
            distance += abs(weights[i] - state.weights[i]) / 2
        record[RECORD_LENGTH - 1] = distance if record[_FIELD_COUNT] < DEGENERATE else math.nan
