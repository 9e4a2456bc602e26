"""Transformations of piecewise expressions.

Lifting the conditions to the root leaves smooth branches, so the slope of sqrt(Max(z, 0)) for z < 0 is 0 and not 0/0.
"""

from functools import cache

import sympy

from klplug.errors import ParameterError
from klplug.formulas.functions import Expr, Where, differentiate_expression, replace_arguments

_MAX_CONDITION_DEPTH = 6


@cache
def _find_conditions(expression: Expr) -> tuple[tuple[Expr, Expr], ...]:
    """Return the distinct conditions (a, b), meaning a > b, each after the conditions nested in its operands."""
    own_conditions = [expression.args[:2]] if isinstance(expression, Where) else []
    argument_conditions = [_find_conditions(argument) for argument in expression.args]
    return tuple(dict.fromkeys([*sum(argument_conditions[:2], ()), *own_conditions, *sum(argument_conditions[2:], ())]))


@cache
def _assume_condition(expression: Expr, condition: tuple[Expr, Expr], *, is_true: bool) -> Expr:
    """Replace each `Where` on `condition` with the branch that `is_true` selects."""
    if isinstance(expression, Where) and expression.args[:2] == condition:
        return _assume_condition(expression.args[2 if is_true else 3], condition, is_true=is_true)
    return replace_arguments(
        expression, (_assume_condition(argument, condition, is_true=is_true) for argument in expression.args)
    )


def lift_conditions(expression: Expr, depth: int = 0) -> Expr:
    """Return an equivalent expression with every `Where` at the root, or at the root of a term of a sum."""
    conditions = _find_conditions(expression)
    if not conditions:
        return expression
    if expression.is_Add and len(conditions) > 2:  # lifting jointly would multiply the terms' branch counts
        return sympy.Add(*(lift_conditions(term, depth) for term in expression.args))
    first_condition = conditions[0]
    # A condition that is already at the root duplicates no subexpression, so it does not count toward the limit.
    depth += not (isinstance(expression, Where) and expression.args[:2] == first_condition)
    if depth > _MAX_CONDITION_DEPTH:
        raise ParameterError(
            f"a formula can nest or multiply at most {_MAX_CONDITION_DEPTH} piecewise functions (Max, Min, Abs); "
            "rewrite it as a single Piecewise"
        )
    branches = (_assume_condition(expression, first_condition, is_true=is_true) for is_true in (True, False))
    return Where(*first_condition, *(lift_conditions(branch, depth) for branch in branches))


@cache
def resolve_ties_leftward(expression: Expr, symbol: Expr) -> Expr:
    """Rewrite each `Where` so that at a = b it selects the branch that applies at slightly smaller `symbol`."""
    if not isinstance(expression, Where):
        return replace_arguments(expression, (resolve_ties_leftward(argument, symbol) for argument in expression.args))
    a, b = expression.args[:2]
    then, otherwise = (resolve_ties_leftward(branch, symbol) for branch in expression.args[2:])
    difference_slope = differentiate_expression(b - a, symbol)
    if difference_slope.is_number:
        return Where(difference_slope, 0, Where(b, a, otherwise, then), Where(a, b, then, otherwise))
    return Where(a, b, then, Where(b, a, otherwise, Where(difference_slope, 0, then, otherwise)))
