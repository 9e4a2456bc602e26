"""Cover's universal portfolio: the wealth-weighted mean of sampled constant rebalanced portfolios.

Random streams are assigned by an asset's history instead of its column, so the result is invariant to the order of the
assets. Assets whose relatives have been equal so far form a group, which shares a contiguous range of sample columns
and is averaged over that range. When their relatives differ, the lower relative is assigned the lower column.
"""

import math
from dataclasses import dataclass
from typing import Annotated, override

import numpy as np
from annotated_types import Ge, Lt

from klplug import Recipe, Strategy
from klplug.kernels import (
    ADVANCE,
    UPDATED,
    Block,
    BoolArray,
    FloatArray,
    State,
    copy_vector,
    fill_vector,
    is_constant,
    kernel,
    multiply_matrices,
    normalize_weights,
    sum_vector,
    view_array,
)
from klplug.parameters import PositiveInt

# Rows of `state.vectors`: the first random stream and first sample column of each asset's group, then the samples.
_FIRST_STREAM_ROW, _FIRST_COLUMN_ROW, _FIRST_SAMPLE_ROW = range(3)
_STREAM_COUNT, _ALL_DISTINCT, _WEALTH_OFFSET = range(3)  # indices into `state.numbers`
# A tile of wealth paths fits in the CPU cache, and a product of 64 normalized growth factors cannot overflow.
_BLOCK_PERIODS, _TILE_SAMPLES = 64, 384


@kernel
def _hash_bits(bits: np.uint64) -> np.uint64:
    """Apply the SplitMix64 output function. Counter-based random numbers need no generator state in a state file."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel(allocates=True)
def _generate_samples(state: State, is_new: BoolArray) -> None:
    """Assign random streams to the new assets, and regenerate the sampled portfolios over the current assets."""
    stream_indices, n = state.vectors[_FIRST_STREAM_ROW], len(is_new)
    for i in range(n):
        stream_indices[i] = state.numbers[_STREAM_COUNT] if is_new[i] else stream_indices[i]
    if state.numbers[_STREAM_COUNT] == 0:
        fill_vector(state.numbers[_WEALTH_OFFSET:], 1.0)
    state.numbers[_STREAM_COUNT] += is_new.sum()
    state.numbers[_ALL_DISTINCT] = False

    stream_seeds = np.empty(n, np.uint64)
    for i in range(n):
        lower_count = earlier_tie_count = 0
        for j in range(n):
            lower_count += stream_indices[j] < stream_indices[i]
            earlier_tie_count += j < i and stream_indices[j] == stream_indices[i]
        state.vectors[_FIRST_COLUMN_ROW, i] = lower_count
        stream_seeds[lower_count + earlier_tie_count] = _hash_bits(
            np.uint64(state.parameters[0]) << np.uint64(32) | np.uint64(stream_indices[i] + earlier_tie_count)
        )
    for sample in range(len(state.vectors) - _FIRST_SAMPLE_ROW):
        row, offset = state.vectors[_FIRST_SAMPLE_ROW + sample], np.uint64(sample + 1) * np.uint64(0x9E3779B97F4A7C15)
        for i in range(n):  # normalized exponential variates are uniform on the simplex
            row[i] = -math.log((np.int64(_hash_bits(stream_seeds[i] + offset) >> np.uint64(12)) + 0.5) * 2.0**-52)
        normalize_weights(row)


@kernel
def _assign_sample_columns(
    state: State, x: FloatArray, permuted_relatives: FloatArray, group_starts: FloatArray, group_sizes: FloatArray
) -> None:
    """Split the groups whose relatives `x` differ, and write x/mean(x) in the order of the sample columns."""
    columns, n, inverse_mean = state.vectors[_FIRST_COLUMN_ROW], len(x), len(x) / sum_vector(x)
    comparison_count = 0 if state.numbers[_ALL_DISTINCT] else n  # groups of one asset need no O(n²) comparison
    has_distinct_relatives = not is_constant(x)
    for i in range(n):
        lower_count = earlier_tie_count = later_tie_count = 0
        for j in range(comparison_count):
            is_same_group, difference = columns[j] == columns[i], (x[i] - x[j]) * has_distinct_relatives
            lower_count += is_same_group & (difference > 0)
            earlier_tie_count += is_same_group & (difference == 0) & (j < i)
            later_tie_count += is_same_group & (difference == 0) & (j > i)
        state.vectors[_FIRST_STREAM_ROW, i] += lower_count
        group_starts[i], group_sizes[i] = columns[i] + lower_count, 1 + earlier_tie_count + later_tie_count
        permuted_relatives[int(group_starts[i]) + earlier_tie_count] = x[i] * inverse_mean
    copy_vector(group_starts, columns)
    state.numbers[_ALL_DISTINCT] = sum_vector(group_sizes) == n


@kernel(allocates=True)
def _advance_block(state: State, block: Block) -> None:
    period_count, n = block.relatives.shape
    copy_vector(state.weights, block.outputs[0])
    if period_count == 0:
        return
    permuted_relatives, weighted_sums = np.empty((period_count, n)), np.zeros((period_count, n))
    group_starts, group_sizes = np.empty((period_count, n)), np.empty((period_count, n))
    for t in range(period_count):
        _assign_sample_columns(state, block.relatives[t], permuted_relatives[t], group_starts[t], group_sizes[t])

    wealth, buffer = state.numbers[_WEALTH_OFFSET:], np.empty(period_count * _TILE_SAMPLES)
    for tile_start in range(0, len(wealth), _TILE_SAMPLES):
        tile_wealth = wealth[tile_start : tile_start + _TILE_SAMPLES]
        tile_samples = state.vectors[_FIRST_SAMPLE_ROW + tile_start : _FIRST_SAMPLE_ROW + tile_start + len(tile_wealth)]
        wealth_paths = buffer[: period_count * len(tile_wealth)].reshape(period_count, len(tile_wealth))
        multiply_matrices(permuted_relatives, tile_samples, wealth_paths, True, 0.0)
        _compound_wealth(wealth_paths, tile_wealth)
        multiply_matrices(wealth_paths, tile_samples, weighted_sums, False, 1.0)
    normalize_weights(wealth)
    for sample in range(len(wealth)):  # subnormal numbers are slow, and a wealth below this floor is negligible
        wealth[sample] = max(wealth[sample], 1e-150)

    for t in range(period_count):
        for i in range(n):
            group_sums = view_array(weighted_sums[t], int(group_starts[t, i]), (int(group_sizes[t, i]),))
            state.weights[i] = sum_vector(group_sums) / group_sizes[t, i]
        normalize_weights(state.weights)
        copy_vector(state.weights, block.outputs[t + 1])
        block.outcomes[t] = UPDATED


@kernel
def _compound_wealth(wealth_paths: FloatArray, wealth: FloatArray) -> None:
    """Replace the growth factors in `wealth_paths` with cumulative wealth, starting from and updating `wealth`."""
    for t in range(len(wealth_paths)):
        path = wealth_paths[t]
        for sample in range(len(wealth)):
            wealth[sample] = path[sample] = path[sample] * wealth[sample]


@dataclass(frozen=True)
class UniversalPortfolio(Strategy):
    """The universal portfolio, approximated by Monte Carlo sampling (Cover 1991).

    The target is the wealth-weighted mean of constant rebalanced portfolios sampled uniformly from the simplex. It does
    not depend on the order of the assets. The registry name is `up`.

    Parameters
    ----------
    samples
        The number of sampled portfolios.
    seed
        The random seed, from 0 to 2**32 - 1.
    """

    name = "up"
    samples: PositiveInt = 10_000
    seed: Annotated[int, Ge(0), Lt(2**32)] = 0

    @override
    def recipe(self, assets: int) -> Recipe:
        row_count, number_count = _FIRST_SAMPLE_ROW + self.samples, _WEALTH_OFFSET + self.samples
        return Recipe(
            _advance_block,
            [self.seed],
            number_count,
            row_count,
            admit=_generate_samples,
            convention=ADVANCE,
            block=_BLOCK_PERIODS,
        )
