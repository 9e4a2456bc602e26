import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from klplug import Constraint, KLSimplex, Link, backtest
from klplug.kernels import UNMET, UPDATED
from klplug_builtin.kl import convexity, exact_solver, global_search, newton_solver
from klplug_builtin.kl.layout import SOLVE
from markets import make_market_from_relatives

SOFTPLUS = "log(1 + exp(50*z))/50"
# Each formula has an independent NumPy version for the oracle.
NONCONCAVE_CURVES = {
    "kink": ("Max(0.1*z, z) + 0.02", lambda z: np.maximum(0.1 * z, z) + 0.02),
    "plateau": ("Max(z, 0) + 0.01", lambda z: np.maximum(z, 0) + 0.01),
    "steps": (
        "Piecewise((0.002, z < -0.1), (0.03, z < 0.05), (0.1 + z/10, z < 0.3), (5, True))",
        lambda z: np.select([z < -0.1, z < 0.05, z < 0.3], [0.002, 0.03, 0.1 + z / 10], 5),
    ),
    "sigmoids": (
        "0.33 + 0.004*tanh(300*(z + 0.2)) + 0.025*tanh(80*z) + 0.3*tanh(200*(z - 0.15))",
        lambda z: 0.33 + 0.004 * np.tanh(300 * (z + 0.2)) + 0.025 * np.tanh(80 * z) + 0.3 * np.tanh(200 * (z - 0.15)),
    ),
    "smooth": ("z**3 + 0.0003", lambda z: z**3 + 0.0003),
}
LINKS = {"linear": lambda m: m, "log": np.log}


def make_constraint(formula):
    return Constraint.from_formula("custom", formula)


def run_solver(solver, strategy, m, v, spread):
    recipe = strategy.recipe(2)
    arrays = np.array(recipe.functions), np.array(recipe.parameters, np.float64)
    return SOLVE.get_callable(solver)(*arrays, m, v, spread)


def generate_problems(count, seed):
    """Yield (direction, epsilon, phi, m, v, spread), with steps from far inside to far outside a curve's features."""
    generator = np.random.default_rng(seed)
    for _ in range(count):
        direction, v = int(generator.choice([-1, 1])), 10 ** generator.uniform(-2, -0.3)
        m, phi, spread = generator.uniform(0.8, 1.2), generator.uniform(0.5, 3), v * 10 ** generator.uniform(-3, -0.3)
        yield direction, generator.uniform(-0.5, 0.1), phi, m, v, spread


def find_grid_minimum(compute_value, phi, v, spread):
    """Return the least divergence on a dense grid of displacements, refined around each of its local minima."""

    def compute_divergences(distances):
        with np.errstate(all="ignore"):
            values = compute_value(distances)
            ratios = np.minimum(values**2 / (phi**2 * v), 1)
            return np.where(values > 0, distances**2 / (2 * spread) + (ratios - np.log(ratios) - 1) / 2, np.inf)

    def refine_minimum(distance, width):
        for _ in range(6):
            distances, width = np.linspace(max(distance - width, 0), distance + width, 101), width / 50
            distance = distances[compute_divergences(distances).argmin()]
        return compute_divergences(distance)

    grid, width = np.linspace(0, 3, 10_001, retstep=True)
    padded = np.pad(compute_divergences(grid), 1, constant_values=np.inf)
    is_minimum = (padded[1:-1] < padded[:-2]) & (padded[1:-1] <= padded[2:])
    return min(refine_minimum(distance, width) for distance in grid[is_minimum])


def compute_divergence(tau, gain, v, spread):
    return (tau**2 * spread + 1 / (1 + gain * v) + math.log1p(gain * v) - 1) / 2


def count_newton_misses(constraint, h, link, f, problems):
    """Assert that the exact step is feasible and optimal in each problem; count those where Newton's alone is not."""
    miss_count = 0
    for direction, margin, phi, m, v, spread in problems:
        epsilon = direction * f(1.0) - margin
        strategy = KLSimplex(constraint, link, direction=direction, epsilon=epsilon, phi=phi, solver="exact")

        def compute_value(distance, direction=direction, m=m, epsilon=epsilon):
            return h(direction * f(m + direction * distance) - epsilon)

        expected = find_grid_minimum(compute_value, phi, v, spread)
        tau, gain, _ = run_solver(exact_solver.solve_exact_step, strategy, m, v, spread)
        assert compute_value(direction * tau * spread) >= phi * math.sqrt(v / (1 + gain * v)) * (1 - 1e-9)
        assert compute_divergence(tau, gain, v, spread) == pytest.approx(expected, rel=1e-8, abs=1e-10)
        tau, gain, _ = run_solver(newton_solver.solve_by_newton, strategy, m, v, spread)
        miss_count += compute_divergence(tau, gain, v, spread) > expected + 1e-6
    return miss_count


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", NONCONCAVE_CURVES)
def test_step_is_the_global_minimum(name, link):
    formula, h = NONCONCAVE_CURVES[name]
    assert count_newton_misses(make_constraint(formula), h, link, LINKS[link], generate_problems(150, seed=0)) > 0


def test_step_is_the_global_minimum_for_link_with_convex_kink():
    link = Link.from_formula("kinked", "Max(m, 20*m - 22)")
    problems = [problem for problem in generate_problems(200, seed=1) if problem[0] > 0]
    assert count_newton_misses("normal", lambda z: z, link, lambda m: np.maximum(m, 20 * m - 22), problems) > 0


def compute_staircase(z):
    return np.floor(z * 50) / 500 + 0.061


def compute_zero(z):
    return 0.0


def test_step_is_the_global_minimum_among_many_jumps():
    constraint = Constraint("staircase", compute_staircase, compute_zero, compute_zero)
    # In the first problem, two minima differ by less than DIVERGENCE_TOLERANCE.
    problems = [(-1, -0.039046908, 0.842329756, 0.878228981, 0.160791761, 0.001186094), *generate_problems(40, seed=4)]
    assert count_newton_misses(constraint, compute_staircase, "log", np.log, problems) > 0


def test_step_does_not_cross_a_pole_of_the_link():
    link, problems = Link.from_formula("crra", "-1/m"), generate_problems(100, seed=2)
    count_newton_misses("hinge", lambda z: np.maximum(z, 0), link, lambda m: np.where(m > 0, -1 / m, np.nan), problems)


def test_minimum_can_be_at_the_end_of_the_domain():
    constraint = Constraint.from_formula("bounded", "z", domain=(None, 0.01))
    tau, gain, _ = run_solver(
        exact_solver.solve_exact_step, KLSimplex(constraint, epsilon=-0.9, solver="exact"), 1.0, 0.1, 0.05
    )
    assert (tau * 0.05, gain) == pytest.approx((-0.11, (2 / 0.01) ** 2 - 1 / 0.1))


def compute_checked_identity(m):
    if m < 0.5:
        raise ValueError("m must be at least 0.5")
    return m


def test_search_treats_an_exception_as_the_end_of_the_domain():
    linear = Link.named("linear")
    links = linear, Link("checked", compute_checked_identity, linear.slope, linear.curvature)
    strategies = (KLSimplex(link=link, epsilon=-0.7, solver="exact") for link in links)
    expected, actual = (run_solver(global_search.solve_by_search, strategy, 1.0, 0.1, 0.02) for strategy in strategies)
    assert actual == pytest.approx(expected)
    assert actual[2] == UPDATED


def test_parameter_value_selects_the_path_without_compilation():
    constraint = Constraint.from_formula("leaky", "Max(k*z, z) + 0.02", parameters={"k": 0.1})
    strategies = [KLSimplex(constraint.with_parameters(k=k), solver="exact") for k in (0.1, 1.0)]
    assert list(map(is_fast_path_used, strategies)) == [False, True]
    assert strategies[0].recipe(2).functions == strategies[1].recipe(2).functions


def test_mean_is_unchanged_if_moving_it_has_a_larger_divergence():
    strategy = KLSimplex(make_constraint("Max(z, 0) + 0.01"), epsilon=-0.2, projection="none", solver="exact")
    result = backtest(strategy, make_market_from_relatives([[0.5, 1, 1.5]]))
    assert result.updates == 1
    assert_allclose(result.next_weights, 1 / 3, rtol=1e-15)
    v, spread = 3.5 / 9, 0.5 / 9
    tau, gain, _ = run_solver(exact_solver.solve_exact_step, strategy, 1.0, v, spread)
    assert tau == 0
    assert compute_divergence(tau, gain, v, spread) == pytest.approx(4.33, abs=0.005)


@pytest.mark.parametrize(("constraint", "link"), list(itertools.product(["normal", "hinge", "hinge2"], LINKS)))
def test_search_agrees_with_newton_for_builtin_curves(constraint, link):
    for index, (direction, margin, phi, m, v, spread) in enumerate(generate_problems(60, seed=3)):
        epsilon, spread = direction * LINKS[link](1.0) - margin, spread * 10.0 ** -(index % 8)
        strategy = KLSimplex(constraint, link, direction=direction, epsilon=epsilon, phi=phi, solver="exact")
        expected = run_solver(newton_solver.solve_by_newton, strategy, m, v, spread)
        actual = run_solver(exact_solver.solve_exact_step, strategy, m, v, spread)
        assert actual == (expected if spread < 1e-3 or link == "linear" else pytest.approx(expected, rel=1e-12))
        if expected[2] == UPDATED:
            assert_allclose(run_solver(global_search.solve_by_search, strategy, m, v, spread), expected, rtol=1e-5)


@pytest.mark.parametrize("spread", [1e-12, 1e-18, 1e-24, 1e-40])
def test_search_terminates_for_nearly_equal_relatives(spread):
    for margin, expected_distance in ((-0.5, 0.3), (-0.1, 0.0)):
        strategy = KLSimplex(make_constraint(NONCONCAVE_CURVES["kink"][0]), epsilon=-1 - margin, solver="exact")
        tau, gain, outcome = run_solver(exact_solver.solve_exact_step, strategy, 1.0, 0.1, spread)
        assert (outcome, -tau * spread) == (UPDATED, pytest.approx(expected_distance, abs=1e-9))
        assert 0 < gain < math.inf


def test_infeasible_constraint_is_unmet():
    strategy = KLSimplex(make_constraint("Min(Max(0.1*z, z), 1) - 2"), solver="exact")
    assert run_solver(exact_solver.solve_exact_step, strategy, 1.0, 0.1, 0.01) == (0, 0, UNMET)


def is_fast_path_used(strategy, m=1.0, v=0.03, spread=1e-5):
    result = run_solver(newton_solver.solve_by_newton, strategy, m, v, spread)
    return exact_solver._is_global_minimum(strategy.recipe(2).parameters, m, v, spread, result)


@pytest.mark.parametrize("formula", [SOFTPLUS, "Max(z, 0)**2.5", "exp(20*z) - 1", "Min(z, 0.1*z + 0.01)", "tanh(z)"])
@pytest.mark.parametrize(("link", "direction"), list(itertools.product(LINKS, [-1, 1])))
def test_log_concave_curve_uses_the_fast_path(formula, link, direction):
    strategy = KLSimplex(make_constraint(formula), link, direction=direction, solver="exact")
    for margin in np.linspace(-0.5, 0.005, 30):
        assert is_fast_path_used(strategy.with_parameters(epsilon=direction * LINKS[link](1.0) - margin))


@pytest.mark.parametrize(
    "formula",
    [
        "Max(z, 0) + 1e-15",
        "Max(0.1*(z + 0.3), z + 0.3) + 1e-7",
        "Piecewise((z, z < 0.0123), (1.001*z, True))",
        "Max(z, 1.05*z - 0.001)",
    ],
)
def test_small_feature_disables_the_fast_path(formula):
    assert not is_fast_path_used(KLSimplex(make_constraint(formula), solver="exact"), spread=1e-3)


@pytest.mark.parametrize("epsilon", [-0.3, 0.0, 0.5])
def test_scan_confirms_the_region_of_the_builtin_log_link(epsilon):
    recipe = KLSimplex("hinge2", "log", epsilon=epsilon, solver="exact").recipe(2)
    *parameters, _, expected_end, _ = recipe.parameters
    _, end, max_spread = convexity.scan_convex_region(tuple(recipe.functions), tuple(parameters))
    assert expected_end <= end < 0.7 * expected_end
    assert max_spread >= 0.5
