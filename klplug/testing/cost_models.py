"""Checks of cost models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klplug.components.cost_model import CostModel
from klplug.components.trade_costs import evaluate_cost
from klplug.engine.cost_kernels import ROUNDING_TOLERANCE
from klplug.kernels.costs import CostContext
from klplug.market.cost_inputs import accepts_value
from klplug.market.market import Market
from klplug.utils.typing import FloatArray

CAPITAL = 1e6
_ASSET_COUNT, _PERIOD_COUNT = 6, 60
_SAMPLE_VALUES = (0.01, 1.0, 100.0, -1.0)


class CostCall(NamedTuple):
    """One evaluation of a kernel."""

    role: str
    fractions: FloatArray
    cost: float

    def __str__(self) -> str:
        return f"the {self.role} of {np.array2string(self.fractions, precision=4)}"


def fill_inputs(model: CostModel) -> CostModel:
    """Return `model` with a number for each input that it requires, or that is tied to particular assets or dates."""
    values = {}
    for key, value in model.inputs.items():
        annotation = model.types.get(key, float)
        if isinstance(value, float) or (value is None and model.prepare and accepts_value(annotation, None)):
            continue
        known_values = [] if value is None else [np.nanmax(value.values)]
        candidates = [*known_values, *([100 * CAPITAL] if key == "volume" else []), *_SAMPLE_VALUES]
        values[key] = next((number for number in candidates if accepts_value(annotation, number)), None)
    return model.with_parameters(**values)


def _generate_market(seed: int = 0) -> Market:
    return Market.from_relatives(np.exp(np.random.default_rng(seed).normal(0, 0.02, (_PERIOD_COUNT, _ASSET_COUNT))))


def iter_cost_calls(model: CostModel, wealth: float = CAPITAL) -> Iterator[CostCall]:
    """Evaluate each kernel on zeros, purchases, sales and mixed trades of several sizes."""
    model = fill_inputs(model)
    inputs, period_years, _ = model.align_inputs(_generate_market())
    context = CostContext(wealth, period_years[-1], inputs[-1], np.array(model.get_parameter_values()))
    mixed = np.random.default_rng(0).normal(size=_ASSET_COUNT) * np.sign(np.arange(_ASSET_COUNT))
    points = [scale * point for scale in (0.0, 1e-9, 1e-3, 0.3) for point in (mixed, abs(mixed), -abs(mixed))]
    for role, function in model.get_kernels().items():
        for point in points:
            yield CostCall(role, point, evaluate_cost(function, point, context))


def _check_zero_cost(model: CostModel) -> None:
    for call in iter_cost_calls(model):
        if call.role == "trading_cost" and not call.fractions.any() and call.cost != 0:
            raise AssertionError(f"{call} is {call.cost:.6g}; charge a recurring cost as holding_cost")


def _check_sign(model: CostModel) -> None:
    for call in iter_cost_calls(model):
        if call.role == "trading_cost" and call.cost < -ROUNDING_TOLERANCE:
            raise AssertionError(f"{call} is {call.cost:.6g}; a sale has a negative sign, so use abs")


def _check_scale(model: CostModel) -> None:
    for call in iter_cost_calls(model):
        if abs(call.fractions).max() < 0.01 and call.cost >= 1:
            raise AssertionError(f"{call} is {call.cost:.6g} at a wealth of {CAPITAL:g}; divide by context.wealth")


def _check_capital_flag(model: CostModel) -> None:
    # A run without `capital` passes NaN.
    for call, other_call in zip(iter_cost_calls(model), iter_cost_calls(model, np.nan), strict=True):
        if not model.needs_capital and np.isfinite(call.cost) and call.cost != other_call.cost:
            raise AssertionError(f"{call} depends on context.wealth, so needs_capital must be True")


def _check_no_lookahead(model: CostModel) -> None:
    model, market, split_period = fill_inputs(model), _generate_market(), _PERIOD_COUNT - 13
    relatives = np.vstack([market.relatives[:split_period], _generate_market(seed=1).relatives[split_period:]])
    expected, actual = (
        model.align_inputs(variant).inputs[: split_period + 1]
        for variant in (market, replace(market, relatives=relatives))
    )
    if not np.array_equal(expected, actual, equal_nan=True):
        raise AssertionError("a row that prepare returns depends on the relatives of its own period or a later one")


COST_MODEL_CHECKS = {
    "no trade has no cost": _check_zero_cost,
    "no trading cost is negative": _check_sign,
    "costs are fractions of wealth": _check_scale,
    "needs_capital is correct": _check_capital_flag,
    "later data changes no earlier input": _check_no_lookahead,
}
