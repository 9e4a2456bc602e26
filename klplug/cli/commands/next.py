"""`klplug next`."""

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from klplug.cli import options
from klplug.cli.arguments import build_strategies, load_plugins, parse_fees
from klplug.cli.cost_options import CostOptions
from klplug.cli.data_source import load_market
from klplug.cli.limit_options import LIMIT_PARAMETERS, build_limits
from klplug.cli.live_output import discard_native_output, print_next_trade
from klplug.cli.output import print_stderr, strip_control_characters
from klplug.cli.term_options import StoredTerms
from klplug.cli.validation import check_output_paths
from klplug.errors import ParameterError, StateError
from klplug.utils.progress import open_progress_bar
from klplug.utils.specs import format_value

if TYPE_CHECKING:
    from klplug.live.learner import Learner
    from klplug.market.market import Market


def run_next(
    data_source: options.DataSource,
    *,
    strategy: Annotated[
        str | None, Option("--strategy", "-s", help="Such as kl:link=log. [default: from the state]")
    ] = None,
    state_path: Annotated[
        Path | None,
        Option("--state", help="The state file. It stores the strategy, the trading terms and the reader's options."),
    ] = None,
    holdings: Annotated[
        Path | None, Option(help="The account's positions: the columns asset and quantity, with a row cash.")
    ] = None,
    orders_path: Annotated[
        Path | None, Option("--orders", help="Write the orders for --holdings to this CSV, Parquet or xlsx file.")
    ] = None,
    lot_size: Annotated[
        str | None, Option(help="The shares in a lot: 100, or by asset [default=100;AAA=1]. 1 unless given or stored.")
    ] = None,
    prices: Annotated[
        Path | None, Option(help="Prices for the orders, in place of the last closes: the columns asset and price.")
    ] = None,
    rebalance: Annotated[
        bool, Option("--rebalance", help="Give orders even if no rebalance is due, as after a partial fill.")
    ] = False,
    members: options.Members = None,
    fee: Annotated[
        str | None, Option(help="As in klplug backtest, such as 10bp. [default: from the state, or 0]")
    ] = None,
    terms: StoredTerms,
    cost_options: CostOptions,
    allow_code_change: Annotated[
        bool, Option("--allow-code-change", help="Continue from the state although a plugin's code has changed.")
    ] = False,
    input_options: options.InputOptions,
    as_json: options.JsonFlag = False,
    plugin_paths: options.PluginFiles = None,
) -> None:
    """Process a file's new rows, and print the next weights, the trades and any orders."""
    from klplug.api.live import load_learner
    from klplug.io.export import write_table
    from klplug.live.state_file import get_previous_path, lock_state

    order_options = {"--orders": orders_path, "--lot-size": lot_size, "--prices": prices, "--rebalance": rebalance}
    if not holdings and (flags := [flag for flag, value in order_options.items() if value]):
        raise ParameterError(f"{flags[0]} needs --holdings, a file with the account's positions and cash")
    previous_path = state_path and get_previous_path(state_path)
    input_paths = filter(None, [*(plugin_paths or ()), holdings, prices])
    check_output_paths([state_path, previous_path], [data_source], input_paths, orders_path)
    load_plugins(plugin_paths)
    if strategy is None and not (state_path and state_path.exists()):
        raise ParameterError("-s is required unless --state names an existing file; pass a strategy, such as -s kl")
    if strategy is None and members:
        raise ParameterError("--member configures the strategy of -s; pass -s too, or omit it")
    requested_strategy = None if strategy is None else build_strategies([strategy], members)[0]
    if fee is not None:
        default_rate, asset_rates = parse_fees(fee)
        terms["fee"] = {"default": default_rate, **asset_rates} if asset_rates else default_rate

    # The data is read under the lock too, so that a run that waited for it cannot hold older data than the state.
    with lock_state(state_path) if state_path else nullcontext():
        learner = None
        if state_path and state_path.exists():
            learner = load_learner(state_path, requested_strategy, allow_code_change=allow_code_change)
        stored_options = learner.command_options if learner else {}
        command_options = _merge_options(stored_options, input_options, cost_options, lot_size)
        input_options = options.InputOptions(**command_options["input"], end=input_options.end)
        market = load_market(data_source, input_options)
        terms = _merge_limits(terms, learner)
        if command_options["cost"] or cost_options.costs:
            terms["costs"] = CostOptions(**command_options["cost"]).build_models(data_source, input_options)
        if learner:
            _check_continuation(learner, market, terms.pop("max_gap", learner.max_gap), state_path)
        elif requested_strategy:
            learner, terms = requested_strategy.start(market.assets, **terms), {}
        else:
            raise StateError(f"{state_path} was deleted while this run waited for its lock")
        learner.command_options = command_options
        with open_progress_bar(strip_control_characters(learner.strategy), market.periods) as update_progress:
            new_period_count = learner.catch_up(market, update_progress, **terms)
        if learner.periods > market.periods and input_options.start != stored_options.get("input", {}).get("start"):
            raise StateError(f"--start cannot remove the earlier periods from {state_path}; use a new state file")
        plan = None
        if holdings:
            lot_sizes = command_options.get("lot_size", 1)
            with discard_native_output():
                plan = learner.compute_orders(holdings, lot_sizes, prices=prices, rebalance=rebalance)
        if state_path and (
            new_period_count or learner.revision or allow_code_change or command_options != stored_options
        ):
            learner.save(state_path)
            if learner.revision:
                print_stderr(f"the state before the replay is in {previous_path}")
        if plan and orders_path:
            orders = plan.orders.reset_index()
            write_table(orders.assign(value=orders["value"].round(8)), orders_path)

    print_stderr(f"new periods: {new_period_count}; total: {learner.periods}")
    print_next_trade(learner, plan, market.dates[-1], as_json=as_json)


def _merge_options(
    stored: dict[str, Any], input_options: options.InputOptions, cost_options: CostOptions, lot_size: str | None
) -> dict[str, Any]:
    """Return the `stored` options with those that were given. The value none removes one."""
    merged = stored | ({"lot_size": lot_size} if lot_size else {})
    for key, group in (("input", input_options), ("cost", cost_options)):
        # With a stored --end, no run would ever advance.
        given = {name: value for name, value in asdict(group).items() if value and name != "end"}
        values = ({} if "costs" in given and not _names_volume_model(given) else stored.get(key, {})) | given
        merged[key] = {name: value for name, value in values.items() if value not in ("none", ["none"])}
    return merged


def _names_volume_model(cost_values: dict[str, Any]) -> bool:
    """Return whether a model of --costs lacks a volume, so that the stored options for the volume still apply."""
    from klplug.components.cost_model import CostModel

    return any(CostModel.named(spec).inputs.get("volume", 0) is None for spec in cost_values["costs"] if spec != "none")


def _merge_limits(terms: dict[str, Any], learner: Learner | None) -> dict[str, Any]:
    """Combine the options for limits in the term `limits`. Without --limits, a flag modifies the stored limits."""
    values = {name: value for name, value in terms.items() if name in LIMIT_PARAMETERS}
    terms = {name: value for name, value in terms.items() if name not in values}
    if values:
        terms["limits"] = build_limits({"limits": learner.terms.get("limits") if learner else None} | values)
    return terms


def _check_continuation(learner: Learner, market: Market, max_gap: Any, state_path: Path | None) -> None:
    if max_gap != learner.max_gap:
        raise StateError(
            f"{state_path} was started with --max-gap {format_value(learner.max_gap)}, not {format_value(max_gap)}"
        )
    if "cash" in learner.assets and "cash" not in market.assets:
        raise StateError(f"{state_path} has a cash asset; pass the same --cash as in the first run")
