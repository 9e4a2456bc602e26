"""Seeded polytopes with ties and degenerate limits, and independent solvers over them."""

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import csr_array

from klplug.kernels import Polytope


def make_polytope(lower, upper, rows=(), row_lower=(), row_upper=(), max_gross_exposure=np.inf, cash_index=-1):
    matrix = csr_array(np.reshape(rows, (-1, len(lower))).astype(float))
    return Polytope(
        np.array(lower, float),
        np.array(upper, float),
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int64),
        matrix.data,
        np.array(row_lower, float),
        np.array(row_upper, float),
        float(max_gross_exposure),
        np.array([cash_index]),
    )


def get_rows(polytope):
    shape = len(polytope.row_lower), len(polytope.lower)
    return csr_array((polytope.row_values, polytope.row_columns, polytope.row_starts), shape).toarray()


def get_norm_factors(polytope):
    return (np.arange(len(polytope.lower)) != polytope.cash_index[0]).astype(float)


def generate_polytope(rng, *, allows_shorts=True, max_asset_count=25):
    """Return a polytope and a point in it. Many limits bind at that point, coincide or are linearly dependent."""
    n = rng.integers(1, max_asset_count)
    point = rng.multinomial(20, np.full(n, 1 / n)) / 20
    has_shorts = allows_shorts and rng.random() < 0.5
    if has_shorts:
        point = 1.5 * point - rng.multinomial(10, np.full(n, 1 / n)) / 20

    def draw_slack(count):
        return rng.choice([0, 0.05, 0.05, 0.1, 0.3], count)

    lower, upper = point - draw_slack(n), point + draw_slack(n)
    if rng.random() < 0.5:
        lower, upper = np.full(n, min(point.min(), 0.0)), np.full(n, rng.choice([point.max(), np.inf]))
    if not has_shorts:
        lower = np.maximum(lower, 0)
    group_count = rng.integers(0, 6)
    rows = [np.arange(n) % group_count == group for group in range(group_count)]
    rows += [rng.random(n) < 0.4 for _ in range(rng.integers(0, 3))]
    rows += [rng.normal(size=n) * 10.0 ** rng.integers(-1, 2) for _ in range(rng.integers(0, 3))]
    rows = np.reshape(rows + rows[: rng.integers(0, 2)], (-1, n)).astype(float)
    row_lower = np.where(rng.random(len(rows)) < 0.3, -np.inf, rows @ point - draw_slack(len(rows)))
    cash_index = n - 1 if rng.random() < 0.3 else -1
    gross_exposure = np.abs(point[: n - (cash_index >= 0)]).sum() + rng.choice([0, 0.1, 0.4, np.inf, np.inf])
    if has_shorts and cash_index >= 0 and gross_exposure < np.inf:
        lower[cash_index] = -np.inf
    row_upper = rows @ point + draw_slack(len(rows))
    return make_polytope(lower, upper, rows, row_lower, row_upper, gross_exposure, cash_index), point


def get_inequalities(polytope, n):
    """Return (A, lower, upper) over the weights and n bounds on their magnitudes. The first 2n rows are identity."""
    rows = get_rows(polytope)[:, :n]
    identity, zeros, infinities = np.eye(n), np.zeros(n), np.full(n, np.inf)
    blocks = [
        (np.eye(2 * n), np.r_[polytope.lower[:n], zeros], np.r_[polytope.upper[:n], infinities]),
        (np.r_[np.ones(n), zeros], [1], [1]),
        (np.c_[rows, 0 * rows], polytope.row_lower, polytope.row_upper),
        (np.c_[identity, identity], zeros, infinities),
        (np.c_[-identity, identity], zeros, infinities),
        (np.r_[zeros, get_norm_factors(polytope)[:n]], [-np.inf], [polytope.max_gross_exposure]),
    ]
    matrices, lower, upper = zip(*blocks, strict=True)
    return np.vstack(matrices), np.concatenate(lower), np.concatenate(upper)


def compute_violation(polytope, weights):
    matrix, lower, upper = get_inequalities(polytope, len(weights))
    values = matrix @ np.r_[weights, np.abs(weights)]
    return np.maximum(lower - values, values - upper).max()


def compute_optimality_gap(polytope, weights, gradient):
    """Return max gradient·(weights − v) over the polytope, by HiGHS. It bounds a convex function's suboptimality."""
    n = len(weights)
    matrix, lower, upper = get_inequalities(polytope, n)
    inequalities, bounds = np.r_[matrix, -matrix], np.r_[upper, -lower]
    is_finite, scale = np.isfinite(bounds), max(np.abs(gradient).max(), 1e-300)
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    cost = np.r_[gradient / scale, np.zeros(n)]
    solution = linprog(cost, inequalities[is_finite], bounds[is_finite], bounds=(None, None), options=options)
    return gradient @ (weights - solution.x[:n])


def solve_quadratic_program(polytope, metric, linear_term):
    import piqp

    n = len(linear_term)
    matrix, lower, upper = get_inequalities(polytope, n)
    is_equality = lower == upper
    is_inequality = ~is_equality & (np.isfinite(lower) | np.isfinite(upper))
    solver, hessian = piqp.DenseSolver(), np.zeros((2 * n, 2 * n), order="F")
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-12
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-14
    hessian[:n, :n] = metric
    equalities = np.asfortranarray(matrix[is_equality]), lower[is_equality]
    inequalities = np.asfortranarray(matrix[is_inequality]), lower[is_inequality], upper[is_inequality]
    solver.setup(hessian, np.r_[-linear_term, np.zeros(n)], *equalities, *inequalities)
    solver.solve()
    return solver.result.x[:n].copy()
