"""The colors and layout that all charts share, and the escaping of their labels."""

import html
from collections.abc import Iterable
from typing import Any

import plotly.graph_objects as go

from klplug.utils.formatting import deduplicate_labels, truncate_text

SERIES_COLORS = ("#1f6fb4", "#e07b12", "#1a9e77", "#c43d5c", "#7b5ab8", "#3fb0d8", "#a3831c", "#d377b4", "#5f8c2c")
BENCHMARK_COLOR = "#7c8591"
GAIN_COLOR, LOSS_COLOR = "#1f6fb4", "#c4503a"
TEXT_COLOR = "#1d2733"
PLOTLY_CONFIG = {"displaylogo": False, "responsive": True}
MAX_LABEL_LENGTH = 70
_AXIS_STYLE = {
    "gridcolor": "#e9ecf0",
    "linecolor": "#c9cfd7",
    "zeroline": False,
    "automargin": True,
    "ticklabelstandoff": 4,
}
# sendChartToCloud would upload the chart's data to Plotly's server.
_REMOVED_BUTTONS = ["select", "lasso", "zoomin", "zoomout", "autoscale", "sendChartToCloud"]


def escape_labels(labels: Iterable[object], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Truncate, deduplicate and escape `labels`.

    Plotly interprets tags as markup, $…$ as TeX and %{…} as a template field, but displays HTML entities literally.
    """
    unique_labels = deduplicate_labels(truncate_text(label, max_length) for label in labels)
    return [html.escape(label, quote=False).replace("$", "&#36;").replace("%{", "&#37;{") for label in unique_labels]


def create_figure(traces: Iterable[Any], height: int, **layout: Any) -> Any:
    """Return a Plotly figure with the default layout, updated with `layout`."""
    default_layout = {
        "template": {"layout": {"xaxis": _AXIS_STYLE, "yaxis": _AXIS_STYLE}},
        "height": height,
        "margin": {"l": 64, "r": 36, "t": 28, "b": 36},
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 13, "color": TEXT_COLOR},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "modebar": {"orientation": "v", "remove": _REMOVED_BUTTONS},
        "hoverlabel": {"namelength": -1},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
    }
    return go.Figure(list(traces), default_layout).update_layout(layout)
