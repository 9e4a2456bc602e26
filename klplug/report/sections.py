"""The sections that the reports of backtests and of sweeps share."""

from collections.abc import Iterator, Sequence

import joblib
import pandas as pd

from klplug.engine.config import DEFAULT_BENCHMARK
from klplug.report import charts, tables
from klplug.report.calendar_returns import build_monthly_table, plot_yearly_returns
from klplug.report.contribution_chart import plot_contributions
from klplug.report.cost_sections import iter_cost_sections
from klplug.report.downsampling import compute_bin_size
from klplug.report.html import ReportSection, build_list_section
from klplug.report.limit_sections import iter_limit_sections
from klplug.report.relative_risk import iter_relative_risk_sections
from klplug.report.runs import ComparedRun, list_runs, summarize_run
from klplug.simulation.baseline import Baseline, MetricOptions
from klplug.simulation.benchmark import run_benchmark
from klplug.simulation.break_even import find_break_even_fee
from klplug.simulation.result import Simulation
from klplug.strategies.base import Strategy, strategy
from klplug.utils.calendar import format_timestamp
from klplug.utils.formatting import truncate_text

_MAX_WARNINGS_PER_RESULT = 3
_MAX_MONTHLY_TABLES = 12
_MIN_MONTHLY_FREQUENCY = 11.5  # periods per year


def iter_result_sections(results: list[Simulation], options: MetricOptions) -> Iterator[ReportSection]:
    """Yield the metrics, the charts that compare `results` with the benchmark, and the sections of each result."""
    market, config = results[0].market, results[0].config
    options = options.override(benchmark=options.benchmark or DEFAULT_BENCHMARK)
    baseline = options.build_baseline(market, config)
    runs = list_runs(results, baseline.benchmark)
    # A series of returns does not depend on the fee, so the market portfolio replaces it where the fee varies.
    if isinstance(fee_benchmark := options.benchmark, Strategy):
        fee_runs = runs
    else:
        fee_benchmark = strategy(DEFAULT_BENCHMARK)
        fee_runs = list_runs(results, run_benchmark(fee_benchmark, market, config))
    tasks = (joblib.delayed(find_break_even_fee)(result, fee_benchmark) for result in results)
    break_even_fees = joblib.Parallel(n_jobs=-1, backend="threading")(tasks)

    note = "After costs, from a wealth of 1. At its break-even fee a strategy has the final wealth of "
    note += f"“{truncate_text(fee_benchmark, 90)}” at that fee."
    note += "".join(
        f" Warning: {truncate_text(message, 300)}."
        for result in results
        for message in result.strategy_warnings[:_MAX_WARNINGS_PER_RESULT]
    )
    labels, summaries = [run.label for run in runs], [summarize_run(run, baseline) for run in runs]
    table = tables.build_metrics_table(labels, summaries)
    fee_texts = [
        "-" if run.is_benchmark else tables.format_break_even_fee(fee)
        for run, fee in zip(fee_runs, break_even_fees, strict=False)
    ]
    for row, text in zip([table.header, *table.rows], ["Break-even fee", *fee_texts, "-"], strict=False):
        row.append(text)
    yield ReportSection("Metrics", note, table=table)
    note = (
        f"Against {truncate_text(next(run.label for run in runs if run.is_benchmark), 90)}, annualized. CVaR is the "
        "mean loss in the worst 5% of the periods. The longest drawdown is in periods."
    )
    yield ReportSection("Relative and tail risk", note, table=tables.build_risk_table(labels, summaries))
    if market.warnings:
        rows = [[truncate_text(message, 300)] for message in market.warnings]
        yield build_list_section("Data warnings", "Suspected errors in the data.", ["Warning"], rows, 1)
    note = "On a log scale, so a constant growth rate is a straight line."
    yield ReportSection("Wealth", note, charts.plot_wealth(runs, market))
    yield ReportSection("Drawdown", chart=charts.plot_drawdown(runs, market))
    yield from iter_relative_risk_sections(runs, baseline)
    yield from _iter_calendar_sections(runs, baseline)

    max_bins = charts.compute_max_bins(len(runs))
    bin_size = compute_bin_size(market.periods, max_bins)
    binning_note = "" if bin_size == 1 else f" Averaged over bins of {bin_size:,} periods."
    note = f"Bought plus sold in each period.{binning_note}"
    yield ReportSection("Turnover", note, charts.plot_turnover(runs, market), is_half_width=True)
    note = "Each point is the same backtest at another fee."
    if fee_runs is not runs:  # gray stays the color of the benchmark
        fee_runs = [*runs[: len(results)], *(run._replace(is_benchmark=False) for run in fee_runs[len(results) :])]
    chart = charts.plot_wealth_against_fee(fee_runs, break_even_fees)
    yield ReportSection("Wealth against fee", note, chart, is_half_width=True)
    yield from iter_cost_sections(fee_runs, baseline.periods_per_year)
    asset_colors: dict[int, str] = {}
    for result in results:
        yield from _iter_allocation_sections(result, max_bins, binning_note, asset_colors)
        yield from iter_limit_sections(result, len(results))


def _iter_calendar_sections(runs: Sequence[ComparedRun], baseline: Baseline) -> Iterator[ReportSection]:
    """Yield the yearly and the monthly returns, unless the market has no dates or its periods are longer."""
    market = baseline.market
    if not isinstance(dates := market.dates, pd.DatetimeIndex):
        return
    note = (
        f"The data runs from {format_timestamp(market.start or dates[0])} to {format_timestamp(dates[-1])}, so the "
        "first and the last year can be partial. A period counts in the year and month in which it ends."
    )
    yield ReportSection("Yearly returns", note, plot_yearly_returns(runs, dates))
    if market.periods_per_year >= _MIN_MONTHLY_FREQUENCY:
        tabulated_runs = [run for run in runs if not run.is_benchmark] or runs[:1]
        note = f"Shown for the first {_MAX_MONTHLY_TABLES} results." * (len(tabulated_runs) > _MAX_MONTHLY_TABLES)
        for run in tabulated_runs[:_MAX_MONTHLY_TABLES]:
            title = f"Monthly returns of {truncate_text(run.label, 90)}"
            yield ReportSection(title, note, table=build_monthly_table(run, dates))


def _iter_allocation_sections(
    result: Simulation, max_bins: int, binning_note: str, asset_colors: dict[int, str]
) -> Iterator[ReportSection]:
    label = truncate_text(result.label, 90)
    if len(result.forced_sale_rows):
        rows = [
            [str(asset), format_timestamp(date), f"{weight:.2%}", f"{delisting_return:.2%}"]
            for date, asset, weight, delisting_return in result.forced_sales.itertuples()
        ]
        note = "Holdings that were sold at their last price, times 1 plus the delisting return."
        header = ["Asset", "Period ending", "Weight", "Delisting return"]
        yield build_list_section(f"Forced sales of {label}", note, header, rows, 2)
    if len(result.outputs.weights):
        yield ReportSection(f"Weights of {label}", binning_note, charts.plot_weights(result, max_bins, asset_colors))
        note = "The assets and the costs sum to the natural logarithm of "
        if result.ruined:
            note += "the wealth before the period of ruin."
        else:
            note += f"the final wealth of {tables.format_wealth(result.final_log_wealth)}."
        yield ReportSection(f"Contributions to {label}", note, plot_contributions(result))
    else:
        yield ReportSection(
            f"Weights of {label}", "This run kept no weights, so it has no contributions by asset either."
        )
    if member_count := len(result.trace_names):
        note = "Dark where a member contributed to the portfolio."
        if member_count > charts.MAX_PLOTTED_MEMBERS:
            note += f" The {charts.MAX_PLOTTED_MEMBERS} most active of {member_count:,}."
        chart = charts.plot_active_members(result, max_bins)
        yield ReportSection(f"Active members of {label}", note + binning_note, chart)
