"""The last prices that a market keeps for orders."""

import pandas as pd
import pytest

import klplug
from markets import NAN

DATES = pd.bdate_range("2024-01-01", periods=4, name="Date")
CLOSES = pd.DataFrame({"AAA": [10, 11, 12, 12.5], "BBB": [50, 51, 50.5, 52.25]}, DATES)
FIELDS = pd.concat({"Close": CLOSES, "Adj Close": CLOSES * 1.5}, axis=1, names=["Price", "Ticker"])


def test_last_price_of_a_halted_asset_is_its_latest():
    market = klplug.Market.from_prices(CLOSES.assign(BBB=[50, 51, NAN, NAN]))
    assert market.with_cash().last_prices == {"AAA": 12.5, "BBB": 51}
    assert market.head(1).last_prices == {"AAA": 11, "BBB": 51}
    assert klplug.Market.from_returns(CLOSES.pct_change()).last_prices == {}


@pytest.mark.parametrize("layout", ["wide", "long", "newest first", "text", "directory"])
def test_last_price_is_the_unadjusted_close(layout, tmp_path):
    path, rows = tmp_path / "prices.csv", FIELDS.stack().reset_index()
    match layout:
        case "wide":
            FIELDS.to_csv(path)
        case "long" | "newest first":
            rows[:: 1 if layout == "long" else -1].to_csv(path, index=False)
        case "text":
            rows.assign(Close=rows["Close"].map("${:.2f}".format)).to_csv(path, index=False)
        case "directory":
            path = tmp_path
            for asset in CLOSES:
                FIELDS.xs(asset, axis=1, level=1).to_csv(tmp_path / f"{asset}.csv")
    market = klplug.read_market(path)
    assert "column 'Adj Close'" in market.notes
    assert market.last_prices == {"AAA": 12.5, "BBB": 52.25}
