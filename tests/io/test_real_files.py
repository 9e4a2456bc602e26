"""Backtests on unmodified real files, with late listings, gaps and a one-day loss of 99.7%."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klplug
from markets import list_online_strategies

KINDS_BY_FILE = {"us_stocks.csv": None, "crypto.csv": None, "french_industries.csv": "percent"}
read_cached_market = cache(klplug.read_market)


@pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
@pytest.mark.parametrize("name", KINDS_BY_FILE)
@pytest.mark.parametrize("spec", list_online_strategies())
def test_online_strategy_has_finite_wealth_and_no_lookahead(real_data_directory, name, spec):
    market = read_cached_market(real_data_directory / name, kind=KINDS_BY_FILE[name])
    strategy = klplug.strategy(spec, **({"history": 100} if spec.startswith("corn") else {}))
    result = klplug.backtest(strategy, market, fee=0.001)
    assert np.isfinite(result.log_wealth).all()
    assert not result.weights.to_numpy()[np.arange(market.periods)[:, None] < market.listed_at].any()
    for periods in (40, market.periods // 3):
        truncated_weights = klplug.backtest(strategy, market.head(periods), fee=0.001).weights
        assert_allclose(
            truncated_weights, result.weights.loc[truncated_weights.index, truncated_weights.columns], atol=1e-9
        )
