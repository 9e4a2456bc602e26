"""Seeded markets with a known drift and mean reversion."""

import numpy as np

import klplug


def generate_noise_market(seed, drift=0.0, reversion=0.0, period_count=500):
    """Return six assets with MA(1) returns, which are independent if `reversion` is 0."""
    shocks = 0.01 * np.random.default_rng(seed).standard_normal((period_count + 1, 6))
    return klplug.Market.from_returns(drift + shocks[1:] - reversion * shocks[:-1])
