"""The interface between a strategy and the account that follows it."""

from typing import ClassVar, Self

from klplug.components.base import Configurable
from klplug.engine.recipe import Recipe
from klplug.market.market import Market
from klplug.utils.typing import BoolArray


class OnlineStrategy(Configurable):
    """The part of `Strategy` that an account uses. It is separate so that `Strategy.start` can import `Learner`."""

    hindsight: ClassVar[bool] = False
    """Whether the strategy receives the whole market in advance, through `fit`."""
    trades_once: ClassVar[bool] = False
    """Whether the strategy buys in the first period and never rebalances."""
    buys_listings: ClassVar[bool] = False
    """Whether a strategy that trades once also buys each asset that lists later."""

    def build_recipe(self, assets: int) -> Recipe:
        """Return the kernels and the state layout for a market of at most `assets` assets."""
        raise NotImplementedError

    def build_root_recipe(self, assets: int, period_count: int = 0) -> Recipe:
        """Return the recipe that an account follows directly, for `period_count` periods or 0 in a live learner."""
        return self.build_recipe(assets)

    def with_limits(self) -> Self:
        """Return the strategy to run under limits, whose recipe may need other kernels."""
        return self

    def with_direction_input(self) -> Self:
        """Return an equivalent strategy whose recipe reads its direction from a table, if it has a direction."""
        return self

    def get_whole_market(self, market: Market) -> Market:
        """Return the market of `prepare_run`, which has any warm-up periods before those of `market`."""
        return market

    def get_trade_periods(self, market: Market) -> BoolArray | None:
        """Return whether a new target arrives for each period of `market` and for the next, or None if one always does.

        The account holds nothing before the first such period, and trades only after each.
        """
        return None

    def with_account_fee(self, fee: float, *, is_dated: bool = False) -> Self:
        """Return a copy in which `fee` is the value of each unset `fee` parameter."""
        return self
