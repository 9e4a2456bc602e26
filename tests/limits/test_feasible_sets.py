"""A plugin's feasible set, and `top-k`."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
import oracles
from klplug import FeasibleSet, Market, backtest
from klplug.datasets import synthetic
from klplug.testing import run_checks
from klplug.testing.feasible_sets import project_point

MARKET = synthetic(60, 6)
DATES = pd.bdate_range("2020-01-06", periods=5)


def test_top_k_is_the_nearest_portfolio_of_k_assets():
    generator = np.random.default_rng(0)
    for k in (1, 2, 5, 9):
        for point in np.round(generator.normal(0.2, 0.3, (20, 6)), 1):
            distances = []
            for support in map(list, combinations(range(6), min(k, 6))):
                weights = np.zeros(6)
                weights[support] = oracles.project_onto_simplex(point[support])
                distances.append(np.linalg.norm(weights - point))
            projection = project_point(FeasibleSet.named(f"top-k:k={k}"), point)
            assert np.count_nonzero(projection) <= k
            assert np.linalg.norm(projection - point) == pytest.approx(min(distances))


def test_trade_projects_any_strategy():
    result = backtest("crp:weights=[0.1;0.4;0.1;0.3;0.05;0.05]", MARKET, limits="top-k:k=2")
    assert_allclose(np.vstack([result.weights, result.next_weights]), np.tile([0, 0.55, 0, 0.45, 0, 0], (61, 1)))
    assert result.limit_breaches.empty


@pytest.mark.parametrize("fee", [0, 0.001])
def test_frozen_holding_counts_toward_top_k(fee):
    prices = np.ones((5, 4))
    prices[2, 0] = np.nan
    strategy = klplug.TargetWeights(pd.DataFrame([[0.4, 0.3, 0.3, 0], [0, 0.2, 0.5, 0.3]], DATES[[0, 2]], list("ABCD")))
    market = Market.from_prices(pd.DataFrame(prices, DATES, list("ABCD")))
    result = backtest(strategy, market, fee, limits="top-k:k=3")
    # The target gives C and D 0.3 and 0.18 of the remaining 0.6, and they share the 0.12 of B equally.
    assert_allclose(result.weights.iloc[2], [0.4, 0, 0.36, 0.24], atol=fee + 1e-12)
    assert result.limit_breaches.empty


def set_equal_weights(point, parameters, out):
    out[:] = 1 / len(point)


def test_frozen_holding_outside_the_set_is_reported():
    market = Market.from_prices([[1, 1, 1], [1, 1, 1], [np.nan, 2, 2], [1, 2, 2]])
    with pytest.warns(klplug.KlplugWarning, match="in 1 trade;"):
        result = backtest("crp", market, limits=FeasibleSet("equal", set_equal_weights))
    assert_allclose(result.weights.iloc[2], [0.2, 0.4, 0.4])
    assert result.limit_breaches[["limit", "cause"]].to_numpy().tolist() == [["equal", "untradable asset"]]


def clip_and_scale(point, parameters, out):
    out[:] = np.maximum(point, 1e-3) / np.maximum(point, 1e-3).sum()


def copy_point(point, parameters, out):
    out[:] = point


@pytest.mark.parametrize(
    ("project", "check"), [(clip_and_scale, "no point of the set is nearer"), (copy_point, "the projection sums to 1")]
)
def test_checks_detect_a_wrong_projection(project, check):
    assert check in [verdict.check for verdict in run_checks(FeasibleSet("custom", project)) if verdict.problem]
