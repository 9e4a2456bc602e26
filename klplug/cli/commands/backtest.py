"""`klplug backtest` and `klplug demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from klplug.cli import options
from klplug.cli.arguments import build_strategies, load_plugins, parse_fees, resolve_fees
from klplug.cli.cost_options import CostOptions
from klplug.cli.data_source import load_market
from klplug.cli.metric_options import MetricFlags
from klplug.cli.output import (
    build_result_records,
    print_account_events,
    print_comparison,
    print_cost_table,
    print_json,
    print_metrics_table,
    strip_control_characters,
)
from klplug.cli.term_options import TradingTerms
from klplug.cli.validation import check_output_paths
from klplug.engine.config import DEFAULT_BENCHMARK
from klplug.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from klplug.api.backtest import Result
    from klplug.market.market import Market
    from klplug.strategies.base import Strategy


def run_backtest(
    data_source: options.DataSource,
    *,
    strategy: Annotated[
        list[str] | None, Option("--strategy", "-s", help="Such as kl:link=log. Repeatable. [default: kl, market, crp]")
    ] = None,
    members: options.Members = None,
    fee: options.Fee = "0",
    terms: TradingTerms,
    cost_options: CostOptions,
    input_options: options.InputOptions,
    metric_flags: MetricFlags,
    weights_path: Annotated[
        Path | None, Option("--weights", help="Write the weights held to this CSV, Parquet or xlsx file.")
    ] = None,
    report_path: options.ReportPath = None,
    title: options.ReportTitle = None,
    as_json: options.JsonFlag = False,
    plugin_paths: options.PluginFiles = None,
) -> None:
    """Compare strategies on a market."""
    from klplug.simulation.baseline import MetricOptions
    from klplug.simulation.benchmark import build_benchmark_config

    check_output_paths(
        [report_path], [data_source], [*(plugin_paths or ()), *metric_flags.list_input_paths()], weights_path
    )
    load_plugins(plugin_paths)
    default_rate, asset_rates = parse_fees(fee)
    strategies = build_strategies(strategy or ["kl", DEFAULT_BENCHMARK, "crp"], members)
    _check_tables_not_overwritten(strategies, [weights_path, report_path])
    market = load_market(data_source, input_options, metric_flags.periods_per_year)
    terms["costs"] = cost_options.build_models(data_source, input_options)
    fees = resolve_fees(default_rate, asset_rates, [market])
    metric_keywords = metric_flags.load_keywords()
    metric_options = MetricOptions().override(**metric_keywords)
    metric_options.check_market(market)
    keep_weights = bool(weights_path or report_path)
    results = _run_backtests(strategies, market, fee=fees, keep_weights=keep_weights, **terms)
    if not strategy and (config := results[0].config).limits is not None:  # the default list has the implied benchmark
        results[1] = results[1].rerun(keep_weights=keep_weights, **build_benchmark_config(config).to_keywords())
    baseline = metric_options.build_baseline(market, results[0].config)

    print_account_events(results)
    if weights_path:
        _write_weights(results, weights_path)
    if report_path:
        from klplug.report.backtest_report import write_report

        write_report(results, report_path, title=title, **metric_keywords)
    if as_json:
        summaries = list(map(baseline.summarize_result, results))
        print_json({"market": market.name, "results": build_result_records(results, summaries)})
    else:
        print_comparison(results, baseline)
        print_cost_table(results, baseline.periods_per_year)


def run_demo() -> None:
    """Compare the six variants with the benchmarks on a synthetic market, offline."""
    from klplug.datasets import synthetic

    market = synthetic()
    variants = [f"kl:constraint={h},link={f}" for h in ("normal", "hinge", "hinge2") for f in ("linear", "log")]
    specs = [*variants, "cwmr", DEFAULT_BENCHMARK, "crp"]
    print(f"A synthetic market: {market.periods} periods of {len(market.assets)} assets, seeded and mean-reverting.")
    print("It shows how the strategies behave, not what they would earn.")
    for fee, title in ((0.0, "Without fees"), (0.001, "With a fee of 10 bp")):
        results = _run_backtests(build_strategies(specs, None), market, fee=fee, keep_weights=False)
        print()
        print_metrics_table(specs, [result.summary() for result in results], title)


def _check_tables_not_overwritten(strategies: list[Strategy], output_paths: list[Path | None]) -> None:
    from klplug.live.tables import list_tables

    check_output_paths(output_paths, [table.path for table in list_tables(strategies) if table.path], None)


def _run_backtests(strategies: list[Strategy], market: Market, **keywords: Any) -> list[Result]:
    from klplug.api.backtest import backtest

    results = []
    for strategy in strategies:
        with open_progress_bar(strip_control_characters(strategy), market.periods) as update_progress:
            results.append(backtest(strategy, market, progress=update_progress, **keywords))
    return results


def _write_weights(results: list[Result], path: Path) -> None:
    import pandas as pd

    from klplug.io.export import write_table

    table = pd.concat([result.weights for result in results])
    table.insert(0, "date" if table.index.dtype.kind == "M" else "period", table.index, allow_duplicates=True)
    if len(results) > 1:
        labels = pd.Index([result.label for result in results]).repeat(results[0].market.periods)
        table.insert(0, "strategy", labels, allow_duplicates=True)
    write_table(table, path)
