"""The statements about one constraint or link: its derivatives, its monotonicity and its compiled kernels."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import mpmath
import numpy as np

from klplug.components import curve_checks
from klplug.errors import LimitError, ParameterError
from klplug.utils.typing import FloatArray
from klplug_derivations.checks.accuracy import TOLERANCE
from klplug_derivations.checks.certificate import NUMERICAL, SCALAR, SYMBOLIC, Check, Obligation, compute_source_digest
from klplug_derivations.symbolic import algebra, curve_models
from klplug_derivations.symbolic.curve_models import ROLES, CurveModel
from klplug_derivations.symbolic.evaluation import DIGIT_COUNT, evaluate_at_point, use_high_precision
from klplug_derivations.symbolic.paths import Path, enumerate_paths
from klplug_derivations.symbolic.symbols import Expr, ProofError, assert_claim

_ROUNDING_ERROR = 1e-13  # absolute, in units of the kernel's magnitude in a flat market
_MAX_MAGNITUDE = 1e150
_SCAN_OFFSETS = np.geomspace(1e-6, 1e6, 100_000)
_MAX_CONFIRMED_COUNT = 100
_NOT_TRACED = "the value kernel cannot be executed symbolically"


def _list_points(model: CurveModel, extra_points: list[float] | None = None) -> FloatArray:
    """Return the curve's sample points, and points on each branch."""
    points = np.union1d(
        model.curve.get_sample_points(), np.concatenate([extra_points or [], *model.list_branch_points()])
    )
    return points[(points > float(model.domain[0])) & (points < float(model.domain[1]))]


@use_high_precision
def _compare_with_expression(model: CurveModel, order: int, points: FloatArray) -> float:
    """Return the largest relative error of a compiled kernel. Raise `ProofError` at the worst point beyond rounding."""
    actual = model.curve.evaluate(points, order)
    expected = np.array([float(model.evaluate(point, order)) for point in points.tolist()])
    is_compared = abs(expected) < _MAX_MAGNITUDE
    if order:  # a derivative has no meaning where the value is undefined or overflows
        is_compared &= abs(model.curve.evaluate(points)) < _MAX_MAGNITUDE
    if not is_compared.any():
        raise ProofError(f"the {ROLES[order]} is undefined or above {_MAX_MAGNITUDE:g} at every sample point")
    points, actual, expected = points[is_compared], actual[is_compared], expected[is_compared]
    distances = abs(points - model.curve.flat_argument)
    magnitude = max(float(np.median(abs(expected[np.argsort(distances)[:20]]))), 1.0)
    errors = np.nan_to_num(abs(actual - expected), nan=math.inf) / (
        abs(expected) + magnitude * _ROUNDING_ERROR / TOLERANCE
    )
    if errors.max() > TOLERANCE:
        index = np.argmin(np.where(errors > max(TOLERANCE, min(errors.max(), 1.0) / 10), distances, math.inf))
        source = ("its formula", "the derivative of the value", "the second derivative of the value")[order]
        advice = "" if math.isfinite(actual[index]) else "; avoid the overflow, or restrict the domain"
        problem = f"the {ROLES[order]} is {actual[index]:.12g}, but {source} is {expected[index]:.12g}{advice}"
        raise ProofError(problem, {model.variable.name: float(points[index])}, method=NUMERICAL)
    return float(errors.max())


def _find_unproved_points(model: CurveModel, order: int) -> list[float] | None:
    """Execute a kernel symbolically. Return None if it equals the model's derivative, or else points to test."""
    if (traced := curve_models.trace_kernel(model, ROLES[order])) is None:
        return []
    sides = algebra.substitute_values(traced, model.values), model.derivatives[order]

    def select_difference(path: Path) -> Expr:
        path.restrict_symbol(model.variable, model.domain)
        return path.select_branch(sides[0]) - path.select_branch(sides[1])

    unproved_paths: list[Path] = []
    try:
        for path, difference in enumerate_paths(select_difference):
            # At a kink, a plugin may return either one-sided derivative.
            if (equalities := path.get_equalities()) and not model.is_builtin:
                continue
            # After one failure the method is numerical, so further proofs would be wasted.
            if unproved_paths or not algebra.prove_zero(algebra.substitute_values(difference, equalities)):
                unproved_paths.append(path)
    except LimitError, ParameterError:
        return []
    return [point for path in unproved_paths for point in model.list_path_points(path)] if unproved_paths else None


@use_high_precision
def _check_slopes_at_kinks(model: CurveModel) -> None:
    slope_model = model if model.curve.formula else replace(model, expression=curve_models.trace_kernel(model, "slope"))
    points = sorted(model.get_boundaries() | slope_model.get_boundaries())
    for point, (_, left_slope), (_, right_slope) in map(model.compute_limits, points):
        low, high = sorted((left_slope, right_slope))
        slope, tolerance = float(model.curve.evaluate(float(point), 1)), TOLERANCE * (1 + abs(low))
        if slope == math.inf and not mpmath.isfinite(model.evaluate(evaluate_at_point(point, {}), 1)):
            continue  # a vertical tangent, whose limits are only approximated
        if slope < low - tolerance or slope > high + tolerance:
            problem = f"the slope is {slope:.12g}, which is not between its limits {low:.12g} and {high:.12g}"
            raise ProofError(problem, {model.variable.name: float(point)}, method=NUMERICAL)


def _check_derivatives_are_defined(model: CurveModel) -> None:
    """Raise `ProofError` if a derivative is NaN inside an interval on which the value is finite."""
    points = _list_points(model)
    is_finite = np.isfinite(model.curve.evaluate(points))
    interior_points = points[1:-1][is_finite[:-2] & is_finite[1:-1] & is_finite[2:]]
    for order in (1, 2):
        if len(invalid_points := interior_points[np.isnan(model.curve.evaluate(interior_points, order))]):
            point = float(invalid_points[abs(invalid_points - model.curve.flat_argument).argmin()])
            problem = f"the {ROLES[order]} is nan, but the value is finite; correct it, or restrict the domain"
            raise ProofError(problem, {model.variable.name: point}, method=NUMERICAL)


def _check_derivatives(model: CurveModel) -> dict[str, Any]:
    if not np.isfinite(model.curve.evaluate(_list_points(model))).any():
        advice = "; check the values of its parameters" if model.values else ""
        point = {model.variable.name: model.curve.flat_argument}
        raise ProofError(f"the value is not finite at any sample point{advice}", point, method=NUMERICAL)
    if model.expression is None:
        _check_derivatives_are_defined(model)
        if problem := curve_checks.find_derivative_error(model.curve.evaluate, _list_points(model)):
            raise ProofError(problem.description, {model.variable.name: problem.point}, method=NUMERICAL)
        return {"method": NUMERICAL, "assumptions": [f"{_NOT_TRACED}, so the reference is a finite difference"]}
    method = SYMBOLIC
    for order in range(not model.is_builtin, len(ROLES)):
        if (points := _find_unproved_points(model, order)) is not None:
            _compare_with_expression(model, order, _list_points(model, points))
            assert_claim(not model.is_builtin, f"the {ROLES[order]} equals its formula on each branch and at each kink")
            method = NUMERICAL
    _check_slopes_at_kinks(model)
    return {"method": method}


def _scan_for_decrease(model: CurveModel) -> None:
    """Raise `ProofError` where the compiled value decreases on a dense grid, if high precision confirms it."""
    points = model.curve.flat_argument + np.concatenate([-_SCAN_OFFSETS[::-1], _SCAN_OFFSETS])
    points = points[(points > float(model.domain[0])) & (points < float(model.domain[1]))]
    with np.errstate(all="ignore"):
        changes = np.diff(model.curve.evaluate(points))
    indices = np.flatnonzero(changes < 0)
    # The nearest decreases can all be rounding errors, so the largest are tested too.
    for sort_keys in (abs(points[indices] - model.curve.flat_argument), changes[indices]):
        for index in indices[np.argsort(sort_keys)[:_MAX_CONFIRMED_COUNT]]:
            start, end = points[index : index + 2].tolist()
            if (change := model.evaluate(end) - (value := model.evaluate(start))) < -_ROUNDING_ERROR * (1 + abs(value)):
                problem = f"the value decreases by {mpmath.nstr(-change, 9)} from there to {end:.9g}"
                advice = "correct it, or restrict the domain"
                raise ProofError(f"{problem}; {advice}", {model.variable.name: start}, method=NUMERICAL)


@use_high_precision
def _check_monotonicity(model: CurveModel) -> dict[str, Any]:
    name, points = model.variable.name, _list_points(model)
    for point, (left_value, _), (right_value, _) in model.breakpoints:
        if right_value < left_value - _ROUNDING_ERROR * (1 + abs(left_value)):
            raise ProofError(f"the value jumps from {left_value:.9g} to {right_value:.9g}", {name: float(point)})
    is_proved = bool(model.paths) and all(
        path.is_box()
        and algebra.prove_sign(
            path.select_branch(model.derivatives[1]), {model.variable: path.get_interval(model.variable)}
        )
        for path in model.paths
        if not path.get_equalities()
    )
    if model.expression is not None and not is_proved:
        for point in sorted(points.tolist(), key=lambda point: abs(point - model.curve.flat_argument)):
            if (slope := model.evaluate(point, 1)) < -_ROUNDING_ERROR and mpmath.isfinite(model.evaluate(point)):
                raise ProofError(f"the derivative is {mpmath.nstr(slope, 9)}", {name: point}, method=NUMERICAL)
    if problem := curve_checks.find_decrease(model.curve.evaluate, points):
        raise ProofError(problem.description, {name: problem.point}, method=NUMERICAL)
    if is_proved:
        return {"method": SYMBOLIC}
    if model.expression is None:
        return {"method": NUMERICAL, "assumptions": [f"sampled from {name} = {points[0]:.3g} to {points[-1]:.3g}"]}
    _scan_for_decrease(model)
    return {"method": NUMERICAL, "assumptions": [f"sampled within {_SCAN_OFFSETS[-1]:g} of a flat market"]}


def _check_compiled_kernels(model: CurveModel) -> dict[str, Any]:
    model.curve.get_addresses()  # the checks that a backtest runs
    if model.expression is None:
        return {"assumptions": [f"{_NOT_TRACED}, so there is no high-precision reference"]}
    points = _list_points(model)
    return {"max_error": max(_compare_with_expression(model, order, points) for order in range(len(ROLES)))}


def describe_assumptions(model: CurveModel) -> tuple[str, ...]:
    """Return the domain and the parameter values of `model` as assumptions."""
    low, high = map(float, model.domain)
    bounds = [f"{model.variable} {sign} {bound:g}" for sign, bound in ((">", low), ("<", high)) if math.isfinite(bound)]
    return *bounds, *(f"{symbol} = {float(value):.12g}" for symbol, value in model.values.items())


def list_curve_checks(model: CurveModel) -> Iterator[Obligation]:
    """Yield the checks of one constraint or link."""
    component, digest = f"{model.curve.kind} {model.name}", compute_source_digest(model.curve)
    accuracy_statement = (
        f"the compiled kernels agree with {DIGIT_COUNT} digits"
        if model.expression is not None
        else "the kernels compile and run"
    )
    for statement, method, test in (
        ("the slope and the curvature are the derivatives of the value", SYMBOLIC, _check_derivatives),
        ("the value never decreases", SYMBOLIC, _check_monotonicity),
        (accuracy_statement, NUMERICAL, _check_compiled_kernels),
    ):
        check = Check("curves", component, statement, describe_assumptions(model), method, SCALAR, digest)
        yield Obligation(check, partial(test, model))


def check_curve(model: CurveModel) -> list[Check]:
    """Run the checks of one curve. The last would only repeat a failure of the others, so it runs if they pass."""
    *obligations, last_obligation = list_curve_checks(model)
    checks = [obligation.run_test() for obligation in obligations]
    return [*checks, last_obligation.run_test()] if all(check.ok for check in checks) else checks
