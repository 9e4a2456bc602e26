"""Checks that run a plugin's kernels on small inputs. The runner enables bounds checking for them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from klplug import strategies
from klplug.api.backtest import backtest
from klplug.components.base import Component
from klplug.components.cost_model import CostModel
from klplug.components.curves import Curve
from klplug.components.feasible_set import FeasibleSet
from klplug.components.forecast import Forecast
from klplug.components.fusion import Fusion
from klplug.components.regularizer import Regularizer
from klplug.errors import CompileError, KlplugError
from klplug.market.market import Market
from klplug.strategies.base import Strategy
from klplug.testing.cost_models import CAPITAL, fill_inputs, iter_cost_calls
from klplug.testing.curves import generate_sample_points
from klplug.testing.feasible_sets import generate_points, project_point
from klplug.utils.typing import FloatArray

type _PluginItem = Component | Strategy

_PERIOD_COUNT = 80


class _KernelCall(NamedTuple):
    output_label: str
    input_after: FloatArray
    input_before: FloatArray
    output: FloatArray


def _generate_relatives(asset_count: int, seed: int = 0) -> FloatArray:
    relatives = np.exp(np.random.default_rng(seed).normal(0, 0.03, (_PERIOD_COUNT, asset_count)))
    relatives[20] = 1.0  # a period with zero cross-sectional variance
    return relatives


def _generate_markets() -> Iterator[Market]:
    """Return markets of 1, 2 and 9 assets, and one with a late listing, a short gap, a long gap and a delisting."""
    gapped = _generate_relatives(6)
    gapped[:9, 1] = gapped[30:32, 2] = gapped[40:60, 3] = gapped[50:, 4] = np.nan
    return map(Market.from_relatives, (*map(_generate_relatives, (1, 2, 9)), gapped))


def _build_strategy(item: _PluginItem) -> Strategy:
    """Return a strategy that runs the kernels of `item`."""
    if isinstance(item, Strategy):
        return item
    if isinstance(item, FeasibleSet | CostModel):
        return strategies.strategy("pamr")
    if isinstance(item, Fusion):
        return strategies.strategy("fed:members=[crp;pamr;eg],window=10,refresh=5", fusion=item)
    name = "olmar" if isinstance(item, Forecast) else "mirror" if isinstance(item, Regularizer) else "kl"
    return strategies.strategy(name, **{item.kind: item})


def _iter_kernel_calls(item: _PluginItem) -> Iterator[_KernelCall]:
    """Run the kernels of `item`, directly where possible and then in backtests, and yield a record of each call."""
    if isinstance(item, Curve):
        points = generate_sample_points(item)
        for order, role in enumerate(item.get_kernels()):
            for point, output in zip(points[:, None], item.evaluate(points, order)[:, None], strict=True):
                yield _KernelCall(f"the {role} at {point[0]:.6g}", point, point, output)
    if isinstance(item, Fusion):
        for member_count, asset_count in ((1, 1), (1, 4), (5, 2), (2, 5)):
            original = np.random.default_rng(0).dirichlet(np.ones(asset_count), member_count)
            portfolios = original.copy()
            yield _KernelCall(
                f"the fusion of {member_count} portfolios",
                portfolios,
                original,
                item.apply(portfolios, np.zeros(member_count)),
            )
    if isinstance(item, FeasibleSet):
        for original in generate_points():
            point = original.copy()
            yield _KernelCall(f"the projection of {len(point)} values", point, original, project_point(item, point))
    if isinstance(item, Regularizer):
        for original in (np.array([0.7]), np.array([0.2, 0.3, 0.5])):
            weights = original.copy()
            theta = item.gradient(weights)
            outputs: list[Any] = [
                item.value(weights),
                item.dual(theta),
                theta,
                item.dual_gradient(theta),
                item.mirror(weights),
            ]
            yield _KernelCall(f"a kernel's output at {original}", weights, original, np.hstack(outputs))
    terms: dict[str, Any] = {"limits": item} if isinstance(item, FeasibleSet) else {}
    if isinstance(item, CostModel):
        terms = {"costs": [fill_inputs(item)], "capital": CAPITAL}
        for call in iter_cost_calls(item):
            yield _KernelCall(str(call), call.fractions, call.fractions, np.array(call.cost))
    for market in _generate_markets():
        original = market.relatives.copy()
        result = backtest(_build_strategy(item), market, **terms)
        yield _KernelCall("a weight in a backtest", market.relatives, original, result.outputs.weights)


def _find_first_error(item: _PluginItem) -> Exception | None:
    try:
        list(_iter_kernel_calls(item))
    except Exception as error:
        return error
    return None


def _check_compilation(item: _PluginItem) -> None:
    if isinstance(error := _find_first_error(item), CompileError):
        raise AssertionError(str(error))


def _check_index_bounds(item: _PluginItem) -> None:
    if (error := _find_first_error(item)) and isinstance(error.__cause__ or error, IndexError):
        raise AssertionError("a kernel uses an array index that is out of bounds")


def _check_outputs_finite(item: _PluginItem) -> None:
    for call in _iter_kernel_calls(item):
        if not np.isfinite(call.output).all():
            hint = "; correct it, or declare its domain" if isinstance(item, Curve) else ""
            raise AssertionError(f"{call.output_label} is not finite{hint}")


def _check_inputs_unchanged(item: _PluginItem) -> None:
    with suppress(KlplugError):  # _check_outputs_finite reports these errors
        for call in _iter_kernel_calls(item):
            if not np.array_equal(call.input_after, call.input_before, equal_nan=True):
                raise AssertionError(f"an input array was modified while computing {call.output_label}")


def _check_no_lookahead(strategy: Strategy) -> None:
    relatives, split_period = _generate_relatives(4), _PERIOD_COUNT - 13
    modified_relatives = np.vstack([relatives[:split_period], _generate_relatives(4, seed=1)[split_period:]])
    expected, actual = (
        backtest(strategy, Market.from_relatives(table)).outputs.weights[: split_period + 1]
        for table in (relatives, modified_relatives)
    )
    if not strategy.hindsight and not np.array_equal(expected, actual):
        raise AssertionError("the weights depend on later data, or are not deterministic")


KERNEL_CHECKS = {
    "it compiles": _check_compilation,
    "indices stay in bounds": _check_index_bounds,
    "outputs are finite": _check_outputs_finite,
    "inputs are untouched": _check_inputs_unchanged,
}
STRATEGY_CHECKS = {"later data changes no earlier weight": _check_no_lookahead}
PREREQUISITE_CHECKS = (_check_compilation, _check_index_bounds)
"""If one of these fails, the remaining checks of that item are skipped."""
