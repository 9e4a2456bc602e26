"""Reference implementation of one KL simplex step: the derived formulas in 50-digit arithmetic, on dense matrices."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import mpmath
import numpy as np
import sympy

from klplug.kernels.interface import FLOORED, GATE_CLOSED, IDLE, NOT_FINITE, UNMET, UPDATED
from klplug_derivations.symbolic import matrix_updates, scalar_lemmas
from klplug_derivations.symbolic.curve_models import CurveModel, get_builtin_model
from klplug_derivations.symbolic.evaluation import MpFloat, evaluate_formula, use_high_precision
from klplug_derivations.symbolic.symbols import alpha, f1, h0, h1, h2, lam, lam1, phi, q, root_u, spread, v, y, z

MARGIN_TOLERANCE = 1e-12
"""The lemma solver treats a smaller |z| as 0."""
MIN_SLOPE = 1e-100
"""The gate is closed at a smaller |h′·f′|."""
OUTCOME_NAMES = {
    IDLE: "no update",
    UPDATED: "updated",
    GATE_CLOSED: "gate closed",
    FLOORED: "floored",
    UNMET: "unmet",
    NOT_FINITE: "not finite",
}
_CONSTANT_TOLERANCE = 1e-12

type MpArray = Any
"""A NumPy object array of `mpmath.mpf`."""

convert_to_mpf: Callable[[Any], MpArray] = np.frompyfunc(mpmath.mpf, 1, 1)


class StepProblem(NamedTuple):
    """The `KLSimplex` parameters that define the optimization problem of one step."""

    constraint: CurveModel
    link: CurveModel
    direction: int
    epsilon: float
    phi: float


def make_builtin_problem(constraint: str, link: str, direction: int, epsilon: float, phi: float) -> StepProblem:
    """Return the problem for the names of a built-in constraint and link."""
    return StepProblem(get_builtin_model(constraint), get_builtin_model(link), direction, epsilon, phi)


class UpdateOptions(NamedTuple):
    """The `KLSimplex` parameters that control how a step is applied. The defaults apply only the lemmas."""

    covariance: str = "full"
    projection: str = "none"
    transform: str = "none"
    shrinkage: float = 0.0


class StepSolution(NamedTuple):
    """The outcome code and the scalars of one step."""

    outcome: int
    tau: MpFloat = 0
    gain: MpFloat = 0
    beta: MpFloat = 0
    root_u: MpFloat = 0
    alpha: MpFloat = 0


type Solver = Callable[[StepProblem, MpFloat, MpFloat, MpFloat], StepSolution]


def compute_margin(problem: StepProblem, mean_return: MpFloat) -> MpFloat:
    """Return z = y·f(m) − ε for m = `mean_return`."""
    return problem.direction * problem.link.evaluate(mean_return) - problem.epsilon


def _bind_symbols(problem: StepProblem, variance: MpFloat, centered_variance: MpFloat) -> dict[Any, MpFloat]:
    inputs = {y: problem.direction, phi: problem.phi, v: variance, spread: centered_variance}
    return {symbol: mpmath.mpf(value) for symbol, value in inputs.items()}


@use_high_precision
def solve_closed_form(problem: StepProblem, mean_return: MpFloat, *variances: MpFloat) -> StepSolution:
    """Evaluate the lemmas for m = `mean_return` and `variances`, which are v and C."""
    formulas, values = scalar_lemmas.derive_general_lemmas(), _bind_symbols(problem, *variances)
    margin = compute_margin(problem, mean_return)
    margin = 0 if abs(margin) <= MARGIN_TOLERANCE else margin
    derivatives = {symbol: problem.constraint.evaluate(margin, order) for order, symbol in enumerate((h0, h1, h2))}
    derivatives[f1] = problem.link.evaluate(mean_return, 1)
    values |= derivatives
    if not all(map(mpmath.isfinite, (margin, *derivatives.values()))):
        return StepSolution(UNMET if mean_return <= 0 else NOT_FINITE)
    if values[h0] >= problem.phi * mpmath.sqrt(values[v]):
        return StepSolution(IDLE)
    if abs(values[h1] * values[f1]) < MIN_SLOPE:
        return StepSolution(GATE_CLOSED)
    definitions = {
        lam: formulas.lam,
        lam1: formulas.lam1,
        alpha: scalar_lemmas.derive_multiplier(),
        root_u: formulas.root_u,
    }
    for symbol, formula in definitions.items():
        values[symbol] = evaluate_formula(formula, values)
    is_floored = evaluate_formula(sympy.denom(formulas.tau), values) <= 0
    tau = 0 if is_floored else evaluate_formula(formulas.tau, values)
    gain, beta = evaluate_formula(formulas.gain, values), evaluate_formula(formulas.beta, values)
    return StepSolution(FLOORED if is_floored else UPDATED, tau, gain, beta, values[root_u], values[alpha])


@use_high_precision
def solve_variance_constraint(problem: StepProblem, mean_return: MpFloat, *variances: MpFloat) -> StepSolution:
    """Evaluate the step of CWMR-Var for m = `mean_return` and `variances`, which are v and C."""
    values = _bind_symbols(problem, *variances) | {z: compute_margin(problem, mean_return)}
    if values[z] >= values[phi] * values[v]:
        return StepSolution(IDLE)
    gain, multiplier = scalar_lemmas.derive_variance_step()
    values[alpha] = evaluate_formula(multiplier, values)
    return complete_solution(problem, values[v], UPDATED, values[y] * values[alpha], evaluate_formula(gain, values))


@use_high_precision
def compute_deviation(*arguments: MpFloat) -> MpFloat:
    """Return √u for `arguments`, which are α, v and φ."""
    values = dict(zip((alpha, v, phi), convert_to_mpf(arguments), strict=True))
    return evaluate_formula(scalar_lemmas.derive_deviation(), values)


@use_high_precision
def complete_solution(problem: StepProblem, variance: float, outcome: int, tau: float, gain: float) -> StepSolution:
    """Add to a solver's τ and q the β, √u and α that Lemmas 1 and 2 imply."""
    if not gain > 0:
        return StepSolution(outcome, tau, gain)
    values = {q: mpmath.mpf(gain), v: mpmath.mpf(variance)}
    beta, u = (evaluate_formula(formula, values) for formula in matrix_updates.derive_covariance_update())
    return StepSolution(outcome, tau, gain, beta, mpmath.sqrt(u), gain * mpmath.sqrt(u) / problem.phi)


@use_high_precision
def project_onto_simplex(point: MpArray) -> MpArray:
    """Return the nearest point of the simplex in the Euclidean metric."""
    prefix_sums = np.cumsum(sorted(point, reverse=True))
    threshold = max((prefix_sum - 1) / count for count, prefix_sum in enumerate(prefix_sums, 1))
    return np.maximum(point - threshold, 0)


def _project_in_metric(point: MpArray, covariance: MpArray) -> MpArray:
    """Return the nearest point of the simplex in the metric Σ⁻¹, by trying each set of zero weights."""
    n = len(point)
    for zero_indices in (indices for count in range(n) for indices in combinations(range(n), count)):
        normals = convert_to_mpf(np.vstack([np.eye(n)[list(zero_indices)], np.ones(n)]))
        gaps = np.append(np.zeros(len(zero_indices)), 1) - normals @ point
        solution = mpmath.lu_solve((normals @ covariance @ normals.T).tolist(), gaps.tolist())
        multipliers = np.array(list(solution))
        weights = point + covariance @ (normals.T @ multipliers)
        if min(*weights, *multipliers[:-1]) > -1e-100:  # the Karush-Kuhn-Tucker conditions
            return weights
    raise ArithmeticError("no set of zero weights satisfies the optimality conditions")


def _transform_covariance(covariance: MpArray, options: UpdateOptions) -> MpArray:
    n, shrinkage = len(covariance), mpmath.mpf(options.shrinkage)
    if options.transform == "correlation":
        scales = np.array([1 / (n * mpmath.sqrt(variance)) for variance in covariance.diagonal()])
        covariance = covariance * np.outer(scales, scales)
    normalizer = n * covariance.trace() if options.transform == "trace" else 1
    covariance = covariance * ((1 - shrinkage) / normalizer)
    covariance[np.diag_indices(n)] += shrinkage / n**2
    return covariance


@use_high_precision
def update_belief(
    problem: StepProblem,
    options: UpdateOptions,
    mean: MpArray,
    covariance: MpArray,
    x: MpArray,
    solve: Solver = solve_closed_form,
) -> tuple[MpArray, MpArray]:
    """Return the mean and the covariance after one period with the price relatives `x`."""
    if max(x) - min(x) <= _CONSTANT_TOLERANCE * max(x):
        return mean, covariance
    product = np.array([mpmath.fdot(row, x) for row in covariance])
    row_sums = np.array([mpmath.fsum(row) for row in covariance])
    direction = product - row_sums * (product.sum() / row_sums.sum())
    solution = solve(problem, mean @ x, x @ product, x @ direction)
    if solution.outcome not in (UPDATED, FLOORED):
        return mean, covariance
    mean = mean + direction * solution.tau
    if options.projection != "none":
        mean = project_onto_simplex(mean) if options.projection == "euclidean" else _project_in_metric(mean, covariance)
    if options.covariance == "diagonal":
        covariance = np.diag(1 / (1 / covariance.diagonal() + x * x * solution.gain))
    else:
        covariance = covariance - np.outer(product * solution.beta, product)
    return mean, _transform_covariance(covariance, options)
