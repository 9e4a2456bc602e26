"""The SymPy symbols and proof utilities that all derivations share."""

from collections.abc import Mapping
from typing import Any

import sympy

type Expr = Any

# m = μ·x, v = xᵀΣx, spread = C = xᵀΣ(x − x̄1), and u = xᵀΣx after the update.
v, spread, u, root_u = sympy.symbols("v spread u root_u", positive=True)
alpha, phi, q, lam1 = sympy.symbols("alpha phi q lam1", positive=True)
y, lam, tau = sympy.symbols("y lam tau", real=True)
z, m = sympy.symbols("z m")  # without assumptions, as the formula parser creates them
COEFFICIENTS = sympy.symbols("a b c", real=True)
# The constraint h and its derivatives at the margin z, and the derivatives of the link f at m.
h0, h1, h2, h3, f1, f2, f3 = sympy.symbols("h0 h1 h2 h3 f1 f2 f3", real=True)


class ProofError(Exception):
    """A statement could not be proved. `point` is a counterexample, and `details` are further keys for the report."""

    def __init__(self, message: str, point: Mapping[str, Any] | None = None, **details: Any) -> None:
        super().__init__(message)
        self.point, self.details = point, details


def reduce_direction_powers(expression: Expr) -> Expr:
    """Simplify powers of the direction y, using y² = 1."""
    return expression.replace(lambda node: node.is_Pow and node.base == y, lambda node: y ** (node.exp % 2))


def is_zero(expression: Expr) -> bool:
    """Return whether the numerator of `expression` expands to 0, given y² = 1."""
    return bool(reduce_direction_powers(sympy.expand(sympy.numer(sympy.together(expression)))) == 0)


def find_radical(expression: Expr) -> Expr:
    """Return the only square root in `expression`."""
    (radical,) = (power for power in expression.atoms(sympy.Pow) if power.exp == sympy.S.Half)
    return radical


def assert_claim(condition: object, claim: str) -> None:
    """Raise `ProofError`, naming `claim`, unless `condition` is true."""
    if not condition:
        raise ProofError(f"could not prove that {claim}")
