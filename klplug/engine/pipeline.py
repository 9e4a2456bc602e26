"""A tree of learners, flattened into arrays. Stage 0 is the strategy; the inputs of a stage come after it."""

from typing import Annotated, NamedTuple

from klplug.compiler.intrinsics import as_read_only, view_array
from klplug.compiler.jit import kernel
from klplug.kernels.accounts import step_account
from klplug.kernels.conventions import call_advance
from klplug.kernels.interface import DEGENERATE, IDLE, NOT_A_PORTFOLIO, NOT_FINITE, Block, State
from klplug.kernels.scalars import is_finite
from klplug.kernels.signatures import INDEX_MATRIX, INDICES, MATRIX, VECTOR, derive_tuple_type
from klplug.kernels.vectors import fill_vector, sum_vector
from klplug.utils.typing import FloatArray, IntArray

# Column indices into `Pipeline.layout`. Each array of a stage ends in `storage` at the offset of the next.
PARAMETERS_OFFSET, NUMBERS_OFFSET, WEIGHTS_OFFSET, VECTORS_OFFSET, MATRIX_OFFSET, SCRATCH_OFFSET = range(6)
VECTOR_ROW_COUNT, SCRATCH_ROW_COUNT, FUNCTIONS_OFFSET, ADVANCE_ADDRESS, ADMIT_ADDRESS = range(7, 12)
FIRST_INPUT, INPUT_COUNT, IS_PORTFOLIO, IS_TRIANGULAR, TABLE_OFFSET, TABLE_WIDTH, LIMITS_ADDRESS = range(12, 19)
# Values of `Pipeline.stage_status`. State files depend on their order.
STATUS_OK, STATUS_RUINED, STATUS_STOPPED = range(3)


class Pipeline(NamedTuple):
    """The state and the buffers of all stages."""

    layout: Annotated[IntArray, INDEX_MATRIX]
    """A row of offsets, addresses and flags for each stage."""
    storage: Annotated[FloatArray, VECTOR]
    """The buffer behind the float arrays of every stage's `State`."""
    functions: Annotated[IntArray, INDICES]
    outputs: Annotated[FloatArray, VECTOR]
    """The buffer behind every stage's `Block.outputs`."""
    outcomes: Annotated[IntArray, INDEX_MATRIX]
    """Shape (stage_count, block_size)."""
    trace: Annotated[FloatArray, MATRIX]
    outcome_counts: Annotated[IntArray, INDEX_MATRIX]
    """The number of periods with each non-fatal outcome, in a row for each stage."""
    stage_status: Annotated[IntArray, INDICES]
    """`STATUS_RUINED` once an input stage's own weights cause ruin, and `STATUS_STOPPED` if it fails after that."""
    holdings: Annotated[FloatArray, VECTOR]
    """A scratch buffer with one value for each asset."""


PIPELINE = derive_tuple_type(Pipeline)


@kernel
def get_stage_state(pipeline: Pipeline, stage: int, columns: IntArray) -> State:
    """Return the `State` of `stage` over the active `columns`, as views of the pipeline's arrays."""
    layout, storage, n = pipeline.layout[stage], pipeline.storage, len(columns)
    matrix_size = n if layout[SCRATCH_OFFSET] > layout[MATRIX_OFFSET] else 0
    return State(
        view_array(storage, layout[WEIGHTS_OFFSET], (n,)),
        as_read_only(
            view_array(storage, layout[PARAMETERS_OFFSET], (layout[NUMBERS_OFFSET] - layout[PARAMETERS_OFFSET],))
        ),
        view_array(storage, layout[NUMBERS_OFFSET], (layout[WEIGHTS_OFFSET] - layout[NUMBERS_OFFSET],)),
        view_array(storage, layout[VECTORS_OFFSET], (layout[VECTOR_ROW_COUNT], n)),
        view_array(storage, layout[MATRIX_OFFSET], (matrix_size, matrix_size)),
        view_array(storage, layout[SCRATCH_OFFSET], (layout[SCRATCH_ROW_COUNT], n)),
        view_array(pipeline.functions, layout[FUNCTIONS_OFFSET], (len(pipeline.functions) - layout[FUNCTIONS_OFFSET],)),
        as_read_only(columns),
        layout[LIMITS_ADDRESS],
    )


@kernel(inline=False)
def _find_first_failure(outputs: FloatArray, outcomes: IntArray, is_portfolio: bool) -> tuple[int, int]:
    """Return the number of leading valid rows in `outputs`, and the fatal outcome that follows them or 0."""
    row_count, n = len(outcomes) + 1, outputs.shape[1]
    failure = 0
    for t in range(len(outcomes)):
        if outcomes[t] >= DEGENERATE:
            row_count, failure = t + 1, outcomes[t]
            break
    total = sum_vector(view_array(outputs, 0, (row_count * n,)))
    if abs(total - row_count) < 1e-9 if is_portfolio else is_finite(total):
        return row_count, failure
    for row in range(row_count):
        total = absolute_total = 0.0
        for i in range(n):
            total += outputs[row, i]
            absolute_total += abs(outputs[row, i])
        if not is_finite(total):
            return row, NOT_FINITE
        if is_portfolio and abs(total - 1) > 1e-9 * absolute_total:
            return row, NOT_A_PORTFOLIO
    return row_count, failure


@kernel
def _has_nonpositive_growth(block: Block, row_count: int, holdings: FloatArray) -> bool:
    """Return whether any of the first `row_count` rows of `block.outputs` causes ruin, before fees."""
    period_count = min(row_count, len(block.relatives))
    weights, short_count = view_array(block.outputs, 0, (period_count * block.outputs.shape[1],)), 0
    for i in range(len(weights)):
        short_count += weights[i] < 0
    if not short_count:  # long-only weights cannot cause ruin
        return False
    for t in range(period_count):
        if step_account(block.outputs[t], 1.0, block.relatives[t], holdings, 0.0)[0] == 0:
            return True
    return False


@kernel(inline=False)
def run_stages(
    pipeline: Pipeline,
    columns: IntArray,
    start: int,
    relatives: FloatArray,
    targets: FloatArray,
    tables: FloatArray,
    first_row: int,
) -> tuple[int, int, int]:
    """Run every stage over a block, inputs first; stage 0 writes to `targets`.

    `tables` is `MarketSlice.tables`, in which the block starts at `first_row`.
    Returns the number of valid rows in `targets`, the fatal outcome or 0, and the index of the stage that failed.
    """
    period_count, n = relatives.shape
    output_size = (period_count + 1) * n
    valid_row_count, failure, failed_stage = period_count + 1, 0, 0
    for stage in range(len(pipeline.layout) - 1, -1, -1):
        layout = pipeline.layout[stage]
        block = Block(
            start,
            view_array(relatives, 0, (valid_row_count - 1, n)),
            as_read_only(
                view_array(
                    pipeline.outputs, layout[FIRST_INPUT] * output_size, (layout[INPUT_COUNT], period_count + 1, n)
                )
            ),
            view_array(pipeline.outputs, stage * output_size, (period_count + 1, n)) if stage else targets,
            view_array(pipeline.outcomes[stage], 0, (valid_row_count - 1,)),
            pipeline.trace,
            view_array(
                tables,
                layout[TABLE_OFFSET] * tables.shape[1] + first_row * layout[TABLE_WIDTH],
                (valid_row_count, layout[TABLE_WIDTH]),
            ),
        )
        row_count, stage_failure = 0, NOT_FINITE
        if pipeline.stage_status[stage] != STATUS_STOPPED:
            call_advance(layout[ADVANCE_ADDRESS], (get_stage_state(pipeline, stage, columns), block))
            row_count, stage_failure = _find_first_failure(block.outputs, block.outcomes, layout[IS_PORTFOLIO] != 0)
        if (
            stage
            and layout[IS_PORTFOLIO]
            and pipeline.stage_status[stage] == STATUS_OK
            and _has_nonpositive_growth(block, row_count, view_array(pipeline.holdings, 0, (n,)))
        ):
            pipeline.stage_status[stage] = STATUS_RUINED
        if stage_failure and pipeline.stage_status[stage] != STATUS_OK:
            # A standalone run of this stage would have ended at its ruin, so the failure must not stop other stages.
            pipeline.stage_status[stage] = STATUS_STOPPED
            fill_vector(view_array(block.outputs, row_count * n, ((valid_row_count - row_count) * n,)), 1 / n)
            for t in range(max(row_count - 1, 0), valid_row_count - 1):
                block.outcomes[t] = IDLE
        elif stage_failure:
            valid_row_count, failure, failed_stage = row_count, stage_failure, stage
            if valid_row_count == 0:
                break
    return valid_row_count, failure, failed_stage


@kernel
def count_outcomes(pipeline: Pipeline, period_count: int) -> None:
    """Add the outcomes of the block's first `period_count` periods to `pipeline.outcome_counts`."""
    for stage in range(len(pipeline.layout)):
        for t in range(period_count):
            pipeline.outcome_counts[stage, pipeline.outcomes[stage, t]] += 1
