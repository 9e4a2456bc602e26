"""The arguments and return values of plugin kernels."""

from typing import Annotated, NamedTuple

from klplug.compiler.jit import kernel
from klplug.kernels.signatures import (
    INDICES,
    INPUT_INDICES,
    INPUT_MATRIX,
    INPUT_TENSOR,
    INPUT_VECTOR,
    MATRIX,
    VECTOR,
    derive_tuple_type,
)
from klplug.utils.typing import FloatArray, IntArray

# Outcomes of an update. State files depend on these values. `DEGENERATE` and higher values stop the run.
IDLE = 0
"""Outcome: the period required no update."""
UPDATED = 1
"""Outcome: the learner updated its state. It is counted in `Result.updates`."""
GATE_CLOSED = 2
"""Outcome: the constraint was violated but h′(z) = 0, so nothing changed. It is counted in `Result.closed_gates`."""
FLOORED = 3
"""Outcome: only the covariance was updated. It is counted in `Result.floored_steps` and `Result.updates`."""
UNMET = 4
"""Outcome: no update could satisfy the constraint. It is counted in `Result.unmet_constraints`."""
DEGENERATE = 5
"""Outcome: the covariance is not positive definite. The run stops with a `NumericalError`."""
NOT_FINITE = 6
"""Outcome: a value is NaN or infinite. The run stops with a `NumericalError`."""
NOT_A_PORTFOLIO = 7
"""Outcome that only the engine assigns: the weights do not sum to 1. The run stops with a `NumericalError`."""
INFEASIBLE = 8
"""Outcome that only the engine assigns: no portfolio of the active assets satisfies the limits."""

MAX_MATRIX_ASSETS = 10_000
"""The maximum number of assets for a recipe with `matrix=True`; more raise a `LimitError`."""


class State(NamedTuple):
    """A learner's state over its n active assets. The engine allocates, resizes and saves it.

    Attributes
    ----------
    weights
        The target portfolio for the next period, of length n. Update it in place.
    parameters
        The values of `Recipe.parameters`, read-only.
    numbers
        State that belongs to no asset, of length `Recipe.numbers`.
    vectors
        Per-asset state, of shape (`Recipe.vectors`, n). A new asset's column starts at zero.
    matrix
        Shape (n, n) if `Recipe.matrix` is set, otherwise (0, 0). A new asset's row and column start at zero.
    scratch
        A buffer of shape (`Recipe.scratch`, n), whose contents are not preserved between periods.
    functions
        An array that starts with the addresses in `Recipe.functions`.
    columns
        Each active asset's column index in the market, read-only.
    limits
        A handle on the run's limits, for `project_onto_limits` and `get_polytope`, or 0 without limits.
    """

    weights: Annotated[FloatArray, VECTOR]
    parameters: Annotated[FloatArray, INPUT_VECTOR]
    numbers: Annotated[FloatArray, VECTOR]
    vectors: Annotated[FloatArray, MATRIX]
    matrix: Annotated[FloatArray, MATRIX]
    scratch: Annotated[FloatArray, MATRIX]
    functions: Annotated[IntArray, INDICES]
    columns: Annotated[IntArray, INPUT_INDICES]
    limits: int


class Period(NamedTuple):
    """The period that has just ended.

    Attributes
    ----------
    number
        The zero-based index of the period.
    relatives
        The price relative of each active asset, read-only. It is 1 where the price is missing.
    forecast
        The output of the first of `Recipe.inputs`, read-only; `relatives` if the recipe has no inputs.
    """

    number: int
    relatives: FloatArray
    forecast: FloatArray


class Block(NamedTuple):
    """Consecutive periods with the same n active assets. A block may have no periods.

    Attributes
    ----------
    start
        The index of the first period.
    relatives
        The price relatives, of shape (period_count, n), read-only.
    inputs
        The `outputs` of each of `Recipe.inputs`, of shape (input_count, period_count + 1, n), read-only.
    outputs
        The kernel writes the weights before the block to row 0, and the weights after period t to row t + 1.
    outcomes
        The kernel writes an outcome, such as `UPDATED`, for each period.
    trace
        The kernel may write flags here, with rows as in `outputs` and a column for each name in `Recipe.trace`.
    table
        The rows of `Recipe.table` that are known at the time of each row of `outputs`, read-only. Active asset i has
        the column `state.columns[i]`. A missing value is NaN.
    """

    start: int
    relatives: Annotated[FloatArray, INPUT_MATRIX]
    inputs: Annotated[FloatArray, INPUT_TENSOR]
    outputs: Annotated[FloatArray, MATRIX]
    outcomes: Annotated[IntArray, INDICES]
    trace: Annotated[FloatArray, MATRIX]
    table: Annotated[FloatArray, INPUT_MATRIX]


STATE = derive_tuple_type(State)
"""The Numba type of `State`."""
BLOCK = derive_tuple_type(Block)
"""The Numba type of `Block`."""


@kernel(allocates=True)
def get_forecasts(block: Block) -> FloatArray:
    """Return the forecast for each period of a block, as in `Period.forecast`.

    Parameters
    ----------
    block
        The block.

    Returns
    -------
    FloatArray
        Row t is the forecast made after period t, or that period's relatives if the recipe has no inputs.
    """
    return block.inputs[0][1:] if len(block.inputs) else block.relatives
