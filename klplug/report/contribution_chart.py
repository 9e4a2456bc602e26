"""The chart of each asset's contribution to a result."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from klplug.report.charts import format_asset_names
from klplug.report.style import BENCHMARK_COLOR, GAIN_COLOR, LOSS_COLOR, TEXT_COLOR, create_figure, escape_labels
from klplug.simulation.contributions import compute_contributions
from klplug.simulation.result import Simulation

_MAX_ASSETS = 16


def plot_contributions(result: Simulation) -> Any:
    """Plot the assets with the largest absolute contributions, the sum of the others, the costs and the total."""
    asset_names, contributions = format_asset_names(result.market), compute_contributions(result).to_numpy()
    asset_values, costs = contributions[: len(asset_names)], contributions[len(asset_names)]
    top_count = len(asset_names) if len(asset_names) <= _MAX_ASSETS + 1 else _MAX_ASSETS
    top_assets, other_assets = np.split(np.argsort(-np.abs(asset_values), kind="stable"), [top_count])
    bars = [(asset_names[asset], asset_values[asset]) for asset in sorted(top_assets, key=lambda i: -asset_values[i])]
    if len(other_assets):
        bars.append((f"{len(other_assets):,} others", asset_values[other_assets].sum()))
    colors = [*(LOSS_COLOR if value < 0 else GAIN_COLOR for _, value in bars), BENCHMARK_COLOR, TEXT_COLOR]
    labels, values = zip(*bars, ("Costs", costs), ("Total", asset_values.sum() + costs), strict=True)
    max_abs_value = float(np.abs(values).max()) or 1.0
    decimal_count = max(3 - int(np.floor(np.log10(max_abs_value))), 0)
    texts = [f"{value:z.{decimal_count}f}" for value in values]
    trace = go.Bar(
        x=np.array(values),
        y=escape_labels(labels, 20),
        orientation="h",
        marker_color=colors,
        text=texts,
        hovertemplate="%{y}: %{text}<extra></extra>",
        textposition="none",
    )
    y_axis = {"type": "category", "range": [len(values) - 0.5, -0.5], "showgrid": False, "dtick": 1}
    # A second axis, which needs a trace, prints the values where they cannot overlap a bar on a narrow screen.
    value_axis = {"overlaying": "y", "side": "right", "tickvals": list(range(len(values))), "ticktext": texts}
    return create_figure(
        [trace, go.Scatter(x=[], y=[], yaxis="y2")],
        90 + 22 * len(values),
        xaxis={"title": {"text": "Log wealth", "standoff": 4}, "zeroline": True, "zerolinecolor": "#c9cfd7"},
        yaxis=y_axis,
        yaxis2=value_axis | {"type": "linear", "range": y_axis["range"], "showgrid": False},
        showlegend=False,
        modebar_orientation="h",
    )
