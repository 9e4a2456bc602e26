import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import klplug
import oracles
from klplug import KLSimplex, backtest, compare_solvers
from markets import (
    generate_market,
    generate_ragged_prices,
    generate_relatives,
    make_market_from_prices,
    make_market_from_relatives,
)
from paths import ROOT


class ComparingOracle(oracles.KLSimplexOracle):
    """Follows the lemmas, and minimizes the divergence from each belief with SciPy."""

    def __init__(self, *, inverts_relatives=False, **parameters):
        super().__init__(**parameters)
        self.inverts_relatives, self.rows = inverts_relatives, []

    def update(self, x):
        x = 1 / x if self.inverts_relatives else x
        weights, sigma = self.weights, self.sigma
        direction = sigma @ (x - (sigma @ x).sum() / sigma.sum())
        m, v, spread = weights @ x, x @ sigma @ x, x @ direction

        def compute_divergence(step):
            ratio = min(self.h(self.y * self.f(m + step)[0] - self.epsilon)[0] ** 2 / (self.phi**2 * v), 1)
            return step**2 / (2 * spread) + (ratio - math.log(ratio) - 1) / 2 if ratio else 1e9 - self.y * step

        super().update(x)
        if np.ptp(x) == 0:
            self.rows.append((0, 0, 0))
            return
        bounds = sorted([0, self.y * 0.3])
        optimum = minimize_scalar(compute_divergence, bounds=bounds, method="bounded", options={"xatol": 1e-12})
        exact_weights = oracles.project_onto_simplex(weights + optimum.x / spread * direction)
        self.rows.append((optimum.x, optimum.fun, abs(exact_weights - self.weights).sum() / 2))


@pytest.mark.parametrize(
    ("asset_count", "parameters"),
    [
        (6, {"constraint": "hinge2", "link": "log"}),
        (6, {"constraint": "hinge", "covariance": "diagonal"}),
        (6, {"constraint": "hinge2", "transform": "correlation"}),
        (6, {"constraint": "hinge2", "direction": 1, "forecast": "inverse"}),
        (64, {"constraint": "hinge"}),
    ],
    ids=["full", "diagonal", "correlation", "forecast", "blocked"],
)
def test_steps_match_the_oracle_in_changing_universe(asset_count, parameters):
    prices = generate_ragged_prices(40, asset_count, seed=3)
    prices[21] = prices[20]
    market, terms = make_market_from_prices(prices), {"fee": 0.001, "max_gap": 3}
    comparison = compare_solvers(KLSimplex(**parameters), market, **terms)
    oracle = ComparingOracle(inverts_relatives="forecast" in parameters, **parameters)
    oracles.run_backtest(oracle, prices, **terms)
    assert_allclose(comparison.table[["exact_step", "exact_divergence", "weight_distance"]], oracle.rows, atol=1e-6)
    assert comparison.table.index.equals(market.dates)
    assert comparison.summary()["max_weight_distance"] > 1e-4

    outcome_counts = comparison.table["lemma_outcome"].value_counts()
    assert outcome_counts["updated"] + outcome_counts.get("floored", 0) == comparison.lemma.updates
    assert outcome_counts.get("gate_closed", 0) == comparison.lemma.closed_gates
    for solver in ("lemma", "exact"):
        expected = backtest(KLSimplex(**parameters, solver=solver), market, **terms)
        assert comparison.summary()[f"{solver}_final_wealth"] == expected.final_wealth


def test_lemma_columns_describe_the_new_belief():
    x = np.array([0.9, 1.0, 1.2])
    parameters = {"constraint": "hinge2", "link": "log", "transform": "none", "shrinkage": 0, "projection": "none"}
    oracle = oracles.KLSimplexOracle(**parameters)
    oracle.set_assets([0, 1, 2])
    oracle.update(x)
    (row,) = compare_solvers(KLSimplex(**parameters), make_market_from_relatives([x])).table.itertuples()
    m, v, scaled_sigma = oracle.weights @ x, x @ oracle.sigma @ x, 9 * oracle.sigma
    mean_term = 9 * ((oracle.weights - 1 / 3) ** 2).sum()
    assert row.lemma_step == pytest.approx(m - x.mean())
    assert row.lemma_gain == pytest.approx(1 / v - 9 / (x @ x))
    assert row.lemma_slack == pytest.approx(max(0.1 - math.log(m), 0) ** 2 - 2 * math.sqrt(v))
    assert 2 * row.lemma_divergence == pytest.approx(
        mean_term + scaled_sigma.trace() - 3 - np.linalg.slogdet(scaled_sigma)[1]
    )
    assert row.exact_slack == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("projection", ["euclidean", "bregman"])
def test_solvers_agree_where_the_lemmas_are_exact(projection):
    completed_counts = []
    strategy = KLSimplex(projection=projection, solver="exact")
    summary = compare_solvers(strategy, generate_market(), progress=completed_counts.append).summary()
    assert (summary["different_steps"], summary["different_outcomes"], summary["violated_constraints"]) == (0, 0, 0)
    assert summary["log_wealth_difference"] == pytest.approx(0, abs=1e-9)
    assert completed_counts[-1] == 3 * summary["periods"] == 180


@pytest.mark.parametrize("first_direction", [-1, 1])
def test_dated_direction_and_prior_reach_both_steps(first_direction):
    dates = pd.bdate_range("2024-01-01", periods=31)
    market = klplug.Market.from_prices(pd.DataFrame(generate_relatives(31, 3).cumprod(axis=0), dates, list("ABC")))
    directions = pd.Series(np.resize([first_direction, 0, -first_direction], 30), market.dates)
    strategy = KLSimplex("hinge2", "log", direction=directions, prior_mean=[0.5, 0.3, 0.2], prior_covariance=0.5)
    comparison = compare_solvers(strategy, market)
    assert list(np.sign(comparison.table["exact_step"])) == list(directions)
    first_distance = abs(comparison.lemma.weights.iloc[1] - comparison.exact.weights.iloc[1]).sum() / 2
    assert comparison.table["weight_distance"].iloc[0] == pytest.approx(first_distance)
    assert first_distance > 0


def test_huber_on_djia(load_classic_market, run_cli):
    load_classic_market("djia")  # skips the test if the data is absent
    plugin_path = ROOT / "examples/huber/klplug_huber.py"
    lines = run_cli("compare-solvers", "djia", "--plugin", plugin_path, "--constraint", "huber").out.splitlines()
    assert [line.split()[:2] for line in lines[3:5]] == [["Lemma", "0.9868"], ["Exact", "0.8667"]]


def test_closed_gate_counts_as_violation():
    comparison = compare_solvers("kl:constraint=hinge", generate_market())
    summary = comparison.summary()
    assert summary["violated_constraints"] == summary["different_outcomes"] == comparison.lemma.closed_gates > 0


def compute_checked_log(m):
    if m <= 0:
        raise ValueError("m must be positive")
    return math.log(m)


def test_slack_is_nan_where_the_link_raises():
    log_link = klplug.Link.named("log")
    link = klplug.Link("checked", compute_checked_log, log_link.slope, log_link.curvature)
    strategy = KLSimplex("hinge2", link, epsilon=-0.3, phi=1)
    comparison = compare_solvers(strategy, make_market_from_relatives([[0.5, 1.5]]))
    assert comparison.table["lemma_step"].item() < -1
    assert math.isnan(comparison.table["lemma_slack"].item())
    assert comparison.summary()["violated_constraints"] == 1


def test_table_and_report_end_at_ruin(tmp_path):
    market = make_market_from_relatives(generate_relatives(30, 3, deviation=0.2))
    comparison = compare_solvers("kl:projection=none", market)
    assert len(comparison.table) == comparison.lemma.ruined_in
    comparison.report(tmp_path / "report.html")
    assert "ruined" in (tmp_path / "report.html").read_text()


def test_plot_shows_wealth_steps_and_distance():
    comparison = compare_solvers("kl:constraint=hinge2", generate_market())
    traces = comparison.plot().data
    assert [trace.name for trace in traces] == ["Lemma", "Exact", "Lemma", "Exact", "Distance"]
    steps = comparison.table[["lemma_step", "exact_step", "weight_distance"]].to_numpy().T
    assert_allclose([trace.y for trace in traces], [comparison.lemma.wealth, comparison.exact.wealth, *steps])


def test_other_strategy_is_rejected():
    with pytest.raises(klplug.ParameterError, match=r"must be a KL simplex.*got cwmr"):
        compare_solvers("cwmr", generate_market())


@pytest.mark.parametrize("projection", ["euclidean", "bregman"])
def test_replay_follows_the_lemma_run_under_limits(projection):
    market, limits = generate_market(), klplug.PortfolioLimits(max_weight=0.25)
    comparison = compare_solvers(KLSimplex("hinge", projection=projection), market, limits=limits)
    is_gate_closed = (comparison.lemma.weights * market.relatives).sum(axis=1) >= 1
    assert (comparison.table["lemma_outcome"] == "gate_closed").tolist() == is_gate_closed.tolist()
