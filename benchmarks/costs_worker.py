"""Replay trades in cvxportfolio's simulator, in its environment: costs_worker.py DATA.npz

The outputs replace the file. The policy only looks up its trades, so the time is that of the simulator.
"""

import sys
import time
from pathlib import Path

import cvxportfolio as cvx
import numpy as np
import pandas as pd

path = Path(sys.argv[1])
data = dict(np.load(path))
period_count, asset_count = data["relatives"].shape
dates = pd.bdate_range("2020-01-01", periods=period_count + 1, tz="UTC")


def make_frame(values):
    """Repeat the last row, since the simulator needs the date at which the last period ends."""
    return pd.DataFrame(np.vstack([values, values[-1:]]), dates).rename(columns=str)


class ReplayTrades(cvx.policies.Policy):
    def values_in_time(self, t, current_weights, current_portfolio_value, **_):
        trades = data["trades"][dates.get_loc(t)]
        return current_weights + np.append(trades, -trades.sum()) / current_portfolio_value


market_data = cvx.UserProvidedMarketData(
    make_frame(data["relatives"] - 1).assign(cash=0.0),
    volumes=make_frame(data["volumes"]),
    cash_key="cash",
    min_history=pd.Timedelta(0),
    base_location=path.parent,
)
# Its rate compounds over years of 365.24 days. This is the percentage that gives the same rate in each period.
periods_per_year = pd.Timedelta("365.24D") / (dates[1:] - dates[:-1])
short_fees = pd.Series(100 * np.expm1(periods_per_year * np.log1p(data["borrow_rates"])), dates[:-1])
costs = [
    cvx.TransactionCost(a=float(data["fee"]), b=1.0, sigma=make_frame(data["volatilities"])),
    cvx.HoldingCost(short_fees=short_fees),
]
simulator = cvx.MarketSimulator(market_data=market_data, costs=costs, base_location=path.parent)
holdings = pd.Series(np.append(np.zeros(asset_count), data["capital"]), market_data.returns.columns)
durations = []
for _ in range(3):
    start_time = time.process_time()
    result = simulator.backtest(ReplayTrades(), h=holdings)
    durations.append(time.process_time() - start_time)
np.savez(
    path,
    wealth=result.v.to_numpy(float)[1:],
    trading_costs=result.costs["TransactionCost"].to_numpy(float)[:period_count],
    holding_costs=result.costs["HoldingCost"].to_numpy(float)[:period_count],
    period_time=min(durations) / period_count,
)
