"""The order in which the solver stores assets and constraints.

A *block* is one of a family of disjoint groups. Its assets are adjacent, and its multiplier is solved separately. Every
other row is a *coupling row*. The constraints are ordered as follows: the budget, gross exposure, turnover, the
coupling rows, the blocks, and an unbounded block with the remaining assets.
"""

from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from klplug.kernels.limits import Polytope
from klplug.kernels.signatures import INDICES, VECTOR
from klplug.utils.typing import FloatArray, IntArray

BUDGET, GROSS_EXPOSURE, TURNOVER, FIRST_ROW = range(4)


class Layout(NamedTuple):
    """The structure of a polytope's rows. Copies of the polytope share it, so it is never modified."""

    positions: Annotated[IntArray, INDICES]
    """The solver's index of each market column."""
    block_starts: Annotated[IntArray, INDICES]
    first_block: int
    """The constraint index of the first block, and therefore the number of multipliers in Newton's method."""
    row_order: Annotated[IntArray, INDICES]
    """The polytope's row for each constraint from `FIRST_ROW`."""
    row_scales: Annotated[FloatArray, VECTOR]
    """The largest absolute coefficient of each of the polytope's rows. The solver divides the row by it."""
    row_starts: Annotated[IntArray, INDICES]
    """With the next two fields, the coefficients as a CSR matrix of constraints by positions."""
    row_positions: Annotated[IntArray, INDICES]
    row_values: Annotated[FloatArray, VECTOR]
    column_starts: Annotated[IntArray, INDICES]
    """With the next two fields, the coupling rows of that matrix in CSC form."""
    column_constraints: Annotated[IntArray, INDICES]
    column_values: Annotated[FloatArray, VECTOR]


def get_layout(polytope: Polytope) -> Layout:
    """Return the layout of `polytope`, which is cached because every cell of a sweep requests it."""
    arrays = polytope.row_starts, polytope.row_columns, polytope.row_values
    return _compute_layout(len(polytope.lower), *(array.tobytes() for array in arrays))


@lru_cache(maxsize=4)
def _compute_layout(asset_count: int, start_bytes: bytes, column_bytes: bytes, value_bytes: bytes) -> Layout:
    starts = np.frombuffer(start_bytes, np.int64)
    columns, values = np.frombuffer(column_bytes, np.int64, starts[-1]), np.frombuffer(value_bytes, count=starts[-1])
    sizes = np.diff(starts)
    row_count = len(sizes)
    entry_rows = np.repeat(np.arange(row_count), sizes)
    scales = np.zeros(row_count)
    np.maximum.at(scales, entry_rows, np.abs(values))
    scales[scales == 0] = 1
    values = values / scales[entry_rows]

    # Taking the smallest groups first leaves few coupling rows.
    asset_blocks, is_block = np.full(asset_count, row_count), np.zeros(row_count, bool)
    for row in np.argsort(sizes, kind="stable"):
        entries = slice(starts[row], starts[row + 1])
        if (values[entries] == 1).all() and (asset_blocks[columns[entries]] == row_count).all():
            asset_blocks[columns[entries]], is_block[row] = row, True

    positions = np.argsort(np.argsort(asset_blocks, kind="stable"))
    row_order = np.argsort(is_block, kind="stable")
    first_block = FIRST_ROW + row_count - int(is_block.sum())
    entry_constraints, entry_positions = FIRST_ROW + np.argsort(row_order)[entry_rows], positions[columns]
    by_row, by_column = (
        np.lexsort((entry_positions, entry_constraints)),
        np.lexsort((entry_constraints, entry_positions)),
    )
    by_column = by_column[entry_constraints[by_column] < first_block]
    return Layout(
        positions=positions,
        block_starts=np.concatenate([[0], np.cumsum(sizes[is_block]), [asset_count]]),
        first_block=first_block,
        row_order=row_order,
        row_scales=scales,
        row_starts=np.searchsorted(entry_constraints[by_row], np.arange(FIRST_ROW + row_count + 1)),
        row_positions=entry_positions[by_row],
        row_values=values[by_row],
        column_starts=np.searchsorted(entry_positions[by_column], np.arange(asset_count + 1)),
        column_constraints=entry_constraints[by_column],
        column_values=values[by_column],
    )
