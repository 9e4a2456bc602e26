"""Numerical checks of a regularizer against the properties of Fenchel duals and Bregman divergences.

The sample points have every coordinate between 0 and 1, and need not sum to 1. Reference derivatives come from finite
differences and reference optima from SciPy's SLSQP, so no kernel is compared with itself.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy.optimize import minimize

from klplug.components.regularizer import Regularizer
from klplug.errors import DataError
from klplug.utils.typing import FloatArray

type _RegularizerCheck = Callable[[Regularizer], None]
type _Objective = Callable[[FloatArray], float]
type _PointCheck = Callable[[Regularizer, FloatArray, FloatArray, FloatArray], None]

REGULARIZER_CHECKS: dict[str, _RegularizerCheck] = {}
"""The checks, by name. Each raises an `AssertionError` that states the violated property and the sample point."""

_ROUNDING_TOLERANCE = 1e-9
_APPROXIMATION_TOLERANCE = 1e-6  # for finite differences and SLSQP
_BOUNDARY_MARGIN = 1e-10  # keeps SLSQP off the boundary, where a steep regularizer is not finite


def _generate_point_triples() -> Iterator[FloatArray]:
    rng = np.random.default_rng(17)
    for asset_count in (2, 3, 7):
        yield rng.uniform(0.05, 0.95, (3, asset_count))


def _register_check(name: str, statement: str) -> Callable[[_PointCheck], _PointCheck]:
    """Return a decorator that adds a function of three sample points to `REGULARIZER_CHECKS`."""

    def register_function(check_points: _PointCheck) -> _PointCheck:
        @wraps(check_points, assigned=("__module__", "__name__"))
        def check_regularizer(regularizer: Regularizer) -> None:
            for u, v, w in _generate_point_triples():
                try:
                    check_points(regularizer, u, v, w)
                except (AssertionError, DataError) as error:
                    location = f"with {len(u)} assets, near {_format_numbers(u)}"
                    raise AssertionError(f"regularizer {regularizer}: {error} ({location})") from None

        check_regularizer.__doc__ = statement  # docs/lemmas.md is generated from it
        REGULARIZER_CHECKS[name] = check_regularizer
        return check_points

    return register_function


def _format_numbers(value: Any) -> str:
    return np.array2string(np.asarray(value), precision=10 if np.ndim(value) == 0 else 6, max_line_width=1000)


def _assert_close(description: str, actual: Any, expected: Any, tolerance: float = _ROUNDING_TOLERANCE) -> None:
    if not np.abs(actual - expected).max() <= tolerance * (1 + np.abs(expected).max()) < np.inf:
        raise AssertionError(
            f"expected {description}, but got {_format_numbers(actual)} and {_format_numbers(expected)}"
        )


def _assert_at_least(description: str, actual: float, expected: float) -> None:
    if not actual >= expected - _ROUNDING_TOLERANCE * (1 + abs(expected)):
        raise AssertionError(
            f"expected {description}, but got {_format_numbers(actual)} and {_format_numbers(expected)}"
        )


def _estimate_gradient(function: _Objective, point: FloatArray) -> FloatArray:
    steps = 1e-5 * np.where(point == 0, 1, np.abs(point))
    return np.array([(function(point + step) - function(point - step)) / (2 * step.sum()) for step in np.diag(steps)])


def _estimate_divergence(function: _Objective, point: FloatArray, origin: FloatArray) -> float:
    return function(point) - function(origin) - float(_estimate_gradient(function, origin) @ (point - origin))


def _minimize_objective(
    objective: _Objective, gradient: Callable[[FloatArray], FloatArray], start: FloatArray, *, on_simplex: bool
) -> float:
    """Return the minimum value that SLSQP finds in the unit cube, or on the simplex."""
    sum_constraint = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    scale = 1 + np.abs(gradient(start)).max()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Values in x were outside bounds")
        minimizer = minimize(
            lambda w: objective(w) / scale,
            start / start.sum() if on_simplex else start,
            jac=lambda w: gradient(w) / scale,
            method="SLSQP",
            bounds=[(_BOUNDARY_MARGIN, 1 - _BOUNDARY_MARGIN)] * len(start),
            constraints=[sum_constraint] if on_simplex else [],
            options={"ftol": 1e-15, "maxiter": 300},
        ).x
    return objective(minimizer / minimizer.sum() if on_simplex else minimizer)


def _minimize_cost(regularizer: Regularizer, theta: FloatArray, start: FloatArray, *, on_simplex: bool) -> float:
    return _minimize_objective(
        partial(_compute_cost, regularizer, theta),
        lambda w: regularizer.gradient(w) - theta,
        start,
        on_simplex=on_simplex,
    )


def _compute_cost(regularizer: Regularizer, theta: FloatArray, w: FloatArray) -> float:
    return regularizer.value(w) - float(theta @ w)


def _assert_optimal_portfolio(
    label: str, regularizer: Regularizer, theta: FloatArray, portfolio: FloatArray, start: FloatArray
) -> None:
    _assert_close(f"{label} to sum to 1", portfolio.sum(), 1.0)
    _assert_at_least(f"{label} to have no weight below 0", portfolio.min(), 0.0)
    min_cost = _minimize_cost(regularizer, theta, start, on_simplex=True)
    _assert_at_least(
        f"SLSQP to find no lower cost than {label}", min_cost, _compute_cost(regularizer, theta, portfolio)
    )


@_register_check("gradients", "∇R and ∇R* are the derivatives of R and R*.")
def _check_gradients(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    theta = regularizer.gradient(u)
    _assert_close(
        "gradient = the derivative of value", theta, _estimate_gradient(regularizer.value, u), _APPROXIMATION_TOLERANCE
    )
    # The finite difference of R* is inaccurate for a coordinate of θ near 0, so each is weighted by θ.
    actual, expected = theta * regularizer.dual_gradient(theta), theta * _estimate_gradient(regularizer.dual, theta)
    _assert_close("θ·dual_gradient = θ·(the derivative of dual)", actual, expected, _APPROXIMATION_TOLERANCE)


@_register_check("dual pair", "R*(θ) = sup ⟨w, θ⟩ − R(w), and R(w) = sup ⟨w, θ⟩ − R*(θ).")
def _check_dual_pair(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    theta = regularizer.gradient(u)
    _assert_close(
        "R*(θ) = sup ⟨w, θ⟩ − R(w)",
        regularizer.dual(theta),
        -_minimize_cost(regularizer, theta, v, on_simplex=False),
        _APPROXIMATION_TOLERANCE,
    )
    # The dual's domain is convex, so it contains every convex combination of gradients.
    vertices = np.array([regularizer.gradient(point) for point in (u, v, w)])
    min_value = _minimize_objective(
        lambda coefficients: regularizer.dual(coefficients @ vertices) - float(coefficients @ vertices @ u),
        lambda coefficients: vertices @ (regularizer.dual_gradient(coefficients @ vertices) - u),
        np.ones(3) / 3,
        on_simplex=True,
    )
    _assert_close("R(w) = sup ⟨w, θ⟩ − R*(θ)", regularizer.value(u), -min_value, _APPROXIMATION_TOLERANCE)


@_register_check("Fenchel-Young", "R(w) + R*(θ) ≥ ⟨w, θ⟩, with equality at θ = ∇R(w).")
def _check_fenchel_young(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    theta = regularizer.gradient(u)
    _assert_close("R(w) + R*(θ) = ⟨w, θ⟩ at θ = ∇R(w)", regularizer.value(u) + regularizer.dual(theta), u @ theta)
    for point in (v, w):
        _assert_at_least(
            "R(w) + R*(θ) ≥ ⟨w, θ⟩", regularizer.value(point) + regularizer.dual(theta), float(point @ theta)
        )


@_register_check("inverse gradient maps", "∇R*(∇R(w)) = w, and ∇R(∇R*(θ)) = θ.")
def _check_inverse_gradients(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    theta = (regularizer.gradient(v) + regularizer.gradient(w)) / 2
    _assert_close("∇R*(∇R(w)) = w", regularizer.dual_gradient(regularizer.gradient(u)), u)
    _assert_close("∇R(∇R*(θ)) = θ", regularizer.gradient(regularizer.dual_gradient(theta)), theta)


@_register_check("divergence 1: not negative", "D(u, v) ≥ 0.")
def _check_divergence_nonnegative(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    _assert_close("D(u, u) = 0", regularizer.divergence(u, u), 0.0)
    for point, origin in ((u, v), (v, u), (u, w), (w, v)):
        if not (divergence := regularizer.divergence(point, origin)) > 0:
            raise AssertionError(f"expected D > 0 between two points, but got {divergence}: R is not strictly convex")


@_register_check("divergence 2: additive", "The divergence of R + S is the sum of their divergences.")
def _check_divergence_additive(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    sum_divergence = _estimate_divergence(lambda point: regularizer.value(point) + float(point @ point) / 2, u, v)
    _assert_close(
        "the divergences of R and ½‖w‖² to add",
        sum_divergence,
        regularizer.divergence(u, v) + (u - v) @ (u - v) / 2,
        _APPROXIMATION_TOLERANCE,
    )


@_register_check("divergence 3: three points", "D(u, v) + D(v, w) = D(u, w) + ⟨u − v, ∇R(w) − ∇R(v)⟩.")
def _check_three_point_identity(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    cross_term = (u - v) @ (_estimate_gradient(regularizer.value, w) - _estimate_gradient(regularizer.value, v))
    divergence_sum = regularizer.divergence(u, v) + regularizer.divergence(v, w)
    _assert_close(
        "D(u, v) + D(v, w) = D(u, w) + ⟨u − v, ∇R(w) − ∇R(v)⟩",
        divergence_sum,
        regularizer.divergence(u, w) + cross_term,
        _APPROXIMATION_TOLERANCE,
    )


@_register_check("divergence 4: projection", "The projection onto the simplex exists, and is the same from any start.")
def _check_projection(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    projected = regularizer.project(u)
    for start in (v, w):
        _assert_optimal_portfolio("the projection", regularizer, regularizer.gradient(u), projected, start)
    _assert_close("a portfolio to be its own projection", regularizer.project(v / v.sum()), v / v.sum())


@_register_check(
    "divergence 5: Pythagoras", "D(p, u) ≥ D(p, u′) + D(u′, u) for a portfolio p, where u′ is the projection of u."
)
def _check_pythagorean_inequality(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    projected = regularizer.project(u)
    for portfolio in (v / v.sum(), w / w.sum()):
        divergence_sum = regularizer.divergence(portfolio, projected) + regularizer.divergence(projected, u)
        _assert_at_least("D(p, u) ≥ D(p, u′) + D(u′, u)", regularizer.divergence(portfolio, u), divergence_sum)


@_register_check("divergence 6: duality", "D(u, v) is the divergence of R* from ∇R(u) to ∇R(v).")
def _check_divergence_duality(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    point, origin = regularizer.gradient(v), regularizer.gradient(u)
    dual_divergence = (
        regularizer.dual(point) - regularizer.dual(origin) - regularizer.dual_gradient(origin) @ (point - origin)
    )
    _assert_close("D(u, v) = D*(∇R(v), ∇R(u))", regularizer.divergence(u, v), dual_divergence)


@_register_check("divergence 7: gradient", "The gradient of D(u, v) in u is ∇R(u) − ∇R(v).")
def _check_divergence_gradient(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    estimated_gradient = _estimate_gradient(lambda point: regularizer.divergence(point, v), u)
    _assert_close(
        "∇D(u, v) = ∇R(u) − ∇R(v)",
        estimated_gradient,
        regularizer.gradient(u) - regularizer.gradient(v),
        _APPROXIMATION_TOLERANCE,
    )


@_register_check("divergence 8: linear terms", "Adding a linear function to R leaves D as it is.")
def _check_linear_invariance(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    shifted_divergence = _estimate_divergence(lambda point: regularizer.value(point) + float(point @ w) + 1, u, v)
    _assert_close(
        "a linear term to leave D unchanged", shifted_divergence, regularizer.divergence(u, v), _APPROXIMATION_TOLERANCE
    )


@_register_check("Lemma 17.1", "The minimizer over the simplex is the projection of the free minimizer.")
def _check_constrained_minimum(regularizer: Regularizer, u: FloatArray, v: FloatArray, w: FloatArray) -> None:
    theta = regularizer.gradient(u)
    _assert_close(
        "mirror(θ) = the projection of ∇R*(θ)",
        regularizer.mirror(theta),
        regularizer.project(regularizer.dual_gradient(theta)),
    )
    # Cumulative losses can also have no unconstrained minimizer, or have an optimum with zero weights.
    for dual_point in (theta, 0 * v, v, 5 * (w - v), 30 * w):
        _assert_optimal_portfolio("mirror(θ)", regularizer, dual_point, regularizer.mirror(dual_point), w)
