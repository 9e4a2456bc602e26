"""The per-period Sharpe ratio."""

import math
from typing import Any

import numpy as np

from klplug.utils.typing import FloatArray

RISK_TOLERANCE = 1e-14
"""A standard deviation or drawdown up to this value is rounding error."""


def divide_by_risk(reward: float, risk: float) -> float:
    """Return `reward / risk`, or NaN if `risk` is at most `RISK_TOLERANCE`."""
    return reward / risk if risk > RISK_TOLERANCE else math.nan


def compute_sharpe_from_sums(return_sums: FloatArray, square_sums: FloatArray, period_count: Any) -> FloatArray:
    """Return Sharpe ratios from sums of returns and of squared returns; NaN where the variance is rounding error."""
    with np.errstate(all="ignore"):
        variance = (square_sums - return_sums**2 / period_count) / (period_count - 1)
        has_risk = variance > RISK_TOLERANCE**2 + RISK_TOLERANCE * square_sums / period_count
        return np.where(has_risk, return_sums / period_count / np.sqrt(variance), np.nan)
