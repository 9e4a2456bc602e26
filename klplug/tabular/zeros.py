"""Values that imply a price of 0: placeholders before a listing, and total losses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.options import ReaderOptions
from klplug.tabular.value_parser import CellFormatter
from klplug.utils.calendar import format_timestamp
from klplug.utils.typing import AssetName, FloatArray


def check_no_interior_zeros(values: FloatArray, options: ReaderOptions, format_cell: CellFormatter) -> None:
    """Reject a total loss that other values follow. The rows of `values` are in date order."""
    for column in np.flatnonzero(np.fmin.reduce(values, axis=0) == options.total_loss_value).tolist():
        series = values[:, column]
        if not len(valid_rows := np.flatnonzero(series > options.total_loss_value)):
            continue
        first_row = int(valid_rows[0]) if options.is_price_kind else 0
        if options.is_price_kind and len(valid_rows) == 1 and 0 in series[:first_row] and 0 in series[first_row:]:
            raise DataError(
                f"{format_cell(int(np.argmax(series == 0)), column)} is 0, like all but one of its values, as in a "
                "column of dividends or split ratios; pass `exclude` with the name of that column"
            )
        if len(rows := first_row + np.flatnonzero(series[first_row : valid_rows[-1]] == options.total_loss_value)):
            problem = (
                "but a price can be zero only before an asset's first price or after its last; clear the cell if the "
                "price is missing, or pass `exclude` if the column is not a price, or `kind` if the values are returns"
                if options.is_price_kind
                else "a loss of 100%, but the asset has later values; correct it, or clear the later values"
                + ', or pass kind="percent" if 1 means 1%' * (options.kind == "returns")
            )
            raise DataError(f"{format_cell(int(rows[0]), column)} is {options.total_loss_value:g}, {problem}")


def clear_redundant_zeros(
    values: FloatArray, assets: Sequence[AssetName], dates: "pd.Index[Any] | None", options: ReaderOptions
) -> FloatArray:
    """Return a copy of `values` with NaN for zero prices before a listing and for repetitions of a total loss."""

    def format_row(row: int) -> str:
        return f"row {row}" if dates is None else format_timestamp(dates[row])

    check_no_interior_zeros(values, options, lambda row, column: f"{assets[column]} on {format_row(row)}")
    is_zero = values == options.total_loss_value
    is_loss = is_zero.copy()
    if options.is_price_kind:
        is_loss &= np.logical_or.accumulate(values > 0, axis=0)
    is_loss[1:] &= ~np.logical_or.accumulate(is_loss, axis=0)[:-1]
    if options.is_price_kind and (is_placeholder := (is_loss.sum(axis=1) > 1) & ~(values > 0).any(axis=1)).any():
        raise DataError(f"every price on {format_row(int(is_placeholder.argmax()))} is 0; fill in or remove the row")
    return np.where(is_zero & ~is_loss, np.nan, values)
