"""`read_market` on one price table in many encodings, layouts and file formats."""

import gzip
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io

from klplug import DataError, KlplugWarning, Market, read_market
from klplug.errors import LimitError, ParameterError
from paths import FIXTURE_DIRECTORY
from requirements import require_h5py

pytestmark = pytest.mark.filterwarnings("error")

FORMS_DIRECTORY = FIXTURE_DIRECTORY / "forms"
WIDE_CSV, LONG_CSV = ((FORMS_DIRECTORY / name).read_text() for name in ("clean.csv", "long.csv"))
PRICES = pd.read_csv(FORMS_DIRECTORY / "clean.csv", index_col=0, parse_dates=True)
RELATIVES = (PRICES / PRICES.shift())[1:]
parametrize_layouts = pytest.mark.parametrize("text", [WIDE_CSV, LONG_CSV], ids=["wide", "long"])


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(text, name="prices.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_market(path, **options)

    return write_and_read


def assert_reference_market(market, *, has_dates=True):
    assert sorted(market.assets) == ["AAA", "BBB", "CCC"]
    np.testing.assert_allclose(market.relatives, RELATIVES[list(market.assets)], rtol=1e-14)
    assert not has_dates or market.dates.equals(RELATIVES.index)


def map_lines(text, transform):
    return "".join(transform(index, line) + "\n" for index, line in enumerate(text.splitlines()))


def reformat_numbers(text, formatter):
    return re.sub(r"\d+\.\d+", lambda number: formatter(float(number[0])), text)


def reformat_dates(text, formatter):
    return re.sub(r"\d{4}-\d\d-\d\d", lambda day: formatter(pd.Timestamp(day[0])), text)


def insert_line(text, index, new_line):
    return map_lines(text, lambda n, line: f"{new_line}\n{line}" if n == index else line)


def format_european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


FORMAT_VARIANTS = {
    "windows": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "carriage returns": lambda t: t.replace("\n", "\r"),
    "utf-16 tabs": lambda t: t.replace(",", "\t").encode("utf-16"),
    "windows-1252": lambda t: ("Cours de clôture\n" + reformat_numbers(t.replace(",", ";"), "{} €".format)).encode(
        "cp1252"
    ),
    "semicolons": lambda t: t.replace(",", ";"),
    "pipes": lambda t: t.replace(",", "|"),
    "aligned with spaces": lambda t: t.replace(",", "   "),
    "space after separator": lambda t: t.replace(",", ", "),
    "spaces around separator": lambda t: t.replace(",", " , "),
    "all quoted": lambda t: re.sub(r"[^,\n]+", r'"\g<0>"', t),
    "R's write.table": lambda t: map_lines(t, lambda n, line: (f"{n}," if n else "") + line).replace(",", "\t"),
    "year and month columns added": lambda t: map_lines(
        t, lambda n, line: line + (f",{line[:4]},{line[5:7].lstrip('0')}" if n else ",Year,Month")
    ),
    "year, month and day": lambda t: reformat_dates(
        re.sub("(?i)date", "Year,Month,Day", t), lambda day: f"{day.year},{day.month},{day.day}"
    ),
    "unix time columns added": lambda t: reformat_dates(
        re.sub("(?i)date", "unix,date", t), lambda day: f"{day.timestamp():.0f},{day:%F}"
    ),
    "volumes": lambda t: map_lines(t, lambda n, line: line + (f",{7000 + n * n}" if n else ",AAA Volume")),
    "windows-1252 after many lines": lambda t: (t + "\n" * 100_000 + "Quelle: Börse\n").encode("cp1252"),
    "separator line": lambda t: "sep=;\n" + t.replace(",", ";"),
    "trailing separator": lambda t: t.replace("\n", ",\n"),
    "trailing separator under the header only": lambda t: map_lines(t, lambda n, line: line + "," * (n > 0)),
    "empty first column": lambda t: map_lines(t, lambda n, line: "," + line),
    "rows of separators": lambda t: t + ",,\n" * 200,
    "empty rows": lambda t: "\n" + insert_line(insert_line(t, 5, "  "), 1, "") + "\n\n",
    "code fence": lambda t: f"```csv\n{t}```\n",
    "titles": lambda t: 'Closing prices, "adjusted"\n2025-01-10\nRows,15\n\n' + t,
    "metadata": lambda t: "# Exported: 2025-01-11\nSource,Exchange\n" + t,
    "group names": lambda t: "Details,Values,\n" + t,
    "units": lambda t: insert_line(t, 1, ",USD,USD" + ",USD" * (t == WIDE_CSV)),
    "total": lambda t: t + "Total,,1245.47\n",
    "footer": lambda t: t + "\nSource:,Exchange\nDownloaded 2025-01-11\n",
    "comment": lambda t: insert_line(t, 6, "# holiday"),
    "repeated header": lambda t: insert_line(t, 7, "\n" + t.splitlines()[0]),
    "comment column": lambda t: map_lines(t, lambda n, line: line + (",checked" if n else ",Remarks")),
    "row numbers": lambda t: map_lines(t, lambda n, line: f"{n - 1 if n else ''},{line}"),
    "named row numbers": lambda t: map_lines(t, lambda n, line: f"{n or 'Lfd'},{line}"),
    "filtered row numbers": lambda t: map_lines(t, lambda n, line: f"{n * n if n else 'Unnamed: 0'},{line}"),
    "columns reversed": lambda t: map_lines(t, lambda n, line: ",".join(line.split(",")[::-1])),
    "newest first": lambda t: "\n".join([t.splitlines()[0], *t.splitlines()[:0:-1]]),
    "shuffled": lambda t: "\n".join([t.splitlines()[0], *sorted(t.splitlines()[1:], key=lambda line: line[::-1])]),
    "repeated row": lambda t: t + t.splitlines()[3],
    "exponents": lambda t: reformat_numbers(t, "{:.8E}".format),
    "dollars": lambda t: reformat_numbers(t, '"${:,.2f}"'.format),
    "decimal comma": lambda t: reformat_numbers(t.replace(",", ";"), format_european),
    "quoted decimal comma": lambda t: reformat_numbers(t, lambda number: f'"{format_european(number)}"'),
    "spaced thousands": lambda t: reformat_numbers(
        t.replace(",", "\t"), lambda n: format_european(n).replace(".", "\u202f")
    ),
    "swiss thousands": lambda t: reformat_numbers(t, lambda number: f"{number:,}".replace(",", "'")),
    "three decimals after a comma": lambda t: reformat_numbers(
        t.replace(",", ";"), lambda n: f"{n:.3f}".replace(".", ",")
    ),
    "serial dates": lambda t: reformat_dates(t, lambda day: str((day - pd.Timestamp("1899-12-30")).days)),
    "unix milliseconds": lambda t: reformat_dates(t, lambda day: str(int(day.timestamp() * 1000))),
}


@parametrize_layouts
@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_same_market(read_content, text, variant):
    assert_reference_market(read_content(FORMAT_VARIANTS[variant](text)))


@parametrize_layouts
@pytest.mark.parametrize(
    "date_format",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y", "%d%b%Y"),
        *("%d %B %Y", '"%b %d, %Y"', '"%A, %B %d, %Y"', "%Y年%m月%d日", "%m/%d/%Y 12:00:00 AM", "%d.%m.%Y 00:00"),
        *("%Y%m%d0000", "%Y%m%d000000", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 00:00:00-05:00"),
    ],
)
def test_date_formats_are_inferred(read_content, text, date_format):
    assert_reference_market(read_content(reformat_dates(text, lambda day: day.strftime(date_format))))


@pytest.mark.parametrize(
    ("date_strings", "expected"),
    [
        (["12/30/68", "12/31/68", "1/2/69"], ["1968-12-31", "1969-01-02"]),
        (["192607", "192608", "192609"], ["1926-08", "1926-09"]),
        (["2024-01", "2024-02", "2024-03"], ["2024-02", "2024-03"]),
        (["Nov-23", "Dec-23", "Jan-24"], ["2023-12", "2024-01"]),
        (["2001", "2002", "2003"], ["2002", "2003"]),
        ([f"2024-11-0{d} 00:00:00-0{h}:00" for d, h in ("14", "45", "55")], ["2024-11-04", "2024-11-05"]),
        (
            ["2024-11-03 00:30-04:00", "2024-11-03 01:30-04:00", "2024-11-03 01:30-05:00"],
            ["2024-11-03 05:30", "2024-11-03 06:30"],
        ),
    ],
)
def test_date_strings_parse_to_expected_timestamps(read_content, date_strings, expected):
    market = read_content("Date,A\n" + "".join(f"{day},{10 + n}\n" for n, day in enumerate(date_strings)))
    assert list(market.dates) == list(pd.to_datetime(expected))


def test_leading_two_digit_year_requires_date_order(read_content):
    text = reformat_dates(WIDE_CSV, lambda day: day.strftime("%y-%m-%d"))
    with pytest.raises(DataError, match='date_order="ymd"'):
        read_content(text)
    assert_reference_market(read_content(text, date_order="ymd"))


def test_date_and_time_columns_are_joined(read_content):
    market = read_content("Date,Time,A\n2024-01-02,09:30,10\n2024-01-02,09:31,11\n2024-01-02,09:32,12\n")
    assert market.assets == ("A",)
    assert market.dates[-1] == pd.Timestamp("2024-01-02 09:32")


@pytest.mark.parametrize("index_label", [None, "", "Day", "t"])
def test_table_without_dates_is_read(read_content, index_label):
    assert_reference_market(
        read_content(PRICES.reset_index(drop=True).to_csv(index=index_label is not None, index_label=index_label)),
        has_dates=False,
    )


@pytest.mark.parametrize("header", ["", "0,1,2\n", "7203,675801,9984001\n"])
def test_integer_header_is_not_read_as_prices(read_content, header):
    market = read_content(header + PRICES.to_csv(index=False, header=False))
    np.testing.assert_array_equal(market.relatives, RELATIVES)


@parametrize_layouts
@pytest.mark.parametrize(
    "names",
    [
        ("NA", "LOW", "OPEN"),
        ("0005", "0700", "7203"),
        ("Nestlé", "BRK.B", "日本"),
        ("DAY", "TIME", "YEAR"),
        ("Mar 25", "Jun 25", "Sep 25"),
    ],
)
def test_asset_names_are_preserved(read_content, text, names):
    assert read_content(text.replace("AAA", names[0]).replace("BBB", names[1]).replace("CCC", names[2])).assets == names


@parametrize_layouts
@pytest.mark.parametrize("marker", ["", "NA", "n.a.", "#N/A Field Not Applicable", "null", "--", "—", " "])
def test_missing_value_markers_become_nan(read_content, text, marker):
    market = read_content(text.replace("84.37", marker).replace("149.25", marker))
    assert market.listed_at.tolist() == [1, 0, 0]
    np.testing.assert_array_equal(market.relatives[1:3, 1], [np.nan, 151.25 / 147.67])


@parametrize_layouts
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("84.37", "about 84.37", "line 2: AAA .*'about 84.37'"),
        ("84.37", "#DIV/0!", "line 2: AAA .*#DIV/0!"),
        ("84.37", "inf", "line 2: AAA .*inf"),
        ("83.91", '"83,91"', "AAA on 2024-12-23 .*'83,91'"),
        ("83.91", "3%", "percentage"),
        ("1209.28", "1,209.28", "no name|`value_column`"),
        ("2024-12-18", "2024-13-18", "line 2: '2024-13-18' is not a date"),
        ("2024-12-18", "first", "line 2: 'first' is not a date"),
        ("2024-12-23", "", "there is no date"),
        ("2024-12-23", "23/12/2024", "'23/12/2024' is not a date"),
        ("2025-01-10", "2025-01-100", "'2025-01-100' is not a date"),
        ("2024-12-23", '"2024-12-23', "quotes|not a date"),
    ],
)
def test_invalid_cell_error_identifies_cell(read_content, text, old, new, message):
    with pytest.raises(DataError, match=message):
        read_content(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDE_CSV.replace("BBB", "AAA"), "two columns are named 'AAA'"),
        (insert_line(WIDE_CSV, 7, "Date,BBB,AAA,CCC"), "line 8"),
        (WIDE_CSV + "\nFebruary\nDate,BBB,AAA,CCC\n2025-02-03,1,2,3\n", "line 19"),
        (PRICES.T.to_csv(), "transpose"),
        (reformat_dates(WIDE_CSV, lambda day: f"{day.day} Xyz {day.year}").replace("Date", "Tag"), "not a date"),
        (LONG_CSV.replace("AAA", "aaa", 1), "'aaa' and 'AAA'"),
        (LONG_CSV.replace("AAA", "<b>AAA</b>", 1), "appear to be one asset"),
        (LONG_CSV.replace("AAA", '"AAA\nchecked"', 1), "appear to be one asset"),
        (LONG_CSV.replace("AAA", "", 1), "line 2: .* has no asset name"),
        (LONG_CSV + "2024-12-18,BBB,1.5\n", "line 3: BBB on 2024-12-18 is 152.19, but 1.5 .* line 47"),
        (WIDE_CSV.replace("AAA,BBB,CCC", "Open,High,Low"), "`value_column`"),
        (WIDE_CSV.replace("AAA,BBB,CCC", "Bid,Ask,Mid"), "`value_column`"),
        (WIDE_CSV.replace("AAA,BBB,CCC", "Hoch,Tief,Schluss"), "`value_column`"),
        (WIDE_CSV.replace("AAA,BBB,CCC", "Close,Close.1,Close.2"), "name each after its asset"),
        (WIDE_CSV.replace("AAA", "Close"), "other assets"),
        (PRICES.assign(CCC="#REF!").to_csv(), "line 2: CCC .*#REF!"),
        (PRICES.AAA.to_csv(sep=";", decimal=",", index=False), "column 2, which has no name"),
        (
            re.sub(",(AAA|BBB)", lambda m: f" {16 + (m[1] == 'BBB')}:00{m[0]}", LONG_CSV).replace(",CCC", " 18:00,CCC"),
            "time of day",
        ),
        (bytes(range(256)) * 4 + bytes(8), "not a text file|no rows"),
    ],
    ids=range(19),
)
def test_ambiguous_tables_are_rejected(read_content, text, message):
    with pytest.raises(DataError, match=message):
        read_content(text)


@pytest.mark.parametrize("name", ["x.xlsx", "x.parquet", "x.mat", "x.csv.gz"])
def test_corrupt_file_error_names_file(read_content, name):
    with pytest.raises(DataError, match=name):
        read_content(WIDE_CSV, name)


def test_unknown_kind_error_lists_choices(read_content):
    with pytest.raises(ParameterError, match=r"`kind` 'price'.*prices, relatives, returns, percent"):
        read_content(WIDE_CSV, kind="price")


def test_column_options_match_case_insensitively(read_content):
    text = map_lines(LONG_CSV, lambda n, line: f"2025-02-01,EU,{line},7" if n else "Saved,Region,When,What,Mid,Size")
    assert_reference_market(read_content(text, date_column="when", asset_column="What", value_column="MID"))


@pytest.mark.parametrize("pattern", ["{asset}_{field}", "{field} {asset}", "{asset}.{field}", "('{field}', '{asset}')"])
def test_compound_asset_and_field_names_are_split(read_content, pattern):
    fields = {"Open": PRICES * 0 + 5, "Close": PRICES * 0 + 6, "Adj Close": PRICES}
    table = pd.DataFrame({pattern.format(asset=a, field=f): fields[f][a] for a in PRICES for f in fields})
    assert_reference_market(read_content(table.to_csv()))


def test_permanent_identifier_overrides_changed_ticker(read_content):
    rows = "permno,date,ticker,close\n7,20240102,OLD,10\n7,20240103,NEW,11\n8,20240102,B,5\n8,20240103,B,6\n"
    assert read_content(rows).relatives.tolist() == [[1.1, 1.2]]


@pytest.mark.parametrize("kind", ["returns", "percent"])
def test_percent_signs_are_parsed(read_content, kind):
    market = read_content("Date,A,B\n2024-01-02,1.5%,(2%)\n2024-01-03,−0.5%,0%\n", kind=kind)
    np.testing.assert_allclose(market.relatives, [[1.015, 0.98], [0.995, 1]])


def test_fractions_with_kind_percent_emit_warning():
    with pytest.warns(KlplugWarning, match='kind="returns"'):
        read_market(FORMS_DIRECTORY / "returns_decimal.csv", kind="percent")


def test_thousands_separator_after_sampled_rows_is_parsed(read_content):
    days = pd.date_range("2020-01-01", periods=300)
    text = "Date;A\n" + "".join(f"{day:%d.%m.%Y};{format_european(800 + n)[:-3]}\n" for n, day in enumerate(days))
    assert read_content(text).relatives.prod() == pytest.approx(1099 / 800)


@pytest.mark.parametrize("last_cell", ["1.5", "$1.5", "n.a."])
def test_parsed_number_is_independent_of_other_rows(read_content, last_cell):
    values = np.random.default_rng(0).lognormal(0, 0.02, 500)
    market = read_content("A\n" + "\n".join([*map(repr, values.tolist()), last_cell]), kind="relatives")
    np.testing.assert_array_equal(market.relatives[:500, 0], values)


@parametrize_layouts
def test_gzip_parquet_and_xlsx_give_same_market(read_content, tmp_path, text):
    assert_reference_market(read_content(gzip.compress(text.replace(",", "\t").encode()), "prices.TSV.GZ"))
    table = pd.read_csv(
        FORMS_DIRECTORY / ("clean.csv" if text == WIDE_CSV else "long.csv"), index_col=0, parse_dates=True
    )
    table.to_parquet(tmp_path / "prices.parquet")
    assert_reference_market(read_market(tmp_path / "prices.parquet"))
    with pd.ExcelWriter(tmp_path / "prices.xlsx") as writer:
        pd.DataFrame({"About": ["Closing prices"]}).to_excel(writer, sheet_name="Cover", index=False)
        table.to_excel(writer, sheet_name="Prices", startrow=2, startcol=1)
    assert_reference_market(read_market(tmp_path / "prices.xlsx"))


def test_merged_header_cells_are_filled(tmp_path):
    ohlc_table = pd.concat({"Open": PRICES * 0 + 5, "Close": PRICES}, axis=1)
    for table in (ohlc_table, ohlc_table.swaplevel(axis=1).sort_index(axis=1)):
        table.to_excel(tmp_path / "bars.xlsx")
        assert_reference_market(read_market(tmp_path / "bars.xlsx"))


def test_single_asset_sheets_are_merged(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        for asset in PRICES:
            PRICES[asset].rename("Close").to_excel(writer, sheet_name=asset)
    assert_reference_market(read_market(tmp_path / "book.xlsx"))


def test_mat_file_requires_single_variable_or_data(tmp_path):
    scipy.io.savemat(tmp_path / "one.mat", {"prices": PRICES.to_numpy()})
    np.testing.assert_array_equal(read_market(tmp_path / "one.mat", kind="prices").relatives, RELATIVES)
    scipy.io.savemat(tmp_path / "two.mat", {"a": [[1.0]], "b": [[1.0]]})
    with pytest.raises(DataError, match="'data'"):
        read_market(tmp_path / "two.mat")


def test_mat_v73_file_is_read_with_h5py():
    require_h5py()
    assert read_market(FORMS_DIRECTORY / "olps_hdf5.mat").digest == read_market(FORMS_DIRECTORY / "olps.mat").digest


def test_mat_v73_file_without_h5py_is_rejected_with_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(DataError, match=r"olps_hdf5\.mat: a MAT v7\.3 file needs h5py.*pip install h5py.* -v7$"):
        read_market(FORMS_DIRECTORY / "olps_hdf5.mat")
    assert read_market(FORMS_DIRECTORY / "olps.mat").periods == 14


def test_directory_files_are_aligned_by_date(tmp_path):
    prices = PRICES.assign(BBB=PRICES.BBB[4:], CCC=PRICES.CCC.drop(PRICES.index[6]))
    for asset in prices:
        prices[asset].dropna().rename("Value").to_csv(tmp_path / f"{asset}.csv")
    for ignored_name in (".DS_Store", "README.txt", "~$AAA.xlsx", "notes.txt", "tickers.csv"):
        (tmp_path / ignored_name).write_text("not prices")
    assert (
        "ignored README.txt, notes.txt, tickers.csv; 1 late listing; 1 missing value"
        in read_market(tmp_path).describe()
    )
    assert read_market(tmp_path).digest == Market.from_prices(prices).digest


def test_asset_split_across_files_is_rejected(tmp_path):
    for year in ("2024", "2025"):
        PRICES.AAA.loc[year].to_csv(tmp_path / f"AAA-{year}.csv")
    with pytest.raises(DataError, match="one asset in two files"):
        read_market(tmp_path)


@pytest.mark.parametrize("copy_name", ["AAA (1).csv", "AAA - Copy.csv", "AAA.tsv"])
def test_duplicate_asset_file_is_rejected(tmp_path, copy_name):
    for name in ("AAA.csv", copy_name):
        PRICES.AAA.to_csv(tmp_path / name)
    with pytest.raises(DataError, match="one asset in two files"):
        read_market(tmp_path)


def test_leading_zeros_in_later_rows_are_preserved(read_content):
    table = pd.concat(PRICES.AAA.to_frame().assign(code=code) for code in ("7203", "0005"))
    assert read_content(table.to_csv()).assets == ("7203", "0005")


def test_assets_with_disjoint_dates_stay_separate(read_content):
    table = pd.concat([PRICES.AAA[:8], PRICES.BBB[8:]], keys=["AAA", "BBB"], names=["name"]).rename("close")
    assert read_content(table.to_csv()).listed_at.tolist() == [0, 8]


@parametrize_layouts
@pytest.mark.parametrize(
    "variant", ["windows", "dollars", "decimal comma", "three decimals after a comma", "serial dates"]
)
def test_appending_rows_preserves_earlier_periods(read_content, text, variant):
    rows = FORMAT_VARIANTS[variant](text.replace("84.37", "").replace("149.25", "")).splitlines()
    full_market, rows_per_day = read_content("\n".join(rows)), len(rows) // 15
    for periods in range(1, 15):
        truncated_market, expected = (
            read_content("\n".join(rows[: 1 + rows_per_day * (periods + 1)])),
            full_market.head(periods),
        )
        assert truncated_market.digest == expected.digest


def test_utc_offsets_after_sampled_rows_are_parsed(read_content):
    days = pd.date_range("2020-01-01", periods=300)
    market = read_content(
        "Date,A\n" + "".join(f"{day:%F}{' 00:00:00+09:00' * (n > 250)},5.5\n" for n, day in enumerate(days))
    )
    assert market.dates.equals(days[1:])


def test_byte_limit_applies_before_and_after_decompression(read_content, tmp_path, monkeypatch):
    monkeypatch.setattr("klplug.io.errors.MAX_BYTES", 7000)
    with pytest.raises(LimitError, match=r"the file exceeds the limit .* keep only"):
        read_content(WIDE_CSV * 20)
    with pytest.raises(LimitError, match="decompressed"):
        read_content(gzip.compress(WIDE_CSV.encode() * 20), "prices.csv.gz")
    with pytest.raises(LimitError, match="decompressed"):
        read_market(FORMS_DIRECTORY / "bloomberg_wide.xlsx")


def test_cell_limit_applies_to_pivoted_long_table(read_content):
    days = pd.date_range("1970-01-01", periods=20_000)
    with pytest.raises(LimitError, match="20,000 rows x 20,000 columns"):
        read_content(pd.DataFrame({"ticker": [f"T{n}" for n in range(len(days))], "close": 2.5}, days).to_csv())


def test_reading_csv_does_not_import_unneeded_modules():
    optional_modules = "{'scipy', 'h5py', 'pooch', 'numba', 'polars', 'python_calamine', 'babel'}"
    code = "import sys; from klplug.cli.data_source import open_market; open_market(sys.argv[1]); "
    code += f"print({optional_modules} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", code, FORMS_DIRECTORY / "clean.csv"], text=True).strip()
        == "set()"
    )


@pytest.mark.parametrize(
    ("first_line", "assets"), [("7203,6758,9984", (7203, 6758, 9984)), ("1120,2630,9100", (0, 1, 2))]
)
def test_numeric_tickers_without_dates_are_distinguished_from_prices(tmp_path, first_line, assets):
    (tmp_path / "codes.csv").write_text(f"{first_line}\n1123.5,2610.5,9050.5\n1130.5,2600.5,9070.5\n")
    assert tuple(map(int, read_market(tmp_path / "codes.csv").assets)) == assets
