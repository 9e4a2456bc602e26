"""Statistical checks that values are of the declared kind."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from klplug.errors import DataError
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName, FloatArray


def check_not_ohlc(values: FloatArray, assets: Sequence[AssetName]) -> None:
    """Reject four adjacent columns that behave like one asset's open, high, low and close, whatever their names."""
    for first_column in range(min(values.shape[1] - 3, 5)):
        columns = slice(first_column, first_column + 4)
        bars = values[:500, columns]
        bars = bars[((bars > 0) & (bars < np.inf)).all(axis=1)]
        if len(bars) >= 10 and _is_ohlc(np.log(bars)):
            raise DataError(
                f"columns {format_list(assets[columns])} appear to be the open, high, low and close "
                "of one asset; pass `value_column` with the name of the close"
            )


def _is_ohlc(log_prices: FloatArray) -> bool:
    """Return whether two of four columns bound a narrow range, within which the other two often cross."""
    max_frequency = (log_prices == log_prices.max(axis=1, keepdims=True)).mean(axis=0)
    min_frequency = (log_prices == log_prices.min(axis=1, keepdims=True)).mean(axis=0)
    for high, low in permutations(range(4), 2):
        if max_frequency[high] > 0.95 and min_frequency[low] > 0.95:
            open_and_close = np.delete(log_prices, [high, low], axis=1)
            changes = open_and_close[:, 0] - open_and_close[:, 1]
            signs = np.sign(changes[changes != 0])
            crossing_rate = np.mean(np.diff(signs) != 0) if len(signs) > 5 else 0
            ranges = log_prices[:, high] - log_prices[:, low]
            midpoint_step = np.abs(np.diff(log_prices[:, high] + log_prices[:, low])).mean() / 2
            is_range_stable = np.abs(np.diff(ranges)).mean() < 2 * midpoint_step
            is_range_narrow = np.mean(ranges) < 4 * midpoint_step
            return bool(crossing_rate > 0.15 and is_range_narrow and is_range_stable)
    return False


def check_kind(values: FloatArray, kind: str | None) -> None:
    """Reject `values` whose statistics contradict `kind`. No row or column of `values` may be all NaN."""
    if kind is None and _is_relative_like(values):
        raise DataError(
            f"values are centered on 1 (median {np.nanmedian(_sample_values(values)):.5g}), as price relatives are; "
            'pass kind="relatives", or kind="prices" to override'
        )
    if kind in (None, "prices") or len(values) < 5:
        return
    sample = _sample_values(values)
    if kind != "relatives" and np.nanmin(sample) > 0 and _is_relative_like(values):
        raise DataError(
            f"values are centered on 1 (median {np.nanmedian(sample):.5g}), so they appear to be price relatives, "
            f'not {kind}; pass kind="relatives"'
        )
    if _is_price_like(sample, kind):
        raise DataError(
            f"values appear to be prices or running totals (median {np.nanmedian(sample):.4g}), not {kind}; "
            'for prices, pass kind="prices"'
        )


def find_scale_warning(values: FloatArray, kind: str | None) -> str | None:
    """Return a warning if percent returns are small enough to be fractions, as intraday returns can also be."""
    if kind != "percent" or len(values) < 5:
        return None
    sample = _sample_values(values)
    if np.nanmin(sample) >= 0 or np.nanquantile(np.abs(sample), 0.9) >= 0.05:
        return None
    return (
        'with kind="percent", 90% of the sampled returns are below 0.05% in magnitude; '
        'if 0.01 means 1%, pass kind="returns"'
    )


def _sample_values(values: FloatArray) -> FloatArray:
    """Return up to 250 rows of up to 40 evenly spaced columns, each starting at its first finite value."""
    columns = values[:, :: -(-values.shape[1] // 40)]
    rows = np.isfinite(columns).argmax(axis=0) + np.arange(min(len(values), 250))[:, None]
    sample = np.take_along_axis(columns, np.minimum(rows, len(values) - 1), axis=0)
    return np.where(rows < len(values), sample, np.nan)


def _is_relative_like(values: FloatArray) -> bool:
    """Return whether values lie on both sides of 1 with low autocorrelation; that of prices is high."""
    sample = _sample_values(values)
    sample = sample[:, (sample > 0).any(axis=0)]
    if not sample.size:
        return False
    log_values = np.log(np.where(sample > 0, sample, np.nan))  # a total loss has no logarithm
    if len(log_values) < 12 and not log_values[0].any():
        return False  # a short price series normalized to start at 1
    is_centered = (np.abs(np.nanmedian(log_values, axis=0)) < 0.35).all()
    has_both_signs = ((log_values > 0).any(axis=0) & (log_values < 0).any(axis=0)).any()
    squared_steps = np.diff(log_values, axis=0) ** 2
    return bool(
        is_centered
        and has_both_signs
        and np.isfinite(squared_steps).any()
        and np.nanmean(squared_steps) > 0.8 * np.nanmean(log_values**2)
    )


def _is_price_like(sample: FloatArray, kind: str | None) -> bool:
    """Return whether values are large with small relative changes, or scale like a random walk."""
    if np.nanmin(sample) > 0 and _compute_median_magnitude(sample) > (0.15 if kind == "returns" else 3):
        return 0 < _compute_median_magnitude(np.diff(np.log(sample), axis=0)) < 0.05
    returns = sample - 1 if kind == "relatives" else sample / 100 if kind == "percent" else sample
    if len(sample) < 100 or _compute_median_magnitude(returns) <= 0.02:
        return False  # interest rates are also random walks, but of small magnitude
    # In a random walk, the change over 9 steps is about 3 times the change over 1.
    one_step_change = _compute_median_magnitude(sample[1:] - sample[:-1])
    return 2 * one_step_change < _compute_median_magnitude(sample[9:] - sample[:-9]) < 5 * one_step_change


def _compute_median_magnitude(values: FloatArray) -> float:
    magnitudes = np.abs(values[~np.isnan(values)])
    return float(np.median(magnitudes)) if len(magnitudes) else 0.0
