"""Plotly charts of backtest results."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import joblib
import numpy as np
import pandas as pd
import plotly.graph_objects as go

from klplug.market.market import Market
from klplug.report.downsampling import compute_bin_means, select_extreme_indices
from klplug.report.runs import ComparedRun
from klplug.report.style import BENCHMARK_COLOR, MAX_LABEL_LENGTH, SERIES_COLORS, create_figure, escape_labels
from klplug.report.tables import list_fee_rates
from klplug.simulation.break_even import compute_log_wealth_at_fee
from klplug.simulation.costs import build_capacity_table, depends_on_capital
from klplug.simulation.result import Simulation
from klplug.utils.typing import FloatArray

MAX_PLOTTED_MEMBERS = 30
_MAX_POINTS_PER_CHART = 24_000
_MAX_ABS_LOG_WEALTH = 650.0  # leaves a margin below 709.8, where exp overflows
_FEE_RANGE_FRACTIONS = np.array([0, 0.1, 0.2, 0.4, 0.6, 0.8, 1])
_OTHER_ASSETS_COLOR = "#d5dae0"


def compute_max_bins(result_count: int) -> int:
    """Return the maximum number of bins in each averaged series of a report on `result_count` results."""
    return min(120, 2400 // result_count)


def plot_wealth(runs: Sequence[ComparedRun], market: Market) -> Any:
    """Plot wealth on a log scale. The line of a ruined run ends with a marker."""
    log_curves = [curve[np.isfinite(curve)] for curve in (run.log_wealth for run in runs)]
    plotted_indices = [select_extreme_indices(curve, _compute_max_points(len(runs))) for curve in log_curves]
    log_curves = [curve[indices] for curve, indices in zip(log_curves, plotted_indices, strict=True)]
    # The extra curve is the initial wealth, which counts toward the range that determines the tick spacing.
    (*curves, _), y_axis = _scale_wealth_curves([*log_curves, np.zeros(1)], "Wealth")
    traces = []
    for run, indices, curve, style in zip(runs, plotted_indices, curves, build_trace_styles(runs), strict=True):
        times = get_time_index(market)[indices]
        traces.append(go.Scatter(x=times, y=curve, **style | ({"mode": "markers"} if len(indices) == 1 else {})))
        if len(indices) and not run.growth.all():
            marker = {"symbol": "x", "size": 10, "color": style["line"]["color"]}
            last_point = {"x": times[-1:], "y": curve[-1:], "text": ["ruined"], "textposition": "bottom left"}
            traces.append(go.Scatter(**last_point, **style | {"mode": "markers+text"}, marker=marker, showlegend=False))
    return create_line_figure(traces, 440, build_time_axis(market), y_axis)


def plot_drawdown(runs: Sequence[ComparedRun], market: Market) -> Any:
    """Plot the relative loss from the running maximum of wealth."""
    traces = []
    for run, style in zip(runs, build_trace_styles(runs), strict=True):
        log_wealth = run.log_wealth
        drawdown = np.expm1(log_wealth - np.maximum.accumulate(np.maximum(log_wealth, 0)))
        indices = select_extreme_indices(drawdown, min(_compute_max_points(len(runs)), 1000))
        style["line"]["width"] = 1.1
        traces.append(go.Scatter(x=get_time_index(market)[indices], y=drawdown[indices], **style))
    y_axis = {"title": "Below the peak", "tickformat": ".1~%"}
    return create_line_figure(traces, 300, build_time_axis(market), y_axis)


def plot_wealth_and_drawdown(runs: Sequence[ComparedRun], market: Market) -> Any:
    """Plot wealth above drawdown, on a shared time axis."""
    figure, drawdown_figure = plot_wealth(runs, market), plot_drawdown(runs, market)
    figure.add_traces([trace.update(yaxis="y2", showlegend=False) for trace in drawdown_figure.data])
    drawdown_axis = drawdown_figure.layout.yaxis.to_plotly_json() | {"domain": [0, 0.27]}
    return figure.update_layout(height=560, yaxis_domain=[0.33, 1], yaxis2=drawdown_axis, xaxis_anchor="y2")


def plot_turnover(runs: Sequence[ComparedRun], market: Market) -> Any:
    """Plot the mean turnover in each bin of periods."""
    traces = []
    for run, style in zip(runs, build_trace_styles(runs, 40), strict=True):
        if run.simulation:
            bin_starts, mean_turnover = compute_bin_means(run.simulation.outputs.turnover, compute_max_bins(len(runs)))
            traces.append(go.Scatter(x=get_time_index(market)[bin_starts], y=mean_turnover, **style))
    y_axis = {"title": "Share of wealth traded", "rangemode": "tozero", "tickformat": ".1~%"}
    return create_line_figure(traces, 340, build_time_axis(market), y_axis)


def plot_wealth_against_fee(runs: Sequence[ComparedRun], break_even_fees: Sequence[float]) -> Any:
    """Plot final wealth against the fee, running one backtest for each point. Every run must have a simulation.

    The fee range covers 25 bp, the fee of each result, and each break-even fee up to 1%.
    """
    results = [run.simulation for run in runs if run.simulation]
    max_result_fee = max(list_fee_rates(result.config.fee).max() for result in results)
    max_fee = max(0.0025, max_result_fee, *(1.2 * fee for fee in break_even_fees if fee <= 0.01))
    fees = _FEE_RANGE_FRACTIONS * min(math.ceil(max_fee * 2000) / 2000, 0.99)  # rounded up to 5 bp
    tasks = (joblib.delayed(compute_log_wealth_at_fee)(result, fee) for result in results for fee in fees)
    log_wealth = np.reshape(joblib.Parallel(n_jobs=-1, backend="threading")(tasks), (len(results), -1))
    curves, y_axis = _scale_wealth_curves(list(log_wealth), "Final wealth")
    traces = [
        go.Scatter(x=fees * 1e4, y=curve, **style | {"mode": "lines+markers"})
        for curve, style in zip(curves, build_trace_styles(runs, 40), strict=True)
    ]
    return create_line_figure(traces, 340, {"title": {"text": "Fee (basis points)", "standoff": 4}}, y_axis)


def plot_capacity(runs: Sequence[ComparedRun], capitals: Iterable[float] | None, periods_per_year: float | None) -> Any:
    """Plot the annual return against the initial capital, running one backtest for each point."""
    results, styles = [], []
    for run, style in zip(runs, build_trace_styles(runs, 40), strict=True):
        if run.simulation and depends_on_capital(run.simulation):
            results.append(run.simulation)
            styles.append(style)
    tables = [build_capacity_table(results[0], capitals, periods_per_year)]
    tasks = (joblib.delayed(build_capacity_table)(result, tables[0].index, periods_per_year) for result in results[1:])
    tables += joblib.Parallel(n_jobs=-1, backend="threading")(tasks)
    traces = [
        go.Scatter(x=table.index, y=table["annual_return"], **style | {"mode": "lines+markers"})
        for table, style in zip(tables, styles, strict=True)
    ]
    x_axis = {"title": {"text": "Initial capital", "standoff": 4}, "type": "log", "dtick": 1, "exponentformat": "B"}
    return create_line_figure(traces, 340, x_axis, {"title": "Annual return after costs", "tickformat": ".1~%"})


def plot_weights(result: Simulation, max_bins: int, asset_colors: dict[int, str]) -> Any:
    """Plot the weights of the assets with the largest mean absolute weight, and the sum of the others.

    `asset_colors` has the color of each asset in the report's earlier charts, and receives those of the new assets.
    """
    bin_starts, weights = compute_bin_means(result.outputs.weights, max_bins)
    mean_abs_weights = np.abs(weights).mean(axis=0)
    ranked_assets = np.argsort(-mean_abs_weights, kind="stable")[: np.count_nonzero(mean_abs_weights)]
    palette = (*SERIES_COLORS, _OTHER_ASSETS_COLOR)[
        : len(SERIES_COLORS) + (len(ranked_assets) <= len(SERIES_COLORS) + 1)
    ]
    top_assets, other_assets = np.split(ranked_assets, [len(palette)])
    colors = (*_assign_colors(top_assets.tolist(), palette, asset_colors), _OTHER_ASSETS_COLOR)
    asset_names = format_asset_names(result.market)
    labels = [asset_names[asset] for asset in top_assets]
    series = [weights[:, asset] for asset in top_assets]
    if len(other_assets):
        labels.append(f"{len(other_assets):,} others")
        series.append(weights[:, other_assets].sum(axis=1))
    has_short_positions = weights.min() < -1e-9  # negative weights cannot be stacked
    times = get_time_index(result.market)[np.append(bin_starts, result.market.periods - 1)]
    traces = []
    for label, values, color in zip(escape_labels(labels, 30), series, colors, strict=False):
        line = {"color": color, "width": 1.4 if has_short_positions else 0, "shape": "hv"}
        fill = {} if has_short_positions else {"stackgroup": "weights", "fillcolor": color}
        traces.append(go.Scatter(x=times, y=np.append(values, values[-1]), name=label, mode="lines", line=line, **fill))
    y_axis = {"title": "Weight", "tickformat": ".1~%", "range": None if has_short_positions else [0, 1]}
    return create_line_figure(traces, 300, build_time_axis(result.market), y_axis)


def _assign_colors(assets: list[int], palette: Sequence[str], asset_colors: dict[int, str]) -> list[str]:
    """Return distinct colors for `assets`. Each keeps its entry in `asset_colors`, unless an earlier one has it too."""
    owners = {asset_colors[asset]: asset for asset in reversed(assets) if asset_colors.get(asset) in palette}
    colors = {asset: color for color, asset in owners.items()}
    free_colors = iter(
        sorted((color for color in palette if color not in owners), key=list(asset_colors.values()).count)
    )
    for asset in assets:
        if asset not in colors:
            colors[asset] = next(free_colors)
            asset_colors.setdefault(asset, colors[asset])
    return [colors[asset] for asset in assets]


def plot_active_members(result: Simulation, max_bins: int) -> Any:
    """Plot the fraction of each bin in which a member was active, for the most active members."""
    bin_starts, active_fractions = compute_bin_means(result.outputs.trace, max_bins)
    member_indices = np.sort(np.argsort(-active_fractions.sum(axis=0), kind="stable")[:MAX_PLOTTED_MEMBERS])
    heatmap = go.Heatmap(
        x=get_time_index(result.market)[bin_starts],
        y=escape_labels((result.trace_names[index] for index in member_indices), 48),
        z=active_fractions.T[member_indices].astype(np.float32),
        zmin=0,
        zmax=1,
        ygap=3,
        colorscale=[[0, "#f1f4f8"], [1, SERIES_COLORS[0]]],
        showscale=False,
        hovertemplate="%{y}<br>%{x}: active %{z:.0%} of the time<extra></extra>",
    )
    x_axis = build_time_axis(result.market) | {"showgrid": False}
    y_axis = {"type": "category", "autorange": "reversed", "showgrid": False, "dtick": 1}
    return create_figure([heatmap], 90 + 22 * len(member_indices), xaxis=x_axis, yaxis=y_axis)


def format_asset_names(market: Market) -> list[str]:
    """Return the label of each asset."""
    return [asset if isinstance(asset, str) else f"asset {asset}" for asset in market.assets]


def create_line_figure(traces: list[Any], height: int, x_axis: dict[str, Any], y_axis: dict[str, Any]) -> Any:
    """Return a figure with a legend, whose hover label lists every trace."""
    return create_figure(traces, height, xaxis=x_axis, yaxis=y_axis, hovermode="x unified", showlegend=True)


def _compute_max_points(result_count: int) -> int:
    return min(3000, _MAX_POINTS_PER_CHART // result_count)


def get_time_index(market: Market) -> pd.Index:
    """Return the x coordinate of each period."""
    dates = market.dates
    if isinstance(dates, pd.DatetimeIndex):
        return dates.tz_localize(None)  # Plotly does not support time zones, so use local time
    return dates if dates.dtype.kind in "iuf" else pd.RangeIndex(len(dates))


def build_time_axis(market: Market) -> dict[str, Any]:
    """Return the layout of the x axis for `get_time_index`."""
    return {} if isinstance(market.dates, pd.DatetimeIndex) else {"title": {"text": "Period", "standoff": 4}}


def build_trace_styles(runs: Sequence[ComparedRun], max_label_length: int = MAX_LABEL_LENGTH) -> list[dict[str, Any]]:
    """Return the `Scatter` keywords of each run. Its color is the same in every chart, and gray for the benchmark."""
    labels = escape_labels((run.label for run in runs), max_label_length)
    styles, colored_count = [], 0
    for label, run in zip(labels, runs, strict=True):
        if run.is_benchmark:
            color, dash = BENCHMARK_COLOR, "solid"
        else:
            cycle_index, color_index = divmod(colored_count, len(SERIES_COLORS))
            color, dash = SERIES_COLORS[color_index], ("solid", "dash", "dot")[cycle_index % 3]
            colored_count += 1
        line = {"color": color, "width": 1.6, "dash": dash}
        styles.append({"name": label, "legendgroup": label, "line": line, "mode": "lines"})
    return styles


def _scale_wealth_curves(log_curves: Sequence[FloatArray], title: str) -> tuple[list[FloatArray], dict[str, Any]]:
    """Return the y values and the y axis for curves of log wealth.

    The result is wealth on a log axis or, if that could overflow, log10 of wealth on a linear axis. Ruin becomes NaN.
    """
    log_curves = [np.where(np.isfinite(curve), curve, np.nan) for curve in log_curves]
    log_values = np.nan_to_num(np.concatenate(log_curves))
    if np.abs(log_values).max() > _MAX_ABS_LOG_WEALTH:
        return [curve / math.log(10) for curve in log_curves], {"title": f"log₁₀ of {title.lower()}"}
    axis: dict[str, Any] = {"type": "log", "title": title, "hoverformat": ".4~g", "exponentformat": "power"}
    # By default Plotly labels every minor tick on a range of one or two decades, and the labels overlap.
    decade_count = np.ptp(log_values) / math.log(10)
    if decade_count < 3:
        axis |= {"minorloglabels": "complete", "tickformat": "~g", "dtick": "D2" if decade_count > 0.7 else None}
    else:
        axis["dtick"] = math.ceil(decade_count / 7)
    return list(map(np.exp, log_curves)), axis
