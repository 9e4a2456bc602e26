"""Quarters, month names, time zones and period labels in the date column."""

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date

from klplug import DataError, Market, read_market
from paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read_labels(tmp_path):
    """Read rising prices with the given labels from a file whose rows are newest first, and return the dates."""

    def write_and_read(labels, header="Label", footer="", **options):
        rows = [f"{label};{100.5 + index};{50.25 + index / 2}\n" for index, label in enumerate(labels)]
        (tmp_path / "prices.csv").write_text(f"{header};A;B\n{''.join(rows[::-1])}{footer}", encoding="utf-8")
        market = read_market(tmp_path / "prices.csv", **options)
        assert market.assets == ("A", "B")
        assert market.periods == len(labels) - 1
        assert (market.relatives > 1).all()
        return list(market.dates)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("french_months.csv", {}, 0.9325),
        ("quarters.csv", {}, 0.9325),
        ("total_row.csv", {}, 0.9325),
        ("gmt_offsets.csv", {"date_order": "dmy"}, 0.9325),
        ("monthly_two_tables.csv", {"kind": "percent"}, 1.0657),
        ("renamed_symbol", {}, 1.0050),
        ("file_per_date", {}, 0.9963),
        ("second_sheet.xlsx", {"sheet": "prices"}, 1.0149),
    ],
)
def test_fixture_has_expected_rebalanced_wealth(name, options, expected):
    market = read_market(FIXTURE_DIRECTORY / "faults" / name, **options)
    assert market.assets == ("AAA", "BBB", "CCC")
    assert market.relatives.mean(axis=1).prod() == pytest.approx(expected, abs=5e-5)


def test_monthly_then_daily_rows_have_true_annual_return():
    market = read_market(FIXTURE_DIRECTORY / "faults/monthly_then_daily.csv")
    growth = market.relatives.mean(axis=1).prod()
    assert growth ** (market.periods_per_year / market.periods) == pytest.approx(1.1, abs=5e-4)


@pytest.mark.parametrize(
    "pattern",
    ["{y}Q{q}", "{y}-q{q}", "Q{q} {y}", "Q{q}{y}", "Q{q}'{yy}", "{q}Q{yy}", "{q}T{y}", "T{q} {y}", "{y} {q}Q"],
)
def test_quarters_are_dated_at_their_end(read_labels, pattern):
    dates = pd.date_range("1998", periods=12, freq="QE")
    labels = [pattern.format(y=date.year, yy=f"{date:%y}", q=date.quarter) for date in dates]
    assert read_labels(labels, footer="Total;1;2\n") == list(dates[1:])


@pytest.mark.parametrize("prefix", ["", "Q"])
def test_year_and_quarter_columns_are_joined(read_labels, prefix):
    dates = pd.date_range("1998", periods=12, freq="QE")
    assert read_labels([f"{date.year};{prefix}{date.quarter}" for date in dates], "Year;Quarter") == list(dates[1:])


@pytest.mark.parametrize(
    ("frequency", "pattern"),
    [("MS", "%YM%m"), ("MS", "%Y%m"), ("W", "%G-W%V"), ("D", "%F GMT"), ("D", "%Y년 %m월 %d일")],
)
def test_numbered_months_and_weeks_are_parsed(read_labels, frequency, pattern):
    dates = pd.date_range("2020-11", periods=14, freq=frequency)
    assert read_labels([date.strftime(pattern) for date in dates], "", "Source: none\n") == list(dates[1:])


@pytest.mark.parametrize("locale", ["fr", "de", "es", "pt", "it", "nl", "fi", "pl", "cs", "hr", "hu", "ru", "tr", "el"])
@pytest.mark.parametrize("pattern", ["LLL-yy", "LLLL y", "d MMM y", "long", "EEE d MMMM y"])
def test_month_names_are_translated(read_labels, locale, pattern):
    dates = pd.date_range("2021-06", periods=14, freq="MS")
    assert read_labels([format_date(date, pattern, locale) for date in dates]) == list(dates[1:])


@pytest.mark.parametrize(
    ("labels", "months"),
    [
        (["Feb 22", "Mrz 22", "Mai 22"], [3, 5]),
        (["JANV 2022", "FEV 2022", "AOUT 2022"], [2, 8]),
        (["1. marraskuuta 2022", "2. marraskuuta 2022"], [11]),
        (["1er mars 2022", "2 mars 2022"], [3]),
    ],
)
def test_nonstandard_month_names_are_translated(read_labels, labels, months):
    assert [date.month for date in read_labels(labels)] == months


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1 listopad 2022", "2 listopad 2022"], "'listopad' is ambiguous"),
        (["janv. 2022", "févr. 2022", "total 2022", "avr. 2022"], "line 3: 'total 2022' is not a date"),
        (["2022Q1", "2022Q5", "2022Q3"], "line 3: '2022Q5' is not a date"),
        (["2024-01-02 10:00 IST", "2024-01-02 11:00 EST"], "'IST' is ambiguous"),
        (["13.01.2024 10:00", "13.01.2024 11:00 x+1", "13.01.2024 12:00"], "line 3: .* is not a date"),
        (["Foo 29", "Foo 30", "Foo 31", "Bar 1"], "is not a date"),
    ],
)
def test_unparsable_labels_are_rejected(read_labels, labels, message):
    with pytest.raises(DataError, match=message):
        read_labels(labels, "Date")


@pytest.mark.parametrize(
    "pattern",
    [
        "%d.%m.%Y %H:%M:%S.000 GMT%z",
        "%Y-%m-%d %H:%M UTC%:z",
        "%a %b %d %Y %H:%M:%S GMT%z (Eastern Standard Time)",
        "%d/%m/%Y %I:%M %p %Z",
        "%Y-%m-%d %H:%M:%S %z %Z",
    ],
)
def test_time_zones_are_converted_to_utc(read_labels, pattern):
    dates = pd.date_range("2024-11-02 22:00", periods=8, freq="h", tz="America/New_York")
    labels = [date.to_pydatetime().strftime(pattern) for date in dates]
    assert read_labels(labels, date_order="dmy") == list(dates.tz_convert(None)[1:])


@pytest.mark.parametrize(("zone", "hour"), [("GMT", 11), ("GMT+2", 9), ("UTC-530", 16), ("IST", 11)])
def test_single_time_zone_is_parsed(read_labels, zone, hour):
    assert read_labels([f"Mon, 04 Nov 2024 {time} {zone}" for time in ("10:00:00", "11:00:00")])[0].hour == hour


def test_day_without_midnight_is_read(read_labels):
    hours = pd.date_range("2024-09-06", periods=120, freq="h", tz="America/Santiago")
    market = Market.from_prices(pd.Series(np.linspace(10, 11, len(hours)), hours)).head(47)
    assert "to 2024-09-07 23:00:00" in market.describe()
    assert "to 2024-09-08 01:00:00" in Market.from_prices(pd.Series(10.0, hours[:49])).describe()
    day_starts = hours[~pd.Index(hours.date).duplicated()]
    assert read_labels(list(map(str, day_starts))) == list(pd.date_range("2024-09-07", "2024-09-11"))


@pytest.mark.parametrize(("pattern", "header"), [("Day {}", "Label"), ("week_{}", ""), ("t{}", "Period")])
def test_numbered_labels_order_rows(read_labels, pattern, header):
    assert read_labels(list(map(pattern.format, range(1, 13))), header, "Total;900;800\n") == list(range(2, 13))
