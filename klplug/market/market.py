"""Price relatives, with the labels and listing periods that the engine needs."""

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain, compress, repeat, zip_longest
from typing import Any, Self

import numpy as np
import pandas as pd

from klplug.errors import DataError, ParameterError, make_unknown_name_error
from klplug.market.asset_values import require_assets
from klplug.market.availability import Availability, compute_availability
from klplug.market.selection import drop_leading_rows, find_period_range
from klplug.market.timing import infer_label_unit
from klplug.tabular.conversion import convert_panel
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel, build_panel
from klplug.tabular.table import convert_to_table
from klplug.utils.calendar import TRADING_DAYS_PER_YEAR, format_timestamp, infer_periods_per_year, to_utc_array
from klplug.utils.formatting import format_count, format_list
from klplug.utils.typing import AssetName, FloatArray, IntArray
from klplug.utils.validation import PositiveFloat, validate_parameter

_OPTION_NAMES = tuple(field.name for field in fields(ReaderOptions))


@dataclass(frozen=True, eq=False, repr=False)
class Market:
    """An immutable table of price relatives, with asset names, dates and listing periods.

    Create one with `from_prices`, `from_relatives`, `from_returns` or `klplug.read_market`.

    Attributes
    ----------
    relatives
        A read-only array of shape (periods, assets): the price at the end of a period divided by the last previous
        price, or NaN if either is missing. A total loss is 0, and only NaN follows it.
    listed_at
        For each asset, the first period that starts with a price; `periods` if its first price is in the last row.
    assets
        The asset names, in column order.
    dates
        The end of each period, or its number if the input had no dates.
    name
        The name that messages and reports show.
    notes
        How the input was interpreted, and what was dropped.
    cash
        The name of the asset that trades without fees, or None.
    start
        The start of the first period, or None if the input does not specify it.
    last_prices
        The last price by asset, for orders; empty if the input was not prices. It is the unadjusted close if the input
        has one beside the adjusted close. A truncated market derives it from the relatives that were removed.
    warnings
        Suspected errors in the data, such as unadjusted splits, and total losses. Results and reports repeat them.
    warning_periods
        For each warning, the index of the period that it refers to.
    label_unit
        "M" or "Y" if `dates` stand for whole months or years, "number" if they are the input's own period numbers, and
        otherwise empty.
    undated_periods_per_year
        The number of periods in a year if there are no dates. `with_cash` sets it.
    """

    relatives: FloatArray
    listed_at: IntArray
    assets: tuple[AssetName, ...]
    dates: pd.Index
    name: str = "market"
    notes: tuple[str, ...] = ()
    cash: AssetName | None = None
    start: pd.Timestamp | None = None
    warnings: tuple[str, ...] = ()
    warning_periods: tuple[int, ...] = ()
    label_unit: str = ""
    undated_periods_per_year: float = TRADING_DAYS_PER_YEAR
    last_prices: dict[AssetName, float] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        # The kernels do not check bounds, so the shapes must be consistent.
        if (self.relatives.shape, self.listed_at.shape) != ((len(self.dates), len(self.assets)), (len(self.assets),)):
            raise DataError(
                f"the shapes of relatives {self.relatives.shape} and listed_at {self.listed_at.shape} do not match "
                f"{len(self.dates)} dates and {len(self.assets)} assets; create the market with Market.from_relatives"
            )
        object.__setattr__(self, "relatives", np.ascontiguousarray(self.relatives, np.float64))
        self.relatives.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @classmethod
    def from_prices(cls, table: Any, **options: Any) -> Self:
        """Create a market from a table of prices.

        Parameters
        ----------
        table
            An array, a list, or a pandas or Polars frame or series, in wide or long format.
        **options
            `kind`, `date_column`, `asset_column`, `value_column`, `date_order`, `exclude`, `jumps` and `drop_time`,
            as in `klplug.read_market`.

        Returns
        -------
        Market
            A market with one period fewer than the table has dates.

        Raises
        ------
        DataError
            If the table is ambiguous or invalid. Values that appear to be relatives, volumes or row numbers are
            rejected unless `kind="prices"` is passed, and extreme isolated moves unless `jumps` is passed.
        LimitError
            If the table exceeds 250 million values.
        ParameterError
            If an option, or the value of `kind`, `date_order` or `jumps`, is unknown.
        """
        if unknown_names := [name for name in options if name not in _OPTION_NAMES]:
            raise make_unknown_name_error("option", unknown_names[0], _OPTION_NAMES)
        reader_options = ReaderOptions(**options)
        return cls.from_panel(build_panel(convert_to_table(table), reader_options), reader_options)

    @classmethod
    def from_relatives(cls, table: Any, **options: Any) -> Self:
        """Create a market from a table of price relatives, in which 1.01 is a gain of 1%.

        Parameters
        ----------
        table
            An array, a list, or a pandas or Polars frame or series, in wide or long format.
        **options
            As in `from_prices`, with `kind="relatives"` as the default.

        Returns
        -------
        Market
            A market with one period per date.

        Raises
        ------
        DataError
            If the table is ambiguous or invalid, or its values appear to be prices or returns.
        """
        return cls.from_prices(table, **{"kind": "relatives", **options})

    @classmethod
    def from_returns(cls, table: Any, **options: Any) -> Self:
        """Create a market from a table of simple returns, in which 0.01 is a gain of 1%.

        Parameters
        ----------
        table
            An array, a list, or a pandas or Polars frame or series, in wide or long format.
        **options
            As in `from_prices`, with `kind="returns"` as the default. With `kind="percent"`, 1 is a gain of 1%.

        Returns
        -------
        Market
            A market with one period per date.

        Raises
        ------
        DataError
            If the table is ambiguous or invalid, or its values appear to be prices or relatives.
        """
        return cls.from_prices(table, **{"kind": "returns", **options})

    @classmethod
    def from_panel(cls, panel: Panel, options: ReaderOptions, name: str = "market") -> Self:
        """Create a market from a parsed table. This is the internal last step of every reader.

        Parameters
        ----------
        panel
            The values, with their asset names and dates.
        options
            The options of `klplug.read_market`.
        name
            The name of the market.

        Returns
        -------
        Market
            The market, without rows or assets that have no values.

        Raises
        ------
        DataError
            If there are too few rows, the values contradict `kind`, a move is implausible, or a name in `exclude`
            is unknown.
        """
        return cls(name=name, label_unit=infer_label_unit(panel), **convert_panel(panel, options)._asdict())

    @property
    def periods(self) -> int:
        """The number of periods."""
        return len(self.relatives)

    @property
    def cash_index(self) -> int:
        """The column index of the cash asset, or -1 if there is none."""
        return -1 if self.cash is None else self.assets.index(self.cash)

    @cached_property
    def complete(self) -> bool:
        """Whether every asset has a price in every period."""
        return self.availability.is_complete

    @cached_property
    def availability(self) -> Availability:
        """The summary of missing prices that the engine needs."""
        return compute_availability(self.relatives)

    @cached_property
    def digest(self) -> str:
        """The hexadecimal SHA-256 of every attribute that can affect a result."""
        labels = (self.assets, self.cash, self.listed_at.tolist(), self.start and self.start.isoformat())
        hasher = hashlib.sha256(repr(labels).encode())
        hasher.update(str(getattr(self.dates, "tz", None)).encode() + to_utc_array(self.dates).tobytes())
        hasher.update(self.relatives.data)
        hasher.update(self.label_unit.encode() if self.label_unit in ("M", "Y") else b"")
        if self.undated_periods_per_year != TRADING_DAYS_PER_YEAR:
            hasher.update(repr(self.undated_periods_per_year).encode())
        return hasher.hexdigest()

    @cached_property
    def periods_per_year(self) -> float:
        """The annualization factor: 252 for business days or no dates, 365 for calendar days, 52 for weeks, etc."""
        if not isinstance(self.dates, pd.DatetimeIndex):
            return self.undated_periods_per_year
        return infer_periods_per_year(self.dates if self.start is None else self.dates.insert(0, self.start))

    def head(self, periods: int) -> Self:
        """Truncate the market to its first periods.

        Parameters
        ----------
        periods
            The number of periods to keep.

        Returns
        -------
        Market
            The truncated market, without the assets that are listed later and the warnings about later periods.

        Raises
        ------
        ParameterError
            If no period remains.
        """
        dates = self.dates[:periods]
        if not len(dates):
            raise ParameterError(f"head({periods}) selects no period; periods must be at least 1")
        is_listed = self.listed_at <= len(dates)
        relatives = self.relatives[:periods]
        if not is_listed.all():
            relatives = relatives.compress(is_listed, axis=1)
        assets = tuple(compress(self.assets, is_listed))
        later_growth = np.nanprod(self.relatives[len(dates) :], axis=0).tolist()
        last_prices = {
            asset: float(f"{self.last_prices[asset] / growth:.12g}")
            for asset, growth in zip(self.assets, later_growth, strict=True)
            if growth and asset in self.last_prices
        }
        is_retained = [(period or 0) < len(dates) for period, _ in zip_longest(self.warning_periods, self.warnings)]
        return replace(
            self,
            relatives=relatives,
            listed_at=self.listed_at[is_listed],
            assets=assets,
            dates=dates,
            warnings=tuple(compress(self.warnings, is_retained)),
            warning_periods=tuple(compress(self.warning_periods, is_retained)),
            last_prices=last_prices,
        )

    def select_dates(self, start: Any = None, end: Any = None) -> Self:
        """Select the periods that end from `start` to `end`, inclusive.

        The first of them starts at the last close before `start`, so a year has all of its returns.

        Parameters
        ----------
        start, end
            Text such as "2019", "2019-12" or "2019-12-31", which covers that whole year, month or day; a date or a
            timestamp; a period number, if the market has no dates; or None for no bound.

        Returns
        -------
        Market
            The market over those periods, without the assets that have no price in them.

        Raises
        ------
        ParameterError
            If `start` or `end` is invalid, or no period remains.
        """
        first_period, stop = find_period_range(self.dates, start, end)
        market = self.head(stop).drop_leading_periods(first_period)
        return market._select_columns(np.flatnonzero(market.listed_at <= market.periods))

    def select_assets(self, assets: Iterable[AssetName]) -> Self:
        """Select assets by name.

        Parameters
        ----------
        assets
            The names, in the order of the result's columns. The cash asset remains only if it is among them.

        Returns
        -------
        Market
            The market of those assets, without the dates on which none of them has a price.

        Raises
        ------
        ParameterError
            If a name is unknown or repeated, or no period remains.
        """
        names = list(assets) if isinstance(assets, Iterable) and not isinstance(assets, str) else [assets]
        if not names or len(set(map(str, names))) < len(names):
            raise ParameterError(f"assets must be one or more distinct names, got {assets!r:.80}")
        return self._select_columns(require_assets("assets", names, self.assets))

    def drop_leading_periods(self, period_count: int) -> Self:
        """Remove the first periods, and keep every column.

        Parameters
        ----------
        period_count
            The number of periods to remove, which is less than `periods`.

        Returns
        -------
        Market
            The later periods. An asset with no price at their start lists at its next price, or never.
        """
        if not period_count:
            return self
        relatives, listed_at = drop_leading_rows(self.relatives, self.listed_at, period_count)
        return replace(
            self,
            relatives=relatives,
            listed_at=listed_at,
            dates=self.dates[period_count:],
            start=self.dates[period_count - 1] if isinstance(self.dates, pd.DatetimeIndex) else None,
            warning_periods=tuple(period - period_count for period in self.warning_periods),
        )

    def _select_columns(self, columns: IntArray) -> Self:
        """Keep `columns` and the dates on which one has a price, with the warnings that can concern them."""
        relatives, listed_at = self.relatives[:, columns], self.listed_at[columns]
        if np.isnan(relatives).all():
            raise ParameterError(f"the selection from {self.name} has no asset with two prices")
        assets, first_period = tuple(self.assets[column] for column in columns), int(listed_at.min())
        has_price = ~np.isnan(relatives).all(axis=1) | np.isin(np.arange(1, self.periods + 1), listed_at)
        has_price[:first_period] = False
        period_counts = np.append(0, has_price.cumsum())
        removed_assets = set(self.assets) - set(assets)
        warnings = {
            text: int(period_counts[period])
            for text, period in zip(self.warnings, chain(self.warning_periods, repeat(0)), strict=False)
            if period >= 0 and (_mentions_asset(text, assets) or not _mentions_asset(text, removed_assets))
        }
        has_new_start = first_period and isinstance(self.dates, pd.DatetimeIndex)
        return replace(
            self,
            relatives=relatives[has_price],
            listed_at=period_counts[np.minimum(listed_at, self.periods)] + (listed_at > self.periods),
            assets=assets,
            dates=self.dates[has_price],
            cash=self.cash if self.cash in assets else None,
            start=self.dates[first_period - 1] if has_new_start else self.start,
            warnings=tuple(warnings),
            warning_periods=tuple(warnings.values()),
        )

    def with_cash(self, rate: float = 0.0, periods_per_year: float | None = None) -> Self:
        """Add an interest-bearing asset named "cash" that trades without fees.

        Parameters
        ----------
        rate
            The annual interest rate, in (-1, 1]; 0.04 is 4%.
        periods_per_year
            If given, every period lasts `1 / periods_per_year` years. By default, interest accrues by calendar time,
            and a first period with an unknown start earns none; without dates, the default is 252.

        Returns
        -------
        Market
            A new market with cash as its last asset.

        Raises
        ------
        ParameterError
            If `rate` or `periods_per_year` is out of range, or an asset is already named "cash".
        """
        rate = validate_parameter("the cash rate", rate, float)
        if not -1 < rate <= 1:
            raise ParameterError(f"the cash rate must be in (-1, 1], got {rate!r}; write 4% a year as 0.04")
        periods_per_year = validate_parameter("periods_per_year", periods_per_year, PositiveFloat | None)
        if "cash" in self.assets:
            raise ParameterError("the market already has an asset named 'cash'; rename it, or do not add cash")
        period_years = np.full(self.periods, 1 / (periods_per_year or self.undated_periods_per_year))
        if periods_per_year is None and isinstance(self.dates, pd.DatetimeIndex):
            period_starts = self.dates.insert(0, self.start or self.dates[0])[:-1]
            period_years = np.asarray((self.dates - period_starts) / pd.Timedelta(days=365))
        return replace(
            self,
            relatives=np.column_stack([self.relatives, np.exp(math.log1p(rate) * period_years)]),
            listed_at=np.append(self.listed_at, 0),
            assets=(*self.assets, "cash"),
            notes=(*self.notes, f"cash at {100 * rate:g}% a year"),
            cash="cash",
            undated_periods_per_year=periods_per_year or self.undated_periods_per_year,
        )

    def describe(self) -> str:
        """Summarize the market and how its input was interpreted.

        Returns
        -------
        str
            One line with the assets, the date range, the notes, and the counts of late listings and missing values.
        """
        summary = f"{self.name}: {format_count(len(self.assets), 'asset')} ({format_list(self.assets, 4)})"
        summary += f", {format_count(self.periods, 'period')}"
        if isinstance(self.dates, pd.DatetimeIndex):
            summary += f" from {format_timestamp(self.start or self.dates[0])} to {format_timestamp(self.dates[-1])}"
        else:
            summary += " without dates"
        counts = {
            "late listing": int(np.count_nonzero(self.listed_at)),
            "missing value": int(np.isnan(self.relatives).sum() - self.listed_at.sum()),
        }
        return "; ".join(
            (summary, *self.notes, *(format_count(count, noun) for noun, count in counts.items() if count))
        )

    def __repr__(self) -> str:
        return f"Market({self.name!r}, {self.periods} periods x {len(self.assets)} assets)"


def _mentions_asset(text: str, assets: Iterable[AssetName]) -> bool:
    return any(
        re.search(rf"(?<![\w.-]){re.escape(str(asset))}(?![\w-])", text) for asset in assets if str(asset) in text
    )
