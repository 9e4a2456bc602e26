"""User-defined strategies: error reporting and the example plugin."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug import backtest
from klplug.registry.loader import import_file
from markets import generate_market
from paths import ROOT
from plugin_factories import make_strategy


def test_nonfinite_weight_error_names_period_and_strategy():
    def update_weights(state, period):
        state.weights[0] = math.nan if period.number == 41 else 0.2

    for strategy in (make_strategy(update_weights), klplug.Fused(["crp", make_strategy(update_weights)])):
        with pytest.raises(klplug.NumericalError, match=r"^custom stopped in period 41\b.*not finite"):
            backtest(strategy, generate_market())


def test_weights_must_sum_to_one():
    def update_weights(state, period):
        state.weights[:] = 0.5

    with pytest.raises(klplug.NumericalError, match="do not sum to 1"):
        backtest(make_strategy(update_weights), generate_market())


def test_kernel_exception_propagates_as_plugin_error():
    def raise_error(state, period):
        raise ValueError("original message")

    with pytest.raises(klplug.PluginError, match=r"custom raised.*original message"):
        backtest(make_strategy(raise_error), generate_market())


def test_inverse_volatility_example_matches_numpy_reference():
    example = import_file(ROOT / "examples" / "inverse_volatility.py")
    market, variances = generate_market(), np.full(5, 0.02**2)
    for x in market.relatives:
        variances += (1 - 0.5**0.1) * ((x - 1) ** 2 - variances)
    klplug.testing.check_plugin(example)
    weights = backtest(example.InverseVolatility(half_life=10), market).next_weights
    assert_allclose(weights, variances**-0.5 / (variances**-0.5).sum())
