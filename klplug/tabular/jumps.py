"""Detection of moves that are far outside an asset's own history, such as splits and wrong prices."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.options import ReaderOptions
from klplug.utils.calendar import format_timestamp
from klplug.utils.typing import AssetName, FloatArray

_MIN_PRICE_RATIO = 1.1  # a smaller move is never reported
_MIN_RETURN_RATIO = 1.45  # returns are usually adjusted already, so only moves of the size of a split are reported
_MAX_ISOLATED_RATIO = 10
_MAX_SPIKE_RATIO = 5
_OUTLIER_MULTIPLE = 15  # of the typical absolute log return
_MIN_SPLIT_RATIO = 1.22  # earnings announcements often cause smaller moves, so these need twice the multiple
_MAX_TYPICAL_MOVE = 0.3
_HISTORY_RADIUS = 30
_NEIGHBOR_RADIUS = 3


class Jump(NamedTuple):
    """An outlier among the relatives. `is_extreme` marks those that the option `jumps` applies to."""

    period: int
    column: int
    ratio: float
    is_extreme: bool


def resolve_jumps(
    relatives: FloatArray, assets: Sequence[AssetName], dates: "pd.Index[Any]", options: ReaderOptions
) -> list[tuple[int, str]]:
    """Return the period and the description of each jump, and apply `options.jumps` to `relatives` in place."""
    min_ratio = _MIN_PRICE_RATIO if options.is_price_kind else _MIN_RETURN_RATIO
    # Reducing the whole array is much faster than reducing each of a few columns.
    if np.fmin.reduce(relatives, axis=None) >= 1 / min_ratio and np.fmax.reduce(relatives, axis=None) <= min_ratio:
        return []
    jumps = [
        jump
        for column in _find_candidate_columns(relatives, min_ratio)
        for jump in _find_jumps(np.ascontiguousarray(relatives[:, column]), column, min_ratio)
    ]
    # Messages abbreviate long lists, so the largest moves come first.
    jumps.sort(key=lambda jump: -abs(math.log(jump.ratio)))

    def format_jump(jump: Jump) -> str:
        return f"{assets[jump.column]} on {format_timestamp(dates[jump.period])} (x{jump.ratio:.4g})"

    extreme_jumps = [jump for jump in jumps if jump.is_extreme]
    if extreme_jumps and options.jumps is None and options.is_price_kind:
        suffix = f" and {len(extreme_jumps) - 3} more" if len(extreme_jumps) > 3 else ""
        raise DataError(
            f"implausible price move: {', '.join(map(format_jump, extreme_jumps[:3]))}{suffix}; correct the price or "
            'use adjusted prices, or pass jumps="keep" if it is real, or jumps="ignore" for a relative of 1'
        )
    descriptions = []
    for jump in jumps:
        is_ignored = jump.is_extreme and options.jumps == "ignore"
        if is_ignored:
            relatives[jump.period, jump.column] = 1.0
        prefix = "move replaced by a relative of 1" if is_ignored else "possible price error or unadjusted split"
        descriptions.append((jump.period, f"{prefix}: {format_jump(jump)}"))
    return descriptions


def _find_candidate_columns(relatives: FloatArray, min_ratio: float) -> list[int]:
    """Return the columns that may have a jump, by testing the large moves of all columns in one vectorized pass."""
    is_large = (relatives < 1 / min_ratio) | (relatives > min_ratio)
    if np.count_nonzero(is_large) * _HISTORY_RADIUS > relatives.size:  # the windows would be larger than the array
        return np.flatnonzero(is_large.any(axis=0)).tolist()
    periods, columns = np.divmod(np.flatnonzero(is_large), relatives.shape[1])
    rows = periods[:, None] + np.arange(-_HISTORY_RADIUS - 1, _HISTORY_RADIUS + 1)
    windows = relatives[rows.clip(0, len(relatives) - 1), columns[:, None]]
    magnitudes = np.abs(np.log(np.where((windows > 0) & (rows >= 0) & (rows < len(relatives)), windows, np.nan)))
    sizes = magnitudes[:, _HISTORY_RADIUS + 1]
    thresholds = sizes / _get_outlier_multiples(sizes)
    # A move after a gap is scaled down in `_find_jumps`, so it is not counted. The count includes the move itself.
    counts = ((magnitudes[:, 1:] > thresholds[:, None]) & ~np.isnan(magnitudes[:, :-1])).sum(axis=1)
    return sorted(set(columns[(counts <= _HISTORY_RADIUS + 1) | (thresholds > _MAX_TYPICAL_MOVE)].tolist()))


def _get_outlier_multiples(magnitudes: FloatArray) -> FloatArray:
    return np.where(magnitudes > math.log(_MIN_SPLIT_RATIO), _OUTLIER_MULTIPLE, 2.0 * _OUTLIER_MULTIPLE)


def _find_jumps(relatives: FloatArray, column: int, min_ratio: float) -> Iterator[Jump]:
    """Yield the jumps among one asset's relatives."""
    periods = np.flatnonzero(relatives > 0)
    if not len(periods):
        return
    moves = np.log(relatives[periods])
    magnitudes = np.abs(moves)
    indices = np.flatnonzero(magnitudes > math.log(min_ratio))
    multiples = _get_outlier_multiples(magnitudes[indices])
    if periods[-1] - periods[0] >= len(periods):  # a move across a gap accumulates the variance of the whole gap
        magnitudes /= np.sqrt(np.diff(periods, prepend=periods[0] - 1))
    # A short history is weak evidence of low volatility. The long-run bound also keeps the candidates few.
    min_typical_move = max(
        _MAX_TYPICAL_MOVE / min(max(len(moves) - 1, 1), 100),
        _compute_typical_move(magnitudes[:: 1 + len(moves) // 500]) / 2 if len(moves) > _HISTORY_RADIUS else 0,
    )
    is_candidate = magnitudes[indices] > multiples * min_typical_move
    is_extreme_by_index: dict[int, bool] = {}
    for index, multiple in zip(indices[is_candidate].tolist(), multiples[is_candidate].tolist(), strict=True):
        history = _get_surrounding_values(magnitudes, index, _HISTORY_RADIUS)
        typical_move = max(_compute_typical_move(history), min_typical_move)
        size = abs(moves[index])
        if index in is_extreme_by_index or magnitudes[index] <= multiple * typical_move:
            continue
        is_reversed = np.abs(moves[index : index + _NEIGHBOR_RADIUS + 1].cumsum()) < size / 5
        if is_reversed.any() and _exceeds_ratio(size, _MAX_SPIKE_RATIO):
            spike = range(index, index + int(is_reversed.argmax()) + 1)
            is_extreme_by_index |= {member: True for member in spike if abs(moves[member]) > size / 5}
            continue
        # A crash or a rally has other large moves nearby. A move that only undoes this one is not evidence of either.
        neighbors = _get_surrounding_values(moves, index, _NEIGHBOR_RADIUS)
        neighbors = neighbors[np.abs(neighbors + moves[index]) >= size / 5]
        is_isolated = not (np.abs(neighbors) > max(size / 5, _OUTLIER_MULTIPLE / 2 * typical_move)).any()
        is_large = _exceeds_ratio(size, _MAX_ISOLATED_RATIO)
        if is_isolated or is_large:
            is_extreme_by_index[index] = is_isolated and is_large
    for index, is_extreme in is_extreme_by_index.items():
        yield Jump(int(periods[index]), column, float(relatives[periods[index]]), is_extreme)


def _exceeds_ratio(log_size: float, ratio: float) -> bool:
    return bool(log_size > math.log(ratio) + 1e-12)


def _get_surrounding_values(values: FloatArray, index: int, radius: int) -> FloatArray:
    return np.concatenate([values[max(index - radius, 0) : index], values[index + 1 : index + radius + 1]])


def _compute_typical_move(magnitudes: FloatArray) -> float:
    """Return the lower median. Zeros are omitted unless the price is almost constant, so that one tick is typical."""
    nonzero = magnitudes[magnitudes > 0]
    sample = np.sort(nonzero if len(nonzero) >= 3 else magnitudes)
    return min(float(sample[(len(sample) - 1) // 2]), _MAX_TYPICAL_MOVE) if len(sample) else 0.0
