"""Columns that are not assets, row labels, and the options `exclude` and `drop_time`."""

import numpy as np
import pandas as pd
import pytest

from klplug import DataError, KlplugWarning, Market, read_market
from klplug.errors import ParameterError
from paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("error")

FAULTS_DIRECTORY = FIXTURE_DIRECTORY / "faults"
ROWS = np.arange(120)
NOISE = np.random.default_rng(1).normal(0, 1, 120)


def compute_uniform_wealth(market):
    return market.relatives.mean(axis=1).prod()


@pytest.mark.parametrize("name", ["fractional_serials.csv", "index_column.csv", "total_row.csv"])
def test_fault_file_is_read_without_options(name):
    assert compute_uniform_wealth(read_market(FAULTS_DIRECTORY / name)) == pytest.approx(0.9325, abs=5e-5)


@pytest.mark.parametrize(
    ("name", "message", "options", "wealth"),
    [
        ("volume_column.csv", "'Vol.'.*`exclude`", {"exclude": "vol"}, 0.9325),
        ("change_column.csv", "Change %.*`exclude`", {"exclude": ["Change %"]}, 0.9325),
        ("year_column.csv", "'Jahr'.*`date_column`", {"date_column": "Jahr"}, 0.9325),
        ("year_column.csv", "'Jahr'.*`exclude`", {"exclude": "Jahr"}, 0.9325),
        ("portuguese_fields", "`value_column`.*Último", {"value_column": "Último"}, 0.9679),
    ],
)
def test_fault_file_is_read_with_option_named_in_error(name, message, options, wealth):
    with pytest.raises(DataError, match=message):
        read_market(FAULTS_DIRECTORY / name)
    assert compute_uniform_wealth(read_market(FAULTS_DIRECTORY / name, **options)) == pytest.approx(wealth, abs=5e-5)


NON_PRICE_COLUMNS = {
    "volume": np.round(1e6 * np.exp(0.4 * NOISE)),
    "volume in millions": 5 * np.exp(0.4 * NOISE),
    "late volume": np.where(ROWS < 40, np.nan, np.round(1e6 * np.exp(0.4 * NOISE))),
    "row number": ROWS + 123_456,
    "filtered row number": np.cumsum(1 + (NOISE > 0.5) * 3),
    "month": ROWS % 12 + 1,
    "year": np.full(120, 2024),
    "decimal year": np.round(1990 + ROWS / 12, 3),
    "year and month": 1990 + ROWS // 12 + (ROWS % 12 + 1) / 100,
    "year and quarter": 1990 + ROWS // 4 + (ROWS % 4 + 1) / 10,
    "week of the year": ROWS // 5 + 1,
    "elapsed minutes": 15 * (ROWS + 1),
    "serial": np.round(45_000 + ROWS / 24, 5),
    "unix time": 1.7e9 + 60 * ROWS,
}


@pytest.mark.parametrize("name", NON_PRICE_COLUMNS)
@pytest.mark.parametrize("kind", [None, "returns", "percent"])
def test_non_price_column_is_rejected_until_excluded(prices, name, kind):
    table = prices if kind is None else prices.pct_change().fillna(0) * (100 if kind == "percent" else 1)
    expected = Market.from_prices(table, kind=kind)
    table.insert(1, "X", NON_PRICE_COLUMNS[name])
    if (name, kind) != ("volume in millions", "percent"):  # 5% a period is a plausible interest rate
        with pytest.raises(DataError, match=r"'X' behaves.*`exclude`"):
            Market.from_prices(table, kind=kind)
    assert Market.from_prices(table, kind=kind, exclude="X").digest == expected.digest


def test_error_for_several_columns_is_plural(prices):
    table = prices.assign(X=NON_PRICE_COLUMNS["volume"], Y=NON_PRICE_COLUMNS["volume"][::-1])
    with pytest.raises(DataError, match=r"'X', 'Y' each behave .*`exclude` with each name.*if they are prices"):
        Market.from_prices(table)


def test_signed_column_among_prices_is_named(prices):
    with pytest.raises(DataError, match=r"X on .*`exclude`"):
        Market.from_prices(prices[["AAA"]].assign(X=NOISE))


def test_explicit_kind_prices_turns_rejection_into_warning(prices):
    with pytest.warns(KlplugWarning, match="'X' behaves"):
        assert len(Market.from_prices(prices.assign(X=ROWS + 500), kind="prices").warnings) == 1


@pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
@pytest.mark.parametrize("row_count", [3, 6, 15, 120])
def test_unusual_prices_are_accepted(prices, row_count):
    for seed in range(5):
        walk = np.random.default_rng(seed).normal(0, 1, 120).cumsum()
        table = prices.assign(
            penny=np.maximum(np.round(0.04 * np.exp(0.08 * walk), 2), 0.01),
            yen=np.round(150 * np.exp(0.01 * walk)),
            large_yen=np.round(30_000 * np.exp(0.01 * walk)),
            crypto=3000 * np.exp(0.25 * walk),
            one=1.0,
            constant=2000,
            cash=np.round(10_000 * 1.00012**ROWS, 2),
            integer_cash=np.round(50_000 * 1.0002**ROWS),
            stablecoin=1 + 0.001 * NOISE,
        )[:row_count]
        assert Market.from_prices(table).assets == tuple(table.columns)


def test_exclude_applies_to_every_layout(prices, tmp_path):
    expected = Market.from_prices(prices[["AAA", "CCC"]]).digest
    for asset in prices:
        prices[asset].to_csv(tmp_path / f"{asset}.csv")
    assert read_market(tmp_path, exclude="BBB").digest == expected
    (tmp_path / "BBB.csv").write_text("Date,Close\n2024-01-01,-5\n2024-01-02,4\n")
    assert read_market(tmp_path, exclude="bbb").digest == expected
    prices.BBB.to_frame("Close").assign(Symbol="XYZ").to_csv(tmp_path / "BBB.csv")
    assert read_market(tmp_path, exclude="xyz").digest == expected
    prices.iloc[5, 1] = -1
    fields = pd.concat({"Open": prices + 1, "Close": prices}, axis=1)
    compound_fields = fields.set_axis([f"{asset}_{field}" for field, asset in fields], axis=1)
    for table in (prices, prices.rename_axis(columns="ticker").stack(), fields, compound_fields):
        market = Market.from_prices(table, exclude=["bbb"])
        assert market.digest == expected
        assert "excluded bbb" in market.describe()


def test_exclude_prefers_exact_name(prices):
    assert Market.from_prices(prices.set_axis(["A+", "A-", "B"], axis=1), exclude="A+").assets == ("A-", "B")
    assert Market.from_prices(prices.to_numpy(), exclude=[1]).assets == (0, 2)


@pytest.mark.parametrize(
    ("exclude", "error", "message"),
    [
        (["AAA", "DDD"], DataError, "'DDD' is not a column or an asset"),
        (["AAA", "BBB", "CCC"], DataError, "leaves no asset"),
        (1.5, ParameterError, "sequence of names"),
    ],
)
def test_invalid_exclude_is_rejected(prices, exclude, error, message):
    for table in (prices, prices.stack()):
        with pytest.raises(error, match=message):
            Market.from_prices(table, exclude=exclude)


@pytest.mark.parametrize("pattern", ["Day {}", "t{}", "Woche_{}"])
def test_numbered_labels_order_rows(prices, pattern):
    table = prices.set_axis([pattern.format(row + 1) for row in ROWS])[::-1]
    np.testing.assert_array_equal(Market.from_prices(table).relatives, Market.from_prices(prices).relatives)


@pytest.mark.parametrize(
    "labels",
    [
        [f"T-{row}" for row in ROWS],
        [f"FY{row % 100:02}" for row in ROWS],
        ["spring", "summer", "autumn", "winter"] * 30,
    ],
)
def test_unparsed_labels_are_rejected_until_excluded(prices, labels):
    table = prices.set_axis(labels).rename_axis("When")
    with pytest.raises(DataError, match=r"'When'.*newest first.*`exclude`"):
        Market.from_prices(table)
    assert Market.from_prices(table, exclude="When").periods == 119


@pytest.mark.parametrize(("header", "name"), [("t", "t"), ("", "column 1")])
def test_decreasing_row_numbers_are_rejected_until_resolved(prices, tmp_path, header, name):
    prices.set_axis(ROWS + 1)[::-1].to_csv(tmp_path / "prices.csv", index_label=header)
    with pytest.raises(DataError, match="newest first"):
        read_market(tmp_path / "prices.csv")
    market = read_market(tmp_path / "prices.csv", date_column=name)
    np.testing.assert_allclose(market.relatives, Market.from_prices(prices).relatives)


def test_snapshot_is_rejected():
    with pytest.raises(DataError, match="securities rather than periods"):
        read_market(FAULTS_DIRECTORY / "snapshot.csv")


def test_unlabeled_total_row_is_dropped(prices):
    values = prices[:6].to_numpy()
    assert Market.from_prices(np.vstack([values, values.sum(axis=0)])).digest == Market.from_prices(values).digest


def test_drop_time_aligns_daily_values():
    table = pd.read_csv(FAULTS_DIRECTORY / "time_of_day.csv")
    with pytest.raises(DataError, match="drop_time=True"):
        Market.from_prices(table)
    assert compute_uniform_wealth(Market.from_prices(table, drop_time=True)) == pytest.approx(1.0214, abs=5e-5)
    with pytest.raises(DataError, match="AAA has several values on 2024-03-11"):
        Market.from_prices(table.ffill(), drop_time=True)


@pytest.mark.parametrize("header", ["Date", "Month"])
def test_year_with_month_as_decimals_is_a_date(prices, tmp_path, header):
    months = pd.date_range("1990", periods=120, freq="MS")
    prices.set_axis(NON_PRICE_COLUMNS["year and month"].round(2))[::-1].to_csv(tmp_path / "a.csv", index_label=header)
    market = read_market(tmp_path / "a.csv")
    assert market.dates.equals(months[1:])
    np.testing.assert_allclose(market.relatives, Market.from_prices(prices).relatives)


@pytest.mark.parametrize("row_count", [5, 60])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("layout", ["{0}", "{0}\nCopyright 2024 A. Vendor\n", "Annual\n{0}\nEqual weighted\n{0}"])
def test_unnamed_years_are_dates(prices, tmp_path, row_count, step, layout):
    table = prices[:row_count].set_axis(1950 + ROWS[:row_count])
    (tmp_path / "prices.csv").write_text(layout.format(table[::step].to_csv()))
    market = read_market(tmp_path / "prices.csv")
    assert (market.start, market.periods_per_year) == (pd.Timestamp("1950"), 1)
    np.testing.assert_allclose(market.relatives, Market.from_prices(prices[:row_count]).relatives)
