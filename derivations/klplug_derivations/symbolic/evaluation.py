"""Evaluation of expressions in high-precision arithmetic."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any, TypeVar

import mpmath

from klplug.formulas.functions import Where, power
from klplug_derivations.symbolic.symbols import Expr

DIGIT_COUNT = 50
_GUARD_DIGIT_COUNT = 150  # cancellation in the derived formulas loses up to this many digits
_MAX_ARGUMENT = 1e15  # the cost of argument reduction grows with the argument, so exp(exp(exp(9))) would not terminate

type MpFloat = Any
"""An `mpmath.mpf`, or a number that converts to one exactly."""
type _Evaluator = Callable[[Mapping[Expr, MpFloat]], MpFloat]

_F = TypeVar("_F")
use_high_precision: Callable[[_F], _F] = mpmath.workdps(DIGIT_COUNT + _GUARD_DIGIT_COUNT)
_UNBOUNDED_FUNCTIONS = {"Abs": abs, "sign": mpmath.sign, "log": mpmath.log, "log1p": mpmath.log1p}


def _check_argument(argument: MpFloat) -> MpFloat:
    if not abs(argument) < _MAX_ARGUMENT:
        raise OverflowError
    return argument


def _check_real(value: MpFloat) -> MpFloat:
    if isinstance(value, mpmath.mpc):
        raise ArithmeticError
    return value


@lru_cache(maxsize=8192)
@use_high_precision
def _build_evaluator(node: Expr) -> _Evaluator:
    if node.is_Symbol:
        return operator.itemgetter(node)
    if not node.args:
        constant = mpmath.mpf(node.evalf(mpmath.mp.dps)) if node.is_real else mpmath.nan
        return lambda values: constant
    first, *others = operands = list(map(_build_evaluator, node.args))
    if isinstance(node, Where):
        return lambda values: operands[2 if first(values) > operands[1](values) else 3](values)
    if node.is_Add or node.is_Mul:
        combine = operator.add if node.is_Add else operator.mul
        return lambda values: reduce(combine, [operand(values) for operand in operands])
    if node.is_Pow and node.exp.is_Integer:
        exponent = _check_argument(int(node.exp))
        return lambda values: first(values) ** exponent
    if node.is_Pow or isinstance(node, power):
        return lambda values: _check_real(first(values) ** _check_argument(others[0](values)))
    if function := _UNBOUNDED_FUNCTIONS.get(type(node).__name__):
        return lambda values: _check_real(function(first(values)))
    bounded_function = getattr(mpmath, type(node).__name__)
    return lambda values: bounded_function(_check_argument(first(values)))


def evaluate_formula(formula: Expr, values: Mapping[Expr, MpFloat]) -> MpFloat:
    """Evaluate `formula` at the mpmath numbers `values` and the current precision; NaN if it is not a real number."""
    try:
        return _build_evaluator(formula)(values)
    except ArithmeticError:
        return mpmath.mpf(math.nan)


@use_high_precision
def evaluate_at_point(formula: Expr, point: Mapping[Expr, Expr]) -> MpFloat:
    """Evaluate `formula` at the SymPy constants `point`."""
    return evaluate_formula(formula, {symbol: evaluate_formula(value, {}) for symbol, value in point.items()})
