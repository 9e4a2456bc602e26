"""Encodings, the sheets of a workbook, and directories that are split by date or hold a renamed asset."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from klplug import DataError, Market, read_market
from klplug.errors import ParameterError
from paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("error")

PRICES = pd.read_csv(FIXTURE_DIRECTORY / "forms/clean.csv", index_col=0, parse_dates=True)
LONG_PRICES = PRICES.melt(ignore_index=False, var_name="Symbol", value_name="Close")
EXPECTED_DIGEST = Market.from_prices(PRICES).digest


def write_workbook(path, sheets, hidden=()):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name)
            writer.sheets[name].sheet_state = "hidden" if name in hidden else "visible"
    return path


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(("cp1251", "Сбербанк"), ("shift_jis", "トヨタ"), ("gbk", "贵州茅台"), ("cp949", "삼성"), ("cp1253", "ΟΠΑΠ")),
        *(("cp1250", "Żywiec"), ("mac_roman", "Nestlé"), ("cp850", "Nestlé"), ("utf-32", "Nestlé")),
    ],
)
def test_other_encoding_is_read_with_option_named_in_error(tmp_path, encoding, name):
    PRICES.rename(columns={"AAA": name}).to_csv(tmp_path / "prices.csv", encoding=encoding)
    for wrong_encoding in (None, "utf-8"):
        with pytest.raises(DataError, match="`encoding`"):
            read_market(tmp_path / "prices.csv", encoding=wrong_encoding)
    assert read_market(tmp_path / "prices.csv", encoding=encoding).assets == (name, "BBB", "CCC")


def test_windows_1252_is_read_with_note(tmp_path):
    names = ("Société Générale", "Ação Ørsted", "L’Oréal (€)")
    PRICES.set_axis(names, axis=1).to_csv(tmp_path / "prices.csv", encoding="cp1252")
    market = read_market(tmp_path / "prices.csv")
    assert market.assets == names
    assert "decoded as Windows-1252" in market.describe()


@pytest.mark.parametrize("options", [{"encoding": "klingon"}, {"encoding": "hex"}, {"sheet": "prices"}])
def test_invalid_option_for_text_file_is_rejected(options):
    with pytest.raises(ParameterError, match=f"`{next(iter(options))}`"):
        read_market(FIXTURE_DIRECTORY / "forms/clean.csv", **options)


def test_several_plausible_sheets_require_option(tmp_path):
    path = write_workbook(tmp_path / "book.xlsx", {"Old": PRICES + 1, "New": PRICES})
    with pytest.raises(DataError, match="`sheet` with one of: Old, New"):
        read_market(path)
    with pytest.raises(DataError, match=r"`sheet` 'Other' .* Old, New"):
        read_market(path, sheet="Other")
    assert read_market(path, sheet="new").digest == EXPECTED_DIGEST


def test_hidden_and_summary_sheets_are_not_read_by_default(tmp_path):
    sheets = {"Summary": PRICES.describe(), "Hidden": PRICES[:5], "Prices": PRICES}
    path = write_workbook(tmp_path / "book.xlsx", sheets, hidden=["Hidden"])
    assert read_market(path).digest == EXPECTED_DIGEST
    assert "sheet 'Prices' (not Summary, Hidden)" in read_market(path).describe()
    assert read_market(path, sheet="Hidden").periods == 4
    write_workbook(path, {"Cover": pd.DataFrame(), "Hidden": PRICES}, hidden=["Hidden"])
    with pytest.raises(DataError, match="`sheet` with one of: Hidden"):
        read_market(path)


def test_sheets_named_after_their_column_are_merged(tmp_path):
    assert read_market(write_workbook(tmp_path / "book.xlsx", dict(PRICES.items()))).digest == EXPECTED_DIGEST


@pytest.mark.parametrize(("cell", "is_read"), [("F90000", True), ("XFD9", True), ("A1048576", 0), ("XFD9000", 0)])
def test_stray_cell_is_skipped_or_named(tmp_path, cell, is_read):
    path = write_workbook(tmp_path / "book.xlsx", {"Prices": PRICES})
    workbook = openpyxl.load_workbook(path)
    workbook.active[cell] = "x"
    workbook.active["Z500000"].number_format = "0.0"  # an empty cell with a format is not stray
    workbook.save(path)
    if is_read:
        assert read_market(path).digest == EXPECTED_DIGEST
    else:
        with pytest.raises(DataError, match=f"cell {cell} of sheet 'Prices'"):
            read_market(path)


def write_ods(path, rows):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Prices">{"".join(rows)}</table:table>')
    return path


def test_ods_sheet_may_end_with_empty_rows_but_not_with_a_stray_cell(tmp_path):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'
    rows = [f"<table:table-row>{cell.format(price)}</table:table-row>" for price in (10.5, 21, 31.5)]
    rows.append('<table:table-row table:number-rows-repeated="1048000"><table:table-cell/></table:table-row>')
    assert read_market(write_ods(tmp_path / "book.ods", rows)).relatives.tolist() == [[2], [1.5]]
    with pytest.raises(DataError, match="sheet number 1 has a cell that is 1,048,000 rows below"):
        read_market(write_ods(tmp_path / "book.ods", [*rows, rows[0]]))


def test_stray_cell_fixture_is_rejected():
    with pytest.raises(DataError, match="cell Z1048576"):
        read_market(FIXTURE_DIRECTORY / "faults/stray_cell.xlsx")


@pytest.mark.parametrize("table", [PRICES, LONG_PRICES], ids=["wide", "long"])
@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "eod_%Y%m%d", "EQ%d%m%y", "cm%d%b%Ybhav", "%m_%d_%Y"])
@pytest.mark.parametrize("has_dates", [True, False])
def test_file_per_date_is_concatenated(tmp_path, table, pattern, has_dates):
    for date, rows in table.groupby(level=0):
        rows.to_csv(tmp_path / f"{date.strftime(pattern)}.csv", index=has_dates, date_format="%d/%m/%Y")
    assert read_market(tmp_path).digest == EXPECTED_DIGEST


def test_file_per_year_may_add_and_reorder_assets(tmp_path):
    PRICES.loc["2024", ["AAA", "BBB"]].to_csv(tmp_path / "2024.csv")
    PRICES.loc["2025", ["CCC", "BBB", "AAA"]].to_csv(tmp_path / "2025.csv")
    assert read_market(tmp_path).digest == Market.from_prices(PRICES.assign(CCC=PRICES.CCC.loc["2025"])).digest


def test_overlapping_long_files_must_agree(tmp_path):
    table = LONG_PRICES.sort_index(kind="stable")
    table[:24].to_csv(tmp_path / "a.csv")
    table[21:].to_csv(tmp_path / "b.csv")
    assert read_market(tmp_path).digest == EXPECTED_DIGEST
    table[21:].assign(Close=table.Close[21:] + 1).to_csv(tmp_path / "b.csv")
    with pytest.raises(DataError, match=r"line 23 of a\.csv: AAA .* line 2 of b\.csv"):
        read_market(tmp_path)


@pytest.mark.parametrize("stem", ["AAA", "A_OLD", "A1"])
@pytest.mark.parametrize("overlap", [0, 1])
def test_ticker_renamed_inside_its_file_is_one_asset(tmp_path, stem, overlap):
    tables = dict(list(LONG_PRICES.groupby("Symbol")))
    rows = tables.pop("AAA")
    tables[stem] = pd.concat([rows[: 5 + overlap].assign(Symbol="A_OLD"), rows[5:]])
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv")
    market = read_market(tmp_path)
    assert market.assets == ("AAA", "BBB", "CCC")
    np.testing.assert_array_equal(market.relatives, Market.from_prices(PRICES).relatives)
    if stem != "A1":
        assert read_market(tmp_path / f"{stem}.csv").assets == ("AAA",)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_annual_table_after_monthly_table_is_not_read(tmp_path, suffix):
    rows = [["", "A", "B"], *([202301 + month, month - 2.5, 1.5] for month in range(12))]
    rows += [["", "", ""], ["Annual returns", "", ""], ["", "A", "B"], [2023, 40.5, 19.5]]
    table, path = pd.DataFrame(rows, dtype=object), tmp_path / f"returns{suffix}"
    (table.to_csv if suffix == ".csv" else table.to_excel)(path, index=False, header=False)
    assert list(read_market(path, kind="percent").dates) == list(pd.date_range("2023", periods=12, freq="MS"))


def test_exclude_skips_unreadable_file_and_columns_in_directory(tmp_path):
    for asset in PRICES:
        PRICES[[asset]].assign(Shares=7.5).to_csv(tmp_path / f"{asset}.csv")
    (tmp_path / "DDD.csv").write_text("Date,Close\n2024-12-18,-1\n")
    assert read_market(tmp_path, exclude=["ddd", "Shares"]).digest == EXPECTED_DIGEST
