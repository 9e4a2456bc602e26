"""A backtest's period under a cap and 10 sector limits, compared with QP libraries and with cvxportfolio."""

import json
import subprocess
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path
from typing import NamedTuple

import daqp
import numpy as np
import piqp
from scipy import sparse

import klplug
from harness import CVXPORTFOLIO_PYTHON, Measurement, measure_min_times
from workloads import generate_relatives

GROUP_COUNT, MAX_GROUP_WEIGHT, MAX_TURNOVER = 10, 0.15, 0.2
STRATEGIES = ["pamr", "cwmr"]
SAMPLE_COUNT, CVXPORTFOLIO_PERIOD_COUNT = 20, 30
MAX_DENSE_ASSET_COUNT = 100  # DAQP is dense: at 500 assets it is over 40 times slower than PIQP


class Workload(NamedTuple):
    asset_count: int
    period_count: int
    max_weight: float
    min_speedup: float
    min_speedup_with_turnover: float


WORKLOADS = [Workload(36, 5000, 0.1, 10, 5), Workload(500, 2000, 0.02, 40, 25), Workload(3000, 1000, 0.005, 40, 25)]


def create_market(period_count, asset_count):
    return klplug.Market.from_relatives(generate_relatives(period_count, asset_count))


def create_limits(market, max_weight, max_turnover=None, group_count=GROUP_COUNT):
    """Return limits in which asset i belongs to the group i mod `group_count`."""
    max_group_weight = MAX_GROUP_WEIGHT * GROUP_COUNT / group_count
    groups = [
        klplug.LinearLimit(f"group {index}", list(market.assets[index::group_count]), upper=max_group_weight)
        for index in range(group_count)
    ]
    return klplug.PortfolioLimits(max_weight=max_weight, linear_limits=groups, max_turnover=max_turnover)


class ProjectionProgram:
    """The projection as a QP. With turnover, its variables are the weights bought and sold."""

    def __init__(self, workload, max_turnover):
        asset_count = workload.asset_count
        self.max_weight, self.max_turnover = workload.max_weight, max_turnover
        self.rows = np.vstack([np.ones(asset_count), np.arange(asset_count) % GROUP_COUNT == np.c_[:GROUP_COUNT]])
        self.row_upper = np.array([1, *[MAX_GROUP_WEIGHT] * GROUP_COUNT])
        self.matrix = self.rows
        if max_turnover:
            self.matrix = np.block([[self.rows, -self.rows], [np.ones(2 * asset_count)]])

    def get_vectors(self, point, holdings):
        """Return the linear cost, the variables' bounds and the rows' upper bounds. The first row is an equality."""
        if not self.max_turnover:
            return -point, np.zeros_like(point), np.full_like(point, self.max_weight), self.row_upper
        # No optimum both buys and sells an asset, so the Hessian can be the identity.
        cap_slack = self.max_weight - holdings
        lower = np.concatenate([np.zeros_like(cap_slack), np.maximum(-cap_slack, 0)])
        upper = np.concatenate([np.maximum(cap_slack, 0), holdings])
        row_upper = np.append(self.row_upper - self.rows @ holdings, self.max_turnover)
        return np.concatenate([holdings - point, point - holdings]), lower, upper, row_upper

    def get_weights(self, solution, holdings):
        return holdings + np.subtract(*np.split(solution, 2)) if self.max_turnover else solution


def prepare_daqp(matrix, problems):
    """Return a function that solves every problem, with one setup. A cold start is faster on these problems."""
    inputs = [
        {"f": cost, "bupper": np.r_[upper, row_upper], "blower": np.r_[lower, row_upper[0], row_upper[1:] - 1e30]}
        for cost, lower, upper, row_upper in problems
    ]
    senses, model = np.zeros(sum(matrix.shape), np.intc), daqp.Model()
    senses[matrix.shape[1]] = 5  # an equality
    model.setup(np.eye(matrix.shape[1]), inputs[0]["f"], matrix, inputs[0]["bupper"], inputs[0]["blower"], senses)

    def solve_problem(vectors):
        model.update(**vectors, sense=senses)
        return model.solve()[0]

    return lambda: [solve_problem(vectors) for vectors in inputs]


def prepare_piqp(matrix, problems):
    """Return a function that solves every problem, with one setup."""
    inputs = [
        {"c": cost, "b": row_upper[:1], "h_u": row_upper[1:], "x_l": lower, "x_u": upper}
        for cost, lower, upper, row_upper in problems
    ]
    solver, matrix = piqp.SparseSolver(), sparse.csc_matrix(matrix)
    solver.setup(P=sparse.identity(matrix.shape[1], format="csc"), A=matrix[:1], G=matrix[1:], **inputs[0])

    def solve_problem(vectors):
        solver.update(**vectors)
        solver.solve()
        return solver.result.x.copy()

    return lambda: [solve_problem(vectors) for vectors in inputs]


def sample_projections(market, workload, max_turnover):
    """Return the points, holdings and klplug's solutions of consecutive projections in the middle of a run of PAMR.

    They are the learner's projections, or those of the trade if `max_turnover` is set.
    """
    targets = klplug.backtest("pamr", market, limits=create_limits(market, workload.max_weight)).outputs.weights
    limits = create_limits(market, workload.max_weight, max_turnover)
    weights = klplug.backtest("pamr", market, limits=limits).outputs.weights
    periods = workload.period_count // 2 + np.arange(SAMPLE_COUNT)
    values, relatives = weights[periods] * market.relatives[periods], market.relatives[periods]
    growth, deviations = values.sum(axis=1, keepdims=True), relatives - relatives.mean(axis=1, keepdims=True)
    step_sizes = np.maximum(growth - klplug.PAMR().epsilon, 0) / np.square(deviations).sum(axis=1, keepdims=True)
    points = targets[periods + 1] if max_turnover else weights[periods] - step_sizes * deviations
    return points, values / growth, weights[periods + 1]


def prepare_libraries(market, workload, max_turnover):
    """Return a function for each QP library that solves the sampled projections, after comparing its solutions."""
    points, holdings, expected_weights = sample_projections(market, workload, max_turnover)
    program = ProjectionProgram(workload, max_turnover)
    problems = list(map(program.get_vectors, points, holdings, strict=True))
    preparers = [prepare_piqp, prepare_daqp] if workload.asset_count <= MAX_DENSE_ASSET_COUNT else [prepare_piqp]
    solvers = [prepare(program.matrix, problems) for prepare in preparers]
    for solve_problems in solvers:
        weights = list(map(program.get_weights, solve_problems(), holdings, strict=True))
        np.testing.assert_allclose(weights, expected_weights, atol=1e-4)  # the accuracy of PIQP's default settings
    return solvers


def time_cvxportfolio(market, workload, max_turnover):
    """Return the duration in seconds of one period of cvxportfolio's backtest under the same limits."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(relatives_path := Path(directory, "relatives.npy"), market.relatives[:CVXPORTFOLIO_PERIOD_COUNT])
        limits = json.dumps([workload.max_weight, GROUP_COUNT, MAX_GROUP_WEIGHT, max_turnover])
        command = [CVXPORTFOLIO_PYTHON, Path(__file__).with_name("cvxportfolio_worker.py"), relatives_path, limits]
        return float(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])


def measure_speed(workload, max_turnover):
    market = create_market(workload.period_count, workload.asset_count)
    limits = create_limits(market, workload.max_weight, max_turnover)
    backtests = [partial(klplug.backtest, strategy, market, limits=limits) for strategy in STRATEGIES]
    durations = measure_min_times(
        *backtests, *prepare_libraries(market, workload, max_turnover), clock=time.process_time
    )
    library_time = min(durations[len(backtests) :]) / SAMPLE_COUNT
    period_times = np.divide(durations[: len(backtests)], workload.period_count)
    label = f"{workload.asset_count:,} assets{', turnover' if max_turnover else ''}"
    min_speedup = workload.min_speedup_with_turnover if max_turnover else workload.min_speedup
    for strategy, period_time in zip(STRATEGIES, period_times, strict=True):
        speedup = library_time / period_time
        yield Measurement(f"{label}, `{strategy}`: speed over the fastest QP library", speedup, min_value=min_speedup)
    speedup = time_cvxportfolio(market, workload, max_turnover) / period_times.max()
    yield Measurement(f"{label}, the slower of the two: speed over cvxportfolio", speedup, min_value=1000)


def measure_peak_memory(asset_count):
    market = create_market(20, asset_count)
    limits = create_limits(market, 10 / asset_count, MAX_TURNOVER, group_count=asset_count // 10)
    tracemalloc.start()
    klplug.backtest("pamr", market, limits=limits, keep_weights=False)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes


def run_benchmarks():
    for max_turnover in (None, MAX_TURNOVER):
        for workload in WORKLOADS:
            yield from measure_speed(workload, max_turnover)
    ratio = measure_peak_memory(10_000) / measure_peak_memory(1000)
    yield Measurement("Peak memory: 10,000 assets in 1,000 groups over 1,000 in 100", ratio, max_value=12)
