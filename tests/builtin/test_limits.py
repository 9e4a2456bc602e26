"""Each learner's projection onto the run's limits. On a complete market, the traded weights are the learner's own."""

import csv
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klplug
from klplug import LinearLimit, PortfolioLimits
from klplug.limits.binding import build_polytope
from markets import (
    generate_market,
    generate_ragged_prices,
    list_online_strategies,
    make_market_from_prices,
    make_market_from_relatives,
)
from paths import FIXTURE_DIRECTORY
from polytopes import compute_optimality_gap, compute_violation, solve_quadratic_program

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")

MARKET = generate_market(8, 9)
CHANGING_MARKET = make_market_from_prices(generate_ragged_prices(40, 6))
A = MARKET.assets
LONG_ONLY = PortfolioLimits(
    max_weight=0.2,
    linear_limits=[
        LinearLimit("first", A[:3], lower=0.4, upper=0.5),
        LinearLimit("second", A[2:7], upper=0.45),
        LinearLimit("beta", dict(zip(A, np.linspace(0.5, 1.5, 9), strict=True)), lower=0.95, upper=0.95),
    ],
)
LONG_SHORT = PortfolioLimits(
    min_weight=-0.2, max_weight=0.4, linear_limits=LONG_ONLY.linear_limits, max_gross_exposure=1.3
)
each_limits = pytest.mark.parametrize("limits", [LONG_ONLY, LONG_SHORT], ids=["long-only", "long-short"])


def get_polytope(limits, market=MARKET):
    return build_polytope(limits, market.assets, market.cash_index)


def run_weights(strategy, limits, market=MARKET):
    """Return the weights of every period, and those for the next."""
    result = klplug.backtest(strategy, market, limits=limits)
    return np.vstack([result.weights, result.next_weights])


def assert_optimal(polytope, weights, gradient, tolerance=1e-9):
    assert compute_violation(polytope, weights) < 1e-10
    assert compute_optimality_gap(polytope, weights, gradient) < tolerance * max(np.abs(gradient).max(), 1)


def make_reference_limits(case, assets):
    if case in ("long-short", "borrow"):
        return PortfolioLimits(min_weight=-0.05, max_weight=0.1, max_gross_exposure=1.6)
    rows = [
        LinearLimit(f"group {i}", assets[i::5], lower=0.1, upper=0.25)
        for i in range(5)
        if case not in ("cap", "impact")
    ]
    if case == "exposure":
        betas = dict(zip(assets, np.linspace(0.5, 1.5, len(assets)), strict=True))
        rows.append(LinearLimit("beta", betas, lower=0.98, upper=1.02))
    return PortfolioLimits(max_weight=0.1, linear_limits=rows, max_turnover=0.2 if case == "turnover" else None)


def read_reference_cases():
    with (FIXTURE_DIRECTORY / "reference" / "limits.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [pytest.param(row, id="-".join(list(row.values())[:-1])) for row in rows]


@pytest.mark.parametrize("row", read_reference_cases())
def test_final_wealth_matches_reference(load_classic_market, row):
    market = load_classic_market(row["dataset"])
    limits = make_reference_limits(row["case"], market.assets)
    costs = {"impact": klplug.SquareRootImpact(1e8, 0.02), "borrow": klplug.BorrowCost(0.05)}.get(row["case"])
    result = klplug.backtest(row["strategy"], market, fee=0.001, limits=limits, costs=costs, capital=1e6)
    assert result.final_log_wealth == pytest.approx(float(row["final_log_wealth"]), abs=1e-7)


@pytest.mark.parametrize("market", [MARKET, CHANGING_MARKET], ids=["complete", "changing"])
@pytest.mark.parametrize("spec", [*list_online_strategies(), "mirror:regularizer=tsallis", "bcrp", "best-asset"])
def test_limits_that_never_bind_change_nothing(spec, market):
    limits = PortfolioLimits(max_weight=2, linear_limits=[LinearLimit("slack", market.assets[:2], upper=3)])
    expected = klplug.backtest(spec, market, fee=0.001, max_gap=2)
    actual = klplug.backtest(spec, market, fee=0.001, max_gap=2, limits=limits)
    assert_allclose(actual.weights, expected.weights, rtol=0, atol=1e-8)


@each_limits
def test_pamr_steps_from_its_projected_weights(limits):
    weights = run_weights("pamr", limits)
    assert_optimal(get_polytope(limits), weights[0], weights[0] - 1 / 9)
    for x, before, after in zip(MARKET.relatives, weights, weights[1:], strict=False):
        centered = x - x.mean()
        assert_optimal(
            get_polytope(limits), after, after - before + (before @ x - 0.5) / (centered @ centered) * centered
        )


@each_limits
def test_ons_projects_in_its_metric(limits):
    weights, metric, gradient_sum = run_weights("ons:delta=4", limits), np.eye(9), np.zeros(9)
    for x, before, after in zip(MARKET.relatives, weights, weights[1:], strict=False):
        gradient = x / (before @ x)
        metric, gradient_sum = metric + np.outer(gradient, gradient), gradient_sum + gradient
        assert_optimal(get_polytope(limits), after, metric @ after - 4 * 2 * gradient_sum, 1e-11)


@each_limits
@pytest.mark.parametrize("projection", ["euclidean", "bregman"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_kl_projects_prior_and_step_in_its_metric(covariance, projection, limits):
    rng, polytope, market = np.random.default_rng(0), get_polytope(limits), generate_market(1, 9)
    factor, mean = rng.normal(size=(9, 12)), rng.dirichlet(np.ones(9))
    sigma = factor @ factor.T / 1000 if covariance == "full" else np.diag(rng.uniform(0.001, 0.05, 9))
    metric = np.linalg.inv(sigma) if projection == "bregman" else np.eye(9)
    strategy = klplug.KLSimplex(covariance=covariance, projection=projection, prior_mean=mean, prior_covariance=sigma)
    start, end = run_weights(strategy, limits, market)
    assert_optimal(polytope, start, metric @ (start - mean))
    unprojected = run_weights(strategy.with_parameters(projection="none", prior_mean=start), None, market)[1]
    assert_optimal(polytope, end, metric @ (end - unprojected))


def test_dated_direction_keeps_bregman_projection():
    strategy = klplug.KLSimplex(projection="bregman")
    dated = strategy.with_parameters(direction=np.full(MARKET.periods, -1))
    assert_allclose(run_weights(dated, LONG_SHORT), run_weights(strategy, LONG_SHORT))


def compute_cosh_value(w, parameters):
    return np.cosh(4 * w).sum() / 4


def compute_cosh_gradient(w, parameters, theta):
    for i in range(len(w)):
        theta[i] = math.sinh(4 * w[i])


def compute_cosh_dual_gradient(theta, parameters, w):
    for i in range(len(w)):
        w[i] = math.asinh(theta[i]) / 4


# The test below calls neither `dual` nor `mirror`.
COSH = klplug.Regularizer(
    "cosh",
    klplug.RegularizerKernels(
        compute_cosh_value, compute_cosh_gradient, compute_cosh_value, compute_cosh_dual_gradient, compute_cosh_gradient
    ),
)


@each_limits
@pytest.mark.parametrize("form", ["lazy", "greedy"])
@pytest.mark.parametrize(
    ("regularizer", "eta"),
    [
        *[(name, eta) for name in ("euclidean", "pnorm", "log-barrier", "tsallis:q=0.3") for eta in (20, 1e6)],
        ("entropy", 20),
        ("pnorm:p=3", 5),
        (COSH, 20),
    ],
    ids=str,
)
def test_mirror_descent_projects_in_its_divergence(regularizer, eta, form, limits):
    regularizer, polytope, theta = klplug.Regularizer.named(regularizer), get_polytope(limits), np.zeros(9)
    if regularizer.steep:
        polytope = polytope._replace(lower=np.zeros(9))
    weights = run_weights(klplug.MirrorDescent(regularizer, eta, form), limits)
    assert_optimal(polytope, weights[0], regularizer.gradient(weights[0]))
    for x, before, after in zip(MARKET.relatives[:4], weights, weights[1:], strict=False):
        theta = (theta if form == "lazy" else regularizer.gradient(before)) + eta * (x - x[0]) / (before @ x)
        assert_optimal(polytope, after, regularizer.gradient(after) - theta, 1e-8)


def test_entropy_with_huge_step_solves_linear_program():
    weights, x = run_weights("eg:eta=1e6", LONG_ONLY), MARKET.relatives[0]
    assert_optimal(get_polytope(LONG_ONLY), weights[1], -x, 1e-5)


def test_coupled_plugin_regularizer_is_projected_at_trade():
    kernels = klplug.Regularizer.named("pnorm").kernels._replace(dual=compute_cosh_value)
    strategy = klplug.MirrorDescent(klplug.Regularizer("coupled", kernels, parameters={"p": 1.5}), eta=20)
    market = generate_market(1, 9)
    expected = solve_quadratic_program(get_polytope(LONG_ONLY), np.eye(9), run_weights(strategy, None, market)[1])
    assert_allclose(run_weights(strategy, LONG_ONLY, market)[1], expected, atol=1e-7)


@pytest.mark.parametrize("limit", [LinearLimit("short", A[:2], upper=-0.1), LinearLimit("long", A[:7], lower=1.1)])
def test_limits_that_force_short_position_are_rejected_for_entropy(limit):
    with pytest.raises(klplug.ParameterError, match="entropy excludes short positions"):
        klplug.backtest("eg", MARKET, limits=PortfolioLimits(min_weight=-0.2, linear_limits=[limit]))


@pytest.mark.parametrize("spec", ["eg:eta=5", "mirror:regularizer=log-barrier,form=greedy"])
def test_steep_regularizer_accepts_limits_that_exclude_assets(spec):
    limits = PortfolioLimits(max_weight={A[0]: 0}, linear_limits=[LinearLimit("excluded", A[1:3], upper=0)])
    expected = run_weights(spec, None, make_market_from_relatives(MARKET.relatives[:, 3:]))
    assert_allclose(run_weights(spec, limits), np.c_[np.zeros((9, 3)), expected], atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "compute_gradient"),
    [
        ("pamr", lambda weights, resized: weights - resized),
        ("kl", lambda weights, resized: weights - resized),
        ("ons", lambda weights, resized: weights - resized),
        ("eg", lambda weights, resized: np.log(weights / resized)),
    ],
)
def test_listing_reprojects_learner(spec, compute_gradient):
    # Constant prices cause no update, so the weights change only at the listing.
    prices = np.ones((6, 4))
    prices[:3, 3] = np.nan
    market = make_market_from_prices(prices)
    limits = PortfolioLimits(linear_limits=[LinearLimit("pair", [market.assets[0], market.assets[3]], upper=0.1)])
    weights = run_weights(spec, limits, market)
    assert_allclose(weights[2], [0.1, 0.45, 0.45, 0], atol=1e-12)
    assert_optimal(
        get_polytope(limits, market), weights[3], compute_gradient(weights[3], np.r_[0.75 * weights[2, :3], 0.25])
    )


@each_limits
@pytest.mark.parametrize("has_cash", [False, True])
def test_bcrp_is_best_within_limits(limits, has_cash):
    market = generate_market(60, 9).with_cash(0.02) if has_cash else generate_market(60, 9)
    weights = run_weights("bcrp", limits, market)
    assert_allclose(weights, weights[[0] * len(weights)], atol=1e-12)
    assert (weights[0].min() < 0) == (limits is LONG_SHORT)
    assert_optimal(get_polytope(limits, market), weights[0], -(1 / (market.relatives @ weights[0])) @ market.relatives)


def test_bcrp_rejects_unbounded_growth():
    market = make_market_from_relatives([[1.01], [1.02], [1.03]]).with_cash(0.0)
    with pytest.raises(klplug.ParameterError, match="unbounded"):
        klplug.backtest("bcrp", market, limits=PortfolioLimits(min_weight={market.assets[market.cash_index]: -np.inf}))


@each_limits
def test_corn_solves_within_limits(limits):
    weights, relatives = run_weights("corn:window=1,rho=-1", limits)[-1], MARKET.relatives[1:]
    assert_optimal(get_polytope(limits), weights, -(1 / (relatives @ weights)) @ relatives)


@pytest.mark.parametrize(
    "spec", ["ons", "eg:eta=20", "mirror:regularizer=pnorm", "kl:projection=bregman", "corn:window=2"]
)
def test_non_euclidean_learner_ignores_plugin_set_until_trade(spec):
    targets, weights = run_weights(spec, None), run_weights(spec, "top-k:k=9")
    assert_allclose(weights, targets, atol=1e-9)
    assert np.count_nonzero(run_weights(spec, "top-k:k=3"), axis=1).max() == 3
