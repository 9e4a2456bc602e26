"""One period of an account: the exact cost of a trade, then the drift of the holdings."""

import math

from klplug.compiler.jit import kernel
from klplug.utils.typing import FloatArray


@kernel
def solve_net_budget(
    target_weights: FloatArray, budget: float, holdings: FloatArray, holdings_scale: float, fees: FloatArray
) -> float:
    """Solve for the amount that can be invested after proportional fees.

    The equation is `amount = budget - Σ feesᵢ·|amount·target_weightsᵢ - holdings_scale·holdingsᵢ|`. It is convex and
    piecewise linear, so Newton's method from `budget` ends on the exact root, usually after one step.

    Parameters
    ----------
    target_weights
        The portfolio to trade to.
    budget
        The fraction of wealth that is available for trading.
    holdings
        The value of each position before the trade.
    holdings_scale
        The factor that converts `holdings` to fractions of wealth.
    fees
        Each asset's fee, as a fraction of the value traded.

    Returns
    -------
    float
        The amount, as a fraction of wealth. It is negative if the fees cannot be paid.
    """
    amount = budget
    for _ in range(len(target_weights) + 2):
        cost = slope = 0.0
        for i in range(len(target_weights)):
            trade = amount * target_weights[i] - holdings_scale * holdings[i]
            signed_fee = math.copysign(fees[i], trade)
            cost += signed_fee * trade
            slope += signed_fee * target_weights[i]
        residual = amount + cost - budget
        if residual <= 4e-16:
            break
        if slope <= -1:
            return -1.0
        amount -= residual / (1 + slope)
    return amount


@kernel
def fill_missing_relative(relative: float) -> float:
    """Return `relative`, or 1 if it is NaN."""
    return relative if relative == relative else 1.0


@kernel
def step_account(
    weights: FloatArray, net_fraction: float, relatives: FloatArray, holdings: FloatArray, holdings_scale: float
) -> tuple[float, float]:
    """Trade from `holdings` to `weights`, and hold them for one period.

    Parameters
    ----------
    weights
        The portfolio to hold.
    net_fraction
        The fraction of wealth that remains after trading costs, from `solve_net_budget`; 1 without costs.
    relatives
        The period's price relatives. NaN counts as 1.
    holdings
        The value of each position before the trade. It is overwritten with `weights * relatives`.
    holdings_scale
        The factor that converts `holdings` to fractions of wealth.

    Returns
    -------
    gross_growth : float
        The sum of the new `holdings`, or 0 if the account is ruined. Wealth grows by `net_fraction` times this.
    turnover : float
        The fraction of wealth bought plus the fraction sold.
    """
    remaining_fraction, gross_growth, turnover = max(net_fraction, 0.0), 0.0, 0.0
    for i in range(len(holdings)):
        weight = weights[i]
        turnover += abs(remaining_fraction * weight - holdings_scale * holdings[i])
        holdings[i] = position = weight * fill_missing_relative(relatives[i])
        gross_growth += position
    return gross_growth if net_fraction > 0 and gross_growth > 0 else 0.0, turnover
