"""`write_table` in each format."""

from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from klplug.errors import OutputError
from klplug.io.export import check_table_path, write_table

TABLE = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=2), "A": [0.25, np.nan], "count": [1, 2]})


def write_and_load_cells(table, directory):
    write_table(table, directory / "table.xlsx")
    assert [path.name for path in directory.iterdir()] == ["table.xlsx"]
    return list(openpyxl.load_workbook(directory / "table.xlsx").active.rows)


def test_workbook_keeps_types(tmp_path):
    rows = write_and_load_cells(TABLE.assign(flag=True, ratio=np.inf, seed=2**62 + 1), tmp_path)
    assert [[cell.value for cell in row] for row in rows] == [
        ["date", "A", "count", "flag", "ratio", "seed"],
        [datetime(2024, 1, 1), 0.25, 1, True, "inf", str(2**62 + 1)],
        [datetime(2024, 1, 2), None, 2, True, "inf", str(2**62 + 1)],
    ]


@pytest.mark.parametrize("text", ["=1+1", "{=A1}", "0005", "mailto:a", "<r>a & b</r>", "日本"])
def test_workbook_keeps_text_as_text(tmp_path, text):
    rows = write_and_load_cells(pd.DataFrame({text: [text]}), tmp_path)
    assert [(cell.value, cell.data_type, cell.hyperlink) for (cell,) in rows] == [(text, "s", None)] * 2


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (pd.date_range("2024-11-03", periods=2, tz="Asia/Tokyo"), [datetime(2024, 11, 3), datetime(2024, 11, 4)]),
        (
            pd.date_range("2024-11-03", periods=3, freq="h", tz="America/New_York")[1:],
            ["2024-11-03 01:00:00-04:00", "2024-11-03 01:00:00-05:00"],
        ),
        (pd.to_datetime(["1871-01-01", "1950-01-01"]), ["1871-01-01 00:00:00", datetime(1950, 1, 1)]),
    ],
)
def test_workbook_keeps_dates_that_excel_cannot_represent(tmp_path, dates, expected):
    assert [cell.value for (cell,) in write_and_load_cells(pd.DataFrame({"date": dates}), tmp_path)[1:]] == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.zeros((2**20, 1)), "1,048,576 rows"), (np.zeros((1, 16_385)), "16,385 columns"), (["x" * 2**15], "32,768")],
)
def test_table_past_excel_limit_is_rejected(tmp_path, values, message):
    with pytest.raises(OutputError, match=f"{message}.*use .csv or .parquet"):
        write_table(pd.DataFrame(values), tmp_path / "table.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a", ","), ("a.TSV", "\t"), ("a.tsv.gz", "\t")])
def test_suffix_selects_separator(tmp_path, name, separator):
    write_table(TABLE, tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / name, sep=separator, parse_dates=["date"]), TABLE)


@pytest.mark.parametrize("name", ["a.xls", "a.ODS", "a.json", "a.json.gz", "a.xlsx.gz"])
def test_unsupported_suffix_is_rejected(tmp_path, name):
    for write in (check_table_path, lambda path: write_table(TABLE, path)):
        with pytest.raises(OutputError, match=r"use \.csv, \.tsv, \.parquet or \.xlsx"):
            write(tmp_path / name)
