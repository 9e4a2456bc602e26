"""PAMR, written with the public API alone as in docs/hooks.md."""

from dataclasses import dataclass

import pytest
from numpy.testing import assert_allclose

import klplug
from klplug.kernels import IDLE, UPDATED, center_vector, compute_dot, is_constant, step_and_project
from klplug.parameters import NonNegativeFloat
from markets import generate_market, generate_ragged_prices, make_market_from_prices


def update_pamr(state, period):
    loss = compute_dot(state.weights, period.relatives) - state.parameters[0]
    if loss <= 0 or is_constant(period.relatives):
        return IDLE
    deviations = state.scratch[0]
    center_vector(period.relatives, deviations)
    step_and_project(state.weights, -loss / compute_dot(deviations, deviations), deviations)
    return UPDATED


@dataclass(frozen=True)
class CustomPAMR(klplug.Strategy):
    name = "custom-pamr"
    epsilon: NonNegativeFloat = 0.5

    def recipe(self, assets):
        return klplug.Recipe(update_pamr, parameters=[self.epsilon], scratch=1)


@pytest.mark.parametrize("epsilon", [0.5, 1.0])  # at 1.0, about half of the periods are idle
@pytest.mark.parametrize(
    "market",
    [generate_market(200, 30), make_market_from_prices(generate_ragged_prices())],
    ids=["fixed universe", "changing universe"],
)
def test_custom_pamr_equals_builtin(market, epsilon):
    actual = klplug.backtest(CustomPAMR(epsilon), market, fee=0.001)
    expected = klplug.backtest(klplug.PAMR(epsilon), market, fee=0.001)
    # The two kernels are compiled with different floating-point options, so they can differ by rounding.
    assert_allclose(actual.weights, expected.weights, rtol=0, atol=1e-12)
    assert_allclose(actual.final_wealth, expected.final_wealth, rtol=1e-12)
    assert actual.updates == expected.updates > 0


def test_custom_pamr_passes_plugin_checks():
    assert len(klplug.testing.check_plugin(CustomPAMR)) == 5


def test_parameter_type_rejects_out_of_range_value():
    with pytest.raises(klplug.ParameterError, match="epsilon should be greater than or equal to 0"):
        CustomPAMR(epsilon=-1)
