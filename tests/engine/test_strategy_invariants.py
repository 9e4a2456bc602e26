"""Invariants of every registered strategy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
from klplug import backtest
from markets import (
    generate_ragged_prices,
    generate_relatives,
    list_online_strategies,
    make_market_from_prices,
    make_market_from_relatives,
)

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
parametrize_online_strategies = pytest.mark.parametrize("spec", list_online_strategies())
parametrize_all_strategies = pytest.mark.parametrize("spec", [*list_online_strategies(), "bcrp", "best-asset"])


def compute_targets(spec, relatives):
    result = backtest(spec, make_market_from_relatives(relatives))
    return np.vstack([result.weights, result.next_weights])


def assert_on_simplex(weights):
    assert np.min(weights) >= 0
    assert_allclose(np.sum(weights, axis=-1), 1, atol=1e-12, rtol=0)


@parametrize_all_strategies
@pytest.mark.parametrize("deviation", [1e-10, 0.02, 0.7])
def test_weights_are_on_simplex(spec, deviation):
    assert_on_simplex(compute_targets(spec, generate_relatives(150, 7, deviation=deviation)))


@parametrize_online_strategies
def test_weights_have_no_lookahead(spec):
    relatives, changed_relatives = generate_relatives(150), generate_relatives(150)
    changed_relatives[101:] = generate_relatives(49, seed=1)
    assert_array_equal(compute_targets(spec, relatives)[:102], compute_targets(spec, changed_relatives)[:102])


@parametrize_all_strategies
def test_permuting_assets_permutes_weights(spec):
    relatives, permutation = generate_relatives(), [3, 0, 4, 2, 1]
    assert_allclose(
        compute_targets(spec, relatives[:, permutation]), compute_targets(spec, relatives)[:, permutation], atol=1e-8
    )


@parametrize_all_strategies
def test_constant_relatives_keep_weights_uniform(spec):
    relatives = np.outer([1, 1.02, 1, 0.97] * 6, [1, 1 + 2e-16, 1 - 1e-16])
    assert_allclose(compute_targets(spec, relatives), 1 / 3, atol=1e-12)


@parametrize_all_strategies
def test_identical_columns_get_equal_weights(spec):
    weights = compute_targets(spec, generate_relatives(assets=3)[:, [0, 1, 2, 0]])
    assert_allclose(weights[:, 0], weights[:, 3], atol=1e-7)


@parametrize_all_strategies
def test_single_asset_has_full_weight(spec):
    relatives = generate_relatives(assets=1)
    assert backtest(spec, make_market_from_relatives(relatives)).final_wealth == pytest.approx(
        relatives.prod(), rel=1e-12
    )


@parametrize_all_strategies
def test_spec_round_trips_and_runs_are_deterministic(spec):
    strategy = klplug.strategy(spec)
    assert klplug.strategy(str(strategy)) == strategy
    assert_array_equal(
        compute_targets(spec, generate_relatives()),
        compute_targets(strategy.resolve_components(), generate_relatives()),
    )


@parametrize_all_strategies
@pytest.mark.parametrize("seed", range(3))
def test_inactive_assets_have_zero_weight(spec, seed):
    prices = generate_ragged_prices(seed=seed)
    result = backtest(spec, make_market_from_prices(prices), fee=0.001, max_gap=2)
    has_price = ~np.isnan(prices)
    is_active = np.array([has_price[max(t - 2, 0) : t + 1].any(axis=0) for t in range(len(prices))])
    weights = np.vstack([result.weights, result.next_weights])
    assert_on_simplex(weights)
    assert not weights[~is_active].any()


@parametrize_online_strategies
@pytest.mark.parametrize("terms", [{}, {"fee": 0.002, "delay": 2, "rebalance_every": 3, "max_gap": 2}], ids=str)
def test_truncating_market_preserves_earlier_weights(spec, terms):
    prices = generate_ragged_prices(seed=5)
    full_weights = backtest(spec, make_market_from_prices(prices), **terms).weights
    for row_count in (3, 12, 27, 50):
        truncated_weights = backtest(spec, make_market_from_prices(prices[:row_count]), **terms).weights
        assert_allclose(
            truncated_weights, full_weights.loc[truncated_weights.index, truncated_weights.columns], atol=1e-9
        )
