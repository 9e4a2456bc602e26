"""The result of `klplug derive`: the lemmas and their conditions, for each branch of a constraint and a link."""

from typing import NamedTuple

import sympy

from klplug.components.curves import Constraint, Curve, Link
from klplug.errors import LimitError, ParameterError
from klplug.formulas.functions import differentiate_expression
from klplug_derivations.symbolic import conditions, curve_models, scalar_lemmas
from klplug_derivations.symbolic.algebra import simplify_expression
from klplug_derivations.symbolic.branches import Branch, expand_lemmas, list_branches
from klplug_derivations.symbolic.conditions import Condition
from klplug_derivations.symbolic.curve_models import CurveModel
from klplug_derivations.symbolic.scalar_lemmas import DroppedTerms, LemmaFormulas
from klplug_derivations.symbolic.symbols import Expr, f1, f2, h0, h1, h2, m, z

_MAX_DERIVATIVE_OPERATIONS = 300
_MAX_BRANCH_COUNT = 32


class BranchLemmas(NamedTuple):
    """Lemmas 4 and 5 on one branch."""

    derivatives: dict[Expr, Expr]
    formulas: LemmaFormulas
    dropped_terms: DroppedTerms
    conditions: list[Condition]


class Derivation(NamedTuple):
    """The lemmas for the constraint `h`, which is None if it is arbitrary, and the link `f`."""

    h: CurveModel | None
    f: CurveModel
    branches: list[tuple[list[Expr], BranchLemmas | None]]
    """The inequalities that define each branch, and its lemmas, or None if its gate is closed."""
    breakpoint_conditions: list[Condition]


def _resolve_model(curve_type: type[Curve], spec: str) -> CurveModel:
    model = curve_models.build_model(curve_type.named(spec))
    if model.expression is None:
        raise ParameterError(
            f"the value kernel of the {curve_type.kind} {model.name!r} cannot be executed symbolically; "
            f"give its formula in {model.variable} instead"
        )
    return model


def _check_size(derivative: Expr, variable: Expr) -> None:
    """Raise `LimitError` if the first or second derivative is too long to print; the third could take minutes."""
    for order in (1, 2):
        derivative = differentiate_expression(derivative, variable)
        if (operation_count := sympy.count_ops(derivative)) > _MAX_DERIVATIVE_OPERATIONS:
            raise LimitError(
                f"the derivative of order {order} in {variable} is too long to print ({operation_count} operations; "
                f"the limit is {_MAX_DERIVATIVE_OPERATIONS}); omit the formula for the lemmas in terms of h′ and h″"
            )


def _derive_branch(branch: Branch) -> BranchLemmas | None:
    if branch.is_gate_closed:
        return None
    derivatives = scalar_lemmas.compute_derivatives(branch.h, branch.f)
    simplified = {symbol: simplify_expression(value) for symbol, value in derivatives.items()}
    return BranchLemmas(
        {symbol: simplified[symbol] for symbol in (h0, h1, h2, f1, f2) if symbol in simplified},
        expand_lemmas(derivatives),
        DroppedTerms(*map(simplify_expression, scalar_lemmas.find_dropped_terms(simplified))),
        list(conditions.list_branch_conditions(branch, derivatives)),
    )


def derive_lemmas(constraint: str | None, link: str) -> Derivation:
    """Derive the lemmas for `constraint` and `link`, each a name or a formula. For None, h is a symbol."""
    h = None if constraint is None else _resolve_model(Constraint, constraint)
    f = _resolve_model(Link, link)
    renamed_h, f = curve_models.rename_parameters(h or curve_models.get_builtin_model("normal"), f)
    h = h and renamed_h
    if len(branches := list_branches(h, f)) > _MAX_BRANCH_COUNT:
        raise LimitError(f"the constraint and the link have {len(branches)} branches; the limit is {_MAX_BRANCH_COUNT}")
    for branch in branches:
        _check_size(h0 if branch.h is None else branch.h, z)
        _check_size(branch.f, m)
    return Derivation(
        h,
        f,
        [(branch.path.list_relations(), _derive_branch(branch)) for branch in branches],
        [condition for model in (h, f) if model for condition in conditions.list_breakpoint_conditions(model)],
    )
