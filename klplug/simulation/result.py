"""The per-period values and metrics of one backtest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from klplug.engine.accounting import PeriodOutputs
from klplug.engine.config import TradingConfig
from klplug.engine.trade_rules import BREACH_CAUSE
from klplug.errors import ParameterError
from klplug.kernels.interface import FLOORED, GATE_CLOSED, UNMET, UPDATED
from klplug.market.market import Market
from klplug.simulation.risk_free import get_cash_growth
from klplug.stats.metrics import compute_exp
from klplug.stats.return_statistics import ReturnStatistics, compute_statistics
from klplug.strategies.base import Strategy
from klplug.trading.terms import apply_account_fee
from klplug.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The data of a completed backtest. `Result` adds the methods that depend on higher layers.

    Per-period values are net of costs, and are indexed by the end of each period.
    """

    strategy: Strategy
    """The strategy that was run."""
    market: Market
    """The market that it was run on."""
    config: TradingConfig
    """The trading terms, as the keywords of `backtest` name them."""
    outputs: PeriodOutputs
    """The per-period NumPy arrays `growth`, `turnover`, `weights` and `trace`. After ruin, they hold 1, 0, 0 and 0."""
    final_target: FloatArray
    """The values of `next_weights`, as a NumPy array."""
    outcome_counts: IntArray
    """The number of periods with each update outcome, indexed by outcome code."""
    forced_sale_rows: FloatArray
    """The rows (period, asset, weight) of `forced_sales`."""
    trace_names: tuple[str, ...] = ()
    """The column names of `active`."""
    ruined_in: int | None = None
    """The index of the period in which the wealth fell to zero, or None."""
    strategy_warnings: tuple[str, ...] = ()
    """The warnings about the strategy, which `backtest` emits."""
    limit_log: FloatArray | None = None
    """Under limits, a row for each period: whether it breaks one, and its turnover before costs."""
    cost_log: FloatArray | None = None
    """With cost models or a dated fee, the values of `Result.costs`."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings about the strategy, followed by those about the market's data."""
        return self.strategy_warnings + self.market.warnings

    @property
    def effective_strategy(self) -> Strategy:
        """The strategy with the values that the run used for its `fee` and for other derived parameters."""
        return apply_account_fee(self.strategy, self.config, self.market).resolve_defaults()

    @property
    def forced_sales(self) -> pd.DataFrame:
        """The holdings that were sold without a current price, indexed like `weights` by the period of the sale.

        The columns are `asset`, `weight` (its fraction of the wealth at its last price) and `delisting_return`.
        """
        periods, columns, weights = self.forced_sale_rows.T
        assets = pd.Index(self.market.assets)[columns.astype(int)]
        values = {"asset": assets, "weight": weights, "delisting_return": self.config.delisting_return}
        return pd.DataFrame(values, self.market.dates[periods.astype(int)])

    @property
    def breach_periods(self) -> int:
        """The number of periods that start outside a limit."""
        return 0 if self.limit_log is None else int(np.count_nonzero(self.limit_log[:, BREACH_CAUSE]))

    @property
    def label(self) -> str:
        """The text of the strategy, followed by "(hindsight)" if it is fitted to the whole market."""
        return f"{self.strategy} (hindsight)" if self.strategy.hindsight else str(self.strategy)

    @property
    def ruined(self) -> bool:
        """Whether the wealth fell to zero, which ends the run."""
        return self.ruined_in is not None

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The portfolio weights, of shape (periods, assets). Row t is held during period t.

        Raises
        ------
        ParameterError
            If the backtest ran with `keep_weights=False`.
        """
        if not len(self.outputs.weights):
            raise ParameterError("the weights were not stored; run the backtest with keep_weights=True")
        return pd.DataFrame(self.outputs.weights, self.market.dates, pd.Index(self.market.assets), copy=False)

    @property
    def next_weights(self) -> "pd.Series[float]":
        """The strategy's target weights after the last period, by asset. `delay` does not affect them."""
        return pd.Series(self.final_target, self.market.assets, name="weight", copy=True)

    @property
    def returns(self) -> "pd.Series[float]":
        """The simple return of each period."""
        return self._to_series(self.outputs.growth - 1, "return")

    @property
    def log_wealth(self) -> "pd.Series[float]":
        """The natural logarithm of the wealth at the end of each period. It is -inf from the period of ruin on."""
        with np.errstate(divide="ignore"):
            return self._to_series(np.log(self.outputs.growth).cumsum(), "log_wealth")

    @property
    def wealth(self) -> "pd.Series[float]":
        """The wealth at the end of each period, starting from 1. It overflows above 1e308, unlike `log_wealth`."""
        with np.errstate(over="ignore"):
            return self._to_series(np.exp(self.log_wealth.to_numpy()), "wealth")

    @property
    def turnover(self) -> "pd.Series[float]":
        """The fraction of wealth bought plus the fraction sold at the start of each period, excluding cash."""
        return self._to_series(self.outputs.turnover.copy(), "turnover")

    @property
    def active(self) -> pd.DataFrame:
        """Whether each member contributed to each period's target, of shape (periods, members).

        It has columns only for a strategy with members, such as `Fused` or that of `walk_forward`.
        """
        return pd.DataFrame(self.outputs.trace, self.market.dates, pd.Index(self.trace_names), copy=True)

    @property
    def final_log_wealth(self) -> float:
        """The natural logarithm of the final wealth, or -inf after ruin."""
        return self.statistics.log_wealth

    @property
    def final_wealth(self) -> float:
        """The wealth after the last period, starting from 1. It overflows to infinity above 1e308."""
        return compute_exp(self.final_log_wealth)

    @property
    def updates(self) -> int:
        """The number of periods in which the strategy made an update, including `floored_steps`."""
        return int(self.outcome_counts[UPDATED] + self.outcome_counts[FLOORED])

    @property
    def closed_gates(self) -> int:
        """The number of periods without an update because the violated constraint had zero slope."""
        return int(self.outcome_counts[GATE_CLOSED])

    @property
    def floored_steps(self) -> int:
        """The number of updates that changed only the covariance, because alpha was beyond the pole of Lemma 24."""
        return int(self.outcome_counts[FLOORED])

    @property
    def unmet_constraints(self) -> int:
        """The number of periods without an update because the constraint was infeasible or the link undefined."""
        return int(self.outcome_counts[UNMET])

    @property
    def periods(self) -> int:
        """The number of simulated periods: all of the market's, or those up to and including the period of ruin."""
        return len(self.outputs.growth) if self.ruined_in is None else self.ruined_in + 1

    @cached_property
    def statistics(self) -> ReturnStatistics:
        """The per-period statistics of the returns. The risk-free return is that of the market's cash asset."""
        periods, outputs, cash_growth = self.periods, self.outputs, get_cash_growth(self.market)
        risk_free_growth = None if cash_growth is None else cash_growth[:periods]
        return compute_statistics(outputs.growth[:periods], outputs.turnover[:periods], risk_free_growth)

    def _to_series(self, values: FloatArray, name: str) -> "pd.Series[float]":
        return pd.Series(values, self.market.dates, name=name, copy=False)

    def __repr__(self) -> str:
        status = f"ruined in period {self.ruined_in}" if self.ruined else f"final wealth {self.final_wealth:.6g}"
        return f"<Result of {self.label} on {self.market.name}: {status}>"
