"""The lemmas' scalar formulas. Generated from klplug_derivations by `klplug derive --write`; do not edit.

h1 and h2 are h′(z) and h″(z), f1 is f′(m), spread is C, lam is λ = h(z), lam1 is λ′ and y is the direction.
"""

import math

from klplug.kernels import kernel


@kernel(strict=True)
def compute_margin_rate(h1: float, f1: float, spread: float) -> float:
    """Return λ′ (Lemma 5)."""
    return f1**2 * h1**2 * spread


@kernel(strict=True)
def compute_multiplier(lam: float, lam1: float, v: float, phi: float) -> float:
    """Return α, the plus root of the quadratic in Lemma 5."""
    k = phi**2 * v
    root = math.sqrt(lam**2 * k**2 + 4 * k * lam1 * (k + lam1))
    if lam > 0:
        return (2 * k - 2 * lam**2) / (lam * (k + 2 * lam1) + root)
    scale = 1 / (2 * lam1 * (k + lam1))
    return scale * (root - lam * (k + 2 * lam1))


@kernel(strict=True)
def compute_deviation(alpha: float, v: float, phi: float) -> float:
    """Return √u (Lemma 3)."""
    k = phi * v * alpha
    root = math.sqrt(4 * v + k**2)
    return 2 * v / (k + root)


@kernel(strict=True)
def compute_precision_gain(alpha: float, v: float, phi: float) -> float:
    """Return q = αφ/√u (Lemma 1)."""
    k = phi * v * alpha
    root = math.sqrt(4 * v + k**2)
    scale = phi / (2 * v)
    return scale * alpha * (k + root)


@kernel(strict=True)
def compute_downdate_factor(q: float, v: float) -> float:
    """Return β (Lemma 2)."""
    return q / (1 + v * q)


@kernel(strict=True)
def compute_step_denominator(alpha: float, h2: float, f1: float, spread: float) -> float:
    """Return the denominator of τ, which is not positive if α is at or beyond the pole."""
    return 1 - h2 * f1**2 * spread * alpha


@kernel(strict=True)
def compute_mean_step(alpha: float, h1: float, h2: float, f1: float, spread: float, y: float) -> float:
    """Return τ (Lemma 4)."""
    if h2 == 0:
        return f1 * h1 * y * alpha
    return f1 * h1 * y * alpha / (1 - h2 * f1**2 * spread * alpha)
