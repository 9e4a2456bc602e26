"""The sections of a report on cost models."""

from collections.abc import Iterator

from klplug.report.charts import plot_capacity
from klplug.report.html import ReportSection
from klplug.report.runs import ComparedRun
from klplug.report.tables import build_cost_summary
from klplug.simulation.costs import depends_on_capital


def iter_cost_sections(runs: list[ComparedRun], periods_per_year: float | None) -> Iterator[ReportSection]:
    """Yield the costs by model if a result has models, and the capacity of the results that depend on the capital."""
    results = [run.simulation for run in runs if run.simulation]
    if any(result.config.costs for result in results):
        note = "The mean reduction of a period's return, times the periods in a year."
        yield ReportSection("Costs", note, table=build_cost_summary(results, periods_per_year))
    if any(map(depends_on_capital, results)):
        note = "Each point is the same backtest from another initial capital. Impact grows with the wealth."
        yield ReportSection("Capacity", note, plot_capacity(runs, None, periods_per_year))
