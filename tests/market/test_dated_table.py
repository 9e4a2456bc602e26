import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from klplug import DataError, DatedTable, Market, ParameterError
from markets import generate_relatives

DAY = pd.Timedelta(days=1)


def make_market(labels, kind="prices"):
    relatives = generate_relatives(len(labels), 2)
    values = 50 * relatives.cumprod(axis=0) if kind == "prices" else relatives
    return Market.from_prices(pd.DataFrame(values, pd.Index(labels, name="date"), ["A", "B"]), kind=kind)


def make_table(labels):
    return DatedTable.convert("signal", pd.DataFrame({"A": 0.5, "B": 0.25}, pd.Index(labels, name="date")))


def make_calendar(name):
    """Return labels, and the true time at which each label's value is known."""
    days = pd.bdate_range("2020-12-28", "2021-04-06").drop(pd.to_datetime(["2021-01-01", "2021-02-15"]))
    months, hours = pd.period_range("2020-08", periods=12, freq="M"), pd.to_timedelta([10, 13, 16], "h")
    bars = pd.DatetimeIndex([day + hour for day in days for hour in hours])
    closes, month_closes = days + hours[-1], months.end_time.normalize() + hours[-1]
    match name:
        case "days":
            return days, closes
        case "calendar days":
            return (labels := pd.date_range(days[0], days[-1])), labels + hours[-1]
        case "zoned days":
            return days.tz_localize("Asia/Tokyo"), closes
        case "closes":
            return closes, closes
        case "bars":
            return bars, bars
        case "zoned bars":
            return bars.tz_localize("Asia/Tokyo"), bars
        case "UTC bars":
            return bars.tz_localize("Asia/Tokyo").tz_convert("UTC"), bars
        case "mid-months":
            return (labels := months.start_time + 14 * DAY), labels + hours[-1]
        case "month starts":
            return months.start_time, months.start_time + hours[-1]
        case "month labels":
            return months.astype(str), month_closes
        case "month periods":
            return months, month_closes
        case "quarter labels":
            return ["2020Q3", "2020Q4", "2021Q1", "2021Q2"], month_closes[1::3]
        case "year labels":
            return ["2018", "2019", "2020", "2021"], pd.date_range("2018", periods=4, freq="YE") + hours[-1]


CALENDARS = [
    *("days", "calendar days", "zoned days", "closes", "bars", "zoned bars", "UTC bars", "mid-months"),
    *("month starts", "month labels", "month periods", "quarter labels", "year labels"),
]


@pytest.mark.parametrize("market_calendar", CALENDARS)
def test_no_row_applies_before_it_is_known(market_calendar):
    labels, closes = make_calendar(market_calendar)
    market, compared_count = make_market(labels), 0
    without_start = make_market(labels[1:], "relatives")
    for table_labels, known_times in map(make_calendar, CALENDARS):
        table = make_table(table_labels)
        for variant in (market, without_start, market.head(1), market.head(2)):
            try:
                rows = table.find_rows(variant)
            except DataError as error:
                assert "time zone" in str(error) or "starts after" in str(error)  # noqa: PT017
                continue
            assert (rows <= known_times.searchsorted(closes[: len(rows)], "right") - 1).all(), table_labels[0]
            compared_count += 1
    assert compared_count >= 20
    if "bars" not in market_calendar:
        assert_array_equal(make_table(labels).find_rows(market), np.arange(len(labels)))


@pytest.mark.parametrize(
    ("market_labels", "table_labels", "expected"),
    [
        (["2021-01-07", "2021-01-08", "2021-01-11"], ["2021-01-08", "2021-01-09"], [-1, 0, 1]),
        (["2021-01-07 15:00", "2021-01-07 16:00", "2021-01-08 10:00"], ["2021-01-06", "2021-01-07"], [0, 0, 1]),
        (["2021-01-07 15:00", "2021-01-07 16:00"], ["2021-01-07 15:00", "2021-01-07 16:00"], [0, 1]),
        (["2021-01-29", "2021-02-26", "2021-03-31"], ["2021-01", "2021-02", "2021-03"], [0, 1, 2]),
        (["2021-01", "2021-02", "2021-03"], ["2021-01-29", "2021-02-26", "2021-03-31"], [0, 1, 2]),
        (["2021-01-28", "2021-01-29", "2021-02-01"], ["2020-12", "2021-01", "2021-02"], [0, 0, 1]),
    ],
)
def test_latest_known_row_applies(market_labels, table_labels, expected):
    assert make_table(table_labels).find_rows(make_market(market_labels)).tolist() == expected


def test_undated_rows_match_the_rows_of_the_market():
    values = generate_relatives(6, 2)
    table = DatedTable.convert("signal", values)
    assert table.find_rows(Market.from_prices(50 * values)).tolist() == [0, 1, 2, 3, 4, 5]
    assert table.find_rows(Market.from_relatives(values)).tolist() == [-1, 0, 1, 2, 3, 4, 5]
    numbered = Market.from_relatives(pd.DataFrame({"period": range(1, 7), "A": values[:, 0], "B": values[:, 1]}))
    with pytest.raises(DataError, match="add a column `period`"):  # its second row would apply after the first period
        table.find_rows(numbered)
    sparse = DatedTable.convert("signal", pd.DataFrame({"A": 0.5, "B": 0.25}, [2, 5]))
    assert sparse.find_rows(numbered).tolist() == [-1, -1, 0, 0, 0, 1, 1]


def test_days_in_another_time_zone_are_rejected_on_intraday_data():
    table = make_table(make_calendar("days")[0].tz_localize("America/New_York"))
    with pytest.raises(DataError, match="same time zone"):
        table.find_rows(make_market(make_calendar("zoned bars")[0]))


def test_month_labels_in_a_directory_are_known_at_the_end_of_the_month(tmp_path):
    for name in "AB":
        (tmp_path / f"{name}.csv").write_text("date,value\n2021-01,0.1\n2021-02,0.2\n")
    assert DatedTable.convert("signal", tmp_path).format_time(0) == "2021-01-31"


def test_every_source_gives_the_same_rows(tmp_path):
    market = make_market(pd.bdate_range("2021-01-04", periods=4))
    wide = pd.DataFrame({"B": [0.0, 1.0], "a": [-0.5, np.nan]}, market.dates[:2].rename("date"))
    long = wide.reset_index().melt("date", var_name="ticker", value_name="signal").dropna()
    long.to_csv(path := tmp_path / "long.csv", index=False)
    (ambiguous := tmp_path / "wide.csv").write_text("Date;B;A\n06/01/2021;1;\n05/01/2021;0;-0,5\n")
    polars_frame = pl.from_pandas(long).with_columns(pl.col("date").dt.date())
    expected = [[np.nan, np.nan], [-0.5, 0], [np.nan, 1], [np.nan, 1]]
    with_options = (f"path={ambiguous}", "date_order=dmy")
    for source in (wide, wide[::-1], long, long.set_index(["date", "ticker"]), polars_frame, path, with_options):
        assert_array_equal(DatedTable.convert("signal", source).align(market), expected)
    with pytest.raises(DataError, match=r"pass date_order=dmy.*\[path="):
        DatedTable.convert("signal", ambiguous)
    with pytest.raises(ParameterError, match="option of signal"):
        DatedTable.convert("signal", path, order="dmy")


def test_realized_return_is_not_chosen_over_the_signal():
    frame = pd.DataFrame({"date": "2021-01-04", "ticker": ["A", "B"], "prediction": [0.1, 0.2], "return": [0.3, 0.4]})
    with pytest.raises(DataError, match="one of: prediction, return"):
        DatedTable.convert("signal", frame)
    assert DatedTable.convert("signal", frame, value_column="prediction").values.tolist() == [[0.1, 0.2]]
