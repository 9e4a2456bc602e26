"""Proof or refutation of a claimed formula for a quantity of the lemmas."""

from collections.abc import Mapping
from typing import NamedTuple

import mpmath
import sympy

from klplug.errors import make_unknown_name_error
from klplug.formulas import parser
from klplug.formulas.functions import Where
from klplug_derivations.symbolic import algebra, scalar_lemmas
from klplug_derivations.symbolic.branches import (
    Branch,
    format_point,
    generate_points,
    select_branches,
    substitute_parameters,
)
from klplug_derivations.symbolic.curve_models import CurveModel
from klplug_derivations.symbolic.evaluation import evaluate_at_point, evaluate_formula, use_high_precision
from klplug_derivations.symbolic.paths import Path, enumerate_paths
from klplug_derivations.symbolic.printers import format_source, format_text
from klplug_derivations.symbolic.symbols import (
    Expr,
    ProofError,
    alpha,
    assert_claim,
    f1,
    h1,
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

COEFFICIENT_SYMBOLS = {"lam": lam, "lam1": lam1, "v": v, "phi": phi, "z": z, "m": m, "C": spread}
LEMMA_SYMBOLS = COEFFICIENT_SYMBOLS | {"alpha": alpha, "root_u": root_u, "u": u, "y": y}
_RELATIVE_TOLERANCE = 1e-100  # evaluation has 200 digits
_FLOAT_TOLERANCE = 1e-9
_MAX_RESIDUAL_LENGTH = 400


class Verdict(NamedTuple):
    """An identity that no point refutes."""

    is_proved: bool
    regions: list[str]
    """The branches on which it was examined, other than the whole domain."""


def parse_claim(text: str, symbols: Mapping[str, Expr]) -> Expr:
    """Parse `text` with the formula parser, and replace each name with its entry in `symbols`."""
    for name in parser.find_parameter_names(text, "z"):
        if name not in symbols:
            raise make_unknown_name_error("symbol in the claim", name[:40], symbols)
    expression = parser.parse_expression(text, "z", tuple(symbols))
    return algebra.substitute_values(expression, {sympy.Symbol(name): value for name, value in symbols.items()})


def _format_value(expression: Expr, point: Mapping[Expr, Expr]) -> str:
    """Return the value at `point` as a fraction if that is short, and otherwise as a decimal."""
    value = algebra.substitute_values(expression, point)
    is_short = value.is_Rational and max(abs(value.p), value.q) < 10**12
    return str(value) if is_short else str(mpmath.nstr(evaluate_at_point(expression, point), 12))


def _format_residual(residual: Expr) -> str:
    expanded = algebra.run_bounded(lambda: algebra.expand_expression(residual), residual)
    text = format_text(min(map(algebra.simplify_expression, (expanded, residual)), key=sympy.count_ops))
    return text if len(text) <= _MAX_RESIDUAL_LENGTH else f"{text[:_MAX_RESIDUAL_LENGTH]}…"


def _make_refutation(residual: Expr, point: Mapping[str, str], claimed: str, derived: str) -> ProofError:
    text = _format_residual(residual)
    message = f"the residual is {text}; the claimed value is {claimed}, and the derived value is {derived}"
    return ProofError(message, point, residual=text, claimed=claimed, derived=derived)


@use_high_precision
def decide_identity(
    path: Path, claimed: Expr, derived: Expr, definitions: Mapping[Expr, Expr] | None = None
) -> bool | None:
    """Return whether `claimed` = `derived` is proved on `path`, or None if no point of `path` is found to test it.

    `definitions` are substituted into both sides. A rational counterexample raises `ProofError`.
    """
    definitions = definitions or {}
    left, right = (algebra.substitute_values(side, definitions) for side in (claimed, derived))
    if algebra.prove_zero(left - right):
        return True
    # Expansion cancels the equal terms, so that a small difference is compared only with itself.
    residual = algebra.run_bounded(lambda: algebra.expand_expression(left - right), left - right)
    result = None
    for point in generate_points(path, left.free_symbols | right.free_symbols):
        terms = [evaluate_at_point(term, point) for term in sympy.Add.make_args(residual)]
        if not mpmath.isfinite(evaluate_at_point(right, point)):
            continue
        if abs(mpmath.fsum(terms)) <= _RELATIVE_TOLERANCE * mpmath.fsum(terms, absolute=True):
            result = False
            continue
        used = {symbol: value for symbol, value in definitions.items() if claimed.has(symbol) or derived.has(symbol)}
        defined_values = {format_source(symbol): _format_value(value, point) for symbol, value in used.items()}
        difference = left - right if claimed.has(z, m, spread) else claimed - derived
        texts = _format_value(left, point), _format_value(right, point)
        raise _make_refutation(difference, format_point(point) | defined_values, *texts)
    return result


def combine_results(results: list[tuple[Branch, bool | None]]) -> Verdict:
    """Return the verdict for the results of `decide_identity` on each branch."""
    if all(result is None for _, result in results):
        raise ProofError("there is no point at which the gate is open and both sides are defined")
    relations = (branch.path.list_relations() for branch, result in results if result is not None)
    regions = dict.fromkeys(" and ".join(map(format_text, region)) for region in relations if region)
    return Verdict(all(result for _, result in results), list(regions))


@use_high_precision
def _check_claim_numerically(claim: Expr, derived: Expr, h: CurveModel, f: CurveModel) -> Verdict:
    """Compare `claim` with the general formula `derived`, using values from the compiled kernels."""
    general, path, tested_count = scalar_lemmas.derive_general_lemmas(), Path({}), 0
    for model in (h, f):
        path.restrict_symbol(model.variable, model.domain)
    for point in generate_points(path, (z, m, spread, v, phi)):
        values = {symbol: evaluate_at_point(value, {}) for symbol, value in point.items()}
        values |= {lam: h.evaluate(values[z]), h1: h.evaluate(values[z], 1), f1: f.evaluate(values[m], 1)}
        values[lam1] = evaluate_formula(general.lam1, values)
        left, right = (evaluate_formula(side, values) for side in (claim, derived))
        if not (values[lam1] > 0 and mpmath.isfinite(right)):
            continue
        tested_count += 1
        magnitude = evaluate_formula(sympy.Add(*map(abs, sympy.Add.make_args(sympy.expand(derived)))), values)
        if not abs(left - right) <= _FLOAT_TOLERANCE * magnitude:
            texts = (mpmath.nstr(value, 12) for value in (left, right))
            error = _make_refutation(claim - derived, format_point(point), *texts)
            error.details["method"] = "numerical"
            raise error
    assert_claim(tested_count, "there is a point at which the gate is open")
    return Verdict(is_proved=False, regions=[])


def check_claim(quantity: str, claim: Expr, h: CurveModel, f: CurveModel) -> Verdict:
    """Compare `claim` with the field `quantity` of the derived lemmas, on each branch whose gate is open.

    A counterexample raises `ProofError`, with the residual.
    """
    if not (h.paths and f.paths):
        derived = getattr(scalar_lemmas.derive_general_lemmas(), quantity)
        is_proved = algebra.prove_zero(claim - derived)
        return Verdict(is_proved, []) if is_proved else _check_claim_numerically(claim, derived, h, f)

    def select_sides(path: Path) -> tuple[Branch, Expr, Expr, dict[Expr, Expr]]:
        branch = substitute_parameters(select_branches(h, f, path))
        formulas = scalar_lemmas.specialize_lemmas(scalar_lemmas.compute_derivatives(branch.h, branch.f, 2))
        definitions = {lam: formulas.lam, lam1: formulas.lam1}
        # A condition on λ is a condition on z.
        claimed = algebra.substitute_values(claim, definitions) if claim.has(Where) else claim
        return (
            branch,
            claimed if branch.is_gate_closed else path.select_branch(claimed),
            getattr(formulas, quantity),
            definitions,
        )

    return combine_results(
        [
            (branch, decide_identity(path, *sides))
            for path, (branch, *sides) in enumerate_paths(select_sides, {**h.values, **f.values})
            if not branch.is_gate_closed and not path.get_equalities()
        ]
    )
