"""A dated direction, the prior, the confidence level and `Learner.covariance`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
import oracles
from klplug import KLSimplex, Market, backtest
from klplug.datasets import synthetic

MARKET = synthetic(80, 4)
SIGNS = pd.Series(np.random.default_rng(0).choice([-1, 0, 1], 80, p=[0.6, 0.1, 0.3]), MARKET.dates)


def run_learner(strategy, market):
    learner = strategy.start(market.assets)
    learner.catch_up(market)
    return learner


@pytest.mark.parametrize(("asset_count", "covariance"), [(4, "full"), (4, "diagonal"), (50, "full")])
def test_dated_direction_and_covariance_match_oracle(asset_count, covariance):
    market, signs = synthetic(80, asset_count), SIGNS.iloc[[3, 4, 5, 20, 21, 22, 23, 50, 51, 70]]
    oracle = oracles.KLSimplexOracle(covariance=covariance)
    oracle.set_assets(list(range(asset_count)))
    for x, sign in zip(market.relatives, signs.reindex(market.dates).ffill().fillna(0), strict=True):
        if sign:
            oracle.y, oracle.epsilon = sign, sign + 0.5
            oracle.update(x)
    strategy = KLSimplex(direction=signs, covariance=covariance)
    assert_allclose(backtest(strategy, market).next_weights, oracle.weights, atol=1e-9)
    assert_allclose(run_learner(strategy, market).covariance, oracle.sigma, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"forecast": "sma", "solver": "exact"}, {"link": "log", "projection": "bregman"}]
)
def test_direction_in_update_matches_dated_direction(options):
    expected = backtest(KLSimplex(direction=SIGNS, **options), MARKET).next_weights
    for strategy in (KLSimplex(**options), KLSimplex(direction=SIGNS, **options), klplug.Fused([KLSimplex(**options)])):
        learner = strategy.start(MARKET.assets)
        for x, sign in zip(MARKET.relatives, SIGNS, strict=True):
            learner.update(x, direction=sign)
        assert_allclose(learner.weights, expected, atol=1e-12)


def test_update_without_direction_returns_to_the_constant():
    learner = KLSimplex().start(MARKET.assets)
    for period, x in enumerate(MARKET.relatives):
        learner.update(x, direction=1 if period == 10 else None)
    signs = pd.Series(np.where(np.arange(80) == 10, 1, -1), MARKET.dates)
    assert_allclose(learner.weights, backtest(KLSimplex(direction=signs), MARKET).next_weights, atol=1e-12)


def test_direction_from_polars_a_file_or_a_sweep(tmp_path):
    expected = backtest(KLSimplex(direction=SIGNS), MARKET).final_wealth
    SIGNS[::-1].rename("y").to_csv(path := tmp_path / "signs.csv", sep=";", date_format="%d.%m.%Y")
    frame = pl.DataFrame({"date": SIGNS.index.to_numpy("M8[us]"), "y": SIGNS.to_numpy()})
    for strategy in (KLSimplex(direction=frame), f"kl:direction={path}"):
        assert backtest(strategy, MARKET).final_wealth == expected
    assert klplug.sweep("kl", {"direction": [-1, SIGNS]}, MARKET).table["final_wealth"][1] == expected


def test_state_accepts_new_directions_and_replays_revised_ones(tmp_path):
    run_learner(KLSimplex(direction=SIGNS[:40]), MARKET.head(40)).save(path := tmp_path / "learner.state")
    assert klplug.load_learner(path).strategy.direction == KLSimplex(direction=SIGNS[:40]).direction
    learner = klplug.load_learner(path, KLSimplex(direction=SIGNS))
    learner.catch_up(MARKET)
    assert_allclose(learner.weights, backtest(KLSimplex(direction=SIGNS), MARKET).next_weights, atol=1e-12)
    with pytest.warns(klplug.KlplugWarning, match="replayed: in direction"):
        learner.catch_up(MARKET, direction=-SIGNS)
    assert_allclose(learner.weights, backtest(KLSimplex(direction=-SIGNS), MARKET).next_weights, atol=1e-12)


@pytest.mark.parametrize(("asset_count", "covariance"), [(4, "full"), (4, "diagonal"), (50, "full")])
def test_belief_as_prior_continues_the_run(asset_count, covariance):
    market = synthetic(80, asset_count)
    learner = run_learner(KLSimplex(covariance=covariance), market.head(30))
    prior = {"prior_mean": learner.weights[::-1], "prior_covariance": learner.covariance.iloc[::-1]}
    later_market = Market.from_relatives(pd.DataFrame(market.relatives, market.dates, market.assets)[30:])
    expected = backtest(KLSimplex(covariance=covariance), market).weights[30:]
    assert_allclose(backtest(KLSimplex(covariance=covariance, **prior), later_market).weights, expected, atol=1e-9)


def test_prior_as_text_survives_a_state_with_a_new_asset(tmp_path):
    strategy = klplug.strategy("kl:prior_mean=[A=0.75;C=0.25],prior_covariance=[0.1;0.2;0.3]")
    assert klplug.strategy(str(strategy)) == strategy
    learner = strategy.start(["A", "B", "C"])
    assert (learner.weights.tolist(), np.diag(learner.covariance).tolist()) == ([0.75, 0, 0.25], [0.1, 0.2, 0.3])
    learner.update({"A": 1.01, "B": 0.99, "C": 1.0, "D": 1.02})
    learner.save(path := tmp_path / "learner.state")
    assert_array_equal(klplug.load_learner(path).covariance, learner.covariance)


def test_confidence_replaces_phi():
    expected = backtest(KLSimplex(phi=1.959963984540054), MARKET).weights
    assert_allclose(backtest("kl:confidence=97.5%", MARKET).weights, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KLSimplex(direction=2), "should be -1 or 1"),
        (lambda: KLSimplex(direction=SIGNS / 2), "got -?0.5"),
        (lambda: KLSimplex(direction=pd.concat({"a": SIGNS, "b": SIGNS}, axis=1)), "one column"),
        (lambda: backtest(KLSimplex(direction=SIGNS.to_numpy()), MARKET), "direction has none"),
        (lambda: backtest(KLSimplex(direction=SIGNS.shift(900, "D")), MARKET), "starts after"),
        (lambda: KLSimplex(direction=SIGNS).start(2).update([1.0, 1.1]), "pass direction"),
        (lambda: KLSimplex().start(2).update([1.0, 1.1], direction=0.5), "must be -1, 1"),
        (lambda: klplug.EG().start(2).update([1.0, 1.1], direction=1), "has no direction"),
        (lambda: klplug.EG().start(2).covariance, "has no covariance"),
        (lambda: KLSimplex(phi=1, confidence=0.9), "not both"),
        (lambda: KLSimplex(confidence=95), "less than 1"),
        (lambda: KLSimplex(prior_mean=[0.5, 0.6]), "sum to 1"),
        (lambda: KLSimplex(prior_mean=[1.5, -0.5]), "projection=none"),
        (lambda: KLSimplex(prior_covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: KLSimplex(prior_mean=[0.5, 0.5]).start(3), "2 values for 3 assets"),
        (lambda: backtest(KLSimplex(prior_mean={"ZZZ": 1}), MARKET), "unknown asset in prior_mean"),
        (lambda: KLSimplex(covariance="diagonal", prior_covariance=[[2, 1], [1, 2]]).start(2), "must be diagonal"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(klplug.KlplugError, match=message):
        call()
