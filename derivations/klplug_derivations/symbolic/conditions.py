"""The conditions under which the lemmas hold, and whether a given constraint and link satisfy them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import mpmath
import sympy

from klplug_derivations.symbolic import scalar_lemmas
from klplug_derivations.symbolic.algebra import prove_sign, simplify_expression, substitute_values
from klplug_derivations.symbolic.branches import Branch, format_point, generate_points
from klplug_derivations.symbolic.curve_models import CurveModel
from klplug_derivations.symbolic.evaluation import evaluate_at_point
from klplug_derivations.symbolic.paths import Path
from klplug_derivations.symbolic.symbols import Expr, f1, f2, h0, h1, h2, m, phi, v, y, z

PROVED, REQUIRED, SAMPLED, VIOLATED = "proved", "required", "sampled", "violated"
UPDATE, GATE, POLE, MONOTONICITY, LOG_CONCAVITY = "update", "gate", "pole", "monotonicity", "log-concavity"
_ROUNDING_ERROR = 1e-100
_LIMIT_TOLERANCE = 1e-12


class Condition(NamedTuple):
    """An inequality, and its status on a branch or at a breakpoint."""

    name: str
    relation: Expr
    status: str
    """`PROVED`, `VIOLATED` at `point`, `SAMPLED` if no point violates it, or `REQUIRED` if it depends on the step."""
    point: Mapping[str, str] | None = None
    direction: int | None = None
    """The value of y, if the condition depends on it."""


def _prove_on_path(expression: Expr, path: Path, *, is_strict: bool) -> bool:
    intervals = {variable: path.get_interval(variable) for variable in (z, m)}
    return prove_sign(substitute_values(expression, path.values), intervals, is_strict=is_strict)


def _classify_property(
    expression: Expr, path: Path, curve: Expr, *, is_wide: bool = False
) -> tuple[str, dict[str, str] | None]:
    """Return the status of `expression` ≥ 0 on `path`, and any counterexample at which `curve` is defined."""
    if _prove_on_path(expression, path, is_strict=False):
        return PROVED, None
    if expression.has(h0, h1, h2):
        return REQUIRED, None
    for point in generate_points(path, (z, *expression.free_symbols, *curve.free_symbols), is_wide=is_wide):
        values = {**path.values, **point}
        if evaluate_at_point(expression, values) < -_ROUNDING_ERROR and mpmath.isfinite(
            evaluate_at_point(curve, values)
        ):
            return VIOLATED, format_point(point)
    return SAMPLED, None


def _build_relation(left: Expr, relation: type, right: Expr) -> Expr:
    return relation(simplify_expression(left), right, evaluate=False)


def list_branch_conditions(branch: Branch, derivatives: dict[Expr, Expr]) -> Iterator[Condition]:
    """Yield the conditions for a branch whose gate is not closed everywhere."""
    path, value = branch.path, h0.xreplace(derivatives)
    yield Condition(UPDATE, _build_relation(value, sympy.Lt, phi * sympy.sqrt(v)), REQUIRED)
    slope = (h1 * f1).xreplace(derivatives)
    is_open = _prove_on_path(slope, path, is_strict=True)
    yield Condition(GATE, _build_relation(slope, sympy.Gt, 0), PROVED if is_open else REQUIRED)
    pole_term = (1 - sympy.denom(scalar_lemmas.derive_general_lemmas().tau)).xreplace(derivatives)
    has_no_pole = _prove_on_path(-h2.xreplace(derivatives), path, is_strict=False)
    yield Condition(POLE, _build_relation(pole_term, sympy.Lt, 1), PROVED if has_no_pole else REQUIRED)
    for symbol, curve in ((h1, value), (f1, branch.f)):
        status = _classify_property(symbol.xreplace(derivatives), path, curve, is_wide=True)
        yield Condition(MONOTONICITY, sympy.Ge(symbol, 0, evaluate=False), *status)

    # H·H″ − H′² for H(m) = h(y·f(m) − ε), which has the sign of (ln H)″. It matters only where H > 0.
    curvature = (h0 * (h2 * f1**2 + y * h1 * f2) - (h1 * f1) ** 2).xreplace(derivatives)
    positive_path = path.assume_positive(value)
    for direction in (-1, 1) if curvature.has(y) else (None,):
        expression = curvature.xreplace({y: sympy.Integer(direction or 1)})
        status = _classify_property(-expression, positive_path, branch.f) if positive_path else (PROVED, None)
        yield Condition(LOG_CONCAVITY, _build_relation(expression, sympy.Le, 0), *status, direction)


def list_breakpoint_conditions(model: CurveModel) -> Iterator[Condition]:
    """Yield the conditions that a jump in the value or in the slope of `model` violates."""
    if model.curve.parameters.keys() - model.curve.get_parameters().keys():
        return
    is_link = model.variable == m
    value_jump, slope_jump = sympy.symbols("jump_f jump_f1" if is_link else "jump_h jump_h1")
    for point, (left_value, left_slope), (right_value, right_slope) in model.breakpoints:
        location = format_point({model.variable: point})
        has_jump = abs(right_value - left_value) > _LIMIT_TOLERANCE
        if has_jump and right_value < left_value:
            yield Condition(MONOTONICITY, sympy.Ge(value_jump, 0), VIOLATED, location)
        if not is_link and left_value <= _LIMIT_TOLERANCE:
            continue
        if has_jump:
            yield Condition(LOG_CONCAVITY, sympy.Eq(value_jump, 0), VIOLATED, location)
        for direction in (-1, 1) if is_link else (1,):
            if direction * (right_slope - left_slope) > _LIMIT_TOLERANCE:
                relation = sympy.Le(direction * slope_jump, 0)
                yield Condition(LOG_CONCAVITY, relation, VIOLATED, location, direction if is_link else None)
