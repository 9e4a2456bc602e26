"""`klplug sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from klplug.cli import options
from klplug.cli.arguments import is_fee_file, load_plugins, parse_fees, parse_number, resolve_fees
from klplug.cli.cost_options import CostOptions
from klplug.cli.data_source import load_market
from klplug.cli.diagnostics import print_diagnostic
from klplug.cli.grid_options import GridOptions, parse_axis
from klplug.cli.metric_options import MetricFlags
from klplug.cli.output import print_json, print_stderr, print_table
from klplug.cli.term_options import TradingTermAxes
from klplug.cli.validation import check_output_paths
from klplug.errors import ParameterError

if TYPE_CHECKING:
    from klplug.api.sweep import Sweep
    from klplug.market.market import Market

_MAX_BEST_CELLS = 12
_MAX_WINNERS = 30


def run_sweep(
    context: Context,
    data_sources: options.DataSources,
    *,
    grid_options: GridOptions,
    fee: Annotated[
        list[str] | None, Option(help="An axis such as 0,10bp,25bp; or one value: 10bp,AAA=25bp or a file. Repeatable.")
    ] = None,
    term_axes: TradingTermAxes,
    cost_options: CostOptions,
    by: Annotated[str, Option(help="The metric that selects the winners, such as sortino or cvar.")] = "excess_sharpe",
    metrics: Annotated[
        list[str] | None, Option("--metric", help="Add a metric to the table, such as cvar, or all. Repeatable.")
    ] = None,
    input_options: options.InputOptions,
    metric_flags: MetricFlags,
    table_path: Annotated[
        Path | None, Option("--out", "-o", help="Write the table to this CSV, Parquet or xlsx file.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(help="Save finished cells in this file. [default: a temporary one beside --out or --report]"),
    ] = None,
    report_path: options.ReportPath = None,
    title: options.ReportTitle = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Backtest a grid of parameters, and test the winner's significance. Run it again to resume."""
    from klplug.api.sweep import sweep

    output_path = table_path or report_path
    temporary_checkpoint = Path(f"{output_path}.partial") if output_path and not checkpoint else None
    checkpoint = checkpoint or temporary_checkpoint
    input_paths = [*(grid_options.plugin_paths or ()), *metric_flags.list_input_paths()]
    check_output_paths([report_path, checkpoint], data_sources, input_paths, table_path)
    load_plugins(grid_options.plugin_paths)
    strategies, grid = grid_options.build_strategies(), grid_options.parse_grid()
    markets = [load_market(source, input_options, metric_flags.periods_per_year) for source in data_sources]
    term_axes["costs"] = cost_options.build_axis(data_sources, input_options)
    results = sweep(
        strategies,
        grid,
        markets,
        _parse_fee_axis(fee or ["0"], markets),
        by=by,
        metrics=metrics or (),
        n_jobs=grid_options.n_jobs,
        scheduler=grid_options.scheduler,
        checkpoint=checkpoint,
        **metric_flags.load_keywords(),
        **term_axes,
    )
    if results.resumed:
        print_stderr(f"Resumed: {results.resumed:,} of {results.plan.cell_count:,} cells came from {checkpoint}.")
    has_successful_cell = len(results.errors) < results.plan.cell_count
    if table_path and has_successful_cell:
        results.write(table_path)
    if report_path and has_successful_cell:
        results.report(report_path, title=title)
    if temporary_checkpoint and results.foreign_row_count:
        print_stderr(f"{temporary_checkpoint} is kept, because it also holds cells that are not in this sweep's table.")
    elif temporary_checkpoint:
        temporary_checkpoint.unlink()
    if not has_successful_cell:
        raise ParameterError(f"every cell failed; the first error is: {results.errors[0]}")
    _print_cell_warnings(results, context)
    if as_json:
        _print_sweep_json(results)
    else:
        _print_sweep_tables(results, context)


def _parse_fee_axis(texts: list[str], markets: list[Market]) -> list[Any]:
    fees: list[Any] = []
    for text in texts:
        if "=" in text or is_fee_file(text):
            fees.append(resolve_fees(*parse_fees(text), markets))
        else:
            fees += [parse_number("--fee", str(value)) for value in parse_axis("--fee", text)]
    return fees


def _print_cell_warnings(results: Sweep, context: Context) -> None:
    for outcome, messages in (("failed", results.errors), ("gave a warning", results.warnings)):
        if messages:
            first_row = min(messages)
            summary = f"{len(messages):,} of {results.plan.cell_count:,} cells {outcome}"
            print_diagnostic(f"warning: {summary}; row {first_row}: {messages[first_row]}", context)


def _print_sweep_json(results: Sweep) -> None:
    winners = [vars(winner) | {"significant": winner.significant} for winner in results.winners]
    records = results.table.astype(object).where(results.table.notna(), None).to_dict("records")
    print_json({"winners": winners, "results": records})


def _print_sweep_tables(results: Sweep, context: Context) -> None:
    from klplug.report.tables import build_best_cells_table, build_winners_table

    best_cells = build_best_cells_table(results, _MAX_BEST_CELLS)
    winners = build_winners_table(results, _MAX_WINNERS)
    title = f"The best of {results.plan.cell_count:,} cells"
    if (criterion := results.cell_metrics.criterion).name != "excess_sharpe":
        title += f", by {criterion.label}"
    print_table(best_cells.header, best_cells.rows, title, best_cells.text_column_count)
    print()
    if winners.rows:
        suffix = f" (the first {_MAX_WINNERS})" if results.plan.scenario_count > _MAX_WINNERS else ""
        print_table(winners.header, winners.rows, f"Significance of the winners{suffix}", winners.text_column_count)
    else:
        print_diagnostic(results.no_winner_message, context)
