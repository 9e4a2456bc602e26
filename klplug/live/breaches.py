"""The limits that one portfolio, or the trade to it, exceeds."""

from typing import Any

import numpy as np
from scipy import sparse

from klplug.kernels.limits import LIMIT_TOLERANCE, Polytope
from klplug.limits.binding import build_polytope
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.market.market import Market
from klplug.utils.typing import BoolArray, FloatArray


def stack_linear_limits(polytope: Polytope, asset_count: int) -> tuple[Any, FloatArray, FloatArray]:
    """Return a sparse matrix with a row for each bound on a weight and each linear limit, and the rows' bounds.

    `asset_count` may exceed the polytope's, for the cash of an account whose market has none.
    """
    shape = len(polytope.row_lower), asset_count
    rows = sparse.csr_array((polytope.row_values, polytope.row_columns, polytope.row_starts), shape)
    matrix = sparse.vstack([sparse.eye_array(len(polytope.lower), asset_count), rows], format="csr")
    return matrix, np.append(polytope.lower, polytope.row_lower), np.append(polytope.upper, polytope.row_upper)


def list_breaches(
    limits: object, market: Market, has_price: BoolArray, weights: FloatArray, turnover: float = 0.0
) -> list[str]:
    """Name each of `limits` that `weights`, or the `turnover` of the trade to them, exceeds, with its value.

    An asset with no price and no position has no bounds.
    """
    if not isinstance(limits, PortfolioLimits):
        return []
    polytope, weights = build_polytope(limits, market.assets, market.cash_index), weights[: len(market.assets)]
    matrix, lower, upper = stack_linear_limits(polytope, len(weights))
    values = matrix @ weights
    is_bounded = np.append(has_price | (weights != 0), np.ones(len(polytope.row_lower), bool))
    names = [*(f"the weight of {asset}" for asset in market.assets), *(limit.name for limit in limits.linear_limits)]
    is_broken = is_bounded & (abs(values - values.clip(lower, upper)) > LIMIT_TOLERANCE)
    breaches = [f"{names[row]} ({values[row]:.4%})" for row in np.flatnonzero(is_broken)]
    gross_exposure = abs(weights) @ (np.arange(len(weights)) != market.cash_index)
    if gross_exposure > polytope.max_gross_exposure + LIMIT_TOLERANCE:
        breaches.append(f"`max_gross_exposure` ({gross_exposure:.4%})")
    if limits.max_turnover is not None and turnover > limits.max_turnover + LIMIT_TOLERANCE:
        breaches.append(f"`max_turnover` ({turnover:.4%})")
    return breaches
