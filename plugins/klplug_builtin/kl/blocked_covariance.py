"""The KL simplex update with a large full covariance, for a block of periods at a time.

Under the trace transform and shrinkage, Σ within a block is a·Σ₀ + b·I − Σⱼ cⱼ·wⱼwⱼᵀ. So the matrix is read by one
matrix product at the start of the block and written by one at its end. Both are compute-bound BLAS calls. The
loop between them, `run_block`, does not access the matrix, and the low-rank form shares it.
"""

import math

import numpy as np

from klplug.kernels import (
    DEGENERATE,
    IDLE,
    Block,
    FloatArray,
    State,
    add_outer_products,
    add_scaled,
    call_advance,
    center_vector,
    compute_dot,
    copy_vector,
    fill_vector,
    get_forecasts,
    is_constant,
    kernel,
    multiply_symmetric,
    scale_vector,
    sum_vector,
)
from klplug_builtin.kl.full_covariance import (
    CENTERED,
    PENDING_DOWNDATE,
    PENDING_SCALES,
    PRODUCT,
    ROW_SUMS,
    SCRATCH_ROW_COUNT,
    apply_pending_and_multiply,
    update_mean_and_variances,
)
from klplug_builtin.kl.layout import UNBLOCKED_UPDATE
from klplug_builtin.kl.outer_products import subtract_terms
from klplug_builtin.kl.update_steps import VARIANCES, is_update

MIN_ASSET_COUNT = 48
_MIN_PERIOD_COUNT = 6
_GROUP_LENGTH = 6


def get_block_length(asset_count: int) -> int:
    """Return the number of periods in a block.

    A longer block amortizes the two matrix products over more periods, but needs more corrections in each period.
    """
    row_count = 24 if asset_count < 200 else 48 if asset_count < 700 else 64
    return row_count - 1  # one row is for Σ1


def count_scratch_rows(block_length: int) -> int:
    """Return the number of scratch rows for blocks of `block_length` periods."""
    return SCRATCH_ROW_COUNT + 2 * (block_length + 1)


@kernel
def _flush_pending_update(state: State) -> None:
    """Apply the pending update and copy the variances, so that the lower triangle of `state.matrix` is that of Σ."""
    has_pending_update = False
    for i in range(len(state.weights)):
        has_pending_update |= (state.vectors[PENDING_SCALES, i] != 1) | (state.vectors[PENDING_DOWNDATE, i] != 0)
        state.matrix[i, i] = state.vectors[VARIANCES, i]
    if has_pending_update:
        fill_vector(state.scratch[CENTERED], 0.0)
        apply_pending_and_multiply(
            state.matrix, state.vectors, state.scratch[CENTERED], state.scratch[PRODUCT], state.scratch[ROW_SUMS]
        )


@kernel
def _transform_product(product: FloatArray, centered: FloatArray, scale: float, ridge: float) -> None:
    """Change `product` from Σ·centered to (scale·Σ + ridge·I)·centered."""
    for i in range(len(product)):
        product[i] = scale * product[i] + ridge * centered[i]


@kernel(allocates=True)
def center_forecasts(state: State, forecasts: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the anchors of `forecasts`, their centered rows followed by a row of ones, and a buffer of that shape."""
    row_count, anchors = len(forecasts) + 1, np.empty(len(forecasts))
    centered = state.scratch[SCRATCH_ROW_COUNT : SCRATCH_ROW_COUNT + row_count]
    for t in range(len(forecasts)):
        anchors[t] = center_vector(forecasts[t], centered[t])
    fill_vector(centered[len(forecasts)], 1.0)
    return anchors, centered, state.scratch[SCRATCH_ROW_COUNT + row_count : SCRATCH_ROW_COUNT + 2 * row_count]


@kernel(allocates=True, inline=False)
def run_block(
    state: State, block: Block, forecasts: FloatArray, anchors: FloatArray, centered: FloatArray, products: FloatArray
) -> tuple[float, float, FloatArray]:
    """Update the mean and the variances for every period of `block`, given `products` = `centered`·Σ₀.

    Returns a, b and the cⱼ. The wⱼ overwrite the first rows of `products`.
    """
    period_count, n = forecasts.shape
    row_sums, factors = state.scratch[ROW_SUMS], np.empty(period_count)
    copy_vector(products[period_count], row_sums)
    copy_vector(state.weights, block.outputs[0])
    matrix_scale, total_ridge, update_count = 1.0, 0.0, 0
    group_scale, group_ridge, group_start = 1.0, 0.0, 0
    for t in range(period_count):
        if t and t % _GROUP_LENGTH == 0:
            # The terms of earlier groups apply to this whole group at once, which leaves few for each period.
            end = min(t + _GROUP_LENGTH, period_count)
            for row in range(t, end):
                _transform_product(products[row], centered[row], matrix_scale, total_ridge)
            subtract_terms(products[:update_count], factors, centered[t:end], products[t:end])
            group_scale, group_ridge, group_start = 1.0, 0.0, update_count
        outcome, product = IDLE, products[update_count]
        if not is_constant(forecasts[t]):
            if update_count < t:
                copy_vector(products[t], product)
            _transform_product(product, centered[t], group_scale, group_ridge)
            for j in range(group_start, update_count):
                add_scaled(product, -factors[j] * compute_dot(products[j], centered[t]), products[j])
            outcome, scale, ridge = update_mean_and_variances(state, forecasts[t], anchors[t], centered[t], product)
            if is_update(outcome):
                product_sum = sum_vector(product)
                for i in range(n):
                    row_sums[i] = scale * (row_sums[i] - product_sum * product[i]) + ridge
                factors[update_count] = 1.0
                update_count += 1
                scale_vector(factors[:update_count], scale)
                matrix_scale, total_ridge = matrix_scale * scale, total_ridge * scale + ridge
                group_scale, group_ridge = group_scale * scale, group_ridge * scale + ridge
        block.outcomes[t] = outcome
        if outcome >= DEGENERATE:
            break
        copy_vector(state.weights, block.outputs[t + 1])
    return matrix_scale, total_ridge, factors[:update_count]


@kernel(allocates=True, inline=False)
def update_belief_in_blocks(state: State, block: Block) -> None:
    """Update the belief for every period of `block`. Small blocks fall back to the per-period kernel."""
    period_count, n = block.relatives.shape
    if period_count < _MIN_PERIOD_COUNT or n < MIN_ASSET_COUNT:
        call_advance(state.functions[UNBLOCKED_UPDATE], (state, block))
        return
    _flush_pending_update(state)
    forecasts = get_forecasts(block)
    anchors, centered, products = center_forecasts(state, forecasts)
    multiply_symmetric(centered, state.matrix, products)
    matrix_scale, _, factors = run_block(state, block, forecasts, anchors, centered, products)
    for j in range(len(factors)):
        scale_vector(products[j], math.sqrt(factors[j]))
    if len(factors):
        add_outer_products(state.matrix, matrix_scale, -1.0, products[: len(factors)])
