"""A summary of where a market's prices are missing."""

from typing import NamedTuple

import numpy as np

from klplug.utils.typing import BoolArray, FloatArray, IntArray

_CHUNK_SIZE = 2**17  # bounds the masks' memory


class Availability(NamedTuple):
    """The properties of a market's gaps that the engine needs in advance."""

    is_complete: bool
    has_total_loss: bool
    """Whether a relative is 0."""
    series_ends: IntArray
    """For each asset, the number of periods up to and including its last relative."""
    gap_count: int
    """An upper bound on the number of runs of missing prices that follow a price."""


def compute_availability(relatives: FloatArray) -> Availability:
    """Summarize the NaN and zero values in `relatives`."""
    period_count, asset_count = relatives.shape
    min_relative = relatives.min(initial=1.0)
    if not np.isnan(min_relative):
        return Availability(True, bool(min_relative == 0), np.full(asset_count, period_count), 0)
    series_ends = np.zeros(asset_count, np.int64)
    gap_count = asset_count  # the gap that directly follows an asset's first price has no relative before it
    chunk_length = max(_CHUNK_SIZE // asset_count, 1)
    for start in range(0, period_count, chunk_length):
        is_known = ~np.isnan(relatives[start : start + chunk_length + 1])  # the last row is shared with the next chunk
        gap_count += int(np.count_nonzero(is_known[:-1] > is_known[1:]))
        np.copyto(series_ends, start + len(is_known) - is_known[::-1].argmax(axis=0), where=is_known.any(axis=0))
    return Availability(False, bool(np.fmin.reduce(relatives, axis=None) == 0), series_ends, gap_count)


def find_start_prices(relatives: FloatArray, listed_at: IntArray) -> BoolArray:
    """Return whether each asset has a price at the start of each period, and of the period after the last."""
    has_price = np.vstack([np.zeros(len(listed_at), bool), relatives > 0])
    has_price |= listed_at == np.arange(len(relatives) + 1)[:, None]
    return has_price
