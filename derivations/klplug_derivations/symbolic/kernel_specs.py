"""The formulas of the generated scalar kernels.

Each formula is rearranged to avoid cancellation and to shorten the dependency chain of divisions and square roots. Each
rearrangement is proved equal to the derived formula before its code is generated.
"""

from collections.abc import Iterator
from typing import NamedTuple

import sympy

from klplug_derivations.symbolic import matrix_updates, scalar_lemmas
from klplug_derivations.symbolic.symbols import (
    Expr,
    alpha,
    assert_claim,
    f1,
    find_radical,
    h1,
    h2,
    is_zero,
    lam,
    lam1,
    phi,
    q,
    root_u,
    spread,
    v,
    y,
)

# Operands of equal latency are ordered by name, so renaming a symbol can change the rounding of the generated code.
_K, _ROOT, SCALE = sympy.symbols("k root scale", positive=True)


class EarlyReturn(NamedTuple):
    """An early return of `result` under `condition`, which implies `substitutions`."""

    condition: Expr
    substitutions: dict[Expr, Expr]
    result: Expr


class KernelSpec(NamedTuple):
    """A generated kernel: the derived `formula`, and its rearrangement into `assignments` and `result`."""

    name: str
    docstring: str
    arguments: tuple[Expr, ...]
    formula: Expr
    assignments: dict[Expr, Expr]
    result: Expr
    branch: EarlyReturn | None = None


def _build_plus_root_forms(a: Expr, b: Expr, c: Expr) -> tuple[Expr, Expr]:
    """Return the larger root of a quadratic in two forms, free of cancellation for b ≤ 0 and for b ≥ 0."""
    return (_ROOT - b) / (2 * a), -2 * c / (b + _ROOT)


def _build_multiplier_spec() -> KernelSpec:
    a, b, c = (coefficient.subs(v, _K / phi**2) for coefficient in scalar_lemmas.derive_general_lemmas()[-3:])
    discriminant = sympy.collect(sympy.expand(b**2 - 4 * a * c), lam, sympy.factor)
    assert_claim(discriminant.is_positive, "the discriminant is a sum of positive terms")
    negative_b_form, positive_b_form = _build_plus_root_forms(a, b, c)
    return KernelSpec(
        name="compute_multiplier",
        docstring="Return α, the plus root of the quadratic in Lemma 5.",
        arguments=(lam, lam1, v, phi),
        formula=scalar_lemmas.derive_multiplier(),
        assignments={_K: phi**2 * v, _ROOT: sympy.sqrt(discriminant), SCALE: 1 / (2 * a)},
        result=negative_b_form * 2 * a * SCALE,
        branch=EarlyReturn(lam > 0, {}, positive_b_form),
    )


def _build_deviation_specs() -> Iterator[KernelSpec]:
    arguments, deviation = (alpha, v, phi), scalar_lemmas.derive_deviation()
    assignments = {_K: alpha * phi * v, _ROOT: find_radical(deviation).subs(alpha, _K / (phi * v))}
    _, stable_form = _build_plus_root_forms(1, _K, -v)
    yield KernelSpec("compute_deviation", "Return √u (Lemma 3).", arguments, deviation, assignments, stable_form)
    gain = scalar_lemmas.derive_general_lemmas().gain
    yield KernelSpec(
        name="compute_precision_gain",
        docstring="Return q = αφ/√u (Lemma 1).",
        arguments=arguments,
        formula=gain.subs(root_u, deviation),
        assignments=assignments | {SCALE: gain.subs(root_u, stable_form) / (alpha * (_K + _ROOT))},
        result=SCALE * alpha * (_K + _ROOT),
    )


def _build_direct_spec(name: str, docstring: str, arguments: tuple[Expr, ...], formula: Expr) -> KernelSpec:
    """Return the specification of a kernel that evaluates `formula` without rearrangement."""
    return KernelSpec(name, docstring, arguments, formula, {}, formula)


def build_kernel_specs() -> Iterator[KernelSpec]:
    """Yield the specification of each generated kernel, in source order."""
    formulas, beta = scalar_lemmas.derive_general_lemmas(), matrix_updates.derive_covariance_update()[0]
    yield _build_direct_spec("compute_margin_rate", "Return λ′ (Lemma 5).", (h1, f1, spread), formulas.lam1)
    yield _build_multiplier_spec()
    yield from _build_deviation_specs()
    yield _build_direct_spec("compute_downdate_factor", "Return β (Lemma 2).", (q, v), beta)
    yield _build_direct_spec(
        "compute_step_denominator",
        "Return the denominator of τ, which is not positive if α is at or beyond the pole.",
        (alpha, h2, f1, spread),
        sympy.denom(formulas.tau),
    )
    spec = _build_direct_spec("compute_mean_step", "Return τ (Lemma 4).", (alpha, h1, h2, f1, spread, y), formulas.tau)
    yield spec._replace(branch=EarlyReturn(sympy.Eq(h2, 0), {h2: 0}, formulas.tau.subs(h2, 0)))


def expand_radicands(expression: Expr) -> Expr:
    """Expand every radicand, so that equal radicals compare equal."""
    return expression.replace(
        lambda node: node.is_Pow and node.exp == sympy.S.Half, lambda node: sympy.sqrt(sympy.expand(node.base))
    )


def prove_equivalence(spec: KernelSpec) -> None:
    """Raise `ProofError` unless every return value of `spec` equals its derived formula."""
    return_paths: list[tuple[dict[Expr, Expr], Expr]] = [({}, spec.result)]
    if spec.branch:
        return_paths.append((spec.branch.substitutions, spec.branch.result))
    for substitutions, result in return_paths:
        inlined_result = result.subs(list(reversed(spec.assignments.items())))
        difference = expand_radicands(inlined_result) - expand_radicands(spec.formula)
        assert_claim(is_zero(difference.subs(substitutions)), f"the code of {spec.name} equals its formula")
