"""HTML representations for notebooks. They contain no script, so they also render in an exported notebook."""

import numpy as np

from klplug.report import tables
from klplug.report.downsampling import select_extreme_indices
from klplug.report.html import render_template
from klplug.report.style import SERIES_COLORS
from klplug.simulation.baseline import summarize_result
from klplug.simulation.result import Simulation
from klplug.sweeps.results import SweepResults

_MAX_POINTS = 400
_MAX_TABLE_ROWS = 10
_SVG_WIDTH, _SVG_HEIGHT = 600, 100  # the plot area of the viewBox in notebook.html


def render_result(result: Simulation) -> str:
    """Return the metrics of `result` as an HTML table, and its log wealth as an SVG line."""
    log_wealth = np.append(0.0, result.log_wealth.to_numpy()[: result.ruined_in])
    y = _SVG_HEIGHT * (log_wealth.max() - log_wealth) / (np.ptp(log_wealth) or 1)
    points = " ".join(
        f"{_SVG_WIDTH * index / result.market.periods:.1f},{y[index]:.1f}"
        for index in select_extreme_indices(log_wealth, _MAX_POINTS)
    )
    return render_template(
        "notebook.html",
        caption=f"{result.market.describe()}. Fee {tables.format_fee(result.config.fee)}.",
        tables=[tables.build_metrics_table([result.label], [summarize_result(result)])],
        points=points,
        baseline_y=y[0],
        color=SERIES_COLORS[0],
    )


def render_sweep(sweep: SweepResults) -> str:
    """Return the winners and the best cells of `sweep` as HTML tables."""
    caption = f"{sweep.plan.cell_count:,} backtests, of which {len(sweep.errors):,} failed. All of them are in .table."
    winners = tables.build_winners_table(sweep, _MAX_TABLE_ROWS)
    best_cells = tables.build_best_cells_table(sweep, _MAX_TABLE_ROWS)
    return render_template("notebook.html", caption=caption, tables=[winners, best_cells], points="")
