"""The domain of a constraint or link, and the calling convention that enforces it."""

import math
from functools import cache
from typing import Any

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import Function
from klplug.errors import ParameterError
from klplug.kernels.conventions import CURVE, SCALAR
from klplug.utils.typing import FloatArray

type Domain = tuple[float, float]

REAL_LINE = -math.inf, math.inf


def validate_domain(domain: Any) -> Domain:
    """Return `domain` as floats, with an infinity for each bound that is None."""
    try:
        low, high = (
            default if bound is None else float(bound) for bound, default in zip(domain, REAL_LINE, strict=True)
        )
    except TypeError, ValueError:
        low = high = math.nan
    if not low < high:
        raise ParameterError(f"domain must be (low, high) with low < high, and None for no bound, got {domain!r:.80}")
    return low, high


@cache
def get_curve_convention(domain: Domain, *, takes_parameters: bool) -> Convention:
    """Return the convention of a kernel. A domain is compiled into it, so that other curves do not pay for the test."""
    if domain == REAL_LINE:
        return CURVE if takes_parameters else SCALAR
    low, high = domain

    def restrict_to_domain(function: Function) -> Function:
        def evaluate_curve(argument: float, parameters: FloatArray) -> float:
            return function(argument, parameters) if low <= argument <= high else math.nan

        def evaluate_scalar(argument: float, parameters: FloatArray) -> float:
            return function(argument) if low <= argument <= high else math.nan

        wrapper = evaluate_curve if takes_parameters else evaluate_scalar
        wrapper.__name__ += f"_{hash(domain) % 2**64:x}"  # the name is part of the key in the compile cache
        return wrapper

    return Convention(CURVE.signature, restrict_to_domain)
