"""Seeded polytopes, a Python wrapper of the kernels, and independent solvers to compare them with."""

import math

import numpy as np
import piqp
from scipy import sparse
from scipy.optimize import linprog

from klplug.kernels import limits as conventions
from klplug.kernels.limits import TRADABLE
from klplug.projection import polytope as kernels
from polytopes import get_norm_factors, get_rows, make_polytope


class CompiledLimits:
    def __init__(self, polytope):
        self.record = kernels.create_polytope_limits(polytope)
        self.data = self.record.value.data

    def select_assets(self, columns):
        return conventions.SELECT_ASSETS.get_callable(kernels.select_assets)(self.data, np.array(columns, np.int64))

    def project(self, point):
        """Return the projection, or None if it failed."""
        weights = np.array(point, float)
        return weights if conventions.PROJECT.get_callable(kernels.project_point)(self.data, weights) else None

    def project_trade(self, target, holdings, max_turnover=math.inf, statuses=None):
        weights, statuses = np.array(target, float), _get_statuses(target, statuses)
        project_trade = conventions.PROJECT_TRADE.get_callable(kernels.project_trade)
        return weights, project_trade(self.data, weights, np.array(holdings, float), statuses, max_turnover)

    def contains(self, weights, statuses=None):
        contains = conventions.CONTAINS.get_callable(kernels.contains_weights)
        return contains(self.data, np.array(weights, float), _get_statuses(weights, statuses))


def _get_statuses(weights, statuses):
    return np.full(len(weights), TRADABLE) if statuses is None else np.array(statuses)


def generate_portfolio(generator, asset_count, has_shorts, is_discrete):
    """Return weights that sum to 1. Discrete ones are multiples of 1/20, which causes ties."""
    weights = generator.dirichlet(np.ones(asset_count))
    if is_discrete:
        weights = generator.multinomial(20, weights) / 20
    return 1.5 * weights - 0.5 * generator.permutation(weights) if has_shorts else weights


def generate_polytope(generator, asset_count, max_row_count=8):
    """Return a polytope and a point in it. Many of its limits are tight at that point, so it is often degenerate."""
    has_shorts, is_discrete = generator.random(2) < 0.5
    center = generate_portfolio(generator, asset_count, has_shorts, is_discrete)
    tight_probability = generator.choice([0, 0.2, 0.6])

    def draw_slack(size, scale):
        slack = generator.integers(1, 4, size) / 20 if is_discrete else generator.exponential(scale, size)
        return np.where(generator.random(size) < tight_probability, 0, slack)

    def draw_upper_slack(size, scale):
        return np.where(generator.random(size) < 0.3, math.inf, draw_slack(size, scale))

    lower = center - draw_slack(asset_count, 2 / asset_count)
    lower = lower if has_shorts else np.maximum(lower, 0) * generator.integers(2)
    upper = center + draw_upper_slack(asset_count, 2 / asset_count)
    cash_index = generator.integers(asset_count) if generator.random() < 0.3 else -1
    if cash_index >= 0 and generator.random() < 0.5:
        lower[cash_index], upper[cash_index] = -math.inf, math.inf

    labels, rows = generator.integers(max_row_count, size=asset_count), []
    kinds = generator.choice(6, generator.integers(1, 4))
    for label in range(generator.integers(max_row_count + 1)):
        candidates = [
            labels == label,  # disjoint
            labels == label,
            labels <= label,  # nested
            generator.random(asset_count) < 0.4,  # overlapping
            generator.normal(generator.integers(2), 1, asset_count).round(0 if is_discrete else 6),  # a factor
            generator.choice([-1, 0.5]) * rows[-1] + generator.integers(2)
            if rows
            else np.ones(asset_count),  # redundant
        ]
        rows.append(candidates[generator.choice(kinds)].astype(float))
    values = np.reshape(rows, (len(rows), asset_count)) @ center
    row_lower, row_upper = values - draw_upper_slack(len(rows), 0.05), values + draw_upper_slack(len(rows), 0.05)
    gross_exposure = np.abs(center) @ (np.arange(asset_count) != cash_index) + draw_upper_slack(1, 0.1)[0]
    return make_polytope(lower, upper, rows, row_lower, row_upper, gross_exposure, cash_index), center


def generate_point(generator, center, scale):
    noise = generator.normal(size=len(center))
    return center * generator.integers(2) + scale * (noise.round() if generator.random() < 0.3 else noise)


def measure_breaches(polytope, weights):
    """Return the excess over each asset's bounds, each row's bounds and the bound on gross exposure."""
    values = np.concatenate([weights, get_rows(polytope) @ weights, [get_norm_factors(polytope) @ np.abs(weights)]])
    lower = np.concatenate([polytope.lower, polytope.row_lower, [0]])
    upper = np.concatenate([polytope.upper, polytope.row_upper, [polytope.max_gross_exposure]])
    return np.maximum(np.maximum(lower - values, values - upper), 0)


def fix_weights(polytope, weights, statuses):
    is_fixed = statuses != TRADABLE
    return polytope._replace(
        lower=np.where(is_fixed, weights, polytope.lower), upper=np.where(is_fixed, weights, polytope.upper)
    )


def _lift_constraints(polytope, holdings, max_turnover):
    """Return `matrix`, `lower` and `upper` over the weights, their absolute values and their absolute changes."""
    identity, factors = np.eye(len(holdings)), get_norm_factors(polytope)[None]
    infinite = np.full(len(holdings), math.inf)
    blocks = [
        ([np.ones_like(factors), None, None], [1], [1]),
        ([identity, None, None], polytope.lower, polytope.upper),
        ([get_rows(polytope), None, None], polytope.row_lower, polytope.row_upper),
        *(([sign * identity, identity, None], 0 * holdings, infinite) for sign in (1, -1)),
        *(([sign * identity, None, identity], sign * holdings, infinite) for sign in (1, -1)),
        ([None, factors, None], [0], [polytope.max_gross_exposure]),
        ([None, None, factors], [0], [max_turnover]),
    ]
    matrices, lower, upper = zip(*blocks, strict=True)
    matrices = [[None if matrix is None else sparse.coo_array(matrix) for matrix in row] for row in matrices]
    return sparse.block_array(matrices).toarray(), np.concatenate(lower), np.concatenate(upper)


def solve_lp(polytope, holdings, max_turnover, weight_costs, turnover_cost=0):
    """Return the minimum cost according to HiGHS, or None if the set is empty."""
    matrix, lower, upper = _lift_constraints(polytope, holdings, max_turnover)
    matrix, bounds = np.vstack([matrix, -matrix]), np.concatenate([upper, -lower])
    costs = np.concatenate([weight_costs, 0 * holdings, turnover_cost * get_norm_factors(polytope)])
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(costs, matrix[bounds < math.inf], bounds[bounds < math.inf], bounds=(None, None), options=options)
    return result.fun


def find_min_turnover(polytope, holdings):
    return solve_lp(polytope, holdings, math.inf, 0 * holdings, turnover_cost=1)


def solve_qp(polytope, point, holdings, max_turnover):
    """Return the projection according to PIQP."""
    matrix, lower, upper = _lift_constraints(polytope, holdings, max_turnover)
    is_equality, is_bounded = lower == upper, (lower > -math.inf) | (upper < math.inf)
    is_inequality, solver = is_bounded & ~is_equality, piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-12
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-13
    solver.setup(
        P=np.asfortranarray(np.diag(np.repeat([1.0, 0, 0], len(point)))),
        c=np.concatenate([-point, 0 * point, 0 * point]),
        A=np.asfortranarray(matrix[is_equality]),
        b=upper[is_equality],
        G=np.asfortranarray(matrix[is_inequality]),
        h_l=lower[is_inequality],
        h_u=upper[is_inequality],
    )
    solver.solve()
    return solver.result.x[: len(point)].copy()
