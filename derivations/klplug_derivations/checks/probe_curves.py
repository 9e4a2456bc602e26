"""A family of constraints and a link whose kinks, jumps and parameters reach solver branches that no built-in does."""

from dataclasses import replace
from functools import cache

from klplug.components.curves import Constraint, Link
from klplug.kernels import FloatArray, kernel
from klplug_derivations.symbolic.curve_models import CurveModel, build_model

_KNEE = 0.125
# h is `offset` at 0, has one slope on each side of 0 and of the knee, jumps at the knee, and adds a cubic term,
# and another for z > 0.
_CONSTRAINT_PARAMETERS = {"offset": 0, "left": 0, "middle": 1, "right": 1, "jump": 0, "cubic": 0, "right_cubic": 0}
CONSTRAINT_SHAPES: dict[str, dict[str, float]] = {
    "a convex kink": {"offset": 0.02, "left": 0.1},
    "a positive flat part": {"offset": 0.01},
    "a concave kink": {"left": 1, "right": 0.05},
    "a bounded h": {"right": 0},
    "a jump": {"offset": 0.01, "middle": 0.1, "right": 0.1, "jump": 0.3},
    "a hinge with a jump": {"middle": 0.2, "jump": 0.1},
    "an inflection": {"offset": 0.02, "middle": 0, "right": 0, "cubic": 4},
    "a smooth h with two minima": {"offset": 0.002, "middle": 0, "right": 0, "right_cubic": 60},
    "a restricted domain": {"offset": 0.03, "left": 0.1},
    "an h that is never positive": {"offset": -0.2, "right": 0},
}


@kernel(strict=True)
def _compute_constraint(z: float, parameters: FloatArray) -> float:
    value = parameters[0] + parameters[5] * z**3 + parameters[6] * max(z, 0.0) ** 3
    if z > _KNEE:
        return float(value + parameters[2] * _KNEE + parameters[3] * (z - _KNEE) + parameters[4])
    return float(value + z * (parameters[2] if z > 0 else parameters[1]))


@kernel(strict=True)
def _compute_constraint_slope(z: float, parameters: FloatArray) -> float:
    cubic_slope = 3 * parameters[5] * z**2 + 3 * parameters[6] * max(z, 0.0) ** 2
    return float(cubic_slope + (parameters[3] if z > _KNEE else parameters[2] if z > 0 else parameters[1]))


@kernel(strict=True)
def _compute_constraint_curvature(z: float, parameters: FloatArray) -> float:
    return float(6 * parameters[5] * z + 6 * parameters[6] * max(z, 0.0))


@kernel(strict=True)
def _compute_link(m: float, parameters: FloatArray) -> float:
    return float(parameters[0] * m - parameters[1] / m)


@kernel(strict=True)
def _compute_link_slope(m: float, parameters: FloatArray) -> float:
    return float(parameters[0] + parameters[1] / m**2)


@kernel(strict=True)
def _compute_link_curvature(m: float, parameters: FloatArray) -> float:
    return float(-2 * parameters[1] / m**3)


@cache
def get_constraint_model(shape: str) -> CurveModel:
    """Return the constraint for a key of `CONSTRAINT_SHAPES`."""
    kernels = _compute_constraint, _compute_constraint_slope, _compute_constraint_curvature
    constraint = Constraint("probe", *kernels, parameters=_CONSTRAINT_PARAMETERS | CONSTRAINT_SHAPES[shape])
    return build_model(replace(constraint, domain=(-0.4, 0.3)) if shape == "a restricted domain" else constraint)


@cache
def get_link_model() -> CurveModel:
    """Return a concave link with two parameters and a pole at 0."""
    kernels = _compute_link, _compute_link_slope, _compute_link_curvature
    return build_model(Link("probe", *kernels, parameters={"linear": 0.25, "inverse": 0.75}))
