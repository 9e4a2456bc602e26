"""The trading terms of a live learner, and their form in a state file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from klplug.components.trade_costs import convert_fee
from klplug.engine.config import DEFAULT_CONFIG, TradingConfig
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.live import serialization
from klplug.market.asset_values import AssetValues
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.trading.online_strategy import OnlineStrategy
from klplug.trading.terms import apply_account_fee, check_term_names, convert_term, resolve_config
from klplug.utils.specs import format_value
from klplug.utils.typing import AssetName
from klplug.utils.validation import FeeRate, validate_parameter

_LIMITS_KIND = PortfolioLimits.kind


def convert_terms(terms: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `terms` as far as that needs no market. Values by asset keep their names, since the assets change."""
    check_term_names(terms)
    return {name: _convert_fee(value) if name == "fee" else convert_term(name, value) for name, value in terms.items()}


def _convert_fee(fee: Any) -> float | AssetValues | DatedTable:
    if isinstance(fee := convert_fee(fee), DatedTable):
        return fee
    if isinstance(fee, AssetValues | Mapping | list | tuple) or getattr(fee, "ndim", 0) > 0:
        return AssetValues.convert("`fee`", convert_fee(fee.to_dict()) if isinstance(fee, pd.Series) else fee)
    return float(validate_parameter("fee", fee, FeeRate))


def apply_undated_fee[S: OnlineStrategy](strategy: S, fee: Any, assets: tuple[AssetName, ...]) -> S:
    """Set each unset `fee` parameter before there is a market. A dated fee waits for one."""
    if isinstance(fee, DatedTable | None):
        return strategy
    cash = "cash" if "cash" in assets else None
    market = Market(np.ones((1, len(assets))), np.zeros(len(assets), np.int64), assets, pd.RangeIndex(1), cash=cash)
    return apply_account_fee(strategy, resolve_config(market, {"fee": fee}), market)


def encode_terms(terms: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON value that a state file stores for `terms`."""
    return {
        name: {"kind": _LIMITS_KIND, "mapping": value.to_mapping()}
        if isinstance(value, PortfolioLimits)
        else serialization.describe_value(value)
        for name, value in terms.items()
    }


def decode_terms(saved: Mapping[str, Any], given: Mapping[str, Any], *, allow_code_change: bool) -> dict[str, Any]:
    """Invert `encode_terms`. The values in `given` stand for components that are not registered."""
    terms = convert_terms(given)
    for name, description in saved.items():
        if isinstance(description, dict) and description["kind"] == _LIMITS_KIND:
            limits = PortfolioLimits.from_mapping(description["mapping"])
            terms.setdefault(name, limits)
            description = serialization.describe_value(limits)
        elif name not in terms:
            terms[name] = serialization.rebuild_value(description, f"`{name}`")
        serialization.check_same_value(f"`{name}`", description, terms[name], allow_code_change=allow_code_change)
    for name in terms.keys() - saved.keys():
        serialization.check_same_value(
            f"`{name}`", serialization.describe_value(getattr(DEFAULT_CONFIG, name)), terms[name]
        )
    return terms


def describe_term_changes(old_terms: Mapping[str, Any], terms: Mapping[str, Any]) -> list[str]:
    """Describe each of `terms` that differs from `old_terms`, other than in the rows of a dated table."""
    old_config = TradingConfig(**old_terms)
    changes = []
    for name, value in terms.items():
        if not serialization.is_same_value(old_value := getattr(old_config, name), value):
            changes.append(f"`{name}` changed from {format_value(old_value)} to {format_value(value)}")
    return changes
