"""The three constraints h(z) and the two links f(m) of Kangpenkae 2012, with their derivatives."""

import math

from klplug import Constraint, Link
from klplug.kernels import kernel


@kernel
def compute_identity(z: float) -> float:
    """Return z, the value of the normal constraint and of the linear link."""
    return z


@kernel
def compute_identity_slope(z: float) -> float:
    """Return 1, the first derivative of the identity."""
    return 1.0


@kernel
def compute_zero_curvature(z: float) -> float:
    """Return 0, the second derivative of the identity and of the hinge."""
    return 0.0


@kernel
def compute_hinge(z: float) -> float:
    """Return max(z, 0)."""
    return z if z > 0 else 0.0


@kernel
def compute_hinge_slope(z: float) -> float:
    """Return the left derivative of max(z, 0), which is 0 at z = 0."""
    return 1.0 if z > 0 else 0.0


@kernel
def compute_squared_hinge(z: float) -> float:
    """Return max(z, 0)²."""
    return compute_hinge(z) ** 2


@kernel
def compute_squared_hinge_slope(z: float) -> float:
    """Return the first derivative of max(z, 0)²."""
    return 2 * compute_hinge(z)


@kernel
def compute_squared_hinge_curvature(z: float) -> float:
    """Return the second derivative of max(z, 0)², from the left at z = 0."""
    return 2 * compute_hinge_slope(z)


@kernel
def compute_log(m: float) -> float:
    """Return ln m."""
    return math.log(m)


@kernel
def compute_log_slope(m: float) -> float:
    """Return the first derivative of ln m."""
    return 1 / m


@kernel
def compute_log_curvature(m: float) -> float:
    """Return the second derivative of ln m."""
    return -1 / m**2


CONSTRAINTS = (
    Constraint("normal", compute_identity, compute_identity_slope, compute_zero_curvature, default_margin=-0.5),
    Constraint("hinge", compute_hinge, compute_hinge_slope, compute_zero_curvature, default_margin=0.0),
    Constraint(
        "hinge2",
        compute_squared_hinge,
        compute_squared_hinge_slope,
        compute_squared_hinge_curvature,
        default_margin=0.1,
    ),
)
LINKS = (
    Link("linear", compute_identity, compute_identity_slope, compute_zero_curvature),
    Link("log", compute_log, compute_log_slope, compute_log_curvature),
)
