"""`klplug walk-forward`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Option

from klplug.cli import options
from klplug.cli.arguments import load_plugins, parse_fees, resolve_fees
from klplug.cli.cost_options import CostOptions
from klplug.cli.data_source import load_market
from klplug.cli.grid_options import GridOptions
from klplug.cli.metric_options import MetricFlags
from klplug.cli.output import (
    build_result_records,
    print_account_events,
    print_comparison,
    print_cost_table,
    print_json,
    print_table,
)
from klplug.cli.term_options import TradingTerms
from klplug.cli.validation import check_output_paths
from klplug.engine.config import DEFAULT_BENCHMARK


@dataclass(frozen=True)
class WalkForwardOptions:
    """The keywords of `walk_forward` that define the selection rule."""

    train: Annotated[int, Option(help="Rank the configurations on this many past periods.")] = 252
    test: Annotated[int, Option(help="Hold each choice for this many periods.")] = 63
    expanding: Annotated[bool, Option("--expanding", help="Rank on all past periods.")] = False
    by: Annotated[str, Option(help="The ranking metric, such as wealth, sharpe or cvar.")] = "wealth"
    top: Annotated[int, Option(help="Fuse this many of the best configurations.")] = 1
    fusion: Annotated[str, Option(help="The fusion rule for --top.")] = "fed"


def run_walk_forward(
    data_source: options.DataSource,
    *,
    grid_options: GridOptions,
    selection_options: WalkForwardOptions,
    fee: options.Fee = "0",
    terms: TradingTerms,
    cost_options: CostOptions,
    input_options: options.InputOptions,
    metric_flags: MetricFlags,
    choices_path: Annotated[
        Path | None, Option("--choices", help="Write the choices to this CSV, Parquet or xlsx file.")
    ] = None,
    report_path: options.ReportPath = None,
    title: options.ReportTitle = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Select from a grid on past periods, and trade the selection out of sample, with fees."""
    from klplug.api.walk_forward import walk_forward
    from klplug.io.export import write_table
    from klplug.simulation.baseline import get_metric_options
    from klplug.simulation.benchmark import build_benchmark_config

    input_paths = [*(grid_options.plugin_paths or ()), *metric_flags.list_input_paths()]
    check_output_paths([report_path], [data_source], input_paths, choices_path)
    load_plugins(grid_options.plugin_paths)
    default_rate, asset_rates = parse_fees(fee)
    strategies, grid = grid_options.build_strategies(), grid_options.parse_grid()
    market = load_market(data_source, input_options, metric_flags.periods_per_year)
    terms["costs"] = cost_options.build_models(data_source, input_options)
    selection_result = walk_forward(
        strategies,
        grid,
        market,
        resolve_fees(default_rate, asset_rates, [market]),
        keep_weights=bool(report_path),
        n_jobs=grid_options.n_jobs,
        scheduler=grid_options.scheduler,
        **asdict(selection_options),
        **metric_flags.load_keywords(),
        **terms,
    )
    benchmark_terms = build_benchmark_config(selection_result.config).to_keywords()
    results = [
        selection_result,
        selection_result.rerun(DEFAULT_BENCHMARK, **benchmark_terms),
        selection_result.rerun("crp"),
    ]
    baseline = get_metric_options(selection_result).build_baseline(selection_result.market, selection_result.config)
    choices = selection_result.strategy.choices  # type: ignore[attr-defined]
    print_account_events(results)
    if choices_path:
        write_table(choices, choices_path)
    if report_path:
        selection_result.report(report_path, title=title)
    if as_json:
        records = build_result_records(results, list(map(baseline.summarize_result, results)))
        print_json({"market": market.name, "results": records, "choices": choices.to_dict("records")})
        return
    print_comparison(results, baseline)
    print_cost_table(results, baseline.periods_per_year)
    print()
    latest_choices = choices[choices["period"] == choices["period"].max()]
    print_table(["Rank", "Strategy"], latest_choices[["rank", "strategy"]].to_numpy().tolist(), "The latest choice", 2)
