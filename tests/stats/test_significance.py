"""The deflated Sharpe ratio and the probability of backtest overfitting."""

import math

import numpy as np
import pytest

import klplug
from klplug.datasets import synthetic
from klplug.stats.significance import ReturnSample, compute_expected_max_sharpe
from significance_oracles import compute_reference_deflated_sharpe, compute_reference_overfitting_probability

MARKET = synthetic(300, 5)


def test_deflated_sharpe_matches_published_example():
    """The numerical example of Bailey and López de Prado (2014)."""
    assert compute_expected_max_sharpe(100, 0.5 / 250) == pytest.approx(0.1132, abs=5e-5)
    assert ReturnSample(2.5 / math.sqrt(250), 1250, -3, 10).compute_deflated_sharpe(100, 0.5 / 250) == pytest.approx(
        0.9004, abs=5e-5
    )


@pytest.mark.parametrize(("period_count", "trial_count", "slice_count"), [(100, 2, 4), (203, 7, 8), (150, 30, 10)])
def test_statistics_match_reference_implementations(period_count, trial_count, slice_count):
    returns = 0.001 + 0.01 * np.random.default_rng(trial_count).standard_t(4, (period_count, trial_count))
    returns[:, -1] = returns[:, trial_count // 3] if trial_count > 2 else returns[:, -1]
    assert klplug.deflated_sharpe(returns) == pytest.approx(compute_reference_deflated_sharpe(returns), rel=1e-10)
    assert klplug.overfitting_probability(returns, slice_count) == pytest.approx(
        compute_reference_overfitting_probability(returns, slice_count), abs=1e-12
    )


def test_one_trial_with_positive_mean_is_detected_among_200():
    returns = np.random.default_rng(0).normal(0, 0.01, (1000, 200))
    assert klplug.deflated_sharpe(returns) < 0.95
    returns[:, 17] += 0.0025
    assert klplug.deflated_sharpe(returns) > 0.95
    assert klplug.overfitting_probability(returns) < 0.05


def test_degenerate_returns_give_nan_and_invalid_arguments_raise():
    assert math.isnan(klplug.deflated_sharpe(np.full((50, 2), 0.01)))
    assert math.isnan(klplug.overfitting_probability(np.tile(MARKET.relatives[:, :1] - 1, 3)))
    with pytest.raises(klplug.DataError, match="32 periods"):
        klplug.overfitting_probability(np.ones((10, 3)))
    with pytest.raises(klplug.ParameterError, match="multiple of 2"):
        klplug.overfitting_probability(np.ones((100, 3)), 5)
