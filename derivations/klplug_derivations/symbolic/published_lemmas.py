"""The lemmas as published in Kangpenkae (2012), for an open gate. They are transcribed, and checked as claims."""

from klplug_derivations.symbolic.scalar_lemmas import LemmaFormulas

_COVARIANCE = (
    "alpha*phi/root_u",
    "alpha*phi/(root_u + alpha*phi*v)",
    "(-alpha*phi*v + sqrt(alpha**2*phi**2*v**2 + 4*u))/2",
)
_QUADRATIC = ("lam1*(lam1 + v*phi**2)", "2*lam*(lam1 + v*phi**2/2)", "lam**2 - v*phi**2")
# τ, λ and λ′. Where the paper writes λ′ in terms of λ, the value of λ is substituted.
_STEPS = {
    ("normal", "linear"): ("alpha*y", "z", "C"),
    ("normal", "log"): ("alpha*y/m", "z", "C/m**2"),
    ("hinge", "linear"): ("alpha*y*Max(0, z)/abs(z)", "z", "C"),
    ("hinge", "log"): ("alpha*y*Max(0, z)/abs(z)/m", "z", "C/m**2"),
    ("hinge2", "linear"): ("z/(0.5/alpha - C)*y", "z**2", "4*z**2*C"),
    ("hinge2", "log"): ("z/(0.5/alpha - C/m**2)*y/m", "z**2", "4*z**2*C/m**2"),
}

PUBLISHED_CLAIMS = {variant: LemmaFormulas(*_COVARIANCE, *step, *_QUADRATIC) for variant, step in _STEPS.items()}
CORRECTED_DEVIATION = "(-alpha*phi*v + sqrt(alpha**2*phi**2*v**2 + 4*v))/2"
APPROXIMATE_LEMMA_NUMBERS = {9, 10, 20, 25, 29, 30}
"""The lemmas that the paper states with ≈ instead of =."""
