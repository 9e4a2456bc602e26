"""The market that `Learner.catch_up` has processed, and the backtest's account after it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from klplug.engine.universe import MAX_PERIOD
from klplug.market.market import Market
from klplug.utils.calendar import TRADING_DAYS_PER_YEAR, to_utc_array
from klplug.utils.typing import AssetName, FloatArray, IntArray


class TradeStatus(IntEnum):
    """Whether an account should trade at the last close. State files store the values."""

    NOT_SCHEDULED = 0
    WITHIN_BAND = 1
    """A rebalance is scheduled, but the backtest's holdings need no trade."""
    DUE = 2
    """The backtest trades now, or has traded since the previous `catch_up`."""


class NextTrade(NamedTuple):
    """The backtest's weights before and after its trade at the last close."""

    holdings: FloatArray
    weights: FloatArray
    status: TradeStatus


@dataclass(frozen=True)
class History:
    """The processed periods, with the learner's assets as columns."""

    market: Market
    ended_at: IntArray
    """For each asset, the period at which its column left the input, which ends its series; or `MAX_PERIOD`."""
    former_names: dict[str, AssetName | None]
    """The current name of each asset that a revision renamed, or None if it removed the asset."""

    @classmethod
    def create(cls, market: Market) -> Self:
        """Create the history of a learner's first market."""
        return cls(market, np.full(len(market.assets), MAX_PERIOD), {})

    def to_header(self) -> dict[str, Any]:
        """Return the labels, as the state file's header stores them."""
        market, time_zone = self.market, None
        if isinstance(market.dates, pd.DatetimeIndex) and market.dates.tz:
            time_zone = getattr(market.dates.tz, "key", None) or format(market.dates[-1].to_pydatetime(), "%:z")
        return {
            "name": market.name,
            "cash": market.cash,
            "label_unit": market.label_unit,
            "undated_periods_per_year": market.undated_periods_per_year,
            "start": market.start and market.start.isoformat(),
            "time_zone": time_zone,
            "former_names": self.former_names,
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their keys in the state file format."""
        market = self.market
        return {
            "history.dates": to_utc_array(market.dates),
            "history.relatives": market.relatives,
            "history.listed_at": market.listed_at,
            "history.ended_at": self.ended_at,
            "history.prices": np.array([market.last_prices.get(asset, np.nan) for asset in market.assets]),
        }

    @classmethod
    def from_state(cls, assets: tuple[AssetName, ...], header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        """Invert `to_header` and `to_arrays`. Format 1 has only the dates and the relatives."""
        relatives, dates = arrays["history.relatives"], pd.Index(arrays["history.dates"])
        start = pd.Timestamp(header["start"]) if header.get("start") else None
        if time_zone := header.get("time_zone"):
            dates, start = pd.to_datetime(dates, utc=True).tz_convert(time_zone), start and start.tz_convert(time_zone)
        if (listed_at := arrays.get("history.listed_at")) is None:
            listed_at = np.logical_and.accumulate(np.isnan(relatives)).sum(axis=0)
        prices = arrays.get("history.prices", np.full(len(assets), np.nan)).tolist()
        market = Market(
            relatives,
            listed_at,
            assets,
            dates,
            header.get("name", "the state"),
            cash=header.get("cash"),
            start=start,
            label_unit=header.get("label_unit", ""),
            undated_periods_per_year=header.get("undated_periods_per_year", TRADING_DAYS_PER_YEAR),
            last_prices={asset: price for asset, price in zip(assets, prices, strict=True) if price == price},
        )
        ended_at = arrays.get("history.ended_at", np.full(len(assets), MAX_PERIOD))
        return cls(market, ended_at, header.get("former_names", {}))
