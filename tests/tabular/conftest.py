import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def prices():
    """120 business days of three assets with a daily volatility of 1%."""
    log_returns = np.random.default_rng(0).normal(0, 0.01, (120, 3))
    dates = pd.bdate_range("2024-01-01", periods=120, name="Date")
    return pd.DataFrame([100, 50, 30] * np.exp(log_returns.cumsum(axis=0)), dates, ["AAA", "BBB", "CCC"])
