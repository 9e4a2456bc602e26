"""Tables and JSON on standard output, and single lines on standard error."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from klplug.utils.json_format import format_json

if TYPE_CHECKING:
    from klplug.api.backtest import Result
    from klplug.simulation.baseline import Baseline

_CONSOLE_WIDTH = 10_000  # wide enough that Rich never wraps or truncates a cell


def strip_control_characters(text: object) -> str:
    """Replace each run of control characters with a space, so that input data cannot inject terminal escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", str(text))


def print_stderr(message: str) -> None:
    """Print `message` as one line on standard error."""
    print(strip_control_characters(message), file=sys.stderr, flush=True)


def print_table(
    header: Sequence[object], rows: Iterable[Sequence[object]], title: str = "", text_column_count: int = 1
) -> None:
    """Print a table without interpreting markup. The first `text_column_count` columns are left-aligned."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        alignment: Literal["left", "right"] = "left" if index < text_column_count else "right"
        table.add_column(Text(strip_control_characters(name)), justify=alignment)
    for row in rows:
        table.add_row(*(Text(strip_control_characters(cell)) for cell in row))
    console = Console(width=_CONSOLE_WIDTH)
    if title:
        console.print(Text(strip_control_characters(title), style="bold"))
    console.print(table)


def print_metrics_table(labels: list[str], summaries: list[dict[str, Any]], title: str = "") -> None:
    """Print one row of metrics for each label and its `Result.summary`."""
    from klplug.report.tables import build_metrics_table

    table = build_metrics_table(labels, summaries)
    print_table(table.header, table.rows, title)


def print_comparison(results: list[Result], baseline: Baseline) -> None:
    """Print the metrics of `results`. With a benchmark, add its row, and a table of the relative metrics."""
    from klplug.report.runs import list_runs, summarize_run
    from klplug.report.tables import build_risk_table

    runs = list_runs(results, baseline.benchmark)
    labels, summaries = [run.label for run in runs], [summarize_run(run, baseline) for run in runs]
    print_metrics_table(labels, summaries)
    if baseline.benchmark:
        table = build_risk_table(labels, summaries)
        print()
        print_table(table.header, table.rows, f"Against {baseline.benchmark.label}")


def print_account_events(results: list[Result]) -> None:
    """Print one line on standard error for a result's forced sales, and one for its limit breaches."""
    from klplug.utils.calendar import format_timestamp
    from klplug.utils.formatting import format_list

    for result in results:
        if result.breach_periods:
            print_stderr(f"{result.label}: {result.breach_periods:,} periods start outside a limit; see --report")
        sales = result.forced_sales[["asset", "weight"]].itertuples()
        if texts := [
            f"{asset} ({weight:.1%} of the wealth, {format_timestamp(date)})" for date, asset, weight in sales
        ]:
            print_stderr(f"{result.label}: forced sales: {format_list(texts, 5)}; see --delisting-return")


def build_result_records(results: list[Result], summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the `results` array of a JSON document."""
    return [
        {
            "strategy": str(result.strategy),
            **summary,
            "next_weights": result.next_weights.to_dict(),
            "forced_sales": result.forced_sales.reset_index(names="period").to_dict("records"),
            "warnings": result.warnings,
            **({"breach_periods": result.breach_periods} if result.config.limits else {}),
            **({"annual_costs": _get_annual_costs(result, summary)} if result.config.costs else {}),
        }
        for result, summary in zip(results, summaries, strict=True)
    ]


def _get_annual_costs(result: Result, summary: dict[str, Any]) -> dict[Any, float]:
    from klplug.simulation.costs import compute_annual_costs

    return compute_annual_costs(result, summary["periods_per_year"]).to_dict()


def print_cost_table(results: list[Result], periods_per_year: float | None) -> None:
    """Print the annual cost of the fee and of each model, if there is a model."""
    if any(result.config.costs for result in results):
        from klplug.report.tables import build_cost_summary

        table = build_cost_summary(results, periods_per_year)
        print()
        print_table(table.header, table.rows, "Costs, as the reduction of the return in a year")


def print_json(document: Any) -> None:
    """Print `document` as JSON, with null for NaN and infinity."""
    print(format_json(document))
