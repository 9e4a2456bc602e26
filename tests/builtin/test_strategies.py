"""The built-in strategies compared with naive reference implementations, and their edge cases."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import minimize

import klplug
import oracles
from klplug import backtest
from markets import generate_market, generate_relatives, make_market_from_columns, make_market_from_relatives


def assert_matches_oracle(spec, update_weights, relatives=None, tolerance=1e-9):
    relatives = generate_relatives() if relatives is None else relatives
    result = backtest(spec, make_market_from_relatives(relatives))
    expected = oracles.compute_weights(update_weights, relatives)
    assert np.ptp(expected) > 0.01
    assert_allclose(np.vstack([result.weights, result.next_weights]), expected, atol=tolerance)


def compute_drifted_weights(weights, x):
    return weights * x / (weights @ x)


def apply_passive_aggressive_step(weights, forecast, epsilon):
    centered = forecast - forecast.mean()
    return oracles.project_onto_simplex(
        weights + max(epsilon - weights @ forecast, 0) / (centered @ centered) * centered
    )


def predict_moving_average(history, window):
    prices = history.cumprod(axis=0)
    return prices[-window:].mean(axis=0) / prices[-1] if len(history) > window else history[-1]


def test_pamr_exploits_alternating_prices():
    result = backtest("pamr", make_market_from_columns([1, 2, 1, 2], [1, 1, 1, 1]))
    assert_allclose(result.weights, [[0.5, 0.5], [0, 1], [1, 0]])
    assert_allclose(result.next_weights, [0, 1])
    assert result.final_wealth == pytest.approx(3)


def test_eg_does_not_overflow_with_large_eta():
    assert backtest("eg:eta=1000", make_market_from_columns([1, 2, 4], [1, 1, 1])).final_wealth == pytest.approx(3)


def test_bcrp_selects_smallest_loss_in_falling_market():
    result = backtest("bcrp", make_market_from_columns([1, 0.9, 0.81], [1, 0.8, 0.64]))
    assert_allclose(result.weights, [[1, 0], [1, 0]], atol=1e-12)
    assert result.final_wealth == pytest.approx(0.81)
    assert result.label == "bcrp (hindsight)"


@pytest.mark.parametrize("seed", range(5))
def test_bcrp_matches_scipy_solver(seed):
    relatives = generate_relatives(200, 6, seed, deviation=0.2)
    assert_allclose(
        backtest("bcrp", make_market_from_relatives(relatives)).next_weights,
        oracles.solve_log_optimal(relatives),
        atol=1e-5,
    )


@pytest.mark.parametrize("window", [2, 3, 8])
def test_olmar_matches_oracle(window):
    def update_weights(weights, history):
        return (
            weights
            if len(history) == 1
            else apply_passive_aggressive_step(weights, predict_moving_average(history, window), 1.02)
        )

    assert_matches_oracle(f"olmar:epsilon=1.02,window={window}", update_weights)


@pytest.mark.parametrize("window", [5, 8])
def test_rmr_matches_oracle_with_exact_l1_median(window):
    def update_weights(weights, history):
        if len(history) <= window:
            return apply_passive_aggressive_step(weights, history[-1], 1.01)
        prices = (history.cumprod(axis=0) / history[0])[-window:]
        median = minimize(lambda point: np.linalg.norm(prices - point, axis=1).sum(), prices.mean(axis=0), tol=1e-12).x
        return apply_passive_aggressive_step(weights, median / prices[-1], 1.01)

    assert_matches_oracle(
        f"rmr:epsilon=1.01,window={window}", update_weights, generate_relatives(20, 12), tolerance=1e-4
    )


def test_ons_matches_oracle():
    def update_weights(weights, history):
        gradients.append(history[-1] / (weights @ history[-1]))
        metric = np.eye(4) + np.transpose(gradients) @ gradients
        return oracles.project_in_metric(0.9 * np.linalg.solve(metric, 3 * np.sum(gradients, axis=0)), metric)

    gradients = []
    assert_matches_oracle("ons:beta=0.5,delta=0.9", update_weights, generate_relatives(50, 4, deviation=0.1))


@pytest.mark.parametrize("forecast", ["inverse", "sma"])
def test_tco_matches_oracle(forecast):
    def update_weights(weights, history):
        drifted_weights = compute_drifted_weights(weights, history[-1])
        x = 1 / history[-1] if forecast == "inverse" else predict_moving_average(history, 5)
        trades = 10 * (x - x.mean()) / (drifted_weights @ x)
        return oracles.project_onto_simplex(drifted_weights + np.sign(trades) * np.maximum(abs(trades) - 0.05, 0))

    assert_matches_oracle(f"tco:fee=0.0005,forecast={forecast}", update_weights)


@pytest.mark.parametrize("window", [3, 10])
def test_anticor_matches_oracle(window):
    def update_weights(weights, history):
        drifted_weights = compute_drifted_weights(weights, history[-1])
        if len(history) < 2 * window:
            return drifted_weights
        earlier, later = np.split(np.log(history[-2 * window :]), 2)
        correlation, means, new_weights = (
            np.corrcoef(earlier.T, later.T)[:5, 5:],
            later.mean(axis=0),
            drifted_weights.copy(),
        )
        for i in range(5):
            claims = np.zeros(5)
            for j in range(5):
                if means[i] > means[j] and correlation[i, j] > 0:
                    claims[j] = correlation[i, j] + max(-correlation[i, i], 0) + max(-correlation[j, j], 0)
            if claims.any():
                new_weights += drifted_weights[i] * (claims / claims.sum() - np.eye(5)[i])
        return new_weights

    assert_matches_oracle(f"anticor:window={window}", update_weights)


@pytest.mark.parametrize("history_length", [12, 100])
def test_corn_matches_oracle(history_length):
    def update_weights(weights, history):
        past = history[-history_length:]
        matched_periods = [
            t for t in range(2, len(past)) if np.corrcoef(past[t - 2 : t].flat, past[-2:].flat)[0, 1] >= 0.1
        ]
        return oracles.solve_log_optimal(past[matched_periods]) if matched_periods else np.full(3, 1 / 3)

    assert_matches_oracle(
        f"corn:window=2,history={history_length}",
        update_weights,
        generate_relatives(40, 3, deviation=0.2),
        tolerance=1e-5,
    )


def test_universal_portfolio_matches_quadrature_on_two_assets():
    def update_weights(weights, history):
        def compute_wealth(first_weight):
            return (history @ [first_weight, 1 - first_weight]).prod()

        first_weight = (
            quad(lambda first_weight: first_weight * compute_wealth(first_weight), 0, 1)[0]
            / quad(compute_wealth, 0, 1)[0]
        )
        return np.array([first_weight, 1 - first_weight])

    # The standard error of 400,000 samples is 0.0005.
    assert_matches_oracle(
        "up:samples=400000", update_weights, generate_relatives(80, 2, deviation=0.2), tolerance=0.0015
    )


@pytest.mark.parametrize("seed", range(5))
def test_eg_regret_is_within_theoretical_bound(seed):
    relatives = generate_relatives(2000, 8, seed, deviation=0.1)
    ratio = (relatives.min(axis=1) / relatives.max(axis=1)).min()
    eta = 2 * ratio * np.sqrt(2 * np.log(8) / 2000)
    result = backtest(klplug.strategy("eg", eta=eta), make_market_from_relatives(relatives))
    bcrp_log_wealth = np.log(relatives @ oracles.solve_log_optimal(relatives)).cumsum()
    assert_allclose(result.regret, bcrp_log_wealth - result.log_wealth, atol=1e-4)
    assert 0 < result.regret.iloc[-1] <= np.sqrt(2 * 2000 * np.log(8)) / (2 * ratio)


@pytest.mark.parametrize("name", ["entropy", "euclidean", "pnorm", "log-barrier", "tsallis"])
@pytest.mark.parametrize("form", ["lazy", "greedy"])
@pytest.mark.parametrize("schedule", ["constant", "sqrt"])
def test_mirror_descent_matches_scipy_solver_on_linear_losses(name, form, schedule):
    regularizer, losses = klplug.Regularizer.named(name), np.random.default_rng(1).normal(size=(6, 3))
    decisions = klplug.MirrorDescent(name, 0.4, form, schedule).play(losses)
    theta = np.zeros(3)
    for t, loss in enumerate(losses):
        rate = 0.4 / np.sqrt(t + 1) if schedule == "sqrt" else 0.4
        theta = (theta if form == "lazy" else regularizer.gradient(decisions[t])) - rate * loss
        expected = oracles.minimize_on_simplex(lambda w, theta=theta: regularizer.value(w + 1e-300) - w @ theta, 3)
        assert_allclose(decisions[t + 1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cwrm", "unknown strategy 'cwrm'; choose from: kl, fed"),
        ("kl:constraint=huber", "choose from: normal, hinge, hinge2"),
        ("kl:phy=2", "'phy'; choose from: constraint"),
        ("kl:phi=0", "phi should be greater than 0"),
        ("kl:covariance=banded", "'full' or 'diagonal'"),
        ("kl:forecast.window=3", "needs a forecast"),
        ("kl:forecast=sma,forecast.window=1", "window should be greater than or equal to 2"),
        ("eg:eta", "key=value"),
        ("eg:eta=1,eta=2", "twice"),
        ("crp:weights=[0.5;0.6]", "sum to 1"),
        ("crp:weights=[0.5;0.5]", "2 weights for 5 assets"),
        ("fed:members=[bcrp]", "hindsight"),
        ("fed:members=[]", "empty"),
    ],
)
def test_invalid_spec_raises_parameter_error(spec, message):
    with pytest.raises(klplug.ParameterError, match=message):
        backtest(spec, generate_market())


@pytest.mark.parametrize("trend", [0.5, 2])
def test_rmr_handles_prices_beyond_float64_range(trend):
    relatives = generate_relatives(1500, 3) * trend
    full_result, prefix_result = (
        backtest("rmr:epsilon=9", make_market_from_relatives(rows)) for rows in (relatives, relatives[:500])
    )
    assert full_result.updates >= 1490
    assert_allclose(full_result.weights[:500], prefix_result.weights)
    assert np.isfinite(
        backtest("rmr", make_market_from_relatives(relatives * [1, 1 / trend, 1 / trend])).final_log_wealth
    )


def test_mirror_descent_reports_first_nonfinite_round():
    with pytest.raises(klplug.NumericalError, match="stopped in round 1: "):
        klplug.MirrorDescent().play([[0, 1], [1e308, -1e308], [0, 1]])
