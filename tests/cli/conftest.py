import pandas as pd
import pytest

from markets import generate_relatives


@pytest.fixture
def prices_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dates = pd.bdate_range("2024-01-01", periods=60, name="date")
    pd.DataFrame(50 * generate_relatives(60, 3).cumprod(axis=0), dates, ["AAA", "=B1", "[red]C"]).to_csv("prices.csv")
    return "prices.csv"
