"""Seeded markets for the tests."""

import numpy as np

import klplug
from klplug.registry.registry import REGISTRY

NAN = np.nan


def generate_relatives(periods=60, assets=5, seed=0, deviation=0.03):
    return np.exp(np.random.default_rng(seed).normal(0, deviation, (periods, assets)))


def make_market_from_relatives(relatives):
    return klplug.Market.from_relatives(np.asarray(relatives, float))


def generate_market(periods=60, assets=5, seed=0):
    return make_market_from_relatives(generate_relatives(periods, assets, seed))


def make_market_from_prices(prices):
    return klplug.Market.from_prices(prices, kind="prices")


def make_market_from_columns(*columns):
    return make_market_from_prices(np.array(columns, float).T)


def generate_ragged_prices(periods=80, assets=6, seed=0):
    """Return prices with late listings, short and long gaps, and delistings. Asset 0 has no missing price."""
    rng = np.random.default_rng(seed)
    prices = 50 * generate_relatives(periods + 1, assets, seed).cumprod(axis=0)
    for asset in range(1, assets):
        for _ in range(3):
            start = rng.integers(1, periods)
            prices[start : start + rng.choice([1, 2, 3, 4, 9]), asset] = NAN
        if rng.random() < 0.5:
            prices[: rng.integers(1, periods // 2), asset] = NAN
        if rng.random() < 0.3:
            prices[rng.integers(3 * periods // 4, periods) :, asset] = NAN
    return prices


def list_online_strategies():
    """Return a spec for each online strategy without a table, with short windows, and for the main variants."""
    short_window_specs = {
        "fed": "fed:window=10,refresh=3",
        "anticor": "anticor:window=3",
        "up": "up:samples=200",
        "corn": "corn:window=2",
    }
    strategies = [entry.item for entry in REGISTRY.iter_entries() if entry.kind == "strategy"]
    return [
        short_window_specs.get(strategy.name, strategy.name)
        for strategy in strategies
        if not strategy.hindsight and strategy is not klplug.TargetWeights
    ] + [
        "kl:constraint=hinge,link=log,transform=correlation",
        "kl:constraint=hinge2,covariance=diagonal,solver=exact",
        "kl:projection=bregman",
        "kl:covariance=diagonal,projection=bregman,forecast=ema",
        "mirror:regularizer=euclidean,form=greedy,schedule=sqrt",
        "mirror:regularizer=pnorm,eta=1",
        "mirror:regularizer=log-barrier,eta=2",
        "cwmr:variant=var",
        "tco:fee=0.001,forecast=sma",
        "fed:members=[olmar;eg;fed:members=[pamr;bah]],fusion=wealth,window=8,refresh=2,fee=0.001",
    ]
