"""The budget, the linear limits and the gross exposure of a `Polytope`, as one sparse matrix."""

import math
from typing import NamedTuple

import numpy as np

from klplug.compiler.jit import kernel
from klplug.kernels.limits import Polytope
from klplug.kernels.vectors import fill_vector
from klplug.utils.typing import FloatArray, IntArray


class Rows(NamedTuple):
    """A CSR matrix with ascending columns and coefficients of at most 1 in magnitude, and the bounds of each row."""

    starts: IntArray
    columns: IntArray
    values: FloatArray
    lower: FloatArray
    upper: FloatArray


@kernel(allocates=True, inline=False)
def build_rows(polytope: Polytope, n: int, part_count: int) -> Rows:
    """Return the budget row, the linear limits and, if it is limited, the gross exposure as the last row.

    With `part_count` = 2, each weight is the sum of a nonpositive part in the first n columns and a remainder in the
    last n, so the gross exposure is linear. With 1, that row assumes a long position wherever one is allowed.
    """
    limit_count, has_gross_row = len(polytope.row_lower), polytope.max_gross_exposure < math.inf
    row_count, width = 1 + limit_count + has_gross_row, part_count * n
    size = (1 + has_gross_row) * width + part_count * polytope.row_starts[limit_count]
    starts, columns, values = np.empty(row_count + 1, np.int64), np.empty(size, np.int64), np.empty(size)
    lower, upper = np.empty(row_count), np.empty(row_count)
    for i in range(width):
        columns[i], values[i] = i, 1.0
    starts[0], starts[1], lower[0], upper[0] = 0, width, 1.0, 1.0
    for row in range(limit_count):
        start, end, max_magnitude = np.uint64(polytope.row_starts[row]), np.uint64(polytope.row_starts[row + 1]), 0.0
        for j in range(start, end):
            max_magnitude = max(max_magnitude, abs(polytope.row_values[j]))
        scale, index = 1 / max_magnitude if max_magnitude else 1.0, np.uint64(starts[row + 1])
        for part in range(part_count):
            for j in range(start, end):
                columns[index], values[index] = part * n + polytope.row_columns[j], scale * polytope.row_values[j]
                index += np.uint64(1)
        starts[row + 2] = index
        lower[row + 1], upper[row + 1] = scale * polytope.row_lower[row], scale * polytope.row_upper[row]
    if has_gross_row:
        for j in range(width):
            i, index = j % n, size - width + j
            is_short = j < width - n or polytope.upper[i] < 0
            columns[index], values[index] = j, 0.0 if i == polytope.cash_index[0] else -1.0 if is_short else 1.0
        starts[row_count], lower[row_count - 1], upper[row_count - 1] = size, -math.inf, polytope.max_gross_exposure
    return Rows(starts, columns, values, lower, upper)


@kernel
def multiply_row(rows: Rows, row: int, vector: FloatArray) -> float:
    """Return the dot product of one row and `vector`."""
    start, end, result = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1]), 0.0
    if end - start == len(vector):  # a dense row vectorizes
        for j in range(start, end):
            result += rows.values[j] * vector[j - start]
    else:
        for j in range(start, end):
            result += rows.values[j] * vector[np.uint64(rows.columns[j])]
    return result


@kernel
def add_row(target: FloatArray, factor: float, rows: Rows, row: int) -> None:
    """Add `factor` times one row to `target`."""
    start, end = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
    if end - start == len(target):
        for j in range(start, end):
            target[j - start] += factor * rows.values[j]
    else:
        for j in range(start, end):
            target[np.uint64(rows.columns[j])] += factor * rows.values[j]


@kernel
def combine_rows(rows: Rows, factors: FloatArray, combination: FloatArray) -> None:
    """Set `combination` to the sum of the rows, each multiplied by its factor."""
    fill_vector(combination, 0.0)
    for row in range(len(factors)):
        if factors[row]:
            add_row(combination, factors[row], rows, row)
