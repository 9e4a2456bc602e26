"""Time a period of cvxportfolio's backtest, in its environment: cvxportfolio_worker.py RELATIVES.npy LIMITS_JSON

The policy is its cheapest under limits: it maximizes a given forecast of mean reversion, with no risk model or costs.
"""

import json
import sys
import time
from pathlib import Path

import cvxportfolio as cvx
import numpy as np
import pandas as pd

relatives_path, limits_json = sys.argv[1:]
max_weight, group_count, max_group_weight, max_turnover = json.loads(limits_json)
relatives = np.load(relatives_path)
period_count, asset_count = relatives.shape
dates = pd.bdate_range("2020-01-01", periods=period_count, tz="UTC")
returns = pd.DataFrame(relatives - 1, dates).rename(columns=str)
groups = pd.DataFrame(np.eye(group_count)[np.arange(asset_count) % group_count], returns.columns)
constraints = [cvx.LongOnly(), cvx.NoCash(), cvx.MaxWeights(max_weight), cvx.FactorMaxLimit(groups, max_group_weight)]
if max_turnover:
    constraints.append(cvx.TurnoverLimit(max_turnover / 2))  # its turnover is half of the weights bought and sold
policy = cvx.SinglePeriodOptimization(cvx.ReturnsForecast(-returns.shift(fill_value=0)), constraints)

directory = Path(relatives_path).parent
data = cvx.UserProvidedMarketData(
    returns.assign(cash=0.0), cash_key="cash", min_history=pd.Timedelta(0), base_location=directory
)
simulator = cvx.MarketSimulator(market_data=data, base_location=directory)
holdings = pd.Series(1e6 / asset_count, returns.columns).reindex(data.returns.columns, fill_value=0.0)


def time_backtest(end_date):
    start_time = time.process_time()
    result = simulator.backtest(policy, start_time=dates[1], end_time=end_date, h=holdings)
    duration = time.process_time() - start_time
    assert result.w_plus.max(axis=None) <= max_weight + 1e-4
    assert result.turnover.iloc[:-1].min() > 0.01  # a failed solve does not trade
    return duration, len(result.turnover)


# The difference between two lengths leaves out the compilation of the problem.
(short_time, short_count), (long_time, long_count) = (min(map(time_backtest, [dates[end]] * 2)) for end in (4, -1))
print((long_time - short_time) / (long_count - short_count))
