"""A one-sided Huber constraint: zero below 0, a parabola up to the knee, and a line of slope 1 beyond it.

It uses plain functions because a formula in an installed plugin would import SymPy at the start of every command.
"""

import klplug

KNEE = 0.02


def compute_value(z: float) -> float:
    return max(z, 0.0) ** 2 / (2 * KNEE) if z < KNEE else z - KNEE / 2


def compute_slope(z: float) -> float:
    return min(max(z, 0.0) / KNEE, 1.0)


def compute_curvature(z: float) -> float:
    return 1 / KNEE if 0 < z < KNEE else 0.0


HUBER = klplug.Constraint("huber", compute_value, compute_slope, compute_curvature, default_margin=KNEE)


@klplug.hookimpl
def klplug_constraints() -> list[klplug.Constraint]:
    return [HUBER]
