"""Deterministic checks of values and dates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.options import ReaderOptions
from klplug.tabular.value_parser import CellFormatter
from klplug.utils.calendar import format_timestamp, get_local_days
from klplug.utils.typing import AssetName, BoolArray, FloatArray


def check_value_range(values: FloatArray, options: ReaderOptions, format_cell: CellFormatter) -> bool:
    """Reject infinite values and values that imply a negative price. Return whether any implies a price of 0."""
    kind, lower_bound = options.kind or "prices", options.total_loss_value
    min_value = np.fmin.reduce(values, axis=None)
    if not (min_value < lower_bound or np.fmax.reduce(values, axis=None) == np.inf):
        return bool(min_value == lower_bound)
    row, column = map(int, np.unravel_index(np.argmax((values < lower_bound) | (values == np.inf)), values.shape))
    value = values[row, column]
    negative_counts, counts = (values < 0).sum(axis=0), np.isfinite(values).sum(axis=0)
    is_signed = lower_bound == 0 and negative_counts[column] > max(1, 0.15 * counts[column])
    # The returns of cash are never negative either, but they are small.
    has_positive_column = ((negative_counts == 0) & (np.fmax.reduce(values, axis=0) > 0.9)).any()
    if np.isinf(value):
        problem = "which is not finite; correct or clear the cell"
    elif is_signed and has_positive_column:
        problem = (
            f"and over 15% of that column is negative, so it does not hold {kind}; pass `exclude` with its name, "
            'or kind="percent" if every column holds percent returns'
        )
    elif lower_bound == 0 and negative_counts.sum() > 0.15 * counts.sum():
        problem = (
            f"and over 15% of the values are negative, so they appear to be returns, not {kind}; "
            'pass kind="returns" or kind="percent"'
        )
    elif kind == "returns":
        problem = 'a loss of more than 100%; correct it, or pass kind="percent" if 1 means 1%'
    elif kind == "prices":
        problem = "but a price cannot be negative; correct or clear the cell, or pass `kind` if the values are returns"
    else:
        problem = f"a loss of more than 100%; correct it, or write a total loss as {lower_bound:g}"
    raise DataError(f"{format_cell(row, column)} is {value:.12g}, {problem}")


def check_time_of_day_alignment(has_value: BoolArray, assets: Sequence[AssetName], dates: "pd.Index[Any]") -> None:
    """Reject daily values whose time of day differs by asset, since such assets never have a price in one period."""
    if not isinstance(dates, pd.DatetimeIndex) or has_value.all():
        return
    days = get_local_days(dates)
    if (is_same_day := days[1:] == days[:-1]).any() and all(days[row_mask].is_unique for row_mask in has_value.T):
        row = int(is_same_day.argmax())
        first, second = (f"{assets[has_value[i].argmax()]} at {format_timestamp(dates[i])}" for i in (row, row + 1))
        raise DataError(
            f"daily values differ in their time of day ({first}, {second}); pass drop_time=True to align them by date"
        )
