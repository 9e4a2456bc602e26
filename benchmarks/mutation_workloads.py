"""Backtests and solver calls, unknown to `klplug verify`, that determine whether a mutant changes a result."""

from functools import partial
from itertools import product

import numpy as np

import klplug
from klplug_derivations.checks import kernel_probes

TOLERANCE = 1e-8  # ten times that of `klplug verify`, so that a change in rounding is not a change in a result


def compute_softplus(z, parameters):
    return np.logaddexp(0.0, parameters[0] * z) / parameters[0] + parameters[1]


def compute_sigmoid(z, parameters):
    return np.exp(-np.logaddexp(0.0, -parameters[0] * z))


def compute_sigmoid_slope(z, parameters):
    return parameters[0] * compute_sigmoid(z, parameters) * compute_sigmoid(-z, parameters)


def make_polyline(name, knots, values):
    slopes = np.concatenate([[0.0], np.diff(values) / np.diff(knots), [0.0]])
    return klplug.Constraint(
        name, lambda z: np.interp(z, knots, values), lambda z: slopes[np.searchsorted(knots, z)], lambda z: 0.0
    )


SOFTPLUS = klplug.Constraint(
    "softplus", compute_softplus, compute_sigmoid, compute_sigmoid_slope, parameters={"k": 30, "floor": 0.005}
)
CONSTRAINTS = [
    "normal",
    "hinge",
    "hinge2",
    SOFTPLUS,
    make_polyline("leaky", np.array([-20.0, 0.0, 20.0]), np.array([-1.98, 0.02, 20.02])),
    make_polyline("stairs", np.array([-0.1, -0.05, 0.1, 0.15, 20.0]), np.array([0.003, 0.05, 0.06, 0.4, 2.0])),
    klplug.Constraint("step", lambda z: 0.5 if z > 0.2 else 0.03, lambda z: 0.0, lambda z: 0.0),
]


def run_backtest(strategy, market):
    try:
        result = klplug.backtest(strategy, market, max_gap=1)
    except klplug.NumericalError as error:
        return np.frombuffer(str(error).encode(), np.uint8)
    counts = result.updates, result.closed_gates, result.floored_steps, result.unmet_constraints
    return np.concatenate([np.ravel(result.weights), counts])


def run_solver_calls(constraint, link, solver, direction):
    """Return τ·√C, ln(1 + q·v) and the outcome for seeded moments."""
    rng, rows = np.random.default_rng(direction + 1), []
    strategy = klplug.KLSimplex(constraint, link, direction, direction * (link == "linear"), solver=solver)
    for _ in range(8):
        m, v = np.exp(0.25 * rng.normal()), 10 ** rng.uniform(-3, 0)
        spread = v * 10 ** rng.uniform(-4, 0)
        tau, gain, outcome = kernel_probes.run_solver(strategy, m, v, spread)
        rows.append((tau * np.sqrt(spread), np.log1p(gain * v), outcome))
    return np.array(rows)


def generate_market(period_count, asset_count):
    """Return a market with a flat period, a delisting and a late listing."""
    relatives = np.exp(0.04 * np.random.default_rng(asset_count).normal(size=(period_count, asset_count)))
    relatives[4] = 1
    prices = np.cumprod(relatives, axis=0)
    prices[:2, 0] = prices[-4:, 1] = np.nan
    return klplug.Market.from_prices(prices)


def list_workloads():
    small, large = generate_market(24, 6), generate_market(22, 50)
    options = product(("full", "diagonal"), ("euclidean", "bregman", "none"), ("trace", "correlation", "none"))
    strategies = [
        *(
            klplug.KLSimplex(epsilon=-0.97, shrinkage=0.1, covariance=c, projection=p, transform=t)
            for c, p, t in options
        ),
        *(
            klplug.KLSimplex(h, f, solver=s)
            for h, f, s in product(CONSTRAINTS[:4], ("linear", "log"), ("lemma", "exact"))
        ),
        *map(
            klplug.strategy,
            (
                "kl:forecast=ema",
                "kl:constraint=hinge2,epsilon=-1.02",
                "kl:covariance=diagonal,transform=none",
                "kl:transform=none,shrinkage=0",
                "cwmr",
                "cwmr:variant=var,epsilon=1.1",
            ),
        ),
        klplug.KLSimplex(direction={period: (1, -1, -1, 0, 1)[period % 5] for period in range(22)}),
    ]
    portfolios = np.random.default_rng(0).dirichlet(np.ones(7), 4)
    solver_options = product(CONSTRAINTS, ("linear", "log"), ("lemma", "exact"), (-1, 1))
    return [
        *(partial(run_backtest, strategy, small) for strategy in strategies),
        *(
            partial(run_backtest, spec, large)
            for spec in ("kl", "kl:forecast=ema,transform=none", "kl:constraint=hinge")
        ),
        *(partial(klplug.fuse, portfolios, name, [1, 3, 0.2, 7]) for name in ("fed", "mean", "wealth")),
        *(partial(run_solver_calls, *arguments) for arguments in solver_options),
    ]


def are_results_equal(actual, expected):
    return actual.shape == expected.shape and np.allclose(actual, expected, TOLERANCE, TOLERANCE, equal_nan=True)
