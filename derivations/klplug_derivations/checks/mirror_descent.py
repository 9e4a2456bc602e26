"""Symbolic proofs and numerical checks of the statements in Gopalan's lecture 17, on mirror descent."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial

import sympy
from sympy import Matrix, exp, log

from klplug.components.regularizer import Regularizer
from klplug.testing.regularizers import REGULARIZER_CHECKS
from klplug_derivations.checks.certificate import NUMERICAL, SYMBOLIC, Check, Obligation, compute_source_digest
from klplug_derivations.symbolic.symbols import Expr, ProofError, assert_claim

DIMENSION = 2
_NUMERICAL_DIMENSION = "N = 2, 3, 7"

_U, _V, _W = (Matrix(sympy.symbols(f"{name}:{DIMENSION}", positive=True)) for name in "uvw")
_THETA = Matrix(sympy.symbols(f"theta:{DIMENSION}", real=True))
_POSITIVE_CONSTANT = sympy.Symbol("r", positive=True)
_P, _Q = 1 + _POSITIVE_CONSTANT, 1 / (1 + _POSITIVE_CONSTANT)  # any p > 1, and any 0 < q < 1
_R, _S = sympy.Function("R"), sympy.Function("S")  # arbitrary regularizers

type _Proofs = dict[str, Callable[[], bool]]
"""The proof of one statement for each subject."""


def _sum_terms(term: Callable[[Expr], Expr], vector: Expr) -> Expr:
    return sympy.Add(*map(term, vector))


def _compute_half_squared_norm(vector: Expr, exponent: Expr) -> Expr:
    return _sum_terms(lambda entry: entry**exponent, vector) ** (2 / exponent) / 2


DUAL_PAIRS = {
    "entropy": (_sum_terms(lambda w: w * log(w) - w, _W), _sum_terms(exp, _THETA)),
    "euclidean": (_W.dot(_W) / 2, _THETA.dot(_THETA) / 2),
    "pnorm": (_compute_half_squared_norm(_W, _P), _compute_half_squared_norm(_THETA, _P / (_P - 1))),
    "log-barrier": (-_sum_terms(log, _W), _sum_terms(lambda theta: -1 - log(-theta), _THETA)),
    "tsallis": (
        _sum_terms(lambda w: -(w**_Q) / (_Q * (1 - _Q)), _W),
        _sum_terms(lambda theta: (sympy.factor(_Q - 1) * theta) ** sympy.factor(_Q / (_Q - 1)) / _Q, _THETA),
    ),
}
"""R and R* of each built-in regularizer, for positive weights."""


def _compute_gradient(function: Expr, variables: Expr) -> Expr:
    return variables.applyfunc(function.diff)


def _substitute_point(expression: Expr, variables: Expr, point: Expr) -> Expr:
    return expression.xreplace(dict(zip(variables, point, strict=True)))


def _simplify_powers(expression: Expr) -> Expr:
    """Distribute each power over the positive factors of its base, innermost first."""

    def simplify_power(power: Expr) -> Expr:
        base = sympy.factor_terms(sympy.together(sympy.powsimp(power.base)))
        return sympy.expand_power_base(base ** sympy.cancel(power.exp))

    return sympy.powsimp(expression.replace(lambda node: node.is_Pow, simplify_power))


def _is_identically_zero(expression: Expr) -> bool:
    return all(sympy.simplify(sympy.expand(_simplify_powers(entry))) == 0 for entry in Matrix([expression]))


@cache
def _prove_fenchel_equality(name: str) -> bool:
    """Prove R*(θ) = ⟨w, θ⟩ − R(w) at θ = ∇R(w), where the right-hand side is stationary in w."""
    primal, dual = DUAL_PAIRS[name]
    theta = _compute_gradient(primal, _W).applyfunc(_simplify_powers)
    return _is_identically_zero(_substitute_point(dual, _THETA, theta) + primal - _W.dot(theta))


@cache
def _prove_inverse_gradients(name: str) -> bool:
    """Prove ∇R*(∇R(w)) = w."""
    primal, dual = DUAL_PAIRS[name]
    theta = _compute_gradient(primal, _W).applyfunc(_simplify_powers)
    return _is_identically_zero(_substitute_point(_compute_gradient(dual, _THETA), _THETA, theta) - _W)


@cache
def _prove_convexity(name: str) -> bool:
    """Prove that the leading principal minors of the Hessian of R are positive."""
    hessian = sympy.hessian(DUAL_PAIRS[name][0], list(_W))
    return all(sympy.factor(hessian[:size, :size].det()).is_positive for size in range(1, DIMENSION + 1))


def _prove_duality(name: str) -> bool:
    return _prove_convexity(name) and _prove_fenchel_equality(name)


def _prove_simplex_entropy_dual() -> bool:
    """Prove that the softmax maximizes ⟨w, θ⟩ − Σ w ln w on the simplex, with the value ln Σ exp θ."""
    partition_sum = _sum_terms(exp, _THETA)
    softmax = _THETA.applyfunc(exp) / partition_sum
    objective = _W.dot(_THETA) - _sum_terms(lambda w: w * log(w), _W)
    gradient = sympy.expand_log(_substitute_point(_compute_gradient(objective, _W), _W, softmax))
    maximum = sympy.expand_log(_substitute_point(objective, _W, softmax))
    is_stationary = _is_identically_zero(gradient - sympy.ones(DIMENSION, 1) * gradient[0])
    return is_stationary and _is_identically_zero(maximum - log(partition_sum))


def _compute_divergence(point: Expr, origin: Expr, regularizer: Callable[..., Expr] = _R) -> Expr:
    """Return the Bregman divergence D(`point`, `origin`) of `regularizer`."""
    gradient = _compute_gradient(regularizer(*origin), origin)
    return regularizer(*point) - regularizer(*origin) - gradient.dot(point - origin)


def _compute_dual_point(point: Expr) -> Expr:
    """Return ∇R(`point`) for an arbitrary R."""
    return _compute_gradient(_R(*point), point)


def _compute_dual_divergence() -> Expr:
    """Return the divergence of R* from ∇R(u) to ∇R(v), using R*(∇R(w)) = ⟨w, ∇R(w)⟩ − R(w) and ∇R*(∇R(w)) = w."""
    dual_at_u, dual_at_v = (point.dot(_compute_dual_point(point)) - _R(*point) for point in (_U, _V))
    return dual_at_v - dual_at_u - _U.dot(_compute_dual_point(_V) - _compute_dual_point(_U))


def _make_identity_proof(compute_residual: Callable[[], Expr]) -> _Proofs:
    return {"any R": lambda: bool(Matrix([compute_residual()]).expand().is_zero_matrix)}


def _make_pair_proofs(prove_statement: Callable[[str], bool]) -> _Proofs:
    return {name: partial(prove_statement, name) for name in DUAL_PAIRS}


_PROOFS = {
    "dual pair": _make_pair_proofs(_prove_duality) | {"entropy on the simplex": _prove_simplex_entropy_dual},
    "Fenchel-Young": _make_pair_proofs(_prove_duality),
    "inverse gradient maps": _make_pair_proofs(_prove_inverse_gradients),
    "divergence 1: not negative": _make_pair_proofs(_prove_convexity),
    "divergence 2: additive": _make_identity_proof(
        lambda: (
            _compute_divergence(_U, _V, lambda *w: _R(*w) + _S(*w))
            - _compute_divergence(_U, _V)
            - _compute_divergence(_U, _V, _S)
        )
    ),
    "divergence 3: three points": _make_identity_proof(
        lambda: (
            _compute_divergence(_U, _V)
            + _compute_divergence(_V, _W)
            - _compute_divergence(_U, _W)
            - (_U - _V).dot(_compute_dual_point(_W) - _compute_dual_point(_V))
        )
    ),
    "divergence 6: duality": _make_identity_proof(lambda: _compute_divergence(_U, _V) - _compute_dual_divergence()),
    "divergence 7: gradient": _make_identity_proof(
        lambda: _compute_gradient(_compute_divergence(_U, _V), _U) - _compute_dual_point(_U) + _compute_dual_point(_V)
    ),
    "divergence 8: linear terms": _make_identity_proof(
        lambda: (
            _compute_divergence(_U, _V, lambda *w: _R(*w) + _THETA.dot(w) + _POSITIVE_CONSTANT)
            - _compute_divergence(_U, _V)
        )
    ),
}


def _matches_dual_pair(regularizer: Regularizer) -> bool:
    """Return whether the compiled R and R* of `regularizer` equal its entry in `DUAL_PAIRS` at a test point."""
    parameters, point = regularizer.parameters, [0.3, 0.9]
    values = {_POSITIVE_CONSTANT: parameters["p"] - 1 if "p" in parameters else 1 / parameters.get("q", 1) - 1}
    theta = regularizer.gradient(point)
    primal, dual = (
        _substitute_point(_substitute_point(function, _W, point), _THETA, theta).subs(values)
        for function in DUAL_PAIRS[regularizer.name]
    )
    return math.isclose(regularizer.value(point), primal) and math.isclose(regularizer.dual(theta), dual)


def _run_proof(prove_statement: Callable[[], bool]) -> None:
    assert_claim(prove_statement(), "the statement holds")


def _run_numerical_check(statement: str, regularizer: Regularizer) -> None:
    try:
        REGULARIZER_CHECKS[statement](regularizer)
    except AssertionError as error:
        raise ProofError(str(error)) from error
    if statement == "dual pair" and regularizer.name in DUAL_PAIRS and not _matches_dual_pair(regularizer):
        raise ProofError(f"regularizer {regularizer}: its kernels differ from the R and R* of the proofs")


def list_proofs() -> Iterator[Obligation]:
    """Yield each symbolic proof."""
    digest = compute_source_digest()
    for statement, proofs in _PROOFS.items():
        for subject, prove_statement in proofs.items():
            check = Check("lecture", subject, statement, ("positive weights",), SYMBOLIC, f"N = {DIMENSION}", digest)
            yield Obligation(check, partial(_run_proof, prove_statement))


def list_numerical_checks(regularizer: Regularizer) -> Iterator[Obligation]:
    """Yield each check in `REGULARIZER_CHECKS` on the compiled kernels of `regularizer`."""
    digest = compute_source_digest(regularizer)
    for statement in REGULARIZER_CHECKS:
        check = Check(
            "lecture", regularizer.name, statement, ("positive weights",), NUMERICAL, _NUMERICAL_DIMENSION, digest
        )
        yield Obligation(check, partial(_run_numerical_check, statement, regularizer))
