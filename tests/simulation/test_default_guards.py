"""Inputs that must give the right number or an error under default settings."""

import html
import json
import re

import joblib
import numpy as np
import pandas as pd
import pytest

import klplug
from klplug import Constraint, KLSimplex, Link, backtest
from klplug.datasets import synthetic
from klplug.engine import engine
from markets import NAN, make_market_from_columns

MARKET = synthetic(300, 5)


def read_record(path):
    pairs = re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", path.read_text().partition("<h2>Record")[2])
    return {html.unescape(name): html.unescape(value) for name, value in pairs}


def test_ratios_are_in_excess_of_cash():
    market = synthetic(500, 1).with_cash(0.05)
    summaries = {weight: backtest(klplug.CRP((weight, 1 - weight)), market).summary() for weight in (0, 0.1, 1)}
    excess_returns = market.relatives[:, 0] - market.relatives[:, 1]
    downside_deviation = np.sqrt(np.mean(excess_returns.clip(max=0) ** 2))
    for weight in (0.1, 1):
        assert summaries[weight]["sharpe"] == pytest.approx(
            excess_returns.mean() / excess_returns.std(ddof=1) * market.periods_per_year**0.5
        )
        assert summaries[weight]["sortino"] == pytest.approx(
            excess_returns.mean() / downside_deviation * market.periods_per_year**0.5
        )
    assert np.isnan([summaries[0]["sharpe"], summaries[0]["sortino"]]).all()

    grid = {"weights": [(0.01, 0.99), (1, 0)]}
    table = klplug.sweep("crp", grid, market, benchmark=None).table
    assert [*table["sharpe"], *table["excess_sharpe"]] == pytest.approx([summaries[1]["sharpe"]] * 4)
    scores = klplug.walk_forward("crp", grid, market, by="sharpe", top=2, train=100).strategy.choices["score"]
    assert scores[::2].tolist() == pytest.approx(scores[1::2].tolist())


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (KLSimplex(Constraint("c", lambda z: 2 * z, lambda z: 1.0, lambda z: 0.0)), "wrong derivative: the slope"),
        (KLSimplex(link=Link("f", lambda m: m * m, lambda m: 2 * m, lambda m: 0.0)), "wrong derivative: the curvature"),
        (KLSimplex(Constraint("c", lambda z: -z, lambda z: -1.0, lambda z: 0.0)), "must never decrease"),
        (klplug.Fused([KLSimplex(Constraint.from_formula("c", "z**2", 0.1))]), "must never decrease"),
    ],
)
def test_invalid_curve_is_refused(strategy, message):
    with pytest.raises(klplug.PluginError, match=message):
        backtest(strategy, MARKET)
    with pytest.raises(klplug.PluginError, match=message):
        strategy.start(3)


def test_curve_that_is_undefined_far_away_is_accepted():
    curve = Constraint("c", lambda z: np.log1p(z), lambda z: 1 / (1 + z), lambda z: -1 / (1 + z) ** 2, -0.1)
    assert backtest(KLSimplex(curve), MARKET).updates > 0


def test_rerun_after_a_changed_global_is_refused():
    namespace = {}
    exec("SCALE = 1.0\ndef value(z): return SCALE * z\ndef slope(z): return SCALE", namespace)
    strategy = KLSimplex(Constraint("c", namespace["value"], namespace["slope"], lambda z: 0.0, -0.001), phi=0.01)
    results, result = klplug.sweep(strategy, {}, MARKET), backtest(strategy, MARKET)
    assert results.result(0).final_wealth == result.final_wealth
    namespace["SCALE"] = 0.01
    for rerun in (lambda: results.result(0), lambda: results.winner, result.break_even_fee):
        with pytest.raises(klplug.PluginError, match="has changed"):
            rerun()


def test_record_is_enough_to_rerun(tmp_path):
    softplus = Constraint.from_formula("softplus", "log(1 + exp(50*z))/50", 0.02)
    strategy = klplug.Fused([KLSimplex(softplus, forecast="sma"), "tco"], window=20)
    result = backtest(strategy, MARKET, fee=0.001, delay=1)
    result.report(tmp_path / "report.html")
    record = read_record(tmp_path / "report.html")
    for assignment in ("direction=1", "epsilon=0.98", "shrinkage=0.05", "caution=100", "forecast.window=5"):
        assert assignment in record["Strategy 1"]
    formula, margin = record["Constraint softplus"].split(", default_margin=")
    constraints = [Constraint.from_formula("softplus", formula, float(margin))]
    klplug.register(type("Plugin", (), {"klplug_constraints": klplug.hookimpl(lambda self: constraints)})())
    terms = eval(f"dict({record['Strategy 1, terms']})")
    assert backtest(record["Strategy 1"], MARKET, **terms).final_wealth == result.final_wealth


def test_walk_forward_record_holds_the_grid(tmp_path):
    grid = {"constraint": ["hinge", Constraint.from_formula("cubic", "z + z**3", -0.5)], "phi": range(1, 15)}
    klplug.walk_forward("kl:link=log", grid, MARKET, train=200, by="sharpe").report(tmp_path / "report.html")
    record = read_record(tmp_path / "report.html")
    assert record["Strategy 1, grid"] == f"constraint=hinge,cubic; phi={','.join(map(str, range(1, 15)))}"
    assert record["Strategy 1, candidates"] == "kl:link=log"
    assert "train=200,test=63,expanding=False,by=sharpe" in record["Strategy 1"]
    assert record["Constraint cubic"].startswith("z + z ** 3")
    assert MARKET.digest in record["Strategy 1, whole market"]


def test_report_lists_forced_sales(tmp_path):
    result = backtest("crp", make_market_from_columns([1] * 15, [1, 1, *[NAN] * 13]), delisting_return=-0.3)
    result.report(tmp_path / "report.html")
    assert "-30.00%" in (tmp_path / "report.html").read_text().partition("<h2>Forced sales of crp")[2][:1500]


def test_fit_on_an_online_strategy_is_refused():
    with pytest.raises(klplug.ParameterError, match=r"klplug\.backtest"):
        KLSimplex().fit(pd.DataFrame([[1.0, 2.0]]))
    with pytest.raises(klplug.DataError, match="from_prices"):
        klplug.BCRP().fit(pd.DataFrame([[1.0, 2.0]]))


@pytest.mark.parametrize("function", [lambda k: "kl", lambda: "kl", lambda fee, k: "kl"])
def test_sweep_function_must_take_the_fee(function):
    with pytest.raises(klplug.ParameterError, match="must be named fee"):
        klplug.sweep(function, {"k": [1, 2]}, MARKET)


@pytest.mark.parametrize("backend", ["multiprocessing", "loky"])
def test_sweep_ignores_the_callers_joblib_backend(backend):
    expected = klplug.sweep("cwmr", {"phi": [1, 2, 3]}, MARKET).table
    with joblib.parallel_config(backend, n_jobs=2):
        assert klplug.sweep("cwmr", {"phi": [1, 2, 3]}, MARKET, n_jobs=2).table.equals(expected)


def test_engine_returns_to_python_after_the_first_block_past_its_deadline(monkeypatch):
    expected, period_counts = backtest("anticor", MARKET).final_wealth, []
    monkeypatch.setattr(engine, "_CHUNK_NANOSECONDS", 0)
    assert backtest("anticor", MARKET, progress=period_counts.append).final_wealth == expected
    assert period_counts == [128, 256, 300]


@pytest.mark.parametrize("solver", ["lemma", "exact"])
def test_collapsed_diagonal_covariance_names_the_remedy(solver):
    with pytest.raises(klplug.NumericalError, match="use a shrinkage above 0"):
        backtest(KLSimplex(covariance="diagonal", transform="none", solver=solver), MARKET)
    assert backtest(KLSimplex(covariance="diagonal", transform="none", shrinkage=0.05), MARKET).updates > 0


def test_undated_cash_earns_its_rate_at_the_stated_frequency(run_cli, tmp_path):
    market = klplug.Market.from_relatives(MARKET.relatives).with_cash(0.04, 12)
    assert backtest("crp:weights=[cash=1]", market).summary()["annual_return"] == pytest.approx(0.04)
    np.savetxt(path := tmp_path / "relatives.csv", MARKET.relatives, delimiter=",")
    arguments = "--kind", "relatives", "--cash", "4%", "--periods-per-year", 12, "-s", "crp:weights=[cash=1]", "--json"
    assert json.loads(run_cli("backtest", path, *arguments).out)["results"][0]["annual_return"] == pytest.approx(0.04)


def test_holding_without_a_final_price_gives_a_warning():
    market = klplug.Market.from_prices([[1, 1]] * 20 + [[1, NAN]] * 10, kind="prices")
    with pytest.warns(klplug.KlplugWarning, match="50.0% of the final wealth is valued at the last known price of 1"):
        backtest("crp", market)
