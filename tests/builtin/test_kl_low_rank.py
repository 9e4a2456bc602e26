import copy
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numba import types
from numpy.testing import assert_allclose, assert_array_equal

import klplug
import oracles
from klplug import KLSimplex, backtest
from klplug.engine.allocation import build_pipeline
from klplug.kernels import MATRIX, VECTOR, Convention
from klplug_builtin.kl import low_rank_covariance
from klplug_builtin.kl.outer_products import subtract_terms
from markets import generate_market, generate_relatives, make_market_from_prices

SUBTRACT_TERMS = Convention(types.none(MATRIX, VECTOR, MATRIX, MATRIX))
SHRINKAGE, RANK, ASSET_COUNT = 0.5, 60, 100
STRATEGY = KLSimplex(shrinkage=SHRINKAGE)


def is_low_rank(strategy, asset_count=ASSET_COUNT):
    return strategy.recipe(asset_count).build_dense is not None


@contextmanager
def use_dense_form():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(low_rank_covariance, "_MIN_ASSETS_PER_TERM", np.inf)
        yield


def generate_changing_prices(seed=0):
    """Return prices whose active count crosses both thresholds in both directions, with single changes in between."""
    prices, generator = generate_relatives(330, ASSET_COUNT, seed).cumprod(axis=0), np.random.default_rng(seed)
    columns = generator.permutation(ASSET_COUNT)
    prices[:12, columns[2:]] = prices[:25, columns[55:]] = prices[:110, columns[80:]] = np.nan
    prices[200:215, columns[40:]] = prices[215:240, columns[20:]] = np.nan
    for column, start in zip(columns[2:50], generator.integers(5, 320, 48), strict=True):
        prices[start : start + generator.integers(2, 30), column] = np.nan
    prices[150] = prices[149]
    return prices


CHANGING_MARKET = make_market_from_prices(generate_changing_prices())


@pytest.mark.parametrize("vector_count", [0, 1, 2, 5, 14])
@pytest.mark.parametrize("term_count", [0, 1, 4, 7])
def test_subtract_terms_matches_the_explicit_matrix(vector_count, term_count):
    generator = np.random.default_rng(0)
    terms, factors = generator.normal(size=(term_count, 9)), generator.normal(size=term_count)
    vectors, products = generator.normal(size=(2, vector_count, 9))
    expected = products - vectors @ (terms.T * factors @ terms)
    SUBTRACT_TERMS.get_callable(subtract_terms)(terms, factors, vectors, products)
    assert_allclose(products, expected, atol=1e-12)


def test_form_follows_the_asset_count_and_the_parameters():
    assert [is_low_rank(KLSimplex(), count) for count in (899, 900)] == [False, True]
    assert [is_low_rank(KLSimplex(shrinkage=0.01), count) for count in (4499, 4500)] == [False, True]
    for parameters in (
        {"shrinkage": 0},
        {"transform": "none"},
        {"transform": "correlation"},
        {"projection": "bregman"},
        {"prior_covariance": 1.0},
    ):
        assert KLSimplex(**parameters).recipe(5000).matrix


@pytest.mark.parametrize("parameters", [{}, {"constraint": "hinge"}, {"shrinkage": 1.0}], ids=str)
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_weights_and_covariance_match_the_oracle(parameters, seed):
    prices = generate_relatives(200, ASSET_COUNT).cumprod(axis=0) if seed is None else generate_changing_prices(seed)
    parameters, market = {"shrinkage": SHRINKAGE} | parameters, make_market_from_prices(prices)
    strategy, oracle = KLSimplex(**parameters), oracles.KLSimplexOracle(**parameters)
    result = backtest(strategy, market, max_gap=3)
    assert is_low_rank(strategy)
    assert result.updates > RANK
    assert_allclose(result.weights, oracles.run_backtest(oracle, prices, max_gap=3)[0], rtol=0, atol=1e-11)
    learner = strategy.start(ASSET_COUNT, max_gap=3)
    learner.catch_up(market)
    assert_allclose(learner.covariance, oracle.sigma, rtol=0, atol=1e-12 / ASSET_COUNT**2)


def test_default_shrinkage_matches_the_dense_form_after_evictions():
    prices = generate_relatives(1500, 900).cumprod(axis=0)
    # With two assets, the trace transform slows the decay so much that 600 terms would not be enough.
    prices[:700, 2:] = np.nan
    market = make_market_from_prices(prices)
    actual = backtest("kl", market, fee=0.001)
    with use_dense_form():
        expected = backtest("kl", market, fee=0.001)
    assert actual.final_log_wealth == pytest.approx(expected.final_log_wealth, abs=1e-11)
    assert_allclose(actual.weights, expected.weights, rtol=0, atol=1e-11)


DIRECTIONS = pd.Series(np.random.default_rng(0).choice([-1, -1, -1, 0, 1], 330), range(330))


@pytest.mark.parametrize(
    ("strategy", "terms"),
    [
        (STRATEGY.with_parameters(forecast="sma"), {}),
        (STRATEGY.with_parameters(solver="exact", link="log"), {}),
        (STRATEGY.with_parameters(direction=DIRECTIONS), {}),
        (STRATEGY.with_parameters(prior_mean=np.arange(1, 101) / 5050), {}),
        (STRATEGY.with_parameters(projection="none", phi=0.01, epsilon=-0.9999), {}),
        (STRATEGY, {"limits": klplug.PortfolioLimits(max_weight=0.6)}),
        (klplug.Fused([STRATEGY, STRATEGY.with_parameters(shrinkage=0.9, link="log"), "pamr"]), {}),
    ],
    ids=["forecast", "exact", "direction", "prior", "long-short", "limits", "fused"],
)
def test_options_match_the_dense_form(strategy, terms):
    actual = backtest(strategy, CHANGING_MARKET, fee=0.001, max_gap=3, **terms)
    with use_dense_form():
        expected = backtest(strategy, CHANGING_MARKET, fee=0.001, max_gap=3, **terms)
    assert actual.updates == expected.updates > RANK
    assert not np.array_equal(actual.weights, expected.weights)
    assert actual.final_log_wealth == pytest.approx(expected.final_log_wealth, abs=1e-10)
    assert_allclose(actual.weights, expected.weights, rtol=0, atol=1e-10)


def test_solver_comparison_matches_the_dense_form():
    strategy = STRATEGY.with_parameters(link="log")
    actual = klplug.compare_solvers(strategy, CHANGING_MARKET).table
    with use_dense_form():
        expected = klplug.compare_solvers(strategy, CHANGING_MARKET).table
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-7, atol=1e-10)


def test_sweep_across_the_threshold_matches_backtests():
    shrinkages = [0.05, SHRINKAGE, 0.9]
    table = klplug.sweep("kl", {"shrinkage": shrinkages}, CHANGING_MARKET, progress=False).table
    expected = [backtest(KLSimplex(shrinkage=value), CHANGING_MARKET).final_wealth for value in shrinkages]
    assert_allclose(table["final_wealth"], expected, rtol=1e-10)


@pytest.mark.parametrize("strategy", [STRATEGY, klplug.Fused([STRATEGY, "olmar"])], ids=["kl", "fused"])
@pytest.mark.parametrize("initial_count", [70, ASSET_COUNT], ids=["dense", "low-rank"])
def test_growing_learner_survives_saves_and_matches_the_backtest(strategy, initial_count, tmp_path):
    relatives, path = generate_relatives(150, 140), tmp_path / "learner.state"
    relatives[:70, initial_count:] = relatives[:75, 110:] = np.nan
    learner = strategy.start(initial_count)
    for period, row in enumerate(relatives):
        learner.update(
            pd.Series(row).dropna(), listed={69: range(initial_count, 110), 74: range(110, 140)}.get(period, ())
        )
        if period % 20 == 0:
            learner.save(path)
            learner = copy.deepcopy(klplug.load_learner(path))
    expected = backtest(strategy, klplug.Market.from_relatives(relatives)).next_weights
    assert_allclose(learner.weights, expected, rtol=0, atol=1e-11)
    with np.load(path) as arrays:
        assert any(arrays[name].size for name in arrays if name.endswith("matrix")) == (initial_count == 70)


def test_dense_state_opens_and_continues_with_a_direction(tmp_path):
    relatives, path = generate_relatives(20, ASSET_COUNT), tmp_path / "learner.state"
    with use_dense_form():
        original = STRATEGY.start(ASSET_COUNT)
        original.update(relatives[0])
        original.save(path)
    loaded = klplug.load_learner(path)
    for row in relatives[1:]:
        original.update(row, direction=1)
        loaded.update(row, direction=1)
    assert_array_equal(loaded.covariance, original.covariance)
    assert_array_equal(loaded.weights, original.weights)


@pytest.mark.parametrize("initial_count", [70, 95], ids=["dense", "low-rank"])
def test_catch_up_on_a_growing_market_ends_in_low_rank_form(initial_count, tmp_path):
    prices, path = generate_relatives(150, ASSET_COUNT).cumprod(axis=0), tmp_path / "learner.state"
    prices[:80, initial_count:] = np.nan
    market, learner = make_market_from_prices(prices), STRATEGY.start(initial_count)
    learner.catch_up(make_market_from_prices(prices[:70, :initial_count]))
    learner.catch_up(market)
    learner.save(path)
    assert_allclose(klplug.load_learner(path).weights, backtest(STRATEGY, market).next_weights, rtol=0, atol=1e-11)
    with np.load(path) as arrays:
        assert not arrays["0.matrix"].size


def test_dense_learner_that_outgrows_the_matrix_limit_is_unchanged():
    learner = KLSimplex().start(3)
    with pytest.raises(klplug.LimitError, match="10,000 assets"):
        learner.update([1.0, 1.1, 0.9], listed=range(3, 10_001))
    assert_allclose(learner.weights, [1 / 3] * 3)


def test_30000_assets_need_less_than_a_gigabyte():
    assert build_pipeline([KLSimplex().recipe(30_000)], 30_000, 63).storage.nbytes < 0.4e9
    assert backtest("kl", generate_market(8, 30_000)).updates == 8
    with pytest.raises(klplug.LimitError, match="covariance is a full matrix"):
        _ = KLSimplex().start(30_000).covariance
