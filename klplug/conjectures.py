"""Empirical tests of the paper's two conjectures on a market."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from klplug.errors import ParameterError
from klplug.market.market import Market
from klplug.simulation.simulate import simulate_strategy
from klplug.stats.dominance import dominates, effective_set
from klplug.strategies.base import Strategy, strategy
from klplug.trading.terms import resolve_config
from klplug.utils.typing import FloatArray
from klplug.utils.validation import DominanceOrder, PositiveInt, validate_parameter

CORRELATION, FED, FED_IN_HINDSIGHT = "correlation", "fed", "fed (hindsight)"
WHOLE_SAMPLE = "whole"


class Trial(NamedTuple):
    """The result of one dominance comparison. The field names are keys of the command line's JSON output."""

    conjecture: str
    market: str
    order: int
    fee: float
    stretch: str
    """The label of the subperiod: "whole" or "part N"."""
    subject: str
    """The spec string of the strategy that is conjectured to be undominated."""
    dominated_by: list[str]
    """The spec strings of the alternatives that dominate `subject`; empty if the conjecture holds."""


def iter_trials(market: Market, orders: Sequence[int], fee: float, parts: int) -> Iterator[Trial]:
    """Test each conjecture at each order, on the whole sample and on `parts` equal subperiods of the same runs."""
    config = resolve_config(market, {"fee": fee})
    orders = validate_parameter("each order", orders, list[DominanceOrder])
    variants: tuple[Strategy, ...] = strategy("fed").get_parameters()["members"]

    @cache
    def compute_returns(candidate: Strategy) -> FloatArray:
        return simulate_strategy(candidate, market, config).outputs.growth - 1

    for order, (label, periods) in itertools.product(orders, _split_periods(market, parts).items()):
        variant_returns = np.column_stack([compute_returns(variant)[periods] for variant in variants])
        effective_variants = itertools.compress(variants, effective_set(variant_returns, order))
        comparisons: list[tuple[str, Strategy, Sequence[Strategy]]] = [
            *map(_build_correlation_comparison, variants),
            (FED, strategy("fed", dominance_order=order, fee=fee), variants),
            (FED_IN_HINDSIGHT, strategy("fed", members=effective_variants, dominance_order=None, fee=fee), variants),
        ]
        for conjecture, subject, alternatives in comparisons:
            dominated_by = [
                str(alternative)
                for alternative in alternatives
                if dominates(compute_returns(alternative)[periods], compute_returns(subject)[periods], order)
            ]
            yield Trial(conjecture, market.name, order, fee, label, str(subject), dominated_by)


def _build_correlation_comparison(variant: Strategy) -> tuple[str, Strategy, list[Strategy]]:
    """Return the conjecture, subject and alternatives for a `variant` that has the default (trace) transform."""
    subject = variant.with_parameters(transform="correlation")
    return CORRELATION, subject, [variant, variant.with_parameters(transform="none")]


def _split_periods(market: Market, parts: int) -> dict[str, slice]:
    """Return the whole sample and, if `parts` > 1, each subperiod, by label."""
    if validate_parameter("parts", parts, PositiveInt) > market.periods:
        raise ParameterError(f"`parts` must be at most the {market.periods} periods of {market.name}, got {parts}")
    bounds = itertools.pairwise(market.periods * np.arange(parts + 1) // parts if parts > 1 else ())
    return {WHOLE_SAMPLE: slice(None)} | {
        f"part {number}": slice(start, stop) for number, (start, stop) in enumerate(bounds, 1)
    }
