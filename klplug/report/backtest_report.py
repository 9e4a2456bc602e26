"""The HTML report and the plot of one or more backtests."""

from collections.abc import Sequence
from typing import Any

from klplug.engine.config import DEFAULT_BENCHMARK, DEFAULT_CONFIG
from klplug.errors import LimitError, ParameterError
from klplug.report.charts import plot_wealth_and_drawdown
from klplug.report.html import write_page
from klplug.report.record import build_market_record, build_metric_record, build_result_record
from klplug.report.runs import list_runs
from klplug.report.sections import iter_result_sections
from klplug.report.tables import format_fee
from klplug.simulation.baseline import MetricOptions, get_metric_options
from klplug.simulation.benchmark import BenchmarkSpec
from klplug.simulation.result import Simulation
from klplug.utils.files import PathLike
from klplug.utils.formatting import format_label

_MAX_RESULTS = 100


def plot_results(results: Sequence[Simulation], benchmark: BenchmarkSpec | None = None) -> Any:
    """Plot the wealth and drawdown of `results` and `benchmark`. A single result has a benchmark by default."""
    first_result, *other_results = results = _validate_results(results)
    options = (MetricOptions() if other_results else _get_default_options(first_result)).override(benchmark=benchmark)
    baseline = options.build_baseline(first_result.market, first_result.config)
    return plot_wealth_and_drawdown(list_runs(results, baseline.benchmark), first_result.market)


def write_report(
    results: Simulation | Sequence[Simulation],
    path: PathLike,
    periods_per_year: float | None = None,
    *,
    benchmark: BenchmarkSpec | None = None,
    risk_free_rate: Any = None,
    title: str | None = None,
) -> None:
    """Write a self-contained HTML report that compares backtests on one market.

    The benchmark is added, on the trading terms of the first result, unless it is among `results`. Each strategy
    is run about 15 more times, for its break-even fee and for the chart of wealth against fee.

    Parameters
    ----------
    results
        A result of `backtest` or `walk_forward`, or a list or tuple of up to 100 of them.
    path
        The output file. An existing file is replaced atomically.
    periods_per_year
        The number of periods in a year, used to annualize metrics. The default is that of the market.
    benchmark
        A strategy, its text, a result or a market with one asset, as in `Result.summary`. The default is the market
        portfolio.
    risk_free_rate
        The annual risk-free rate, as in `Result.summary`.
    title
        The heading of the page. The default names the market.

    Raises
    ------
    ParameterError
        If `results` is empty, contains anything but results, or spans several markets.
    DataError
        If `benchmark` or `risk_free_rate` cannot be aligned with the market's dates.
    LimitError
        If there are more than 100 results.
    OutputError
        If `path` cannot be written, or is a file that this process has read as a market.
    """
    results = _validate_results(results)
    market = results[0].market
    metadata = build_market_record([market])
    for number, result in enumerate(results, 1):
        metadata |= build_result_record(result, f"Strategy {number}")
    options = _get_default_options(results[0]).override(periods_per_year, benchmark, risk_free_rate)
    metadata |= build_metric_record(
        options._replace(periods_per_year=options.periods_per_year or market.periods_per_year)
    )
    sections = list(iter_result_sections(results, options))
    summary = f"{market.describe()}. {format_terms(results[0])}."
    write_page(path, title or f"Backtest on {market.name}", summary, sections, metadata)


def _get_default_options(result: Simulation) -> MetricOptions:
    options = get_metric_options(result)
    return options.override(benchmark=options.benchmark or DEFAULT_BENCHMARK)


def _validate_results(results: Simulation | Sequence[Simulation]) -> list[Simulation]:
    result_list: list[Any] = list(results) if isinstance(results, list | tuple) else [results]
    if not result_list or not all(isinstance(result, Simulation) for result in result_list):
        raise ParameterError(f"results must be one or more results of backtest, got {results!r:.80}")
    if len(result_list) > _MAX_RESULTS:
        raise LimitError(f"a report compares up to {_MAX_RESULTS} results, got {len(result_list):,}; use a sweep")
    if (market_count := len({result.market.digest for result in result_list})) > 1:
        raise ParameterError(f"results are on {market_count} different markets; create one report or plot for each")
    return result_list


def format_terms(result: Simulation) -> str:
    """Format the trading terms of `result` as a phrase."""
    terms = result.config.to_keywords()
    del terms["fee"]
    other_terms = (
        f"{name.replace('_', ' ')} {format_label(value)}"
        for name, value in terms.items()
        if value != getattr(DEFAULT_CONFIG, name)
    )
    return ", ".join([f"Fee {format_fee(result.config.fee)}", *other_terms])
