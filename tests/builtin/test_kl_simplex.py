import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import klplug
import oracles
from klplug import KLSimplex, backtest
from markets import (
    generate_market,
    generate_ragged_prices,
    generate_relatives,
    make_market_from_prices,
    make_market_from_relatives,
)

VARIANTS = list(itertools.product(oracles.CONSTRAINTS, oracles.LINKS))


def assert_matches_oracle(prices, tolerance=1e-9, **parameters):
    result = backtest(KLSimplex(**parameters), make_market_from_prices(prices), max_gap=3)
    expected_weights, _, _, expected_next_weights = oracles.run_backtest(
        oracles.KLSimplexOracle(**parameters), prices, max_gap=3
    )
    assert result.updates > 0
    assert_allclose(result.weights, expected_weights, atol=tolerance)
    assert_allclose(result.next_weights, expected_next_weights, atol=tolerance)


@pytest.mark.parametrize(("constraint", "link"), VARIANTS)
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("direction", [-1, 1])
def test_variants_match_the_oracle(constraint, link, covariance, direction):
    for transform in ("trace", "correlation", "none"):
        parameters = {"covariance": covariance, "transform": transform, "direction": direction, "shrinkage": 0.1}
        assert_matches_oracle(generate_ragged_prices(seed=3), constraint=constraint, link=link, **parameters)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("projection", ["bregman", "none"])
def test_projections_match_the_oracle(covariance, projection):
    prices = generate_relatives(40, 4, deviation=0.02).cumprod(axis=0)
    assert_matches_oracle(prices, covariance=covariance, projection=projection, constraint="hinge", phi=0.5)
    if projection == "bregman":
        assert_matches_oracle(prices, covariance=covariance, projection=projection)


@pytest.mark.parametrize("asset_count", [*range(2, 20), 47, 48, 61, 160])
@pytest.mark.parametrize("parameters", [{}, {"transform": "correlation"}, {"covariance": "diagonal"}], ids=str)
def test_every_asset_count_matches_the_oracle(asset_count, parameters):
    assert_matches_oracle(generate_relatives(70, asset_count).cumprod(axis=0), **parameters)


@pytest.mark.parametrize("parameters", [{}, {"constraint": "hinge"}, {"transform": "none", "shrinkage": 0.3}], ids=str)
def test_blocked_update_matches_the_oracle_in_changing_universe(parameters):
    prices = generate_relatives(120, 60).cumprod(axis=0)
    prices[:30, 5:20] = prices[50:53, 30] = prices[70:, 31] = prices[72:90, 40:] = np.nan
    prices[101] = prices[100]
    assert_matches_oracle(prices, **parameters)


@pytest.mark.parametrize(("constraint", "link"), VARIANTS)
@pytest.mark.parametrize("seed", range(3))
def test_exact_solver_solves_the_original_problem(constraint, link, seed):
    x, n, phi = generate_relatives(1, 3, seed, deviation=0.25)[0], 3, 1.0
    (h, margin), f = oracles.CONSTRAINTS[constraint], oracles.LINKS[link]
    epsilon = -f(1)[0] - (margin if constraint == "normal" else 0.3)
    lower_indices = np.tril_indices(n)

    def unpack_belief(point):
        cholesky_factor = np.zeros((n, n))
        cholesky_factor[lower_indices] = point[n:]
        return point[:n], cholesky_factor

    def compute_divergence(point):
        mean, cholesky_factor = unpack_belief(point)
        return (
            n**2 * (((mean - 1 / n) ** 2).sum() + (cholesky_factor**2).sum()) / 2
            - np.log(abs(cholesky_factor.diagonal())).sum()
        )

    def compute_slack(point):
        mean, cholesky_factor = unpack_belief(point)
        return h(-f(max(mean @ x, 1e-9))[0] - epsilon)[0] - phi * np.linalg.norm(cholesky_factor.T @ x)

    constraints = [{"type": "ineq", "fun": compute_slack}, {"type": "eq", "fun": lambda point: point[:n].sum() - 1}]
    initial_guess = [*np.full(n, 1 / n), *(np.eye(n) / n)[lower_indices]]
    optimum = minimize(
        compute_divergence, initial_guess, constraints=constraints, options={"ftol": 1e-14, "maxiter": 900}
    )
    strategy = KLSimplex(constraint, link, epsilon=epsilon, phi=phi, projection="none", solver="exact")
    result = backtest(strategy, make_market_from_relatives([x]))
    assert result.updates == 1
    assert_allclose(result.next_weights, optimum.x[:n], atol=2e-6)


def test_infeasible_constraint_is_counted_as_unmet():
    infeasible = klplug.Constraint.from_formula("infeasible", "tanh(z) - 2")
    with pytest.warns(klplug.KlplugWarning, match="no update"):
        result = backtest(KLSimplex(infeasible, solver="exact"), generate_market())
    assert (result.unmet_constraints, result.updates) == (60, 0)
    assert_allclose(result.weights, 0.2)


def test_permanently_closed_gate_warns():
    with pytest.warns(klplug.KlplugWarning, match="uniform portfolio"):
        result = backtest(KLSimplex("hinge", epsilon=-0.5), generate_market())
    assert result.closed_gates == 60


@pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
@pytest.mark.parametrize("perturbation", [-4e-13, 0, 4e-13])
def test_rounding_does_not_open_the_gate(perturbation):
    assert backtest(KLSimplex("hinge"), make_market_from_relatives([[1.1 + perturbation, 0.9]])).closed_gates == 1


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("spacing", [1e-11, 1e-9, 1e-6])
def test_nearly_equal_relatives_give_valid_weights(covariance, spacing):
    relatives = 1.01 + spacing * np.random.default_rng(0).permuted(np.tile(np.arange(7), (30, 1)), axis=1)
    result = backtest(KLSimplex(covariance=covariance), make_market_from_relatives(relatives))
    assert_allclose(result.weights.sum(axis=1), 1, atol=1e-12, rtol=0)
    assert result.weights.to_numpy()[1].argmax() == relatives[0].argmin()


def test_degenerate_covariance_error_names_period_and_shrinkage(load_classic_market):
    with pytest.raises(klplug.NumericalError, match=r"kl.* stopped in period \d+.*shrinkage"):
        backtest(KLSimplex(transform="none", shrinkage=0), load_classic_market("nyse-o"))


def test_cwmr_equals_diagonal_kl_simplex():
    market = generate_market()
    expected = backtest(KLSimplex(covariance="diagonal", epsilon=-0.9), market)
    assert_allclose(backtest("cwmr:epsilon=0.9", market).weights, expected.weights)


def test_forecast_replaces_relatives_and_reverses_direction():
    relatives, oracle = generate_relatives(), oracles.KLSimplexOracle(direction=1)
    oracle.set_assets(list(range(5)))
    for x in relatives:
        oracle.update(1 / x)
    assert_allclose(
        backtest(KLSimplex(forecast="inverse"), make_market_from_relatives(relatives)).next_weights,
        oracle.weights,
        atol=1e-9,
    )


@pytest.mark.parametrize("spec", ["kl", "cwmr", "eg", "olmar"])
def test_million_periods_cause_no_overflow_or_rounding_drift(spec):
    relatives = np.tile([[1.1, 0.9, 1.0], [0.9, 1.1, 1.01]], (500_000, 1))
    result = backtest(spec, make_market_from_relatives(relatives))
    assert_allclose(result.weights.sum(axis=1), 1, atol=1e-12, rtol=0)
    assert result.final_log_wealth == pytest.approx(np.log((result.weights.to_numpy() * relatives).sum(axis=1)).sum())
    assert result.final_log_wealth > 709 or spec == "olmar"
