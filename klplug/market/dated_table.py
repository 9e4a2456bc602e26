"""A user's signals by date, and their alignment with a market's periods and assets."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from klplug.errors import DataError, ParameterError, make_unknown_name_error
from klplug.market.data_parameter import DataParameter, match_names
from klplug.market.market import Market
from klplug.market.table_reader import OPTION_NAMES, get_file_version, read_file_fields, read_frame_fields
from klplug.market.timing import (
    compute_closes,
    compute_cutoffs,
    has_one_close_per_day,
)
from klplug.utils.calendar import format_timestamp, is_daily
from klplug.utils.formatting import format_list
from klplug.utils.specs import format_value, parse_pairs
from klplug.utils.typing import AssetName, FloatArray, IntArray

_NUMBERED_UNITS = ("row", "number")


@dataclass(frozen=True, eq=False, repr=False)
class DatedTable(DataParameter):
    """Rows of numbers by date, with a column for each asset or a single one. Create one with `convert`.

    A row dated d is known at the close of d, and applies to the period that starts at d. The latest row at or before d
    holds. If the market has several periods in a row's day, month or year, the row is known at the end of that unit.

    Attributes
    ----------
    values
        A read-only array of shape (row_count, column_count), with NaN for a missing value.
    times
        The ascending date or period number of each row, or None for one row that always applies.
    columns
        The asset of each column, or None for a single series.
    unit
        What the rows are labeled with: "D" for days, "M" for months or years, which are dated at their last day, "us"
        for local times, "utc" for times in UTC, "number" for period numbers, or "row" for nothing.
    time_zone
        The time zone in which the days of `times` end, or None.
    label
        The name of the parameter that holds the table.
    path
        The file that it was read from, or None.
    options
        The options that the file was read with, as JSON.
    """

    kind = "dated table"
    example_value: ClassVar[float] = 1.0
    """A valid value, with which `check_plugin` fills a table."""
    times: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    unit: str = "row"
    time_zone: str | None = None
    label: str = field(default="table", compare=False)
    path: str | None = field(default=None, compare=False)
    options: str = field(default="{}", compare=False)

    @classmethod
    def convert(cls, label: str, source: Any, *, is_series: bool = False, **options: Any) -> Self:
        """Validate the value of a parameter.

        Parameters
        ----------
        label
            The parameter's name, for error messages.
        source
            A pandas or Polars frame or series, wide or long; a mapping from date to value; or the path of a file in any
            format of `read_market`, alone or as the entry `path` of a mapping of options. None gives a table without
            rows, which only `Learner.update` accepts.
        is_series
            Whether `source` must have one column, which belongs to no asset.
        **options
            `date_column`, `asset_column`, `value_column`, `date_order`, `exclude`, `sheet` and `encoding`, as in
            `read_market`.

        Returns
        -------
        Self
            The table.

        Raises
        ------
        DataError
            If `source` is unreadable, ambiguous or invalid.
        """
        source = parse_pairs(source) or source
        if isinstance(source, Mapping) and isinstance(source.get("path"), str | os.PathLike):
            options = {**source, **options}
            source = options.pop("path")
        if unknown_names := options.keys() - OPTION_NAMES:
            raise make_unknown_name_error(f"option of {label}", min(unknown_names), OPTION_NAMES)
        if source is None:
            return cls(np.empty((0, 1 if is_series else 0)), np.empty(0), None if is_series else (), label=label)
        if isinstance(source, str | os.PathLike):
            path = os.fspath(source)
            options_json = json.dumps(options, default=list)
            table_class: Any = cls
            return _read_file(table_class, label, path, options_json, get_file_version(path), is_series=is_series)  # type: ignore[no-any-return]
        if not isinstance(source, DatedTable):
            source = DatedTable(**read_frame_fields(label, source, options))
        if is_series and source.values.shape[1] != 1:
            raise DataError(f"{label} must have one column of values, got {format_list(source.columns or ())}")
        is_converted = type(source) is cls or (cls is DatedTable)
        if is_converted and source.label == label and is_series == (source.columns is None):
            return source  # type: ignore[no-any-return]
        values: dict[str, Any] = {item.name: getattr(source, item.name) for item in fields(DatedTable)}
        values.update(label=label, columns=None if is_series else source.columns)
        return cls(**values)

    def reload(self) -> Self:
        """Return the current contents of the table's file, or the table itself if it has none."""
        if self.path is None:
            return self
        return self.convert(self.label, self.path, is_series=self.columns is None, **json.loads(self.options))

    def compute_cutoffs(self, market: Market) -> np.ndarray:
        """Return the latest of `times` that can apply to each period of `market` and to the next one."""
        closes = compute_closes(market.dates, market.start, market.label_unit)
        if (self.unit in _NUMBERED_UNITS) == isinstance(closes, pd.DatetimeIndex):
            names = (market.name, self.label) if self.unit in _NUMBERED_UNITS else (self.label, market.name)
            raise DataError(f"{names[0]} has dates but {names[1]} has none, so they cannot be aligned")
        if self.unit == "row" and market.label_unit == "number":
            raise DataError(f"{market.name} has period numbers but {self.label} has none; add a column `period` to it")
        is_intraday = False
        if isinstance(closes, pd.DatetimeIndex):
            is_intraday = not has_one_close_per_day(closes[market.start is None :])
            if self.unit in ("us", "utc") and (self.unit == "utc") != bool(closes.tz) and not is_daily(closes[1:]):
                raise DataError(f"only one of {self.label} and {market.name} has a time zone; localize the other")
            if is_intraday and self.time_zone not in (None, str(closes.tz)):
                raise DataError(
                    f"{self.label} has days in the time zone {self.time_zone}, but {market.name} has intraday times "
                    f"in {closes.tz or 'none'}; give both the same time zone"
                )
        return compute_cutoffs(closes, self.unit, is_intraday=is_intraday)

    def find_rows(self, market: Market) -> IntArray:
        """Return the index of the row that applies to each period of `market` and to the next one, or -1 for none."""
        if self.times is None:
            return np.zeros(market.periods + 1, np.int64)
        if not len(self.times):
            raise ParameterError(
                f"{self.label} has no table; pass a frame or a file, as in target-weights:weights=FILE or "
                "kl:forecast=dated-returns,forecast.table=FILE"
            )
        rows = np.searchsorted(self.times, self.compute_cutoffs(market), side="right") - 1
        if rows[-1] < 0:
            raise DataError(f"{self.label} starts after {market.name} ends, so none of its rows applies")
        return rows

    def format_time(self, row: int) -> str:
        """Return the date or the period number of a row, for a message."""
        if self.times is None:
            return "the next period"
        time = self.times[row]
        return format_timestamp(f"{time:.15g}" if self.unit in _NUMBERED_UNITS else pd.Timestamp(time))

    def align(self, market: Market, assets: Sequence[AssetName] | None = None) -> FloatArray:
        """Return the row that applies to each period of `market` and to the next one.

        Parameters
        ----------
        market
            The market, which supplies the dates.
        assets
            The assets of the result's columns. The default is the market's.

        Returns
        -------
        FloatArray
            A read-only array with `market.periods + 1` rows, and NaN where the table has no value.

        Raises
        ------
        DataError
            If the table has no asset of the market or no row before its end, or only one of the two has dates.
        """
        if assets is not None:
            return self.build_rows(market, assets)
        if (aligned := self._aligned_by_market.get(market)) is None:
            aligned = self._aligned_by_market[market] = self.build_rows(market, market.assets)
            aligned.flags.writeable = False
        return aligned

    def build_rows(self, market: Market, assets: Sequence[AssetName]) -> FloatArray:
        """Compute the result of `align`. A subclass can override this to validate or complete the rows."""
        rows = self.find_rows(market)
        aligned = self.select_columns(assets).take(rows, axis=0)
        aligned[rows < 0] = np.nan
        return aligned

    def convert_row(self, row: Any, assets: Sequence[AssetName]) -> FloatArray:
        """Return the values for `assets` of a row that was passed to `Learner.update`. None is a missing row."""
        if row is None:
            return np.full(1 if self.columns is None else len(assets), np.nan)
        return self.create_from_row(row, assets).select_columns(assets).ravel()

    def create_from_row(self, row: Any, assets: Sequence[AssetName]) -> Self:
        """Return a table of this class with one undated row: a mapping by name, or an array ordered as `assets`."""
        is_named = hasattr(row, "items")
        names = None if self.columns is None else tuple(map(str, row.keys() if is_named else assets))
        try:
            values = np.array(
                [np.nan if pd.isna(value) else value for _, value in row.items()] if is_named else row, float
            )
        except TypeError, ValueError:
            values = np.array(np.inf)
        if np.isinf(values).any() or values.shape != (() if names is None else (len(set(names)),)):
            expected = "a finite number" if names is None else "one finite number for each asset, in order or by name"
            raise DataError(f"{self.label} must be {expected}, got {row!r:.80}")
        return type(self)(values.reshape(1, -1), columns=names, label=self.label)

    def get_warnings(self, market: Market) -> tuple[str, ...]:
        """Return the cached result of `list_warnings`."""
        if (messages := self._warnings_by_market.get(market)) is None:
            messages = self._warnings_by_market[market] = self.list_warnings(market)
        return messages

    def list_warnings(self, market: Market) -> tuple[str, ...]:
        """Return the warnings for a run on `market`: names that match in neither direction may be misspelled."""
        indices = self.match_columns(market.assets)
        if (indices >= 0).all():
            return ()
        unmatched_columns = np.array(self.columns)[indices < 0].tolist()
        is_matched = np.isin(np.arange(len(market.assets)), [*indices, market.cash_index])
        if is_matched.all():
            return ()
        unmatched_assets = [market.assets[index] for index in np.flatnonzero(~is_matched)]
        return (
            f"{self.label} has no column for {format_list(unmatched_assets)}, and {market.name} has no asset for its "
            f"columns {format_list(unmatched_columns)}; check the names",
        )

    def match_columns(self, assets: Sequence[AssetName]) -> IntArray:
        """Return the index in `assets` of each column, or -1."""
        return match_names(self.columns or (), assets)

    def select_columns(self, assets: Sequence[AssetName]) -> FloatArray:
        """Return `values` with a column for each of `assets`, or with the single column of a series."""
        if self.columns is None:
            return self.values
        if ((indices := self.match_columns(assets)) < 0).all():
            raise DataError(
                f"{self.label} has none of the assets {format_list(assets)}; it has {format_list(self.columns)}"
            )
        values = np.full((len(self.values), len(assets)), np.nan)
        values[:, indices[indices >= 0]] = self.values[:, indices >= 0]
        return values

    def find_revision(self, other: DatedTable, cutoff: Any) -> str | None:
        """Describe the first difference from `other` in the rows up to `cutoff`, or return None if there is none."""
        if (self.unit, self.time_zone, self.times is None) != (other.unit, other.time_zone, other.times is None):
            return "its dates have another resolution or time zone"
        old, new = (pd.DataFrame(table.values, table.times, table.columns) for table in (self, other))
        if self.times is not None:
            old, new = old[old.index <= cutoff], new[new.index <= cutoff]
        if len(changed_times := old.index.symmetric_difference(new.index)):
            table, frame, change = (self, old, "removed") if changed_times[0] in old.index else (other, new, "added")
            return f"the row of {table.format_time(int(frame.index.searchsorted(changed_times[0])))} was {change}"
        old, new = old.align(new, axis=1)
        # The tolerance admits a signal that is computed again with other rounding errors.
        if not (is_changed := ~np.isclose(old, new, rtol=1e-9, atol=1e-14, equal_nan=True)).any():
            return None
        row, column = np.argwhere(is_changed)[0]
        name = "the value" if self.columns is None else old.columns[column]
        old_value, new_value = (frame.to_numpy()[row, column] for frame in (old, new))
        return f"{name} on {self.format_time(row)} was {old_value} and is now {new_value}"

    @cached_property
    def _aligned_by_market(self) -> WeakKeyDictionary[Market, FloatArray]:
        return WeakKeyDictionary()

    @cached_property
    def _warnings_by_market(self) -> WeakKeyDictionary[Market, tuple[str, ...]]:
        return WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.endswith("_by_market")}

    def __str__(self) -> str:
        if self.path is None:
            return super().__str__() if self.values.size else "none"
        return format_value({"path": self.path, **options}) if (options := json.loads(self.options)) else self.path


@lru_cache(maxsize=8)  # a sweep builds each cell's strategy from its text
def _read_file(cls: Any, label: str, path: str, options_json: str, version: object, *, is_series: bool) -> Any:
    table = DatedTable(**read_file_fields(path, json.loads(options_json)), path=path, options=options_json)
    return cls.convert(label, table, is_series=is_series)


def list_table_warnings(tables: Iterable[DatedTable], market: Market) -> tuple[str, ...]:
    """Return the distinct warnings of `tables` for a run on `market`."""
    return tuple(dict.fromkeys(message for table in tables for message in table.get_warnings(market)))
