"""`klplug compare-solvers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from klplug.cli import options
from klplug.cli.arguments import load_plugins, parse_fees, resolve_fees
from klplug.cli.cost_options import CostOptions
from klplug.cli.data_source import load_market
from klplug.cli.output import build_result_records, print_account_events, print_json, print_table
from klplug.cli.term_options import TradingTerms
from klplug.cli.validation import check_output_paths
from klplug.errors import ParameterError
from klplug.utils.progress import open_progress_bar
from klplug.utils.specs import parse_spec

if TYPE_CHECKING:
    from klplug.strategies.base import Strategy


def run_compare_solvers(
    data_source: options.DataSource,
    *,
    constraint: Annotated[str | None, Option(help="A name or a formula in z. [default: normal]")] = None,
    link: Annotated[str | None, Option(help="A name or a formula in m. [default: linear]")] = None,
    strategy: Annotated[str, Option("--strategy", "-s", help="The other parameters, such as kl:phi=1.")] = "kl",
    fee: options.Fee = "0",
    terms: TradingTerms,
    cost_options: CostOptions,
    input_options: options.InputOptions,
    periods_per_year: options.PeriodsPerYear = None,
    table_path: Annotated[
        Path | None, Option("--table", help="Write the steps of each period to this CSV or Parquet file.")
    ] = None,
    report_path: options.ReportPath = None,
    as_json: options.JsonFlag = False,
    plugin_paths: options.PluginFiles = None,
) -> None:
    """Measure how far the lemmas' step is from the exact step on a market."""
    from klplug.api.solver_comparison import compare_solvers
    from klplug.io.export import write_table
    from klplug.report.solver_tables import build_runs_table, build_steps_table

    check_output_paths([table_path, report_path], [data_source], plugin_paths)
    load_plugins(plugin_paths)
    default_rate, asset_rates = parse_fees(fee)
    kl_strategy = _build_strategy(strategy, constraint=constraint, link=link)
    market = load_market(data_source, input_options, periods_per_year)
    terms["costs"] = cost_options.build_models(data_source, input_options)
    fees = resolve_fees(default_rate, asset_rates, [market])
    with open_progress_bar("compare-solvers", 3 * market.periods) as update_progress:
        comparison = compare_solvers(kl_strategy, market, fees, keep_weights=False, progress=update_progress, **terms)
    results = [comparison.lemma, comparison.exact]
    summaries = [result.summary(periods_per_year) for result in results]
    steps = comparison.table.reset_index(names="date" if market.dates.dtype.kind == "M" else "period")

    print_account_events(results)
    if table_path:
        write_table(steps, table_path)
    if report_path:
        comparison.report(report_path, periods_per_year)
    if as_json:
        document = {"market": market.name, "summary": comparison.summary()}
        print_json(document | {"results": build_result_records(results, summaries), "steps": steps.to_dict("records")})
    else:
        runs_table, steps_table = build_runs_table(comparison, periods_per_year), build_steps_table(comparison)
        print_table(runs_table.header, runs_table.rows, f"Two backtests of {comparison.lemma.label}")
        print()
        print_table(steps_table.header, steps_table.rows, "Both steps from each belief of the lemma run")


def _build_strategy(spec: str, **curve_specs: str | None) -> Strategy:
    from klplug.strategies.base import strategy as parse_strategy

    changes = {key: text for key, text in curve_specs.items() if text is not None}
    for key in parse_spec(spec)[1]:
        if (curve_key := key.partition(".")[0]) in changes:
            raise ParameterError(f"`{curve_key}` conflicts with {key} in `strategy`; give only one of them")
    return parse_strategy(spec).with_parameters(**changes)
