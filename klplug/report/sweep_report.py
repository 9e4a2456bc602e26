"""The HTML report of a sweep."""

from collections.abc import Iterator

from klplug.market.return_series import ReturnSeries
from klplug.report import tables
from klplug.report.heatmap import build_cube, plot_heatmap
from klplug.report.html import ReportSection, write_page
from klplug.report.record import build_market_record, build_metric_record, build_result_record, build_sweep_record
from klplug.report.sections import iter_result_sections
from klplug.sweeps.cell_metrics import EXCESS_SHARPE
from klplug.sweeps.results import SIGNIFICANCE_LEVEL, SweepResults
from klplug.utils.files import PathLike
from klplug.utils.formatting import truncate_text

_MAX_HEATMAPS = 12
_MAX_BEST_CELLS = 12
_MAX_MESSAGES = 10
_MAX_WINNERS = 30
_MAX_WEIGHT_ELEMENTS = 50_000_000


def write_sweep_report(sweep: SweepResults, path: PathLike, title: str | None = None) -> None:
    """Write a self-contained HTML report of `sweep` to `path`."""
    plan = sweep.plan
    sections = [
        _build_winners_section(sweep),
        *_iter_heatmap_sections(sweep),
        ReportSection("Best cells", table=tables.build_best_cells_table(sweep, _MAX_BEST_CELLS)),
        *_iter_message_sections(sweep),
        *_iter_first_winner_sections(sweep),
    ]
    strategy_labels = tables.format_axis([template.label for template in plan.get_templates(0)])
    metadata = build_market_record(list(plan.markets.values())) | build_sweep_record(plan, sweep.cell_metrics.criterion)
    for winner in sweep.get_first_winners(1):
        metadata |= build_result_record(sweep.simulate_cell(winner.row, keep_weights=False), "Winner")
    metadata |= build_metric_record(sweep.cell_metrics.options)
    market_names = tables.format_axis(list(plan.markets))
    summary = f"{plan.cell_count:,} backtests on {market_names}; {len(sweep.errors):,} failed."
    write_page(path, title or f"Sweep of {strategy_labels}", summary, sections, metadata)


def _build_winners_section(sweep: SweepResults) -> ReportSection:
    table = tables.build_winners_table(sweep, _MAX_WINNERS)
    if not table.rows:
        return ReportSection("Winners", f"In this sweep {sweep.no_winner_message}.")
    benchmark, criterion = sweep.cell_metrics.options.benchmark, sweep.cell_metrics.criterion
    benchmark_label = truncate_text(benchmark.label if isinstance(benchmark, ReturnSeries) else benchmark, 90)
    baseline = "the risk-free rate" if benchmark is None else f"those of {benchmark_label}"
    note = (
        f"The excess Sharpe ratio is that of the returns over {baseline}. A winner is significant if its p-value, "
        f"multiplied by the number of trials, is at most {SIGNIFICANCE_LEVEL:g}. The deflated Sharpe ratio is the "
        "probability that its true ratio exceeds the expected maximum of trials with no edge."
    )
    if criterion.name == EXCESS_SHARPE:
        note += (
            " Overfitting is how often the best trial on half of the data falls below the median on the rest: pure "
            "noise gives 50%."
        )
    else:
        note = f"A winner has the {'highest' if criterion.sign > 0 else 'lowest'} {criterion.label}. {note}"
    if sweep.plan.scenario_count > _MAX_WINNERS:
        note += f" The first {_MAX_WINNERS} are shown."
    return ReportSection("Winners", note, table=table)


def _iter_heatmap_sections(sweep: SweepResults) -> Iterator[ReportSection]:
    """Yield one heat map for each scenario, or a single one if those would be too many or one-dimensional."""
    plan, metric = sweep.plan, sweep.cell_metrics.criterion.name
    varying_axis_count = sum(len(values) > 1 for values in (*plan.grid.values(), plan.get_templates(0)))
    if (
        plan.scenario_count > _MAX_HEATMAPS
        or plan.configuration_count == 1
        or (plan.scenario_count > 1 and varying_axis_count < 2)
    ):
        yield ReportSection("Heat map", chart=plot_heatmap(build_cube(sweep, metric), metric))
        return
    all_values = build_cube(sweep, metric).values
    for scenario_index in range(plan.scenario_count):
        title = f"Heat map on {tables.format_scenario(plan.describe_scenario(scenario_index))}"
        chart = plot_heatmap(build_cube(sweep, metric, scenario_index), metric, all_values)
        yield ReportSection(title, chart=chart, is_half_width=plan.scenario_count > 1)


def _iter_message_sections(sweep: SweepResults) -> Iterator[ReportSection]:
    for title, messages in (("Failed cells", sweep.errors), ("Warnings", sweep.warnings)):
        if messages:
            table = tables.build_message_table(sweep, messages, _MAX_MESSAGES)
            yield ReportSection(title, f"{len(messages):,} in total.", table=table)


def _iter_first_winner_sections(sweep: SweepResults) -> Iterator[ReportSection]:
    """Yield the sections of a backtest report for the first winner, if there is one."""
    if not (winners := sweep.get_first_winners(1)):
        return
    winner = winners[0]
    market = sweep.plan.get_scenario(winner.row // sweep.plan.configuration_count).market
    result = sweep.simulate_cell(winner.row, keep_weights=market.relatives.size <= _MAX_WEIGHT_ELEMENTS)
    metrics_section, *chart_sections = iter_result_sections([result], sweep.cell_metrics.options)
    note = f"It was selected on this data, so these metrics are biased upward. {metrics_section.note}"
    yield metrics_section._replace(title=f"The winner on {tables.format_scenario(winner.setting)}", note=note)
    yield from chart_sections
