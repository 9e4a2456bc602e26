import json
import pickle
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klplug
from klplug import (
    CRP,
    DatedTable,
    Forecast,
    Fused,
    KlplugError,
    KlplugWarning,
    KLSimplex,
    TargetWeights,
    backtest,
)
from klplug.kernels import ADVANCE, IDLE, normalize_weights
from markets import generate_ragged_prices, generate_relatives, make_market_from_prices

DATES, NAMES = pd.bdate_range("2021-01-04", periods=81, name="date"), list("ABCDEF")
PRICES = pd.DataFrame(50 * generate_relatives(81, 6).cumprod(axis=0), DATES, NAMES)
RAGGED_PRICES = pd.DataFrame(generate_ragged_prices(seed=3), DATES, NAMES)
MARKET, RAGGED = map(make_market_from_prices, (PRICES, RAGGED_PRICES))
SIGNALS = pd.DataFrame(generate_relatives(81, 6, seed=1) - 1, DATES, NAMES)
WEIGHTS = pd.DataFrame(np.random.default_rng(0).dirichlet(np.ones(6), 12), DATES[::7], NAMES)
LATE_LISTING = make_market_from_prices(PRICES.assign(A=PRICES["A"][10:]))


def make_kl(signals):
    return KLSimplex(forecast=Forecast.from_frame(signals))


def compute_expected_weights(table, delay=0, rebalance_every=1):
    """Return the weights of an account without fees, from its share counts."""
    shares, traded_date, rows = pd.Series(0.0, NAMES), None, []
    for period, date in enumerate(DATES[:-1]):
        known = table[: DATES[period - delay]] if period >= delay else table[:0]
        if period % rebalance_every == 0 and len(known) and known.index[-1] != traded_date:
            shares, traded_date = known.iloc[-1] / PRICES.loc[date], known.index[-1]
        values = shares * PRICES.loc[date]
        rows.append(values / (values.sum() or 1))
    return np.array(rows)


@pytest.mark.parametrize("name", ["kl", "olmar", "tco"])
def test_table_of_inverse_relatives_equals_the_inverse_forecast(name):
    inverses = 1 / pd.DataFrame(RAGGED.relatives, RAGGED.dates, NAMES).fillna(1.0).iloc[:, ::-1]
    inverses = inverses[1:] if name == "olmar" else inverses  # with a price forecast, it skips its first update
    expected = backtest(klplug.strategy(name, forecast="inverse"), RAGGED, delay=1, max_gap=2).weights
    for forecast in (Forecast.from_frame(inverses, "relatives"), Forecast.from_frame(inverses - 1)):
        actual = backtest(klplug.strategy(name, forecast=forecast), RAGGED, delay=1, max_gap=2).weights
        assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("spec", ["kl", "kl:covariance=diagonal", "olmar", "tco"])
def test_forecast_causes_no_update_before_its_first_row(spec):
    result = backtest(klplug.strategy(spec, forecast=Forecast.from_frame(SIGNALS[30:])), MARKET)
    idle_weights = backtest("bah" if spec == "tco" else "crp", MARKET).weights
    assert_allclose(result.weights[:30], idle_weights[:30], atol=1e-14)
    assert abs(result.weights.iloc[30] - idle_weights.iloc[30]).max() > 1e-3


def test_missing_forecast_is_the_mean_of_the_listed_assets():
    filled = SIGNALS.assign(B=SIGNALS.assign(A=SIGNALS["A"][11:]).drop(columns="B").mean(axis=1))
    actual, expected = (backtest(make_kl(table), LATE_LISTING) for table in (SIGNALS.drop(columns="B"), filled))
    assert_allclose(actual.weights, expected.weights, atol=1e-9)
    with pytest.warns(KlplugWarning, match="no column for B.*columns X"):
        backtest(make_kl(SIGNALS.rename(columns={"B": "X"})), MARKET)


@pytest.mark.parametrize(("make_strategy", "table"), [(make_kl, SIGNALS), (TargetWeights, WEIGHTS)])
def test_later_rows_change_no_earlier_weight(make_strategy, table):
    changed = table.copy()
    changed.loc[DATES[42] :] = changed.loc[DATES[42] :].to_numpy()[:, ::-1]
    first, second = (backtest(make_strategy(source), MARKET).weights.to_numpy() for source in (table, changed))
    assert (first != second).any(axis=1).argmax() == 42


@pytest.mark.parametrize("terms", [{}, {"delay": 2}, {"rebalance_every": 5}, {"delay": 3, "rebalance_every": 10}])
@pytest.mark.parametrize("first_row", [0, 1])
def test_weights_trade_on_their_rows_and_drift_between_them(terms, first_row):
    result = backtest(TargetWeights(WEIGHTS[first_row:]), MARKET, **terms)
    expected = compute_expected_weights(WEIGHTS[first_row:], **terms)
    assert_allclose(result.weights, expected, atol=1e-13)
    assert result.final_wealth == pytest.approx(np.prod(1 + (expected * (MARKET.relatives - 1)).sum(axis=1)))


def test_shortfall_and_weight_of_an_unlisted_asset_go_to_cash():
    table = pd.DataFrame({"A": [0.3, 0.3], "B": [0.5, np.nan], "Z": 0.0}, DATES[[2, 10]])
    with pytest.warns(KlplugWarning, match="first on A in the row of 2021-01-06"):
        weights = backtest(TargetWeights(table), LATE_LISTING.with_cash()).weights[["A", "B", "cash"]]
    assert_allclose(weights.iloc[[1, 2, 10]], [[0, 0, 0], [0, 0.5, 0.5], [0.3, 0, 0.7]], atol=1e-15)


def test_weights_follow_listings_and_halts():
    has_price = RAGGED_PRICES.notna()[::7]
    table = (WEIGHTS * has_price).div((WEIGHTS * has_price).sum(axis=1), axis=0)
    result = backtest(TargetWeights(table), RAGGED, fee=0.001)
    assert not result.weights.to_numpy()[np.arange(80)[:, None] < RAGGED.listed_at].any()
    assert set(np.flatnonzero(result.turnover)) <= {*range(0, 80, 7), *RAGGED.availability.series_ends + 11}
    assert_allclose(result.weights.iloc[0], table.iloc[0], atol=1e-15)


def test_weights_as_a_member_equal_the_standalone_run():
    for table, market in ((WEIGHTS, MARKET), (WEIGHTS[2:], MARKET.with_cash())):
        expected = backtest(TargetWeights(table), market).final_wealth
        assert backtest(Fused([TargetWeights(table)]), market).final_wealth == pytest.approx(expected, rel=1e-12)
    for strategy in (TargetWeights(WEIGHTS), make_kl(SIGNALS)):
        selected = klplug.walk_forward(strategy, {}, MARKET, train=20, test=10)
        assert_allclose(selected.weights, backtest(strategy, MARKET).weights[20:], atol=1e-12)


def test_limits_apply_to_the_rows():
    result = backtest(TargetWeights(WEIGHTS[1:]), MARKET, limits=klplug.PortfolioLimits(max_weight=0.2))
    assert not result.weights[:7].to_numpy().any()
    assert result.weights[7::7].max(axis=None) == pytest.approx(0.2)


def test_checkpoint_follows_the_contents_of_a_file(tmp_path):
    path, wealths = tmp_path / "signals.csv", []
    for signals in (SIGNALS, -SIGNALS):
        signals.to_csv(path)
        spec = f"kl:forecast=dated-returns,forecast.table={path}"
        table = klplug.sweep(spec, {"phi": [1, 2]}, MARKET, checkpoint=tmp_path / "cells.db").table
        wealths.append(table["final_wealth"][1])
        assert wealths[-1] == pytest.approx(backtest(make_kl(signals), MARKET).final_wealth)
    assert wealths[0] != wealths[1]


def test_frames_form_an_axis_and_appear_in_a_report(tmp_path):
    sweep = klplug.sweep(TargetWeights, {"weights": [WEIGHTS, WEIGHTS[1:]]}, MARKET)
    assert sweep.table["final_wealth"][1] == backtest(TargetWeights(WEIGHTS[1:]), MARKET).final_wealth
    sweep.report(path := tmp_path / "sweep.html")
    assert "11x6 frame" in path.read_text()
    SIGNALS.to_csv(tmp_path / "signals.csv")
    backtest(strategy := make_kl(tmp_path / "signals.csv"), MARKET).report(path := tmp_path / "report.html")
    assert strategy.forecast.table.digest in path.read_text()


def test_custom_forecast_and_strategy_read_a_table():
    def scale_signal(relatives, memory, parameters, forecast):
        forecast[:] = 1 + parameters[0] * forecast

    def hold_positive_signals(state, block):
        for t in range(len(block.outputs)):
            for i in range(len(state.weights)):
                block.outputs[t, i] = block.table[t, state.columns[i]] > 0
            normalize_weights(block.outputs[t])
        block.outcomes[:] = IDLE

    @dataclass(frozen=True)
    class Positive(klplug.Strategy):
        name = "positive"
        signal: DatedTable = field(metadata={"convert": partial(DatedTable.convert, "signal")})

        def recipe(self, assets):
            return klplug.Recipe(hold_positive_signals, convention=ADVANCE, table=self.signal)

    scaled = Forecast("scaled", scale_signal, parameters={"scale": 0.01}, table=100 * SIGNALS[5:])
    expected = backtest(make_kl(SIGNALS[5:]), RAGGED).weights
    assert_allclose(backtest(KLSimplex(forecast=scaled), RAGGED).weights, expected, atol=1e-9)
    assert_array_equal(backtest(Positive(SIGNALS), MARKET).weights[:10] > 0, SIGNALS[:10] > 0)
    learner = Positive(None).start(NAMES)
    learner.update(MARKET.relatives[0], signal={"B": 1.0, "C": -1.0})
    assert learner.weights["B"] == 1


@pytest.mark.parametrize(("make_strategy", "table"), [(make_kl, SIGNALS), (TargetWeights, WEIGHTS[2:])])
def test_live_learner_follows_a_growing_frame(make_strategy, table, tmp_path):
    label, path = "forecast" if make_strategy is make_kl else "weights", tmp_path / "learner.state"
    learner = make_strategy(table[: DATES[20]]).start(NAMES)
    for period in (20, 21, 22, 40, 80):
        learner.catch_up(LATE_LISTING.head(period), **{label: table[: DATES[period]]})
        assert_allclose(
            learner.weights, backtest(make_strategy(table), LATE_LISTING.head(period)).next_weights, atol=1e-12
        )
        if period == 22 and label == "weights":
            assert_allclose(learner.trades()["trade"], 0, atol=1e-15)
        if period == 40:
            with pytest.warns(KlplugWarning, match=f"{label} has no row after"):
                pickle.loads(pickle.dumps(learner)).catch_up(LATE_LISTING)
        learner.save(path)
        learner = klplug.load_learner(path)
    table = table[::-1].set_axis(table.index)
    learner, expected = klplug.load_learner(path, make_strategy(table)), backtest(make_strategy(table), MARKET)
    with pytest.warns(KlplugWarning, match=rf"replayed: .*in {label}, . on 2021-01-.* was"):
        learner.catch_up(MARKET)
    assert_allclose(learner.weights, expected.next_weights, atol=1e-12)


def test_row_for_the_current_month_is_not_a_revision():
    months = SIGNALS[:4].set_axis(pd.Index(["2020-12", "2021-01", "2021-02", "2021-03"], name="date"))
    learner = make_kl(months[:1]).start(NAMES)
    learner.catch_up(MARKET.head(10))
    learner.catch_up(MARKET, forecast=months)
    assert_allclose(learner.weights, backtest(make_kl(months), MARKET).next_weights, atol=1e-12)


def test_update_takes_the_row_as_an_argument(tmp_path):
    forecaster, follower = make_kl(None).start(NAMES), TargetWeights().start(NAMES)
    for date, relatives in zip(DATES[1:], MARKET.relatives, strict=True):
        assert follower.weights.sum() == pytest.approx(float(date > DATES[7]))
        forecaster.update(relatives, forecast=SIGNALS.loc[date][::-1])
        follower.update(relatives, weights=WEIGHTS.loc[date].to_numpy() if date in WEIGHTS.index else None)
        if date == DATES[30]:
            forecaster.save(tmp_path / "learner.state")
            forecaster = klplug.load_learner(tmp_path / "learner.state")
    assert_allclose(forecaster.weights, backtest(make_kl(SIGNALS), MARKET).next_weights, atol=1e-12)
    assert_allclose(follower.weights, backtest(TargetWeights(WEIGHTS), MARKET).next_weights, atol=1e-12)


def test_next_command_reads_files_that_grow(run_cli, tmp_path):
    prices, signals, weights = (tmp_path / f"{name}.csv" for name in ("prices", "signals", "weights"))
    members = ["--member", f"kl:forecast=dated-returns,forecast.table={signals}"]
    members += ["--member", f"target-weights:weights={weights}"]
    for period in (20, 21, 22, 50):
        for table, path in ((PRICES, prices), (SIGNALS, signals), (WEIGHTS, weights)):
            table[: DATES[period]].to_csv(path)
        strategy = ["-s", "fed", *members] if period in (20, 22) else []
        result = run_cli("next", prices, "--state", tmp_path / "learner.state", "--json", *strategy)
        expected = backtest(Fused([make_kl(SIGNALS), TargetWeights(WEIGHTS)]), MARKET.head(period)).next_weights
        assert_allclose(list(json.loads(result.out)["weights"].values()), expected, atol=1e-9)
    result = run_cli("backtest", prices, "-s", f"target-weights:weights={weights}", "--weights", weights)
    assert "is an input of this command" in result.err


def test_crp_takes_weights_by_name(tmp_path):
    expected = backtest(CRP((0.25, 0, 0.75, 0, 0, 0)), LATE_LISTING)
    for strategy in (CRP({"C": 0.75, "A": 0.25}), CRP(pd.Series({"c": 0.75, "a": 0.25})), "crp:weights=[C=75%;A=25%]"):
        assert_array_equal(backtest(strategy, LATE_LISTING).weights, expected.weights)
    learner = klplug.strategy(str(CRP({"C": 0.75, "A": 0.25}))).start(NAMES)
    learner.catch_up(LATE_LISTING.head(10))
    learner.save(tmp_path / "learner.state")
    (learner := klplug.load_learner(tmp_path / "learner.state")).catch_up(LATE_LISTING)
    assert_array_equal(learner.weights, expected.next_weights)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: Forecast.from_frame(SIGNALS + 1), "does not hold returns"),
        (lambda: Forecast.from_frame(100 * SIGNALS), "does not hold returns"),
        (lambda: Forecast.from_frame(SIGNALS, "relatives"), "does not hold relatives"),
        (lambda: Forecast.from_frame(SIGNALS, "prices"), "kind"),
        (lambda: klplug.strategy("kl:forecast=signals.csv"), "forecast.table=signals.csv"),
        (lambda: backtest("olmar:forecast=dated-returns", MARKET), "forecast has no table"),
        (lambda: backtest("target-weights", MARKET), "weights has no table"),
        (lambda: backtest(make_kl(SIGNALS.add_prefix("X")), MARKET), "none of the assets"),
        (lambda: backtest(TargetWeights(WEIGHTS / 2), MARKET), "2021-01-04 sums to 0.5.*cash"),
        (lambda: backtest(TargetWeights(100 * WEIGHTS), MARKET.with_cash()), "sums to 100"),
        (lambda: backtest(TargetWeights(WEIGHTS), MARKET.select_assets(NAMES[1:]).with_cash()), "weight on 'A'"),
        (lambda: backtest(TargetWeights(WEIGHTS), LATE_LISTING), "on A, which has no price yet"),
        (lambda: backtest(Fused([TargetWeights(WEIGHTS[1:])]), MARKET), "must hold something"),
        (lambda: backtest(CRP({"Z": 1}), MARKET), "'Z'"),
        (lambda: backtest(CRP({"A": 1}), LATE_LISTING), "no asset that has a price"),
        (lambda: TargetWeights().start(2).update([1.0, 1.1]), "pass weights"),
        (lambda: TargetWeights().start(2).update([1.0, 1.1], weights=[1.0]), "for each asset"),
        (lambda: TargetWeights().start(2).update([1.0, 1.1], weights={0: 0.5}), "sums to 0.5"),
        (lambda: KLSimplex().start(2).update([1.0, 1.1], forecast=[0.0, 0.1]), "no dated table"),
        (lambda: KLSimplex().start(NAMES).catch_up(MARKET, forecast=SIGNALS), "no dated table"),
    ],
)
def test_invalid_input_is_rejected(run, message):
    with pytest.raises(KlplugError, match=message):
        run()
