"""The storage of a low-rank covariance Σ = D − Σⱼ cⱼ·wⱼwⱼᵀ, and its changes when assets list and delist.

The terms wⱼ are rows of a buffer in `state.numbers`, so the engine does not move them. Each asset has a slot, which is
its column there: a delisting frees a slot, and a listing clears one. The first `rank` rows are a ring buffer of the
latest updates.

With few active assets, the trace transform can undo the decay of the terms. The buffer then holds the dense matrix
instead. When the assets outgrow it, its Cholesky factor becomes the base terms: rows from index `rank`, with cⱼ = −1.
"""

import math

import numpy as np

from klplug.kernels import (
    BoolArray,
    FloatArray,
    IntArray,
    State,
    copy_vector,
    factorize_cholesky,
    fill_vector,
    kernel,
)
from klplug_builtin.kl import full_covariance, update_steps
from klplug_builtin.kl.full_covariance import PENDING_DOWNDATE, PENDING_SCALES
from klplug_builtin.kl.layout import SHRINKAGE
from klplug_builtin.kl.outer_products import subtract_terms
from klplug_builtin.kl.update_steps import VARIANCES

# Rows of `state.vectors`, after those of the dense form. `DIAGONAL` is D, and `CACHED_ROW_SUMS` is Σ1.
_FIRST_ROW = full_covariance.VECTOR_ROW_COUNT
DIAGONAL, SLOTS, CACHED_ROW_SUMS, VECTOR_ROW_COUNT = range(_FIRST_ROW, _FIRST_ROW + 4)
# Indices into `state.numbers`; the factors cⱼ and the buffer follow. `WIDTH` is the row length of the buffer.
# `CACHED_COUNT` is the asset count if `CACHED_ROW_SUMS` is valid, and otherwise 0.
IS_LOW_RANK, WIDTH, UPDATE_COUNT, BASE_COUNT, CACHED_COUNT, _MATRIX_INDEX, _HEADER_LENGTH = range(7)

DECAY_EXPONENT = 30
"""The product of the rank and δ. A term is dropped at a weight of (1 − δ)^rank ≤ e⁻³⁰."""


@kernel(strict=True)
def compute_rank(shrinkage: float) -> int:
    """Return the number of updates whose terms are kept."""
    return math.ceil(DECAY_EXPONENT / shrinkage)


@kernel
def _compute_width(asset_count: int, has_spare_slots: bool) -> int:
    """Return a row length for `asset_count` assets, in whole cache lines."""
    return (asset_count + has_spare_slots * (asset_count // 32) + 7) // 8 * 8


def count_numbers(shrinkage: float, asset_count: int) -> int:
    """Return the length of `state.numbers`. The state for fewer assets is a prefix of it."""
    return _HEADER_LENGTH + 2 * compute_rank(shrinkage) * (1 + _compute_width(asset_count, has_spare_slots=True))


@kernel(allocates=True, inline=False)
def get_terms(state: State) -> tuple[FloatArray, FloatArray]:
    """Return views of the wⱼ and the cⱼ, including unused rows."""
    row_count, width = 2 * compute_rank(state.parameters[SHRINKAGE]), int(state.numbers[WIDTH])
    factors, buffer = state.numbers[_HEADER_LENGTH:][:row_count], state.numbers[_HEADER_LENGTH + row_count :]
    return buffer[: row_count * width].reshape(row_count, width), factors


@kernel(allocates=True, inline=False)
def _get_matrix(state: State) -> FloatArray:
    """Return a view of the dense matrix. The buffer has room for two, so that a resize is a single copy."""
    rank, n = compute_rank(state.parameters[SHRINKAGE]), int(state.numbers[WIDTH])
    offset = _HEADER_LENGTH + 2 * rank + int(state.numbers[_MATRIX_INDEX]) * rank * rank
    return state.numbers[offset : offset + n * n].reshape(n, n)


@kernel
def get_row_ranges(state: State) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the start and the end of the used rows of the ring buffer, and those of the base terms."""
    rank = compute_rank(state.parameters[SHRINKAGE])
    return (0, min(int(state.numbers[UPDATE_COUNT]), rank)), (rank, rank + int(state.numbers[BASE_COUNT]))


@kernel(allocates=True, inline=False)
def get_slots(state: State) -> IntArray:
    """Return the slot of each active asset."""
    slots = np.empty(len(state.weights), np.int64)
    for i in range(len(slots)):
        slots[i] = int(state.vectors[SLOTS, i])
    return slots


@kernel(allocates=True)
def get_dense_state(state: State) -> State:
    """Return `state` with the buffer as its matrix, which is valid unless `IS_LOW_RANK` is set."""
    weights, parameters, numbers, vectors, _, scratch, functions, columns, limits = state
    return State(weights, parameters, numbers, vectors, _get_matrix(state), scratch, functions, columns, limits)


@kernel(allocates=True, inline=False)
def subtract_stored_terms(state: State, vectors: FloatArray, products: FloatArray) -> None:
    """Call `subtract_terms` with all stored terms. The columns of `vectors` and `products` are slots."""
    terms, factors = get_terms(state)
    for start, end in get_row_ranges(state):
        subtract_terms(terms[start:end], factors[start:end], vectors, products)


@kernel
def _reset_slots(state: State, width: int) -> None:
    """Set the row length, and give asset i the slot i."""
    state.numbers[WIDTH] = width
    for i in range(len(state.weights)):
        state.vectors[SLOTS, i] = i


@kernel(allocates=True, inline=False)
def _resize_matrix(state: State, is_new: BoolArray) -> None:
    """Copy the dense matrix to its other position, without the delisted assets and with zeros for the new ones."""
    n, slots, old_matrix = len(is_new), get_slots(state), _get_matrix(state)
    state.numbers[_MATRIX_INDEX] = 1 - state.numbers[_MATRIX_INDEX]
    _reset_slots(state, n)
    matrix, start = _get_matrix(state), 0
    for end in range(1, n + 1):
        if end < n and is_new[end] == is_new[start] and (is_new[end] or slots[end] == slots[end - 1] + 1):
            continue
        for i in range(start, n):  # the columns from `start` to `end` are all new, or were consecutive
            target = matrix[i][start : min(end, i)]
            if is_new[i] or is_new[start]:
                fill_vector(target, 0.0)
            else:
                copy_vector(old_matrix[slots[i]][slots[start] :][: len(target)], target)
        start = end


@kernel(allocates=True, inline=False)
def _convert_to_terms(state: State, is_new: BoolArray) -> None:
    """Replace the dense matrix by the base terms."""
    slots, matrix, count = get_slots(state), _get_matrix(state), 0
    scales, downdate = state.vectors[PENDING_SCALES], state.vectors[PENDING_DOWNDATE]
    retained, cholesky_rows = np.empty(len(is_new), np.int64), np.empty(matrix.size)
    for i in range(len(is_new)):
        retained[count] = i
        count += not is_new[i]
    cholesky = cholesky_rows[: count * count].reshape(count, count)
    for row in range(count):
        i = retained[row]
        for column in range(row):
            j = retained[column]
            cholesky[row, column] = scales[i] * scales[j] * matrix[slots[i], slots[j]] - downdate[i] * downdate[j]
        cholesky[row, row] = state.vectors[VARIANCES, i]
    # The shrinkage keeps Σ positive definite. Should that fail, NaN makes the next update report it.
    factor = -1.0 if count == 0 or factorize_cholesky(cholesky) else math.nan
    state.numbers[IS_LOW_RANK], state.numbers[UPDATE_COUNT], state.numbers[BASE_COUNT] = 1, 0, count
    _reset_slots(state, _compute_width(len(is_new), has_spare_slots=False))
    fill_vector(state.vectors[DIAGONAL], 0.0)
    (terms, factors), (start, _) = get_terms(state), get_row_ranges(state)[1]
    for column in range(count):
        factors[start + column] = factor
        fill_vector(terms[start + column], 0.0)
        for row in range(column, count):
            terms[start + column, retained[row]] = cholesky[row, column]


@kernel(allocates=True, inline=False)
def _convert_to_matrix(state: State) -> None:
    """Replace the terms, in which asset i must have the slot i, by the dense matrix."""
    n, width = len(state.weights), int(state.numbers[WIDTH])
    unit_vectors, rows = np.zeros((n, width)), np.zeros((n, width))
    for i in range(n):
        unit_vectors[i, i] = 1.0
    subtract_stored_terms(state, unit_vectors, rows)
    state.numbers[IS_LOW_RANK], state.numbers[WIDTH] = 0, n
    matrix = _get_matrix(state)
    for i in range(n):
        copy_vector(rows[i][:i], matrix[i][:i])
        state.vectors[PENDING_SCALES, i], state.vectors[PENDING_DOWNDATE, i] = 1.0, 0.0


@kernel(allocates=True, inline=False)
def _repack_terms(state: State, is_new: BoolArray) -> None:
    """Change the row length to suit the active assets, and give asset i the slot i."""
    n, slots, (old_terms, _) = len(is_new), get_slots(state), get_terms(state)
    _reset_slots(state, _compute_width(n, has_spare_slots=True))
    (terms, _), ((_, ring_end), (base_start, base_end)) = get_terms(state), get_row_ranges(state)
    packed_row = np.zeros(terms.shape[1])
    for step in range(base_end):
        # The two layouts overlap, so the order must read each row before another overwrites it.
        row = base_end - 1 - step if terms.shape[1] > old_terms.shape[1] else step
        if not ring_end <= row < base_start:
            for i in range(n):
                packed_row[i] = 0.0 if is_new[i] else old_terms[row, slots[i]]
            copy_vector(packed_row, terms[row])


@kernel(allocates=True, inline=False)
def _assign_free_slots(state: State, is_new: BoolArray) -> None:
    """Give each new asset a free slot, and clear it in every term."""
    slots, (terms, _) = get_slots(state), get_terms(state)
    is_used, slot = np.zeros(terms.shape[1], np.int64), 0
    for i in range(len(is_new)):
        is_used[slots[i]] += not is_new[i]
    for i in range(len(is_new)):
        if is_new[i]:
            while is_used[slot]:
                slot += 1
            state.vectors[SLOTS, i], is_used[slot] = slot, 1
            for start, end in get_row_ranges(state):
                for row in range(start, end):
                    terms[row, slot] = 0.0


@kernel(allocates=True)
def admit_assets(state: State, is_new: BoolArray) -> None:
    """Initialize the new assets, and adapt the buffer to the active assets."""
    update_steps.admit_assets(state, is_new)
    n, rank, width = len(is_new), compute_rank(state.parameters[SHRINKAGE]), int(state.numbers[WIDTH])
    if not state.numbers[IS_LOW_RANK]:
        if n > rank:
            _convert_to_terms(state, is_new)
        else:
            _resize_matrix(state, is_new)
    elif n <= rank // 2:  # a lower threshold, so that a count that varies around one causes no repeated conversions
        _repack_terms(state, is_new)
        _convert_to_matrix(state)
    elif n <= width <= _compute_width(n + n // 16, has_spare_slots=True):
        _assign_free_slots(state, is_new)
    else:
        _repack_terms(state, is_new)
    retained_count = n
    for i in range(n):
        if is_new[i]:
            state.vectors[DIAGONAL, i] = state.vectors[CACHED_ROW_SUMS, i] = state.vectors[VARIANCES, i]
            retained_count -= 1
    # A listing leaves the other row sums unchanged, but a delisting changes all of them.
    state.numbers[CACHED_COUNT] = n if 0 < retained_count == state.numbers[CACHED_COUNT] else 0
