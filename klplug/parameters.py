"""Annotated types that bound a plugin's parameters, and validation of array arguments."""

from klplug.utils.validation import (
    DominanceOrder,
    FeeRate,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
    validate_finite_array,
)

__all__ = [
    "DominanceOrder",
    "FeeRate",
    "NonNegativeFloat",
    "NonNegativeInt",
    "PositiveFloat",
    "PositiveInt",
    "UnitInterval",
    "validate_finite_array",
]
