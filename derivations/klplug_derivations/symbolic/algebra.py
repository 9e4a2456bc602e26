"""Proofs of identities and signs for user formulas, with a bound on the work. A result of False means "not proved"."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import sympy

from klplug.formulas import functions
from klplug.formulas.functions import erfc, exp, log
from klplug_derivations.symbolic.symbols import Expr, reduce_direction_powers

_MAX_CALL_COUNT = 500_000  # about half a second; unlike a timeout, it does not depend on the machine's load
_MAX_TERM_COUNT = 20_000
_MAX_DEGREE = 100
_MAX_CONSTANT_BITS = 10_000
_MAX_SIMPLIFIED_OPERATIONS = 100  # above this count, a common denominator only makes a formula longer

type Interval = tuple[Expr, Expr]

_REWRITE_RULES: dict[Any, Callable[..., Expr]] = {
    functions.expm1: lambda u: exp(u) - 1,
    functions.log1p: lambda u: log(1 + u),
    functions.erf: lambda u: 1 - erfc(u),
    functions.sinh: lambda u: (exp(u) - exp(-u)) / 2,
    functions.cosh: lambda u: (exp(u) + exp(-u)) / 2,
    functions.tanh: lambda u: 1 - 2 / (exp(2 * u) + 1),
}


class _WorkLimitExceeded(BaseException):
    """Derived from `BaseException`, so that no handler in SymPy or in a plugin catches it."""


def run_bounded[T](function: Callable[[], T], default: T) -> T:
    """Return `function()`, or `default` if it makes more than `_MAX_CALL_COUNT` Python calls."""
    call_count, previous_tracer = 0, sys.gettrace()

    def count_call(frame: FrameType, event: str, argument: object) -> None:
        nonlocal call_count
        call_count += 1
        # Python ignores an exception in a generator that is being finalized, and removes the tracer.
        if call_count > _MAX_CALL_COUNT and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            raise _WorkLimitExceeded

    sys.settrace(count_call)
    try:
        return function()
    except _WorkLimitExceeded, RecursionError:
        return default
    finally:
        sys.settrace(previous_tracer)


def _estimate_term_count(expression: Expr) -> int:
    """Return an upper bound on the number of terms after expansion."""
    counts = list(map(_estimate_term_count, expression.args))
    if expression.is_Add:
        count = sum(counts)
    elif expression.is_Pow and expression.exp.is_Rational and counts[0] > 1:
        degree = min(int(abs(expression.exp)) + 1 - expression.exp.is_Integer, _MAX_TERM_COUNT)
        count = math.comb(counts[0] + degree - 1, degree)
    else:
        count = math.prod(counts) if expression.is_Mul else 1
    if count > _MAX_TERM_COUNT:
        raise _WorkLimitExceeded
    return count


def expand_expression(expression: Expr) -> Expr:
    """Expand `expression` inside `run_bounded`. The size is checked first, since a multinomial is a single call."""
    _estimate_term_count(expression)
    return reduce_direction_powers(sympy.expand(expression))


def substitute_values(expression: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """Replace symbols like `xreplace`, but return NaN instead of computing a constant of unbounded size."""
    if expression in values:
        return values[expression]
    if not expression.args or values.keys().isdisjoint(expression.free_symbols):
        return expression
    return functions.replace_arguments(expression, (substitute_values(node, values) for node in expression.args))


def restore_powers(expression: Expr) -> Expr:
    """Write powers with SymPy's `Pow`, which merges equal bases, where that cannot evaluate a large constant."""

    def restore_power(node: Expr) -> Expr:
        if isinstance(node, functions.power):
            base, exponent = node.args
        elif (
            len(logarithms := [factor for factor in sympy.Mul.make_args(node.args[0]) if isinstance(factor, log)]) == 1
        ):
            base, exponent = logarithms[0].args[0], node.args[0] / logarithms[0]
        else:
            return node
        if base == 0 and not exponent.is_nonpositive:  # a hinge's flat part; any other exponent leaves it undefined
            return base
        return base**exponent if base.is_Symbol or not exponent.is_number else node

    return expression.replace(lambda node: isinstance(node, exp | functions.power), restore_power)


def simplify_expression(expression: Expr) -> Expr:
    """Return a short form of `expression` for display."""

    def simplify() -> Expr:
        restored = restore_powers(expression)
        forms = restored, sympy.factor_terms(sympy.together(restored))
        return min((sympy.powsimp(form, combine="exp") for form in forms), key=sympy.count_ops)

    is_short = not expression.has(functions.Where) and sympy.count_ops(expression) <= _MAX_SIMPLIFIED_OPERATIONS
    return run_bounded(simplify, expression) if is_short and expression.args else expression


class _FunctionEliminator:
    """Replaces each transcendental function call with a symbol that has the call's sign."""

    def __init__(self) -> None:
        self._symbols: dict[Expr, Expr] = {}

    def convert_node(self, node: Expr) -> Expr:
        if node.is_Pow or isinstance(node, functions.power):
            base, exponent = node.args
            if base.is_Symbol:  # SymPy merges these powers, and evaluates nothing
                return base**exponent
            if (2 * exponent).is_Integer and abs(exponent) <= _MAX_DEGREE:
                return self._convert_power(base, exponent)
            if exponent.is_Integer:  # the base can be negative, so this is not an exponential
                raise _WorkLimitExceeded
            return base if base == 0 and exponent.is_positive else self.convert_node(exp(exponent * log(base)))
        if rule := _REWRITE_RULES.get(type(node)):
            return self.convert_node(rule(*node.args))
        if isinstance(node, exp):
            return sympy.Mul(*map(self._convert_exponential, sympy.Add.make_args(expand_expression(node.args[0]))))
        node = node.func(*map(self.convert_node, node.args)) if node.args else node
        if not isinstance(node, sympy.Function):
            return node
        is_positive = isinstance(node, erfc) or (isinstance(node, log) and (node.args[0] - 1).is_positive)
        return self._get_symbol(node, is_positive=bool(is_positive))

    def _convert_power(self, base: Expr, exponent: Expr) -> Expr:
        coefficient = (base := self.convert_node(base)).as_coeff_Mul(rational=True)[0]
        if max(abs(coefficient.p), coefficient.q).bit_length() * abs(exponent) > _MAX_CONSTANT_BITS:
            raise _WorkLimitExceeded
        return base**exponent

    def _convert_exponential(self, term: Expr) -> Expr:
        coefficient, factor = term.as_coeff_Mul()
        integer_part = math.floor(coefficient) if isinstance(factor, log) and abs(coefficient) <= _MAX_DEGREE else 0
        rational_factor = self._convert_power(factor.args[0], integer_part) if integer_part else sympy.S.One
        symbol = self._get_symbol(exp(factor), is_positive=True)
        return rational_factor * symbol ** (coefficient - integer_part)

    def _get_symbol(self, call: Expr, *, is_positive: bool) -> Expr:
        return self._symbols.setdefault(call, sympy.Dummy(real=True, positive=is_positive or None))


def _convert_to_fraction(expression: Expr) -> tuple[Expr, Expr]:
    return _FunctionEliminator().convert_node(expression).as_numer_denom()  # type: ignore[no-any-return]


def prove_zero(expression: Expr) -> bool:
    """Return whether `expression` is proved to be 0 wherever it is defined, given y² = 1."""
    return bool(
        expression == 0 or run_bounded(lambda: expand_expression(_convert_to_fraction(expression)[0]) == 0, False)
    )


def _parameterize_interval(low: Expr, high: Expr) -> Expr:
    """Return an expression in one new symbol whose range is the open interval, or the point if `low == high`."""
    offset = sympy.Dummy(positive=True)
    if low.is_finite:
        return low + (high - low) * offset / (1 + offset) if high.is_finite else low + offset
    return high - offset if high.is_finite else sympy.Dummy(real=True)


def _has_sign(polynomial: Expr, *, is_strict: bool) -> bool:
    """Return whether `polynomial` is proved to be positive, or nonnegative unless `is_strict`."""
    attribute = "is_positive" if is_strict else "is_nonnegative"
    if getattr(polynomial, attribute) or getattr(polynomial := expand_expression(polynomial), attribute):
        return True
    if len(symbols := list(polynomial.free_symbols)) != 1 or not all(
        power.exp.is_Integer and 0 < power.exp <= _MAX_DEGREE for power in polynomial.atoms(sympy.Pow)
    ):
        return False
    if (univariate := polynomial.as_poly(*symbols)) is None or not univariate.domain.is_Numerical:
        return False
    # Only a root of odd multiplicity changes the sign.
    factors = [factor for factor, multiplicity in univariate.sqf_list()[1] if is_strict or multiplicity % 2]
    is_positive = symbols[0].is_positive
    root_count = sum(
        factor.count_roots(0) - (factor.eval(0) == 0) if is_positive else factor.count_roots() for factor in factors
    )
    return bool(univariate.LC() > 0 and root_count == 0)


def prove_sign(expression: Expr, intervals: Mapping[Expr, Interval], *, is_strict: bool = False) -> bool:
    """Return whether `expression` is proved to be ≥ 0, or > 0 if `is_strict`, with each symbol in its open interval."""

    def prove() -> bool:
        substitutions = {symbol: _parameterize_interval(*interval) for symbol, interval in intervals.items()}
        numerator, denominator = _convert_to_fraction(expression.xreplace(substitutions))
        return any(
            _has_sign(sign * denominator, is_strict=True) and _has_sign(sign * numerator, is_strict=is_strict)
            for sign in (1, -1)
        )

    return run_bounded(prove, False)
