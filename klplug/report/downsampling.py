"""Downsampling of time series, so that the size of a page is independent of the number of periods."""

import numpy as np

from klplug.utils.typing import FloatArray, IntArray


def compute_bin_size(value_count: int, max_bins: int) -> int:
    """Return the smallest bin size that splits `value_count` values into at most `max_bins` bins."""
    return -(-value_count // max_bins)


def select_extreme_indices(values: FloatArray, max_points: int) -> IntArray:
    """Return the first and last index, and those of each bin's minimum and maximum, which preserves spikes."""
    if len(values) <= max_points:
        return np.arange(len(values))
    bin_size = compute_bin_size(len(values), max_points // 2)
    bins = np.pad(values, (0, -len(values) % bin_size), "edge").reshape(-1, bin_size)
    bin_starts = bin_size * np.arange(len(bins))
    endpoints = np.array([0, len(values) - 1])
    return np.unique(np.concatenate([endpoints, bin_starts + bins.argmin(axis=1), bin_starts + bins.argmax(axis=1)]))


def compute_bin_means(values: np.ndarray, max_bins: int) -> tuple[IntArray, FloatArray]:
    """Split the rows of `values` into at most `max_bins` bins, and return each bin's start index and mean."""
    bin_size = compute_bin_size(len(values), max_bins)
    bin_starts = np.arange(0, len(values), bin_size)
    return bin_starts, np.array([values[start : start + bin_size].mean(axis=0) for start in bin_starts])
