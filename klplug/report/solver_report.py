"""The plot and the HTML report of a solver comparison."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from klplug.report import solver_tables
from klplug.report.backtest_report import format_terms
from klplug.report.charts import build_time_axis, get_time_index, plot_wealth
from klplug.report.downsampling import select_extreme_indices
from klplug.report.html import ReportSection, write_page
from klplug.report.record import build_market_record, build_result_record
from klplug.report.runs import list_runs
from klplug.report.solver_tables import SOLVER_LABELS
from klplug.report.style import BENCHMARK_COLOR, SERIES_COLORS, create_figure
from klplug.simulation.solver_comparison import SolverRuns
from klplug.utils.files import PathLike
from klplug.utils.formatting import truncate_text

_MAX_POINTS = 2000
_COLORS = dict(zip(SOLVER_LABELS, SERIES_COLORS, strict=False))  # as `plot_wealth` assigns them


def plot_comparison(comparison: SolverRuns[Any]) -> Any:
    """Plot the wealth, the steps and the distance between the weights, on a shared time axis."""
    figure = _plot_wealth(comparison)
    panels = {2: (_plot_steps(comparison), [0.29, 0.56]), 3: (_plot_distance(comparison), [0, 0.24])}
    for number, (panel, domain) in panels.items():
        figure.add_traces([trace.update(yaxis=f"y{number}", showlegend=False) for trace in panel.data])
        figure.update_layout({f"yaxis{number}": panel.layout.yaxis.to_plotly_json() | {"domain": domain}})
    return figure.update_layout(height=720, yaxis_domain=[0.61, 1], xaxis_anchor="y3")


def write_comparison_report(comparison: SolverRuns[Any], path: PathLike, periods_per_year: float | None) -> None:
    """Write the report of `comparison` to `path`."""
    lemma, exact = comparison.lemma, comparison.exact
    runs_note = "Two whole backtests, each with its own beliefs. After fees, from a wealth of 1."
    runs_note += "".join(f" Warning: {truncate_text(message, 300)}." for message in comparison.warnings[:5])
    sections = [
        ReportSection("Backtests", runs_note, table=solver_tables.build_runs_table(comparison, periods_per_year)),
        ReportSection("Wealth", "On a log scale.", _plot_wealth(comparison)),
        ReportSection(
            "Steps from the same belief",
            "In each period, both solvers start from the belief of the lemma run. The distance between two portfolios "
            "is the fraction of wealth that they allocate differently.",
            table=solver_tables.build_steps_table(comparison),
        ),
        ReportSection("Distance between the new weights", "After the projection.", _plot_distance(comparison)),
        ReportSection("Step of the mean return", "m′ − m, before the projection.", _plot_steps(comparison)),
        ReportSection(
            "Slack of the lemma's step",
            "h − φ√(xᵀΣx) after the step. Below 0 the step violates the constraint. An exact update has a slack of 0.",
            _plot_columns(comparison, ["lemma_slack"], {"title": "Slack"}),
        ),
        ReportSection("Largest distances", table=solver_tables.build_largest_distances_table(comparison)),
    ]
    metadata = build_market_record([lemma.market]) | build_result_record(lemma, "Lemma run")
    metadata |= build_result_record(exact, "Exact run")
    metadata["Periods per year"] = f"{lemma.summary(periods_per_year)['periods_per_year']:.10g}"
    summary = f"{truncate_text(lemma.label, 200)}. {lemma.market.describe()}. {format_terms(lemma)}."
    write_page(path, f"Lemma and exact solvers on {lemma.market.name}", summary, sections, metadata)


def _plot_wealth(comparison: SolverRuns[Any]) -> Any:
    figure = plot_wealth(list_runs([comparison.lemma, comparison.exact]), comparison.lemma.market)
    for solver, label in SOLVER_LABELS.items():
        figure.update_traces(name=label, legendgroup=label, selector={"line_color": _COLORS[solver]})
    return figure


def _plot_steps(comparison: SolverRuns[Any]) -> Any:
    return _plot_columns(comparison, ["lemma_step", "exact_step"], {"title": "Step m′ − m"})


def _plot_distance(comparison: SolverRuns[Any]) -> Any:
    # A fixed minimum range keeps rounding errors from looking like differences.
    max_distance = comparison.table["weight_distance"].fillna(0).to_numpy().max(initial=0.001)
    y_axis = {"title": "Weight distance", "tickformat": ".2~%", "range": [-0.04 * max_distance, 1.05 * max_distance]}
    return _plot_columns(comparison, ["weight_distance"], y_axis)


def _plot_columns(comparison: SolverRuns[Any], columns: list[str], y_axis: dict[str, Any]) -> Any:
    """Plot `columns` of the table as markers. Downsampling keeps the extremes."""
    times, traces = get_time_index(comparison.lemma.market), []
    for column in columns:
        values, solver = comparison.table[column].to_numpy(), column.partition("_")[0]
        finite_indices = np.flatnonzero(np.isfinite(values))
        indices = finite_indices[select_extreme_indices(values[finite_indices], _MAX_POINTS)]
        label = SOLVER_LABELS.get(solver, "Distance")
        marker = {"color": _COLORS.get(solver, BENCHMARK_COLOR), "size": 4.5}
        if solver == "lemma" and len(columns) > 1:  # so that both show where they coincide
            marker |= {"symbol": "circle-open", "size": 7}
        traces.append(
            go.Scatter(
                x=times[indices], y=values[indices], name=label, legendgroup=label, mode="markers", marker=marker
            )
        )
    y_axis = {"exponentformat": "e"} | y_axis
    return create_figure(
        traces, 300, xaxis=build_time_axis(comparison.lemma.market), yaxis=y_axis, hovermode="x unified"
    )
