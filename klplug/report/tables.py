"""Formatting of metrics as text tables, for reports, notebooks and the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klplug.market.data_parameter import DataParameter
from klplug.market.dated_table import DatedTable
from klplug.simulation.costs import compute_annual_costs
from klplug.simulation.result import Simulation
from klplug.stats.metrics import METRICS
from klplug.sweeps.cell_metrics import EXCESS_SHARPE, get_column_name
from klplug.sweeps.results import SweepResults
from klplug.utils.formatting import format_label, truncate_text

_COLUMN_METRICS = {name: metric for name, metric in METRICS.items() if metric.header and metric.group == "basic"}
_MAX_STRATEGY_LENGTH = 120


class TextTable(NamedTuple):
    """A table of formatted cells. The first `text_column_count` columns are left-aligned; the others hold numbers."""

    header: list[str]
    rows: list[list[str]]
    text_column_count: int = 1
    cell_colors: list[list[str]] | None = None
    """The CSS background color of each cell, or an empty string."""


def format_number(value: float, format_spec: str) -> str:
    """Format `value` with `format_spec`, in scientific notation if it is large, or as "-" if it is NaN."""
    if math.isnan(value):
        return "-"
    if abs(value) < 1e4 or format_spec == ",.0f":
        return format(value, f"z{format_spec}")
    return f"{100 * value:.1e}%" if format_spec.endswith("%") else f"{value:.1e}"


def format_wealth(log_wealth: float) -> str:
    """Format `exp(log_wealth)` with four significant digits, even if it overflows a float."""
    if log_wealth == -math.inf:
        return "ruined"
    if abs(log_wealth) < 700:
        return f"{math.exp(log_wealth):#.4g}".removesuffix(".")
    exponent, fraction = divmod(log_wealth / math.log(10), 1)
    return f"{10**fraction:.3f}e{exponent:+.0f}"


def list_fee_rates(fee: Any) -> "pd.Series[float]":
    """Return every rate in a fee of any form."""
    return pd.Series(fee.values.ravel() if isinstance(fee, DataParameter) else fee, dtype=float)


def format_fee(fee: Any) -> str:
    """Format one fee rate, or the range of the rates by asset or by date, in basis points."""
    if isinstance(fee, int | float):
        return f"{fee * 1e4:.4g} bp"
    rates, key = list_fee_rates(fee), "date" if isinstance(fee, DatedTable) else "asset"
    return f"{rates.min() * 1e4:.4g} to {rates.max() * 1e4:.4g} bp, by {key}"


def format_break_even_fee(fee: float) -> str:
    """Format a break-even fee, which is 0 or infinite if the strategy never or always beats the benchmark."""
    return "never ahead" if fee == 0 else "always ahead" if fee == math.inf else format_fee(fee)


def format_scenario(scenario: Mapping[str, Any]) -> str:
    """Format the market and the trading terms that `Plan.describe_scenario` returns."""
    other_terms = [
        f"{key} {format_label(value) if key == 'costs' else value}"
        for key, value in scenario.items()
        if key not in ("market", "fee")
    ]
    return ", ".join([truncate_text(scenario["market"], 60), format_fee(scenario["fee"]), *other_terms])


def format_axis(values: Sequence[Any]) -> str:
    """Format the values of an axis, omitting the middle of a long one."""
    if len(values) <= 12:
        return ", ".join(truncate_text(format_label(value), 200) for value in values)
    return f"{format_axis(values[:5])} … {format_axis(values[-2:])} ({len(values):,} values)"


def build_cost_summary(results: Sequence[Simulation], periods_per_year: float | None) -> TextTable:
    """Return one row for each result: the annualized mean of each column of its costs, and their total."""
    costs = pd.DataFrame([compute_annual_costs(result, periods_per_year) for result in results]).fillna(0.0)
    rows = [
        [truncate_text(result.label, _MAX_STRATEGY_LENGTH), *(f"{cost:.2%}" for cost in (*values, values.sum()))]
        for result, values in zip(results, costs.to_numpy(), strict=True)
    ]
    return TextTable(["Strategy", *(name.capitalize() for name in costs.columns), "Total"], rows, 1)


def build_metrics_table(labels: Sequence[str], summaries: Sequence[Mapping[Any, Any]]) -> TextTable:
    """Return one row for each label: its final wealth, and the metrics that have a column header."""
    rows = [
        [
            truncate_text(label, _MAX_STRATEGY_LENGTH),
            format_wealth(summary["final_log_wealth"]),
            *(format_number(summary[name], metric.format_spec) for name, metric in _COLUMN_METRICS.items()),
        ]
        for label, summary in zip(labels, summaries, strict=True)
    ]
    return TextTable(["Strategy", "Wealth", *(str(metric.header) for metric in _COLUMN_METRICS.values())], rows)


def build_risk_table(labels: Sequence[str], summaries: Sequence[Mapping[str, Any]]) -> TextTable:
    """Return one row for each label, with the metrics in `summaries` that `build_metrics_table` omits."""
    names = [
        name
        for group in ("relative", "tail")
        for name in summaries[0]
        if name in METRICS and METRICS[name].group == group
    ]
    rows = [
        [
            truncate_text(label, _MAX_STRATEGY_LENGTH),
            *(format_number(summary[name], METRICS[name].format_spec) for name in names),
        ]
        for label, summary in zip(labels, summaries, strict=True)
    ]
    return TextTable(["Strategy", *(str(METRICS[name].header) for name in names)], rows)


def build_winners_table(sweep: SweepResults, max_rows: int) -> TextTable:
    """Return the first `max_rows` winners of `sweep` with their significance tests."""
    header = [
        "Market and terms",
        "Winner",
        "Verdict",
        "Trials",
        "Excess Sharpe",
        "p-value",
        "Deflated Sharpe",
        "Overfitting",
    ]
    rows = [
        [
            format_scenario(winner.setting),
            truncate_text(winner.strategy, _MAX_STRATEGY_LENGTH),
            winner.verdict,
            f"{winner.trials:,}",
            format_number(winner.excess_sharpe, ".2f"),
            format_number(winner.p_value, ".2g"),
            format_number(winner.deflated_sharpe, ".3f"),
            format_number(winner.overfitting_probability, ".0%"),
        ]
        for winner in sweep.get_first_winners(max_rows)
    ]
    if (criterion := sweep.cell_metrics.criterion).name != EXCESS_SHARPE:
        score_header, format_spec = _get_column_format(criterion.name)
        header[-1:] = []  # the overfitting probability is that of a ranking by excess Sharpe ratio
        header.insert(3, score_header)
        for row, winner in zip(rows, sweep.get_first_winners(max_rows), strict=True):
            row[3:] = [format_number(winner.score, format_spec), *row[3:-1]]
    return TextTable(header, rows, text_column_count=3)


def _get_column_format(name: str) -> tuple[str, str]:
    """Return the header and the format of a metric or of the score."""
    if (metric := METRICS.get(name)) and metric.header:
        return metric.header, metric.format_spec
    return name.replace("_", " ").capitalize(), "#.4g"


def build_best_cells_table(sweep: SweepResults, max_rows: int) -> TextTable:
    """Return the cells that the sweep's `by` ranks highest, with their optional metrics.

    Each scenario gets an equal share of `max_rows`; otherwise the one with the lowest fee would fill the table.
    """
    plan = sweep.plan
    cells = sweep.table.iloc[np.argsort(-sweep.rank_keys, kind="stable")]
    cells = cells[cells["error"].isna()]
    cells = cells.groupby(cells.index // plan.configuration_count).head(max(max_rows // plan.scenario_count, 1))
    cells = cells.iloc[np.argsort(cells.index // plan.configuration_count, kind="stable")[:max_rows]]
    metrics = build_metrics_table([str(plan.build_strategy(index)) for index in cells.index], cells.to_dict("records"))
    header = [*metrics.header[:2], "Excess Sharpe", *metrics.header[2:]]
    rows = [
        [*row[:2], format_number(excess_sharpe, ".2f"), *row[2:]]
        for row, excess_sharpe in zip(metrics.rows, cells["excess_sharpe"], strict=True)
    ]
    for name in sweep.cell_metrics.optional_columns:
        if name == "information_ratio":  # the same as the excess Sharpe ratio
            continue
        column_header, format_spec = _get_column_format(name)
        position = 1 if name == sweep.cell_metrics.criterion.name else len(header)
        header.insert(position, column_header)
        for row, value in zip(rows, cells[get_column_name(name, plan.parameter_columns)], strict=True):
            row.insert(position, format_number(value, format_spec))
    if plan.scenario_count == 1:
        return TextTable(header, rows)
    for row, cell_index in zip(rows, cells.index, strict=True):
        row.insert(0, format_scenario(plan.describe_scenario(cell_index // plan.configuration_count)))
    return TextTable(["Market and terms", *header], rows, text_column_count=2)


def build_message_table(sweep: SweepResults, messages: Mapping[int, str], max_rows: int) -> TextTable:
    """Return the first `max_rows` of `messages`, which are errors or warnings by cell index."""
    rows = [
        [
            str(cell_index),
            truncate_text(sweep.plan.format_cell_name(cell_index), _MAX_STRATEGY_LENGTH),
            truncate_text(messages[cell_index], 300),
        ]
        for cell_index in sorted(messages)[:max_rows]
    ]
    return TextTable(["Row", "Strategy", "Message"], rows, text_column_count=3)
