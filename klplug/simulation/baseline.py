"""What metrics are measured against: a benchmark, a risk-free rate and the length of a year."""

from typing import Any, NamedTuple, Self

from klplug.engine.config import TradingConfig
from klplug.market.market import Market
from klplug.market.return_series import ReturnSeries
from klplug.simulation.benchmark import Benchmark, BenchmarkRun, convert_benchmark, run_benchmark
from klplug.simulation.result import Simulation
from klplug.simulation.risk_free import RiskFreeRate, compute_risk_free_growth, convert_risk_free_rate
from klplug.stats.metrics import Performance
from klplug.utils.typing import FloatArray
from klplug.utils.validation import PositiveFloat, validate_parameter


class Baseline(NamedTuple):
    """The benchmark and the risk-free growth on the periods of one market."""

    market: Market
    periods_per_year: float
    benchmark: BenchmarkRun | None
    risk_free_growth: FloatArray | None

    @property
    def reference_growth(self) -> FloatArray | float:
        """The growth of the benchmark, or the risk-free growth if there is none."""
        if self.benchmark:
            return self.benchmark.growth
        return 1.0 if self.risk_free_growth is None else self.risk_free_growth

    def measure_periods(self, growth: FloatArray, turnover: FloatArray, start: int, stop: int) -> Performance:
        """Return the performance of a run from period `start` up to, and excluding, period `stop`."""
        market, periods_per_year, benchmark, risk_free_growth = self
        return Performance(
            periods_per_year,
            growth[start:stop],
            turnover[start:stop],
            None if risk_free_growth is None else risk_free_growth[start:stop],
            benchmark.growth[start:stop] if benchmark else None,
            market.dates,
            start,
        )

    def measure_result(self, result: Simulation) -> Performance:
        """Return the performance of `result`, up to and including any period of ruin."""
        return self.measure_periods(result.outputs.growth, result.outputs.turnover, 0, result.periods)

    def summarize_result(self, result: Simulation) -> dict[str, Any]:
        """Return the value of `Result.summary`."""
        return self.measure_result(result).summary() | {
            "periods": result.periods,
            "periods_per_year": self.periods_per_year,
            "updates": result.updates,
            "closed_gates": result.closed_gates,
            "floored_steps": result.floored_steps,
            "unmet_constraints": result.unmet_constraints,
            "ruined": result.ruined,
            "hindsight": result.strategy.hindsight,
        }


class MetricOptions(NamedTuple):
    """The validated keywords `periods_per_year`, `benchmark` and `risk_free_rate`. None stands for the default."""

    periods_per_year: float | None = None
    benchmark: Benchmark | None = None
    risk_free_rate: RiskFreeRate = None

    def override(self, periods_per_year: Any = None, benchmark: Any = None, risk_free_rate: Any = None) -> Self:
        """Validate the arguments, and return a copy with those that are not None."""
        if periods_per_year is not None:
            periods_per_year = validate_parameter("periods_per_year", periods_per_year, PositiveFloat)
        values = periods_per_year, convert_benchmark(benchmark), convert_risk_free_rate(risk_free_rate)
        changes: dict[str, Any] = dict(zip(self._fields, values, strict=True))
        return self._replace(**{name: value for name, value in changes.items() if value is not None})

    def check_market(self, market: Market) -> None:
        """Raise `DataError` unless each dated series can be aligned with `market`. No strategy is run."""
        compute_risk_free_growth(self.risk_free_rate, market, market.periods_per_year)
        if isinstance(self.benchmark, ReturnSeries):
            self.benchmark.align(market)

    def build_baseline(self, market: Market, config: TradingConfig) -> Baseline:
        """Return the baseline of an account that trades on `market` under `config`."""
        periods_per_year = self.periods_per_year or market.periods_per_year
        benchmark = None if self.benchmark is None else run_benchmark(self.benchmark, market, config)
        risk_free_growth = compute_risk_free_growth(self.risk_free_rate, market, periods_per_year)
        return Baseline(market, periods_per_year, benchmark, risk_free_growth)


class BaselineCache:
    """The baseline of the latest scenario. One entry suffices, because a sweep's batches are ordered by scenario."""

    def __init__(self, options: MetricOptions) -> None:
        self._options = options
        self._entry: tuple[object, Baseline] | None = None  # a single tuple is replaced atomically

    def get_baseline(self, market: Market, config: TradingConfig) -> Baseline:
        """Return `MetricOptions.build_baseline`."""
        key, entry = (market, config.to_keywords()), self._entry
        if entry is None or entry[0] != key:
            entry = self._entry = key, self._options.build_baseline(market, config)
        return entry[1]


def get_metric_options(result: Simulation) -> MetricOptions:
    """Return the options that `result` has from `sweep` or `walk_forward`, or the defaults."""
    return getattr(result, "_metric_options", MetricOptions())


def summarize_result(result: Simulation, *options: Any) -> dict[str, Any]:
    """Return the value of `Result.summary`. `options` are the arguments of `MetricOptions.override`."""
    baseline = get_metric_options(result).override(*options).build_baseline(result.market, result.config)
    return baseline.summarize_result(result)
