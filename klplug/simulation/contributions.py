"""The decomposition of a result's log wealth by asset."""

import math

import numpy as np
import pandas as pd

from klplug.simulation.result import Simulation
from klplug.utils.typing import FloatArray

COSTS_LABEL, RUIN_LABEL = "(costs)", "(ruin)"
_CHUNK_ELEMENT_COUNT = 2**20


def compute_contributions(result: Simulation) -> "pd.Series[float]":
    """Return the value of `Result.contributions`.

    A period's growth is the product of three factors: the delisting returns of its forced sales, the fraction that
    remains after costs, and the growth of the holdings. The logarithm of the first and of the last is divided between
    the assets in proportion to their gains.
    """
    weights, relatives = result.weights.to_numpy(), result.market.relatives
    period_count = result.periods - result.ruined
    contributions, log_net_fractions = np.zeros(weights.shape[1]), np.log(result.outputs.growth[:period_count])
    chunk_size = _CHUNK_ELEMENT_COUNT // weights.shape[1] + 1
    for start in range(0, period_count, chunk_size):
        periods = slice(start, min(start + chunk_size, period_count))
        gains = weights[periods] * np.nan_to_num(relatives[periods] - 1)
        total_gains = gains.sum(axis=1)
        contributions += _compute_log_ratios(total_gains) @ gains
        log_net_fractions[periods] -= np.log1p(total_gains)

    sales = result.forced_sale_rows[result.forced_sale_rows[:, 0] < period_count]
    (sale_periods, sale_columns), sale_gains = sales[:, :2].T.astype(int), sales[:, 2] * result.config.delisting_return
    total_gains = np.bincount(sale_periods, sale_gains, period_count).astype(float)
    np.add.at(contributions, sale_columns, sale_gains * _compute_log_ratios(total_gains)[sale_periods])
    log_net_fractions -= np.log1p(total_gains)

    other_rows = {COSTS_LABEL: log_net_fractions.sum()} | ({RUIN_LABEL: -math.inf} if result.ruined else {})
    labels = pd.Index([*result.market.assets, *other_rows])
    return pd.Series([*contributions, *other_rows.values()], labels, name="contribution")


def _compute_log_ratios(returns: FloatArray) -> FloatArray:
    """Return `log(1 + returns) / returns`, whose limit at 0 is 1."""
    return np.divide(np.log1p(returns), returns, out=np.ones_like(returns), where=returns != 0)
