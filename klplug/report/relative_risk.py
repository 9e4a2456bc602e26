"""Charts of the metrics relative to a benchmark, in a rolling window."""

from collections.abc import Iterator, Sequence

import numpy as np
import plotly.graph_objects as go

from klplug.report import charts
from klplug.report.html import ReportSection
from klplug.report.runs import ComparedRun
from klplug.simulation.baseline import Baseline
from klplug.stats.metrics import METRICS
from klplug.utils.formatting import truncate_text

_CHART_FORMATS = {"tracking_error": ",.1~%", "beta": ".2~f"}
_MIN_WINDOW = 12
_MAX_POINTS = 400
_MAX_POINTS_PER_CHART = 8000
_MAX_PERIODS_PER_RUN = 20_000_000  # the sum of the window lengths, which bounds the time


def iter_relative_risk_sections(runs: Sequence[ComparedRun], baseline: Baseline) -> Iterator[ReportSection]:
    """Yield the rolling tracking error and beta, in a window of a year or of a quarter of a short market."""
    period_count = baseline.market.periods
    window = max(min(round(baseline.periods_per_year), period_count // 4), _MIN_WINDOW)
    if period_count <= window or all(run.is_benchmark for run in runs):
        return
    point_count = max(min(_MAX_POINTS, _MAX_POINTS_PER_CHART // len(runs), _MAX_PERIODS_PER_RUN // window), 2)
    window_ends = np.unique(np.linspace(window, period_count, point_count).round().astype(int))
    times = charts.get_time_index(baseline.market)
    traces: dict[str, list[go.Scatter]] = {name: [] for name in _CHART_FORMATS}
    for run, style in zip(runs, charts.build_trace_styles(runs, 40), strict=True):
        if run.is_benchmark or not run.simulation:
            continue
        ends, turnover = window_ends[window_ends <= run.period_count], run.simulation.outputs.turnover
        performances = [baseline.measure_periods(run.growth, turnover, end - window, end) for end in ends]
        for name, metric_traces in traces.items():
            values = np.array(list(map(METRICS[name].compute, performances)))
            metric_traces.append(go.Scatter(x=times[ends - 1], y=values, **style))
    benchmark_label = truncate_text(next(run.label for run in runs if run.is_benchmark), 90)
    note = f"Against {benchmark_label}, over the last {window:,} periods."
    for name, tick_format in _CHART_FORMATS.items():
        y_axis = {"title": METRICS[name].header, "tickformat": tick_format, "rangemode": "tozero"}
        chart = charts.create_line_figure(traces[name], 320, charts.build_time_axis(baseline.market), y_axis)
        yield ReportSection(f"Rolling {name.replace('_', ' ')}", note, chart, is_half_width=True)
