"""The safeguarded Newton step that the solver's searches in one variable share."""

from klplug.compiler.jit import kernel

MAX_PROBE_COUNT = 200
EXPANSION_FACTOR = 4.0
_MAX_NEWTON_PROBE_COUNT = 16


@kernel(strict=True)
def choose_probe(
    newton_probe: float, low: float, low_value: float, high: float, high_value: float, probe_count: int
) -> float:
    """Choose the next argument in the bracket from `low` to `high` of a decreasing piecewise-linear function's root.

    Newton's step is exact on the root's own piece. If it leaves the bracket, the secant and bisection alternate.
    """
    is_odd = probe_count & 1
    if low < newton_probe < high and (is_odd or probe_count < _MAX_NEWTON_PROBE_COUNT):
        return newton_probe
    secant_probe = low + (high - low) * (low_value / (low_value - high_value))
    return secant_probe if is_odd and low < secant_probe < high else 0.5 * (low + high)
