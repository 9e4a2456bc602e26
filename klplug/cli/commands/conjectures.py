"""`klplug conjectures`."""

from collections import defaultdict
from itertools import product
from typing import TYPE_CHECKING, Annotated

from typer import Option

from klplug.cli import options
from klplug.cli.arguments import parse_number
from klplug.cli.data_source import load_market
from klplug.cli.output import print_json, print_table
from klplug.utils.progress import open_progress_bar

if TYPE_CHECKING:
    from klplug.conjectures import Trial

_HEADER = ["Market", "Fee", "Order", "Correlation", "in parts", "FED", "in parts", "FED (hindsight)", "in parts"]


def run_conjectures(
    data_sources: options.DataSources,
    *,
    orders: Annotated[
        list[int] | None, Option("--order", help="The order of dominance. Repeatable. [default: 1, 2, 3]")
    ] = None,
    fee: Annotated[list[str] | None, Option(help="The fee rate. Repeatable. [default: 0, 10bp]")] = None,
    parts: Annotated[int, Option(help="The number of equal subperiods.")] = 4,
    input_options: options.InputOptions,
    as_json: options.JsonFlag = False,
) -> None:
    """Test whether the correlation transform and FED are undominated, as the paper conjectures."""
    from klplug.conjectures import iter_trials

    fee_rates = [parse_number("--fee", text) for text in fee or ["0", "10bp"]]
    markets = [load_market(source, input_options) for source in data_sources]
    all_trials: list[Trial] = []
    rows = []
    with open_progress_bar("conjectures", len(markets) * len(fee_rates)) as update_progress:
        for completed_count, (market, fee_rate) in enumerate(product(markets, fee_rates)):
            update_progress(completed_count)
            trials = list(iter_trials(market, orders or [1, 2, 3], fee_rate, parts))
            all_trials += trials
            for order, counts in _format_counts_by_order(trials).items():
                rows.append([market.name, f"{fee_rate * 1e4:g}bp", order, *counts])
    if as_json:
        print_json({"trials": [trial._asdict() | {"holds": not trial.dominated_by} for trial in all_trials]})
    else:
        print_table(_HEADER, rows, "Cases in which the conjecture holds, on the whole sample and in its parts")


def _format_counts_by_order(trials: list[Trial]) -> dict[int, list[str]]:
    """Return "undominated/total" for each conjecture, on the whole sample and on its subperiods."""
    from klplug.conjectures import CORRELATION, FED, FED_IN_HINDSIGHT, WHOLE_SAMPLE

    columns = list(product((CORRELATION, FED, FED_IN_HINDSIGHT), (True, False)))
    outcomes: dict[int, dict[tuple[str, bool], list[bool]]] = defaultdict(lambda: {column: [] for column in columns})
    for trial in trials:
        outcomes[trial.order][trial.conjecture, trial.stretch == WHOLE_SAMPLE].append(not trial.dominated_by)
    return {
        order: [f"{sum(cell)}/{len(cell)}" if cell else "-" for cell in cells.values()]
        for order, cells in outcomes.items()
    }
