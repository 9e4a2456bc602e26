"""Plots, notebook representations and HTML reports, which are rendered in Chromium."""

import base64
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug.datasets import synthetic
from klplug.report.backtest_report import write_report
from requirements import skip_or_fail

MARKET = synthetic(400, 4)
MARKUP_NAMES = ("</script><script>x()</script>", "<img src=x onerror=alert(1)>", "<b>A&amp;B</b> %{y}", "$x^2$ <!--")
# Hover over the first point of every chart, then serialize the rendered content.
PROBE_SCRIPT = """<script>
setTimeout(() => {
  const charts = [...document.querySelectorAll(".chart")].map(chart => {
    Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: chart.data[0].z ? [0, 0] : 0}]);
    return {
      title: chart.ariaLabel,
      shapeCount: chart.querySelectorAll(".scatterlayer path[d], .barlayer path[d], .hm image").length,
      texts: [...chart.querySelectorAll("text")].map(text => text.textContent),
      buttons: [...chart.querySelectorAll(".modebar-btn")].map(button => button.dataset.title),
    };
  });
  const injectedElementCount = document.querySelectorAll("img, b, a[href]").length;
  const page = {charts, injectedElementCount, text: document.body.innerText};
  document.documentElement.textContent = `PROBE${encodeURIComponent(JSON.stringify(page))}`;
}, 500);
</script>"""


@pytest.fixture
def render_in_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        skip_or_fail("install chromium on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --enable-logging=stderr --virtual-time-budget=5000 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)

    def render_page(path):
        probe_path = tmp_path / "probed.html"
        probe_path.write_text(path.read_text("utf-8") + PROBE_SCRIPT, "utf-8")
        command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe_path.as_uri()]
        process = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
        # Chromium logs script errors, and requests that the content security policy blocks, to the console.
        assert [line for line in process.stderr.splitlines() if "CONSOLE" in line] == []
        page = json.loads(unquote(re.search("PROBE(.*)</html>", process.stdout)[1]))
        assert all(chart["shapeCount"] for chart in page["charts"])
        return page | {"charts": {chart["title"]: chart for chart in page["charts"]}}

    return render_page


def read_charts(path):
    pattern = r'aria-label="([^"]*)"></div>\n<script type="application/json">(.*?)</script>'
    return {unescape(title): json.loads(chart) for title, chart in re.findall(pattern, path.read_text("utf-8"))}


def read_table(path, column_name):
    """Return the texts of the first table that has `column_name`, indexed by its first column."""
    table = next(text for text in path.read_text("utf-8").split("<table>")[1:] if f">{column_name}</th>" in text)
    header, *rows = (
        re.findall(r">([^<]*)</t[dh]>", row) for row in re.findall("<tr>.*?</tr>", table.split("</table>")[0])
    )
    return pd.DataFrame(rows, columns=header).set_index(header[0])


def decode_array(encoded):
    return np.frombuffer(base64.b64decode(encoded["bdata"]), encoded["dtype"])


def test_backtest_report_renders_in_browser(tmp_path, render_in_browser):
    market = replace(MARKET, assets=MARKUP_NAMES, name=MARKUP_NAMES[0])
    index = replace(synthetic(400, 1, seed=1), name=MARKUP_NAMES[2])
    limits = klplug.PortfolioLimits(linear_limits=[klplug.LinearLimit(MARKUP_NAMES[2], MARKUP_NAMES[:2], upper=0.6)])
    results = [klplug.backtest("kl:phi=3", market, fee=0.001), klplug.backtest("fed", market, fee=0.001, limits=limits)]
    write_report(results, tmp_path / "out.html", benchmark=index, risk_free_rate=0.04, title=MARKUP_NAMES[1])
    page = render_in_browser(tmp_path / "out.html")
    assert list(page["charts"]) == [
        *("Wealth", "Drawdown", "Rolling tracking error", "Rolling beta", "Yearly returns", "Turnover"),
        *("Wealth against fee", "Weights of kl:phi=3", "Contributions to kl:phi=3", "Weights of fed"),
        *("Contributions to fed", "Active members of fed", "Exposures of fed"),
    ]
    assert MARKUP_NAMES[2] in page["charts"]["Exposures of fed"]["texts"]
    assert set(MARKUP_NAMES) <= set(page["charts"]["Weights of fed"]["texts"])
    assert {*MARKUP_NAMES[2:], "Costs"} <= set(page["charts"]["Contributions to fed"]["texts"])
    assert MARKUP_NAMES[2] in page["charts"]["Wealth"]["texts"]
    assert page["text"].startswith(MARKUP_NAMES[1])
    assert page["injectedElementCount"] == 0
    for expected_text in (
        market.digest,
        importlib.metadata.version("klplug"),
        "phi=3",
        "solver=lemma",
        "10 bp",
        "4% a year",
        MARKUP_NAMES[0],
    ):
        assert expected_text in page["text"]
    buttons = {button for chart in page["charts"].values() for button in chart["buttons"]}
    assert "Zoom" in buttons
    assert not any("Share" in button for button in buttons)


def test_sweep_report_renders_in_browser(tmp_path, render_in_browser):
    grid = {"link": ["linear", "log", MARKUP_NAMES[1]], "phi": [1, 2]}
    sweep = klplug.sweep("kl", grid, {MARKUP_NAMES[2]: MARKET}, fee=[0, 0.001])
    sweep.report(tmp_path / "out.html")
    page = render_in_browser(tmp_path / "out.html")
    assert {"linear", MARKUP_NAMES[1], "link", "phi"} <= set(
        page["charts"][f"Heat map on {MARKUP_NAMES[2]}, 10 bp"]["texts"]
    )
    assert page["injectedElementCount"] == 0
    for expected_text in (
        sweep.winners[1].verdict,
        f"{sweep.winners[1].deflated_sharpe:.3f}",
        "cannot use the formula",
        MARKET.digest,
    ):
        assert expected_text in page["text"]


def test_chart_data_matches_result(tmp_path):
    result = klplug.backtest("fed", MARKET.head(100), fee=0.001)
    result.report(tmp_path / "out.html")
    charts = read_charts(tmp_path / "out.html")
    assert charts["Wealth"]["layout"]["yaxis"]["type"] == "log"
    assert [trace["name"] for trace in charts["Wealth"]["data"]] == ["fed", "market"]
    assert_allclose(decode_array(charts["Wealth"]["data"][0]["y"]), result.wealth)
    assert decode_array(charts["Drawdown"]["data"][0]["y"]).min() == pytest.approx(-result.summary()["max_drawdown"])
    assert_allclose(decode_array(charts["Turnover"]["data"][0]["y"]), result.turnover)
    curve = charts["Wealth against fee"]["data"][0]
    assert_allclose(
        decode_array(curve["y"]), [result.rerun(fee=fee / 1e4).final_wealth for fee in decode_array(curve["x"])]
    )
    for trace in charts["Weights of fed"]["data"]:
        assert_allclose(decode_array(trace["y"])[:-1], result.weights[trace["name"]])
    assert_allclose(decode_array(charts["Active members of fed"]["data"][0]["z"]), result.active.to_numpy().T.ravel())


def test_relative_calendar_and_contribution_charts_match_result(tmp_path):
    result, index = klplug.backtest("cwmr", synthetic(400, 20), fee=0.001), synthetic(400, 1, seed=1)
    result.report(tmp_path / "out.html", 252, benchmark=index)
    charts, returns = read_charts(tmp_path / "out.html"), result.returns
    index_returns = pd.Series(index.relatives[:, 0] - 1, index.dates)
    tracking_errors = (returns - index_returns).rolling(100).std().dropna() * 252**0.5
    betas = (returns.rolling(100).cov(index_returns) / index_returns.rolling(100).var()).dropna()
    assert_allclose(decode_array(charts["Rolling tracking error"]["data"][0]["y"]), tracking_errors)
    assert_allclose(decode_array(charts["Rolling beta"]["data"][0]["y"]), betas)
    for trace, series in zip(charts["Yearly returns"]["data"], (returns, index_returns), strict=True):
        assert_allclose(decode_array(trace["y"]), (1 + series).resample("YE").prod() - 1)
    monthly_texts = read_table(tmp_path / "out.html", "Jan").drop(columns="Total").stack()
    expected_texts = [f"{value:z,.1%}" for value in (1 + returns).resample("ME").prod() - 1]
    assert monthly_texts[monthly_texts != "-"].tolist() == expected_texts
    bars = charts["Contributions to cwmr"]["data"][0]
    *parts, total = decode_array(bars["x"])
    assert bars["y"][-3:] == ["4 others", "Costs", "Total"]
    assert sum(parts) == pytest.approx(total) == result.final_log_wealth
    risk_table = read_table(tmp_path / "out.html", "Alpha")
    assert risk_table["Alpha"].tolist() == [f"{result.summary(252, benchmark=index)['alpha']:.1%}", "0.0%"]


def test_report_plots_exposures_and_lists_breaches(tmp_path):
    group = klplug.LinearLimit("group", ["S01", "S02"], lower=0.4, upper=0.6)
    limits = klplug.PortfolioLimits(max_weight=0.3, linear_limits=[group])
    result = klplug.backtest("olmar", MARKET.head(100), limits=limits, rebalance_every=5)
    write_report([result, result.rerun("market")], tmp_path / "out.html")
    charts = read_charts(tmp_path / "out.html")
    weight, weight_bound, exposure, *exposure_bounds = charts["Exposures of olmar"]["data"]
    assert_allclose(decode_array(weight["y"]), result.weights.max(axis=1))
    assert_allclose(decode_array(exposure["y"]), result.weights[["S01", "S02"]].sum(axis=1))
    assert [trace["y"][0] for trace in (weight_bound, *exposure_bounds)] == [0.3, 0.4, 0.6]
    table = read_table(tmp_path / "out.html", "Cause")
    assert_allclose(table["Value"].astype(float), result.limit_breaches["value"], atol=5e-7)


def test_sweep_report_shows_its_ranking_and_benchmark(tmp_path):
    sweep = klplug.sweep("ons", {"beta": [0.5, 1, 4]}, MARKET.head(60), by="beta", benchmark="crp")
    sweep.report(tmp_path / "out.html", title="Low beta")
    text, charts = (tmp_path / "out.html").read_text("utf-8"), read_charts(tmp_path / "out.html")
    assert "<h1>Low beta</h1>" in text
    assert "A winner has the lowest beta." in text
    assert_allclose(decode_array(next(iter(charts.values()))["data"][0]["z"]), sweep.table["metric.beta"])
    assert [trace["name"] for trace in charts["Wealth"]["data"]] == [str(sweep.winner.strategy), "crp"]


def test_report_of_million_periods_is_under_ten_megabytes(tmp_path):
    relatives = np.exp(np.random.default_rng(0).normal(0.001, 0.01, (1_000_000, 3)))
    minutes = pd.date_range("2020-01-01", periods=len(relatives), freq="min", tz="America/New_York")
    market = klplug.Market.from_relatives(pd.DataFrame(relatives, minutes))
    result = klplug.backtest("crp", market)
    result.report(tmp_path / "out.html")
    assert (tmp_path / "out.html").stat().st_size < 10_000_000
    assert result.final_wealth == np.inf
    wealth = read_charts(tmp_path / "out.html")["Wealth"]
    assert decode_array(wealth["data"][0]["y"])[-1] == pytest.approx(result.final_log_wealth / np.log(10))
    assert "log₁₀" in wealth["layout"]["yaxis"]["title"]["text"]


def test_report_handles_ruin_duplicate_labels_and_single_period(tmp_path, render_in_browser):
    ruined_result = klplug.backtest("kl:projection=none", MARKET)
    assert ruined_result.ruined
    asset_fee_result = klplug.backtest("crp", MARKET, fee=[0, 0.001, 0.002, 0.5], keep_weights=False)
    write_report([ruined_result, asset_fee_result, asset_fee_result], tmp_path / "out.html")
    page = render_in_browser(tmp_path / "out.html")
    assert {"ruined", "crp", "crp #2"} <= set(page["charts"]["Wealth"]["texts"])
    assert "kept no weights" in page["text"]
    assert "'S04': 0.5" in page["text"]
    klplug.backtest("crp", synthetic(1, 1)).report(tmp_path / "out.html")
    assert len(read_charts(tmp_path / "out.html")) == 7


def test_invalid_results_or_path_raise_and_write_nothing(tmp_path):
    result = klplug.backtest("crp", MARKET)
    for results, message in (
        ([], "one or more"),
        ([result] * 101, "up to 100"),
        ([result, klplug.backtest("crp", synthetic(9))], "different markets"),
    ):
        with pytest.raises(klplug.KlplugError, match=message):
            write_report(results, tmp_path / "out.html")
    with pytest.raises(klplug.OutputError):
        result.report(tmp_path / "missing" / "out.html")
    assert not list(tmp_path.iterdir())


def test_plot_has_expected_traces_and_notebook_html_is_escaped():
    result = klplug.backtest("cwmr", replace(MARKET, name=MARKUP_NAMES[1]))
    assert [trace.name for trace in result.plot().data] == ["cwmr", "market"] * 2
    assert [trace.name for trace in result.plot(result.rerun("crp")).data] == ["cwmr", "crp"] * 2
    assert [trace.name for trace in result.plot(benchmark="eg").data] == ["cwmr", "eg"] * 2
    for view in (result._repr_html_(), klplug.sweep("cwmr", {"phi": [2, -1]}, result.market)._repr_html_()):
        assert "<img" not in view
        assert MARKUP_NAMES[1] in unescape(view)
        assert f"{result.summary()['max_drawdown']:.1%}" in view


@pytest.mark.parametrize("grid", [{}, {"phi": [-1]}, {"phi": [1, 2]}])
def test_sweep_report_has_heatmap_for_degenerate_grids(tmp_path, grid):
    klplug.sweep("cwmr", grid, [MARKET.head(40), MARKET.head(50)]).report(tmp_path / "out.html")
    assert "Heat map" in read_charts(tmp_path / "out.html")


def test_formula_like_asset_names_are_escaped_only_in_csv(run_cli, tmp_path):
    names = ["=1+1", "+A", "-B", "@SUM(A1)"]
    pd.DataFrame(100 * MARKET.relatives.cumprod(axis=0), MARKET.dates, names).to_csv(tmp_path / "prices.csv")
    output_options = "--weights", tmp_path / "weights.csv", "--report", tmp_path / "out.html"
    assert run_cli("backtest", tmp_path / "prices.csv", "-s", "crp", *output_options).code == 0
    assert list(pd.read_csv(tmp_path / "weights.csv"))[1:] == [f"'{name}" for name in names]
    assert {trace["name"] for trace in read_charts(tmp_path / "out.html")["Weights of crp"]["data"]} == set(names)


def test_asset_has_one_color_in_the_weight_charts(tmp_path):
    weights = ([0.4, 0.3, 0.3, 0], [0, 0.1, 0.2, 0.7])
    write_report([klplug.backtest(klplug.CRP(row), MARKET) for row in weights], tmp_path / "out.html")
    charts = [chart for title, chart in read_charts(tmp_path / "out.html").items() if title.startswith("Weights of")]
    pairs = {(trace["name"], trace["fillcolor"]) for chart in charts for trace in chart["data"]}
    assert (len(charts), len(pairs), len({color for _, color in pairs})) == (2, 4, 4)
