"""Hindsight benchmarks, which are fitted to the whole market before the backtest."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np
from numba import types

from klplug import DataError, LimitError, Market, ParameterError, Recipe, Strategy
from klplug.kernels import (
    INPUT_MATRIX,
    MAX_MATRIX_ASSETS,
    POLYTOPE,
    VECTOR,
    FloatArray,
    Polytope,
    compile_lazily,
    fill_vector,
    kernel,
    minimize_separable_on_polytope,
)
from klplug_builtin.strategies.baselines import CRP
from klplug_builtin.strategies.log_optimal import WARM_START_SCALE, ascend_log_growth, maximize_log_growth

_get_compiled_maximizer = compile_lazily(maximize_log_growth, types.none(INPUT_MATRIX, INPUT_MATRIX, VECTOR))
_MAX_LEVERAGE = 1000


@kernel(allocates=True)
def _maximize_within(
    relatives: FloatArray, tradable_mask: FloatArray, scores: FloatArray, weights: FloatArray, polytope: Polytope
) -> bool:
    """Maximize the log growth from the projection of 1/N. The projection of `scores` is a sparse warm start."""
    n = len(weights)
    variances, warm_start = np.empty(n), np.empty(n)
    fill_vector(variances, 1.0)
    if not minimize_separable_on_polytope(polytope, variances, np.zeros(n), weights):
        return False
    if not minimize_separable_on_polytope(polytope, variances, scores, warm_start):
        return False
    ascend_log_growth(relatives, tradable_mask, weights, warm_start, polytope)
    return True


_get_limited_maximizer = compile_lazily(
    _maximize_within, types.boolean(INPUT_MATRIX, INPUT_MATRIX, VECTOR, VECTOR, POLYTOPE)
)


def _check_market(market: object) -> None:
    if not isinstance(market, Market):
        raise DataError(f"market must be a Market, got {type(market).__name__}; convert it with Market.from_prices")


@dataclass(frozen=True)
class BestAsset(Strategy):
    """The asset with the highest total growth, chosen in hindsight.

    Tied assets get equal weights. It cannot run live or be a member of `Fused`. The registry name is `best-asset`, and
    there are no parameters.
    """

    name = "best-asset"
    hindsight = True

    @override
    def fit(self, market: Market) -> Strategy:
        _check_market(market)
        with np.errstate(divide="ignore"):  # a total loss has a relative of 0
            log_growth = np.nansum(np.log(market.relatives), axis=0)
        log_growth[market.listed_at >= market.periods] = -np.inf
        is_best = log_growth >= log_growth.max() - 1e-12  # ties are split, so column order is irrelevant
        return CRP(tuple((is_best / is_best.sum()).tolist()))


@dataclass(frozen=True)
class _SignedCRP(Strategy):
    """A constant rebalanced portfolio that may have short positions."""

    name = "crp"
    weights: tuple[float, ...]

    @override
    def recipe(self, assets: int) -> Recipe:
        return replace(CRP((1 / assets,) * assets).recipe(assets), parameters=self.weights)


@dataclass(frozen=True)
class BCRP(Strategy):
    """The best constant rebalanced portfolio, chosen in hindsight (Cover 1991).

    If the set of tradable assets changes, the weights are renormalized over the tradable assets in each period, and
    the optimum is a local one. It cannot run live or be a member of `Fused`. The registry name is `bcrp`, and there
    are no parameters. A market of more than 10,000 assets raises `LimitError`. Under `PortfolioLimits`, it is the best
    portfolio that satisfies them.
    """

    name = "bcrp"
    hindsight = True

    @override
    def fit(self, market: Market) -> Strategy:
        relatives, tradable_mask = _build_problem(market)
        weights = np.empty(len(market.assets))
        _get_compiled_maximizer()(relatives, tradable_mask, weights)
        return CRP(tuple(weights.tolist()))

    @override
    def fit_within(self, market: Market, polytope: Polytope) -> Strategy:
        relatives, tradable_mask = _build_problem(market)
        weights, scores = np.empty(len(market.assets)), WARM_START_SCALE * (relatives.mean(axis=0) - 1)
        if not _get_limited_maximizer()(relatives, tradable_mask, scores, weights, polytope):
            raise ParameterError("bcrp found no portfolio that satisfies the limits; loosen them")
        if np.abs(weights).max() > _MAX_LEVERAGE:
            raise ParameterError(
                f"bcrp's leverage exceeds {_MAX_LEVERAGE:,}, and may be unbounded; lower it with `max_gross_exposure`"
            )
        if market.complete and (relatives @ weights).min() <= 0:
            raise ParameterError(
                "bcrp cannot start its search: the portfolio nearest to 1/N within the limits is ruined; loosen them"
            )
        return _SignedCRP(tuple(weights.tolist()))


def _build_problem(market: Market) -> tuple[FloatArray, FloatArray]:
    """Return the arguments `relatives` and `tradable_mask` of `maximize_log_growth`."""
    _check_market(market)
    relatives, n = market.relatives, len(market.assets)
    if n > MAX_MATRIX_ASSETS:
        raise LimitError(f"bcrp is limited to {MAX_MATRIX_ASSETS:,} assets, got {n:,}; select fewer assets")
    if market.complete:
        return relatives, np.empty((0, n))
    tradable_mask = (np.arange(market.periods)[:, None] == market.listed_at).astype(float)
    tradable_mask[1:][relatives[:-1] > 0] = 1.0
    return np.where(np.isnan(relatives), 1.0, relatives) * tradable_mask, tradable_mask
