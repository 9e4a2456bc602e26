"""The sections on a result's portfolio limits: each exposure against its bounds, and the breaches."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from klplug.market.market import Market
from klplug.report.charts import build_time_axis, get_time_index
from klplug.report.downsampling import select_extreme_indices
from klplug.report.html import MAX_LISTED_ROWS, ReportSection, build_list_section
from klplug.report.style import LOSS_COLOR, SERIES_COLORS, create_figure, escape_labels
from klplug.report.tables import format_number
from klplug.simulation.exposures import Exposure, find_limit_breaches, list_exposures
from klplug.simulation.result import Simulation
from klplug.utils.calendar import format_timestamp
from klplug.utils.formatting import truncate_text

_MAX_EXPOSURES = 20
_MAX_POINTS_PER_REPORT = 40_000
_PANEL_HEIGHT, _PANEL_TITLE_HEIGHT = 130, 34


def iter_limit_sections(result: Simulation, result_count: int) -> Iterator[ReportSection]:
    """Yield nothing without limits. A plugin's feasible set has breaches, but no exposures."""
    if result.config.limits is None:
        return
    label = truncate_text(result.label, 90)
    if exposures := list_exposures(result):
        note = "At the start of each period. The dashed lines are the bounds."
        if len(exposures) > _MAX_EXPOSURES:
            note += f" The first {_MAX_EXPOSURES} of {len(exposures):,} are shown; the result has all of them."
        chart = _plot_exposures(exposures[:_MAX_EXPOSURES], result.market, _MAX_POINTS_PER_REPORT // result_count)
        yield ReportSection(f"Exposures of {label}", note, chart)
    title, breaches = f"Limit breaches of {label}", find_limit_breaches(result)
    if breaches.empty:
        yield ReportSection(title, "None: every period starts within the limits.")
        return
    counts = ", ".join(f"{cause}: {count:,}" for cause, count in breaches["cause"].value_counts().items())
    # Drift is expected between trades, and would push the breaches at a trade out of a long list.
    listed_breaches = breaches.iloc[
        np.argsort(breaches["cause"].to_numpy() == "drift", kind="stable")[:MAX_LISTED_ROWS]
    ]
    rows = [
        [
            format_timestamp(date),
            truncate_text(limit if pd.isna(asset) else f"{limit} of {asset}", 90),
            cause,
            *(format_number(number, ".6f") for number in (value, bound)),
        ]
        for date, limit, asset, value, bound, cause in listed_breaches.itertuples()
    ]
    note = f"By cause, {counts}." + " Drift is listed last." * (len(set(breaches["cause"])) > 1)
    yield build_list_section(title, note, ["Period ending", "Limit", "Cause", "Value", "Bound"], rows, 3, len(breaches))


def _plot_exposures(exposures: list[Exposure], market: Market, max_points: int) -> Any:
    """Plot a panel for each exposure, on a shared time axis. Downsampling keeps the extremes."""
    times, panel_count = get_time_index(market), len(exposures)
    traces, titles, axes = [], [], {}
    names = escape_labels((exposure.name for exposure in exposures), 36)
    for number, (name, (_, values, lower, upper)) in enumerate(zip(names, exposures, strict=True), 1):
        known_indices = np.flatnonzero(~np.isnan(values))
        indices = known_indices[select_extreme_indices(values[known_indices], min(max_points // panel_count, 1500))]
        style = {"mode": "lines", "yaxis": f"y{number}", "name": name}
        line = {"color": SERIES_COLORS[0], "width": 1.1}
        traces.append(go.Scatter(x=times[indices], y=values[indices], line=line, **style))
        for bound in filter(math.isfinite, (lower, upper)):
            line = {"color": LOSS_COLOR, "width": 1.4, "dash": "dash"}
            traces.append(go.Scatter(x=times[[0, -1]], y=[bound, bound], line=line, hoverinfo="skip", **style))
        bottom = 1 - number / panel_count
        top = bottom + (1 - _PANEL_TITLE_HEIGHT / _PANEL_HEIGHT) / panel_count
        axes[f"yaxis{number}"] = {"domain": [bottom, top], "tickformat": ".4~g", "nticks": 5}
        position = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        titles.append({"text": name, "showarrow": False, **position})
    x_axis = build_time_axis(market) | {"anchor": f"y{panel_count}"}
    height = 64 + _PANEL_HEIGHT * panel_count
    return create_figure(traces, height, xaxis=x_axis, annotations=titles, showlegend=False, hovermode="x", **axes)
