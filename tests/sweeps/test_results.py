"""The significance tests of a sweep's winners."""

import numpy as np
import pytest

import klplug
from klplug.datasets import synthetic
from noise_markets import generate_noise_market
from significance_oracles import compute_reference_deflated_sharpe, compute_sharpe_ratios

MARKET = synthetic(300, 5)
GRID_OF_200 = {"window": range(2, 22), "epsilon": np.geomspace(1.002, 10, 10)}


def test_winner_statistics_match_those_of_excess_returns():
    sweep = klplug.sweep("olmar", {"window": range(2, 8)}, MARKET, fee=[0, 0.001])
    for scenario_index, winner in enumerate(sweep.winners):
        results = [sweep.result(6 * scenario_index + row) for row in range(6)]
        excess_returns = np.column_stack([result.returns - result.rerun("bah").returns for result in results])
        assert winner.row == 6 * scenario_index + compute_sharpe_ratios(excess_returns).argmax()
        assert winner.deflated_sharpe == pytest.approx(compute_reference_deflated_sharpe(excess_returns), rel=1e-9)
        assert winner.overfitting_probability == pytest.approx(
            klplug.overfitting_probability(excess_returns), abs=1e-12
        )
        probabilistic_sharpe = klplug.deflated_sharpe(excess_returns[:, [winner.row % 6]])
        assert winner.p_value == pytest.approx(min(6 * (1 - probabilistic_sharpe), 1), rel=1e-9)


def test_noise_is_not_significant_with_or_without_drift():
    winners = [
        klplug.sweep("olmar", GRID_OF_200, generate_noise_market(seed, 0.002 * (seed % 2)), n_jobs=1).winner
        for seed in range(40)
    ]
    assert {winner.trials for winner in winners} == {200}
    assert sum(winner.significant for winner in winners) <= 2  # the significance level is 5%
    assert np.mean([winner.overfitting_probability for winner in winners]) == pytest.approx(0.5, abs=0.1)


def test_mean_reversion_is_significant():
    for seed in range(3):
        market = generate_noise_market(seed, reversion=0.25, period_count=1500)
        winner = klplug.sweep("olmar", GRID_OF_200, market).winner
        assert winner.significant
        assert winner.deflated_sharpe > 0.95
        # Not near 0: most cells exploit the mean reversion, so their ranks still vary.
        assert winner.overfitting_probability < 0.25
        direction_winner = klplug.sweep("kl", {"direction": [1, -1], "phi": [1, 2, 3]}, market).winner
        assert direction_winner.significant
        assert direction_winner.strategy.direction == -1
