"""Stochastic dominance between samples of returns."""

import itertools
from fractions import Fraction
from math import factorial

import numpy as np
import pytest
import sympy

import klplug
from klplug import dominates, effective_set

T = sympy.Symbol("t")


def is_dominant_exact(a, b, order):
    """Use rational arithmetic to find the sign of Dₙ(b) - Dₙ(a) between all sample points and real roots."""
    points, signs = sorted({*a, *b}), set()
    for left, right in zip(points, [*points[1:], sympy.oo], strict=True):
        difference = sympy.Poly(0, T, domain="QQ")
        for sample, sign in ((b, 1), (a, -1)):
            for value in filter(lambda value, left=left: value <= left, sample):
                difference += sympy.Poly(T - value, T) ** (order - 1) * Fraction(
                    sign, len(sample) * factorial(order - 1)
                )
        root_bounds = [bound for (interval, _) in difference.intervals(eps=Fraction(1, 10**6)) for bound in interval]
        breakpoints = sorted({left, *(bound for bound in root_bounds if left < bound < right)})
        breakpoints.append(breakpoints[-1] + 1 if right == sympy.oo else right)
        signs |= {
            sympy.sign(difference.eval(sympy.Rational(low + high) / 2)) for low, high in itertools.pairwise(breakpoints)
        }
    return 1 in signs and -1 not in signs


def generate_sample_pairs(pair_count):
    rng = np.random.default_rng(0)
    for _ in range(pair_count):
        yield [rng.integers(-6, 7, size).tolist() for size in rng.choice([2, 3, 4, 4], 2)]


def test_dominates_matches_known_examples():
    assert not dominates([-8, -2, -1, 6], [-9, 0, 1, 1], order=3)
    assert dominates([-6, -2, 4, 8], [-9, 3, 4, 5], order=3)
    assert not dominates([-6, -2, 4, 8], [-9, 3, 4, 5], order=2)


@pytest.mark.parametrize("order", [1, 2, 3, 4, 6])
def test_dominates_matches_rational_arithmetic(order):
    dominant_count = 0
    for a, b in generate_sample_pairs(120):
        expected = is_dominant_exact(a, b, order)
        dominant_count += expected
        # Hundredths are not exact in binary, so this checks that rounding error does not break ties.
        assert dominates(np.divide(a, 100), np.divide(b, 100), order) == expected, (a, b)
    assert dominant_count > 10


def test_each_order_implies_the_next():
    for a, b in generate_sample_pairs(1500):
        results = [dominates(a, b, order) for order in range(1, 9)]
        assert results == sorted(results), (a, b)


@pytest.mark.parametrize("order", [1, 2, 3, 5, 100])
def test_equal_distributions_do_not_dominate(order):
    sample = np.random.default_rng(0).normal(0, 0.01, 500)
    for equivalent_sample in (sample, sample[::-1], np.tile(sample, 3), np.nextafter(sample, 1)):
        assert not dominates(sample, equivalent_sample, order)
        assert not dominates(equivalent_sample, sample, order)
    assert dominates(sample + 1e-9, sample, order)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_effective_set_matches_pairwise_dominance(order):
    returns = np.random.default_rng(order).integers(-4, 5, (5, 40)) / 100
    returns[:, 0] = returns[:, 1] = 0.01
    expected = [not any(dominates(other, column, order) for other in returns.T) for column in returns.T]
    assert effective_set(returns, order).tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dominates([0.1, np.nan], [0.1]), "finite"),
        (lambda: dominates([], [0.1]), "empty"),
        (lambda: dominates([0.1], [0.2], order=0), "order"),
        (lambda: effective_set([[0.1, np.nan]]), "finite"),
        (lambda: effective_set([0.1, 0.2]), "2-D array"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(klplug.KlplugError, match=message):
        call()
