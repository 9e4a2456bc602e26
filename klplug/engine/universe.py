"""Tracking of the active assets: those in the learner's state.

An asset is active while its gap length is at most `max_gap`, paused if it is active but has no current price, and
dropped once its gap length exceeds `max_gap`. A relative of 0 is a total loss, and drops the asset at once.
"""

import math
from typing import Annotated, NamedTuple

from numba import types

from klplug.compiler.jit import compile_lazily, kernel
from klplug.kernels.accounts import fill_missing_relative
from klplug.kernels.signatures import INDEX_MATRIX, INDICES, INPUT_VECTOR, MASK, VECTOR, derive_tuple_type
from klplug.utils.typing import BoolArray, FloatArray, IntArray

MAX_PERIOD = 2**61
"""A period index that no run reaches."""
UNLISTED = 2**61
"""The gap length of an asset that has not listed. It exceeds any `max_gap`, and can grow without overflow."""
_TOTAL_LOSS_RELATIVE = 1e-4
"""The relative that learners receive for a total loss, because they divide by relatives and take their logarithms."""


class Universe(NamedTuple):
    """The set of active assets, and the buffers that track it through a block."""

    max_gap: int
    gap_lengths: Annotated[IntArray, INDICES]
    """Each asset's number of consecutive missing prices; at least `UNLISTED` before it lists."""
    columns: Annotated[IntArray, INDICES]
    """A buffer that starts with the market columns of the active assets, in ascending order."""
    resize_indices: Annotated[IntArray, INDEX_MATRIX]
    """A buffer of shape (3, asset_count): removed indices, inserted indices, inserted market columns."""
    is_new: Annotated[BoolArray, MASK]
    """A buffer for the mask that is passed to `Recipe.admit`."""
    active_relatives: Annotated[FloatArray, VECTOR]
    """A buffer for the active assets' relatives over a block."""
    block_gap_lengths: Annotated[IntArray, INDEX_MATRIX]
    """Row t is `gap_lengths` at the start of period t of the block, if `has_paused_asset[t]`.

    The last row is the default for all other periods: 0 for active assets, and `UNLISTED` for the rest.
    """
    has_paused_asset: Annotated[BoolArray, MASK]
    """For each period of a block, whether an active asset has no price at its start."""


UNIVERSE = derive_tuple_type(Universe)


@kernel
def _count_prices(relatives: FloatArray) -> int:
    """Return the number of non-NaN relatives, or -1 if any of them is not positive and finite."""
    known_count = valid_count = 0
    for i in range(len(relatives)):
        known_count += relatives[i] == relatives[i]
        valid_count += 0 < relatives[i] < math.inf
    return known_count if known_count == valid_count else -1


get_price_counter = compile_lazily(_count_prices, types.int64(INPUT_VECTOR))


@kernel
def _update_gap_lengths(
    universe: Universe, row: FloatArray, listed_at: IntArray, period_end: int, previous_lengths: IntArray
) -> tuple[int, bool]:
    """Advance `gap_lengths` by one period, saving the old values in `previous_lengths`.

    Returns the number of assets that have a price, and whether the set of active assets changed.
    """
    gap_lengths, max_gap = universe.gap_lengths, universe.max_gap
    priced_count = sign_changes = 0
    for i in range(len(row)):
        previous_length = gap_lengths[i]
        gap_length = 0 if (row[i] == row[i]) | (listed_at[i] == period_end) else previous_length + 1
        gap_length = UNLISTED if row[i] == 0 else gap_length
        # The XOR is negative if exactly one of the two lengths exceeds `max_gap`.
        sign_changes |= (gap_length - max_gap - 1) ^ (previous_length - max_gap - 1)
        priced_count += gap_length == 0
        previous_lengths[i], gap_lengths[i] = previous_length, gap_length
    if priced_count == 0:  # a learner needs at least one asset
        for i in range(len(row)):
            gap_lengths[i] = 1 if row[i] == 0 else gap_lengths[i]
    return priced_count, sign_changes < 0


@kernel(inline=False)
def scan_gaps(
    universe: Universe, n: int, relatives: FloatArray, listed_at: IntArray, start: int
) -> tuple[int, bool, bool]:
    """Advance the gap lengths through a block, stopping after a period that changes the `n` active assets.

    Returns the number of periods scanned, whether the active assets changed, and whether any may lack a price.
    """
    gap_lengths, default_lengths = universe.gap_lengths, universe.block_gap_lengths[len(universe.has_paused_asset)]
    priced_count, next_listing, has_gaps = 0, MAX_PERIOD, False
    for i in range(len(gap_lengths)):
        priced_count += gap_lengths[i] == 0
        next_listing = min(next_listing, listed_at[i] if listed_at[i] > start else MAX_PERIOD)
    for t in range(len(relatives)):
        row, mismatch_count = relatives[t], 0
        universe.has_paused_asset[t] = priced_count < n
        for i in range(len(row) if priced_count == n else 0):
            mismatch_count += (row[i] > 0) != (default_lengths[i] == 0)
        if priced_count < n or mismatch_count or start + t + 1 >= next_listing:
            has_gaps = True
            priced_count, has_changed = _update_gap_lengths(
                universe, row, listed_at, start + t + 1, universe.block_gap_lengths[t]
            )
            if has_changed:
                return t + 1, True, True
    return len(relatives), False, has_gaps


@kernel
def _convert_for_learner(relative: float) -> float:
    return _TOTAL_LOSS_RELATIVE if relative == 0 else fill_missing_relative(relative)


@kernel(inline=False)
def gather_relatives(relatives: FloatArray, columns: IntArray, has_gaps: bool, active_relatives: FloatArray) -> None:
    """Copy the `columns` of `relatives` to `active_relatives`, replacing NaN and 0."""
    for t in range(len(active_relatives)):
        row, active_row = relatives[t], active_relatives[t]
        if len(active_row) == len(row):
            for i in range(len(row)):
                active_row[i] = _convert_for_learner(row[i])
            continue
        for i in range(len(active_row)):
            active_row[i] = row[types.uint64(columns[i])]
        for i in range(len(active_row) if has_gaps else 0):
            active_row[i] = _convert_for_learner(active_row[i])
