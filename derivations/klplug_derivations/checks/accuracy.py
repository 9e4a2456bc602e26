"""Relative errors of the compiled kernels against the 50-digit reference implementation."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from klplug.errors import NumericalError
from klplug_builtin.kl.strategies import CWMR
from klplug_derivations.checks import cases, kernel_probes, reference, reference_optimum
from klplug_derivations.checks.cases import EngineCase, SolverCase
from klplug_derivations.checks.lemmas import COVARIANCE, DEVIATION, MEAN, MULTIPLIER, PRECISION
from klplug_derivations.checks.reference import OUTCOME_NAMES, StepSolution
from klplug_derivations.symbolic.evaluation import use_high_precision
from klplug_derivations.symbolic.symbols import ProofError

TOLERANCE = 1e-9
_SOLUTION_QUANTITIES = MEAN, PRECISION, COVARIANCE, DEVIATION, MULTIPLIER  # the order of the fields of StepSolution
_CACHE_SIZE = 4096

_solve_closed_form = lru_cache(_CACHE_SIZE)(reference.solve_closed_form)
_find_optimum = lru_cache(_CACHE_SIZE)(reference_optimum.find_optimum)


class Measurement(NamedTuple):
    """The error of one quantity in one case."""

    error: float
    """The maximum absolute error, divided by the maximum magnitude of the expected value."""
    quantity: str
    category: str
    label: str
    point: Mapping[str, Any]
    tolerance: float = TOLERANCE


@use_high_precision
def compute_relative_error(actual: Any, expected: Any) -> float:
    """Return the maximum absolute error, divided by the maximum magnitude of `expected`."""
    if not np.isfinite(np.asarray(actual, float)).all():
        return math.inf
    absolute_error = float(np.max(np.abs(reference.convert_to_mpf(actual) - expected)))
    if magnitude := float(np.max(np.abs(expected))):
        return absolute_error / magnitude
    return math.inf if absolute_error else 0.0


def assert_accurate(measurements: Iterable[Measurement]) -> dict[str, float]:
    """Return the largest errors, for the report. Raise `ProofError` if one exceeds its tolerance."""
    if not (measurements := list(measurements)):
        raise ProofError("the curves are undefined, or overflow, at every sample point")
    errors: dict[str, float] = {}
    for item in measurements:
        # A near-degenerate error within a widened tolerance, such as that of an unresolved q, would hide the others.
        if item.category != cases.NEAR_DEGENERATE or item.tolerance < 2 * TOLERANCE:
            errors[f"{item.category}_error"] = max(item.error, errors.get(f"{item.category}_error", 0.0))
    errors["max_error"] = max(
        errors.get(f"{category}_error", 0.0) for category in (cases.ORDINARY, cases.NEAR_DEGENERATE)
    )
    worst = max(measurements, key=lambda measurement: measurement.error / measurement.tolerance)
    if not worst.error <= worst.tolerance:
        problem = (
            f"the relative error {worst.error:.1e} in {worst.quantity} exceeds the tolerance {worst.tolerance:.1e}"
        )
        raise ProofError(f"{problem} ({worst.label})", worst.point, **errors)
    return errors


def _run_solver(case: SolverCase, solver: str) -> StepSolution:
    strategy = kernel_probes.make_strategy(case.problem, solver=solver, covariance="diagonal")
    tau, gain, outcome = kernel_probes.run_solver(strategy, *case.moments)
    return reference.complete_solution(case.problem, case.moments[1], outcome, tau, gain)


def _compare_solutions(case: SolverCase, actual: StepSolution, expected: StepSolution) -> Iterator[Measurement]:
    label, errors = case.label, map(compute_relative_error, actual[1:], expected[1:], strict=True)
    if actual.outcome != expected.outcome:
        label += "; the outcome is {!r}, expected {!r}".format(
            *(OUTCOME_NAMES.get(item.outcome) for item in (actual, expected))
        )
    for quantity, error in zip(_SOLUTION_QUANTITIES, errors, strict=True):
        error = error if actual.outcome == expected.outcome else math.inf
        yield Measurement(error, quantity, case.category, label, case.get_point())


def measure_lemma_solver(case: SolverCase) -> Iterator[Measurement]:
    """Yield the error of each quantity of the lemma solver."""
    expected = _solve_closed_form(case.problem, *case.moments)
    yield from _compare_solutions(case, _run_solver(case, "lemma"), expected)
    inputs = float(expected.alpha), case.moments[1], case.problem.phi
    error = compute_relative_error(kernel_probes.compute_deviation(*inputs), reference.compute_deviation(*inputs))
    yield Measurement(error, DEVIATION, case.category, case.label, case.get_point())


def measure_variance_solver(case: SolverCase) -> Iterator[Measurement]:
    """Yield the error of each quantity of CWMR-Var's solver, for a case of the normal constraint with y = −1."""
    strategy = CWMR(-case.problem.epsilon, case.problem.phi, "var")
    tau, gain, outcome = kernel_probes.run_solver(strategy, *case.moments)
    actual = reference.complete_solution(case.problem, case.moments[1], outcome, tau, gain)
    return _compare_solutions(case, actual, reference.solve_variance_constraint(case.problem, *case.moments))


def measure_exact_solver(case: SolverCase) -> Iterator[Measurement]:
    """Yield the errors of the exact solver's τ, q and β against the global minimum."""
    actual, optimum = _run_solver(case, "exact"), _find_optimum(case.problem, *case.moments)
    if not optimum.is_interior:  # the infimum need not be attained
        return
    if actual.tau and compute_relative_error(actual.tau, optimum.solution.tau) > 1e-3:
        optimum = reference_optimum.improve_optimum(optimum, case.problem, case.moments, actual.tau)
    expected, (_, v, spread) = optimum.solution, case.moments
    step_error = min(compute_relative_error(actual.tau, expected.tau), 1.0)
    gain_resolution = optimum.gain_resolution + optimum.gain_sensitivity * step_error
    resolutions = {MEAN: 0.0, PRECISION: gain_resolution, COVARIANCE: gain_resolution / float(1 + expected.gain * v)}
    for measurement in _compare_solutions(case, actual, expected):
        if measurement.quantity == MEAN and expected.tau == 0 and actual.outcome == expected.outcome:
            yield measurement._replace(error=abs(actual.tau) * math.sqrt(spread))  # in the metric Σ⁻¹
        elif measurement.quantity in resolutions:
            yield measurement._replace(
                tolerance=TOLERANCE + optimum.step_resolution + resolutions[measurement.quantity]
            )


def measure_engine(case: EngineCase) -> Iterator[Measurement]:
    """Yield the errors of the engine's weights and final covariance."""
    quantity = COVARIANCE if case.options.covariance == "full" else PRECISION
    expected_mean, expected_covariance = case.expected_belief
    point = {"strategy": str(case.strategy), "assets": len(expected_covariance), "periods": len(case.relatives)}
    try:
        mean, covariance = kernel_probes.run_engine(case.strategy, case.belief, case.relatives, case.stop_periods)
    except NumericalError:
        mean, covariance = np.full(expected_mean.shape, math.nan), np.full(expected_covariance.shape, math.nan)
    if quantity == COVARIANCE:
        error = compute_relative_error(covariance, expected_covariance)
    else:
        error = max(map(compute_relative_error, covariance.diagonal(), expected_covariance.diagonal(), strict=True))
    yield Measurement(
        max(map(compute_relative_error, mean, expected_mean, strict=True)), MEAN, case.category, case.label, point
    )
    yield Measurement(error, quantity, case.category, case.label, point)
