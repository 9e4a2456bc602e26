"""Stochastic dominance between sorted samples.

Dₙ is the distribution function integrated n - 1 times. A *weakly dominates* B if A, shifted up by a rounding tolerance,
has Dₙ at most B's everywhere. A *dominates* B if A weakly dominates B and B does not weakly dominate A.
"""

import math

import numpy as np

from klplug.compiler.jit import kernel
from klplug.kernels.polynomials import evaluate_derivative, is_non_negative
from klplug.kernels.vectors import sum_vector
from klplug.utils.typing import BoolArray, FloatArray

_RELATIVE_TOLERANCE = 2.0**-46
"""The tolerance as a fraction of the largest magnitude in the two samples: 64 ULPs."""


@kernel(strict=True)
def _compute_tolerance(a: FloatArray, b: FloatArray) -> float:
    return _RELATIVE_TOLERANCE * float(max(-a[0], a[-1], -b[0], b[-1]))


@kernel(strict=True)
def _compare_by_ranks(a: FloatArray, b: FloatArray, order: int, tolerance: float) -> bool:
    """Test weak dominance for equal sample sizes: order 1 compares the values, order 2 their cumulative sums."""
    difference = 0.0
    for i in range(len(a)):
        difference = (a[i] - b[i] + tolerance) + (difference if order == 2 else 0.0)
        if difference < 0:
            return False
    return True


@kernel(strict=True, allocates=True, inline=False)
def _compare_by_integration(a: FloatArray, b: FloatArray, order: int, tolerance: float) -> bool:
    """Test weak dominance by merging the samples.

    Between consecutive points, Dₙ(b) - Dₙ(a) is a polynomial, which is represented by its `derivatives`.
    """
    if a[0] + tolerance < b[0]:
        return False
    # With this scale, the powers and their factorials roughly cancel.
    length_scale = (max(a[-1], b[-1]) - b[0] + tolerance) / order
    derivatives = np.zeros(order)
    i = j = 0
    position = b[0]
    while i < len(a) or j < len(b):
        is_from_a = j == len(b) or (i < len(a) and a[i] + tolerance < b[j])
        point = a[i] + tolerance if is_from_a else b[j]
        if point > position:
            width = (point - position) / length_scale
            if not (derivatives[0] >= 0 if order == 1 else is_non_negative(derivatives, width)):
                return False
            for degree in range(order - 1, 0, -1):
                derivatives[degree] = evaluate_derivative(derivatives, degree, width)
        i, j, position = i + is_from_a, j + (not is_from_a), point
        derivatives[0] = j * len(a) - i * len(b)  # integers, so the first order is exact
    return is_non_negative(derivatives, math.inf)


@kernel
def _is_weakly_dominant(a: FloatArray, b: FloatArray, order: int) -> bool:
    if order <= 2 and len(a) == len(b):
        return _compare_by_ranks(a, b, order, _compute_tolerance(a, b))
    return _compare_by_integration(a, b, order, _compute_tolerance(a, b))


@kernel(inline=False)
def is_dominant_sorted(a: FloatArray, b: FloatArray, order: int) -> bool:
    """Return whether the ascending sample `a` dominates the ascending sample `b` at `order`."""
    return _is_weakly_dominant(a, b, order) and not _is_weakly_dominant(b, a, order)


@kernel(allocates=True, inline=False)
def mask_dominated(samples: FloatArray, order: int, is_undominated: BoolArray) -> None:
    """Clear the flag of each sample that another flagged sample stochastically dominates.

    Parameters
    ----------
    samples
        One sample in each row, sorted in ascending order.
    order
        The order of stochastic dominance, at least 1.
    is_undominated
        A boolean for each row, updated in place. Rows that are `False` on entry are ignored.
    """
    sample_count, sample_size = samples.shape
    means, mean_tolerances = np.empty(sample_count), np.empty(sample_count)
    for i in range(sample_count):
        means[i] = sum_vector(samples[i]) / sample_size
        mean_tolerances[i] = 16 * _compute_tolerance(samples[i], samples[i])
    for j in range(sample_count):
        if not is_undominated[j]:
            continue
        for i in range(sample_count):
            # A lower mean rules dominance out at every order. Dominance is transitive, so rows already
            # marked as dominated can be skipped.
            is_candidate = (
                is_undominated[i] and i != j and means[i] + mean_tolerances[i] + mean_tolerances[j] >= means[j]
            )
            if is_candidate and is_dominant_sorted(samples[i], samples[j], order):
                is_undominated[j] = False
                break
