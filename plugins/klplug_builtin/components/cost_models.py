"""The built-in cost models."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import types

from klplug import CostModel, Market
from klplug.kernels import INPUT_MATRIX, MATRIX, CostContext, FloatArray, compile_lazily, kernel
from klplug.parameters import NonNegativeFloat, PositiveFloat

_INITIAL_ANNUAL_VOLATILITY = 0.3
_MIN_RETURN_COUNT = 5


@kernel
def _compute_impact(trades: FloatArray, context: CostContext) -> float:
    total = 0.0
    for i in range(len(trades)):
        size = abs(trades[i])
        total += context.inputs[0, i] * size * math.sqrt(size)
    return context.parameters[0] * math.sqrt(context.wealth) * total  # type: ignore[no-any-return]


@kernel(allocates=True)
def _estimate_volatility(relatives: FloatArray, decay: float, initial_volatility: float, out: FloatArray) -> None:
    """Write to `out[t]` the exponentially weighted root mean square of each asset's returns before period t."""
    asset_count = relatives.shape[1]
    square_sums, weight_sums, counts = np.zeros(asset_count), np.zeros(asset_count), np.zeros(asset_count)
    for i in range(asset_count):
        out[0, i] = initial_volatility
    for t in range(len(relatives)):
        for i in range(asset_count):  # without branches, so that it vectorizes
            is_known = relatives[t, i] == relatives[t, i]
            period_return, factor = relatives[t, i] - 1 if is_known else 0.0, decay if is_known else 1.0
            square_sums[i] = factor * square_sums[i] + period_return * period_return
            weight_sums[i] = factor * weight_sums[i] + (1.0 if is_known else 0.0)
            counts[i] += 1.0 if is_known else 0.0
        for i in range(asset_count):
            estimate = math.sqrt(square_sums[i] / weight_sums[i])
            out[t + 1, i] = estimate if counts[i] >= _MIN_RETURN_COUNT else initial_volatility


_get_volatility_estimator = compile_lazily(
    _estimate_volatility, types.none(INPUT_MATRIX, types.float64, types.float64, MATRIX)
)


def _prepare_impact(inputs: dict[str, Any], parameters: Mapping[str, float], market: Market) -> list[FloatArray]:
    """Return volatility / sqrt(volume), so that the kernel does not divide."""
    if (volatility := inputs["volatility"]) is None:
        volatility = np.empty((market.periods + 1, len(market.assets)))
        initial_volatility = _INITIAL_ANNUAL_VOLATILITY / math.sqrt(market.periods_per_year)
        _get_volatility_estimator()(
            market.relatives, 0.5 ** (1 / parameters["half_life"]), initial_volatility, volatility
        )
    return [volatility / np.sqrt(inputs["volume"])]


@kernel
def _compute_borrow_cost(weights: FloatArray, context: CostContext) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += context.inputs[0, i] * (abs(weights[i]) - weights[i])
    return context.years * total / 2


_IMPACT = CostModel(
    "impact",
    _compute_impact,
    inputs={"volume": None, "volatility": None},
    prepare=_prepare_impact,
    parameters={"coefficient": 1.0, "half_life": 21.0},
    types={
        "volume": PositiveFloat,
        "volatility": NonNegativeFloat | None,
        "coefficient": NonNegativeFloat,
        "half_life": PositiveFloat,
    },
)
_BORROW = CostModel(
    "borrow",
    holding_cost=_compute_borrow_cost,
    inputs={"annual_rate": None},
    needs_capital=False,
    types={"annual_rate": NonNegativeFloat},
)
COST_MODELS = (_IMPACT, _BORROW)


class SquareRootImpact(CostModel):
    """Market impact: a trade of the value x costs `coefficient * volatility * |x| * sqrt(|x| / volume)`.

    A run with it requires `capital`. The registry name is `impact`.

    Parameters
    ----------
    volume
        The market's traded value in one period, in currency and not in shares: a number, values by asset, or a table by
        date such as the result of `read_volume`.
    volatility
        The standard deviation of one period's return, in the same forms. The default is the exponentially weighted
        root mean square of the asset's earlier returns, or 30% a year until it has five.
    coefficient
        The factor on the cost.
    half_life
        The number of returns after which a return's weight in the default volatility is halved.

    Raises
    ------
    ParameterError
        If a value is out of range.
    """

    def __init__(self, volume: Any, volatility: Any = None, coefficient: float = 1.0, half_life: float = 21.0) -> None:
        values = {"volume": volume, "volatility": volatility, "coefficient": coefficient, "half_life": half_life}
        vars(self).update(vars(_IMPACT.with_parameters(**values)))


class BorrowCost(CostModel):
    """The cost of short positions: each pays `annual_rate` on its value at the start of a period, by calendar time.

    The registry name is `borrow`.

    Parameters
    ----------
    annual_rate
        The rate, where 0.05 is 5% a year: a number, values by asset, or a table by date.

    Raises
    ------
    ParameterError
        If a rate is negative.
    """

    def __init__(self, annual_rate: Any) -> None:
        vars(self).update(vars(_BORROW.with_parameters(annual_rate=annual_rate)))
