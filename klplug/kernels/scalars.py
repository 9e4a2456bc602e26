"""Scalar operations that are exempt from floating-point reassociation, and a vectorizable exponential."""

import numpy as np

from klplug.compiler.intrinsics import compute_power_of_two, max_fastmath
from klplug.compiler.jit import kernel


@kernel(strict=True)
def subtract_strict(a: float, b: float) -> float:
    """Subtract without reassociation, which could otherwise undo the centering of a value.

    Parameters
    ----------
    a
        The minuend.
    b
        The subtrahend.

    Returns
    -------
    float
        `a - b`, rounded before any further operation.
    """
    return a - b


@kernel(strict=True)
def divide_strict(a: float, b: float) -> float:
    """Divide without reassociation, which could otherwise move the division into a loop that uses the quotient.

    Parameters
    ----------
    a
        The dividend.
    b
        The divisor.

    Returns
    -------
    float
        `a / b`.
    """
    return a / b


@kernel(strict=True)
def is_finite(value: float) -> bool:
    """Test whether a value is finite, in a way that reassociation preserves.

    Numba's `math.isfinite` tests `x - x`, which reassociation cancels when `x` is a sum.

    Parameters
    ----------
    value
        The value to test.

    Returns
    -------
    bool
        `False` for NaN and the infinities.
    """
    return abs(value) < np.inf


@kernel
def compute_exp_nonpositive(exponent: float) -> float:
    """Compute the exponential of a non-positive number. Unlike `math.exp`, it vectorizes.

    Parameters
    ----------
    exponent
        A number that is at most 0.

    Returns
    -------
    float
        `exp(exponent)` to within a few ULPs, or 0 if `exponent` is below about -708.7.
    """
    exponent = max_fastmath(exponent, -709.0)
    binary_exponent = np.int32(exponent * 1.4426950408889634 - 0.5)
    # ln 2 is split in two, so that the first product is exact.
    r = subtract_strict(
        subtract_strict(exponent, binary_exponent * 0.6931471803691238), binary_exponent * 1.9082149292705877e-10
    )
    r2 = r * r
    r4 = r2 * r2
    low_terms = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle_terms = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high_terms = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800)) + r4 * (1 / 479001600)
    return float((low_terms + r4 * (middle_terms + r4 * high_terms)) * compute_power_of_two(binary_exponent))
