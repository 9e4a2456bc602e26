"""Symbolic execution of scalar kernels: their own code runs on objects that build expressions."""

import math
import numbers
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import sympy

from klplug.compiler.jit import Function
from klplug.compiler.numba_internals.wrappers import unwrap_function
from klplug.compiler.references import iter_referenced_names
from klplug.formulas import functions
from klplug_derivations.symbolic.paths import Path
from klplug_derivations.symbolic.symbols import Expr, m, z

_MAX_DENOMINATOR = 10**6


def _build_power(base: Expr, exponent: Expr) -> Expr:
    return (
        functions.exp(exponent * functions.log(base)) if exponent.has(z, m) else functions.build_power(base, exponent)
    )


_ELEMENTARY_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{
        name: getattr(functions, name)
        for name in (
            "exp",
            "expm1",
            "log",
            "log1p",
            "erf",
            "erfc",
            "sinh",
            "cosh",
            "tanh",
            "asinh",
            "sin",
            "cos",
            "atan",
        )
    },
    "log2": lambda u: functions.log(u) / functions.log(2),
    "log10": lambda u: functions.log(u) / functions.log(10),
    "sqrt": lambda u: functions.build_power(u, sympy.S.Half),
    "pow": _build_power,
}
_SYMBOLIC_FUNCTIONS = {
    getattr(module, name): function
    for name, function in _ELEMENTARY_FUNCTIONS.items()
    for module in (math, np)
    if hasattr(module, name)
}
# These work on traced values through operator overloading.
_PYTHON_EQUIVALENTS: dict[Any, Function] = {math.fabs: abs, np.abs: abs, np.maximum: max, np.minimum: min}


def convert_to_expression(value: Any) -> Expr:
    """Return the expression of a traced value or of a number. A float becomes the short fraction that rounds to it."""
    if isinstance(value, Traced):
        return value.expression
    if isinstance(value, sympy.Expr):
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"cannot trace a value of type {type(value).__name__}")
    if not math.isfinite(value := float(value)):
        return sympy.nan if math.isnan(value) else sympy.oo * int(math.copysign(1, value))
    fraction = Fraction(value).limit_denominator(_MAX_DENOMINATOR)
    return sympy.Rational(fraction if float(fraction) == value else Fraction(repr(value)))


def _define_operators(operation: Callable[[Expr, Expr], Expr]) -> tuple[Function, Function]:
    def apply_forward(self: Traced, other: Any) -> Traced:
        result = operation(self.expression, convert_to_expression(other))
        return Traced(functions.bound_constants(result), self.path)

    def apply_reflected(self: Traced, other: Any) -> Traced:
        return apply_forward(Traced(convert_to_expression(other), self.path), self)

    return apply_forward, apply_reflected


class Traced:
    """A real number that is known only as an expression. A comparison asks `path` for its result."""

    __array_ufunc__ = None  # makes a NumPy scalar defer to the reflected operators
    __hash__ = None  # type: ignore[assignment]
    __add__, __radd__ = _define_operators(operator.add)
    __sub__, __rsub__ = _define_operators(operator.sub)
    __mul__, __rmul__ = _define_operators(operator.mul)
    __truediv__, __rtruediv__ = _define_operators(operator.truediv)
    __pow__, __rpow__ = _define_operators(_build_power)

    def __init__(self, expression: Expr, path: Path) -> None:
        self.expression, self.path = expression, path

    def __pos__(self) -> Traced:
        return self

    def __neg__(self) -> Traced:
        return Traced(-self.expression, self.path)

    def __abs__(self) -> Traced:
        return self if self > 0 else -self

    def __gt__(self, other: Any) -> bool:
        bound = convert_to_expression(other)
        return bound == -sympy.oo if bound.is_infinite else self.path.is_greater(self.expression, bound)

    def __lt__(self, other: Any) -> bool:
        bound = convert_to_expression(other)
        return bound == sympy.oo if bound.is_infinite else self.path.is_greater(bound, self.expression)

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __eq__(self, other: object) -> bool:
        return self <= other and self >= other

    def __bool__(self) -> bool:
        return self != 0


class _ModuleProxy:
    def __init__(self, module: ModuleType, convert_value: Callable[[Any], Any]) -> None:
        self._module, self._convert_value = module, convert_value

    def __getattr__(self, name: str) -> Any:
        return self._convert_value(getattr(self._module, name))


def bind_function(function: Function, path: Path, replacements: Mapping[Any, Function] | None = None) -> Function:
    """Return a copy of `function` that accepts `Traced` arguments, as do the functions that it calls.

    `replacements` maps a callee to the function that runs in its place.
    """
    equivalents = _PYTHON_EQUIVALENTS | dict(replacements or {})

    def convert_value(value: Any) -> Any:
        if isinstance(value, ModuleType):
            return _ModuleProxy(value, convert_value)
        if not callable(value):
            return value
        if value in equivalents:
            return equivalents[value]
        if symbolic := _SYMBOLIC_FUNCTIONS.get(value):
            return lambda *arguments: Traced(symbolic(*map(convert_to_expression, arguments)), path)
        if isinstance(callee := definition.function if (definition := unwrap_function(value)) else value, FunctionType):
            return lambda *arguments, **keywords: copy_function(callee)(*arguments, **keywords)
        return value

    def copy_function(original: FunctionType) -> FunctionType:
        names = original.__globals__.keys() & set(iter_referenced_names(original.__code__))
        global_values = {"float": operator.pos} | {name: convert_value(original.__globals__[name]) for name in names}
        cells = tuple(CellType(convert_value(cell.cell_contents)) for cell in original.__closure__ or ())
        return FunctionType(original.__code__, global_values, original.__name__, original.__defaults__, cells)

    return convert_value(function)  # type: ignore[no-any-return]
