"""Constraints and links as piecewise expressions, from their formulas or by symbolic execution of their kernels."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import mpmath
import sympy

from klplug.components.curves import Curve
from klplug.errors import LimitError
from klplug.formulas import parser, piecewise
from klplug.formulas.functions import differentiate_expression
from klplug_builtin.components.curves import CONSTRAINTS, LINKS
from klplug_derivations.symbolic import tracing
from klplug_derivations.symbolic.algebra import Interval, run_bounded, substitute_values
from klplug_derivations.symbolic.evaluation import MpFloat, evaluate_at_point, evaluate_formula, use_high_precision
from klplug_derivations.symbolic.paths import Path, enumerate_paths, join_paths
from klplug_derivations.symbolic.printers import NOTATION
from klplug_derivations.symbolic.symbols import Expr, m

ROLES = "value", "slope", "curvature"
_BUILTIN_CURVES: dict[str, Curve] = {curve.name: curve for curve in (*CONSTRAINTS, *LINKS)}  # type: ignore[has-type]
# The specification of each built-in curve. Its kernels are proved equal to it.
_BUILTIN_FORMULAS = {"normal": "z", "hinge": "Max(z, 0)", "hinge2": "Max(z, 0)^2", "linear": "m", "log": "log(m)"}
_RESERVED_NAMES = {*NOTATION, *"abcCmquvxyz", "beta", "epsilon", "mu"}
_LIMIT_OFFSET = 1e-80
_JITTER = 1e-11


class Breakpoint(NamedTuple):
    """A boundary between two branches, with the one-sided limits of the value and of the slope."""

    point: Expr
    left_limits: tuple[float, float]
    right_limits: tuple[float, float]


@dataclass(frozen=True, eq=False)
class CurveModel:
    """A constraint or link for derivations. `expression` is None if its value kernel cannot be traced."""

    curve: Curve
    expression: Expr
    values: Mapping[Expr, Expr]
    """The value of each parameter. One that has none is an arbitrary positive number."""

    @cached_property
    def variable(self) -> Expr:
        """The symbol z or m."""
        return sympy.Symbol(self.curve.variable)

    @cached_property
    def domain(self) -> Interval:
        """The open interval that statements cover. For a link, it has only positive m."""
        low, high = _get_declared_domain(self.curve)
        return max(low, sympy.S.Zero) if self.variable == m else low, high

    @property
    def name(self) -> str:
        """The curve's spec string."""
        return str(self.curve)

    @property
    def is_builtin(self) -> bool:
        """Whether this is one of the paper's constraints or links."""
        return self.curve == _BUILTIN_CURVES.get(self.curve.name)

    @cached_property
    def derivatives(self) -> tuple[Expr, ...]:
        """The value, the slope and the curvature at the parameter values, with left derivatives at a kink."""
        value = substitute_values(self.expression, self.values)
        slope = differentiate_expression(piecewise.resolve_ties_leftward(value, self.variable), self.variable)
        return value, slope, differentiate_expression(slope, self.variable)

    def evaluate(self, point: MpFloat, order: int = 0) -> MpFloat:
        """Return a derivative at the working precision, or from the compiled kernel if there is no expression."""
        if self.expression is None:
            return mpmath.mpf(float(self.curve.evaluate(float(point), order)))
        if not self.curve.domain[0] <= point <= self.curve.domain[1]:
            return mpmath.nan
        return evaluate_formula(self.derivatives[order], {self.variable: mpmath.mpf(point)})

    def select_branch(self, path: Path) -> Expr:
        """Restrict `path` to the domain, and return the smooth branch that it takes."""
        path.restrict_symbol(self.variable, self.domain)
        return path.select_branch(self.expression)

    @cached_property
    def paths(self) -> list[Path]:
        """The path of each branch; empty if there is no expression or if it has too many branches."""
        try:
            return (
                []
                if self.expression is None
                else [path for path, _ in enumerate_paths(self.select_branch, self.values)]
            )
        except LimitError:
            return []

    def list_path_points(self, path: Path) -> list[float]:
        """Return arguments on `path`, nearest to a flat market first. They avoid round numbers, where kinks are."""
        points = (float(point) + _JITTER * (1 + abs(float(point))) for point in path.list_points(self.variable))
        return sorted(points, key=lambda point: abs(point - self.curve.flat_argument))

    def list_branch_points(self) -> list[list[float]]:
        """Return arguments on each branch that is more than a single point."""
        return [points for path in self.paths if not path.get_equalities() and (points := self.list_path_points(path))]

    def get_boundaries(self) -> set[Expr]:
        """Return the boundaries between branches that conditions which are linear in the variable define."""
        return {bound for path in self.paths for bound in path.get_interval(self.variable)} - set(self.domain)

    @cached_property
    def breakpoints(self) -> list[Breakpoint]:
        """The limits at each boundary, in ascending order."""
        return list(map(self.compute_limits, sorted(self.get_boundaries())))

    @use_high_precision
    def compute_limits(self, point: Expr) -> Breakpoint:
        """Return the one-sided limits at the rational `point`."""
        arguments = (evaluate_at_point(point, {}) + side * _LIMIT_OFFSET for side in (-1, 1))
        left, right = ((float(self.evaluate(argument)), float(self.evaluate(argument, 1))) for argument in arguments)
        return Breakpoint(point, left, right)


def execute_kernel(curve: Curve, role: str, argument: Expr, path: Path) -> Expr:
    """Execute one kernel of `curve` symbolically at `argument`, with a symbol for each parameter."""
    kernel = curve.get_kernels()[role]
    parameters = tuple(tracing.Traced(sympy.Symbol(name), path) for name in curve.parameters)
    arguments = (tracing.Traced(argument, path), parameters)[: 1 + curve.takes_parameters(kernel, 1)]
    return tracing.convert_to_expression(tracing.bind_function(kernel, path)(*arguments))


def trace_kernel(model: CurveModel, role: str) -> Expr | None:
    """Return the piecewise expression that a kernel computes, or None if it does anything but real arithmetic."""

    def execute_path(path: Path) -> Expr:
        path.restrict_symbol(model.variable, _get_declared_domain(model.curve))
        return execute_kernel(model.curve, role, model.variable, path)

    try:
        return run_bounded(lambda: join_paths(list(enumerate_paths(execute_path, model.values))), None)
    except Exception:  # a plugin's function can raise anything when it receives a traced value
        return None


def _get_declared_domain(curve: Curve) -> Interval:
    low, high = map(tracing.convert_to_expression, curve.domain)
    return low, high


def _build_model(curve: Curve) -> CurveModel:
    values = {
        sympy.Symbol(name): tracing.convert_to_expression(value) for name, value in curve.get_parameters().items()
    }
    model = CurveModel(curve, None, values)
    if not (formula := _BUILTIN_FORMULAS[curve.name] if model.is_builtin else curve.formula):
        return replace(model, expression=trace_kernel(model, "value"))
    expression = piecewise.lift_conditions(parser.parse_formula(formula, curve.variable, tuple(curve.parameters)))
    arbitrary_names = curve.parameters.keys() - curve.get_parameters().keys()
    symbols = {sympy.Symbol(name): sympy.Symbol(name, positive=True) for name in arbitrary_names}
    return replace(model, expression=expression.xreplace(symbols))


@cache
def get_builtin_model(name: str) -> CurveModel:
    """Return the model of the built-in constraint or link `name`."""
    return _build_model(_BUILTIN_CURVES[name])


def build_model(curve: Curve) -> CurveModel:
    """Return the model of `curve`."""
    return get_builtin_model(curve.name) if curve == _BUILTIN_CURVES.get(curve.name) else _build_model(curve)


def rename_parameters(h: CurveModel, f: CurveModel) -> tuple[CurveModel, CurveModel]:
    """Append `_h` or `_f` to each parameter whose name is in the lemmas' notation or in the other curve."""

    def list_parameters(model: CurveModel) -> set[Expr]:
        return set(itertools.chain(model.values, getattr(model.expression, "free_symbols", ()))) - {model.variable}

    reserved_names = _RESERVED_NAMES | {symbol.name for symbol in list_parameters(h) & list_parameters(f)}

    def rename_model(model: CurveModel, suffix: str) -> CurveModel:
        symbols = {}
        for symbol in list_parameters(model):
            name = re.sub(r"\W", "_", symbol.name, flags=re.ASCII) + suffix * (symbol.name in reserved_names)
            symbols[symbol] = sympy.Symbol(name, **symbol.assumptions0)
        if all(old == new for old, new in symbols.items()):
            return model
        expression = None if model.expression is None else model.expression.xreplace(symbols)
        return replace(
            model, expression=expression, values={symbols[old]: value for old, value in model.values.items()}
        )

    return rename_model(h, "_h"), rename_model(f, "_f")
