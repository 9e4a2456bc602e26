"""Enumeration of the execution paths of a function whose branches depend on symbolic values."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import mpmath
import sympy
from sympy import Rational, oo

from klplug.errors import LimitError
from klplug.formulas.functions import Where, replace_arguments
from klplug_derivations.symbolic.algebra import Interval, substitute_values
from klplug_derivations.symbolic.evaluation import DIGIT_COUNT, evaluate_at_point
from klplug_derivations.symbolic.symbols import Expr

_MAX_PATH_COUNT = 256
_MAX_PRINTED_DENOMINATOR = 10**12  # a larger one approximates an irrational threshold
_OFFSETS = tuple(map(Rational, ("1", "1/2", "1/10", "2", "1/100", "5", "13/37")))
_WIDE_OFFSETS = tuple(
    digit * Rational(10) ** exponent for exponent in (0, 1, -1, 2, -2, 3, -3, 4, 5) for digit in range(1, 10)
)
_FRACTIONS = tuple(map(Rational, ("1/2", "1/5", "9/10")))

type _Bound = tuple[Expr, int]
"""A number, and the sign of an infinitesimal that is added to it, so that tuple order compares strict bounds."""


class Comparison(NamedTuple):
    """The result of one test `left > right`."""

    left: Expr
    right: Expr
    is_greater: bool

    def to_relation(self) -> Expr:
        """Return the inequality that holds, solved for the symbol if it is linear, with a constant on the right."""
        if len((difference := self.left - self.right).free_symbols) == 1:
            term, threshold, is_increasing = _normalize_difference(difference)
            if term.is_Symbol and threshold.q < _MAX_PRINTED_DENOMINATOR:
                sides = (term, threshold) if is_increasing else (threshold, term)
                if sides != self[:2]:
                    return Comparison(*sides, self.is_greater).to_relation()
        if self.left.is_number:
            return (sympy.Lt if self.is_greater else sympy.Ge)(self.right, self.left, evaluate=False)
        return (sympy.Gt if self.is_greater else sympy.Le)(self.left, self.right, evaluate=False)


def _convert_to_rational(constant: Expr) -> Expr:
    if constant.is_Rational:
        return constant
    if not mpmath.isfinite(value := evaluate_at_point(constant, {})) or not abs(mpmath.mag(value or 1)) < 1024:
        raise LimitError("a condition compares with a constant that is outside the float64 range")
    return Rational(mpmath.nstr(value, 3 * DIGIT_COUNT))


@lru_cache(maxsize=4096)
def _normalize_difference(difference: Expr) -> tuple[Expr, Expr, bool]:
    """Write `difference` as scale·(term − threshold); return the term, the threshold and whether scale > 0."""
    constant, variable_part = difference.as_independent(*difference.free_symbols, as_Add=True)
    scale, term = variable_part.as_independent(*difference.free_symbols, as_Add=False)
    if term.could_extract_minus_sign():
        scale, term = -scale, -term
    return term, _convert_to_rational(-constant / scale), bool(_convert_to_rational(scale) > 0)


class Path:
    """One sequence of branch decisions, and the bounds that they imply.

    `values` are parameter values. They determine which branches are feasible, and are not substituted into results.
    """

    def __init__(self, values: Mapping[Expr, Expr], decisions: tuple[bool, ...] = ()) -> None:
        self.values = values
        self.comparisons: list[Comparison] = []
        self._decisions = decisions
        self._bounds: dict[Expr, tuple[_Bound, _Bound]] = {}

    def restrict_symbol(self, symbol: Expr, interval: Interval) -> None:
        """Assume that `symbol` is in the open `interval`."""
        low, high = self._get_bounds(symbol)
        self._bounds[symbol] = max(low, (interval[0], 1)), min(high, (interval[1], -1))

    def is_greater(self, left: Expr, right: Expr) -> bool:
        """Decide `left > right`. Unless earlier decisions imply the result, the path forks here."""
        difference = substitute_values(left - right, self.values)
        if difference.is_number:
            return bool(evaluate_at_point(difference, {}) > 0)
        term, threshold, is_increasing = _normalize_difference(difference)
        low, high = self._get_bounds(term)
        above = max(low, (threshold, int(is_increasing))), high
        below = low, min(high, (threshold, int(is_increasing) - 1))
        if above[0] > above[1] or below[0] > below[1]:
            return (above[0] <= above[1]) == is_increasing
        index = len(self.comparisons)
        is_greater = self._decisions[index] if index < len(self._decisions) else True
        self.comparisons.append(Comparison(left, right, is_greater))
        self._bounds[term] = above if is_greater == is_increasing else below
        return is_greater

    def assume_positive(self, expression: Expr) -> Path | None:
        """Return the part of this completed path on which `expression` > 0, or None if that is infeasible."""
        path = Path(self.values)
        path.comparisons, path._bounds = list(self.comparisons), dict(self._bounds)
        return path if path.is_greater(expression, sympy.S.Zero) else None

    def select_branch(self, expression: Expr) -> Expr:
        """Replace each conditional in `expression` with the branch that this path takes."""
        if isinstance(expression, Where):
            left, right = map(self.select_branch, expression.args[:2])
            return self.select_branch(expression.args[2 if self.is_greater(left, right) else 3])
        if not expression.has(Where):
            return expression
        return replace_arguments(expression, map(self.select_branch, expression.args))

    def list_relations(self) -> list[Expr]:
        """Return the inequalities that define this path, without those that later ones imply."""
        later_path = Path(self.values)
        for comparison in reversed(self.comparisons):
            later_path._decisions = (*(taken.is_greater for taken in later_path.comparisons), comparison.is_greater)
            later_path.is_greater(comparison.left, comparison.right)
        return [comparison.to_relation() for comparison in reversed(later_path.comparisons)]

    def get_interval(self, symbol: Expr) -> Interval:
        """Return the bounds on `symbol` that the comparisons which are linear in it imply."""
        low, high = self._get_bounds(symbol)
        return low[0], high[0]

    def get_equalities(self) -> dict[Expr, Expr]:
        """Return the value of each term whose two bounds coincide."""
        return {term: low[0] for term, (low, high) in self._bounds.items() if low == high}

    def is_box(self) -> bool:
        """Return whether every comparison is linear in one symbol, so that the intervals describe the path exactly."""
        return all(term.is_Symbol for term in self._bounds)

    def contains_point(self, point: Mapping[Expr, Expr]) -> bool:
        """Return whether `point` satisfies each comparison for whose symbols it has values."""
        point = {**self.values, **point}
        return all(
            (evaluate_at_point(left - right, point) > 0) == is_greater
            for left, right, is_greater in self.comparisons
            if (left - right).free_symbols <= point.keys()
        )

    def list_points(self, symbol: Expr, *, is_wide: bool = False) -> list[Expr]:
        """Return rational values of `symbol` on this path, the simplest first.

        `is_wide` selects a finer grid over nine decades. It is also the fallback if no default point is on the path.
        """
        (low, high), offsets = self.get_interval(symbol), _WIDE_OFFSETS if is_wide else _OFFSETS
        candidates = [sign * offset for offset in offsets for sign in (1, -1)]
        if low.is_finite and high.is_finite:
            candidates += [low + (high - low) * fraction for fraction in _FRACTIONS]
        elif low.is_finite or high.is_finite:
            candidates += [low + offset if low.is_finite else high - offset for offset in offsets]
        points = [low] if low == high else [point for point in dict.fromkeys(candidates) if low < point < high]
        points = [point for point in points if self.contains_point({symbol: point})]
        return points if points or is_wide else self.list_points(symbol, is_wide=True)[: len(_OFFSETS)]

    def _get_bounds(self, term: Expr) -> tuple[_Bound, _Bound]:
        return self._bounds.get(term) or ((sympy.S.Zero if term.is_positive else -oo, 1), (oo, -1))


def enumerate_paths[T](
    function: Callable[[Path], T], values: Mapping[Expr, Expr] | None = None
) -> Iterator[tuple[Path, T]]:
    """Call `function` once for each feasible path, and yield the path and the result.

    A path is omitted only if it is proved infeasible. More than `_MAX_PATH_COUNT` paths raise `LimitError`.
    """
    pending: list[tuple[bool, ...]] = [()]
    for _ in range(_MAX_PATH_COUNT):
        decisions = pending.pop()
        result = function(path := Path(values or {}, decisions))
        taken = tuple(comparison.is_greater for comparison in path.comparisons)
        pending += [(*taken[:index], False) for index in range(len(decisions), len(taken))]
        yield path, result
        if not pending:
            return
    raise LimitError(f"the function has more than {_MAX_PATH_COUNT} branches")


def join_paths(results: list[tuple[Path, Expr]], depth: int = 0) -> Expr:
    """Return the conditional expression whose branches are the complete output of `enumerate_paths`."""
    if len(results) == 1:
        return results[0][1]
    if_true, if_false = sympy.sift(results, lambda result: result[0].comparisons[depth].is_greater, binary=True)
    return Where(*results[0][0].comparisons[depth][:2], join_paths(if_true, depth + 1), join_paths(if_false, depth + 1))
