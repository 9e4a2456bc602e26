"""Python entry points to the compiled kernels, for accuracy checks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types

from klplug.compiler.conventions import Convention
from klplug.engine.config import TradingConfig
from klplug.engine.engine import Engine, MarketSlice, pack_tables
from klplug.market.market import Market
from klplug.strategies.base import Strategy
from klplug.utils.typing import FloatArray, IntArray
from klplug_builtin.kl import coefficients, layout
from klplug_builtin.kl.full_covariance import PENDING_DOWNDATE, PENDING_SCALES
from klplug_builtin.kl.layout import SOLVE, SOLVER, SolverResult
from klplug_builtin.kl.strategies import KLSimplex
from klplug_builtin.kl.update_steps import VARIANCES
from klplug_derivations.checks.reference import StepProblem

type Belief = tuple[FloatArray, FloatArray]
"""A mean and a covariance."""

_SOLVER_CALLER = Convention(SOLVE.signature)
_TERNARY_SCALAR = Convention(types.float64(types.float64, types.float64, types.float64))


def make_strategy(problem: StepProblem, **options: Any) -> KLSimplex:
    """Return the strategy for `problem`; `options` are further `KLSimplex` parameters."""
    return KLSimplex(problem.constraint.curve, problem.link.curve, *problem[2:], **options)  # type: ignore[arg-type]


def _call_solver(functions: IntArray, parameters: FloatArray, m: float, v: float, spread: float) -> SolverResult:
    # Accessed through `layout`, so that the mutation tests can replace the intrinsic.
    return layout.call_solver(functions[SOLVER], (functions, parameters, m, v, spread))  # type: ignore[no-any-return]


def run_solver(strategy: Strategy, m: float, v: float, spread: float) -> SolverResult:
    """Call the solver at the address that `strategy` passes to the engine."""
    recipe = strategy.recipe(2)
    arguments = np.array(recipe.functions, np.int64), np.array(recipe.parameters, np.float64), m, v, spread
    return _SOLVER_CALLER.get_callable(_call_solver)(*arguments)  # type: ignore[no-any-return]


def compute_deviation(alpha: float, v: float, phi: float) -> float:
    """Call the √u kernel directly, because no solver returns its value."""
    return float(_TERNARY_SCALAR.get_callable(coefficients.compute_deviation)(alpha, v, phi))


def run_engine(
    strategy: Strategy, belief: Belief | None, relatives: FloatArray, stop_periods: Iterable[int]
) -> tuple[FloatArray, FloatArray]:
    """Run the engine from `belief`, or from the prior, to each of `stop_periods`.

    Returns the weights of each period and of the next one, and the final covariance.
    """
    n = relatives.shape[1]
    listed_at = np.zeros(n, np.int64)
    engine = Engine(strategy.build_recipe(n), listed_at, TradingConfig())
    tables = pack_tables([table.align(Market.from_relatives(relatives)) for table in engine.tables])
    market_slice = MarketSlice(0, relatives, listed_at, is_complete=True, tables=tables)
    outputs = engine.allocate_outputs(len(relatives), keep_weights=True)
    engine.refresh_weights(listed_at)
    state = engine.get_stage_state(0)  # it holds views, so writing to them sets the belief
    if belief:
        state.weights[:], state.vectors[VARIANCES] = belief[0], belief[1].diagonal()
        if state.matrix.size:
            state.matrix[:], state.vectors[PENDING_SCALES], state.vectors[PENDING_DOWNDATE] = belief[1], 1.0, 0.0
    for stop_period in stop_periods:
        engine.run_periods(market_slice, outputs, stop_period)
    get_covariance = engine.stages[0].get_covariance
    assert get_covariance is not None
    return np.vstack([outputs.weights, engine.next_weights]), get_covariance(state)
