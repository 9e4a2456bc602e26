"""Annotated parameter types, and validation of scalar and array arguments."""

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Gt, Le, Lt

from klplug.errors import DataError, ParameterError

if TYPE_CHECKING:
    from klplug.utils.typing import FloatArray

type PositiveFloat = Annotated[float, Gt(0)]
"""A finite float greater than 0."""
type NonNegativeFloat = Annotated[float, Ge(0)]
"""A finite float greater than or equal to 0."""
type UnitInterval = Annotated[float, Ge(0), Le(1)]
"""A float from 0 to 1, inclusive."""
type FeeRate = Annotated[float, Ge(0), Lt(1)]
"""A proportional fee: a float that is at least 0 and less than 1."""
type PositiveInt = Annotated[int, Ge(1)]
"""An integer greater than 0."""
type NonNegativeInt = Annotated[int, Ge(0)]
"""An integer greater than or equal to 0."""
type DominanceOrder = Annotated[int, Ge(1), Le(100)]
"""An order of stochastic dominance: an integer from 1 to 100."""

_SHAPE_DESCRIPTIONS = {1: "a 1-D array of numbers", 2: "a 2-D array of numbers, with rows of one length"}


@cache
def _get_validator(annotation: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter  # slow to import, and not needed for default values

    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(annotation, config=config).validator.validate_python


def validate_parameter(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to the type `annotation`, or raise a `ParameterError` that states the constraint."""
    if hasattr(value, "iloc") and list(value.index) != list(range(len(value))):
        raise ParameterError(f"{name} is matched by position, so its index labels would be ignored; pass a list")
    python_value = value.tolist() if hasattr(value, "tolist") else value
    try:
        return _get_validator(annotation)(python_value)
    except ValueError as error:
        reason = error.errors()[0]["msg"].removeprefix("Input ")  # type: ignore[attr-defined]
        raise ParameterError(f"{name} {reason}, not {python_value!r:.80}") from None


def validate_finite_array(name: str, values: Any, ndim: int) -> FloatArray:
    """Convert an argument to a finite, non-empty, C-contiguous `float64` array.

    Parameters
    ----------
    name
        The name of the argument, for error messages.
    values
        The array-like to convert.
    ndim
        The required number of dimensions, 1 or 2.

    Returns
    -------
    FloatArray
        The array. It shares memory with `values` if no conversion is needed.

    Raises
    ------
    DataError
        If `values` is not numeric, is empty, has another number of dimensions, or contains NaN or infinity.
    """
    import numpy as np  # `klplug --help` imports this module, and must not import NumPy

    try:
        array = np.asarray(values, np.float64, order="C")
    except TypeError, ValueError:
        raise DataError(f"{name} must be {_SHAPE_DESCRIPTIONS[ndim]}") from None
    if array.size == 0:
        raise DataError(f"{name} must not be empty")
    if array.ndim != ndim:
        raise DataError(f"{name} must be {_SHAPE_DESCRIPTIONS[ndim]}, got shape {array.shape}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise DataError(f"{name} must be finite, got {array[tuple(index)]} at index {index}")
    return array
