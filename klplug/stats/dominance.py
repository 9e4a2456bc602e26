"""Stochastic dominance between samples of returns."""

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from klplug.compiler.jit import compile_lazily
from klplug.kernels.dominance import is_dominant_sorted, mask_dominated
from klplug.kernels.signatures import INPUT_MATRIX, INPUT_VECTOR, MASK
from klplug.utils.typing import BoolArray
from klplug.utils.validation import DominanceOrder, validate_finite_array, validate_parameter

_get_dominance_kernel = compile_lazily(is_dominant_sorted, types.boolean(INPUT_VECTOR, INPUT_VECTOR, types.int64))
_get_mask_kernel = compile_lazily(mask_dominated, types.none(INPUT_MATRIX, types.int64, MASK))


def dominates(a: ArrayLike, b: ArrayLike, order: int = 2) -> bool:
    """Test whether one sample of returns stochastically dominates another.

    Dominance is strict: samples whose distributions are equal up to rounding error do not dominate each other.

    Parameters
    ----------
    a
        A one-dimensional sample of returns.
    b
        The sample to compare with. Its length may differ from that of `a`.
    order
        The order of stochastic dominance, from 1 to 100. Dominance at one order implies it at every higher order.

    Returns
    -------
    bool
        Whether `a` dominates `b`.

    Raises
    ------
    DataError
        If a sample is empty, is not one-dimensional, or has a value that is not finite.
    ParameterError
        If `order` is out of range.
    """
    sorted_a, sorted_b = np.sort(validate_finite_array("a", a, 1)), np.sort(validate_finite_array("b", b, 1))
    return bool(_get_dominance_kernel()(sorted_a, sorted_b, validate_parameter("order", order, DominanceOrder)))


def effective_set(returns: ArrayLike, order: int = 2) -> BoolArray:
    """Find the strategies whose returns no other strategy's returns stochastically dominate.

    Parameters
    ----------
    returns
        An array of shape (periods, strategies).
    order
        The order of stochastic dominance, from 1 to 100.

    Returns
    -------
    numpy.ndarray
        A boolean mask that is True for each undominated column.

    Raises
    ------
    DataError
        If `returns` is empty, is not two-dimensional, or has a value that is not finite.
    ParameterError
        If `order` is out of range.
    """
    samples = validate_finite_array("returns", returns, 2).T.copy()
    samples.sort()
    is_undominated = np.ones(len(samples), np.bool_)
    _get_mask_kernel()(samples, validate_parameter("order", order, DominanceOrder), is_undominated)
    return is_undominated
