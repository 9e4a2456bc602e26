import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
import oracles
from klplug import Fused, backtest, fuse
from markets import generate_market

MEMBERS = ["pamr", "olmar", "crp", "eg:eta=2", "kl:constraint=hinge"]


def test_fuse_matches_precomputed_examples():
    assert_allclose(fuse([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [1 / 3] * 3]), [0.3, 0.1, 0.6])
    assert_allclose(fuse([[0.5, 0.3, 0.2]] * 6), [1, 0, 0])
    assert_allclose(fuse([[1, 0], [0.5, 0.5]], "mean"), [0.75, 0.25])
    assert_allclose(fuse([[1, 0], [0, 1]], "wealth", wealth=[3, 1]), [0.75, 0.25])


def test_labeled_portfolios_are_aligned_by_asset():
    assert_allclose(fuse([pd.Series({"A": 1.0, "B": 0.0}), pd.Series({"B": 0.0, "A": 1.0})]), [1, 0])


@pytest.mark.parametrize(
    ("portfolios", "message"),
    [([], "empty"), ([[1], [0.5, 0.5]], "one length"), ([[np.nan, 1]], "finite"), ([[50, 50]], "sum to 1")],
)
def test_invalid_portfolios_raise_data_error(portfolios, message):
    with pytest.raises(klplug.DataError, match=message):
        fuse(portfolios)


@pytest.mark.parametrize("fusion", ["fed", "mean", "wealth"])
@pytest.mark.parametrize(("order", "fee"), [(None, 0), (1, 0), (2, 0), (2, 0.004), (3, 0.001)])
def test_fused_matches_separate_member_backtests(fusion, order, fee):
    market = generate_market(200)
    member_results = [backtest(member, market, fee=fee) for member in MEMBERS]
    weights = np.array([member_result.weights for member_result in member_results])
    returns = np.array([member_result.returns for member_result in member_results])
    result = backtest(Fused(MEMBERS, fusion, order, window=12, refresh=5, fee=fee), market)
    is_active = np.ones(len(MEMBERS), bool)
    for t in range(market.periods):
        if order and t >= 12 and (t - 12) % 5 == 0:
            is_active = klplug.effective_set(returns[:, t - 12 : t].T, order)
        active_weights = weights[is_active, t]
        if fusion == "fed":
            expected = oracles.project_onto_simplex(active_weights.ravel()).reshape(active_weights.shape).sum(axis=0)
        else:
            wealth = (1 + returns[is_active, :t]).prod(axis=1)
            expected = np.average(active_weights, axis=0, weights=wealth if fusion == "wealth" else None)
        assert result.active.iloc[t].tolist() == is_active.tolist()
        assert_allclose(result.weights.iloc[t], expected, atol=1e-12)
    assert list(result.active) == MEMBERS
    assert result.active.all(axis=None) == (order is None)


def test_custom_fusion_runs_in_backtest_and_fuse():
    def select_max_wealth(portfolios, log_wealth, fused):
        fused[:] = portfolios[np.argmax(log_wealth)]

    fusion, market = klplug.Fusion("max-wealth", select_max_wealth), generate_market()
    member_results = [backtest(member, market) for member in MEMBERS]
    best_result = max(member_results, key=lambda result: result.final_wealth)
    assert_allclose(backtest(Fused(MEMBERS, fusion, None), market).next_weights, best_result.next_weights)
    assert_allclose(fuse([[1, 0], [0, 1]], fusion, wealth=[1, 2]), [0, 1])


def test_fusion_output_is_zero_initialized():
    def average_portfolios(portfolios, log_wealth, fused):
        for portfolio in portfolios:
            fused += portfolio / len(portfolios)

    custom_result, builtin_result = (
        backtest(Fused(MEMBERS, fusion), generate_market())
        for fusion in (klplug.Fusion("f", average_portfolios), "mean")
    )
    assert_allclose(custom_result.weights, builtin_result.weights)


def test_ruined_member_is_deactivated_and_others_continue(load_classic_market, tmp_path):
    market, leveraged_spec = load_classic_market("djia"), "kl:link=log,projection=none"
    fused = Fused([leveraged_spec, "crp"])
    ruin_period, result = backtest(leveraged_spec, market).ruined_in, backtest(fused, market)
    assert result.active[leveraged_spec].tolist() == [period <= ruin_period for period in range(market.periods)]
    assert_allclose(result.weights[ruin_period + 1 :], 1 / 30)
    learner = fused.start(30)
    for row in market.relatives:
        learner.update(row)
        if learner.periods % 100 == 0:
            learner.save(tmp_path / "state")
            learner = klplug.load_learner(tmp_path / "state")
    assert_allclose(learner.weights, 1 / 30)
    assert klplug.walk_forward([leveraged_spec, "crp"], {}, market, train=5, test=1).active["crp"].iloc[-1]
