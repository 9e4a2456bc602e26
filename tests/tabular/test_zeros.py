"""Zeros before a listing, and total losses."""

import numpy as np
import pytest

from klplug import DataError, KlplugWarning, Market, read_market
from paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("error")

FAULTS_DIRECTORY = FIXTURE_DIRECTORY / "faults"
parametrize_layouts = pytest.mark.parametrize(
    "convert_layout",
    [
        lambda table: table,
        lambda table: table[::-1],
        lambda table: table.rename_axis(columns="ticker").stack().sample(frac=1, random_state=0),
    ],
    ids=["wide", "newest first", "long"],
)


def test_fault_files_are_read():
    assert read_market(FAULTS_DIRECTORY / "zeros_before_listing.csv").listed_at[1] > 0
    market = read_market(FAULTS_DIRECTORY / "total_loss.csv", kind="returns")
    assert np.nanprod(market.relatives, axis=0).mean() == pytest.approx(0.6799, abs=5e-5)
    assert market.warnings == ("total loss: AAA on 2024-03-20 (x0)",)


@parametrize_layouts
def test_leading_zeros_equal_missing_prices(prices, convert_layout):
    prices.iloc[:30, 1] = prices.iloc[:, 2] = 0
    expected = Market.from_prices(convert_layout(prices.replace(0, np.nan)))
    assert Market.from_prices(convert_layout(prices)).digest == expected.digest


@parametrize_layouts
@pytest.mark.parametrize("later_value", [0, np.nan])
def test_trailing_zero_is_one_total_loss(prices, convert_layout, later_value):
    prices.iloc[50:, 1] = later_value
    prices.iloc[48:51, 1] = [np.nan, np.nan, 0]
    with pytest.warns(KlplugWarning, match="total loss: BBB on 2024-03-11"):
        market = Market.from_prices(convert_layout(prices))
    np.testing.assert_array_equal(market.relatives[47:, market.assets.index("BBB")], [np.nan] * 2 + [0] + [np.nan] * 69)
    assert (len(market.head(49).warnings), len(market.head(50).warnings)) == (0, 1)


@pytest.mark.parametrize(("kind", "scale", "offset"), [("relatives", 1, 0), ("returns", 1, -1), ("percent", 100, -1)])
@pytest.mark.parametrize("period", [0, 50])
def test_repeated_total_loss_is_one_loss_in_every_kind(prices, kind, scale, offset, period):
    relatives = (prices / prices.shift())[1:]
    relatives.iloc[period:, 1] = 0
    market = Market.from_prices(scale * (relatives + offset), kind=kind)
    np.testing.assert_array_equal(market.relatives[period:, 1], [0] + [np.nan] * (118 - period))


@parametrize_layouts
def test_zero_between_prices_is_rejected(prices, convert_layout):
    prices.iloc[[0, 1, 50], 1] = 0
    with pytest.raises(DataError, match="BBB on 2024-03-11 is 0"):
        Market.from_prices(convert_layout(prices))


def test_row_of_zero_prices_is_rejected(prices):
    prices.iloc[-1] = 0
    with pytest.raises(DataError, match="every price on 2024-06-14 is 0"):
        Market.from_prices(prices)


@parametrize_layouts
def test_single_value_among_zeros_is_rejected(prices, convert_layout):
    table = prices.assign(Dividend=0.0)
    table.iloc[50, 3] = 0.5
    with pytest.raises(DataError, match=r"Dividend on 2024-01-01 is 0, like all but one.*`exclude`"):
        Market.from_prices(convert_layout(table))


def test_appending_rows_preserves_earlier_periods(prices):
    prices.iloc[:5, 1] = prices.iloc[10:, 1] = 0
    with pytest.warns(KlplugWarning, match="total loss"):
        markets = [Market.from_prices(prices[: periods + 1]) for periods in range(1, 14)]
    for market in markets:
        assert market.digest == markets[-1].head(market.periods).digest
