"""Merging the panels of several files or sheets by date."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.panel import Panel
from klplug.tabular.table import check_cell_count, clean_label
from klplug.utils.calendar import get_local_days, is_daily
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName

_COPY_AFFIX_PATTERN = re.compile(r"(?i)^copy of | ?\(\d\d?\)$|[-_ ]+(?:copy|backup|old)(?: \(?\d+\)?)?$")
_DATE_SUFFIX_PATTERN = re.compile(r"[-_ ](?:19|20)\d\d(?:[-_]?\d\d){0,2}$")
_MAX_NOTE_COUNT = 8


def merge_asset_panels(panels: list[tuple[str, Panel]]) -> Panel:
    """Merge the panels of files or sheets, each given with the name of its source."""
    if all(_has_one_value_per_date(panel) for _, panel in panels):
        panels = [(name, merge_renamed_asset(panel)) for name, panel in panels]
    return _join_panels([_assign_asset_name(panel, name) for name, panel in panels])


def merge_renamed_asset(panel: Panel) -> Panel:
    """Merge the tickers of one asset's file or sheet under the latest, unless two have different values on a date."""
    if len(panel.assets) == 1 or not panel.has_asset_column or not _has_one_value_per_date(panel):
        return panel
    last_rows = np.where(np.isnan(panel.values), -1, np.arange(len(panel.values))[:, None]).max(axis=0)
    *old_names, name = (panel.assets[column] for column in np.argsort(last_rows, kind="stable"))
    note = f"{format_list(old_names)} renamed to {name}"
    values = np.fmax.reduce(panel.values, axis=1, keepdims=True)
    return replace(panel, values=values, assets=[name], notes=(*panel.notes, note))


def _has_one_value_per_date(panel: Panel) -> bool:
    """Return whether the columns share no date, except for equal values on the date of each change of name."""
    if len(panel.assets) == 1:
        return True
    shared_rows = panel.values[np.count_nonzero(~np.isnan(panel.values), axis=1) > 1]
    is_equal = np.fmax.reduce(shared_rows, axis=1) == np.fmin.reduce(shared_rows, axis=1)
    return len(shared_rows) < len(panel.assets) and bool(is_equal.all())


def _assign_asset_name(panel: Panel, source_name: str) -> Panel:
    """Name the asset after its file or sheet, unless a column names it, and make the dates timezone-naive."""
    dates = panel.dates
    if not isinstance(dates, pd.DatetimeIndex):
        raise DataError(f"{source_name} has no dates by which to align it with the other assets; pass `date_column`")
    if dates.tz is not None:
        dates = get_local_days(dates) if is_daily(dates) else dates.tz_convert(None)
    assets = panel.assets if panel.has_asset_column else [clean_label(source_name)]
    closes = panel.last_closes
    if not panel.has_asset_column:
        closes = {str(assets[0]): close for close in closes.values()}
    return replace(panel, dates=dates.as_unit("us"), assets=assets, last_closes=closes)


def _join_panels(panels: list[Panel]) -> Panel:
    """Outer-join `panels` on their dates."""
    _check_distinct_assets(panels)
    assets = [asset for panel in panels for asset in panel.assets]
    dates = pd.DatetimeIndex(np.unique(np.concatenate([np.asarray(panel.dates) for panel in panels])))
    check_cell_count(len(dates), len(assets))
    values = np.full((len(dates), len(assets)), np.nan, order="F")
    column = 0
    for panel in panels:
        values[dates.searchsorted(np.asarray(panel.dates)), column : column + len(panel.assets)] = panel.values
        column += len(panel.assets)
    notes = tuple(dict.fromkeys(note for panel in panels for note in panel.notes))
    excluded_names = frozenset[str]().union(*(panel.excluded_names for panel in panels))
    first_label = next((panel.first_label for panel in panels if panel.first_label is not None), None)
    closes = {name: close for panel in panels for name, close in panel.last_closes.items()}
    notes = notes[:_MAX_NOTE_COUNT]
    return Panel(
        values, assets, dates, notes, excluded_names=excluded_names, first_label=first_label, last_closes=closes
    )


def _check_distinct_assets(panels: list[Panel]) -> None:
    """Reject an asset that is copied or split across files, since each file would count as a separate asset."""
    first_occurrences: dict[str, tuple[AssetName, Panel]] = {}
    for panel in panels:
        for asset in panel.assets:
            name = _COPY_AFFIX_PATTERN.sub("", str(asset))
            first_asset, first_panel = first_occurrences.setdefault(_DATE_SUFFIX_PATTERN.sub("", name), (asset, panel))
            if first_panel is panel:
                continue
            is_copy = _COPY_AFFIX_PATTERN.sub("", str(first_asset)) == name
            # Names of bonds and futures also differ only by a date suffix, but their dates overlap.
            if is_copy or not np.isin(np.asarray(first_panel.dates), np.asarray(panel.dates)).any():
                raise DataError(
                    f"{first_asset!r} and {asset!r} are one asset in two files; concatenate them, or remove one"
                )
