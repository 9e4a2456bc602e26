"""Sixty days of `klplug next` between a vendor that revises its file and a broker that fills orders in part."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import klplug
from markets import NAN, generate_relatives

FIRST_ROW, DAY_COUNT, LOT_SIZE, FEE, MAX_WEIGHT = 40, 60, 10, 0.001, 0.35
DIVIDEND, NEW_TICKER, RENAMING, LISTING, LATE_PRICE, REMOVAL, SHORT_FILE, CORRECTION = 7, 12, 18, 22, 34, 41, 47, 52
HALT = range(26, 31)
EXPECTED_CHANGES = {
    DIVIDEND: "returns of AAA",
    NEW_TICKER: "GGG was added",
    RENAMING: "BBB was renamed to BBX",
    LATE_PRICE + 1: "1 return of DDD at 2024-04-12 was filled in",
    REMOVAL: "EEE was removed",
    CORRECTION: "2 returns of CCC",
}
EXECUTABLE_DAYS = (0, CORRECTION, DAY_COUNT - 1)
DATES = pd.bdate_range("2024-01-01", periods=FIRST_ROW + DAY_COUNT, name="Date")
NAMES = ["AAA", "BBB", "CCC", "DDD", "EEE", "FFF", "GGG"]
CLOSES = pd.DataFrame(40 * generate_relatives(len(DATES), 7, deviation=0.02).cumprod(axis=0), DATES, NAMES).round(2)
KILL_PLUGIN = """
import os, signal
import numpy as np
import klplug

save_arrays = np.savez

def save_half(file, **arrays):
    save_arrays(file, **arrays)
    file.truncate(file.tell() // 2)
    os.kill(os.getpid(), signal.SIGKILL)

np.savez = save_half

@klplug.hookimpl
def klplug_feasible_sets():  # a plugin must provide something
    return [klplug.FeasibleSet("unused", lambda point, parameters, out: None)]
"""


def build_vendor_rows(day):
    """Return the vendor's whole history as of the close of `day`, with a row for each date and ticker."""
    days = np.arange(-FIRST_ROW, day + 1)
    closes = CLOSES[: len(days)].copy()
    closes.loc[days < LISTING, "FFF"] = closes.loc[np.isin(days, HALT), "CCC"] = NAN
    closes.loc[days == day, "DDD"] *= NAN if day == LATE_PRICE else 1
    closes.loc[days == CORRECTION - 3, "CCC"] += day < CORRECTION
    closes = closes.drop(columns=["GGG"] * (day < NEW_TICKER) + ["EEE"] * (day >= REMOVAL))
    closes = closes.rename(columns={"BBB": "BBX"} if day >= RENAMING else {}).rename_axis(columns="Ticker")
    adjusted = closes.copy()
    adjusted.loc[(days < DIVIDEND) & (day >= DIVIDEND), "AAA"] *= 0.987
    rows = pd.DataFrame({"Close": closes.stack(), "Adj Close": adjusted.round(2).stack(), "Volume": 200_000})
    return rows.dropna().reset_index()


def run_executable(*arguments):
    command = [Path(sys.executable).with_name("klplug"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.filterwarnings("default::klplug.KlplugWarning")
def test_sixty_days(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    state_path, previous_path = Path("kl.state"), Path("kl.state.previous")
    Path("kill.py").write_text(KILL_PLUGIN)
    positions, cash, generator = pd.Series({"AAA": 500.0, "EEE": 300.0}), 200_000.0, np.random.default_rng(0)
    limits, skipped_assets, order_count = klplug.PortfolioLimits(max_weight=MAX_WEIGHT), set(), 0
    options = ["-s", "kl", "--fee", FEE, "--max-weight", MAX_WEIGHT, "--lot-size", LOT_SIZE, "--date-order", "dmy"]
    options += ["--costs", "impact:volatility=0.02", "--volume-unit", "shares", "--capital", 250_000]
    for day in range(DAY_COUNT):
        rows, date = build_vendor_rows(day), DATES[FIRST_ROW + day]
        file_rows = rows[rows["Date"] > date - pd.Timedelta(days=14)] if day >= SHORT_FILE else rows
        file_rows.to_csv("prices.csv", index=False, date_format="%d/%m/%Y")
        pd.concat([positions, pd.Series({"Cash": cash})]).rename_axis("Symbol").rename("Shares").to_csv("positions.csv")
        arguments = "next", "prices.csv", "--state", state_path, "--holdings", "positions.csv", "--json"
        arguments += ("--orders", "orders.csv", *(() if day else options))
        old_state = state_path.read_bytes() if day else None
        if day == CORRECTION:
            assert run_executable(*arguments, "--plugin", "kill.py").returncode == -signal.SIGKILL
            assert [path.stat().st_size > 0 for path in Path().glob(".kl.state.*/kl.state")] == [True]
            assert state_path.read_bytes() == old_state
        if day in EXECUTABLE_DAYS:
            process = run_executable(*arguments)
            code, output, errors = process.returncode, process.stdout, process.stderr
        else:
            code, output, errors = run_cli(*arguments)
        assert code == 0, errors
        document = json.loads(output)

        # Nothing is lost, and the target is that of a backtest of the latest history.
        result = klplug.backtest("kl", klplug.Market.from_prices(rows), limits=limits)
        assert document["periods"] == FIRST_ROW + day
        assert document["weights"] == pytest.approx(result.next_weights.to_dict(), abs=1e-9)
        assert bool(document["revision"]) == (day in EXPECTED_CHANGES), errors
        if document["revision"]:
            assert EXPECTED_CHANGES[day] in errors
            assert previous_path.read_bytes() == old_state

        # The broker renames a position two days after the vendor does.
        held = positions.rename({"BBB": "BBX"} if day >= RENAMING else {})
        last_rows = rows.groupby("Ticker").last()
        prices, is_tradable = last_rows["Close"], last_rows["Date"] == date
        orders = pd.read_csv("orders.csv", index_col="asset")
        quantities = orders["quantity"].reindex(prices.index, fill_value=0)
        values = (held.reindex(prices.index, fill_value=0) + quantities) * prices
        cost = compute_cost(quantities, prices)
        remaining_cash = cash - quantities @ prices - cost
        wealth, frozen_value = values.sum() + remaining_cash, values[~is_tradable].sum()
        skipped_assets |= set(prices.index[~is_tradable])
        assert orders["price"].tolist() == prices[orders.index].tolist()
        assert not quantities[~is_tradable].any()
        assert ((quantities % LOT_SIZE == 0) | (values == 0)).all()
        assert 0 <= remaining_cash == pytest.approx(document["cash"])
        assert 0 <= values.min() <= values[is_tradable].max() <= MAX_WEIGHT * wealth
        if not frozen_value and is_tradable.all():
            assert ((values - wealth * result.next_weights).abs() <= LOT_SIZE * prices).all()

        # Every third day, the purchases are filled in part.
        fractions = np.where((quantities > 0) & (day % 3 == 1), generator.uniform(0, 1, len(prices)), 1)
        fills = np.trunc(quantities * fractions)
        cash -= fills @ prices + compute_cost(fills, prices)
        positions, order_count = held.add(fills, fill_value=0), order_count + len(orders)
        if RENAMING <= day < RENAMING + 2:
            positions = positions.rename({"BBX": "BBB"})
        if day == REMOVAL:
            cash += positions.pop("EEE") * CLOSES.loc[date, "EEE"]
    assert (skipped_assets, order_count > 2 * DAY_COUNT) == ({"CCC", "DDD"}, True)


def compute_cost(quantities, prices):
    values = quantities.abs() * prices
    return (FEE * values + 0.02 * values * np.sqrt(quantities.abs() / 200_000)).sum()
