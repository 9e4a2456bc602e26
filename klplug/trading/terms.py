"""Validation of trading terms against a market."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from klplug.components.trade_costs import align_fees, check_costs, convert_costs, resolve_fee
from klplug.engine.config import TERM_FIELDS, TradingConfig
from klplug.errors import DataError, make_unknown_name_error
from klplug.limits.binding import bind_limits, convert_limits
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.trading.online_strategy import OnlineStrategy
from klplug.trading.trade_periods import find_calendar_starts, parse_calendar_rule
from klplug.utils.validation import PositiveInt, validate_parameter


def resolve_config(market: Market, terms: Mapping[str, Any]) -> TradingConfig:
    """Validate the keywords in `terms` for `market`. A term that is absent takes its default."""
    if not isinstance(market, Market):
        raise DataError(
            f"market must be a Market, got {type(market).__name__}; convert a table with Market.from_prices, "
            "Market.from_relatives or Market.from_returns, according to its values"
        )
    check_term_names(terms)
    config = TradingConfig(**{name: _resolve_term(name, value, market) for name, value in terms.items()})
    check_costs(config.costs, config.capital, market)
    return config


def apply_account_fee[S: OnlineStrategy](strategy: S, config: TradingConfig, market: Market) -> S:
    """Set each unset `fee` parameter to the account's fee: its mean over the assets, in the first period."""
    if isinstance(config.fee, float):
        return strategy.with_account_fee(config.fee)
    fees = align_fees(config.fee, strategy.get_whole_market(market)).values[0]
    mean_fee = statistics.mean(
        (np.delete(fees, market.cash_index) if market.cash else fees).tolist()
    )  # exact for equal fees
    return strategy.with_account_fee(mean_fee, is_dated=isinstance(config.fee, DatedTable))


def check_term_names(names: Iterable[str]) -> None:
    """Raise `ParameterError` if one of `names` is not a field of `TradingConfig`."""
    if unknown_names := [name for name in names if name not in TERM_FIELDS]:
        raise make_unknown_name_error("keyword", unknown_names[0], TERM_FIELDS)


def convert_term(name: str, value: Any) -> Any:
    """Validate a term other than `fee`, as far as that needs no market."""
    if name == "costs":
        return convert_costs(value)
    if name == "limits":
        return convert_limits(value)
    term = TERM_FIELDS[name]
    if name == "rebalance_every" and value is not term.default:
        if isinstance(value, str) and not value.strip().isdigit():
            parse_calendar_rule(value)
            return value
        return validate_parameter(name, value, PositiveInt)
    return value if value is term.default else validate_parameter(name, value, term.type)


def _resolve_term(name: str, value: Any, market: Market) -> Any:
    if name == "fee":
        return resolve_fee(value, market)
    value = convert_term(name, value)
    if name == "limits":
        bind_limits(value, market.assets, market.cash_index)
    elif name == "rebalance_every" and isinstance(value, str):
        find_calendar_starts(market, value)
    return value
