"""`read_volume`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug import DataError, read_volume

DATES = pd.bdate_range("2024-01-01", periods=4, name="Date")
CLOSES = pd.DataFrame({"AAA": [10.0, 11, 12, 13], "BBB": [20.0, 21, 19, 22]}, DATES)
SHARES = pd.DataFrame({"AAA": [100.0, 0, 300, 400], "BBB": [500.0, 600, np.nan, 800]}, DATES)
FIELDS = pd.concat({"Close": CLOSES, "Adj Close": CLOSES * 0.9, "Volume": SHARES}, axis=1, names=[None, "Ticker"])


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("layout", ["long", "wide", "directory"])
def test_shares_are_multiplied_by_the_unadjusted_close(tmp_path, layout):
    path = tmp_path if layout == "directory" else tmp_path / "prices.csv"
    if layout == "directory":
        for asset in CLOSES:
            FIELDS.xs(asset, axis=1, level=1).to_csv(f"{asset}.csv")
    else:
        (FIELDS.stack() if layout == "long" else FIELDS).to_csv(path)
    assert_allclose(read_volume(path, "shares").select_columns(["AAA", "BBB"]), SHARES * CLOSES)
    assert_allclose(read_volume(path, "currency").select_columns(["AAA", "BBB"]), SHARES)


@pytest.mark.parametrize(("unit", "factor"), [("shares", CLOSES["AAA"]), ("currency", 1)])
def test_file_of_one_asset(unit, factor):
    FIELDS.xs("AAA", axis=1, level=1).drop(DATES[1]).to_csv("AAA.csv")
    model = klplug.SquareRootImpact(read_volume("AAA.csv", unit), volatility=1)
    inputs = model.align_inputs(klplug.read_market("AAA.csv")).inputs
    assert_allclose(inputs.ravel() ** -2, (SHARES["AAA"] * factor).drop(DATES[1]))


def test_separate_file_aligns_by_date_and_name():
    CLOSES.to_csv("prices.csv")
    SHARES[["BBB", "AAA"]][1:].to_csv("volumes.csv")
    table = read_volume("volumes.csv", "shares", prices="prices.csv")
    assert_allclose(table.select_columns(["AAA", "BBB"]), (SHARES * CLOSES)[1:])


def test_adjusted_price_gives_a_warning():
    FIELDS.drop(columns="Close").stack().to_csv("prices.csv")
    with pytest.warns(klplug.KlplugWarning, match="multiplied by the column 'Adj Close'"):
        read_volume("prices.csv", "shares")


@pytest.mark.parametrize(
    ("frame", "unit", "options", "message"),
    [
        (CLOSES, "shares", {}, "no column 'volume'"),
        (FIELDS.drop(columns="Volume").stack(), "currency", {}, "no column 'volume'"),
        (-SHARES, "currency", {}, "negative volume -800"),
        (FIELDS.stack(), "shares", {"price_column": "Last"}, "no column 'Last'"),
        (FIELDS.stack().set_axis(["x", "Return", "Volume"], axis=1), "shares", {"kind": "returns"}, "`price_column`"),
        (SHARES, "lots", {}, "`volume_unit` should be 'shares' or 'currency'"),
    ],
)
def test_invalid_source_is_rejected(frame, unit, options, message):
    frame.to_csv("data.csv")
    with pytest.raises((DataError, klplug.ParameterError), match=message):
        read_volume("data.csv", unit, **options)


def test_model_refuses_a_file_whose_unit_is_unknown():
    SHARES.to_csv("volumes.csv")
    with pytest.raises(klplug.ParameterError, match="read_volume"):
        klplug.SquareRootImpact("volumes.csv")
