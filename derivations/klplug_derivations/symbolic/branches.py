"""The lemmas on each smooth branch of a constraint and a link."""

import random
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import sympy

from klplug.formulas.functions import Where
from klplug_derivations.symbolic import scalar_lemmas
from klplug_derivations.symbolic.algebra import expand_expression, run_bounded, simplify_expression, substitute_values
from klplug_derivations.symbolic.curve_models import CurveModel, get_builtin_model
from klplug_derivations.symbolic.paths import Path, enumerate_paths
from klplug_derivations.symbolic.printers import format_source
from klplug_derivations.symbolic.scalar_lemmas import DroppedTerms, LemmaFormulas
from klplug_derivations.symbolic.symbols import Expr, lam, lam1, m, spread, v, y, z

_MAX_EXPANDED_TERM_COUNT = 12
_POINT_COUNT = 60


class Branch(NamedTuple):
    """A region on which h and f are smooth. `h` is None for an arbitrary constraint."""

    path: Path
    h: Expr | None
    f: Expr

    @property
    def is_gate_closed(self) -> bool:
        """Whether h or f is constant, so that there is no update."""
        return not ((self.h is None or self.h.has(z)) and self.f.has(m))


def select_branches(h: CurveModel | None, f: CurveModel, path: Path) -> Branch:
    """Return the branches of `h` and `f` that `path` takes."""
    return Branch(path, h and h.select_branch(path), f.select_branch(path))


def list_branches(h: CurveModel | None, f: CurveModel) -> list[Branch]:
    """Return the branches that are more than a single point, with symbolic parameters."""
    values = {**(h.values if h else {}), **f.values}
    paths = enumerate_paths(lambda path: select_branches(h, f, path), values)
    return [branch for path, branch in paths if not path.get_equalities()]


def _expand_coefficient(coefficient: Expr, definitions: Mapping[Expr, Expr]) -> Expr:
    """Return `coefficient` as a sum, with λ and λ′ substituted. A short polynomial in z is multiplied out."""
    terms = [term.xreplace(definitions) for term in sympy.Add.make_args(sympy.expand(coefficient))]
    total = sympy.Add(*(sympy.powsimp(term, combine="exp") for term in terms))
    if total.has(Where) or not total.is_polynomial(z):
        return total
    expanded = run_bounded(lambda: sympy.powsimp(expand_expression(total), combine="exp"), total)
    return expanded if len(sympy.Add.make_args(expanded)) <= _MAX_EXPANDED_TERM_COUNT else total


def expand_lemmas(derivatives: Mapping[Expr, Expr]) -> LemmaFormulas:
    """Return the lemmas for `derivatives` as `derive` prints them: simplified, and with a, b and c expanded."""
    simplified = {symbol: simplify_expression(value) for symbol, value in derivatives.items()}
    formulas = scalar_lemmas.specialize_lemmas(simplified)
    definitions = {lam: formulas.lam, lam1: sympy.powsimp(formulas.lam1, combine="exp")}
    a, b, c = (_expand_coefficient(coefficient, definitions) for coefficient in formulas[-3:])
    return formulas._replace(lam1=definitions[lam1], a=a, b=b, c=c)


@cache
def derive_variant(constraint: str, link: str) -> tuple[LemmaFormulas, DroppedTerms]:
    """Derive one of the paper's six variants on the only branch whose gate is open."""
    branches = list_branches(get_builtin_model(constraint), get_builtin_model(link))
    ((_, h, f),) = (branch for branch in branches if not branch.is_gate_closed)
    formulas = scalar_lemmas.specialize_lemmas(scalar_lemmas.compute_derivatives(h, f))
    return formulas, scalar_lemmas.prove_dropped_terms(h, f)


def generate_points(path: Path, symbols: Collection[Expr], *, is_wide: bool = False) -> Iterator[dict[Expr, Expr]]:
    """Yield rational values of `symbols` on `path`, with y = ±1 and C ≤ v: the simplest, then a seeded sample.

    `is_wide` is that of `Path.list_points`, and is also the fallback if no default point is on `path`.
    """
    compared = (symbol for left, right, _ in path.comparisons for symbol in (left - right).free_symbols)
    candidates = {
        symbol: [sympy.S.NegativeOne, sympy.S.One] if symbol == y else path.list_points(symbol, is_wide=is_wide)
        for symbol in sorted({*symbols, *compared} - path.values.keys(), key=str)
    }
    if not all(candidates.values()):
        return
    generator, simplest = random.Random(0), {symbol: values[0] for symbol, values in candidates.items()}
    stop = None if is_wide else 4
    neighbors = [simplest | {symbol: value} for symbol, values in candidates.items() for value in values[1:stop]]
    others = [{symbol: generator.choice(values) for symbol, values in candidates.items()} for _ in range(_POINT_COUNT)]
    needs_fallback = not is_wide
    for point in (simplest, *neighbors, *others):
        if point.get(spread, 0) <= point.get(v, sympy.oo) and path.contains_point(point):
            needs_fallback = False
            yield point
    if needs_fallback:
        yield from generate_points(path, symbols, is_wide=True)


def format_point(point: Mapping[Expr, Expr]) -> dict[str, str]:
    """Return `point` with the names and the syntax of claims."""
    return {format_source(symbol): str(value) for symbol, value in point.items()}


def describe_point(point: Mapping[str, object]) -> str:
    """Return `point` as a list of equations."""
    return ", ".join(
        f"{name} = {value:.9g}" if isinstance(value, float) else f"{name} = {value}" for name, value in point.items()
    )


def substitute_parameters(branch: Branch) -> Branch:
    """Return `branch` with each parameter replaced by its value."""
    h = None if branch.h is None else substitute_values(branch.h, branch.path.values)
    return Branch(branch.path, h, substitute_values(branch.f, branch.path.values))
