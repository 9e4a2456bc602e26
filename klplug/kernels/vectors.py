"""Vector operations, written as loops that vectorize and do not allocate."""

from klplug.compiler.intrinsics import max_fastmath
from klplug.compiler.jit import kernel
from klplug.kernels.scalars import divide_strict, subtract_strict
from klplug.utils.typing import FloatArray

_CONSTANT_TOLERANCE = 1e-12


@kernel
def copy_vector(source: FloatArray, target: FloatArray) -> None:
    """Copy `source` to the start of `target`.

    Parameters
    ----------
    source
        The vector to read.
    target
        The output, at least as long as `source`.
    """
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def fill_vector(target: FloatArray, value: float) -> None:
    """Set every element of `target` to `value`.

    Parameters
    ----------
    target
        The vector, modified in place.
    value
        The fill value.
    """
    for i in range(len(target)):
        target[i] = value


@kernel
def sum_vector(values: FloatArray) -> float:
    """Sum a vector, in an unspecified order.

    Parameters
    ----------
    values
        The vector.

    Returns
    -------
    float
        The sum, or 0 if `values` is empty.
    """
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@kernel
def compute_dot(a: FloatArray, b: FloatArray) -> float:
    """Compute the dot product of two vectors.

    Parameters
    ----------
    a
        The first vector.
    b
        The second vector, at least as long as `a`.

    Returns
    -------
    float
        The sum of `a[i] * b[i]` over the indices of `a`.
    """
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@kernel
def find_max(values: FloatArray) -> float:
    """Find the largest element of a vector.

    Parameters
    ----------
    values
        A non-empty vector.

    Returns
    -------
    float
        The maximum. It is undefined if `values` contains NaN.
    """
    result = values[0]
    for i in range(len(values)):
        result = max_fastmath(result, values[i])
    return float(result)


@kernel
def add_scaled(target: FloatArray, factor: float, values: FloatArray) -> None:
    """Add `factor * values` to `target`.

    Parameters
    ----------
    target
        The vector, modified in place.
    factor
        The factor on `values`.
    values
        A vector at least as long as `target`.
    """
    for i in range(len(target)):
        target[i] += factor * values[i]


@kernel
def scale_vector(target: FloatArray, factor: float) -> None:
    """Multiply `target` by `factor`.

    Parameters
    ----------
    target
        The vector, modified in place.
    factor
        The scale factor.
    """
    for i in range(len(target)):
        target[i] *= factor


@kernel
def center_vector(values: FloatArray, centered: FloatArray) -> float:
    """Subtract the arithmetic mean from a vector.

    Parameters
    ----------
    values
        A non-empty vector.
    centered
        The output: `values` minus their mean.

    Returns
    -------
    float
        The mean of `values`.
    """
    mean = sum_vector(values) / len(values)
    for i in range(len(values)):
        centered[i] = subtract_strict(values[i], mean)
    return mean


@kernel
def normalize_weights(weights: FloatArray) -> None:
    """Scale weights to sum to 1, or make them uniform if their sum is not above 1e-300.

    Parameters
    ----------
    weights
        The weights, modified in place.
    """
    weight_sum = sum_vector(weights)
    if weight_sum > 1e-300:
        scale_vector(weights, divide_strict(1.0, weight_sum))
    else:
        fill_vector(weights, 1 / max(len(weights), 1))


@kernel
def apply_drift(weights: FloatArray, relatives: FloatArray) -> None:
    """Multiply weights by price relatives and normalize them, as holding them for one period does.

    Parameters
    ----------
    weights
        The weights, modified in place.
    relatives
        The period's price relatives.
    """
    for i in range(len(weights)):
        weights[i] *= relatives[i]
    normalize_weights(weights)


@kernel
def is_constant(relatives: FloatArray) -> bool:
    """Test whether price relatives are equal up to rounding error, so that dividing by their variance is unsafe.

    Parameters
    ----------
    relatives
        A non-empty vector of positive numbers.

    Returns
    -------
    bool
        Whether the range of `relatives` is at most 1e-12 times their maximum.
    """
    low = high = relatives[0]
    for i in range(1, len(relatives)):
        low, high = min(low, relatives[i]), max(high, relatives[i])
        if high - low > _CONSTANT_TOLERANCE * high:
            return False
    return True
