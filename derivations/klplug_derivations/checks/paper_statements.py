"""The statements about the paper: its 30 lemmas, the exact solver for its six variants, and its errata."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from klplug_derivations.checks import accuracy, cases
from klplug_derivations.checks.certificate import NUMERICAL, SCALAR, SYMBOLIC, Check, Obligation, compute_source_digest
from klplug_derivations.checks.errata import ERRATA, EXAMPLE_TEXT, Erratum
from klplug_derivations.checks.lemmas import COVARIANCE, LEMMAS, VARIANTS, Lemma, format_kernel_name
from klplug_derivations.symbolic import matrix_updates
from klplug_derivations.symbolic.printers import format_text
from klplug_derivations.symbolic.symbols import ProofError

_ASSUMPTIONS = "φ > 0", "0 < C ≤ v", "m > 0"


def _measure_variant(variant: tuple[str, str]) -> list[accuracy.Measurement]:
    solver_errors = (item for case in cases.list_variant_cases(variant) for item in accuracy.measure_lemma_solver(case))
    engine_errors = (item for case in cases.list_engine_cases(variant) for item in accuracy.measure_engine(case))
    return [*(item for item in solver_errors if item.quantity != COVARIANCE), *engine_errors]  # no solver returns β


def _check_lemma(
    lemma: Lemma, measure_variant: Callable[[tuple[str, str]], list[accuracy.Measurement]]
) -> dict[str, Any]:
    (status, regions), dropped_term = lemma.determine_status(), lemma.derive_dropped_term()
    details = {
        "status": status,
        "assumptions": regions,
        "drops": format_text(dropped_term) if dropped_term != 0 else None,
    }
    try:
        errors = accuracy.assert_accurate(
            item for item in measure_variant(lemma.variant) if item.quantity == lemma.quantity
        )
    except ProofError as error:
        error.details |= details
        raise
    return details | errors


def _check_exact_solver(variant: tuple[str, str]) -> dict[str, float]:
    return accuracy.assert_accurate(
        item for case in cases.list_variant_cases(variant) for item in accuracy.measure_exact_solver(case)
    )


def _check_erratum(erratum: Erratum) -> dict[str, str]:
    is_confirmed, evidence = erratum.demonstrate()
    if not is_confirmed:
        raise ProofError(f"the demonstration failed: {evidence}")
    return {"demonstration": evidence}


def list_lemma_checks() -> Iterator[Obligation]:
    """Yield the proof and the measurement of each lemma, then the check of the exact solver for each variant."""
    digest, measure_variant = compute_source_digest(), cache(_measure_variant)
    for lemma in LEMMAS:
        details = lemma._asdict() | {
            "status": "unproved",
            "drops": None,
            "errata": [erratum.location for erratum in ERRATA if lemma.number in erratum.lemma_numbers],
            "kernels": list(map(format_kernel_name, lemma.get_kernels())),
        }
        statement = f"the formula for {lemma.quantity} is derived, and the kernels compute it"
        method, dimension = f"{SYMBOLIC} and {NUMERICAL}", matrix_updates.PROOF_DIMENSION
        check = Check(
            "lemmas", f"Lemma {lemma.number}", statement, _ASSUMPTIONS, method, dimension, digest, details=details
        )
        yield Obligation(check, partial(_check_lemma, lemma, measure_variant))
    for variant in VARIANTS:
        component, details = f"the exact solver for {'/'.join(variant)}", {"constraint": variant[0], "link": variant[1]}
        check = Check(
            "exact_solver",
            component,
            "τ and q minimize the divergence",
            _ASSUMPTIONS,
            NUMERICAL,
            SCALAR,
            digest,
            details=details,
        )
        yield Obligation(check, partial(_check_exact_solver, variant))


def list_errata_checks() -> Iterator[Obligation]:
    """Yield the demonstration of each erratum."""
    digest = compute_source_digest()
    for erratum in ERRATA:
        component, assumptions = f"{erratum.location} ({erratum.source})", (f"counterexamples use {EXAMPLE_TEXT}",)
        check = Check("errata", component, erratum.description, assumptions, erratum.method, erratum.dimension, digest)
        yield Obligation(check, partial(_check_erratum, erratum))
