"""Reading the fields of a `DatedTable` from a frame or a file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.io.errors import wrap_read_errors
from klplug.io.panel_reader import read_panel
from klplug.market.timing import get_last_days, infer_label_unit
from klplug.tabular.options import SignalOptions
from klplug.tabular.panel import Panel, build_panel
from klplug.tabular.table import clean_label, convert_to_table
from klplug.utils.calendar import get_local_days, is_daily, to_utc_array

OPTION_NAMES = ("date_column", "asset_column", "value_column", "date_order", "exclude", "sheet", "encoding")
_MIN_YEAR = 1700  # the reader decides whether larger integers are dates


def read_frame_fields(label: str, source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of the table in a frame, a series, an array or a mapping. Errors name `label`."""
    with wrap_read_errors(label):
        return convert_to_fields(_build_panel(source, SignalOptions(**options)))


def read_file_fields(path: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of the table in a file or a directory."""
    try:
        with wrap_read_errors(path):
            return convert_to_fields(read_panel(path, SignalOptions(**options))[0])
    except DataError as error:
        # Without their quotes, the command line does not replace the keywords by the flags of the market's file.
        names = "|".join(OPTION_NAMES)
        message, keyword_count = re.subn(rf'`({names})`|\b((?:{names})=)"([^"]*)"', r"\1\2\3", str(error))
        hint = f" (in a spec string, as [path={path};OPTION=VALUE])" if keyword_count else ""
        raise DataError(message + hint) from error.__cause__


def get_file_version(path: str) -> object:
    """Return a value that changes when the file does."""
    with wrap_read_errors(path):
        file = Path(path).expanduser()
        status = file.stat()
    return object() if file.is_dir() else (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)


def _build_panel(source: Any, options: SignalOptions) -> Panel:
    if isinstance(source, Mapping) and all(map(np.isscalar, source.values())):
        source = pd.Series(source)
    if isinstance(source, pd.Series | pd.DataFrame) and options == SignalOptions():
        frame = pd.DataFrame(source)
        if _is_clean_frame(frame):
            return Panel(frame.to_numpy(float, na_value=np.nan), list(map(clean_label, frame.columns)), frame.index, ())
    return build_panel(convert_to_table(source), options)


def convert_to_fields(panel: Panel) -> dict[str, Any]:
    """Return the fields of the table in a parsed panel."""
    if np.isinf(panel.values).any():
        raise DataError("a value is infinite; correct it, or leave it missing")
    dates, fields = panel.dates, {"values": panel.values, "columns": tuple(map(str, panel.assets))}
    if dates is None:
        return {**fields, "times": np.arange(len(panel.values), dtype=float), "unit": "row"}
    if not isinstance(dates, pd.DatetimeIndex):
        return {**fields, "times": dates.to_numpy(float), "unit": "number"}
    if label_unit := infer_label_unit(panel):
        return {**fields, "times": get_last_days(to_utc_array(dates), label_unit), "unit": "M"}
    if is_daily(dates):
        time_zone = str(dates.tz) if dates.tz else None
        return {**fields, "times": to_utc_array(get_local_days(dates)), "unit": "D", "time_zone": time_zone}
    return {**fields, "times": to_utc_array(dates), "unit": "utc" if dates.tz else "us"}


def _is_clean_frame(frame: pd.DataFrame) -> bool:
    """Return whether `frame` is a wide numeric table over ascending timestamps or periods, and needs no inference."""
    has_labels = isinstance(frame.index, pd.DatetimeIndex) or (
        frame.index.dtype.kind == "i"
        and not frame.index.equals(pd.RangeIndex(len(frame)))
        and frame.index.max() < _MIN_YEAR
    )
    is_ordered = frame.index.is_monotonic_increasing and frame.index.is_unique and frame.columns.is_unique
    is_numeric = all(dtype.kind in "fiu" for dtype in frame.dtypes)
    return not frame.empty and has_labels and is_ordered and is_numeric and frame.columns.nlevels == 1
