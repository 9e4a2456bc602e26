"""Positions and quotes, in the forms in which people save them."""

import pandas as pd
import polars as pl
import pytest

import klplug
from klplug.live.positions import read_positions, read_prices

ASSETS = ("AAA", "BRK-B", "NA", "0005")
BROKER_EXPORT = """"Positions for account Individual ...123 as of 04:00 PM ET, 2024/03/01"

"Symbol","Description","Qty (Quantity)","Price","Mkt Val (Market Value)"
"AAA","AAA INC","1,200","$10.00","$12,000.00"
"BRK/B","BERKSHIRE, CL B","-5","$400.00","-$2,000.00"
"Cash & Cash Investments","--","--","--","$2,500.50"
"Account Total","--","--","--","$12,500.50"

"Data is for information only, and may be delayed"
"""


@pytest.fixture
def read_text(tmp_path):
    def read_file(text, encoding="utf-8", assets=ASSETS):
        (tmp_path / "positions.csv").write_text(text, encoding, newline="")
        quantities, cash, _ = read_positions(tmp_path / "positions.csv", assets, {})
        return quantities.tolist(), cash

    return read_file


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("asset,quantity\nAAA,1200\nBRK-B,-5\ncash,2500.5\n", "utf-8"),
        ("AAA,1200\nBRK-B,-5\ncash,2500.5", "utf-8"),
        ("Ticker, Shares\r\n aaa , 1000\r\nBRK.B, (5)\r\nAAA, 200\r\nCASH, 2500.50\r\n,\r\n", "utf-8-sig"),
        ("Asset;Quantity\nCash;2.500,50 €\nAAA;1.200\nBRK-B;-5\nOLD;0\n", "cp1252"),
        ("Shares\tSymbol\n1200\tAAA\n-5\tBRK B\n2500.5\tcash\n", "utf-16"),
        (',asset,quantity\n0,AAA,"1,200"\n1,BRK-B,-5\n2,cash,2500.5\n', "utf-8"),
        (BROKER_EXPORT, "utf-8"),
        (",0\nAAA,1200\nBRK-B,-5\ncash,2500.5\n", "utf-8"),
        ("Symbol,Side,Quantity\nAAA,Long,1200\nBRK-B,Short,2\nBRK-B,S,-3\ncash,,2500.5\n", "utf-8"),
        ("Symbol,Quantity,Market Value\nAAA,1200,12000\nBRK-B,-5,-2000\nCash,0,2000\nCash,1,500.5\n", "utf-8"),
        ("asset,quantity,ccy\nAAA,1200,EUR,note\nBRK-B,-5,USD\ncash,2500.5,USD\ncash,0,EUR\n", "utf-8"),
        ("date,asset,quantity\n2024-03-01,AAA,1200\n2024-03-01,BRK-B,-5\n2024-03-01,cash,2500.5\n", "utf-8"),
    ],
)
def test_text_file_is_read(read_text, text, encoding):
    assert read_text(text, encoding) == ([1200, -5, 0, 0], 2500.5)


def test_names_and_separators_are_not_misread(read_text):
    assert read_text('asset,quantity\nNA,"1,000"\n0005,400\ncash,0\n') == ([0, 0, 1000, 400], 0)
    assert read_text('asset,quantity\ncash,"10,000"\n') == ([0, 0, 0, 0], 10_000)
    assert read_text("asset,quantity\nCASH,3\n7203,100\ncash,9\n", assets=("CASH", 7203)) == ([3, 100], 9)


def test_objects_and_binary_files_are_read(tmp_path):
    holdings = {"AAA": 1200, "BRK-B": -5, "cash": 2500.5}
    frame = pd.DataFrame(holdings.items(), columns=["asset", "quantity"])
    frame.to_excel(tmp_path / "positions.xlsx", index=False)
    frame.to_parquet(tmp_path / "positions.parquet")
    frames = frame, frame.set_index("asset"), pl.from_pandas(frame)
    for source in (holdings, pd.Series(holdings), *frames, *tmp_path.iterdir()):
        quantities, cash, _ = read_positions(source, ASSETS, {})
        assert (quantities.tolist(), cash) == ([1200, -5, 0, 0], 2500.5)


def test_former_names_are_recognized():
    positions = read_positions({"OLD": 3, "GONE": 4, "AAA": 1, "cash": 0}, ASSETS, {"OLD": "AAA", "GONE": None})
    assert (positions.quantities.tolist(), positions.removed_names) == ([4, 0, 0, 0], ["GONE"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("asset,quantity\nAAA,10\n", "no row named cash"),
        ("asset,quantity\nAAB,10\ncash,1\n", "'AAB'.*correct the name"),
        ("asset,quantity\n,10\ncash,1\n", "''.*correct the name"),
        ("asset,quantity\nAAA,ten\nNA,3\ncash,1\n", "quantity of AAA is 'ten'"),
        ("asset,quantity\nAAA,\nNA,3\ncash,1\n", "quantity of AAA is ''"),
        ("asset,quantity\nAAA,60%\ncash,40%\n", "quantity of AAA is '60%'"),
        ("asset,quantity\nAAA,inf\ncash,1\n", "not a number"),
        ("asset,weight\nAAA,0.6\ncash,0.4\n", "expected the columns asset and quantity"),
        ("asset;quantity\nAAA;1.200\ncash;5\n", "thousands or decimals"),
        ("asset,quantity\nAAA,10\ncash,25,000\n", "row of cash has more cells than the header"),
        ("asset,quantity\nAAA,10\nCash USD,5\nCash JPY,700\n", "several currencies: JPY, USD"),
        ("asset,quantity,currency\ncash,5,USD\ncash,700,JPY\n", "several currencies: JPY, USD"),
        ("date,asset,quantity\n2024-02-29,cash,5\n2024-03-01,cash,5\n", "several dates: 2024-02-29, 2024-03-01"),
        ("", "empty"),
    ],
)
def test_invalid_file_is_rejected(read_text, text, message):
    with pytest.raises(klplug.DataError, match=f"positions.csv.*{message}|{message}.*positions.csv"):
        read_text(text)


@pytest.mark.parametrize(
    ("source", "message"),
    [({"AAA": 0}, "must be positive"), ({"ZZZ": 1}, "none of the assets"), (pd.Series(1, ["AAA"] * 2), "several")],
)
def test_invalid_prices_are_rejected(source, message):
    with pytest.raises(klplug.DataError, match=message):
        read_prices(source, ASSETS)
