"""The Euclidean projection onto limits, against PIQP, HiGHS and worked examples."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from klplug.kernels.limits import ABSENT, FROZEN, TRADABLE
from klplug.projection.workspace import load_polytope
from polytope_oracles import (
    CompiledLimits,
    find_min_turnover,
    fix_weights,
    generate_point,
    generate_polytope,
    generate_portfolio,
    measure_breaches,
    solve_lp,
    solve_qp,
)
from polytopes import get_norm_factors, get_rows, make_polytope

INFINITY = math.inf


def iter_cases(case_count, first_seed):
    for seed in range(first_seed, first_seed + case_count):
        generator = np.random.default_rng(seed)
        yield generator, *generate_polytope(generator, generator.choice([1, 2, 3, 5, 8, 15]))


def assert_is_projection(polytope, weights, point, holdings, max_turnover):
    """Assert that `weights` is feasible, and that no feasible point is further along the direction to `point`."""
    tolerance = 1e-11 * max(np.abs(weights).max(), 1)
    assert abs(weights.sum() - 1) <= tolerance
    assert measure_breaches(polytope, weights).max() <= tolerance
    assert get_norm_factors(polytope) @ np.abs(weights - holdings) <= max_turnover + 10 * tolerance
    gradient = (weights - point) / max(np.abs(weights - point).max(), 1e-3)
    assert gradient @ weights <= solve_lp(polytope, holdings, max_turnover, gradient) + 1e-8


def test_projection_matches_qp_solver():
    for generator, polytope, center in iter_cases(150, 0):
        limits, max_turnover = CompiledLimits(polytope), generator.choice([0.05, 0.5])
        point = generate_point(generator, center, generator.choice([0.01, 0.1, 1]))
        # An interior-point method converges to a degenerate solution only as the square root of its tolerance.
        assert_allclose(limits.project(point), solve_qp(polytope, point, center, INFINITY), atol=2e-6)
        weights, is_within_limits = limits.project_trade(point, center, max_turnover)
        assert_allclose(weights, solve_qp(polytope, point, center, max_turnover), atol=2e-6)
        assert is_within_limits


@pytest.mark.parametrize("scale", [0.1, 30, 1e6])
def test_projection_is_optimal(scale):
    for generator, polytope, center in iter_cases(60, 1000):
        point = generate_point(generator, center, scale)
        assert_is_projection(polytope, CompiledLimits(polytope).project(point), point, center, INFINITY)


@pytest.mark.parametrize("scale", [0.1, 1e6])
def test_turnover_rises_to_least_value_that_reaches_limits(scale):
    for generator, polytope, center in iter_cases(60, 2000):
        holdings = generate_portfolio(generator, len(center), *generator.random(2) < 0.5)
        point, max_turnover = generate_point(generator, center, scale), generator.choice([0, 0.1, 0.5])
        weights, is_within_limits = CompiledLimits(polytope).project_trade(point, holdings, max_turnover)
        min_turnover = find_min_turnover(polytope, holdings)
        assert_is_projection(polytope, weights, point, holdings, max(max_turnover, min_turnover))
        assert is_within_limits == (min_turnover <= max_turnover + 1e-9)


def test_projection_with_many_overlapping_rows_is_optimal():
    for seed in range(6):
        generator = np.random.default_rng(seed)
        polytope, center = generate_polytope(generator, 100, max_row_count=60)
        point = generate_point(generator, center, 1)
        assert_is_projection(
            polytope, CompiledLimits(polytope).project_trade(point, center, 0.5)[0], point, center, 0.5
        )


def test_result_does_not_depend_on_warm_start():
    for generator, polytope, center in iter_cases(100, 3000):
        limits = CompiledLimits(polytope)
        for scale in generator.permutation([1e-3, 1, 1e6]):
            point, holdings = generate_point(generator, center, scale), generator.dirichlet(np.ones(len(center)))
            tolerance = 1e-11 + 1e-13 * scale
            assert_allclose(limits.project(point), CompiledLimits(polytope).project(point), rtol=0, atol=tolerance)
            expected_weights, _ = CompiledLimits(polytope).project_trade(point, holdings, 0.1)
            assert_allclose(limits.project_trade(point, holdings, 0.1)[0], expected_weights, rtol=0, atol=tolerance)


def test_feasible_point_is_unchanged():
    for generator, polytope, center in iter_cases(100, 4000):
        limits = CompiledLimits(polytope)
        weights = limits.project(generate_point(generator, center, 1))
        assert limits.contains(weights)
        assert_array_equal(limits.project(weights), weights)
        assert_array_equal(limits.project_trade(weights, weights, 0.0)[0], weights)


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (1, 0), (1, 1e6), (1e6, 0), (1e200, 0)])
def test_slack_limits_give_simplex_projection(scale, offset):
    generator = np.random.default_rng(0)
    limits = CompiledLimits(make_polytope([0] * 50, [2] * 50, generator.random((4, 50)) < 0.3, [-1] * 4, [2] * 4, 3.0))
    for point in offset + scale * generator.normal(size=(20, 50)):
        shifted_point = point - point.max()
        threshold = np.max((np.cumsum(np.sort(shifted_point)[::-1]) - 1) / np.arange(1, 51))
        assert_allclose(limits.project(point), np.maximum(shifted_point - threshold, 0), rtol=0, atol=1e-13)


def test_selection_is_empty_exactly_when_lp_is_infeasible():
    outcomes = []
    for generator, polytope, center in iter_cases(150, 5000):
        limits, original_polytope = CompiledLimits(polytope), deepcopy(polytope)
        statuses = np.where(generator.random(len(center)) < 0.8, TRADABLE, ABSENT)
        columns, point = np.flatnonzero(statuses == TRADABLE), generate_point(generator, center, 1)
        restricted_polytope = fix_weights(polytope, 0 * center, statuses)
        outcomes.append(find_min_turnover(restricted_polytope, center) is not None)
        assert limits.select_assets(columns) == limits.select_assets(columns) == outcomes[-1]
        weights = limits.project(point[columns])
        if outcomes[-1]:
            assert_allclose(weights, CompiledLimits(restricted_polytope).project(point)[columns], atol=1e-11)
        else:
            assert weights is None
        assert limits.select_assets(range(len(center)))
        assert_allclose(limits.project(point), CompiledLimits(polytope).project(point), atol=1e-11)
        np.testing.assert_equal(polytope, original_polytope)
    assert 30 < sum(outcomes) < 120


def test_polytope_is_restricted_to_selected_assets():
    rows = [[1, 2, 0, 3], [0, 4, 0, 0]]
    limits = CompiledLimits(make_polytope([0, -1, -2, -3], [1, 2, 3, 4], rows, [0, 0], [5, 6], cash_index=2))
    get_polytope = numba.njit(lambda address: load_polytope(address))
    assert limits.select_assets([0, 2, 3])
    polytope = get_polytope(limits.record.value.polytope)
    assert_array_equal([polytope.lower[:3], polytope.upper[:3]], [[0, -2, -3], [1, 3, 4]])
    assert_array_equal(get_rows(polytope)[:, :3], [[1, 0, 3], [0, 0, 0]])
    assert polytope.cash_index[0] == 1
    assert limits.select_assets([0, 1])
    assert polytope.cash_index[0] == -1


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-10, 1e-3])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_barely_empty_set_is_detected(gap, scale):
    rows = [[1, 1, 0], [0, 1, 1], [1, 0, 1]]
    for polytope in (
        make_polytope([0] * 3, [1 / 3 - gap] * 3),
        make_polytope([0] * 3, [1] * 3, rows, [0] * 3, [2 / 3 - gap] * 3),
        make_polytope([1 / 3] * 3, [1] * 3, rows[:1], [0], [2 / 3 - gap]),
    ):
        weights = CompiledLimits(polytope).project(scale * np.array([0.3, -1, 2]))
        assert weights is None if gap > 1e-11 else weights == pytest.approx([1 / 3] * 3, abs=1e-13)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_point_fails_and_leaves_limits_usable(value):
    limits = CompiledLimits(make_polytope([0] * 3, [0.5] * 3))
    assert limits.project([value, 0, 0]) is None
    assert not limits.project_trade([value, 0, 0], [0.5, 0.5, 0])[1]
    assert not limits.contains([value, 0.5, 0.5])
    assert_allclose(limits.project([1, 0, 0]), [0.5, 0.25, 0.25])


def test_limits_take_precedence_over_turnover():
    weights, is_within_limits = CompiledLimits(make_polytope([0, 0], [0.5, 0.5])).project_trade([1, 0], [0.7, 0.3], 0.1)
    assert_allclose(weights, [0.5, 0.5])
    assert not is_within_limits


def test_turnover_and_gross_exposure_exclude_cash():
    limits = CompiledLimits(make_polytope([-1, -1, 0], [1, 1, INFINITY], max_gross_exposure=0.5, cash_index=2))
    assert_allclose(limits.project([1, -1, 1]), [0.25, -0.25, 1])
    assert_allclose(limits.project_trade([0.5, 0, 0.5], [0, 0, 1], 0.1)[0], [0.1, 0, 0.9], atol=1e-15)


def test_frozen_weight_is_exempt_from_its_bounds_but_reported():
    limits, statuses = CompiledLimits(make_polytope([0.1] * 4, [0.4] * 4)), [FROZEN, TRADABLE, TRADABLE, ABSENT]
    for target in ([0.5, 0.5, 0, 0], [0.5, 0.4, 0.1, 0]):
        weights, is_within_limits = limits.project_trade(target, [0.5, 0.25, 0.25, 0], statuses=statuses)
        assert_allclose(weights, [0.5, 0.4, 0.1, 0])
        assert not is_within_limits
    assert limits.contains([0.4, 0.4, 0.2, 0], statuses)
    assert not limits.contains([0.4, 0.4, 0.2, 0])


def test_only_unreachable_limit_is_relaxed():
    rows = [[1, 1, 0, 0, 0], [0, 0, 1, 1, 0]]
    limits = CompiledLimits(make_polytope([0] * 5, [1] * 5, rows, [0, 0], [0.3, 0.3]))
    holdings, statuses = [0.35, 0.1, 0.2, 0.2, 0.15], [FROZEN] + [TRADABLE] * 4
    weights, is_within_limits = limits.project_trade([0.35, 0.25, 0.4, 0, 0], holdings, statuses=statuses)
    assert_allclose(weights, [0.35, 0, 0.3, 0, 0.35], atol=1e-12)
    assert not is_within_limits


@pytest.mark.parametrize(
    ("holdings", "expected_weights"), [([0.1, 0.6, 0.3], [0.1, 0.5, 0.4]), ([0, 0, 0], [0, 0.5, 0.5])]
)
def test_caps_are_relaxed_if_tradable_assets_cannot_hold_the_rest(holdings, expected_weights):
    limits = CompiledLimits(make_polytope([0] * 3, [0.4] * 3))
    weights, is_within_limits = limits.project_trade(
        [holdings[0], 1, 0], holdings, statuses=[FROZEN, TRADABLE, TRADABLE]
    )
    assert_allclose(weights, expected_weights, atol=1e-12)
    assert not is_within_limits


def test_relaxation_is_necessary_and_worsens_no_limit():
    relaxed_count = 0
    for generator, polytope, center in iter_cases(150, 6000):
        holdings = generate_portfolio(generator, len(center), *generator.random(2) < 0.5)
        statuses = np.where(generator.random(len(center)) < 0.7, TRADABLE, FROZEN)
        point = np.where(statuses == TRADABLE, generate_point(generator, center, 0.3), holdings)
        weights, is_within_limits = CompiledLimits(polytope).project_trade(point, holdings, statuses=statuses)
        assert weights.sum() == pytest.approx(1, abs=1e-11)
        assert_array_equal(weights[statuses == FROZEN], holdings[statuses == FROZEN])
        assert is_within_limits == (measure_breaches(polytope, weights).max() <= 1e-9)
        fixed_polytope = fix_weights(polytope, holdings, statuses)
        if find_min_turnover(fixed_polytope, holdings) is not None:
            assert_is_projection(fixed_polytope, weights, point, holdings, INFINITY)
            continue
        relaxed_count += 1
        assert (measure_breaches(polytope, weights) <= measure_breaches(polytope, holdings) + 1e-9).all()
    assert relaxed_count > 30


def test_copies_are_independent_across_threads():
    generator = np.random.default_rng(1)
    polytope, center = generate_polytope(generator, 200)
    points = generator.normal(center, 0.01, (200, 200))

    def project_points(_):
        return list(map(CompiledLimits(polytope).project, points))

    with ThreadPoolExecutor(3) as executor:
        for weights in executor.map(project_points, range(3)):
            assert_array_equal(weights, project_points(None))


def test_memory_is_linear_with_hundreds_of_groups():
    asset_count, group_count = 2000, 500
    rows = [*(np.arange(asset_count) % count == index for count in (group_count, 5) for index in range(count))]
    row_upper = [2 / group_count] * group_count + [0.22] * 5
    polytope = make_polytope([0] * asset_count, [0.002] * asset_count, rows, [0] * len(rows), row_upper)
    CompiledLimits(make_polytope([0], [1]))  # compiles the kernels
    tracemalloc.start()
    limits = CompiledLimits(polytope)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 200 * (asset_count + len(polytope.row_values))
    weights = limits.project(np.random.default_rng(0).normal(size=asset_count) + np.arange(asset_count) % 5)
    assert (get_rows(polytope) @ weights)[-5:] == pytest.approx([0.12, 0.22, 0.22, 0.22, 0.22])
