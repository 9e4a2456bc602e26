"""Heat maps of one metric of a sweep."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from klplug.errors import ParameterError, make_unknown_name_error
from klplug.report.downsampling import compute_bin_size
from klplug.report.style import TEXT_COLOR, create_figure, escape_labels
from klplug.stats.metrics import BASIC_METRICS, METRICS
from klplug.sweeps.cell_metrics import EXCESS_SHARPE, get_column_name
from klplug.sweeps.results import SweepResults
from klplug.utils.formatting import format_label
from klplug.utils.typing import FloatArray

_MAX_AXIS_LENGTH = 120
_MINIMIZED_METRICS = {name for name, metric in METRICS.items() if metric.is_lower_better}
_DIVERGING_COLORSCALE = [[0, "#b5452f"], [0.25, "#eba584"], [0.5, "#f6f5f2"], [0.75, "#84b7dc"], [1, "#175a96"]]
_SEQUENTIAL_COLORSCALE = [[0, "#eef4fa"], [0.5, "#84b7dc"], [1, "#175a96"]]


class MetricCube(NamedTuple):
    """The values of one metric, in an array with one dimension for each of `axes`."""

    values: FloatArray
    axes: dict[str, Sequence[Any]]


def build_cube(sweep: SweepResults, metric: str, scenario_index: int | None = None) -> MetricCube:
    """Return the values of `metric` in one scenario, or in the whole sweep if `scenario_index` is None."""
    if metric not in (choices := (*BASIC_METRICS, *sweep.cell_metrics.optional_columns, EXCESS_SHARPE)):
        if isinstance(metric, str) and metric in METRICS:
            raise ParameterError(f"the sweep did not compute {metric}; add it to `metrics`")
        raise make_unknown_name_error("metric", metric, choices)
    plan, values = sweep.plan, sweep.table[get_column_name(metric, sweep.plan.parameter_columns)].to_numpy()
    axes: dict[str, Sequence[Any]] = {"market": list(plan.markets), **plan.terms} if scenario_index is None else {}
    axes["strategy"] = [template.label for template in plan.get_templates(scenario_index or 0)]
    axes |= dict(zip(plan.parameter_columns, plan.grid.values(), strict=True))
    if scenario_index is not None:
        values = values.reshape(plan.scenario_count, -1)[scenario_index]
    return MetricCube(values.reshape([len(axis_values) for axis_values in axes.values()]), axes)


def plot_heatmap(cube: MetricCube, metric: str, color_range_values: FloatArray | None = None) -> Any:
    """Plot `cube` over its two longest axes, reducing the others to their best value. A failed cell is blank.

    The color scale spans `color_range_values`, by default the plotted values, so that several plots can share it.
    """
    select_best = np.fmin if metric in _MINIMIZED_METRICS else np.fmax
    axis_names, values = list(cube.axes), cube.values
    if len(axis_names) == 1:
        axis_names, values = [*axis_names, ""], values[:, None]
    shape = values.shape
    x_index, y_index, *other_indices = sorted(range(len(axis_names)), key=lambda index: -shape[index])
    values = values.transpose(y_index, x_index, *other_indices).reshape(shape[y_index], shape[x_index], -1)
    values = select_best.reduce(values, axis=2)

    tick_labels, axis_titles = [], []
    for dimension, name in enumerate((axis_names[y_index], axis_names[x_index])):
        axis_values = cube.axes.get(name, [""])
        bin_size = compute_bin_size(len(axis_values), _MAX_AXIS_LENGTH)
        values = select_best.reduceat(values, list(range(0, len(axis_values), bin_size)), axis=dimension)
        tick_labels.append(_format_tick_labels(axis_values[::bin_size]))
        axis_titles.append(escape_labels([name])[0] + (f" (best of each {bin_size})" if bin_size > 1 else ""))
    (y_labels, x_labels), (y_title, x_title) = tick_labels, axis_titles
    values = np.where(np.isfinite(values), values, np.nan)

    reduced_names = [axis_names[index] for index in other_indices if shape[index] > 1]
    title = metric + (f", best over {', '.join(reduced_names)}" if reduced_names else "")
    axis_style = {"type": "category", "showgrid": False, "nticks": 16}
    return create_figure(
        [_build_trace(values, x_labels, y_labels, values if color_range_values is None else color_range_values)],
        min(130 + 36 * len(values), 420),
        title={
            "text": escape_labels([title], 90)[0],
            "font": {"size": 13, "color": TEXT_COLOR},
            "x": 0,
            "xref": "paper",
        },
        modebar_orientation="h",
        xaxis=axis_style | {"title": x_title},
        yaxis=axis_style | {"title": y_title, "visible": len(y_labels) > 1},
    )


def _build_trace(values: FloatArray, x_labels: list[str], y_labels: list[str], color_range_values: FloatArray) -> Any:
    finite_values = color_range_values[np.isfinite(color_range_values)]
    min_value, max_value = (finite_values.min(), finite_values.max()) if finite_values.size else (0.0, 1.0)
    max_abs_value, has_negative_values = max(-min_value, max_value), min_value < 0
    is_annotated = values.shape[1] <= 10 and values.size <= 120 and not np.isnan(values).any()
    format_spec = ".3~g" if max_abs_value < 0.1 else ".2f" if max_abs_value < 1000 else ".1e"
    gap_pixels = 1 if values.size <= 900 else 0
    return go.Heatmap(
        z=values,
        x=x_labels,
        y=y_labels,
        xgap=gap_pixels,
        ygap=gap_pixels,
        colorscale=_DIVERGING_COLORSCALE if has_negative_values else _SEQUENTIAL_COLORSCALE,
        zmin=-max_abs_value if has_negative_values else min_value,
        zmax=max_abs_value,
        colorbar={"thickness": 12, "outlinewidth": 0},
        texttemplate=f"%{{z:{format_spec}}}" if is_annotated else None,
        hovertemplate="%{x}, %{y}: %{z:.4~g}<extra></extra>",
        hoverongaps=False,
    )


def _format_tick_labels(values: Sequence[Any]) -> list[str]:
    """Format `values` with the lowest precision that keeps them distinct."""
    for precision in (4, 6, 9, 17):
        labels = [
            f"{value:.{precision}g}" if isinstance(value, float) and value % 1 else format_label(value)
            for value in values
        ]
        if len(set(labels)) == len(labels):
            break
    return escape_labels(labels, 32)
