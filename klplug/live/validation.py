"""Validation and conversion of the asset names and relatives that are passed to a learner."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError, ParameterError
from klplug.utils.typing import AssetName, FloatArray


def validate_asset_names(parameter: str, assets: Any) -> list[AssetName]:
    """Return `assets` as a list of distinct `str` or `int` names. Errors name `parameter`."""
    if isinstance(assets, str) or not isinstance(assets, Iterable):
        raise ParameterError(f"{parameter} must be a list of asset names, got {assets!r:.80}")
    names = [name.item() if isinstance(name, np.generic) else name for name in assets]
    for name in names:
        if not isinstance(name, str | int):
            raise ParameterError(f"asset names must be str or int, got {name!r} ({type(name).__name__}) in {parameter}")
    if len(set(names)) < len(names):
        raise ParameterError(f"asset names must be unique, got {max(names, key=names.count)!r} twice in {parameter}")
    return names


def convert_relatives_array(relatives: Any, asset_count: int) -> FloatArray:
    """Return `relatives` as a float array of length `asset_count`."""
    row = _convert_to_floats(relatives)
    if row.shape != (asset_count,):
        raise DataError(f"expected {asset_count} relatives, one for each asset, got shape {row.shape}")
    return row


def convert_relatives_mapping(
    relatives: Mapping[AssetName, Any], known_assets: Collection[AssetName]
) -> tuple[FloatArray, list[AssetName]]:
    """Return the relatives of `known_assets` followed by those of new assets, and the names of the new assets."""
    if isinstance(relatives, pd.DataFrame):
        raise DataError(
            "relatives must be one period, such as table.iloc[-1], got a DataFrame; use catch_up for a market"
        )
    unmatched = {name: None if value is pd.NA else value for name, value in relatives.items()}
    if len(unmatched) != len(relatives):
        raise DataError("relatives contains an asset name twice")
    row = [unmatched.pop(name, None) for name in known_assets]
    if unmatched and len(unmatched) == len(relatives):
        raise DataError(
            f"none of the names in relatives is a known asset: got {next(iter(unmatched))!r}, "
            f"expected names such as {next(iter(known_assets))!r}"
        )
    new_relatives = {name: value for name, value in unmatched.items() if not pd.isna(value)}
    return _convert_to_floats([*row, *new_relatives.values()]), validate_asset_names("relatives", new_relatives)


def mask_total_losses(
    row: FloatArray, total_losses: Any, columns: Mapping[AssetName, int]
) -> tuple[FloatArray, list[int]]:
    """Return a copy of `row` with NaN for the assets in `total_losses`, and the columns of those assets."""
    row, lost_columns = row.copy(), []
    for name in validate_asset_names("total_losses", total_losses):
        if name not in columns:
            raise DataError(f"total_losses contains {name!r}, which is not a known asset")
        if abs(row[columns[name]]) > 0:
            raise DataError(f"{name} is in total_losses, but its relative is {row[columns[name]]}")
        lost_columns.append(columns[name])
    row[lost_columns] = np.nan
    return row, lost_columns


def make_invalid_relative_error(assets: Iterable[AssetName], row: FloatArray) -> DataError:
    """Create the error that names the first value in `row` that is not positive or is infinite."""
    name, value = next((name, value) for name, value in zip(assets, row, strict=True) if value <= 0 or value == np.inf)
    remedy = "; if it is a total loss, name it in total_losses" if value == 0 else ""
    return DataError(
        f"relatives must be positive and finite, such as 1.01 for a rise of 1%, but {name} has {value}{remedy}"
    )


def _convert_to_floats(relatives: Any) -> FloatArray:
    try:
        return np.asarray(relatives, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"relatives must be numbers: {error}") from None
