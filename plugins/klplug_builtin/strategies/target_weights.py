"""The strategy that trades to the rows of a user's table of weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, override

import numpy as np

from klplug import DataError, DatedTable, Market, Recipe, Strategy
from klplug.kernels import (
    ADVANCE,
    IDLE,
    UPDATED,
    Block,
    BoolArray,
    FloatArray,
    State,
    apply_drift,
    copy_vector,
    kernel,
    normalize_weights,
)
from klplug_builtin.strategies.baselines import zero_new_asset_weights

_SUM_TOLERANCE = 1.001e-4  # admits three weights of 0.3333
_CASH = "cash"


class _WeightsTable(DatedTable):
    """A table whose aligned rows are portfolios where a new row arrives, and NaN elsewhere."""

    @override
    def build_rows(self, market: Market, assets: Sequence[str | int]) -> FloatArray:
        periods, rows = self.find_arrivals(market)
        listed_at = dict(zip(market.assets, market.listed_at, strict=True))
        is_unlisted = periods[:, None] < np.array([listed_at.get(asset, 0) for asset in assets])
        aligned = np.full((market.periods + 1, len(assets)), np.nan)
        aligned[periods] = self._complete_rows(rows, assets, market.cash, is_unlisted)
        return aligned

    @override
    def convert_row(self, row: Any, assets: Sequence[str | int]) -> FloatArray:
        if row is None:
            return super().convert_row(row, assets)
        cash = _CASH if _CASH in assets else None
        return self.create_from_row(row, assets)._complete_rows(np.zeros(1, int), assets, cash, np.False_).ravel()

    @override
    def list_warnings(self, market: Market) -> tuple[str, ...]:
        if market.complete:
            return ()
        periods, rows = self.find_arrivals(market)
        has_price = (periods[:, None] == market.listed_at) | (
            (market.relatives[periods - 1] > 0) & (periods > 0)[:, None]
        )
        unpriced = np.argwhere((self._select_weights(rows, market.assets) != 0) & ~has_price)
        if not len(unpriced):
            return ()
        index, column = unpriced[0]
        return (
            f"{self.label} has {len(unpriced)} weight(s) on an asset without a price, first on {market.assets[column]} "
            f"in the row of {self.format_time(rows[index])}; such a weight goes to cash before the asset lists, and "
            "afterward the asset is not traded and the others share the remaining wealth",
        )

    def find_arrivals(self, market: Market) -> tuple[np.ndarray, np.ndarray]:
        """Return the periods at whose start a new row applies, and the index of each such row."""
        rows = self.find_rows(market)
        periods = np.flatnonzero(np.diff(rows, prepend=-1))
        return periods, rows[periods]

    def _select_weights(self, rows: np.ndarray, assets: Sequence[str | int]) -> FloatArray:
        values, indices = np.nan_to_num(self.values[rows]), self.match_columns(assets)
        if len(unknown := np.argwhere((values != 0) & (indices < 0))):
            index, column = unknown[0]
            name = (self.columns or ())[column]
            remedy = "add cash to the market" if name.lower() == _CASH else "correct the name, or remove its weight"
            raise DataError(
                f"{self.label}: the row of {self.format_time(rows[index])} has a weight on {name!r}, which is not an "
                f"asset of the market; {remedy}"
            )
        weights = np.zeros((len(rows), len(assets)))
        weights[:, indices[indices >= 0]] = values[:, indices >= 0]
        return weights

    def _complete_rows(
        self, rows: np.ndarray, assets: Sequence[str | int], cash: str | int | None, is_unlisted: Any
    ) -> FloatArray:
        """Return `rows` as portfolios. The shortfall from 1 and the weights of unlisted assets go to `cash`."""
        weights = self._select_weights(rows, assets)
        sums = weights.sum(axis=1)
        if (is_invalid := (sums > 1 + _SUM_TOLERANCE) | ((sums < 1 - _SUM_TOLERANCE) & (cash is None))).any():
            index = int(is_invalid.argmax())
            remedy = (
                "write 25% as 0.25, or borrow with a negative weight on cash"
                if sums[index] > 1
                else "correct it, or add `cash` to the market to hold the rest"
            )
            raise DataError(
                f"{self.label}: the row of {self.format_time(rows[index])} sums to {sums[index]:g}, not 1; {remedy}"
            )
        if cash is not None:
            weights[is_unlisted] = 0.0
            weights[:, assets.index(cash)] += np.maximum(1 - weights.sum(axis=1), 0.0)
        elif len(unlisted := np.argwhere((weights != 0) & is_unlisted)):
            index, column = unlisted[0]
            raise DataError(
                f"{self.label}: the row of {self.format_time(rows[index])} has a weight on {assets[column]}, which has "
                "no price yet; remove the weight, or add `cash` to the market to hold it"
            )
        return weights / weights.sum(axis=1, keepdims=True)


class _MemberTable(_WeightsTable):
    """The table of a member of another strategy, which must have a portfolio in every period."""

    @override
    def build_rows(self, market: Market, assets: Sequence[str | int]) -> FloatArray:
        aligned = super().build_rows(market, assets)
        if np.isnan(aligned[0, 0]):
            if market.cash is None:
                raise DataError(
                    f"{self.label} starts on {self.format_time(0)}, after {market.name} does, and as a member of "
                    "another strategy it must hold something until then; add `cash` to the market, or select a later "
                    "`start`"
                )
            aligned[0] = [asset == market.cash for asset in assets]
        return aligned


@kernel
def _advance_block(state: State, block: Block) -> None:
    """Set the weights at each new row, and let them drift between rows. `state.vectors[0]` is the latest row.

    The first `parameters[0]` outputs repeat that row, for an account that trades after it.
    """
    latest_row, has_row = state.vectors[0], state.numbers
    for t in range(len(block.relatives) + 1):
        is_new = not math.isnan(block.table[t, 0])
        if is_new:
            for i in range(len(latest_row)):
                latest_row[i] = block.table[t, state.columns[i]]
            normalize_weights(latest_row)
            copy_vector(latest_row, state.weights)
            has_row[0] = 1.0
        elif t and has_row[0]:
            apply_drift(state.weights, block.relatives[t - 1])
        if t:
            block.outcomes[t - 1] = UPDATED if is_new else IDLE
        copy_vector(latest_row if block.start + t < state.parameters[0] else state.weights, block.outputs[t])


@kernel
def _admit_assets(state: State, is_new: BoolArray) -> None:
    zero_new_asset_weights(state, is_new)
    normalize_weights(state.vectors[0])


def _has_row(state: State) -> bool:
    return bool(state.numbers[0])


@dataclass(frozen=True)
class TargetWeights(Strategy):
    """Trade to the rows of a table of weights, and drift between them.

    A row dated d is bought at the close of d. Nothing is held before the first row. A missing weight is 0, and a row's
    shortfall from 1 goes to the market's cash asset. The registry name is `target-weights`.

    Parameters
    ----------
    weights
        A pandas or Polars frame or the path of a file, wide or long, or a `DatedTable`. Omit it for a live learner that
        receives each row in `Learner.update`.

    Raises
    ------
    DataError
        If `weights` is unreadable. When a run starts: if a row sums to more than 1 or has a weight on an unknown
        asset; or, without a cash asset, if it sums to less than 1 or has a weight on an asset that has not listed.
    """

    name = "target-weights"
    weights: Any = field(
        default=_WeightsTable.convert("weights", None), metadata={"convert": partial(_WeightsTable.convert, "weights")}
    )

    @override
    def recipe(self, assets: int) -> Recipe:
        table = _MemberTable.convert("weights", self.weights)
        return Recipe(_advance_block, [0], numbers=1, vectors=1, admit=_admit_assets, convention=ADVANCE, table=table)

    @override
    def build_root_recipe(self, assets: int, period_count: int = 0) -> Recipe:
        recipe = self.build_recipe(assets)
        recipe.parameters, recipe.table, recipe.has_target = [period_count], self.weights, _has_row
        return recipe

    @override
    def get_trade_periods(self, market: Market) -> BoolArray:
        return ~np.isnan(self.weights.align(market)[:, 0])  # type: ignore[no-any-return]
