"""The alignment of an index with a market that has another calendar."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug.market.return_series import ReturnSeries
from markets import generate_relatives

DAYS = pd.date_range("2022-12-01", "2024-02-29")
LEVELS = pd.Series(100 * generate_relatives(len(DAYS), 1, deviation=0.01).cumprod(), DAYS, name="SPX")
BUSINESS_DAYS = pd.bdate_range("2023-01-02", "2023-12-29")
HOURS = pd.date_range("2023-03-01", periods=200, freq="h", tz="UTC")


def make_market(dates):
    return klplug.Market.from_prices(pd.DataFrame(generate_relatives(len(dates), 2).cumprod(axis=0), dates) * 50)


def align_levels(levels, market):
    return ReturnSeries.from_market(klplug.Market.from_prices(levels, kind="prices")).align(market)


@pytest.mark.parametrize(
    ("index_dates", "market_dates"),
    [
        (DAYS, BUSINESS_DAYS),
        (BUSINESS_DAYS, BUSINESS_DAYS),
        (BUSINESS_DAYS, pd.date_range("2023-01-01", "2023-12-31")),
        (BUSINESS_DAYS.delete([5, 6, 100]), BUSINESS_DAYS.delete([6, 7, 50])),
        (BUSINESS_DAYS, pd.date_range("2023-01-31", periods=12, freq="ME")),
    ],
)
def test_growth_is_the_ratio_of_the_latest_levels(index_dates, market_dates):
    levels = LEVELS[index_dates]
    expected = levels.reindex(market_dates, method="ffill").bfill().to_numpy()
    assert_allclose(align_levels(levels, make_market(market_dates)), expected[1:] / expected[:-1])


def test_missing_index_prices_hold_the_previous_level():
    levels = LEVELS.where(~DAYS.isin(BUSINESS_DAYS[[20, 21]]) & (DAYS > "2022-12-05"))
    assert_allclose(
        align_levels(levels, make_market(BUSINESS_DAYS)), align_levels(levels.dropna(), make_market(BUSINESS_DAYS))
    )


def test_daily_values_are_matched_by_local_date():
    expected = align_levels(LEVELS, make_market(BUSINESS_DAYS))
    closes = LEVELS.set_axis((DAYS + pd.Timedelta(hours=20)).tz_localize("America/New_York"))
    intraday_levels = pd.concat([closes, 1.01 * closes.shift(-4, "h")]).sort_index()
    assert_allclose(align_levels(intraday_levels, make_market(BUSINESS_DAYS.tz_localize("Asia/Tokyo"))), expected)
    assert_allclose(align_levels(LEVELS, make_market(BUSINESS_DAYS + pd.Timedelta(hours=16))), expected)


def test_intraday_values_are_matched_by_instant():
    levels = LEVELS[:200].set_axis(HOURS.tz_convert("Asia/Tokyo"))
    assert_allclose(align_levels(levels, make_market(HOURS[10::2])), levels[10::2].pct_change()[1:] + 1)


@pytest.mark.parametrize("dates", [BUSINESS_DAYS, pd.date_range("2022-12-31", periods=14, freq="ME")])
def test_market_of_returns_starts_at_the_previous_index_value(dates):
    returns = LEVELS[dates].pct_change()
    market = klplug.Market.from_returns(returns[2:].to_frame())
    assert_allclose(align_levels(LEVELS[dates], market), 1 + returns[2:])


def test_undated_series_is_matched_by_position():
    index = klplug.Market.from_prices(LEVELS.to_numpy()[:51, None], kind="prices")
    series, growth = ReturnSeries.from_market(index), index.relatives[:, 0]
    market_of_relatives = klplug.Market.from_relatives(generate_relatives(50))
    assert np.array_equal(series.align(market_of_relatives), growth)
    assert np.array_equal(series.align(index.head(20)), growth[:20])
    assert np.array_equal(series.align(index.drop_leading_periods(20)), growth[20:])
    with pytest.raises(klplug.DataError, match="as many periods"):
        series.align(market_of_relatives.drop_leading_periods(20))


@pytest.mark.parametrize(
    ("levels", "market_dates", "message"),
    [
        (LEVELS["2023-01-10":], BUSINESS_DAYS, "does not cover"),
        (LEVELS[:"2023-12-20"], BUSINESS_DAYS, "does not cover"),
        (LEVELS[:190].set_axis(HOURS[:190]), HOURS, "does not cover"),
        (LEVELS[::7], BUSINESS_DAYS, "at least the market's frequency"),
        (LEVELS[DAYS.month != 6], BUSINESS_DAYS, "no value in the 14 days up to 2023-06-15"),
        (LEVELS, HOURS, "intraday"),
        (LEVELS[:200].set_axis(HOURS.tz_localize(None)), HOURS, "time zone"),
        (LEVELS.to_numpy()[:, None], BUSINESS_DAYS, "has dates"),
        (pd.DataFrame({"A": LEVELS, "B": 2 * LEVELS}), BUSINESS_DAYS, "must have one asset"),
    ],
)
def test_unusable_index_raises(levels, market_dates, message):
    with pytest.raises(klplug.DataError, match=message):
        align_levels(levels, make_market(market_dates))


def test_row_labeled_by_month_is_the_end_of_that_month():
    month_ends = pd.date_range("2022-12-31", periods=13, freq="ME")
    returns = LEVELS[month_ends].pct_change()[1:]
    monthly_market = klplug.Market.from_returns(returns.set_axis(month_ends[1:].strftime("%Y-%m")).to_frame())
    assert_allclose(align_levels(LEVELS, monthly_market), 1 + returns)
    last_trading_days = pd.date_range("2023-01-01", periods=12, freq="BME")
    assert_allclose(ReturnSeries.from_market(monthly_market).align(make_market(last_trading_days)), 1 + returns[1:])
