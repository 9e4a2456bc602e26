"""The mutable state of one copy of the limits. Kernels receive its address, `data`, and load the fields they use."""

import math
from copy import copy
from typing import Annotated, NamedTuple

import numpy as np

from klplug.compiler.numba_internals.records import PinnedRecord, make_record_loader
from klplug.kernels.limits import POLYTOPE, TRADABLE, Polytope
from klplug.kernels.signatures import INDICES, VECTOR, derive_tuple_type
from klplug.projection.layout import Layout, get_layout
from klplug.utils.typing import FloatArray, IntArray

LAYOUT = derive_tuple_type(Layout)

# The indices of `Selection.flags`.
SELECTED_COUNT, IS_LOADED, IS_NONEMPTY = range(3)


class Selection(NamedTuple):
    """The limits as the caller states them, over the selected assets."""

    market_polytope: int
    polytope: int
    flags: Annotated[IntArray, INDICES]
    """The number of selected assets, whether `Problem` holds their limits, and whether K is known to be nonempty."""
    columns: Annotated[IntArray, INDICES]
    column_indices: Annotated[IntArray, INDICES]
    """For each market column, its index among the selected assets, or -1."""
    positions: Annotated[IntArray, INDICES]
    tradable_statuses: Annotated[IntArray, INDICES]


class Problem(NamedTuple):
    """One projection, in the order of `Layout`. An asset that is not selected has both bounds 0."""

    point: Annotated[FloatArray, VECTOR]
    lower: Annotated[FloatArray, VECTOR]
    upper: Annotated[FloatArray, VECTOR]
    holdings: Annotated[FloatArray, VECTOR]
    norm_factors: Annotated[FloatArray, VECTOR]
    """Each asset's factor in gross exposure and turnover: 0 for cash, otherwise 1."""
    weights: Annotated[FloatArray, VECTOR]
    """The solution."""
    shifted_point: Annotated[FloatArray, VECTOR]
    """`point` minus the coupling rows times their multipliers."""
    feasible_weights: Annotated[FloatArray, VECTOR]
    """A point of the relaxed set."""
    stated_lower: Annotated[FloatArray, VECTOR]
    """With `stated_upper`, the bounds of each constraint before any relaxation."""
    stated_upper: Annotated[FloatArray, VECTOR]
    constraint_lower: Annotated[FloatArray, VECTOR]
    constraint_upper: Annotated[FloatArray, VECTOR]
    multipliers: Annotated[FloatArray, VECTOR]
    """Positive at an upper bound and negative at a lower one. They are the next projection's warm start."""
    values: Annotated[FloatArray, VECTOR]
    """The value at `weights` of each constraint that is not a block."""
    thresholds: Annotated[FloatArray, VECTOR]
    """For each block, its multiplier plus the budget's."""
    free_counts: Annotated[FloatArray, VECTOR]
    """For each block, the number of weights that are at no bound or kink."""


class NewtonSystem(NamedTuple):
    """The linear system of a Newton step. The constraints in the working set are numbered by *slot*."""

    offsets: Annotated[FloatArray, VECTOR]
    """The amount by which each constraint's bounds have been shifted to make the set nonempty."""
    slots: Annotated[IntArray, INDICES]
    """Each constraint's slot, or -1. The constraints before `FIRST_ROW` always have their own index."""
    constraints: Annotated[IntArray, INDICES]
    pivot_order: Annotated[IntArray, INDICES]
    sides: Annotated[FloatArray, VECTOR]
    """The sign that the multiplier must keep, or 0 for an equality."""
    targets: Annotated[FloatArray, VECTOR]
    origin: Annotated[FloatArray, VECTOR]
    """The multipliers at the start of the line search."""
    residuals: Annotated[FloatArray, VECTOR]
    reduced_residuals: Annotated[FloatArray, VECTOR]
    direction: Annotated[FloatArray, VECTOR]
    squared_norms: Annotated[FloatArray, VECTOR]
    block_sums: Annotated[FloatArray, VECTOR]
    hessian: Annotated[FloatArray, VECTOR]
    factor: Annotated[FloatArray, VECTOR]


class Workspace(NamedTuple):
    """The addresses of the records, and of the solver, which is compiled once for all of its callers."""

    layout: int
    selection: int
    problem: int
    system: int
    solve: int


SELECTION, PROBLEM, NEWTON_SYSTEM, WORKSPACE = map(derive_tuple_type, (Selection, Problem, NewtonSystem, Workspace))
load_layout, load_selection, load_problem, load_system, load_workspace, load_polytope = map(
    make_record_loader, (LAYOUT, SELECTION, PROBLEM, NEWTON_SYSTEM, WORKSPACE, POLYTOPE)
)


def create_workspace(polytope: Polytope, solve_address: int) -> tuple[PinnedRecord[Workspace], int]:
    """Allocate a workspace with all columns selected. Also return the address of its restricted `Polytope`."""
    layout = get_layout(polytope)
    asset_count = len(polytope.lower)
    market_polytope = PinnedRecord(polytope, POLYTOPE)
    selected_polytope = PinnedRecord(Polytope._make(map(copy, polytope)), POLYTOPE)
    selection = Selection(
        market_polytope=market_polytope.address,
        polytope=selected_polytope.address,
        flags=np.array([asset_count, False, False]),
        columns=np.arange(asset_count),
        column_indices=np.arange(asset_count),
        positions=layout.positions.copy(),
        tradable_statuses=np.full(asset_count, TRADABLE),
    )
    records = (
        PinnedRecord(layout, LAYOUT),
        PinnedRecord(selection, SELECTION),
        PinnedRecord(_create_problem(polytope, layout), PROBLEM),
        PinnedRecord(_create_system(layout.first_block), NEWTON_SYSTEM),
    )
    workspace = Workspace._make([*(record.address for record in records), solve_address])
    return PinnedRecord(workspace, WORKSPACE, records, market_polytope, selected_polytope), selected_polytope.address


def _create_problem(polytope: Polytope, layout: Layout) -> Problem:
    row_lower = (polytope.row_lower / layout.row_scales)[layout.row_order]
    row_upper = (polytope.row_upper / layout.row_scales)[layout.row_order]
    stated_lower = np.concatenate([[1, -math.inf, -math.inf], row_lower, [-math.inf]])
    stated_upper = np.concatenate([[1, polytope.max_gross_exposure, math.inf], row_upper, [math.inf]])
    problem = Problem._make(
        [*np.zeros((8, len(polytope.lower))), stated_lower, stated_upper, *np.zeros((6, len(stated_lower)))]
    )
    problem.norm_factors[layout.positions] = np.arange(len(polytope.lower)) != polytope.cash_index[0]
    return problem


def _create_system(size: int) -> NewtonSystem:
    # Only the square of the working set's size is ever written, so the rest of each matrix never becomes resident.
    vectors, matrices = np.zeros((9, size)), np.empty((2, size * size))
    return NewtonSystem._make([vectors[0], *np.zeros((3, size), np.int64), *vectors[1:], *matrices])
