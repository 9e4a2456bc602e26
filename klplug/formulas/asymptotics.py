"""Numerically stable branches for formulas in the regions where one exponential dominates another.

In such a region the dominant exponential is factored out of each sum: log(1 + exp(u)) becomes u + log1p(exp(-u)), and
tanh(u) becomes 1 minus a small term. The result cannot overflow, and its derivatives have no catastrophic cancellation.
Near u = 0 the formula is unchanged.

A *gap* is the difference of two exponents. In each branch, `large_gaps` are known to exceed `_GAP_THRESHOLD`, and
`small_gaps` are known not to exceed it in magnitude.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import sympy

from klplug.formulas.functions import (
    Expr,
    Where,
    build_power,
    cosh,
    erf,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    power,
    replace_arguments,
    sinh,
    tanh,
)

type Gaps = tuple[Expr, ...]

_GAP_THRESHOLD = 2
_NEGLIGIBLE_EXPONENT = -45  # for s < exp(-45), log1p(s) equals s in float64
_MAX_SPLIT_DEPTH = 3
_ZERO, _ONE = sympy.S.Zero, sympy.S.One
_EXPONENTIAL_FORMS: dict[Expr, Expr] = {
    cosh: lambda u: (exp(u) + exp(-u)) / 2,
    sinh: lambda u: (exp(u) - exp(-u)) / 2,
    expm1: lambda u: exp(u) - 1,
}
# 1 − f(u) for the odd functions f whose limit is 1.
_COMPLEMENTS: dict[Expr, Expr] = {tanh: lambda u: 2 * exp(-2 * u) / (1 + exp(-2 * u)), erf: erfc}


@cache
def add_asymptotic_branches(expression: Expr) -> Expr:
    """Return an equivalent piecewise expression with a numerically stable branch for each large gap."""
    if isinstance(expression, Where):
        return Where(*expression.args[:2], *map(add_asymptotic_branches, expression.args[2:]))
    if expression.is_Add and (expression.has(Where) or len(set(_iter_gaps(expression))) > 2):
        return sympy.Add(*map(add_asymptotic_branches, expression.args))
    return _split_on_gaps(expression, (), ())


def _split_on_gaps(expression: Expr, large_gaps: Gaps, small_gaps: Gaps) -> Expr:
    """Branch recursively on whether the first undecided gap is large and positive, large and negative, or small."""

    def is_undecided(gap: Expr) -> bool:
        return not _infer_gap_sign(gap, large_gaps) and not any(
            0 < abs(_compute_gap_ratio(gap, known_gap)) <= 2 for known_gap in small_gaps
        )

    def build_tail_branch(signed_gap: Expr) -> Expr:
        branch_gaps = (*large_gaps, signed_gap)
        return _split_on_gaps(_rewrite_asymptotically(expression, branch_gaps), branch_gaps, small_gaps)

    can_split = len(large_gaps + small_gaps) < _MAX_SPLIT_DEPTH
    gap = next(filter(is_undecided, _iter_gaps(expression)), None) if can_split else None
    if gap is None:
        return _add_underflow_branch(expression, large_gaps)
    positive_branch, negative_branch = build_tail_branch(gap), build_tail_branch(-gap)
    central_branch = _split_on_gaps(expression, large_gaps, (*small_gaps, gap))
    return Where(gap, _GAP_THRESHOLD, positive_branch, Where(-gap, _GAP_THRESHOLD, negative_branch, central_branch))


def _add_underflow_branch(expression: Expr, large_gaps: Gaps) -> Expr:
    """Add a branch in which log1p(s) is replaced by s under a logarithm or a power.

    The outer function can be representable after s underflows, so the exponent of s must be factored out.
    """
    for node in sympy.preorder_traversal(expression):
        if node.func in (log, power) or (node.is_Pow and not (node.exp.is_Integer and node.exp > 0)):
            operand = next((factor for factor in sympy.Mul.make_args(node.args[0]) if isinstance(factor, log1p)), None)
            if operand is None:
                continue
            exponent, _ = _factor_exponential(operand.args[0], large_gaps)
            if _infer_gap_sign(exponent, large_gaps) < 0:
                underflow_form = _rewrite_asymptotically(expression.xreplace({operand: operand.args[0]}), large_gaps)
                return Where(_NEGLIGIBLE_EXPONENT, exponent, underflow_form, expression)
    return expression


def _iter_gaps(expression: Expr, *, is_under_log_or_power: bool = False) -> Iterator[Expr]:
    """Yield the nonconstant gaps, innermost first. A sum has gaps only under a logarithm or a power."""
    is_log_or_power = expression.func in (log, log1p, power, sympy.Pow)
    for argument in expression.args:
        yield from _iter_gaps(argument, is_under_log_or_power=is_under_log_or_power or is_log_or_power)
    gaps = []
    if expression.func in _EXPONENTIAL_FORMS or expression.func in _COMPLEMENTS:
        gaps = [expression.args[0]]
    elif isinstance(expression, log1p) or (expression.is_Add and is_under_log_or_power):
        terms = expression.args if expression.is_Add else sympy.Add.make_args(1 + expression.args[0])
        gaps = [a - b for a, b in combinations([_factor_exponential(term, ())[0] for term in terms], 2)]
    yield from (gap for gap in gaps if not gap.is_number)


def _compute_gap_ratio(gap: Expr, known_gap: Expr) -> Expr:
    """Return gap/known_gap if it is a rational number, and otherwise 0."""
    coefficient, term = sympy.Add.make_args(known_gap)[-1].as_coeff_Mul()
    ratio = gap.as_coefficients_dict().get(term, _ZERO) / coefficient
    return ratio if gap - ratio * known_gap == 0 else _ZERO


def _infer_gap_sign(gap: Expr, large_gaps: Gaps) -> int:
    """Return the sign of `gap` if `large_gaps` determine it, and otherwise 0."""
    return next(
        (1 if ratio > 0 else -1 for known_gap in large_gaps if (ratio := _compute_gap_ratio(gap, known_gap))), 0
    )


@cache
def _rewrite_asymptotically(expression: Expr, large_gaps: Gaps) -> Expr:
    """Return the form of `expression` that is numerically stable where `large_gaps` are large."""
    if not expression.is_Add:
        exponent, cofactor = _factor_exponential(expression, large_gaps)
        return exp(exponent) * cofactor
    return sympy.Add(*(_separate_limit(_rewrite_asymptotically(term, large_gaps)) for term in expression.args))


def _separate_limit(term: Expr) -> Expr:
    """Rewrite 1/(1 + s) as 1 − s/(1 + s), so that the 1 cancels exactly against other terms of the enclosing sum."""
    coefficient, factor = term.as_coeff_Mul()
    if factor.is_Pow and factor.exp == -1 and factor.has(exp) and (limit := factor.base.as_coeff_Add()[0]):
        return coefficient / limit - coefficient / limit * (factor.base - limit) * factor
    return term


@cache
def _factor_exponential(expression: Expr, large_gaps: Gaps) -> tuple[Expr, Expr]:
    """Return (exponent, cofactor) such that `expression` equals exp(exponent)·cofactor."""
    if expression.is_number or expression.is_Symbol:
        return _ZERO, expression
    node_type, operand = expression.func, expression.args[0]
    if node_type is exp:
        return _rewrite_asymptotically(operand, large_gaps), _ONE
    if expression.is_Add:
        return _factor_sum(_rewrite_asymptotically(expression, large_gaps), large_gaps)
    if expression.is_Mul:
        exponents, cofactors = zip(
            *(_factor_exponential(factor, large_gaps) for factor in expression.args), strict=True
        )
        return sympy.Add(*exponents), sympy.Mul(*cofactors)
    if node_type in (sympy.Pow, power):
        exponent, cofactor = _factor_exponential(operand, large_gaps)
        return exponent * expression.args[1], build_power(cofactor, expression.args[1])
    if node_type in (log, log1p):
        exponent, cofactor = _factor_exponential(operand if node_type is log else 1 + operand, large_gaps)
        limit, remainder = cofactor.as_coeff_Add()
        log_cofactor = log(limit) + log1p(remainder / limit) if limit > 0 and remainder != 0 else log(cofactor)
        return _ZERO, exponent + log_cofactor
    if node_type in _EXPONENTIAL_FORMS and _infer_gap_sign(operand, large_gaps):
        return _factor_exponential(_EXPONENTIAL_FORMS[node_type](operand), large_gaps)
    if node_type in _COMPLEMENTS and (sign := _infer_gap_sign(operand, large_gaps)):
        return _ZERO, sign * (1 - _COMPLEMENTS[node_type](sign * operand))
    return _ZERO, replace_arguments(
        expression, (_rewrite_asymptotically(argument, large_gaps) for argument in expression.args)
    )


def _factor_sum(expression: Expr, large_gaps: Gaps) -> tuple[Expr, Expr]:
    """Factor the dominant exponential out of a sum. The exponent is 0 if no term is known to dominate."""
    terms = [_factor_exponential(term, large_gaps) for term in sympy.Add.make_args(expression)]
    for dominant_exponent, _ in terms:
        signs = {_infer_gap_sign(dominant_exponent - exponent, large_gaps) for exponent, _ in terms}
        if len(terms) == 1 or (1 in signs and -1 not in signs):
            return dominant_exponent, sympy.Add(
                *(exp(exponent - dominant_exponent) * cofactor for exponent, cofactor in terms)
            )
    return _ZERO, expression
