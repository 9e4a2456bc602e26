"""Parsing of arguments into numbers, fees and strategies."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klplug.errors import ParameterError, make_unknown_name_error
from klplug.utils.specs import parse_spec, parse_value

if TYPE_CHECKING:
    from klplug.market.market import Market
    from klplug.strategies.base import Strategy

_MAX_LISTED_ASSETS = 20


def parse_number(flag: str, text: str) -> float:
    """Parse a decimal number, a percentage or basis points. `flag` is used in the error message."""
    if not isinstance(value := parse_value(text), int | float):
        raise ParameterError(f"{flag} takes a number such as 0.001, 0.1% or 10bp, got {text!r}")
    return float(value)


def is_fee_file(text: str) -> bool:
    """Return whether the value of `--fee` is the path of a table by date."""
    return isinstance(parse_value(text), str) and os.path.isfile(text)  # noqa: PTH113 (Path raises on a long name)


def parse_fees(text: str) -> tuple[float | Path, dict[str, float]]:
    """Parse text such as `10bp,AAA=25bp` into the default rate and the rates by asset name. A file is the default."""
    if is_fee_file(text):
        return Path(text), {}
    entries = [entry.rpartition("=") for entry in text.split(",")]
    default_rates = [parse_number("--fee", rate) for asset, _, rate in entries if not asset] or [0.0]
    if len(default_rates) > 1:
        raise ParameterError(f"--fee takes one default rate, with a period as its decimal mark, got {text!r}")
    return default_rates[0], {asset.strip(): parse_number("--fee", rate) for asset, _, rate in entries if asset}


def resolve_fees(default_rate: float | Path, asset_rates: dict[str, float], markets: list[Market]) -> Any:
    """Return `default_rate` if `asset_rates` is empty, otherwise a rate for every asset of `markets`."""
    if not asset_rates:
        return default_rate
    asset_names = {asset: str(asset) for market in markets for asset in market.assets}
    if unknown_names := asset_rates.keys() - asset_names.values():
        choices = list(asset_names.values())[:_MAX_LISTED_ASSETS]
        raise make_unknown_name_error("asset in --fee", min(unknown_names), choices)
    return {asset: asset_rates.get(name, default_rate) for asset, name in asset_names.items()}


def build_strategies(specs: list[str], member_specs: list[str] | None) -> list[Strategy]:
    """Build a strategy from each spec. `member_specs` is the default of a `members` parameter."""
    from klplug.strategies.base import strategy as parse_strategy

    def build_strategy(spec: str) -> Strategy:
        strategy, (_, explicit_values) = parse_strategy(spec), parse_spec(spec)
        takes_members = member_specs and "members" in strategy.get_parameters() and "members" not in explicit_values
        return strategy.with_parameters(members=member_specs) if takes_members else strategy

    strategies = list(map(build_strategy, specs))
    if member_specs and not any("members" in strategy.get_parameters() for strategy in strategies):
        raise ParameterError("--member requires a strategy with a members parameter; add -s fed")
    return strategies


def load_plugins(paths: list[Path] | None) -> list[str]:
    """Register the plugin files at `paths`, and return the plugin names."""
    from klplug.registry.registry import REGISTRY

    return list(map(REGISTRY.register_file, paths or ()))
