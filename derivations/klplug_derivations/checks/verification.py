"""The selection and the order of the checks that `klplug.verify` runs."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

from klplug.components.curves import Constraint, Curve, Link
from klplug.components.regularizer import Regularizer
from klplug.errors import ParameterError
from klplug.registry.registry import REGISTRY
from klplug_derivations.checks import accuracy, curve_statements, step_statements
from klplug_derivations.checks.certificate import Check, Obligation
from klplug_derivations.symbolic.curve_models import CurveModel, build_model
from klplug_derivations.symbolic.evaluation import DIGIT_COUNT

SETTINGS = {"digits": DIGIT_COUNT, "tolerance": accuracy.TOLERANCE}


def _build_models(curve_type: type[Curve], spec: Curve | str | None) -> list[CurveModel]:
    """Return the model of `spec`, or of each registered curve of `curve_type` if it is None."""
    curves = list(map(curve_type.named, REGISTRY.list_names(curve_type.kind) if spec is None else [spec]))
    for curve in curves:
        curve.get_parameter_values()  # raises ParameterError if one is missing
    return list(map(build_model, curves))


def _run_obligations(obligations: Iterable[Obligation]) -> list[Check]:
    return [obligation.run_test() for obligation in obligations]


def _check_curves(constraints: list[CurveModel], links: list[CurveModel], *, skip_builtin_steps: bool) -> list[Check]:
    """Check each curve, and then the step for each pair of curves that passed."""
    checks = {model: curve_statements.check_curve(model) for model in (*constraints, *links)}
    pairs = [
        (h, f)
        for h, f in product(constraints, links)
        if all(check.ok for check in checks[h] + checks[f])
        and not (skip_builtin_steps and h.is_builtin and f.is_builtin)
    ]
    step_checks = _run_obligations(item for pair in pairs for item in step_statements.list_step_checks(*pair))
    return [*(check for curve_checks in checks.values() for check in curve_checks), *step_checks]


def list_builtin_obligations() -> Iterator[Obligation]:
    """Yield the checks of the KL simplex kernels."""
    from klplug_derivations.checks import kernel_proofs, kernel_statements, paper_statements

    yield from kernel_proofs.list_kernel_proofs()
    yield from paper_statements.list_lemma_checks()
    yield from kernel_statements.list_kernel_checks()


def verify_installation() -> tuple[list[Check], dict[str, Any]]:
    """Check the paper, the kernels and every registered curve and regularizer. Also return the invariance table."""
    # Imported here, because they load SciPy's optimizers, which the check of one curve does not need.
    from klplug_derivations.checks import invariance, mirror_descent, paper_statements

    checks = _check_curves(_build_models(Constraint, None), _build_models(Link, None), skip_builtin_steps=True)
    checks += _run_obligations(
        (*list_builtin_obligations(), *paper_statements.list_errata_checks(), *mirror_descent.list_proofs())
    )
    for name in REGISTRY.list_names(Regularizer.kind):
        checks += _run_obligations(mirror_descent.list_numerical_checks(Regularizer.named(name)))
    return checks, {"invariance": invariance.build_report_rows() if all(check.ok for check in checks) else []}


def verify_curves(
    constraint: Constraint | str | None, link: Link | str | None, claim: Mapping[str, str]
) -> list[Check]:
    """Check the given curves and claims. An omitted curve is each registered one, or the default in a claim."""
    if not isinstance(claim, Mapping):
        raise ParameterError(f"`claim` must map a, b or c to a formula, got {type(claim).__name__}")
    if claim:
        constraint, link = "normal" if constraint is None else constraint, "linear" if link is None else link
    constraints, links = _build_models(Constraint, constraint), _build_models(Link, link)
    claim_obligations = list(step_statements.list_claim_checks(constraints[0], links[0], claim))
    return _check_curves(constraints, links, skip_builtin_steps=False) + _run_obligations(claim_obligations)
