"""The baseline strategies: buy-and-hold, the market portfolio and the constant rebalanced portfolio."""

from collections.abc import Iterator, Sequence, ValuesView
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np

from klplug import AssetValues, ParameterError, Recipe, Strategy
from klplug.kernels import IDLE, BoolArray, Period, State, apply_drift, kernel, normalize_weights


@kernel
def _drift_weights(state: State, period: Period) -> int:
    apply_drift(state.weights, period.relatives)
    return IDLE


@kernel
def zero_new_asset_weights(state: State, is_new: BoolArray) -> None:
    """Give the new assets no weight, and renormalize the others."""
    for i in range(len(is_new)):
        if is_new[i]:
            state.weights[i] = 0.0
    normalize_weights(state.weights)


@kernel
def _keep_weights(state: State, period: Period) -> int:
    return IDLE


@kernel
def _restore_target_weights(state: State, is_new: BoolArray) -> None:
    """Set the weights to the configured ones, renormalized over the current assets."""
    for i in range(len(is_new)):
        state.weights[i] = state.parameters[state.columns[i]]
    normalize_weights(state.weights)


@kernel
def _restore_named_weights(state: State, is_new: BoolArray) -> None:
    """As `_restore_target_weights`, from `state.numbers`, because a recipe's parameters cannot depend on names."""
    for i in range(len(is_new)):
        state.weights[i] = state.numbers[state.columns[i]]
    normalize_weights(state.weights)


def _convert_weights(value: Any) -> tuple[float, ...] | AssetValues | None:
    """Validate the parameter `weights` of `CRP`. Weights in column order stay a tuple, as state files store them."""
    if value is None:
        return None
    weights = AssetValues.convert(
        "crp's weights", list(value) if isinstance(value, Iterator | ValuesView) else value, (1,)
    )
    if weights.values.min() < 0:
        raise ParameterError(f"crp's weights should be greater than or equal to 0, got {weights.values.min():g}")
    if not abs(weights.values.sum() - 1) <= 1e-6:
        raise ParameterError(f"crp's weights must sum to 1, got a sum of {weights.values.sum():g}")
    return weights if weights.names else tuple(weights.values.tolist())


@dataclass(frozen=True)
class BuyAndHold(Strategy):
    """Buy-and-hold: invest equally in the initial assets and never rebalance.

    Assets that list later are not bought. The registry name is `bah`, and there are no parameters.
    """

    name = "bah"
    trades_once = True

    @override
    def recipe(self, assets: int) -> Recipe:
        return Recipe(_drift_weights, admit=zero_new_asset_weights)


@dataclass(frozen=True)
class MarketPortfolio(Strategy):
    """Buy-and-hold that also buys each later listing with 1/N of the wealth, funded pro rata. N counts the new asset.

    It is the default benchmark. The registry name is `market`, and there are no parameters.
    """

    name = "market"
    trades_once = True
    buys_listings = True

    @override
    def recipe(self, assets: int) -> Recipe:
        return Recipe(_drift_weights)


@dataclass(frozen=True)
class CRP(Strategy):
    """A constant rebalanced portfolio, which trades back to the same weights at every rebalance.

    The registry name is `crp`.

    Parameters
    ----------
    weights
        One nonnegative weight per asset, in the market's column order; or by name, as a mapping, a Series or
        `[AAA=0.6;BBB=0.4]`, where an omitted asset has 0. None means uniform weights. The weights are renormalized over
        the assets that have a price.

    Raises
    ------
    ParameterError
        If `weights` does not sum to 1 within 1e-6, or, when a run starts, has an unknown name or the wrong length.
    """

    name = "crp"
    weights: Any = field(default=None, metadata={"convert": _convert_weights})

    @override
    def recipe(self, assets: int) -> Recipe:
        if self.weights is None:
            return Recipe(_keep_weights)
        if isinstance(self.weights, AssetValues):
            return Recipe(_keep_weights, numbers=assets, admit=_restore_named_weights, initialize=self._write_weights)
        if len(self.weights) != assets:
            raise ParameterError(f"crp has {len(self.weights)} weights for {assets} assets; pass one weight per asset")
        return Recipe(_keep_weights, self.weights, admit=_restore_target_weights)

    def _write_weights(self, state: State, assets: Sequence[str | int]) -> None:
        state.numbers[:] = self.weights.align("crp's weights", assets, 0.0)
        weights = state.numbers[state.columns]
        if not weights.any():
            raise ParameterError("crp's weights name no asset that has a price at the start; select a later `start`")
        state.weights[:] = weights / np.sum(weights)
