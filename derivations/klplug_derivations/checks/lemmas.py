"""The paper's 30 lemmas, and the kernels that implement each."""

from functools import cache
from itertools import product
from typing import NamedTuple

from klplug.compiler.jit import Function
from klplug_builtin.components import curves
from klplug_builtin.kl import (
    blocked_covariance,
    coefficients,
    diagonal_covariance,
    full_covariance,
    lemma_solvers,
    update_steps,
)
from klplug_derivations.symbolic import claims
from klplug_derivations.symbolic.branches import derive_variant
from klplug_derivations.symbolic.curve_models import get_builtin_model
from klplug_derivations.symbolic.published_lemmas import CORRECTED_DEVIATION, PUBLISHED_CLAIMS
from klplug_derivations.symbolic.symbols import Expr, ProofError, assert_claim

EXACT, FIRST_ORDER, CORRECTED = "exact", "first-order", "corrected"
PRECISION, COVARIANCE, DEVIATION, MEAN, MULTIPLIER = QUANTITIES = "Σ⁻¹", "Σ", "√u", "μ", "α"

# The fields of LemmaFormulas that each lemma states.
_FORMULA_FIELDS = {
    PRECISION: ["gain"],
    COVARIANCE: ["beta"],
    DEVIATION: ["root_u"],
    MEAN: ["tau"],
    MULTIPLIER: ["lam", "lam1", "a", "b", "c"],
}
# The six variants share these kernels, and differ only in the constraint and the link that they pass to them.
_SHARED_KERNELS: dict[str, tuple[Function, ...]] = {
    PRECISION: (coefficients.compute_precision_gain, diagonal_covariance.update_diagonal_belief),
    COVARIANCE: (
        coefficients.compute_downdate_factor,
        full_covariance.update_mean_and_variances,
        full_covariance.apply_pending_and_multiply,
        full_covariance.update_full_belief,
        blocked_covariance.run_block,
        blocked_covariance.update_belief_in_blocks,
    ),
    DEVIATION: (coefficients.compute_precision_gain, coefficients.compute_deviation),
    MEAN: (
        coefficients.compute_mean_step,
        coefficients.compute_step_denominator,
        diagonal_covariance.update_diagonal_belief,
        full_covariance.update_mean_and_variances,
        update_steps.project_mean,
    ),
    MULTIPLIER: (lemma_solvers.compute_margin, coefficients.compute_margin_rate, coefficients.compute_multiplier),
}


class Lemma(NamedTuple):
    """The lemma that gives `quantity` for one constraint and link."""

    number: int
    constraint: str
    link: str
    quantity: str

    @property
    def variant(self) -> tuple[str, str]:
        """The pair (constraint, link)."""
        return self.constraint, self.link

    def get_kernels(self) -> tuple[Function, ...]:
        """Return the kernels that implement this lemma, including those of its constraint and link."""
        (h,) = (curve for curve in curves.CONSTRAINTS if curve.name == self.constraint)
        (f,) = (curve for curve in curves.LINKS if curve.name == self.link)
        curve_kernels = {MEAN: (h.slope, h.curvature, f.slope), MULTIPLIER: (h.value, h.slope, f.value, f.slope)}
        return tuple(dict.fromkeys((*_SHARED_KERNELS[self.quantity], *curve_kernels.get(self.quantity, ()))))

    def derive_dropped_term(self) -> Expr:
        """Return the leading term that this lemma omits, or 0 if it omits none."""
        terms = derive_variant(*self.variant)[1]
        return {MEAN: terms.mean, MULTIPLIER: terms.multiplier}.get(self.quantity, 0)

    def determine_status(self) -> tuple[str, list[str]]:
        """Check the published lemma as a claim; return `EXACT`, `FIRST_ORDER` or `CORRECTED`, and where it holds.

        Any difference from the derived lemma other than the known misprint in √u raises `ProofError`.
        """
        try:
            for field in _FORMULA_FIELDS[self.quantity]:
                regions = _prove_claim(self.variant, field, getattr(PUBLISHED_CLAIMS[self.variant], field))
        except ProofError:
            if self.quantity != DEVIATION:
                raise
            return CORRECTED, _prove_claim(self.variant, "root_u", CORRECTED_DEVIATION)
        return EXACT if self.derive_dropped_term() == 0 else FIRST_ORDER, regions


@cache
def _prove_claim(variant: tuple[str, str], quantity: str, text: str) -> list[str]:
    claim = claims.parse_claim(text, claims.LEMMA_SYMBOLS)
    verdict = claims.check_claim(quantity, claim, *map(get_builtin_model, variant))
    assert_claim(verdict.is_proved, f"{quantity} = {text}")
    return verdict.regions


def format_kernel_name(kernel: Function) -> str:
    """Return the name of `kernel` as module.function, without the package."""
    return f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"


VARIANTS = tuple(PUBLISHED_CLAIMS)
LEMMAS = tuple(
    Lemma(number, *variant, quantity) for number, (variant, quantity) in enumerate(product(VARIANTS, QUANTITIES), 1)
)
