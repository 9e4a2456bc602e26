"""Derivation of the mean and covariance updates from the Lagrangian, with symbolic matrices.

SymPy cannot differentiate a determinant of unknown size, so the Lagrangian is differentiated entry by entry, at a fixed
size. All later steps are valid for any number of assets.
"""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import sympy
from sympy import Matrix, MatrixSymbol

from klplug_derivations.symbolic.symbols import Expr, alpha, assert_claim, is_zero, m, phi, q, root_u, spread, tau, v

MATRIX_SIZE = 3
"""The number of assets at which the Lagrangian is differentiated."""
PROOF_DIMENSION = f"N = {MATRIX_SIZE} for the gradient of the Lagrangian, and any N for the later steps"

_N = sympy.Symbol("N", integer=True, positive=True)
_SIGMA = MatrixSymbol("Sigma", _N, _N)
_X, _ONES, _MU = (MatrixSymbol(name, _N, 1) for name in ("x", "ones", "mu"))
_RHO, _BETA, _H_SLOPE = sympy.symbols("rho beta h_slope", real=True)
_SIGMA_SUM, _X_BAR = sympy.Symbol("sigma_sum", positive=True), sympy.Symbol("x_bar", real=True)
# The definitions of the scalars. Σ is symmetric, and the prior mean sums to 1.
_INNER_PRODUCTS = {
    (_X.T, _SIGMA, _X): v,
    (_ONES.T, _SIGMA, _ONES): _SIGMA_SUM,
    (_ONES.T, _SIGMA, _X): _X_BAR * _SIGMA_SUM,
    (_X.T, _SIGMA, _ONES): _X_BAR * _SIGMA_SUM,
    (_SIGMA.inv(), _SIGMA): sympy.S.One,
    (_X.T, _MU): m,
    (_ONES.T, _MU): sympy.S.One,
}


class Stationarity(NamedTuple):
    """The coefficients in Σ′⁻¹ − Σ⁻¹ = gain·xxᵀ and Σ⁻¹(μ′ − μ) = x_coefficient·x + ones_coefficient·1."""

    gain: Expr
    x_coefficient: Expr
    ones_coefficient: Expr


def _make_symbolic_matrix(name: str, column_count: int = 1, *, is_symmetric: bool = False) -> Expr:
    def make_entry(i: int, j: int) -> Expr:
        return sympy.Symbol(f"{name}{min(i, j)}{max(i, j)}" if is_symmetric else f"{name}{i}{j}")

    return Matrix(MATRIX_SIZE, column_count, make_entry)


def _solve_coefficients(target: Expr, *basis: Expr) -> list[Expr]:
    """Return the coefficients that express `target` as a linear combination of the matrices in `basis`."""
    unknowns = [sympy.Dummy() for _ in basis]
    residual = sum((unknown * matrix for unknown, matrix in zip(unknowns, basis, strict=True)), -target).expand()
    solutions = list(sympy.linsolve(list(residual), unknowns))
    assert_claim(len(solutions) == 1, "the stationary point has the expected form")
    return list(solutions[0])


@cache
def derive_stationarity() -> Stationarity:
    """Set the derivatives of the Lagrangian to zero. The constraint is any function H of the new mean return."""
    covariance = _make_symbolic_matrix("S", MATRIX_SIZE)
    old_precision = _make_symbolic_matrix("P", MATRIX_SIZE, is_symmetric=True)
    x, new_mean, old_mean = map(_make_symbolic_matrix, ("x", "w", "mu"))
    ones, mean_change = sympy.ones(MATRIX_SIZE, 1), new_mean - old_mean
    deviation, constraint = sympy.sqrt(x.dot(covariance * x)), sympy.Function("H")(x.dot(new_mean))
    log_determinant = sympy.Function("log_det")(*covariance)
    squared_distance = mean_change.dot(old_precision * mean_change)
    divergence = ((old_precision * covariance).trace() + squared_distance - log_determinant - MATRIX_SIZE) / 2
    lagrangian = divergence + alpha * (phi * deviation - constraint) + _RHO * (ones.dot(new_mean) - 1)

    determinant = covariance.det(method="laplace")
    cofactors = covariance.applyfunc(determinant.diff)
    assert_claim(
        (cofactors.T * covariance).expand() == sympy.eye(MATRIX_SIZE) * determinant.expand(),
        "ln det Σ has the gradient Σ⁻¹",
    )
    new_precision = _make_symbolic_matrix("Q", MATRIX_SIZE)
    substitutions = dict(zip(map(log_determinant.diff, covariance), new_precision.T, strict=True))
    covariance_gradient = covariance.applyfunc(lagrangian.diff).xreplace(substitutions | {1 / deviation: 1 / root_u})
    (solution,) = sympy.linsolve(list(covariance_gradient), list(new_precision))
    (gain,) = _solve_coefficients(Matrix(MATRIX_SIZE, MATRIX_SIZE, list(solution)) - old_precision, x * x.T)

    mean_gradient = new_mean.applyfunc(lagrangian.diff)
    mean_gradient = mean_gradient.replace(lambda node: isinstance(node, sympy.Subs), lambda _: _H_SLOPE)
    return Stationarity(gain, *_solve_coefficients(old_precision * mean_change - mean_gradient, x, ones))


def _expand_products(expression: Expr) -> Iterator[tuple[Expr, ...]]:
    """Yield the ordered factors of each term of the expanded matrix expression."""
    if isinstance(expression, sympy.MatAdd):
        for term in expression.args:
            yield from _expand_products(term)
    elif isinstance(expression, sympy.MatMul):
        for combination in itertools.product(*map(_expand_products, expression.args)):
            yield sum(combination, ())
    else:
        yield (expression,)


def _collect_terms(expression: Expr) -> dict[tuple[Expr, ...], Expr]:
    """Map each matrix product to its nonzero coefficient, after replacing inner products by their scalars."""
    terms: dict[tuple[Expr, ...], Expr] = {}
    for factors in _expand_products(expression):
        coefficient = sympy.Mul(*(factor for factor in factors if not factor.is_Matrix))
        matrices: tuple[Expr, ...] = ()
        for matrix in (factor for factor in factors if factor.is_Matrix):
            matrices += (matrix,)
            for product, scalar in _INNER_PRODUCTS.items():
                if matrices[-len(product) :] == product:
                    matrices, coefficient = matrices[: -len(product)], coefficient * scalar
        terms[matrices] = terms.get(matrices, 0) + coefficient
    return {product: coefficient for product, coefficient in terms.items() if not is_zero(coefficient)}


def _reduce_to_scalar(expression: Expr) -> Expr:
    terms = _collect_terms(expression)
    assert_claim(set(terms) == {()}, "a 1×1 product reduces to known scalars")
    return terms[()]


@cache
def derive_covariance_update() -> tuple[Expr, Expr]:
    """Return β in Σ′ = Σ − β·ΣxxᵀΣ, and u = xᵀΣ′x, given Σ′⁻¹ = Σ⁻¹ + q·xxᵀ."""
    new_covariance = _SIGMA - _BETA * _SIGMA * _X * _X.T * _SIGMA
    terms = _collect_terms((_SIGMA.inv() + q * _X * _X.T) * new_covariance)
    assert_claim(terms.pop(()) == 1 and len(terms) == 1, "one equation in β makes Σ′ the inverse")
    (beta,) = sympy.solve(*terms.values(), _BETA)
    return beta, sympy.factor(_reduce_to_scalar(_X.T * new_covariance * _X).subs(_BETA, beta))


@cache
def derive_mean_update() -> tuple[Expr, Expr]:
    """Return τ/H′(m′) for μ′ = μ + τ·Σ(x − x̄1), and the new mean return m′ = μ′·x."""
    _, x_coefficient, ones_coefficient = derive_stationarity()
    new_mean = _MU + _SIGMA * (x_coefficient * _X + ones_coefficient * _ONES)
    (rho,) = sympy.solve(_reduce_to_scalar(_ONES.T * new_mean) - 1, _RHO)
    direction = _SIGMA * (_X - _X_BAR * _ONES)
    residual = _collect_terms(new_mean.subs(_RHO, rho) - _MU - x_coefficient * direction)
    assert_claim(not residual, "the mean moves along Σ(x − x̄1)")
    (variance,) = sympy.solve(_reduce_to_scalar(_X.T * direction) - spread, v)
    new_return = _reduce_to_scalar(_X.T * (_MU + tau * direction)).subs(v, variance)
    return x_coefficient / _H_SLOPE, sympy.expand(new_return)
