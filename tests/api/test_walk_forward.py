"""Walk-forward selection."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import klplug
from klplug.datasets import synthetic
from paths import ROOT
from significance_oracles import compute_sharpe_ratios

MARKET = synthetic(300, 5)
CANDIDATES = ["cwmr", "crp", "kl:direction=1", "olmar", "eg:eta=5"]


@pytest.mark.parametrize(
    ("by", "expanding", "top", "fusion"),
    [
        ("wealth", False, 1, "fed"),
        ("sharpe", True, 2, "fed"),
        ("wealth", True, 3, "wealth"),
        ("sharpe", False, 9, "mean"),
    ],
)
def test_walk_forward_matches_reference_loop(by, expanding, top, fusion):
    fee, train, test = 0.002, 60, 40
    options = {"train": train, "test": test, "by": by, "expanding": expanding, "top": top, "fusion": fusion}
    result = klplug.walk_forward(CANDIDATES, {}, MARKET, fee, **options)
    runs = [klplug.backtest(spec, MARKET, fee) for spec in CANDIDATES]
    returns = np.column_stack([run.returns for run in runs])
    targets = np.array([np.vstack([run.weights, run.next_weights]) for run in runs])
    expected = np.full((301, 5), 0.2)
    for start in range(train, 301, test):
        train_returns = returns[0 if expanding else start - train : start]
        train_growth = (1 + train_returns).prod(axis=0)
        top_indices = np.argsort(-(train_growth if by == "wealth" else compute_sharpe_ratios(train_returns)))[:top]
        assert result.strategy.choices.query(f"period == {start}")["strategy"].tolist() == [
            CANDIDATES[i] for i in top_indices
        ]
        for t in range(start, min(start + test, 301)):
            expected[t] = klplug.fuse(targets[top_indices, t], fusion, train_growth[top_indices])
    assert_allclose(np.vstack([result.weights, result.next_weights]), expected[train:], atol=1e-12)
    assert result.active.sum(axis=1).tolist() == [min(top, 5)] * (300 - train)

    holdings = np.zeros(5)
    for t, (weights, relatives) in enumerate(zip(expected[train:], MARKET.relatives[train:], strict=False)):
        net_wealth_fraction = 1.0
        for _ in range(8):
            net_wealth_fraction = 1 - fee * np.abs(net_wealth_fraction * weights - holdings).sum()
        assert result.returns.iloc[t] == pytest.approx(net_wealth_fraction * weights @ relatives - 1, abs=1e-12)
        holdings = weights * relatives / (weights @ relatives)


def test_change_of_selection_pays_fee():
    relatives = np.repeat([[1.01, 1.0], [1.0, 1.01]], 20, axis=0)
    grid = {"weights": [[1, 0], [0, 1]]}
    result = klplug.walk_forward("crp", grid, klplug.Market.from_relatives(relatives), fee=0.01, train=10, test=10)
    assert type(result) is klplug.Result
    assert result.returns[30] == pytest.approx(1.01 * 0.99 / 1.01 - 1)
    assert result.rerun().final_wealth == result.final_wealth
    assert result.rerun(fee=0).returns[30] == pytest.approx(0.01)
    assert result.rerun(fee=result.break_even_fee("crp:weights=[1;0]")).final_wealth > 1


def insert_gaps(prices):
    prices = prices.copy()
    prices[:90, 0] = prices[120:124, 1] = prices[170:, 2] = np.nan
    return prices


@pytest.mark.parametrize("transform", [np.copy, insert_gaps])
@pytest.mark.parametrize("cutoff", [100, 139, 140, 141])
def test_selection_has_no_lookahead(transform, cutoff):
    prices = 100 * MARKET.relatives.cumprod(axis=0)
    perturbed_prices = prices.copy()
    perturbed_prices[cutoff + 1 :] *= np.exp(
        np.random.default_rng(cutoff).normal(0, 0.03, perturbed_prices[cutoff + 1 :].shape).cumsum(axis=0)
    )
    markets = [
        klplug.Market.from_prices(transform(table)) for table in (prices, perturbed_prices, prices[: cutoff + 1])
    ]
    baseline, *variants = (
        klplug.walk_forward(CANDIDATES, {}, market, 0.001, delay=1, train=60, test=20, top=2) for market in markets
    )
    for variant in variants:
        earlier_choices = [result.strategy.choices.query(f"period <= {cutoff}") for result in (baseline, variant)]
        assert_frame_equal(*earlier_choices, check_exact=True)
        assert_array_equal(baseline.weights[: cutoff - 60], variant.weights[: cutoff - 60])
    assert_array_equal(baseline.weights.iloc[cutoff - 60], variants[0].weights.iloc[cutoff - 60])
    assert not baseline.strategy.choices["strategy"].equals(variants[0].strategy.choices["strategy"])


def test_single_candidate_matches_backtest_with_listings_and_gaps():
    market = klplug.Market.from_prices(insert_gaps(100 * MARKET.relatives.cumprod(axis=0)))
    result = klplug.walk_forward("cwmr", {}, market, [0.001] * 5, train=10)
    assert_allclose(result.returns[1:], klplug.backtest("cwmr", market, 0.001).returns[11:], atol=1e-14)


def test_ruined_candidate_is_excluded_from_later_selections():
    market = synthetic(400, 4)
    ruined_in = klplug.backtest("kl:projection=none", market).ruined_in
    result = klplug.walk_forward(["kl:projection=none", "crp"], {}, market, train=ruined_in + 1, test=50, top=2)
    assert set(result.strategy.choices["strategy"]) == {"crp"}
    single_candidate_result = klplug.walk_forward("kl:projection=none", {}, market, train=ruined_in + 1)
    assert_allclose(single_candidate_result.weights, 0.25)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": 300}, "less than the market's 300 periods"),
        ({"test": 0}, "test should be"),
        ({"by": "unknown"}, "unknown `by`"),
        ({"by": "sharpe", "train": 1}, "at least 2"),
        ({"fusion": "blend"}, "unknown fusion"),
        ({"strategy": "bcrp"}, "hindsight"),
        ({"grid": {"phi": [1, -1]}}, "remove cwmr with phi=-1 from the grid"),
        ({"market": [MARKET]}, "must be a Market"),
    ],
)
def test_invalid_arguments_raise(changes, message):
    with pytest.raises(klplug.KlplugError, match=message):
        klplug.walk_forward(**{"strategy": "cwmr", "grid": {}, "market": MARKET} | changes)


def test_command_matches_library(run_cli, tmp_path):
    prices_path, choices_path = tmp_path / "prices.csv", tmp_path / "choices.csv"
    pd.DataFrame(100 * MARKET.relatives.cumprod(axis=0), MARKET.dates, list("ABCDE")).to_csv(prices_path)
    command = ["walk-forward", prices_path, "-s", "olmar", "-g", "window=2:6:2"]
    command += ["--train", 100, "--fee", "10bp", "--delay", 1]
    document = json.loads(run_cli(*command, "--json", "--choices", choices_path).out)
    result = klplug.walk_forward(
        "olmar", {"window": [2, 4, 6]}, klplug.read_market(prices_path), 0.001, delay=1, train=100
    )
    assert document["results"][0]["final_wealth"] == result.final_wealth
    assert pd.read_csv(choices_path)["strategy"].tolist() == result.strategy.choices["strategy"].tolist()
    assert "The latest choice" in run_cli(*command, "--report", tmp_path / "out.html").out
    assert "Active members" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.usefixtures("data_directory")
def test_out_of_sample_page_matches_recomputed_tables():
    script = runpy.run_path(ROOT / "docs" / "out_of_sample.py")
    assert "\n".join(script["generate_table_lines"]()) in script["PAGE_PATH"].read_text("utf-8")


def test_result_covers_only_the_periods_after_the_first_selection():
    result = klplug.walk_forward("cwmr", {}, MARKET, train=100)
    returns = klplug.backtest("cwmr", MARKET).returns[100:]
    assert result.returns.index.equals(returns.index)
    assert result.summary()["sharpe"] == pytest.approx(returns.mean() / returns.std() * 252**0.5)
    assert result.rerun("bah").final_wealth == pytest.approx(MARKET.relatives[100:].prod(axis=0).mean())


def test_benchmark_does_not_take_a_move_that_began_in_the_training_periods():
    prices = np.ones((12, 3))
    prices[4:8, 1], prices[8:, 1], prices[3:, 2] = np.nan, 0.5, np.nan
    result = klplug.walk_forward("crp", {}, klplug.Market.from_prices(prices, kind="prices"), train=5)
    assert [result.final_wealth, *(result.rerun(spec).final_wealth for spec in ("market", "crp", "bcrp"))] == [1] * 4


def test_schedule_is_refused_where_it_would_stop_selecting():
    schedule = klplug.walk_forward(CANDIDATES, {}, MARKET.head(200), train=100).strategy
    reuses = (
        lambda: klplug.backtest(schedule, MARKET),
        lambda: klplug.backtest(klplug.Fused([schedule, "crp"]), MARKET),
        lambda: schedule.start(MARKET.assets),
    )
    for reuse in reuses:
        with pytest.raises(klplug.ParameterError, match="call walk_forward"):
            reuse()
