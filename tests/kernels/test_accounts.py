import math
from fractions import Fraction

import numpy as np
import pytest
from numba import types
from numpy.testing import assert_allclose

from klplug.kernels import INPUT_VECTOR, VECTOR, compile_lazily, step_account

get_compiled_step = compile_lazily(
    step_account, types.UniTuple(types.float64, 2)(INPUT_VECTOR, types.float64, INPUT_VECTOR, VECTOR, types.float64)
)


def step_account_exactly(weights, net_fraction, relatives, holdings, holdings_scale):
    """Trade and then hold, in rational arithmetic. Returns the wealth, the turnover and the positions."""
    old_positions = [Fraction(holding) * Fraction(holdings_scale) for holding in holdings]
    new_positions = [Fraction(weight) * Fraction(net_fraction) for weight in weights]
    turnover = sum(abs(new - old) for new, old in zip(new_positions, old_positions, strict=True))
    final_positions = [
        position if math.isnan(relative) else position * Fraction(relative)
        for position, relative in zip(new_positions, relatives, strict=True)
    ]
    return float(max(sum(final_positions), 0)), float(turnover), np.array(final_positions, float)


@pytest.mark.parametrize("asset_count", [1, 2, 7, 64, 131])
@pytest.mark.parametrize("net_fraction", [1.0, 0.97])
@pytest.mark.parametrize("leverage", [0, 3], ids=["long_only", "long_short"])
def test_step_account_matches_exact_oracle(asset_count, net_fraction, leverage):
    rng = np.random.default_rng(asset_count)
    for _ in range(10):
        long_weights, short_weights = rng.dirichlet(np.ones(asset_count), 2)
        weights = (1 + leverage) * long_weights - leverage * short_weights
        relatives = np.where(rng.random(asset_count) < 0.2, np.nan, rng.lognormal(0, 0.5, asset_count))
        holdings = rng.uniform(0.1, 2, asset_count)
        arguments = weights, net_fraction, relatives, holdings, 1 / holdings.sum()
        expected_wealth, expected_turnover, expected_positions = step_account_exactly(*arguments)

        gross_growth, turnover = get_compiled_step()(*arguments)

        assert net_fraction * gross_growth == pytest.approx(expected_wealth, rel=0, abs=1e-13)
        assert turnover == pytest.approx(expected_turnover, rel=0, abs=1e-13)
        assert_allclose(net_fraction * holdings, expected_positions, rtol=1e-14)


@pytest.mark.parametrize(
    ("weights", "net_fraction", "expected_turnover"),
    [([3.0, -2.0], 1.0, 5.0), ([2.0, -1.0], 1.0, 3.0), ([0.5, 0.5], 0.0, 1.0), ([0.5, 0.5], -1.0, 1.0)],
    ids=["negative_wealth", "zero_wealth", "fees_equal_wealth", "fees_exceed_wealth"],
)
def test_step_account_returns_zero_growth_on_ruin(weights, net_fraction, expected_turnover):
    result = get_compiled_step()(np.array(weights), net_fraction, np.array([1.0, 2.0]), np.ones(2), 0.5)
    assert result == (0, expected_turnover)
