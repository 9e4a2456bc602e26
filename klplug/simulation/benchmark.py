"""The benchmark of a result: its validation, and its growth in each period of a market."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from klplug import strategies
from klplug.engine.config import TradingConfig
from klplug.errors import ParameterError
from klplug.market.market import Market
from klplug.market.return_series import ReturnSeries
from klplug.simulation.result import Simulation
from klplug.simulation.simulate import simulate_strategy
from klplug.strategies.base import Strategy
from klplug.utils.typing import FloatArray

type BenchmarkSpec = Strategy | str | Simulation | Market
type Benchmark = Strategy | ReturnSeries


class BenchmarkRun(NamedTuple):
    """A benchmark on the periods of one market."""

    label: str
    growth: FloatArray
    simulation: Simulation | None = None
    """The backtest of a benchmark that is a strategy."""


def convert_benchmark(benchmark: Any) -> Benchmark | None:
    """Validate the value of the keyword `benchmark`."""
    match benchmark:
        case None | ReturnSeries():
            return benchmark
        case Market():
            return ReturnSeries.from_market(benchmark)
        case Simulation():
            market = benchmark.market
            return ReturnSeries(
                benchmark.label, benchmark.outputs.growth, market.dates, market.start, market.label_unit
            )
        case str() | Strategy() | type():
            return strategies.strategy(benchmark).resolve_components()  # type: ignore[arg-type]
    hint = "; convert it with Market.from_prices or Market.from_returns"
    raise ParameterError(
        f"`benchmark` must be a strategy, its text, a result or a market with one asset, got {type(benchmark).__name__}"
        + hint * isinstance(benchmark, pd.Series | pd.DataFrame)
    )


def build_benchmark_config(config: TradingConfig) -> TradingConfig:
    """Return the terms of a benchmark strategy: the account's fee, costs and timing, without its limits."""
    return replace(config, limits=None)


def run_benchmark(benchmark: Benchmark, market: Market, config: TradingConfig) -> BenchmarkRun:
    """Align a series with `market`, or run a strategy on it, for comparison with an account under `config`."""
    if isinstance(benchmark, ReturnSeries):
        return BenchmarkRun(benchmark.label, benchmark.align(market))
    simulation = simulate_strategy(benchmark, market, build_benchmark_config(config))
    return BenchmarkRun(simulation.label, simulation.outputs.growth, simulation)
