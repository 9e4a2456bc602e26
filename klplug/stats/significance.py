"""Significance tests that correct for selecting the best of many trials.

The deflated Sharpe ratio is that of Bailey and López de Prado (2014), and the probability of backtest overfitting that
of Bailey, Borwein, López de Prado and Zhu (2017). Sharpe ratios here are per period.
"""

import math
from functools import cache
from itertools import combinations
from statistics import NormalDist
from typing import Annotated, NamedTuple, Self

import numpy as np
from annotated_types import Ge, Le, MultipleOf
from numpy.typing import ArrayLike

from klplug.errors import DataError
from klplug.stats.sharpe import RISK_TOLERANCE, compute_sharpe_from_sums, divide_by_risk
from klplug.utils.typing import FloatArray, IntArray
from klplug.utils.validation import validate_finite_array, validate_parameter

SLICE_COUNT = 16


class ReturnSample(NamedTuple):
    """The statistics of one trial's returns that the significance tests use."""

    sharpe: float
    period_count: int
    skewness: float
    kurtosis: float
    """Pearson's kurtosis, which is 3 for a normal distribution."""

    @classmethod
    def from_returns(cls, returns: FloatArray) -> Self:
        """Compute the statistics of a vector of simple returns."""
        z_scores = (returns - returns.mean()) / returns.std()
        sharpe = divide_by_risk(returns.mean(), returns.std(ddof=1))
        return cls(float(sharpe), len(returns), float(np.mean(z_scores**3)), float(np.mean(z_scores**4)))

    def compute_p_value(self, threshold: float = 0.0) -> float:
        """Return one minus the probabilistic Sharpe ratio: the p-value of a true ratio of at most `threshold`."""
        variance = 1 - self.skewness * self.sharpe + (self.kurtosis - 1) / 4 * self.sharpe**2
        if variance <= 0:
            return math.nan
        return math.erfc((self.sharpe - threshold) * math.sqrt((self.period_count - 1) / variance / 2)) / 2

    def compute_deflated_sharpe(self, trial_count: int, sharpe_variance: float) -> float:
        """Return the probabilistic Sharpe ratio against the expected maximum of `trial_count` trials."""
        return 1 - self.compute_p_value(compute_expected_max_sharpe(trial_count, sharpe_variance))


def compute_expected_max_sharpe(trial_count: int, sharpe_variance: float) -> float:
    """Return the expected maximum of `trial_count` independent Sharpe ratios with mean 0 and `sharpe_variance`."""
    if trial_count < 2:
        return 0.0
    lower_quantile, upper_quantile = (-NormalDist().inv_cdf(scale / trial_count) for scale in (1, 1 / math.e))
    return math.sqrt(sharpe_variance) * ((1 - np.euler_gamma) * lower_quantile + np.euler_gamma * upper_quantile)


def compute_sharpe_variance(sharpe_ratios: FloatArray) -> float:
    """Return the sample variance of the finite ratios, or 0 if there are fewer than two."""
    finite_ratios = sharpe_ratios[np.isfinite(sharpe_ratios)]
    return float(finite_ratios.var(ddof=1)) if len(finite_ratios) > 1 else 0.0


def compute_slice_starts(period_count: int, slice_count: int = SLICE_COUNT) -> IntArray:
    """Return the first period of each equal-length slice. The remainder of the periods precedes the first slice."""
    return period_count % slice_count + period_count // slice_count * np.arange(slice_count)


@cache
def _build_split_masks(slice_count: int) -> FloatArray:
    """Return a 0/1 row for each subset of half of the slices. Row `-1 - i` is the complement of row `i`."""
    subsets = np.array(list(combinations(range(slice_count), slice_count // 2)))
    return np.eye(slice_count)[subsets].sum(axis=1)  # type: ignore[no-any-return]


def compute_overfitting_probability(return_sums: FloatArray, square_sums: FloatArray) -> float:
    """Run combinatorially symmetric cross-validation on sums of shape (trials, slices). NaN if all trials are equal."""
    if (return_sums == return_sums[0]).all() and (square_sums == square_sums[0]).all():
        return math.nan
    split_masks = _build_split_masks(return_sums.shape[1])
    pair_count, chunk_size = len(split_masks) // 2, max(2**15 // len(return_sums), 8)
    return_sums, square_sums = return_sums.T.copy(), square_sums.T.copy()
    overfit_count = 0.0
    for start in range(0, pair_count, chunk_size):
        chunk = split_masks[start : min(start + chunk_size, pair_count)]
        keys, complement_keys = (
            _compute_rank_keys(masks @ return_sums, masks @ square_sums) for masks in (chunk, 1 - chunk)
        )
        overfit_count += _count_overfit_splits(keys, complement_keys) + _count_overfit_splits(complement_keys, keys)
    return overfit_count / len(split_masks)


def _compute_rank_keys(return_sums: FloatArray, square_sums: FloatArray) -> FloatArray:
    """Return keys that order samples of equal length by Sharpe ratio, without a square root. Overwrites both inputs."""
    square_sums += RISK_TOLERANCE**1.5  # returns that are only rounding error get a key near 0
    return_sums *= np.abs(return_sums)
    return_sums /= square_sums
    return return_sums


def _count_overfit_splits(train_keys: FloatArray, test_keys: FloatArray) -> float:
    """Count the rows whose best training trial is below the median in the test set. A median rank counts as 0.5."""
    selected_keys = np.take_along_axis(test_keys, train_keys.argmax(axis=1)[:, None], axis=1)
    centered_ranks = (test_keys < selected_keys).sum(axis=1) - (test_keys > selected_keys).sum(axis=1)
    return float(np.sum(centered_ranks < 0) + np.sum(centered_ranks == 0) / 2)


def _validate_trial_returns(returns: ArrayLike, *, min_periods: int, min_trials: int) -> FloatArray:
    table = validate_finite_array("returns", returns, 2)
    if len(table) < min_periods or table.shape[1] < min_trials:
        raise DataError(
            f"returns must have at least {min_periods} periods (rows) and {min_trials} trials (columns), "
            f"got shape {table.shape}"
        )
    return table


def deflated_sharpe(returns: ArrayLike) -> float:
    """Compute the deflated Sharpe ratio of the best trial (Bailey and López de Prado, 2014).

    Parameters
    ----------
    returns
        Simple returns of shape (periods, trials), with at least 3 periods.

    Returns
    -------
    float
        The probability that the true Sharpe ratio of the trial with the highest observed ratio exceeds the expected
        maximum of as many trials whose true ratio is zero. It is NaN if every trial has constant returns.

    Raises
    ------
    DataError
        If `returns` is not two-dimensional, has too few periods, or has a value that is not finite.
    """
    table = _validate_trial_returns(returns, min_periods=3, min_trials=1)
    sharpe_ratios = compute_sharpe_from_sums(table.sum(axis=0), np.square(table).sum(axis=0), len(table))
    if np.isnan(sharpe_ratios).all():
        return math.nan
    best_sample = ReturnSample.from_returns(table[:, np.nanargmax(sharpe_ratios)])
    return best_sample.compute_deflated_sharpe(len(sharpe_ratios), compute_sharpe_variance(sharpe_ratios))


def overfitting_probability(returns: ArrayLike, slices: int = SLICE_COUNT) -> float:
    """Compute the probability of backtest overfitting (Bailey, Borwein, López de Prado and Zhu, 2017).

    The periods are divided into slices of equal length. Each subset of half of the slices is a training set, and the
    other half is its test set.

    Parameters
    ----------
    returns
        Simple returns of shape (periods, trials), with at least `2 * slices` periods and 2 trials.
    slices
        The number of slices: an even number from 2 to 20. The first `periods % slices` periods are not used.

    Returns
    -------
    float
        The fraction of the splits in which the trial with the highest training Sharpe ratio ranks below the median in
        the test set. A rank at the median counts as one half. It is NaN if all trials are identical.

    Raises
    ------
    DataError
        If `returns` is not two-dimensional, has too few periods or trials, or has a value that is not finite.
    ParameterError
        If `slices` is odd or out of range.
    """
    slices = validate_parameter("slices", slices, Annotated[int, Ge(2), Le(20), MultipleOf(2)])
    table = _validate_trial_returns(returns, min_periods=2 * slices, min_trials=2)
    slice_starts = compute_slice_starts(len(table), slices)
    return_sums, square_sums = (np.add.reduceat(values, slice_starts).T for values in (table, np.square(table)))
    return compute_overfitting_probability(return_sums, square_sums)
