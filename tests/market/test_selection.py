import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from klplug import Market, ParameterError
from markets import generate_ragged_prices, make_market_from_prices

DATES = pd.bdate_range("2018-12-03", periods=81)
PRICES = pd.DataFrame(generate_ragged_prices(), DATES.rename("date"), list("ABCDEF"))
MARKET = make_market_from_prices(PRICES)


def assert_same_market(actual, expected):
    assert (actual.assets, actual.start) == (expected.assets, expected.start)
    assert actual.dates.equals(expected.dates)
    assert actual.listed_at.tolist() == expected.listed_at.tolist()
    assert_allclose(actual.relatives, expected.relatives, rtol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_selection_equals_reading_the_selected_prices(seed):
    rng = np.random.default_rng(seed)
    prices = pd.DataFrame(generate_ragged_prices(seed=seed), DATES, list("ABCDEF"))
    market, first, last = make_market_from_prices(prices), rng.integers(1, 65), rng.integers(70, 81)
    expected = make_market_from_prices(prices[first - 1 : last + 1].dropna(axis=1, how="all"))
    assert_same_market(market.select_dates(DATES[first], DATES[last]), expected)
    names = rng.permutation(list("BCDEF"))[: 1 + seed % 3].tolist()
    assert_same_market(market.select_assets(names), make_market_from_prices(prices[names].dropna(how="all")))


@pytest.mark.parametrize(
    ("start", "end", "first", "last"),
    [
        ("2019", None, "2019-01-01", "2019-03-25"),
        (None, 2018, "2018-12-04", "2018-12-31"),
        ("2019-02", "2019-02", "2019-02-01", "2019-02-28"),
        (date(2019, 1, 5), date(2019, 1, 8), "2019-01-07", "2019-01-08"),
        (1990, 2030, "2018-12-04", "2019-03-25"),
    ],
)
def test_bound_covers_its_whole_unit(start, end, first, last):
    intraday = PRICES.set_axis((DATES + pd.Timedelta(hours=16)).tz_localize("America/New_York"))
    for market in (MARKET, make_market_from_prices(intraday)):
        assert market.select_dates(start, end).dates[[0, -1]].strftime("%F").tolist() == [first, last]


def test_selection_keeps_cash_and_relevant_warnings():
    prices = pd.DataFrame({"A": np.linspace(10, 11, 6), "B": [5, 5.1, 5.2, 0, np.nan, np.nan]}, DATES[:6])
    market = Market.from_prices(prices.pct_change().iloc[1:], kind="returns").with_cash()
    assert [len(market.select_assets(names).warnings) for names in (["A"], ["B", "A"])] == [0, 1]
    assert [len(market.select_dates(start).warnings) for start in DATES[3:5]] == [1, 0]
    assert (market.select_assets(["cash", "A"]).cash_index, market.select_assets("A").cash) == (0, None)


def test_undated_market_is_selected_by_period_number():
    assert make_market_from_prices(PRICES.to_numpy()).select_dates(3, "5").dates.tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda: MARKET.select_dates("01/02/2019"), "`start` must be a date"),
        (lambda: MARKET.select_dates(end="2019-13"), "`end` must be a date"),
        (lambda: MARKET.select_dates("2019", "2018"), "select no period"),
        (lambda: MARKET.select_assets(["A", "Z"]), "'Z'"),
        (lambda: MARKET.select_assets(["A", "A"]), "distinct"),
    ],
)
def test_invalid_selection_is_rejected(select, message):
    with pytest.raises(ParameterError, match=message):
        select()


def test_command_line_selects_dates(run_cli, tmp_path):
    PRICES.to_csv(path := tmp_path / "prices.csv")
    result = run_cli("next", path, "-s", "crp", "--start", 2019, "--end", "2019-02", "--json")
    assert [json.loads(result.out)[key] for key in ("as_of", "periods")] == ["2019-02-28", 43]
    assert "--start and --end select no period" in run_cli("backtest", path, "--start", 2030).err
