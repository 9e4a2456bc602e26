"""Conversion of a formula to the value, slope and curvature functions of a constraint or link."""

from collections.abc import Callable
from functools import cache

import sympy

from klplug.formulas.asymptotics import add_asymptotic_branches
from klplug.formulas.codegen import generate_function
from klplug.formulas.functions import differentiate_expression
from klplug.formulas.parser import normalize_formula, parse_formula
from klplug.formulas.piecewise import lift_conditions, resolve_ties_leftward
from klplug.utils.typing import FloatArray

type ScalarFunction = Callable[[float, FloatArray], float]


def build_curve_functions(
    formula: object, variable: str, parameter_names: tuple[str, ...] = ()
) -> tuple[ScalarFunction, ScalarFunction, ScalarFunction, str]:
    """Return the value, slope and curvature of `formula` as functions of (x, parameters), and its text.

    The text reproduces the same functions. At a kink the derivatives are left derivatives, so the slope of a hinge is 0
    at exactly 0.
    """
    return _generate_curve_functions(normalize_formula(formula, variable, parameter_names), variable, parameter_names)


@cache
def _generate_curve_functions(
    text: str, variable: str, parameter_names: tuple[str, ...]
) -> tuple[ScalarFunction, ScalarFunction, ScalarFunction, str]:
    symbol = sympy.Symbol(variable)
    piecewise_expression = lift_conditions(parse_formula(text, variable, parameter_names))
    # Each function is generated before the next differentiation, so that one that is too long is refused early.
    value = generate_function("value", add_asymptotic_branches(piecewise_expression), symbol, parameter_names)
    derivative = differentiate_expression(
        add_asymptotic_branches(resolve_ties_leftward(piecewise_expression, symbol)), symbol
    )
    slope = generate_function("slope", derivative, symbol, parameter_names)
    curvature = generate_function("curvature", differentiate_expression(derivative, symbol), symbol, parameter_names)
    return value, slope, curvature, text
