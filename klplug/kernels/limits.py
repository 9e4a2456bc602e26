"""The feasible set K of a run with limits, as kernels see it. All of its code is called by address."""

import math
from typing import Annotated, NamedTuple

from numba import types

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import compile_lazily, kernel
from klplug.compiler.numba_internals.records import make_record_loader
from klplug.kernels.interface import State
from klplug.kernels.signatures import INDICES, INPUT_INDICES, INPUT_VECTOR, VECTOR, derive_tuple_type
from klplug.kernels.simplex import project_onto_simplex, step_and_project
from klplug.kernels.vectors import add_scaled, fill_vector
from klplug.utils.typing import BoolArray, FloatArray, IntArray

LIMIT_TOLERANCE = 1e-9
"""A limit is broken if it is exceeded by more than this."""

# The status of an asset at a trade. A frozen asset keeps its weight, and an absent one has weight 0 and no bounds.
TRADABLE, FROZEN, ABSENT = range(3)


class Polytope(NamedTuple):
    """The set of weights w that sum to 1 and satisfy bounds, linear limits and a limit on gross exposure.

    For n assets, only the first n elements of `lower` and `upper` apply. A bound that does not exist is infinite.

    Attributes
    ----------
    lower, upper
        The bounds of each weight. `lower` is finite, except for cash.
    row_starts, row_columns, row_values
        The coefficients of the linear limits, as a CSR matrix with ascending columns. A row may be empty.
    row_lower, row_upper
        The bounds of each row's product with w.
    max_gross_exposure
        The bound on the sum of the absolute weights other than cash.
    cash_index
        One element: the index of the cash asset, or -1.
    """

    lower: Annotated[FloatArray, VECTOR]
    upper: Annotated[FloatArray, VECTOR]
    row_starts: Annotated[IntArray, INDICES]
    row_columns: Annotated[IntArray, INDICES]
    row_values: Annotated[FloatArray, VECTOR]
    row_lower: Annotated[FloatArray, VECTOR]
    row_upper: Annotated[FloatArray, VECTOR]
    max_gross_exposure: Annotated[float, types.float64]
    cash_index: Annotated[IntArray, INDICES]


class Limits(NamedTuple):
    """The addresses of one learner's or account's copy of K. Each function takes `data` as its first argument."""

    data: int
    polytope: int
    """The `Polytope` over the selected assets, or 0 if K is a plugin's feasible set."""
    select_assets: int
    project: int
    project_trade: int
    contains: int


POLYTOPE = derive_tuple_type(Polytope)
"""The Numba type of `Polytope`."""
LIMITS = derive_tuple_type(Limits)
load_limits, _load_polytope = make_record_loader(LIMITS), make_record_loader(POLYTOPE)

SELECT_ASSETS = Convention(types.boolean(types.int64, INPUT_INDICES))
"""`select_assets(data, columns)` restricts K to the market's ascending `columns`, and returns whether it is nonempty.

All columns are selected at first. The engine calls it before each run of periods, usually with unchanged `columns`.
"""
PROJECT = Convention(types.boolean(types.int64, VECTOR))
"""`project(data, point)` replaces `point` by its Euclidean projection onto K, and returns whether it succeeded."""
PROJECT_TRADE = Convention(types.boolean(types.int64, VECTOR, INPUT_VECTOR, INPUT_INDICES, types.float64))
"""`project_trade(data, weights, holdings, statuses, max_turnover)` projects onto K and the turnover ball, in place.

Only the weights whose status is `TRADABLE` change, and the result always sums to 1. If no such point exists, K takes
precedence over `max_turnover`, and is itself relaxed as little as possible. Returns whether every limit holds.
"""
CONTAINS = Convention(types.boolean(types.int64, INPUT_VECTOR, INPUT_INDICES))
"""`contains(data, weights, statuses)` returns whether `weights` is in K, within `LIMIT_TOLERANCE`."""

call_select_assets, _call_project = SELECT_ASSETS.make_caller(), PROJECT.make_caller()
call_project_trade, call_contains = PROJECT_TRADE.make_caller(), CONTAINS.make_caller()


@kernel
def _project_point(address: int, point: FloatArray) -> None:
    limits = load_limits(address)
    if not _call_project(limits.project, (limits.data, point)):
        fill_vector(point, math.nan)


@kernel
def _restrict_limits(address: int, columns: IntArray) -> None:
    limits = load_limits(address)
    call_select_assets(limits.select_assets, (limits.data, columns))


get_limits_projector = compile_lazily(_project_point, types.none(types.int64, VECTOR))
get_limits_restrictor = compile_lazily(_restrict_limits, types.none(types.int64, INPUT_INDICES))


@kernel
def project_onto_limits(state: State, point: FloatArray) -> None:
    """Replace a point by the nearest portfolio that satisfies the run's limits, in Euclidean distance.

    Parameters
    ----------
    state
        The learner's state. Without limits, the projection is onto the simplex.
    point
        The point, with an element for each active asset. It is overwritten with its projection.
    """
    if state.limits:
        _project_point(state.limits, point)
    else:
        project_onto_simplex(point)


@kernel
def step_within_limits(state: State, step_size: float, direction: FloatArray) -> None:
    """Add `step_size * direction` to `state.weights`, and project them like `project_onto_limits`.

    Parameters
    ----------
    state
        The learner's state.
    step_size
        The factor on `direction`.
    direction
        A vector with an element for each active asset.
    """
    if state.limits:
        add_scaled(state.weights, step_size, direction)
        project_onto_limits(state, state.weights)
    else:
        step_and_project(state.weights, step_size, direction)


@kernel
def admit_within_limits(state: State, is_new: BoolArray) -> None:
    """Project `state.weights` onto the limits, if there are any. It is the `admit` kernel of a learner that projects.

    Parameters
    ----------
    state
        The learner's state, already resized.
    is_new
        For each active asset, whether it has just entered the state.
    """
    if state.limits:
        project_onto_limits(state, state.weights)


@kernel
def has_polytope(state: State) -> bool:
    """Return whether the run's limits are `PortfolioLimits`, so that `get_polytope` can be called."""
    return state.limits != 0 and load_limits(state.limits).polytope != 0


@kernel
def get_polytope(state: State) -> Polytope:
    """Return the run's `PortfolioLimits` over the active assets, for a projection in another geometry."""
    return _load_polytope(load_limits(state.limits).polytope)  # type: ignore[no-any-return]
