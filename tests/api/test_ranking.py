"""The keywords `by`, `metrics`, `benchmark` and `risk_free_rate` of `sweep` and `walk_forward`."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import klplug
from klplug.datasets import synthetic
from klplug.stats.metrics import METRICS
from markets import make_market_from_relatives

MARKET, INDEX = synthetic(120, 4), synthetic(150, 1, seed=1)
GRID = {"window": range(2, 7)}
RATES = pd.Series(np.linspace(0, 0.5, MARKET.periods), MARKET.dates)
KEYWORDS = {"benchmark": INDEX, "risk_free_rate": RATES, "periods_per_year": 250}
RESULTS = [klplug.backtest(klplug.OLMAR(window=window), MARKET, 0.001) for window in GRID["window"]]
SUMMARIES = pd.DataFrame([result.summary(**KEYWORDS) for result in RESULTS])
MINIMIZED_METRICS = "volatility max_drawdown turnover cvar max_drawdown_duration beta tracking_error"


def run_sweep(**keywords):
    return klplug.sweep("olmar", GRID, MARKET, 0.001, n_jobs=1, **keywords)


def run_walk_forward(**keywords):
    return klplug.walk_forward("olmar", GRID, MARKET, 0.001, train=40, test=40, n_jobs=1, **keywords)


def make_penalized_score(penalty):
    return lambda run: run.summary()["alpha"] - penalty * run.turnover.mean()


def test_sweep_computes_optional_metrics_only_on_request():
    default_columns = set(run_sweep().table)
    assert default_columns.isdisjoint(["cvar", "max_drawdown_duration", "alpha", "score"])
    assert set(run_sweep(metrics="cvar", by="beta").table) - default_columns == {"cvar", "beta"}
    assert set(run_sweep(benchmark=INDEX).table) - default_columns == set(list(METRICS)[-4:])
    sweep = run_sweep(metrics="all", **KEYWORDS)
    assert_frame_equal(sweep.table[list(METRICS)], SUMMARIES[list(METRICS)].astype(float), check_exact=True)
    assert_allclose(sweep.table["excess_sharpe"], SUMMARIES["information_ratio"])
    assert sweep.result(2).summary() == RESULTS[2].summary(**KEYWORDS)
    table = run_sweep(benchmark=None, risk_free_rate=RATES).table
    assert_allclose(table["excess_sharpe"], table["sharpe"])


@pytest.mark.parametrize("name", METRICS)
def test_sweep_and_walk_forward_rank_in_the_direction_of_the_metric(name):
    is_minimized = name in MINIMIZED_METRICS.split()
    winner = run_sweep(by=name, **KEYWORDS).winner
    assert winner.row == (SUMMARIES[name].idxmin() if is_minimized else SUMMARIES[name].idxmax())
    assert winner.score == SUMMARIES[name][winner.row]
    assert math.isnan(winner.overfitting_probability) == (name != "information_ratio")

    choices = run_walk_forward(by=name, expanding=True, top=5, **KEYWORDS).strategy.choices
    for period, scores in choices.groupby("period")["score"]:
        results = [klplug.backtest(result.strategy, MARKET.head(period), 0.001) for result in RESULTS]
        assert_allclose(scores, sorted((run.summary(**KEYWORDS)[name] for run in results), reverse=not is_minimized))


def test_sweep_ranks_by_function():
    sweep = run_sweep(by=make_penalized_score(3), **KEYWORDS)
    expected = SUMMARIES["alpha"] - 3 * SUMMARIES["turnover"]
    assert_allclose(sweep.table["score"], expected)
    assert (sweep.winner.row, sweep.winner.score) == (expected.idxmax(), pytest.approx(expected.max()))


def test_walk_forward_function_receives_only_its_window():
    windows = []

    def record_window(run):
        windows.append((run.returns, run.benchmark_returns))
        return 0

    assert "by=record_window" in run_walk_forward(by=record_window).label
    for (returns, benchmark_returns), start in zip(windows, (0, 40, 80), strict=False):
        assert returns.equals(RESULTS[0].returns[start : start + 40])
        assert benchmark_returns.equals(RESULTS[0].rerun("market").returns[start : start + 40])
    assert len(windows) == 15


def test_walk_forward_result_keeps_its_keywords_and_needs_no_unused_history():
    index = klplug.Market.from_relatives(pd.Series(INDEX.relatives[:, 0], INDEX.dates)[40:])
    result = run_walk_forward(benchmark=index, risk_free_rate=0.04)
    assert result.rerun().summary() == run_walk_forward().summary(benchmark=INDEX, risk_free_rate=0.04)
    with pytest.raises(klplug.DataError, match="does not cover"):
        run_walk_forward(benchmark=index, by="alpha")


@pytest.mark.parametrize("by", ["sortino", "calmar"])
def test_window_without_loss_ranks_first(by):
    market = make_market_from_relatives([[1.2, 1.01], [0.99, 1.02]] * 4)
    result = klplug.walk_forward("crp", {"weights": [(1, 0), (0, 1)]}, market, train=4, by=by)
    assert result.strategy.choices[["strategy", "score"]].iloc[0].tolist() == ["crp:weights=[0;1]", math.inf]


def test_undefined_score_ranks_last():
    def score_one_configuration(run):
        return -1.0 if run.returns.iloc[5] == RESULTS[3].returns[run.returns.index[5]] else math.nan

    scores = run_walk_forward(by=score_one_configuration, top=5).strategy.choices["score"][:5]
    assert scores.iloc[0] == -1
    assert math.isnan(scores.iloc[-1])
    with pytest.raises(klplug.ParameterError, match="no value of <lambda>"):
        _ = run_sweep(by=lambda run: math.nan).winner


def test_winner_that_matches_the_benchmark_is_not_significant():
    winner = klplug.sweep(["olmar", "market"], {}, MARKET, by="turnover").winner
    assert (winner.row, winner.verdict) == (1, "not significant")


@pytest.mark.parametrize(("by", "message"), [(lambda run: 1 / 0, "ZeroDivisionError"), (lambda run: run, "a number")])
def test_failing_function_is_reported(by, message):
    assert run_sweep(by=by).table["error"].str.contains(message).all()
    with pytest.raises(klplug.ParameterError, match=message):
        run_walk_forward(by=by)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"by": "omega"}, "unknown `by`"),
        ({"metrics": ["omega"]}, "unknown name in `metrics`"),
        ({"by": "alpha", "benchmark": None}, "requires a `benchmark`"),
        ({"metrics": "alpha", "benchmark": None}, "requires a `benchmark`"),
        ({"benchmark": INDEX.head(50)}, "does not cover"),
    ],
)
def test_invalid_sweep_keywords_raise(keywords, message):
    with pytest.raises(klplug.KlplugError, match=message):
        run_sweep(**keywords)


def test_checkpoint_key_has_every_input_of_a_stored_number(tmp_path):
    variants = [
        {},
        {"metrics": "cvar"},
        {"benchmark": INDEX},
        {"benchmark": synthetic(150, 1, seed=2)},
        {"benchmark": RESULTS[0]},
        {"benchmark": RESULTS[1]},
        {"risk_free_rate": 0.04},
        {"risk_free_rate": RATES},
        {"risk_free_rate": RATES / 2},
        {"by": make_penalized_score(1)},
        {"by": make_penalized_score(2)},
    ]
    for expected_count in (0, 5):
        for keywords in variants:
            assert run_sweep(checkpoint=tmp_path / "cells.db", **keywords).resumed == expected_count
    assert run_sweep(checkpoint=tmp_path / "cells.db", by="sortino").resumed == 5
    assert klplug.read_checkpoint(tmp_path / "cells.db")[["cvar", "alpha", "score"]].count().tolist() == [5, 20, 10]


def test_grid_key_keeps_its_column_despite_a_metric_of_the_same_name(tmp_path):
    sweep = klplug.sweep("ons", {"beta": [1, 2]}, MARKET, benchmark="crp", checkpoint=tmp_path / "cells.db")
    for table in (sweep.table, klplug.read_checkpoint(tmp_path / "cells.db").sort_values("beta")):
        assert table["beta"].tolist() == [1, 2]
        assert table["metric.beta"].tolist() == [sweep.result(row).summary()["beta"] for row in range(2)]
