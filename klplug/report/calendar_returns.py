"""Returns by calendar month and year."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from klplug.report.charts import build_trace_styles
from klplug.report.runs import ComparedRun
from klplug.report.style import GAIN_COLOR, LOSS_COLOR, create_figure
from klplug.report.tables import TextTable, format_number

_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MAX_OPACITY = 0.5


def compound_returns(run: ComparedRun, keys: "pd.Index[Any]") -> "pd.Series[float]":
    """Return the compounded return of the periods that share each value of `keys`, up to any ruin."""
    with np.errstate(divide="ignore", over="ignore"):
        log_growth = np.log(run.growth[: run.period_count])
        unique_keys, indices = np.unique(keys[: len(log_growth)], return_inverse=True)
        return pd.Series(np.expm1(np.bincount(indices, log_growth)), unique_keys)


def plot_yearly_returns(runs: Sequence[ComparedRun], dates: pd.DatetimeIndex) -> Any:
    """Plot a group of bars for each calendar year."""
    traces, years = [], dates.year
    for run, style in zip(runs, build_trace_styles(runs), strict=True):
        returns = compound_returns(run, years)
        values = returns.where(np.isfinite(returns)).to_numpy()
        traces.append(go.Bar(x=returns.index, y=values, name=style["name"], marker_color=style["line"]["color"]))
    y_axis = {"title": "Return", "tickformat": ",.1~%", "zeroline": True, "zerolinecolor": "#c9cfd7"}
    x_axis = {"showgrid": False, "tickformat": "d", "dtick": 1 if years[-1] - years[0] < 4 else None}
    return create_figure(traces, 320, xaxis=x_axis, yaxis=y_axis, hovermode="x unified", showlegend=True)


def build_monthly_table(run: ComparedRun, dates: pd.DatetimeIndex) -> TextTable:
    """Return a row for each year, with the return of each month, shaded by sign and size, and that of the year."""
    years = dates.year
    monthly_returns = compound_returns(run, 12 * years + dates.month - 1)
    scale = float(np.quantile(monthly_returns.abs().clip(upper=1), 0.95)) or 1.0
    rows, colors = [], []
    for year, yearly_return in compound_returns(run, years).to_dict().items():
        returns = monthly_returns.reindex(np.arange(12) + 12 * int(str(year))).tolist()
        rows.append([str(year), *(format_number(value, ",.1%") for value in (*returns, yearly_return))])
        colors.append(["", *(_format_color(value / scale) for value in returns), ""])
    return TextTable(["Year", *_MONTH_NAMES, "Total"], rows, cell_colors=colors)


def _format_color(scaled_return: float) -> str:
    if math.isnan(scaled_return):
        return ""
    red, green, blue = hex_to_rgb(GAIN_COLOR if scaled_return > 0 else LOSS_COLOR)
    return f"rgba({red},{green},{blue},{_MAX_OPACITY * min(abs(scaled_return), 1):.2f})"
