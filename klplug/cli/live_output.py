"""The output of `klplug next`."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klplug.cli.output import print_json, print_stderr, print_table

if TYPE_CHECKING:
    from klplug.live.learner import Learner
    from klplug.live.orders import OrderPlan

_MIN_DISPLAYED_WEIGHT = 5e-7  # anything smaller is formatted as 0.0000%


@contextmanager
def discard_native_output() -> Iterator[None]:
    """Discard what C code writes to standard output. HiGHS can print a debug line, which would break the JSON."""
    saved_descriptor = os.dup(1)
    with Path(os.devnull).open("wb") as null_file:
        os.dup2(null_file.fileno(), 1)
    try:
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def print_next_trade(learner: Learner, plan: OrderPlan | None, last_date: Any, *, as_json: bool) -> None:
    """Print the weights and the trade: that of the account in `plan`, or else the backtest's."""
    from klplug.utils.calendar import format_timestamp
    from klplug.utils.formatting import format_count

    trades, as_of = plan.trades if plan else learner.trades(), format_timestamp(last_date)
    if not plan and learner.missed_trade_count:
        print_stderr(
            f"warning: the backtest made {format_count(learner.missed_trade_count, 'trade')} since the previous run, "
            "so its holdings differ from those of an account that follows these runs; pass --holdings"
        )
    if as_json:
        document: dict[Any, Any] = {"strategy": str(learner.strategy), "as_of": as_of, "periods": learner.periods}
        document |= trades.rename(columns={"weight": "weights", "held": "holdings", "trade": "trades"}).to_dict()
        print_json(document | _build_details(learner, plan))
        return
    rows = [
        [asset, f"{weight:.4%}", f"{holding:.4%}", f"{trade:+z.4%}"]
        for asset, weight, holding, trade in trades[(trades.abs() >= _MIN_DISPLAYED_WEIGHT).any(axis=1)].itertuples()
    ]
    print_table(["Asset", "Weight", "Held", "Trade"], rows, f"{learner.strategy}, after {as_of}")
    print()
    if plan is None:
        print("Held and Trade are the backtest's. For your account's trades, in shares, pass --holdings.")
    elif not plan.is_due:
        print("No rebalance is due, so there are no orders. To trade regardless, pass --rebalance.")
        print(f"Wealth {plan.wealth:,.2f}; cash {plan.cash:,.2f}.")
    else:
        rows = [
            [asset, f"{quantity:+,.12g}", f"{price:,.10g}", f"{value:+,.2f}"]
            for asset, quantity, price, value in plan.orders.itertuples()
        ]
        if rows:
            print_table(["Asset", "Quantity", "Price", "Value"], rows, "Orders")
        else:
            print("The positions are within a lot of their targets, so there are no orders.")
        print(f"Wealth {plan.wealth:,.2f}; estimated cost {plan.cost:,.2f}; cash afterward {plan.cash:,.2f}.")


def _build_details(learner: Learner, plan: OrderPlan | None) -> dict[str, Any]:
    details: dict[str, Any] = {"holdings_source": "account" if plan else "backtest", "revision": None}
    if revision := learner.revision:
        details["revision"] = {
            "changes": revision.changes,
            "as_of": revision.as_of,
            "target_distance": revision.target_distance,
            "target_change": revision.target_change.to_dict(),
        }
    if plan:
        details["orders"] = plan.orders.reset_index().to_dict("records")
        details |= {"is_due": plan.is_due, "wealth": plan.wealth, "cost": plan.cost, "cash": plan.cash}
    return details
