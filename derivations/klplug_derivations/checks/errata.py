"""Errors in the paper and in the lecture notes, each demonstrated by a computed residual or counterexample."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import sympy
from sympy import Rational, exp, log

from klplug_derivations.checks import invariance, reference, reference_optimum
from klplug_derivations.checks.certificate import NUMERICAL, SCALAR, SYMBOLIC
from klplug_derivations.checks.lemmas import FIRST_ORDER, LEMMAS
from klplug_derivations.symbolic import claims, scalar_lemmas
from klplug_derivations.symbolic.branches import derive_variant
from klplug_derivations.symbolic.printers import format_text
from klplug_derivations.symbolic.published_lemmas import APPROXIMATE_LEMMA_NUMBERS, PUBLISHED_CLAIMS
from klplug_derivations.symbolic.scalar_lemmas import LemmaFormulas
from klplug_derivations.symbolic.symbols import (
    Expr,
    alpha,
    find_radical,
    is_zero,
    lam,
    lam1,
    m,
    phi,
    root_u,
    spread,
    u,
    v,
    y,
    z,
)

PAPER, LECTURE = "paper", "lecture"

type Demonstration = tuple[object, str]
"""A value that is true if the error is confirmed, and a sentence that states the evidence."""


class Erratum(NamedTuple):
    """An error at `location` in `source`, and the function that demonstrates it."""

    source: str
    location: str
    lemma_numbers: tuple[int, ...]
    description: str
    demonstrate: Callable[[], Demonstration]
    method: str
    dimension: str


ERRATA: list[Erratum] = []
_EXAMPLE_VALUES = {m: 1, v: Rational(1, 25), spread: Rational(1, 100), phi: 2, y: -1}
EXAMPLE_TEXT = ", ".join(
    f"{format_text(symbol)} = {float(value):g}".replace("-", "−") for symbol, value in _EXAMPLE_VALUES.items()
)
_W = sympy.Symbol("w", positive=True)
_THETA, _LOSS = sympy.symbols("θ Z", real=True)


def _register_erratum(
    source: str,
    location: str,
    description: str,
    lemma_numbers: tuple[int, ...] = (),
    method: str = SYMBOLIC,
    dimension: str = SCALAR,
) -> Callable[[Callable[[], Demonstration]], None]:
    def register_demonstration(demonstrate: Callable[[], Demonstration]) -> None:
        ERRATA.append(Erratum(source, location, lemma_numbers, description, demonstrate, method, dimension))

    return register_demonstration


def _parse_published_lemmas(constraint: str) -> LemmaFormulas:
    """Return the published lemmas for the linear link."""
    return LemmaFormulas(
        *(claims.parse_claim(text, claims.LEMMA_SYMBOLS) for text in PUBLISHED_CLAIMS[constraint, "linear"])
    )


def _evaluate_published_lemmas(constraint: str, margin: Expr, root_sign: int = 1) -> dict[Expr, Expr]:
    """Return the example's values at z = `margin`, with the published λ, λ′ and α for the linear link."""
    published, values = _parse_published_lemmas(constraint), _EXAMPLE_VALUES | {z: margin}
    values |= {lam: published.lam.subs(values), lam1: published.lam1.subs(values)}
    a, b, c = (coefficient.subs(values) for coefficient in published[-3:])
    return values | {alpha: max((-b + root_sign * sympy.sqrt(b**2 - 4 * a * c)) / (2 * a), 0)}


@_register_erratum(PAPER, "Lemma 3", "It prints 4u under the root, where its own proof has 4v.", (3, 8, 13, 18, 23, 28))
def _demonstrate_misprinted_radicand() -> Demonstration:
    published = _parse_published_lemmas("normal").root_u.subs(u, root_u**2)
    radical = find_radical(published)
    residual = sympy.expand((2 * (root_u - published) + radical) ** 2 - radical**2)
    return residual.is_positive, f"Squaring it gives {format_text(residual)} = 0, so no update has u > 0."


@_register_erratum(PAPER, "Lemma 5", "It prints ±, and only the plus root is valid.", (5, 10, 15, 20, 25, 30))
def _demonstrate_invalid_minus_root() -> Demonstration:
    values = _evaluate_published_lemmas("normal", -1, root_sign=-1)
    constraint_value = (lam + lam1 * alpha).subs(values)
    return values[alpha] > 0 > constraint_value, (
        f"At z = −1 the minus root is α = {float(values[alpha]):.4g}, which the floor at 0 keeps, "
        f"and it requires φ√u = −{float(-constraint_value):.4g}."
    )


@_register_erratum(PAPER, "Section 2", "The KL divergence lacks its −N. That changes no optimum.", dimension="N = 3")
def _demonstrate_missing_constant() -> Demonstration:
    sigma = sympy.diag(*sympy.symbols("s:3", positive=True))
    published = (log(sigma.det() / sigma.det()) + (sigma.inv() * sigma).trace()) / 2
    return published != 0, f"The divergence of a belief over three assets from itself is then {published}."


@_register_erratum(
    PAPER, "Lemmas 14 and 19", "The gate ⟨0⟩ is 0/0. Their proofs close it there, and so do the kernels.", (14, 19)
)
def _demonstrate_undefined_gate() -> Demonstration:
    gate = sympy.Max(0, z) / abs(z)
    left_limit, right_limit = (gate.subs(z, sign * _W) for sign in (-1, 1))
    is_undefined = gate.subs(z, 0) is sympy.nan and left_limit != right_limit
    return is_undefined, f"Its limits are {left_limit} from below and {right_limit} from above."


@_register_erratum(
    PAPER,
    "Lemmas 15 and 20",
    "They shrink Σ when the gate is closed, which their proofs exclude. The kernels make no update.",
    (15, 20),
)
def _demonstrate_update_with_closed_gate() -> Demonstration:
    values = _evaluate_published_lemmas("hinge", -Rational(1, 10))
    new_variance = (scalar_lemmas.derive_deviation() ** 2).subs(values)
    evidence = f"At z = −0.1 the mean is unchanged and h stays 0, while xᵀΣx falls to {float(new_variance):.3g}."
    return new_variance < values[v], evidence


@_register_erratum(
    PAPER,
    "Proof of Lemma 14",
    "It gates on the new margin, and the statement on the old. The exact solver has no gate.",
    (14, 19),
    NUMERICAL,
)
def _demonstrate_gate_on_old_margin() -> Demonstration:
    moments = [float(_EXAMPLE_VALUES[symbol]) for symbol in (m, v, spread)]
    step = reference_optimum.find_optimum(
        reference.make_builtin_problem("hinge", "linear", -1, -0.9, 2.0), *moments
    ).solution.tau
    new_margin = -0.1 - float(step) * moments[2]
    evidence = f"At z = −0.1 the lemma leaves the constraint unmet, while the optimum moves to z = {new_margin:.3g}."
    return new_margin > 0, evidence


@_register_erratum(PAPER, "Lemma 19", "It is printed as an equality, and is first-order.", (19,))
def _demonstrate_unmarked_approximation() -> Demonstration:
    first_order_numbers = {lemma.number for lemma in LEMMAS if lemma.determine_status()[0] == FIRST_ORDER}
    evidence = f"Its τ leaves {format_text(LEMMAS[18].derive_dropped_term())} in the stationarity condition."
    return first_order_numbers - APPROXIMATE_LEMMA_NUMBERS == {19}, evidence


@_register_erratum(
    PAPER,
    "Lemmas 25 and 30",
    "α can lie beyond the pole of Lemmas 24 and 29. The kernels count that as a floored step.",
    (24, 25, 29, 30),
)
def _demonstrate_multiplier_beyond_pole() -> Demonstration:
    values = _evaluate_published_lemmas("hinge2", Rational(1, 50))
    denominator = sympy.denom(derive_variant("hinge2", "linear")[0].tau)
    (pole,) = sympy.solve(denominator.subs(_EXAMPLE_VALUES), alpha)
    return values[alpha] > pole, f"At z = 0.02, α = {float(values[alpha]):.4g} and the pole is at {float(pole):.4g}."


@_register_erratum(
    PAPER,
    "Lemmas 24 and 25",
    "λ is z² without its hinge, and the floor does not exclude a negative z. The kernels use h(z).",
    (24, 25, 29, 30),
)
def _demonstrate_square_without_hinge() -> Demonstration:
    multiplier = _evaluate_published_lemmas("hinge2", -1)[alpha]
    step = (_parse_published_lemmas("hinge2").tau * y).subs(_evaluate_published_lemmas("hinge2", -Rational(1, 50)))
    return multiplier == 0 and step > 0, (
        f"At z = −1, α = {multiplier} as if the constraint held. "
        f"At z = −0.02 the gate is closed, but the mean moves by |τ| = {float(step):.3g}."
    )


@_register_erratum(PAPER, "Proof of Lemma 29", "Its concluding line drops 1/(μ·x). The statement has it.", (29,))
def _demonstrate_missing_link_slope() -> Demonstration:
    published = 2 * alpha * z / (1 - 2 * alpha * spread / m**2) * y
    ratio = sympy.cancel(published / derive_variant("hinge2", "log")[0].tau)
    return ratio == m, f"That line's step is {format_text(ratio)} times the derived one."


@_register_erratum(
    PAPER,
    "Section 3.1",
    "The invariance theorem has no proof, and fails for other divergences.",
    method=NUMERICAL,
    dimension="N = 3",
)
def _demonstrate_invariance_failure() -> Demonstration:
    names = ", ".join(optimum.divergence for optimum in invariance.compute_optima() if not optimum.is_lemma_solution)
    return invariance.is_optimal_only_for_kl(), f"Each of these has a different optimum: {names}."


@_register_erratum(PAPER, "Section 5.2, variance", "It writes σ for σ².", dimension="N = 2")
def _demonstrate_misprinted_variance() -> Demonstration:
    factor, x = sympy.Matrix(2, 2, sympy.symbols("s:4")), sympy.Matrix(sympy.symbols("x:2"))
    # Rademacher variables have the mean and the covariance of standard normal ones.
    variance = sum(x.dot(factor * sympy.Matrix(signs)) ** 2 for signs in product((-1, 1), repeat=2)) / 4
    return is_zero(variance - x.dot(factor * factor.T * x)), "For a symbolic Σ, xᵀΣx is the mean square of w·x − μ·x."


@_register_erratum(
    PAPER,
    "Section 5.2, hinges",
    "A hinge is never negative, so section 5.1's confidence constraint is vacuous for it.",
)
def _demonstrate_vacuous_constraint() -> Demonstration:
    is_nonnegative = all((sympy.Max(0, _THETA) ** power).is_nonnegative for power in (1, 2))
    is_satisfied = (sympy.Max(0, z) >= phi * sympy.sqrt(v)).subs(_EXAMPLE_VALUES | {z: -1})
    return is_nonnegative and not is_satisfied, "Pr(F ≥ 0) = 1 for every belief, even at z = −1, where h ≥ φ√v fails."


@_register_erratum(LECTURE, "Note in 17.2", "∇(∇R*(θ)) = θ lacks an R: it is ∇R(∇R*(θ)).")
def _demonstrate_missing_regularizer() -> Demonstration:
    residual = exp(_THETA).diff(_THETA, 2) - _THETA
    corrected_residual = (_W * log(_W) - _W).diff(_W).subs(_W, exp(_THETA).diff(_THETA)) - _THETA
    evidence = f"For entropy the residual is {format_text(residual)}; with the R, it is {corrected_residual}."
    return residual != 0 and corrected_residual == 0, evidence


@_register_erratum(
    LECTURE, "Example (c) in 17.2", "The pair holds only with w restricted to the simplex, which is not stated."
)
def _demonstrate_unstated_domain() -> Demonstration:
    objective = _W * _THETA - _W * log(_W)
    (maximizer,) = sympy.solve(objective.diff(_W), _W)
    term = sympy.simplify(objective.subs(_W, maximizer))
    is_different = (2 * term - log(2 * exp(_THETA))).subs(_THETA, 0) != 0
    return is_different, f"Over all positive w, the dual is the sum of {format_text(term)}."


@_register_erratum(
    LECTURE, "Property 4 in 17.3", "The projection exists for a closed convex set, not for any convex set."
)
def _demonstrate_open_set_projection() -> Demonstration:
    point = _W / (1 + _W)  # any point of (0, 1)
    decrease = sympy.factor((point - 2) ** 2 - ((point + 1) / 2 - 2) ** 2)
    evidence = "Under ½w², no point of (0, 1) is nearest to 2: the midpoint between it and 1 is nearer."
    return decrease.is_positive, evidence


@_register_erratum(
    LECTURE,
    "Lemma 17.1",
    "A Legendre function need not have an unconstrained minimizer. The mirror maps do not use one.",
)
def _demonstrate_missing_minimizer() -> Demonstration:
    infimum = sympy.limit(-log(_W), _W, sympy.oo)
    return infimum == -sympy.oo, "In the first round the log barrier's φₜ is −Σ ln w, which is unbounded below."


@_register_erratum(LECTURE, "Prediction in 17.4", "It labels ⟨w, θ⟩ − R(w) as φₜ(w), which is its negative.")
def _demonstrate_wrong_sign() -> Demonstration:
    published, definition = (_W * _THETA - _W**2 / 2).subs(_THETA, -_LOSS), _LOSS * _W + _W**2 / 2
    evidence = f"For ½w² after one loss, it is {format_text(published)}, and φₜ is {format_text(definition)}."
    return published + definition == 0, evidence


@_register_erratum(LECTURE, "Last update in 17.4", "A bracket is misplaced: Z belongs inside ∇R*.")
def _demonstrate_misplaced_bracket() -> Demonstration:
    published, expected = exp(log(_W)) - _LOSS, sympy.expand(exp(log(_W) - _LOSS))
    evidence = f"For entropy it gives {format_text(published)}, where the line above it gives {format_text(expected)}."
    return published != expected, evidence
