"""The expression nodes that formulas are built from, and size guards for operations on them.

SymPy's exp, log and fractional powers evaluate eagerly and exactly, so exp(10**9*log(9)) would not terminate, and its
tanh takes a minute to determine whether eight nested calls are real. The replacements here only define derivatives.
They have the standard mathematical names, which SymPy uses for printing and mpmath for evaluation.
"""

import cmath
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import sympy

from klplug.errors import ParameterError

type Expr = Any
Function: Any = sympy.Function

_MAX_EXPONENT = 100
TOO_LONG_MESSAGE = "the formula's derivatives are too long to compile; simplify it, or pass Python functions instead"
_MAX_DERIVATIVE_SIZE = 10_000
_MAX_CONDITIONALS = 1000  # each takes four lines of generated code
_MAX_RATIONAL_BITS = 2200  # sufficient for the numerator and denominator of any float64


class exp(Function):  # type: ignore[misc]
    """The exponential function."""

    @classmethod
    def eval(cls, argument: Expr) -> Expr:
        """Simplify exp(0) to 1; return None to leave any other call unevaluated."""
        return sympy.S.One if argument == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        return self


class expm1(Function):  # type: ignore[misc]
    """exp(u) − 1, accurate for small u."""

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        return exp(self.args[0])


class log(Function):  # type: ignore[misc]
    """The natural logarithm."""

    @classmethod
    def eval(cls, argument: Expr) -> Expr:
        """Simplify log(1) to 0 and log(exp(u)) to u; return None to leave any other call unevaluated."""
        return sympy.S.Zero if argument == 1 else argument.args[0] if isinstance(argument, exp) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        return 1 / self.args[0]


class log1p(Function):  # type: ignore[misc]
    """ln(1 + u), accurate for small u."""

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        return 1 / (1 + self.args[0])


class erfc(Function):  # type: ignore[misc]
    """The complementary error function."""

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        return -2 / sympy.sqrt(sympy.pi) * exp(-(self.args[0] ** 2))


class erf(Function):  # type: ignore[misc]
    """The error function."""

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        return -erfc(self.args[0]).fdiff()


def _define_function(name: str, derivative: Callable[[Expr], Expr]) -> Any:
    return type(name, (Function,), {"fdiff": lambda self, argindex=1: derivative(self.args[0])})


sinh = _define_function("sinh", lambda u: cosh(u))
cosh: Any = _define_function("cosh", sinh)
tanh: Any = _define_function("tanh", lambda u: 1 - tanh(u) ** 2)
asinh = _define_function("asinh", lambda u: 1 / sympy.sqrt(1 + u**2))
sin = _define_function("sin", lambda u: cos(u))
cos: Any = _define_function("cos", lambda u: -sin(u))
atan = _define_function("atan", lambda u: 1 / (1 + u**2))


class power(Function):  # type: ignore[misc]
    """A power whose constant exponent has parameters, is not a multiple of 1/2, or exceeds `_MAX_EXPONENT`."""

    def fdiff(self, argindex: int = 1) -> Expr:
        """Return the first derivative."""
        base, exponent = self.args
        return exponent * power(base, exponent - 1)


class Where(Function):  # type: ignore[misc]
    """A conditional: `Where(a, b, then, otherwise)` is `then` if a > b. Each branch is differentiated separately."""

    @classmethod
    def eval(cls, a: Expr, b: Expr, then: Expr, otherwise: Expr) -> Expr:
        """Return one branch if the branches are equal or the condition is constant, and otherwise None."""
        if then == otherwise:
            return then
        # Conditionals repeat their operands, so nesting doubles the tree, and SymPy traverses every repetition.
        if sum(map(_count_conditionals, (a, b, then, otherwise))) > _MAX_CONDITIONALS:
            raise ParameterError(TOO_LONG_MESSAGE)
        if (a - b).is_number:
            return then if complex(a - b).real > 0 else otherwise
        return None


@lru_cache(maxsize=_MAX_DERIVATIVE_SIZE)
def _count_conditionals(expression: Expr) -> int:
    """Return the number of `Where` nodes in `expression`, counting each occurrence of a shared subexpression."""
    return isinstance(expression, Where) + sum(map(_count_conditionals, expression.args))


def build_power(base: Expr, exponent: Expr) -> Expr:
    """Return an expression for `base**exponent`, with a constant exponent, that SymPy does not expand."""
    if isinstance(base, exp):
        return exp(base.args[0] * exponent)
    if (2 * exponent).is_Integer and abs(exponent) <= _MAX_EXPONENT:
        return base**exponent
    return power(base, exponent)


def differentiate_expression(expression: Expr, symbol: Expr) -> Expr:
    """Return the derivative with respect to `symbol`, or raise `ParameterError` if it would be too large.

    The size is estimated first, because the product rule is quadratic in the number of factors.
    """
    visited, stack = set(), [expression]
    while stack:
        if (node := stack.pop()) not in visited:
            visited.add(node)
            stack += node.args
    if sum(len(node.args) ** (2 if node.is_Mul else 1) for node in visited) > _MAX_DERIVATIVE_SIZE:
        raise ParameterError(TOO_LONG_MESSAGE)
    return _differentiate_node(expression, symbol)


@lru_cache(maxsize=_MAX_DERIVATIVE_SIZE)
def _differentiate_node(node: Expr, symbol: Expr) -> Expr:
    """Return the derivative of `node`. Unlike SymPy's `diff`, this visits a shared subexpression once."""
    if not node.args:
        return sympy.S.One if node == symbol else sympy.S.Zero
    if isinstance(node, Where):
        return Where(*node.args[:2], *(_differentiate_node(branch, symbol) for branch in node.args[2:]))
    derivatives = [_differentiate_node(argument, symbol) for argument in node.args]
    if node.is_Add:
        return sympy.Add(*derivatives)
    if node.is_Mul:
        return sympy.Add(
            *(
                sympy.Mul(*node.args[:index], derivative, *node.args[index + 1 :])
                for index, derivative in enumerate(derivatives)
                if derivative != 0
            )
        )
    if derivatives[0] == 0:  # exponents are constant, so only the first argument can vary
        return sympy.S.Zero
    return node * (derivatives[0] * node.exp / node.base) if node.is_Pow else node.fdiff() * derivatives[0]


def bound_constants(expression: Expr) -> Expr:
    """Return `expression`, or NaN if it or a direct argument is a constant that float64 cannot represent.

    A power whose exponent exceeds `_MAX_EXPONENT` becomes a `power` node. Applying this function to each node as it is
    built prevents the evaluation of power towers.
    """
    for node in (expression, *expression.args):
        if node.is_Rational and max(abs(node.p), node.q).bit_length() > _MAX_RATIONAL_BITS:
            return sympy.nan
        if node.is_Pow and abs(node.exp) > _MAX_EXPONENT:
            return expression.xreplace({node: power(*node.args)})
        if node.is_number and not isinstance(expression, Where) and not _is_finite_real(node):
            return sympy.nan
    return expression


def _is_finite_real(constant: Expr) -> bool:
    try:
        value = complex(constant)
    except ArithmeticError, TypeError, ValueError:
        return False
    return cmath.isfinite(value) and value.imag == 0


def replace_arguments(expression: Expr, arguments: Iterable[Expr]) -> Expr:
    """Return `expression` with new `arguments`, checked by `bound_constants`."""
    new_arguments = tuple(arguments)
    return expression if new_arguments == expression.args else bound_constants(expression.func(*new_arguments))
