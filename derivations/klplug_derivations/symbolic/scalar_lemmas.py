"""Derivation of the five lemmas for any constraint h and link f.

The matrix steps leave two scalar equations: stationarity, τ = α·H′(m′), and the binding constraint, H(m′) = φ√u, where
H(m′) = h(y·f(m′) − ε). The lemmas solve the first with f expanded to first order and h to second order, and the second
to first order in α.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import sympy

from klplug.formulas.functions import differentiate_expression
from klplug_derivations.symbolic import matrix_updates
from klplug_derivations.symbolic.symbols import (
    COEFFICIENTS,
    Expr,
    alpha,
    assert_claim,
    f1,
    f2,
    f3,
    find_radical,
    h0,
    h1,
    h2,
    h3,
    is_zero,
    lam,
    lam1,
    m,
    phi,
    q,
    reduce_direction_powers,
    root_u,
    spread,
    tau,
    v,
    y,
    z,
)

_DELTA_M = sympy.Symbol("delta_m", real=True)


class LemmaFormulas(NamedTuple):
    """The formulas of one variant's five lemmas."""

    gain: Expr
    """q in Σ′⁻¹ = Σ⁻¹ + q·xxᵀ."""
    beta: Expr
    """β in Σ′ = Σ − β·ΣxxᵀΣ."""
    root_u: Expr
    tau: Expr
    """τ in μ′ = μ + τ·Σ(x − x̄1)."""
    lam: Expr
    lam1: Expr
    a: Expr
    b: Expr
    c: Expr


class DroppedTerms(NamedTuple):
    """The leading term that the lemmas omit from each of the two equations; 0 if the lemma is exact."""

    mean: Expr
    multiplier: Expr


def _compose_constraint(h: Callable[[Expr], Expr], f: Callable[[Expr], Expr]) -> Expr:
    """Return H as a function of m′ − m. `h` and `f` take offsets from z and from m."""
    return h(y * (f(_DELTA_M) - f(sympy.S.Zero)))


def _make_taylor_polynomial(*derivatives: Expr) -> Callable[[Expr], Expr]:
    return lambda offset: sum(value * offset**order / sympy.factorial(order) for order, value in enumerate(derivatives))


def _evaluate_equations(constraint: Expr, step: Expr) -> tuple[Expr, Expr]:
    """Return the stationarity residual and the value of `constraint` for τ = `step`."""
    step_per_slope, new_return = matrix_updates.derive_mean_update()
    substitutions = {_DELTA_M: (new_return - m).subs(tau, step)}
    return step_per_slope * constraint.diff(_DELTA_M).subs(substitutions) - step, constraint.subs(substitutions)


def _compute_series_coefficient(expression: Expr, order: int) -> Expr:
    """Return the coefficient of α^`order` in the Taylor series of `expression` at α = 0."""
    coefficient = expression.diff(alpha, order).subs(alpha, 0) / sympy.factorial(order)
    return sympy.factor(reduce_direction_powers(sympy.expand(coefficient)))


def _normalize_denominator(fraction: Expr) -> Expr:
    """Rescale `fraction` so that its denominator is 1 at α = 0."""
    numerator, denominator = sympy.fraction(sympy.together(fraction))
    constant_term = denominator.subs(alpha, 0)
    return numerator / constant_term / sympy.expand(denominator / constant_term)


@cache
def derive_deviation() -> Expr:
    """Return √u, the positive root of the quadratic that the covariance update implies."""
    gain = matrix_updates.derive_stationarity().gain
    equation = matrix_updates.derive_covariance_update()[1].subs(q, gain) - root_u**2
    factors = sympy.factor_list(sympy.numer(sympy.together(equation)))[1]
    (quadratic,) = (sympy.Poly(factor, root_u).monic() for factor, _ in factors if sympy.degree(factor, root_u) == 2)
    _, b, c = quadratic.all_coeffs()
    assert_claim(c.is_negative, "exactly one root for √u is positive")
    return (-b + sympy.sqrt(b**2 - 4 * c)) / 2


@cache
def derive_general_lemmas() -> LemmaFormulas:
    """Return the lemmas in terms of h, f and their derivatives."""
    gain, deviation = matrix_updates.derive_stationarity().gain, derive_deviation()
    constraint = _compose_constraint(_make_taylor_polynomial(h0, h1, h2), _make_taylor_polynomial(0, f1))
    (step,) = sympy.solve(reduce_direction_powers(sympy.expand(_evaluate_equations(constraint, tau)[0])), tau)
    constraint_value = _evaluate_equations(constraint, step)[1]
    intercept, slope = (_compute_series_coefficient(constraint_value, order) for order in (0, 1))

    # Substitute φ√u = λ + λ′α into Lemma 3, isolate the radical and square it.
    radical, unknown = find_radical(deviation), sympy.Dummy()
    (isolated,) = sympy.solve(phi * deviation.subs(radical, unknown) - lam - lam1 * alpha, unknown)
    quadratic = sympy.Poly(sympy.expand((isolated**2 - radical**2) * phi**2 / 4), alpha)
    a, b, c = map(sympy.factor, quadratic.all_coeffs())

    beta = sympy.cancel(matrix_updates.derive_covariance_update()[0].subs(q, gain))
    return LemmaFormulas(gain, beta, deviation, _normalize_denominator(step), intercept, slope, a, b, c)


@cache
def derive_root() -> Expr:
    """Return α in terms of a, b and c: the plus root, which alone solves the equation before squaring."""
    *_, a, b, c = derive_general_lemmas()
    zero_crossing = -lam / lam1  # the α above which λ + λ′α, the approximation of φ√u, is positive
    value_at_crossing = sympy.expand(a * zero_crossing**2 + b * zero_crossing + c)
    assert_claim(
        a.is_positive and value_at_crossing.is_negative,
        "λ + λ′α is positive at the plus root and negative at the minus root",
    )
    a, b, c = COEFFICIENTS
    return (-b + sympy.sqrt(b**2 - 4 * a * c)) / (2 * a)


@cache
def derive_multiplier() -> Expr:
    """Return α in terms of λ and λ′."""
    return derive_root().xreplace(dict(zip(COEFFICIENTS, derive_general_lemmas()[-3:], strict=True)))


def compute_derivatives(h: Expr | None, f: Expr, max_order: int = 3) -> dict[Expr, Expr]:
    """Map the symbols h0 to h3 and f1 to f3 to the derivatives of `h` in z and of `f` in m, up to `max_order`."""
    derivatives = {} if h is None else {h0: h}
    for curve, variable, symbols in ((h, z, (h1, h2, h3)), (f, m, (f1, f2, f3))):
        for symbol in () if curve is None else symbols[:max_order]:
            derivatives[symbol] = curve = differentiate_expression(curve, variable)
    return derivatives


def specialize_lemmas(derivatives: dict[Expr, Expr]) -> LemmaFormulas:
    """Substitute `derivatives` into the general lemmas."""
    return LemmaFormulas(*(formula.xreplace(derivatives) for formula in derive_general_lemmas()))


def _compute_residuals(constraint: Expr, formulas: LemmaFormulas) -> tuple[Expr, Expr]:
    stationarity_residual, constraint_value = _evaluate_equations(constraint, formulas.tau)
    return stationarity_residual, constraint_value - formulas.lam - formulas.lam1 * alpha


@cache
def _derive_remainder_terms() -> list[list[Expr]]:
    """Return the terms in α² and α³ of each equation's residual."""
    constraint = _compose_constraint(_make_taylor_polynomial(h0, h1, h2, h3), _make_taylor_polynomial(0, f1, f2, f3))
    residuals = _compute_residuals(constraint, derive_general_lemmas())
    assert_claim(
        all(_compute_series_coefficient(residual, order) == 0 for residual in residuals for order in (0, 1)),
        "the lemmas are correct to first order in α",
    )
    return [[_compute_series_coefficient(residual, order) * alpha**order for order in (2, 3)] for residual in residuals]


def find_dropped_terms(derivatives: dict[Expr, Expr]) -> DroppedTerms:
    """Return the first nonzero term of each residual.

    If the terms in α² and α³ vanish at every z and m, so do all higher terms.
    """
    remainders = ([term.xreplace(derivatives) for term in terms] for terms in _derive_remainder_terms())
    return DroppedTerms(*(next((term for term in terms if term != 0), sympy.S.Zero) for terms in remainders))


@cache
def prove_dropped_terms(h: Expr, f: Expr) -> DroppedTerms:
    """Return the dropped terms for smooth `h` and `f`, after checking them against the two equations with no series."""
    derivatives = compute_derivatives(h, f)
    formulas, dropped_terms = specialize_lemmas(derivatives), find_dropped_terms(derivatives)
    exact_constraint = _compose_constraint(lambda offset: h.subs(z, z + offset), lambda offset: f.subs(m, m + offset))
    for residual, term in zip(_compute_residuals(exact_constraint, formulas), dropped_terms, strict=True):
        if term == 0:
            assert_claim(is_zero(residual), f"the lemmas for h = {h} and f = {f} solve their equation exactly")
        else:
            series = sum(_compute_series_coefficient(residual, order) * alpha**order for order in range(3))
            assert_claim(is_zero(series - term), f"the lemmas for h = {h} and f = {f} drop the stated term")
    return DroppedTerms(*map(sympy.factor, dropped_terms))


@cache
def derive_variance_step() -> tuple[Expr, Expr]:
    """Return q in terms of α, and α, for the constraint z ≥ φ·u of CWMR-Var."""
    # φ·u has the gradient of the deviation's constraint with 2φ√u in place of φ.
    gain = matrix_updates.derive_stationarity().gain.subs(phi, 2 * phi * root_u)
    slack = z + alpha * spread - phi * matrix_updates.derive_covariance_update()[1].subs(q, gain)
    a, b, c = sympy.Poly(sympy.numer(sympy.together(slack)), alpha).all_coeffs()
    assert_claim(a.is_positive and is_zero(c - z + phi * v), "only the plus root is positive where z < φ·v")
    return gain, derive_root().xreplace(dict(zip(COEFFICIENTS, (a, b, c), strict=True)))
