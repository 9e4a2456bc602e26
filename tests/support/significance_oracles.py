"""Reference implementations of the significance tests, for returns of shape (periods, trials)."""

import math
from itertools import combinations

import numpy as np
from scipy import stats


def compute_sharpe_ratios(returns):
    return returns.mean(axis=0) / returns.std(axis=0, ddof=1)


def compute_reference_deflated_sharpe(returns):
    ratios, (period_count, trial_count) = compute_sharpe_ratios(returns), returns.shape
    best_returns, max_ratio = returns[:, ratios.argmax()], ratios.max()
    quantiles = stats.norm.ppf([1 - 1 / trial_count, 1 - 1 / (trial_count * math.e)])
    expected_max_ratio = ratios.std(ddof=1) * quantiles @ [1 - np.euler_gamma, np.euler_gamma]
    skewness, kurtosis = stats.skew(best_returns), stats.kurtosis(best_returns, fisher=False)
    variance = 1 - skewness * max_ratio + (kurtosis - 1) / 4 * max_ratio**2
    return stats.norm.cdf((max_ratio - expected_max_ratio) * math.sqrt((period_count - 1) / variance))


def compute_reference_overfitting_probability(returns, slice_count):
    slices, logits = np.split(returns[len(returns) % slice_count :], slice_count), []
    for train_indices in combinations(range(slice_count), slice_count // 2):
        train_returns = np.vstack([slices[i] for i in train_indices])
        test_returns = np.vstack([slices[i] for i in range(slice_count) if i not in train_indices])
        best_trial = compute_sharpe_ratios(train_returns).argmax()
        relative_rank = stats.rankdata(compute_sharpe_ratios(test_returns))[best_trial] / (returns.shape[1] + 1)
        logits.append(math.log(relative_rank / (1 - relative_rank)))
    return np.mean(np.less(logits, 0)) + np.mean(np.equal(logits, 0)) / 2
