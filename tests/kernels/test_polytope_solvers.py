import numpy as np
import pytest
from numba import types
from numpy.testing import assert_allclose

from klplug.kernels import (
    MATRIX,
    POLYTOPE,
    VECTOR,
    compile_lazily,
    minimize_on_polytope,
    minimize_separable_on_polytope,
)
from polytopes import (
    compute_optimality_gap,
    compute_violation,
    generate_polytope,
    make_polytope,
    solve_quadratic_program,
)

get_dense_solver = compile_lazily(minimize_on_polytope, types.boolean(POLYTOPE, MATRIX, VECTOR, VECTOR))
get_separable_solver = compile_lazily(minimize_separable_on_polytope, types.boolean(POLYTOPE, VECTOR, VECTOR, VECTOR))


def generate_linear_term(rng, n, scale):
    return scale * (rng.normal(size=n) if rng.random() < 0.5 else rng.integers(-2, 3, n).astype(float))


@pytest.mark.parametrize("scale", [0.01, 1, 1e6])
def test_dense_solver_is_optimal(scale):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        polytope, weights = generate_polytope(rng)
        n = len(weights)
        factor, linear_term = rng.normal(size=(n, n // 2 + 1)), generate_linear_term(rng, n, scale)
        metric = factor @ factor.T + 10.0 ** rng.integers(-4, 1) * np.eye(n)
        assert get_dense_solver()(polytope, metric, linear_term, weights)
        assert compute_violation(polytope, weights) < 1e-11
        assert compute_optimality_gap(polytope, weights, metric @ weights - linear_term) < 1e-11 * max(scale, 1)


def test_both_solvers_match_piqp():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        polytope, point = generate_polytope(rng)
        variances, linear_term = rng.uniform(0.2, 5, len(point)), rng.normal(size=len(point))
        expected, weights = solve_quadratic_program(polytope, np.diag(1 / variances), linear_term), 0 * point
        assert get_dense_solver()(polytope, np.diag(1 / variances), linear_term, point)
        assert get_separable_solver()(polytope, variances, linear_term, weights)
        assert_allclose([point, weights], [expected, expected], rtol=0, atol=1e-7)


@pytest.mark.parametrize("scale", [0.01, 1, 1e6])
def test_separable_solver_matches_dense_solver(scale):
    for seed in range(300):
        rng = np.random.default_rng(seed)
        polytope, expected = generate_polytope(rng)
        n = len(expected)
        variances = 10 ** rng.uniform(-6, 0, n) if seed % 2 else np.ones(n)
        linear_term, weights = generate_linear_term(rng, n, scale), np.zeros(n)
        assert get_dense_solver()(polytope, np.diag(1 / variances), linear_term, expected)
        assert get_separable_solver()(polytope, variances, linear_term, weights)
        assert compute_violation(polytope, weights) < 1e-10
        assert_allclose(weights, expected, rtol=0, atol=1e-10 + 1e-14 * scale)


@pytest.mark.parametrize(("max_weight", "is_feasible"), [(1 / 3, True), (0.3333333333, True), (0.333, False)])
def test_separable_solver_accepts_only_sets_that_are_nonempty_within_tolerance(max_weight, is_feasible):
    polytope, weights = make_polytope([0] * 3, [max_weight] * 3), np.zeros(3)
    assert get_separable_solver()(polytope, np.ones(3), np.array([5.0, 0, -5]), weights) == is_feasible
    if is_feasible:
        assert_allclose(weights, 1 / 3, atol=2e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_solvers_reject_linear_term_that_is_not_finite(value):
    polytope = make_polytope([0, 0], [1, 1])
    assert not get_dense_solver()(polytope, np.eye(2), np.array([value, 0]), np.full(2, 0.5))
    assert not get_separable_solver()(polytope, np.ones(2), np.array([value, 0]), np.zeros(2))
