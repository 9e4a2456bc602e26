"""The record of an account's trading terms."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Any

from annotated_types import Ge, Le

from klplug.utils.validation import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


@dataclass(frozen=True, slots=True)
class TradingConfig:
    """How an account trades.

    Each field is a keyword of `backtest`, `sweep` and `walk_forward`, an axis of a sweep, a part of a checkpoint's keys
    and a line of a report. A field with `help` metadata is also a command-line option.
    """

    fee: Any = 0.0
    """A float, an array with one fee for each asset, or a `DatedTable`."""
    rebalance_every: PositiveInt | str = field(
        default=1,
        metadata={"help": "The number of periods between trades, or a calendar rule such as W-FRI, ME or QE."},
    )
    delay: NonNegativeInt = field(default=0, metadata={"help": "The number of periods from a target to its trade."})
    max_gap: NonNegativeInt | None = field(
        default=None,
        metadata={
            "help": "Sell an asset after more than this many consecutive missing prices. "
            "With none, only a series that ends is sold."
        },
    )
    delisting_return: Annotated[float, Ge(-1), Le(1)] = field(
        default=0.0, metadata={"help": "The return on an asset's last price at a forced sale, such as -30%."}
    )
    no_trade_band: NonNegativeFloat = field(
        default=0.0, metadata={"help": "Skip a rebalance unless a weight is further than this from its target."}
    )
    limits: Any = None
    """A `PortfolioLimits`, a `FeasibleSet` or None."""
    costs: tuple[Any, ...] = ()
    """The `CostModel` objects."""
    capital: PositiveFloat | None = field(
        default=None, metadata={"help": "The initial wealth in currency, such as 1e7, on which market impact depends."}
    )

    @property
    def learner_max_gap(self) -> int:
        """The number of consecutive missing prices through which an asset stays in the learner's state."""
        return 10 if self.max_gap is None else self.max_gap

    def to_keywords(self) -> dict[str, Any]:
        """Return the terms by name, with arrays as lists, for `backtest` or for JSON."""
        values = {name: getattr(self, name) for name in TERM_FIELDS}
        return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}


TERM_FIELDS = {term.name: term for term in fields(TradingConfig)}
DEFAULT_CONFIG = TradingConfig()
DEFAULT_BENCHMARK = "market"
"""The registry name of the strategy that results are compared with, under the same terms."""
