import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from klplug import DataError, KlplugWarning, Market
from klplug.errors import ParameterError
from klplug.market.availability import compute_availability
from paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("error")

FORMS_DIRECTORY = FIXTURE_DIRECTORY / "forms"
PRICES = pd.read_csv(FORMS_DIRECTORY / "clean.csv", index_col=0, parse_dates=True)
RELATIVES = (PRICES / PRICES.shift())[1:]
LONG_PRICES = PRICES.rename_axis(columns="ticker").stack().rename("close")
NAN = np.nan


def generate_random_walk(period_count, asset_count, seed=0):
    return np.random.default_rng(seed).lognormal(0, 0.01, (period_count, asset_count)).cumprod(axis=0)


@pytest.mark.parametrize(
    ("prices", "relatives", "listed_at"),
    [
        ([[1, 2, 1, 2], [1, 1, 1, 1]], [[2, 0.5, 2], [1, 1, 1]], [0, 0]),
        ([[1, 1.1, 1.21, 1.331], [NAN, NAN, 10, 10]], [[1.1, 1.1, 1.1], [NAN, NAN, 1]], [0, 2]),
        ([[1, 0.9, 0.81], [1, 0.8, 0.64]], [[0.9, 0.9], [0.8, 0.8]], [0, 0]),
        ([[1, 1, 1.1, 1.21], [1, 1, NAN, NAN]], [[1, 1.1, 1.1], [1, NAN, NAN]], [0, 0]),
        ([[1, 2, 4], [1, NAN, 3]], [[2, 2], [NAN, 3]], [0, 0]),
        ([[1, 2, 3], [NAN, NAN, 7]], [[2, 1.5], [NAN, NAN]], [0, 2]),
        ([[1, 1.1, 0.99]], [[1.1, 0.9]], [0]),
        ([[1] * 40] * 5, [[1] * 39] * 5, [0] * 5),
        ([[1, 2] * 20, [1, 0.5] * 20], [([2, 0.5] * 20)[:-1], ([0.5, 2] * 20)[:-1]], [0, 0]),
    ],
)
def test_small_price_tables_give_expected_relatives(prices, relatives, listed_at):
    market = Market.from_prices(np.transpose(prices))
    np.testing.assert_allclose(market.relatives.T, relatives)
    assert market.listed_at.tolist() == listed_at
    assert market.assets == tuple(range(len(prices)))
    assert market.complete == np.isfinite(prices).all()


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(arrays(float, (7, 3), elements=st.floats(2, 1e4) | st.just(NAN), fill=st.nothing()))
def test_relatives_match_pandas_reference(prices):
    prices[[0, -1], 0] = 5.0
    nonempty_prices = pd.DataFrame(prices).dropna(how="all").dropna(how="all", axis=1)
    with warnings.catch_warnings(
        action="ignore", category=KlplugWarning
    ):  # a random jump can trigger the split warning
        market = Market.from_prices(prices, kind="prices", jumps="keep")
        np.testing.assert_array_equal(market.relatives, (nonempty_prices / nonempty_prices.ffill().shift())[1:])
        assert market.assets == tuple(nonempty_prices.columns)
        for periods in range(1, len(nonempty_prices)):
            assert (
                market.head(periods).digest
                == Market.from_prices(
                    nonempty_prices[: periods + 1].reset_index(drop=True), kind="prices", jumps="keep"
                ).digest
            )


@pytest.mark.parametrize(
    "table",
    [
        PRICES,
        PRICES[::-1],
        PRICES.reset_index(),
        PRICES.reset_index().reset_index(),
        PRICES.set_axis(PRICES.index.strftime("%d/%m/%Y")),
        PRICES.set_axis(PRICES.index.strftime("%Y%m%d").astype(int).rename(None))[::-1],
        PRICES.set_axis(PRICES.index.date),
        PRICES.to_period("D"),
        PRICES.convert_dtypes(),
        PRICES.convert_dtypes(dtype_backend="pyarrow"),
        PRICES.astype(object),
        pd.concat([PRICES, PRICES[3:4]]),
        PRICES.asfreq("D").assign(DDD=NAN),
        pd.concat({"Open": PRICES + 1, "Close": PRICES, "Volume": PRICES * 0}, axis=1),
        pd.concat({"Adj Close": PRICES[["AAA"]] * NAN, "Close": PRICES}, axis=1),
        LONG_PRICES,
        LONG_PRICES.rename_axis([None, None]).rename(None),
        LONG_PRICES.swaplevel().sort_index().reset_index().astype({"ticker": "category"}),
        pl.read_csv(FORMS_DIRECTORY / "clean.csv"),
        pl.scan_csv(FORMS_DIRECTORY / "long.csv", try_parse_dates=True),
        pl.read_csv(FORMS_DIRECTORY / "clean.csv", schema_overrides={"AAA": pl.Decimal(9, 2)}).reverse(),
    ],
    ids=range(21),
)
def test_frame_layouts_give_same_market(table):
    market = Market.from_prices(table)
    np.testing.assert_array_equal(market.relatives, RELATIVES)
    assert market.digest == Market.from_prices(PRICES).digest


@pytest.mark.parametrize("sort_key", ["date", "ticker", "random"])
@pytest.mark.parametrize("is_balanced", [True, False])
@pytest.mark.parametrize("dtype", ["str", "object", "category", None])
def test_large_long_table_matches_wide_table(sort_key, is_balanced, dtype):
    names = [f"T{n:02}" for n in range(40)]
    wide_table = pd.DataFrame(50 * generate_random_walk(600, 40), pd.date_range("2020-01-01", periods=600), names)
    if not is_balanced:
        wide_table.iloc[550:560, 3] = wide_table.iloc[590:, 7] = NAN
    long_table = wide_table.rename_axis(index="date", columns="ticker").stack().dropna().rename("close").reset_index()
    long_table = (
        long_table.sample(frac=1, random_state=0)
        if sort_key == "random"
        else long_table.sort_values(sort_key, kind="stable")
    )
    market = Market.from_prices(long_table.astype({"date": dtype, "ticker": dtype}) if dtype else long_table)
    np.testing.assert_array_equal(market.relatives, Market.from_prices(wide_table[list(market.assets)]).relatives)
    assert sorted(market.assets) == names


def test_series_lists_and_dicts_are_accepted():
    assert Market.from_prices(PRICES.AAA).assets == ("AAA",)
    assert Market.from_prices(pl.Series("A", [4, 5])).relatives.tolist() == [[1.25]]
    assert Market.from_prices([[4, None], [5, 2], [5, 3]]).listed_at.tolist() == [0, 1]
    assert Market.from_returns({"A": [0.25], "B": [-0.5]}).relatives.tolist() == [[1.25, 0.5]]
    assert Market.from_returns([[25.0]], kind="percent").relatives.tolist() == [[1.25]]


def test_row_numbers_become_period_labels():
    assert Market.from_relatives(RELATIVES.reset_index(drop=True)[5:8]).dates.tolist() == [5, 6, 7]


def test_first_relative_determines_listing_period():
    market = Market.from_relatives([[NAN, NAN], [1.1, NAN], [0.9, 1.2]])
    assert (market.periods, market.listed_at.tolist(), market.listed_at.dtype) == (2, [0, 1], np.int64)


@pytest.mark.parametrize("order", "CF")
def test_relatives_are_a_private_read_only_copy(order):
    table = np.array(RELATIVES, order=order)
    market = Market.from_relatives(table)
    table[:] = 2
    for derived_market in (market, market.head(5), pickle.loads(pickle.dumps(market))):
        np.testing.assert_array_equal(derived_market.relatives, RELATIVES[: derived_market.periods])
        assert derived_market.relatives.flags.c_contiguous
        assert not derived_market.relatives.flags.writeable


@pytest.mark.parametrize(
    ("create_market", "table", "message"),
    [
        (Market.from_prices, RELATIVES, 'kind="relatives"'),
        (Market.from_prices, RELATIVES.assign(RF=1.0001), 'kind="relatives"'),
        (Market.from_prices, (PRICES / PRICES.shift()).fillna(1), 'kind="relatives"'),
        (Market.from_prices, PRICES.pct_change(), 'kind="returns"'),
        (Market.from_prices, pd.read_csv(FORMS_DIRECTORY / "stooq/aaa_us_d.csv").to_numpy()[:, 1:], "open, high, low"),
        (Market.from_prices, PRICES.replace(83.91, np.inf), "AAA on 2024-12-23 is inf"),
        (Market.from_prices, PRICES.replace(83.91, 0), "AAA on 2024-12-23 is 0"),
        (Market.from_prices, PRICES.set_axis(["A", "B", "A "], axis=1), "named 'A'"),
        (Market.from_prices, pd.concat([PRICES, PRICES[3:4] + 1]), "duplicate date"),
        (Market.from_prices, PRICES.set_axis([*PRICES.index[:-1], pd.NaT]), "no date"),
        (Market.from_prices, PRICES.T, "transpose"),
        (Market.from_prices, PRICES[:1], "one row"),
        (Market.from_prices, PRICES * NAN, "no rows"),
        (Market.from_prices, PRICES > 0, "no numbers"),
        (Market.from_prices, [], "no rows"),
        (Market.from_prices, "prices.csv", "read_market"),
        (Market.from_prices, np.ones((2, 2, 2)), "not a table"),
        (Market.from_prices, [1e-200, 1e300], "too large"),
        (Market.from_relatives, generate_random_walk(250, 3), 'kind="prices"'),
        (Market.from_returns, generate_random_walk(250, 3) - 1, "running totals"),
        (Market.from_returns, generate_random_walk(250, 3) / 10, 'kind="prices"'),
        (Market.from_returns, PRICES[:5], 'kind="prices"'),
        (Market.from_relatives, PRICES, 'kind="prices"'),
        (Market.from_relatives, {"A": [1.1, 0, 1.1]}, "row 1: A is 0, a loss of 100%"),
        (Market.from_relatives, [[1.1, 0.0], [1.1, 1.0]], "row 0: asset 1 is 0"),
        (Market.from_returns, {"A": [0.1, -1, 0.1]}, "row 1: A is -1, a loss of 100%"),
    ],
)
def test_invalid_tables_are_rejected(create_market, table, message):
    with pytest.raises(DataError, match=message):
        create_market(table)


def test_prices_near_one_are_accepted():
    pegged_prices = np.random.default_rng(0).normal(1, 0.001, (400, 3))
    for seed in range(20):
        assert Market.from_prices(generate_random_walk(400, 1 + seed % 6, seed)).periods == 399
        assert Market.from_prices(np.hstack([pegged_prices, generate_random_walk(400, 1, seed)])).periods == 399
    assert Market.from_prices(pegged_prices, kind="prices").periods == 399


def test_autocorrelated_returns_are_accepted():
    noise = np.random.default_rng(0).normal(0, 1, (250, 2))
    rates, regimes = 0.004 + 1e-4 * noise.cumsum(axis=0), np.repeat([[0.1], [-0.1]], 125, axis=0) + 0.01 * noise
    for returns in (rates, regimes):
        np.testing.assert_array_equal(Market.from_returns(returns).relatives, 1 + returns)


def test_duplicate_timestamp_after_uniqueness_sample_is_merged():
    times = pd.date_range("2024-01-01", periods=21_000, freq="min")
    prices = pd.DataFrame(50 * generate_random_walk(len(times), 2), times.strftime("%F %T"))
    market = Market.from_prices(pd.concat([prices, prices[5:6]]))
    assert market.dates.equals(times[1:])
    np.testing.assert_array_equal(market.relatives, (prices / prices.shift())[1:])


@pytest.mark.parametrize("sigma", [0, 0.5, 30])
@pytest.mark.parametrize("scale", [1e-3, 1, 2, 1e3])
def test_extreme_relatives_are_accepted(scale, sigma):
    relatives = scale * np.random.default_rng(0).lognormal(0, sigma, (200, 5))
    np.testing.assert_array_equal(Market.from_relatives(relatives).relatives, relatives)


@pytest.mark.parametrize("ratio", [2, 3, 10, 0.2])
def test_split_warning_names_asset_and_date(ratio):
    prices = PRICES.copy()
    prices.loc["2024-12-31":, "BBB"] /= ratio
    with pytest.warns(KlplugWarning, match="split: BBB on 2024-12-31") as recorded_warnings:
        Market.from_prices(prices)
    assert recorded_warnings[0].filename == __file__


def test_multiple_splits_emit_one_warning():
    prices = 100 * generate_random_walk(50, 30)
    prices[25:] /= 2
    with pytest.warns(KlplugWarning, match="and 25 more") as recorded_warnings:
        Market.from_prices(prices)
    assert len(recorded_warnings) == 1


HOURLY_TIMESTAMPS = pd.date_range("2024-01-01", periods=24 * 30, freq="h")


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (PRICES.index, 252),
        (pd.to_datetime(["2024-01-05", "2024-01-08"]), 252),
        (pd.date_range("2024-01-01", periods=400, tz="America/New_York"), 365),
        *((pd.date_range("2000", periods=30, freq=f), n) for f, n in [("W", 52), ("BME", 12), ("QE", 4), ("YE", 1)]),
        (HOURLY_TIMESTAMPS, 365 * 24),
        (
            HOURLY_TIMESTAMPS[
                (HOURLY_TIMESTAMPS.day_of_week < 5) & (HOURLY_TIMESTAMPS.hour >= 10) & (HOURLY_TIMESTAMPS.hour < 17)
            ],
            252 * 7,
        ),
        (pd.RangeIndex(5), 252),
    ],
)
def test_periods_per_year_is_inferred_from_dates(dates, expected):
    assert Market.from_prices(pd.Series(10.0, dates)).periods_per_year == expected


def test_head_equals_market_of_truncated_table():
    prices = PRICES.assign(BBB=PRICES.BBB[6:])
    for periods in range(1, 15):
        assert Market.from_prices(prices).head(periods).digest == Market.from_prices(prices[: periods + 1]).digest


def test_digest_covers_values_names_and_dates():
    tables = [PRICES, PRICES + 1, PRICES.add_suffix("x"), PRICES.shift(1, "D"), PRICES.reset_index(drop=True)]
    assert len({Market.from_prices(table).digest for table in tables}) == len(tables)


def test_cash_accrues_by_calendar_time():
    market = Market.from_prices(PRICES).with_cash(0.05)
    assert (market.cash, market.assets[-1], market.listed_at[-1]) == ("cash", "cash", 0)
    np.testing.assert_allclose(market.relatives[:3, -1], 1.05 ** (np.array([1, 1, 3]) / 365))
    assert market.relatives.flags.c_contiguous
    assert Market.from_returns(PRICES.pct_change()).with_cash(0.05).relatives[0, -1] == market.relatives[0, -1]
    assert Market.from_relatives(RELATIVES).with_cash(0.05).relatives[0, -1] == 1


def test_cash_does_not_change_when_rows_are_added():
    for create_market, table, extra_row_count in (
        (Market.from_prices, PRICES, 1),
        (Market.from_relatives, RELATIVES, 0),
    ):
        full_market = create_market(table).with_cash(0.05)
        for periods in range(1, 14):
            assert (
                create_market(table[: periods + extra_row_count]).with_cash(0.05).digest
                == full_market.head(periods).digest
            )


def test_cash_accrues_per_period():
    assert Market.from_relatives(np.ones((252, 1))).with_cash(0.05).relatives[:, 1].prod() == pytest.approx(1.05)
    assert Market.from_prices(PRICES).with_cash(0.05, 14).relatives[:, -1].prod() == pytest.approx(1.05)


@pytest.mark.parametrize("arguments", [(4,), (-1,), (NAN,), (0.04, 0)])
def test_invalid_cash_arguments_are_rejected(arguments):
    with pytest.raises(ParameterError):
        Market.from_prices(PRICES).with_cash(*arguments)


def test_inconsistent_shapes_are_rejected():
    market = Market.from_prices(PRICES)
    with pytest.raises(DataError, match="do not match"):
        replace(market, relatives=market.relatives[:, :-1])


def test_low_and_high_are_asset_names_in_return_table():
    names = ["Low", "Mid", "High"]
    assert list(Market.from_returns((RELATIVES - 1).set_axis(names, axis=1)).assets) == names


def test_unknown_option_and_invalid_rate_are_named_in_error():
    with pytest.raises(ParameterError, match="choose from: kind"):
        Market.from_returns(RELATIVES - 1, percent=True)
    with pytest.raises(ParameterError, match="cash rate"):
        Market.from_prices(PRICES).with_cash("4%")


def test_availability_matches_its_definition(monkeypatch):
    monkeypatch.setattr("klplug.market.availability._CHUNK_SIZE", 56)
    relatives = np.where(np.random.default_rng(0).random((30, 8)) < 0.4, np.nan, 1.0)
    relatives[:, 3] = np.nan
    is_known, availability = ~np.isnan(relatives), compute_availability(relatives)
    assert availability.series_ends.tolist() == [max(np.flatnonzero(column) + 1, default=0) for column in is_known.T]
    assert availability.gap_count == np.count_nonzero(is_known[:-1] > is_known[1:]) + 8
