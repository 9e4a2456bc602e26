"""`sweep`: the table, the validation of its arguments, and export."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import klplug
from klplug.datasets import synthetic
from klplug.registry.loader import import_file
from klplug.sweeps.cell_metrics import SUMMARY_COLUMNS
from plugin_factories import TILT_PLUGIN_SOURCE

MARKET = synthetic(200, 4)
GRID = {"epsilon": np.linspace(0.9, 1.01, 12), "phi": range(1, 6)}


@pytest.fixture
def tilt_plugin(tmp_path):
    (tmp_path / "tilt.py").write_text(TILT_PLUGIN_SOURCE)
    module = import_file(tmp_path / "tilt.py")
    klplug.register(module)
    yield
    klplug.unregister(module)


def test_each_row_matches_backtest_with_its_parameters():
    markets = {"first": MARKET, "second": synthetic(90, 3, seed=1)}
    grid = {"phi": np.array([1.0, 2.5]), "link": ["linear", "log"], "forecast": "sma", "forecast.window": range(3, 5)}
    table = klplug.sweep(klplug.KLSimplex, grid, markets, fee=[0, 0.002], delay=(0, 1), rebalance_every=2).table
    assert len(table.drop_duplicates(["market", "fee", "delay", *grid])) == len(table) == 64
    for row in table.to_dict("records"):
        market, terms = markets[row["market"]], {"fee": row["fee"], "delay": row["delay"], "rebalance_every": 2}
        result = klplug.backtest(klplug.KLSimplex.from_parameters({key: row[key] for key in grid}), market, **terms)
        assert {name: row[name] for name in SUMMARY_COLUMNS} == {
            name: result.summary()[name] for name in SUMMARY_COLUMNS
        }
        excess_returns = result.returns - klplug.backtest("bah", market, **terms).returns
        assert row["excess_sharpe"] == pytest.approx(excess_returns.mean() / excess_returns.std() * 252**0.5, rel=1e-9)


@pytest.mark.parametrize("period_count", [1, 2, 15, 16, 17, 31, 32, 33])
def test_short_market_has_excess_sharpe_and_needs_32_periods_for_verdict(period_count):
    market = synthetic(period_count, 3)
    sweep = klplug.sweep("cwmr", {"epsilon": [0.5, 1.0]}, market, benchmark=None)
    np.testing.assert_allclose(sweep.table["excess_sharpe"], sweep.table["sharpe"], rtol=1e-9)
    assert all((winner.verdict == "too few periods to tell") == (period_count < 32) for winner in sweep.winners)
    assert len(sweep.winners) == (period_count > 1)


def test_threaded_table_equals_serial_table():
    serial_table = klplug.sweep("cwmr", GRID, MARKET, fee=[0, 0.001], n_jobs=1).table
    assert_frame_equal(
        klplug.sweep("cwmr", GRID, MARKET, fee=[0, 0.001], n_jobs=3).table, serial_table, check_exact=True
    )


@pytest.mark.usefixtures("tilt_plugin")
def test_cell_error_is_reported_in_its_row():
    table = klplug.sweep("tilt", {"power": [1, "many", 13, 1e300, 2]}, MARKET).table
    assert table["final_wealth"].notna().tolist() == table["error"].isna().tolist() == [True, False, False, False, True]
    for row, message in ((1, "valid number"), (2, "RuntimeError: recipe failed"), (3, "power is too large")):
        assert message in table["error"][row]


def test_cell_warning_is_stored_and_not_emitted(recwarn):
    table = klplug.sweep("cwmr", {"epsilon": [0.5, 100]}, MARKET).table
    assert table["warning"].isna().tolist() == [True, False]
    assert "made no update" in table["warning"][1]
    assert not recwarn


@pytest.mark.parametrize(
    "grid", [{"phi": range(10**30)}, {"phi": range(2000), "epsilon": range(2000)}, {"phi": iter(int, 1)}]
)
def test_grid_over_cell_limit_raises(grid):
    with pytest.raises(klplug.LimitError, match="1,000,000"):
        klplug.sweep("cwmr", grid, MARKET)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"phy": [1]}}, "unknown parameter of cwmr 'phy'"),
        ({"grid": {"phi.window": [1]}}, "unknown component"),
        ({"grid": {"fee": [0]}}, "outside the grid"),
        ({"grid": {"phi": []}}, "phi has no values"),
        ({"grid": [1, 2]}, "must be a mapping"),
        ({"fee": [0, 2]}, "less than 1"),
        ({"market": MARKET.relatives}, "must be a Market"),
        ({"market": []}, "no values"),
        ({"strategy": 3}, "strategy must be a Strategy"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"scheduler": 3}, "address"),
        ({"periods_per_year": -1}, "periods_per_year"),
    ],
)
def test_invalid_arguments_raise(changes, message):
    with pytest.raises(klplug.KlplugError, match=message):
        klplug.sweep(**{"strategy": "cwmr", "grid": {}, "market": MARKET} | changes)


def test_per_asset_fees_and_strategy_fee_parameter_match_backtest():
    fee_by_asset = dict(zip(MARKET.assets, [0.001, 0.002, 0, 0.01], strict=True))
    for fee in (fee_by_asset, pd.Series(fee_by_asset), [fee_by_asset, 0]):
        table = klplug.sweep("tco", {"fee": [0.0001]}, MARKET, fee=fee).table
        assert table["final_wealth"][0] == klplug.backtest("tco:fee=0.0001", MARKET, fee=fee_by_asset).final_wealth
        assert table["strategy.fee"][0] == 0.0001
    table = klplug.sweep(lambda fee: klplug.strategy("tco", fee=fee), {}, MARKET, fee=[0, 0.0002]).table
    assert table["strategy"].tolist() == ["tco:fee=0", "tco:fee=0.0002"]
    assert table["final_wealth"][1] == klplug.backtest("tco:fee=0.0002", MARKET, fee=0.0002).final_wealth


def test_hindsight_ruined_and_benchmark_cells_are_not_eligible_winners():
    sweep = klplug.sweep(["bcrp", "best-asset", "bah", "crp"], {}, MARKET)
    assert (sweep.winner.row, sweep.winner.trials) == (3, 2)
    assert sweep.result(3).final_wealth == sweep.table["final_wealth"][3]
    ruined_sweep = klplug.sweep("kl:projection=none", {}, synthetic(400, 4))
    assert ruined_sweep.table["ruined"][0]
    with pytest.raises(klplug.ParameterError, match="no winner"):
        _ = ruined_sweep.winner
    with pytest.raises(klplug.ParameterError, match=r"\.winners"):
        _ = klplug.sweep("crp", {}, MARKET, fee=[0, 0.001]).winner


def test_written_table_round_trips_and_escapes_formulas(tmp_path):
    sweep = klplug.sweep("kl", {"epsilon": [None, -0.5], "phi": [-1, 2]}, {"=1+1": MARKET})
    sweep.write(tmp_path / "table.parquet")
    sweep.write(tmp_path / "table.csv")
    assert_frame_equal(pd.read_parquet(tmp_path / "table.parquet"), sweep.table)
    csv_table = pd.read_csv(tmp_path / "table.csv")
    assert set(csv_table["market"]) == {"'=1+1"}
    assert csv_table["phi"].tolist() == [-1, 2, -1, 2]
    np.testing.assert_allclose(csv_table["sharpe"], sweep.table["sharpe"], rtol=1e-14)
