"""Proofs of the scalar kernels, by symbolic execution of their code in real arithmetic."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import sympy
from sympy import oo

from klplug.kernels import FLOORED, GATE_CLOSED, IDLE, UPDATED, is_finite
from klplug_builtin.kl import coefficients, layout, lemma_solvers
from klplug_derivations.checks.certificate import SCALAR, SYMBOLIC, Check, Obligation, compute_source_digest
from klplug_derivations.checks.lemmas import VARIANTS, format_kernel_name
from klplug_derivations.checks.reference import MARGIN_TOLERANCE, MIN_SLOPE, OUTCOME_NAMES
from klplug_derivations.symbolic import curve_models, kernel_specs, scalar_lemmas
from klplug_derivations.symbolic.algebra import substitute_values
from klplug_derivations.symbolic.branches import format_point, generate_points
from klplug_derivations.symbolic.paths import Path, enumerate_paths
from klplug_derivations.symbolic.printers import format_text
from klplug_derivations.symbolic.symbols import (
    Expr,
    ProofError,
    alpha,
    f1,
    h0,
    h1,
    h2,
    is_zero,
    m,
    phi,
    spread,
    v,
    y,
    z,
)
from klplug_derivations.symbolic.tracing import Traced, bind_function, convert_to_expression

type _CurveEvaluator = Callable[[Path, int, Expr], Expr]
"""Returns h, f or a derivative, by its index in `layout`, at an argument."""

_REAL_ARITHMETIC = "real arithmetic"
# The solvers' proofs treat these kernels, which have their own proofs, as uninterpreted functions.
_MULTIPLIER, _GAIN = sympy.Function("alpha", real=True), sympy.Function("q", real=True)
_CURVE_INDICES = {
    "constraint": (layout.H_VALUE, layout.H_SLOPE, layout.H_CURVATURE),
    "link": (layout.F_VALUE, layout.F_SLOPE, layout.F_CURVATURE),
}
_CURVE_NAMES = dict(zip(sum(_CURVE_INDICES.values(), ()), ("h", "h′", "h″", "f", "f′", "f″"), strict=True))
_MARGIN_REGIONS = {"z < 0": (-oo, sympy.S.Zero), "z = 0": None, "z > 0": (sympy.S.Zero, oo)}


def _assert_on_path(condition: object, path: Path, problem: str) -> None:
    if not condition:
        region = " and ".join(map(format_text, path.list_relations()))
        # Uninterpreted functions have no values, so only a path without them has a point.
        point = next(generate_points(path, ()), {}) if path.is_box() else {}
        raise ProofError(problem + (f", where {region}" if region else ""), format_point(point) or None)


def _assert_equal(actual: Expr, expected: Expr, path: Path, name: str) -> None:
    difference = kernel_specs.expand_radicands(actual) - kernel_specs.expand_radicands(expected)
    if not is_zero(difference.xreplace(path.get_equalities())):
        _assert_on_path(False, path, f"{name} is {format_text(actual)}, expected {format_text(expected)}")


def _prove_coefficient_kernel(name: str) -> dict[str, Any]:
    (spec,) = (spec for spec in kernel_specs.build_kernel_specs() if spec.name == name)

    def execute_path(path: Path) -> Expr:
        function = bind_function(getattr(coefficients, name), path)
        return convert_to_expression(function(*(Traced(symbol, path) for symbol in spec.arguments)))

    results = list(enumerate_paths(execute_path))
    for path, result in results:
        _assert_equal(result, spec.formula, path, "the result")
    return {"path_count": len(results)}


def _execute_solver(solver: Any, path: Path, evaluate: _CurveEvaluator, margin: Expr) -> tuple[Expr, Expr, int]:
    """Run `solver` with the ε that makes its margin equal to `margin`."""

    def make_uninterpreted(function: Any) -> Callable[..., Traced]:
        return lambda *arguments: Traced(function(*map(convert_to_expression, arguments)), path)

    def evaluate_curve(functions: None, parameters: object, index: int, argument: object) -> Traced:
        return Traced(evaluate(path, index, convert_to_expression(argument)), path)

    replacements: dict[Any, Callable[..., Any]] = {
        layout.evaluate_curve: evaluate_curve,
        is_finite: lambda value: True,
        coefficients.compute_multiplier: make_uninterpreted(_MULTIPLIER),
        coefficients.compute_precision_gain: make_uninterpreted(_GAIN),
    }
    values = {layout.DIRECTION: y, layout.EPSILON: y * evaluate(path, layout.F_VALUE, m) - margin, layout.PHI: phi}
    parameters = {index: Traced(value, path) for index, value in values.items()}
    moments = (Traced(symbol, path) for symbol in (m, v, spread))
    tau, gain, outcome = bind_function(solver, path, replacements)(None, parameters, *moments)
    return convert_to_expression(tau), convert_to_expression(gain), outcome


def _specify_closed_form(path: Path, evaluate: _CurveEvaluator, margin: Expr) -> tuple[Expr, Expr, int]:
    """Return τ, q and the outcome that the derived lemmas and their conditions give on `path`."""
    zero = sympy.S.Zero
    margin = zero if abs(Traced(margin, path)) <= MARGIN_TOLERANCE else margin
    h_values = (evaluate(path, index, margin) for index in _CURVE_INDICES["constraint"])
    derivatives = dict(zip((h0, h1, h2), h_values, strict=True)) | {f1: evaluate(path, layout.F_SLOPE, m)}
    formulas = scalar_lemmas.specialize_lemmas(derivatives)
    if path.is_greater(formulas.lam, zero) and not path.is_greater(phi**2 * v, formulas.lam**2):
        return zero, zero, IDLE
    if abs(Traced(derivatives[h1] * derivatives[f1], path)) < MIN_SLOPE:
        return zero, zero, GATE_CLOSED
    multiplier = _MULTIPLIER(formulas.lam, formulas.lam1, v, phi)
    values = derivatives | {alpha: multiplier}
    step = scalar_lemmas.derive_general_lemmas().tau
    if not path.is_greater(sympy.denom(step).xreplace(values), zero):
        return zero, _GAIN(multiplier, v, phi), FLOORED
    return step.xreplace(values), _GAIN(multiplier, v, phi), UPDATED


def _evaluate_arbitrary_curve(path: Path, index: int, argument: Expr) -> Expr:
    return sympy.Symbol(f"{_CURVE_NAMES[index]}({argument})", real=True)


def _prove_closed_form(
    execute: _CurveEvaluator, specify: _CurveEvaluator, interval: tuple[Expr, Expr] | None
) -> dict[str, Any]:
    """Prove the solver for z in `interval`, or for z = 0 if that is None."""
    margin = z if interval else sympy.S.Zero

    def execute_path(path: Path) -> tuple[tuple[Expr, Expr, int], tuple[Expr, Expr, int]]:
        path.restrict_symbol(z, interval or (-oo, oo))
        path.restrict_symbol(m, (sympy.S.Zero, oo))
        actual = _execute_solver(lemma_solvers.solve_closed_form, path, execute, margin)
        return actual, _specify_closed_form(path, specify, margin)

    results = list(enumerate_paths(execute_path))
    for path, (actual, expected) in results:
        outcomes = (OUTCOME_NAMES.get(result[2], result[2]) for result in (actual, expected))
        _assert_on_path(actual[2] == expected[2], path, "the outcome is {!r}, expected {!r}".format(*outcomes))
        for name, actual_value, expected_value in zip("τq", actual, expected, strict=False):
            _assert_equal(actual_value, expected_value, path, name)
    codes = sorted({expected[2] for _, (_, expected) in results})
    return {"path_count": len(results), "outcomes": [OUTCOME_NAMES[code] for code in codes]}


def _prove_variant(variant: tuple[str, str], interval: tuple[Expr, Expr] | None) -> dict[str, Any]:
    """Prove the solver, with the kernels of the built-in curves, against the lemmas for the curves' formulas."""
    curves = {
        index: (model, order)
        for model in map(curve_models.get_builtin_model, variant)
        for order, index in enumerate(_CURVE_INDICES[model.curve.kind])
    }

    def execute_curve(path: Path, index: int, argument: Expr) -> Expr:
        model, order = curves[index]
        return curve_models.execute_kernel(model.curve, curve_models.ROLES[order], argument, path)

    def specify_curve(path: Path, index: int, argument: Expr) -> Expr:
        model, order = curves[index]
        return path.select_branch(substitute_values(model.derivatives[order], {model.variable: argument}))

    return _prove_closed_form(execute_curve, specify_curve, interval)


def _prove_variance_solver() -> dict[str, Any]:
    gain, multiplier = scalar_lemmas.derive_variance_step()

    def execute_path(path: Path) -> tuple[tuple[Expr, Expr, int], bool]:
        result = _execute_solver(lemma_solvers.solve_variance_constraint, path, _evaluate_arbitrary_curve, z)
        return result, path.is_greater(phi * v, z)

    results = list(enumerate_paths(execute_path))
    for path, ((tau, actual_gain, outcome), is_violated) in results:
        _assert_on_path(outcome == (UPDATED if is_violated else IDLE), path, f"the outcome code is {outcome}")
        expected_multiplier = multiplier if is_violated else sympy.S.Zero
        _assert_equal(tau, y * expected_multiplier, path, "τ")
        _assert_equal(actual_gain, gain.xreplace({alpha: expected_multiplier}), path, "q")
    return {"path_count": len(results)}


def list_kernel_proofs() -> Iterator[Obligation]:
    """Yield the proof of each generated kernel, and of the closed-form solvers on each branch."""

    def make_check(component: str, statement: str, *assumptions: str) -> Check:
        return Check("kernels", component, statement, (*assumptions, _REAL_ARITHMETIC), SYMBOLIC, SCALAR, digest)

    digest, positive_moments = compute_source_digest(), "φ, v, C > 0"
    for name, kernel in vars(coefficients).items():
        if name.startswith("compute_"):
            check = make_check(format_kernel_name(kernel), "the code equals its derived formula", positive_moments)
            yield Obligation(check, partial(_prove_coefficient_kernel, name))
    solver, statement = format_kernel_name(lemma_solvers.solve_closed_form), "the code equals the lemmas"
    yield Obligation(
        make_check(f"{solver}, any h and f", statement, positive_moments, "h, f and their derivatives are finite"),
        partial(_prove_closed_form, _evaluate_arbitrary_curve, _evaluate_arbitrary_curve, (-oo, oo)),
    )
    for variant in VARIANTS:
        for region, interval in _MARGIN_REGIONS.items():
            check = make_check(
                f"{solver}, {'/'.join(variant)}", f"{statement} for {region}", region, "m > 0", positive_moments
            )
            yield Obligation(check, partial(_prove_variant, variant, interval))
    solver = format_kernel_name(lemma_solvers.solve_variance_constraint)
    yield Obligation(make_check(solver, "the code solves z ≥ φ·u (CWMR-Var)", positive_moments), _prove_variance_solver)
