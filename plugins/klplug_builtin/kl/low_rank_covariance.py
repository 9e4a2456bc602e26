"""The KL simplex update with a full covariance in time and memory linear in the number of assets.

Under the trace transform, Σ = D − Σⱼ cⱼ·wⱼwⱼᵀ with D diagonal and one term for each update. The shrinkage δ makes cⱼ
decay like (1 − δ) to the power of its age, so only the latest terms are kept. Dropping one keeps Σ positive definite.
"""

from dataclasses import replace

import numpy as np

from klplug import LimitError, Recipe
from klplug.kernels import (
    MAX_MATRIX_ASSETS,
    Block,
    FloatArray,
    IntArray,
    State,
    copy_vector,
    fill_vector,
    get_forecasts,
    kernel,
    scale_vector,
)
from klplug_builtin.kl import belief, low_rank_state
from klplug_builtin.kl.blocked_covariance import center_forecasts, run_block, update_belief_in_blocks
from klplug_builtin.kl.full_covariance import ROW_SUMS
from klplug_builtin.kl.layout import SHRINKAGE, TRANSFORM
from klplug_builtin.kl.low_rank_state import (
    BASE_COUNT,
    CACHED_COUNT,
    CACHED_ROW_SUMS,
    DECAY_EXPONENT,
    DIAGONAL,
    IS_LOW_RANK,
    UPDATE_COUNT,
    WIDTH,
    compute_rank,
    get_dense_state,
    get_row_ranges,
    get_slots,
    get_terms,
    subtract_stored_terms,
)
from klplug_builtin.kl.outer_products import MAX_FUSED_VECTOR_COUNT
from klplug_builtin.kl.update_steps import TRACE, VARIANCES

# A period costs 4·rank·n operations here and 3·n² in the blocked form. The margin allows for gaps and
# for assets that are not active.
_MIN_ASSETS_PER_TERM = 1.5


def is_preferred(dense: Recipe, asset_count: int) -> bool:
    """Return whether the low-rank form can replace the recipe `dense`, and is faster."""
    return (
        dense.update is update_belief_in_blocks
        and dense.parameters[TRANSFORM] == TRACE
        and asset_count * dense.parameters[SHRINKAGE] >= _MIN_ASSETS_PER_TERM * DECAY_EXPONENT
    )


def convert_recipe(dense: Recipe, asset_count: int) -> Recipe:
    """Return the low-rank form of the recipe `dense`."""
    return replace(
        dense,
        update=update_low_rank_belief,
        admit=low_rank_state.admit_assets,
        numbers=low_rank_state.count_numbers(dense.parameters[SHRINKAGE], asset_count),
        vectors=low_rank_state.VECTOR_ROW_COUNT,
        matrix=False,
        get_covariance=get_covariance,
    )


def get_covariance(state: State) -> FloatArray:
    """Return Σ as a dense matrix."""
    if not state.numbers[IS_LOW_RANK]:
        return belief.get_covariance(get_dense_state(state))
    if len(state.weights) > MAX_MATRIX_ASSETS:
        raise LimitError(
            f"covariance is a full matrix, which is limited to {MAX_MATRIX_ASSETS:,} assets, got {len(state.weights):,}"
        )
    terms, factors = get_terms(state)
    rows = np.concatenate([np.arange(start, end) for start, end in get_row_ranges(state)])
    terms = terms[np.ix_(rows, get_slots(state))]
    triangle = np.tril(terms.T * -factors[rows] @ terms, -1)
    covariance: FloatArray = triangle + triangle.T
    np.fill_diagonal(covariance, state.vectors[VARIANCES])
    return covariance


@kernel
def _scatter_row(values: FloatArray, slots: IntArray, row: FloatArray) -> None:
    """Write `values` to the `slots` of `row`, and 0 to its free slots."""
    fill_vector(row, 0.0)
    for i in range(len(slots)):
        row[np.uint64(slots[i])] = values[i]


@kernel(allocates=True)
def _multiply_covariance(state: State, slots: IntArray, vectors: FloatArray, products: FloatArray) -> None:
    """Set `products` to `vectors`·Σ."""
    shape = len(vectors), int(state.numbers[WIDTH])
    slot_vectors, slot_products, diagonal = np.empty(shape), np.zeros(shape), state.vectors[DIAGONAL]
    for t in range(len(vectors)):
        _scatter_row(vectors[t], slots, slot_vectors[t])
    subtract_stored_terms(state, slot_vectors, slot_products)
    for t in range(len(vectors)):
        for i in range(len(slots)):
            products[t, i] = diagonal[i] * vectors[t, i] + slot_products[t, np.uint64(slots[i])]


@kernel(allocates=True)
def _append_terms(state: State, slots: IntArray, new_terms: FloatArray, new_factors: FloatArray) -> None:
    """Add a term for each of `new_factors` to the ring buffer, in place of the oldest."""
    (terms, factors), rank = get_terms(state), compute_rank(state.parameters[SHRINKAGE])
    for j in range(len(new_factors)):
        row = int(state.numbers[UPDATE_COUNT]) % rank
        _scatter_row(new_terms[j], slots, terms[row])
        factors[row] = new_factors[j]
        state.numbers[UPDATE_COUNT] += 1
    if state.numbers[UPDATE_COUNT] >= rank:
        state.numbers[BASE_COUNT] = 0


@kernel(allocates=True)
def update_low_rank_belief(state: State, block: Block) -> None:
    """Update the belief for every period of `block`."""
    if not state.numbers[IS_LOW_RANK]:
        update_belief_in_blocks(get_dense_state(state), block)
        return
    forecasts, slots = get_forecasts(block), get_slots(state)
    anchors, centered, products = center_forecasts(state, forecasts)
    row_count = len(centered)
    # The last row is for Σ1. It is a large part of a short block, but only fills a tile of a matrix product.
    if state.numbers[CACHED_COUNT] and len(forecasts) <= MAX_FUSED_VECTOR_COUNT:
        row_count -= 1
        copy_vector(state.vectors[CACHED_ROW_SUMS], products[row_count])
    _multiply_covariance(state, slots, centered[:row_count], products)
    scale, ridge, new_factors = run_block(state, block, forecasts, anchors, centered, products)
    copy_vector(state.scratch[ROW_SUMS], state.vectors[CACHED_ROW_SUMS])
    state.numbers[CACHED_COUNT] = len(slots)
    (_, factors), diagonal = get_terms(state), state.vectors[DIAGONAL]
    for start, end in get_row_ranges(state):
        scale_vector(factors[start:end], scale)
    for i in range(len(diagonal)):
        diagonal[i] = scale * diagonal[i] + ridge
    _append_terms(state, slots, products, new_factors)
