"""The statements about the step for one constraint and link: its coefficients, its kernels and its optimality."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any

import sympy

from klplug.errors import ParameterError, make_unknown_name_error
from klplug.formulas.functions import differentiate_expression
from klplug_derivations.checks import accuracy, cases, kernel_probes, reference
from klplug_derivations.checks.accuracy import Measurement
from klplug_derivations.checks.certificate import NUMERICAL, SCALAR, SYMBOLIC, Check, Obligation, compute_source_digest
from klplug_derivations.checks.curve_statements import describe_assumptions
from klplug_derivations.symbolic import branches, claims, matrix_updates, scalar_lemmas
from klplug_derivations.symbolic.curve_models import CurveModel, rename_parameters
from klplug_derivations.symbolic.evaluation import DIGIT_COUNT
from klplug_derivations.symbolic.symbols import COEFFICIENTS, Expr, alpha, m, phi, spread, v, y, z

COEFFICIENT_NAMES = tuple(symbol.name for symbol in COEFFICIENTS)
_DISPLACEMENT = sympy.Dummy("d")
# A constraint that is violated by this fraction needs a step so small that the lemmas' error is of the same order.
_SMALL_VIOLATION, _FIRST_ORDER_TOLERANCE = 1e-6, 1e-3


def _describe_verdict(verdict: claims.Verdict) -> dict[str, Any]:
    regions = " or ".join(f"({region})" if len(verdict.regions) > 1 else region for region in verdict.regions)
    return {"method": SYMBOLIC if verdict.is_proved else NUMERICAL, "assumptions": [regions] if regions else []}


def _derive_from_composition(h: Expr, f: Expr) -> tuple[Expr, Expr, Expr]:
    """Return a, b and c from H(m′) = h(y·f(m′) − ε) itself, without the general lemmas."""
    new_margin = z + y * (f.xreplace({m: m + _DISPLACEMENT}) - f)
    composition = h.xreplace({z: new_margin})
    slope = differentiate_expression(composition, _DISPLACEMENT).xreplace({_DISPLACEMENT: 0})
    # To first order, m′ − m = α·C·H′, and the binding constraint is φ√u = H + α·C·H′². Lemma 3 is u + αφv√u = v.
    value, rate = sympy.symbols("value rate", cls=sympy.Dummy)
    bound = value + rate * alpha
    quadratic = sympy.Poly(bound**2 + alpha * phi**2 * v * bound - phi**2 * v, alpha)
    a, b, c = (term.xreplace({value: h, rate: spread * slope**2}) for term in quadratic.all_coeffs())
    return a, b, c


def _check_coefficients(h: CurveModel, f: CurveModel) -> dict[str, Any]:
    scalar_lemmas.derive_multiplier()  # the proof for an arbitrary h and f
    if not (h.paths and f.paths):
        return {"assumptions": ["proved for any smooth h and f, because these have no piecewise expression"]}
    results = []
    for branch in map(branches.substitute_parameters, branches.list_branches(h, f)):
        if not branch.is_gate_closed:
            printed = branches.expand_lemmas(scalar_lemmas.compute_derivatives(branch.h, branch.f, 2))[-3:]
            sides = zip(printed, _derive_from_composition(branch.h, branch.f), strict=True)
            results += [(branch, claims.decide_identity(branch.path, *pair)) for pair in sides]
    if not results:
        return {"assumptions": ["the gate is closed on every branch, so the lemma solver never updates"]}
    return _describe_verdict(claims.combine_results(results))


def _measure_first_order_error(case: cases.SolverCase) -> Iterator[Measurement]:
    """Compare the two solvers where the constraint of `case` is only just violated."""
    problem, (mean_return, _, _) = case.problem, case.moments
    margin = reference.compute_margin(problem, mean_return)
    value, slope = (float(problem.constraint.evaluate(margin, order)) for order in (0, 1))
    if (
        1e-6 < value < slope * problem.link.evaluate(mean_return, 1)
    ):  # the step then moves m by at most `_SMALL_VIOLATION`
        variance = (value * (1 + _SMALL_VIOLATION) / problem.phi) ** 2
        case = case._replace(moments=(mean_return, variance, min(variance, 1) / 10))
        lemma, exact = (
            kernel_probes.run_solver(kernel_probes.make_strategy(problem, solver=solver), *case.moments)[:2]
            for solver in ("lemma", "exact")
        )
        error = max(map(accuracy.compute_relative_error, lemma, exact, strict=True))
        label = f"the lemmas against the optimum, for a violation of {_SMALL_VIOLATION:g}"
        yield Measurement(error, "τ or q", "first_order", label, case.get_point(), _FIRST_ORDER_TOLERANCE)


def _make_check(section: str, h: CurveModel, f: CurveModel, statement: str, method: str) -> Check:
    assumptions = (*describe_assumptions(h), *describe_assumptions(f), "φ > 0", "0 < C ≤ v")
    dimension = matrix_updates.PROOF_DIMENSION if method == SYMBOLIC else SCALAR
    digest = compute_source_digest(h.curve, f.curve)
    return Check(section, f"constraint {h.name} with link {f.name}", statement, assumptions, method, dimension, digest)


def list_step_checks(h: CurveModel, f: CurveModel) -> Iterator[Obligation]:
    """Yield the checks of the step for the constraint `h` and the link `f`."""
    h, f = rename_parameters(h, f)
    list_cases = cache(lambda: list(cases.generate_curve_cases(h, f)))

    def measure_cases(*measures: Any) -> dict[str, float]:
        return accuracy.assert_accurate(item for case in list_cases() for measure in measures for item in measure(case))

    for statement, method, test in (
        ("a, b and c follow from the Lagrangian", SYMBOLIC, partial(_check_coefficients, h, f)),
        (
            f"the lemma solver agrees with {DIGIT_COUNT} digits",
            NUMERICAL,
            partial(measure_cases, accuracy.measure_lemma_solver),
        ),
        (
            "the exact solver is optimal, and the lemmas are to first order",
            NUMERICAL,
            partial(measure_cases, accuracy.measure_exact_solver, _measure_first_order_error),
        ),
    ):
        yield Obligation(_make_check("steps", h, f, statement, method), test)


def list_claim_checks(h: CurveModel, f: CurveModel, texts: Mapping[str, str]) -> Iterator[Obligation]:
    """Yield the check of each claimed coefficient. An invalid claim raises `ParameterError`."""
    h, f = rename_parameters(h, f)
    symbols = claims.COEFFICIENT_SYMBOLS | {symbol.name: value for symbol, value in {**h.values, **f.values}.items()}

    def check_coefficient(name: str, claim: Expr) -> dict[str, Any]:
        return _describe_verdict(claims.check_claim(name, claim, h, f))

    for name, text in texts.items():
        if name not in COEFFICIENT_NAMES:
            raise make_unknown_name_error("coefficient in `claim`", name, COEFFICIENT_NAMES)
        if not isinstance(text, str):
            raise ParameterError(f"`claim` for {name} must be a formula as a str, got {type(text).__name__}")
        check = _make_check("claims", h, f, f"{name} = {' '.join(text.split())}", SYMBOLIC)
        yield Obligation(check, partial(check_coefficient, name, claims.parse_claim(text, symbols)))
