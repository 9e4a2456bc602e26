"""The numerical statements about the built-in kernels that no single lemma covers."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from klplug.components.fusion import fuse
from klplug.errors import NumericalError
from klplug.utils.typing import FloatArray
from klplug_builtin.kl.exact_solver import REGION_START
from klplug_builtin.kl.strategies import KLSimplex
from klplug_derivations.checks import accuracy, cases, kernel_probes, probe_curves, reference
from klplug_derivations.checks.accuracy import Measurement
from klplug_derivations.checks.certificate import NUMERICAL, SCALAR, Check, Obligation, compute_source_digest
from klplug_derivations.checks.lemmas import VARIANTS
from klplug_derivations.symbolic import claims, printers
from klplug_derivations.symbolic.derivation import derive_lemmas
from klplug_derivations.symbolic.evaluation import evaluate_formula, use_high_precision
from klplug_derivations.symbolic.lemma_formatting import format_derivation
from klplug_derivations.symbolic.symbols import COEFFICIENTS, ProofError, m, phi, q, spread, tau, v, y, z

_REGION_GRID = np.linspace(0.1, 4, 4000)
_FUSION_SHAPES = (3, 3), (6, 5), (2, 9), (1, 4), (1, 2)
_PRINTED_SYMBOLS = claims.LEMMA_SYMBOLS | {symbol.name: symbol for symbol in (*COEFFICIENTS, q, tau)}
_PRINTED_QUANTITIES = "a", "b", "c", "α", "√u", "q", "τ"  # each depends only on earlier ones


def format_dimension(asset_counts: Iterable[int]) -> str:
    """Return the dimension of a check that ran with `asset_counts`."""
    return f"N = {', '.join(map(str, sorted(set(asset_counts))))}"


def _measure_cases(measure: Callable[[Any], Iterable[Measurement]], list_cases: Callable[[], Iterable[Any]]) -> Any:
    return accuracy.assert_accurate(measurement for case in list_cases() for measurement in measure(case))


@use_high_precision
def _measure_fusions(shape: tuple[int, int]) -> Iterator[Measurement]:
    rng = np.random.default_rng(shape)
    portfolios, wealth = rng.dirichlet(np.full(shape[1], 3.0), shape[0]), rng.uniform(0.5, 2, shape[0]) * 1e300
    if shape[1] <= 3:
        portfolios[:2] = np.eye(*shape)[:2]  # at a vertex, a weight of 0 ties with the threshold
    exact_portfolios, exact_wealth = map(reference.convert_to_mpf, (portfolios, wealth))
    expected = {
        "fed": reference.project_onto_simplex(exact_portfolios.ravel()).reshape(shape).sum(axis=0),
        "mean": exact_portfolios.sum(axis=0) / shape[0],
        "wealth": exact_wealth @ exact_portfolios / exact_wealth.sum(),
    }
    for name, weights in expected.items():
        error = accuracy.compute_relative_error(fuse(portfolios, name, wealth), weights)
        yield Measurement(error, "the weights", cases.ORDINARY, name, {"portfolios": portfolios.tolist()})


def _check_indefinite_covariance() -> None:
    """Raise `ProofError` unless the engine stops, and reports the cause, at each kind of degenerate Σ."""
    relatives, mean = np.array([[1.1, 1.0, 0.9]]), np.full(3, 1 / 3)
    inputs = [(KLSimplex(covariance="diagonal"), np.eye(3) * 1e-300)]
    # The faults are C < 0 with and without an update, v < C, a negative new variance, and a failed factorization.
    for pair, entry, options in (
        ((0, 2), 0.3, {}),
        ((0, 2), 0.3, {"epsilon": -9.0}),
        ((0, 1), -0.3, {}),
        ((0, 1), 0.3, {}),
        ((0, 1), 0.12, {"projection": "bregman", "epsilon": -2.5}),
    ):
        matrix = np.eye(3) / 9
        matrix[pair] = matrix[pair[::-1]] = entry
        inputs.append((KLSimplex().with_parameters(**options), matrix))
    for strategy, matrix in inputs:
        try:
            kernel_probes.run_engine(strategy, (mean, matrix), relatives, [1])
            result = "the engine accepted it"
        except NumericalError as error:
            result = str(error)
        if "positive definite" not in result:
            raise ProofError(result, {"strategy": str(strategy), "covariance": matrix.tolist()})


@cache
def _compute_log_curvatures(problem: reference.StepProblem) -> tuple[FloatArray, FloatArray]:
    """Return a grid of t = y·m, and the second differences of ln h(y·f(m) − ε), which are large at a convex kink."""
    h, f, y, epsilon, _ = problem
    positions = np.sort(y * _REGION_GRID)
    with np.errstate(all="ignore"):
        values = np.log(h.curve.evaluate(y * f.curve.evaluate(y * positions) - epsilon))
        return positions, np.diff(values, 2) / (positions[1] - positions[0]) ** 2


def _check_convex_regions() -> None:
    """Raise `ProofError` unless C·(ln H)″ ≤ 1 in each region in which the exact solver skips its global search."""
    probe_cases = (case for shape in probe_curves.CONSTRAINT_SHAPES for case in cases.list_probe_cases(shape))
    builtin_cases = (case for variant in VARIANTS for case in cases.list_variant_cases(variant)[:2])
    for problem in dict.fromkeys(case.problem._replace(phi=1.0) for case in (*probe_cases, *builtin_cases)):
        start, end, max_spread = (
            kernel_probes.make_strategy(problem, solver="exact").recipe(2).parameters[REGION_START:]
        )
        positions, curvatures = _compute_log_curvatures(problem)
        is_violated = (positions[:-2] >= start) & (positions[2:] <= end) & (curvatures > 1 / max_spread + 1e-6)
        if is_violated.any():
            index = is_violated.argmax()
            point = {"m": abs(float(positions[index + 1])), "y": problem.direction, "epsilon": problem.epsilon}
            curves = f"{problem.constraint.name} with {problem.link.name}"
            raise ProofError(f"(ln H)″ is {curvatures[index]:.6g} for {curves}, and C can be {max_spread:.6g}", point)


@use_high_precision
def _measure_printed_lemmas(case: cases.SolverCase, text: str) -> Iterator[Measurement]:
    """Parse the text that `derive` prints, evaluate it, and compare it with the compiled solver."""
    problem, point = case.problem, case.get_point()
    inputs = *case.moments, problem.direction, problem.phi, reference.compute_margin(problem, case.moments[0])
    values = dict(zip((m, v, spread, y, phi, z), reference.convert_to_mpf(inputs), strict=True))
    for name in _PRINTED_QUANTITIES:
        (formula,) = re.findall(rf"  {name} = (.+?)(?:,  |$)", text, re.MULTILINE)
        symbol, value = (
            claims.parse_claim(printers.convert_to_source(side), _PRINTED_SYMBOLS) for side in (name, formula)
        )
        values[symbol] = evaluate_formula(value, values)
    actual = kernel_probes.run_solver(kernel_probes.make_strategy(problem), *case.moments)
    for symbol, value in zip((tau, q), actual, strict=False):
        yield Measurement(
            accuracy.compute_relative_error(value, values[symbol]), str(symbol), case.category, case.label, point
        )


def _check_printed_lemmas() -> dict[str, float]:
    variant = "hinge2", "log"  # no term of the general lemmas vanishes for it
    text = format_derivation(derive_lemmas(*variant), latex=False)
    return accuracy.assert_accurate(
        measurement
        for case in cases.list_variant_cases(variant)[8:10]
        for measurement in _measure_printed_lemmas(case, text)
    )


def list_kernel_checks() -> Iterator[Obligation]:
    """Yield the checks of the engine's update, of the solvers on non-smooth curves, of the fusions and of `derive`."""
    digest = compute_source_digest()

    def make_obligation(component: str, statement: str, dimension: str, test: Callable[[], Any]) -> Obligation:
        return Obligation(
            Check("kernels", component, statement, ("float64 inputs",), NUMERICAL, dimension, digest), test
        )

    for statement, engine_cases in cases.list_update_cases().items():
        dimension = format_dimension(case.relatives.shape[1] for case in engine_cases)
        yield make_obligation(
            "the engine", statement, dimension, partial(_measure_cases, accuracy.measure_engine, engine_cases.copy)
        )
    yield make_obligation("the engine", "a degenerate Σ stops the run", "N = 3", _check_indefinite_covariance)
    for shape in probe_curves.CONSTRAINT_SHAPES:
        test = partial(_measure_cases, accuracy.measure_exact_solver, partial(cases.list_probe_cases, shape))
        yield make_obligation("the exact solver", f"it returns the global minimum for {shape}", SCALAR, test)
    yield make_obligation(
        "the exact solver", "it skips the search only in a convex region", SCALAR, _check_convex_regions
    )
    for shape in ("an inflection", "a restricted domain"):
        test = partial(_measure_cases, accuracy.measure_lemma_solver, partial(cases.list_probe_cases, shape))
        yield make_obligation("the lemma solver", f"it evaluates the lemmas for {shape}", SCALAR, test)
    variance_cases = [case for case in cases.list_variant_cases(("normal", "linear")) if case.problem.direction < 0]
    test = partial(_measure_cases, accuracy.measure_variance_solver, variance_cases.copy)
    yield make_obligation("the variance solver", "it is accurate on near-degenerate inputs", SCALAR, test)
    dimension = format_dimension(n for _, n in _FUSION_SHAPES)
    test = partial(_measure_cases, _measure_fusions, lambda: _FUSION_SHAPES)
    yield make_obligation("the fusions", "fed, mean and wealth equal their definitions", dimension, test)
    yield make_obligation("klplug derive", "the printed formulas give the solver's step", SCALAR, _check_printed_lemmas)
