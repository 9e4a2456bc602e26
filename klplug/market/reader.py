"""Reading a market from a file or a directory."""

import os
from collections.abc import Sequence
from pathlib import Path

from klplug.errors import DataError
from klplug.io.errors import wrap_read_errors
from klplug.io.panel_reader import read_panel
from klplug.market.market import Market
from klplug.tabular.options import ReaderOptions
from klplug.utils.files import PathLike

__all__ = ["read_market"]


def read_market(
    path: PathLike,
    kind: str | None = None,
    date_column: str | None = None,
    asset_column: str | None = None,
    value_column: str | None = None,
    date_order: str | None = None,
    *,
    exclude: str | Sequence[str] | None = None,
    jumps: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    drop_time: bool = False,
) -> Market:
    """Read a market from a file, or from a directory with one file per asset or per date.

    The table may be wide (one column per asset) or long (one row per date and asset). Options that are None are
    inferred from the column names and contents. Column names match regardless of case and punctuation.

    Parameters
    ----------
    path
        A delimited text file (optionally gzipped), a workbook, a Parquet file, a MAT file or a directory.
    kind
        What the values are: "prices", "relatives" (1.01 is a gain of 1%), "returns" (0.01) or "percent" (1). The
        default is "relatives" for a MAT file and "prices" otherwise. Prices centered on 1 need an explicit "prices".
    date_column
        The name of the column of dates.
    asset_column
        The name of the column of asset names in a long table.
    value_column
        The name of the field to read, such as "Open". The default is the adjusted close, or else the close.
    date_order
        "dmy", "mdy" or "ymd": the order of the fields in ambiguous dates such as 01/02/03.
    exclude
        The names of columns, or of assets in a long table or a directory, that are not read.
    jumps
        The treatment of a price move that is too large to accept by default: "keep" it, or "ignore" it, which gives it
        a relative of 1.
    sheet
        The name of the sheet to read from a workbook. By default, hidden sheets are not read.
    encoding
        The encoding of a text file, such as "cp1251". The default is UTF-8, UTF-16 or Windows-1252.
    drop_time
        Whether to align daily values by calendar date, although their time of day differs by asset.

    Returns
    -------
    Market
        The market. Its `describe` method reports how the input was interpreted.

    Raises
    ------
    DataError
        If the input is unreadable, ambiguous or invalid, or its values contradict `kind`.
    LimitError
        If the input exceeds 2 GB or 250 million values.
    ParameterError
        If `kind` or `date_order` is not one of the listed values, `encoding` is unknown, or `sheet` is given for a
        file that is not a workbook.

    Warns
    -----
    KlplugWarning
        If a price move is far outside the asset's history, or percent returns appear to be fractions.
        `Market.warnings` has the full list.
    """
    if not isinstance(path, str | os.PathLike):
        raise DataError(
            f"path must be str or os.PathLike, got {type(path).__name__}; for a table in memory, use Market.from_prices"
        )
    if kind is None and Path(path).suffix.lower() == ".mat":
        kind = "relatives"
    options = ReaderOptions(
        kind, date_column, asset_column, value_column, date_order, exclude, jumps, sheet, encoding, drop_time
    )
    with wrap_read_errors(str(path)):
        panel, name = read_panel(path, options)
        return Market.from_panel(panel, options, name)
