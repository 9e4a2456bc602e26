"""Reading traded values, for market impact, from a price file or from a file of their own."""

import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from klplug.errors import DataError, ParameterError, emit_warning, make_unknown_name_error
from klplug.io.errors import wrap_read_errors
from klplug.io.panel_reader import read_panel
from klplug.market.dated_table import DatedTable
from klplug.market.table_reader import convert_to_fields
from klplug.tabular.options import ReaderOptions, SignalOptions
from klplug.tabular.panel import Panel
from klplug.utils.files import PathLike
from klplug.utils.validation import validate_parameter

READER_OPTION_NAMES = [field.name for field in fields(ReaderOptions)]
_SHARED_OPTION_NAMES = ("date_order", "encoding", "drop_time")


def read_volume(
    path: PathLike,
    volume_unit: Literal["shares", "currency"],
    *,
    prices: PathLike | None = None,
    volume_column: str | None = None,
    price_column: str | None = None,
    **options: Any,
) -> DatedTable:
    """Read each asset's traded value by date, for `SquareRootImpact`.

    Parameters
    ----------
    path
        A file or directory in any format of `read_market`: one with a volume field, or a table of volumes alone.
    volume_unit
        What the volumes count. "shares" are multiplied by the price of the same date. It has no default, because
        vendors give both under the same header.
    prices
        The price file, if it is not `path`.
    volume_column
        The name of the volume field. The default is "volume", if there is one.
    price_column
        The name of the field that multiplies shares. The default is the unadjusted close, or else the market's field.
    **options
        The keywords of `read_market` for the price file. `date_order`, `encoding` and `drop_time` also apply to `path`.

    Returns
    -------
    DatedTable
        The traded values in currency.

    Raises
    ------
    DataError
        If a file is unreadable, has no volumes or a negative one, or has no prices for its shares.
    ParameterError
        If `volume_unit` or an option is unknown.

    Warns
    -----
    KlplugWarning
        If shares are multiplied by an adjusted price.
    """
    volume_unit = validate_parameter("`volume_unit`", volume_unit, Literal["shares", "currency"])
    if unknown_names := [name for name in options if name not in READER_OPTION_NAMES]:
        raise make_unknown_name_error("option", unknown_names[0], READER_OPTION_NAMES)
    price_options, prices = ReaderOptions(**options), None if prices is None or Path(prices) == Path(path) else prices
    layout = {name: value for name, value in options.items() if prices is None or name in _SHARED_OPTION_NAMES}
    volume_options = replace(SignalOptions(**layout), kind="returns", value_column=None)
    if volume_column or (volume_unit == "shares" and prices is None):
        panel = _require_field(path, volume_options, volume_column or "volume", "volume_column")
    else:
        panel = _read_field(path, volume_options, "volume") or _read_volume_table(path, volume_options)
    table = DatedTable(**convert_to_fields(panel), label="volume")
    if (table.values < 0).any():
        raise DataError(f"{path} has the negative volume {np.nanmin(table.values):g}")
    if volume_unit == "currency":
        return table
    price_panel = _read_prices(prices or path, price_options, price_column)
    return _multiply_by_prices(table, DatedTable(**convert_to_fields(price_panel), label="the price file"))


def _read_panel(path: PathLike, options: ReaderOptions) -> Panel:
    with wrap_read_errors(str(path)):
        return read_panel(path, options)[0]


def _read_field(path: PathLike, options: ReaderOptions, name: str) -> Panel | None:
    """Return the field `name`, or None if the file does not have it."""
    try:
        return _read_panel(path, replace(options, value_column=name))
    except DataError as error:
        if f"`value_column` {name!r}" not in str(error):
            raise
    return None


def _require_field(path: PathLike, options: ReaderOptions, name: str, keyword: str) -> Panel:
    if panel := _read_field(path, options, name):
        return panel
    raise DataError(f"{path} has no column {name!r}; pass its name as `{keyword}`, or give a file that has it")


def _read_volume_table(path: PathLike, options: ReaderOptions) -> Panel:
    """Read a file that holds only volumes."""
    if _read_field(path, options, "close"):
        raise DataError(f"{path} has prices, but no column 'volume'; pass `volume_column`")
    try:
        return _read_panel(path, options)
    except DataError as error:
        raise DataError(str(error).replace("`value_column`", "`volume_column`")) from error.__cause__


def _read_prices(path: PathLike, options: ReaderOptions, price_column: str | None) -> Panel:
    if price_column:
        return _require_field(path, replace(options, kind="prices"), price_column, "price_column")
    if close_panel := _read_field(path, replace(options, kind="prices"), "close"):
        return close_panel
    if not options.is_price_kind or str(path).lower().endswith(".mat"):
        raise ParameterError(f"{path} has no prices to multiply the shares by; pass `price_column`")
    panel = _read_panel(path, options)
    if note := next((note for note in panel.notes if re.match("column .*adj", note, re.IGNORECASE)), None):
        emit_warning(
            f"shares are multiplied by the {note} of {path}, which understates the traded value before each "
            "dividend unless the shares are adjusted too; pass `price_column` if the file has unadjusted prices"
        )
    return panel


def _multiply_by_prices(shares: DatedTable, prices: DatedTable) -> DatedTable:
    """Use the latest row of `prices` at each date of `shares`. An asset without prices has no traded value."""
    if shares.unit != prices.unit:
        raise DataError("the volumes and the prices must have dates of the same resolution")
    assets = shares.columns or ()
    is_single_asset = assets[0].lower().endswith("volume") and shares.values.shape[1] == prices.values.shape[1] == 1
    rows = np.searchsorted(np.asarray(prices.times), np.asarray(shares.times), side="right") - 1
    values = (prices.values if is_single_asset else prices.select_columns(assets))[rows]
    values[rows < 0] = np.nan
    return replace(shares, values=shares.values * values)
