"""One synthetic market in the file formats of several vendors, and three real files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from klplug import DataError, read_market
from paths import FIXTURE_DIRECTORY
from requirements import require_h5py

FORMS_DIRECTORY = FIXTURE_DIRECTORY / "forms"
SOURCES_WITHOUT_OPTIONS = """clean.csv
yfinance_by_column.csv yfinance_by_column_adj.csv yfinance_old_per_ticker yfinance_new_per_ticker
stooq long.csv nasdaq european_semicolon.csv day_first.csv excel_serial_dates.csv bloomberg_wide.csv
bloomberg_wide.xlsx duplicate_identical_row.csv olps.mat olps_hdf5.mat"""
SOURCES_WITH_OPTIONS = [
    ("returns_decimal.csv", {"kind": "returns"}, 'kind="returns"', 1e-10),
    ("relatives_no_header.csv", {"kind": "relatives"}, 'kind="relatives"', 1e-10),
    ("french_daily.csv", {"kind": "percent"}, 'kind="percent"', 1e-6),
    ("french_missing.csv", {"kind": "percent"}, 'kind="percent"', 1e-6),
    ("ariva", {"value_column": "Schlusskurs"}, "`value_column` .*Schlusskurs", 1e-10),
    ("crsp.csv", {"value_column": "RET", "kind": "returns"}, "`value_column` .*RET", 1e-6),
]


def assert_reference_market(market, tolerance=1e-10):
    assert market.relatives.shape == (14, 3)
    assert market.relatives.mean(axis=1).prod() == pytest.approx(0.9653722131, abs=tolerance)
    assert market.relatives.prod(axis=0).mean() == pytest.approx(0.9619624979, abs=tolerance)
    if isinstance(market.dates, pd.DatetimeIndex):
        assert market.dates.equals(pd.read_csv(FORMS_DIRECTORY / "clean.csv", index_col=0, parse_dates=True).index[1:])
        assert [asset[:3].upper() for asset in market.assets] == ["AAA", "BBB", "CCC"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SOURCES_WITHOUT_OPTIONS.split())
def test_format_is_read_without_options(name):
    if name == "olps_hdf5.mat":
        require_h5py()
    assert_reference_market(read_market(FORMS_DIRECTORY / name))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "options", "remedy", "tolerance"), SOURCES_WITH_OPTIONS)
def test_format_is_read_with_option_named_in_error(name, options, remedy, tolerance):
    with pytest.raises(DataError, match=remedy):
        read_market(FORMS_DIRECTORY / name)
    assert_reference_market(read_market(FORMS_DIRECTORY / name, **options), tolerance)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("refuse/ambiguous_dates.csv", {}, "'01/02/2024'.*date_order="),
        ("refuse/duplicate_dates_conflict.csv", {}, "line 9: BBB on 2024-12-27 is 145.09, but 142.09 .* line 8"),
        ("refuse/empty.csv", {}, "is empty"),
        ("refuse/header_only.csv", {}, "no rows"),
        ("refuse/negative_price.csv", {}, "line 8: BBB .* -142.09.*negative"),
        ("refuse/one_row.csv", {}, "only one row"),
        ("refuse/text_in_cell.csv", {}, "line 8: BBB .*'see note'"),
        ("refuse/zero_price.csv", {}, "line 8: BBB .*zero"),
        ("binance_spot", {}, "no header"),
        ("binance_spot/AAAUSDT-1d-2024-12.csv", {}, "like a volume"),
        ("bloomberg_blocks.csv", {}, "different dates"),
        ("bloomberg_blocks.csv", {"date_column": "Date", "value_column": "PX_LAST"}, "different dates"),
        ("ariva/AAA.csv", {}, "`value_column` .*Schlusskurs"),
        ("crsp.csv", {"value_column": "PRC"}, "line 6: AAA .*negative"),
        ("french_daily.csv", {"kind": "returns"}, 'kind="percent"'),
        ("returns_decimal.csv", {"kind": "relatives"}, 'kind="returns"'),
        ("relatives_no_header.csv", {"kind": "returns"}, 'kind="relatives"'),
        ("clean.csv", {"kind": "relatives"}, 'kind="prices"'),
        ("clean.csv", {"kind": "returns"}, 'kind="prices"'),
        ("clean.csv", {"date_column": "When"}, "'When' .* Date, AAA, BBB, CCC"),
        ("long.csv", {"value_column": "open"}, "'open' .* close"),
        ("no_such_file.csv", {}, "No such file"),
    ],
)
def test_error_is_one_line_with_file_name_and_cause(name, options, message):
    with pytest.raises(DataError, match=message) as error_info:
        read_market(FORMS_DIRECTORY / name, **options)
    assert Path(name).name in str(error_info.value)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(("date_order", "last_date"), [("dmy", "2024-12-01"), ("mdy", "2024-01-12")])
def test_date_order_resolves_ambiguous_dates(date_order, last_date):
    assert read_market(FORMS_DIRECTORY / "refuse/ambiguous_dates.csv", date_order=date_order).dates[-1] == pd.Timestamp(
        last_date
    )


def test_explicit_kind_prices_overrides_heuristic():
    assert read_market(FORMS_DIRECTORY / "relatives_no_header.csv", kind="prices").periods == 13


@pytest.mark.parametrize("name", ["stooq/aaa_us_d.csv", "nasdaq/AAA.csv", "yfinance_old_per_ticker/AAA.csv"])
def test_ohlc_file_gives_single_asset(name):
    market = read_market(FORMS_DIRECTORY / name)
    assert market.assets == (Path(name).stem,)
    assert market.relatives.prod() == pytest.approx(80.29 / 84.37)


def test_describe_includes_reader_notes():
    assert read_market(FORMS_DIRECTORY / "nasdaq").describe() == (
        "nasdaq: 3 assets (AAA, BBB, CCC), 14 periods from 2024-12-18 to 2025-01-10; "
        "prices; column 'Close/Last'; order reversed"
    )
    assert "dropped DDD" in read_market(FORMS_DIRECTORY / "french_missing.csv", kind="percent").describe()
    assert "dropped 1 repeated row" in read_market(FORMS_DIRECTORY / "duplicate_identical_row.csv").describe()


@pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
@pytest.mark.parametrize(
    ("name", "separator", "periods_per_year"), [("us_stocks.csv", ",", 252), ("crypto.csv", ";", 365)]
)
def test_real_prices_match_pandas(data_directory, name, separator, periods_per_year):
    path = data_directory.parent / "real" / name
    prices = pd.read_csv(path, sep=separator, index_col=0, parse_dates=True).dropna(how="all")
    market = read_market(path)
    np.testing.assert_array_equal(market.relatives, (prices / prices.ffill().shift())[1:])
    np.testing.assert_array_equal(market.listed_at, prices.notna().to_numpy().argmax(axis=0))
    assert market.assets == tuple(prices.columns)
    assert market.dates.equals(prices.index[1:])
    assert market.periods_per_year == periods_per_year


@pytest.mark.filterwarnings("error")
def test_real_percent_returns_match_pandas(data_directory):
    path = data_directory.parent / "real/french_industries.csv"
    market = read_market(path, kind="percent")
    np.testing.assert_array_equal(market.relatives, 1 + pd.read_csv(path, index_col=0) / 100)
    assert market.assets[7] == "Hlth"
    assert market.dates[0] == pd.Timestamp("1926-07-01")
