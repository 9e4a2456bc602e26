"""The Python driver of the compiled loop: it owns the state, runs the loop, and converts failures to exceptions."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from klplug.engine import loop, pipeline
from klplug.engine.accounting import (
    APPLY_RULES,
    HOLDINGS_ROW,
    SERIES_END_ROW,
    TARGET_ROW,
    PeriodOutputs,
    TradeRequest,
    rebalance_tradable_assets,
)
from klplug.engine.allocation import (
    AccountOptions,
    allocate_account,
    allocate_rules,
    allocate_universe,
    build_pipeline,
    flatten_recipe,
)
from klplug.engine.config import TradingConfig
from klplug.engine.loop import ASSET_COUNT, FAILED_STAGE, PERIOD, RUINED
from klplug.engine.recipe import Recipe
from klplug.engine.trade_rules import apply_rules
from klplug.engine.universe import UNLISTED
from klplug.errors import NumericalError, ParameterError, PluginError
from klplug.kernels.interface import DEGENERATE, FLOORED, INFEASIBLE, NOT_A_PORTFOLIO, NOT_FINITE, UPDATED, State
from klplug.kernels.limits import get_limits_projector, get_limits_restrictor
from klplug.utils.calendar import format_timestamp
from klplug.utils.formatting import format_count
from klplug.utils.typing import AssetName, BoolArray, FloatArray, IntArray

_CHUNK_NANOSECONDS = 100_000_000
_NO_DEADLINE = 2**63 - 1
_NO_TABLES = np.empty((0, 0))
_DEFAULT_ACCOUNT_OPTIONS = AccountOptions()
_FAILURE_REASONS = {
    DEGENERATE: "its covariance is no longer positive definite; use a shrinkage above 0, such as shrinkage=0.05",
    NOT_FINITE: "it produced a value that is not finite",
    NOT_A_PORTFOLIO: "its weights do not sum to 1",
}


class MarketSlice(NamedTuple):
    """Consecutive rows of a market, from period `start`. `is_complete` asserts that every relative is positive."""

    start: int
    relatives: FloatArray
    listed_at: IntArray
    is_complete: bool
    tables: FloatArray = _NO_TABLES
    """The result of `pack_tables` for the stages that have a table."""


def pack_tables(tables: Sequence[FloatArray]) -> FloatArray:
    """Store `tables`, which have the same row count, consecutively in an array of shape (total width, row count)."""
    if not tables:
        return _NO_TABLES
    buffer = tables[0] if len(tables) == 1 else np.concatenate([table.ravel() for table in tables])
    return buffer.reshape(-1, len(tables[0]))


class Engine:
    """One learner and its account over a fixed list of assets. Backtests and live updates both use `run_periods`."""

    def __init__(
        self,
        recipe: Recipe,
        listed_at: IntArray,
        config: TradingConfig,
        options: AccountOptions = _DEFAULT_ACCOUNT_OPTIONS,
    ) -> None:
        self.stages = flatten_recipe(recipe)
        asset_count = len(listed_at)
        # The default keeps a block's relatives and targets in the CPU cache.
        block_sizes = [stage.block for stage in self.stages if stage.block]
        self.block_size = min(block_sizes, default=min(max(8192 // asset_count, 4), 128))
        self.costs, self._costs_address = options.costs, options.costs.stage_address if options.costs else 0
        self.pipeline = build_pipeline(self.stages, asset_count, self.block_size, self._costs_address)
        self.universe = allocate_universe(listed_at, config.learner_max_gap, self.block_size)
        self.config, self.rules = config, allocate_rules(config, asset_count, options)
        self.account = allocate_account(config, listed_at, options, self.rules)
        self._stage_limits = []
        for index, stage in enumerate(self.stages):
            if options.create_limits and stage.is_portfolio:
                self._stage_limits.append(options.create_limits())
                self.pipeline.layout[index, pipeline.LIMITS_ADDRESS] = self._stage_limits[-1].address
        self.counters = np.zeros(3, np.int64)
        self.next_weights = np.zeros(asset_count)
        self.is_ruined = False

    @property
    def period(self) -> int:
        """The number of periods processed, excluding a period that caused ruin."""
        return int(self.counters[PERIOD])

    @property
    def tables(self) -> list[Any]:
        """The `table` of each stage that has one."""
        return [stage.table for stage in self.stages if stage.table is not None]

    def initialize_states(self, assets: Sequence[AssetName], listed_at: IntArray) -> None:
        """Run each stage's `initialize` function. Call it before the first period, unless a state is restored."""
        if any(stage.initialize for stage in self.stages):
            self.refresh_weights(listed_at)
            for index, stage in enumerate(self.stages):
                if stage.initialize:
                    stage.initialize(self.get_stage_state(index), assets)

    def refresh_weights(self, listed_at: IntArray) -> None:
        """Run a slice without periods, which admits the initial assets and sets `next_weights`."""
        tables = np.full((self.pipeline.layout[:, pipeline.TABLE_WIDTH].sum(), 1), np.nan)
        market_slice = MarketSlice(
            self.period, np.empty((0, len(listed_at))), listed_at, is_complete=False, tables=tables
        )
        self.run_periods(market_slice, self.allocate_outputs(0, keep_weights=False), self.period)

    def get_stage_state(self, index: int) -> State:
        """Return the state of stage `index`, as views."""
        arrays, stage, n = self.get_state_arrays(), self.stages[index], int(self.counters[ASSET_COUNT])
        return State(
            arrays[f"{index}.weights"],
            np.array(stage.parameters, float),
            arrays[f"{index}.numbers"],
            arrays[f"{index}.vectors"].reshape(stage.vectors, n),
            arrays[f"{index}.matrix"].reshape(stage.matrix * n, stage.matrix * n),
            np.empty((stage.scratch, n)),
            np.array(stage.list_addresses(self._costs_address), np.int64),
            self.universe.columns[:n],
            int(self.pipeline.layout[index, pipeline.LIMITS_ADDRESS]),
        )

    def allocate_outputs(self, period_count: int, *, keep_weights: bool) -> PeriodOutputs:
        """Allocate the output buffers for a market slice of `period_count` periods."""
        weights = np.empty((period_count if keep_weights else 0, len(self.next_weights)))
        return PeriodOutputs(
            np.empty(period_count),
            np.empty(period_count),
            weights,
            np.zeros((period_count, len(self.stages[0].trace)), bool),
        )

    def run_periods(
        self,
        market_slice: MarketSlice,
        outputs: PeriodOutputs,
        stop: int,
        get_period_label: Callable[[int], object] = int,
        deadline: int = _NO_DEADLINE,
        *,
        check_types: bool = True,
    ) -> None:
        """Process periods `[self.period, stop)` of `market_slice` and write the results to `outputs`.

        `get_period_label` maps a period index to its label in error messages. Processing stops early at `deadline`, a
        value of `time.monotonic_ns`. Without `check_types`, every array must be C-contiguous and have its exact dtype.
        """
        run_loop = loop.get_compiled_loop() if check_types else loop.get_unchecked_loop()
        try:
            status = run_loop(
                self.pipeline,
                self.universe,
                self.account,
                self.counters,
                self.next_weights,
                outputs,
                stop,
                deadline,
                *market_slice,
            )
        except Exception as error:
            if failure := self.costs and self.costs.find_failure():
                raise PluginError(f"the cost model {failure[0]} raised {error!r} in period {failure[1]}") from error
            raise PluginError(f"{self.stages[0].owner} raised {error!r} in or after period {self.period}") from error
        if status == RUINED:
            self.is_ruined = True
        elif status == INFEASIBLE:
            time_text = (
                f"after {format_timestamp(get_period_label(self.period - 1))}" if self.period else "at the start"
            )
            raise ParameterError(
                f"no portfolio of the {format_count(-int(self.counters[ASSET_COUNT]), 'asset')} listed {time_text} "
                f"satisfies the limits {self.config.limits}; loosen them, add cash, or select other dates"
            )
        elif status:
            raise self._make_numerical_error(status, get_period_label)

    def run_in_chunks(
        self, market_slice: MarketSlice, outputs: PeriodOutputs, get_period_label: Callable[[int], object] = int
    ) -> Iterator[int]:
        """Process all of `market_slice`, yielding `self.period` about ten times a second for progress and Ctrl-C."""
        end = market_slice.start + len(market_slice.relatives)
        while self.period < end and not self.is_ruined:
            self.run_periods(market_slice, outputs, end, get_period_label, time.monotonic_ns() + _CHUNK_NANOSECONDS)
            yield self.period

    def get_warnings(self) -> tuple[str, ...]:
        """Return a message for each stage that has an `idle_warning` and has made no update, and about the costs."""
        return (self.costs.warnings if self.costs else ()) + tuple(
            f"{stage.owner} made no update, {stage.idle_warning}"
            for stage, outcome_counts in zip(self.stages, self.pipeline.outcome_counts.tolist(), strict=True)
            if stage.idle_warning and outcome_counts[UPDATED] + outcome_counts[FLOORED] == 0 and not self.is_ruined
        )

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        """Return views of all persistent state. In an engine with more assets, per-asset arrays extend at the end."""
        n, storage = int(self.counters[ASSET_COUNT]), self.pipeline.storage
        # The keys are part of the state file format.
        arrays: dict[str, np.ndarray] = {
            "clock": self.counters,
            "counts": self.pipeline.outcome_counts.ravel(),
            "health": self.pipeline.stage_status,
            "missing": self.universe.gap_lengths,
            "columns": self.universe.columns,
            "holdings": self.account.buffers[HOLDINGS_ROW],
            "worth": self.account.holdings_sum,
            "next_weights": self.next_weights,
        }
        for index, (stage, stage_layout) in enumerate(zip(self.stages, self.pipeline.layout, strict=True)):
            arrays[f"{index}.numbers"] = storage[stage_layout[pipeline.NUMBERS_OFFSET] :][: stage.numbers]
            arrays[f"{index}.weights"] = storage[stage_layout[pipeline.WEIGHTS_OFFSET] :][:n]
            arrays[f"{index}.vectors"] = storage[stage_layout[pipeline.VECTORS_OFFSET] :][: stage.vectors * n]
            arrays[f"{index}.matrix"] = storage[stage_layout[pipeline.MATRIX_OFFSET] :][: stage.matrix * n * n]
        return arrays

    def restore_state(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Load the state `arrays` of an engine with the same strategy, whose assets are a prefix of this engine's."""
        self.counters[:] = arrays["clock"]
        for name, array in self.get_state_arrays().items():
            array[: len(arrays[name])] = arrays[name][: len(array)]
        columns = self.universe.columns[: self.counters[ASSET_COUNT]]
        if not np.array_equal(columns, np.flatnonzero(self.universe.gap_lengths <= self.universe.max_gap)):
            raise ValueError("the state array 'columns' is inconsistent with 'missing' and max_gap")
        self.universe.block_gap_lengths[self.block_size] = UNLISTED
        self.universe.block_gap_lengths[self.block_size, columns] = 0
        if self._stage_limits:
            get_limits_restrictor()(self._stage_limits[0].address, columns)  # for `compute_limited_target`

    def get_forced_sales(self) -> FloatArray:
        """Return a row (period, asset, weight) for each forced sale so far."""
        return self.account.forced_sales[: self.account.forced_sale_count[0]].copy()

    def compute_limited_target(self) -> FloatArray:
        """Return `next_weights` projected onto the limits, other than that on turnover."""
        target = self.next_weights.copy()
        if self._stage_limits and not self.is_ruined:
            columns = self.universe.columns[: self.counters[ASSET_COUNT]]
            point = target[columns]
            get_limits_projector()(self._stage_limits[0].address, point)
            target[columns] = point
        return target

    def compute_feasible_weights(self, holdings: FloatArray, target: FloatArray, has_price: BoolArray) -> FloatArray:
        """Return the weights after a free trade from `holdings` to `target`. Holdings without a price are frozen."""
        account = self.account._replace(has_fees=False, costs=0, buffers=np.zeros_like(self.account.buffers))
        account.buffers[HOLDINGS_ROW], account.buffers[SERIES_END_ROW] = holdings, np.inf
        gap_lengths, max_gap = np.where(has_price, 0, self.universe.gap_lengths.clip(1)), self.universe.max_gap
        if self.rules:
            is_invested = holdings[np.arange(len(holdings)) != account.cash_index].any()
            account = account._replace(first_period=-1 if is_invested else self.period)
            flags = {"has_trade": True, "is_rebalance_due": True, "is_target_tradable": False}
            request = TradeRequest(
                self.period, target, **flags, inverse_wealth=1.0, gap_lengths=gap_lengths, max_gap=max_gap
            )
            APPLY_RULES.get_callable(apply_rules)(account, request)
        else:
            rebalance_tradable_assets(account, self.period, target, 1.0, gap_lengths, max_gap, with_costs=False)
        return np.array(account.buffers[TARGET_ROW])

    def _make_numerical_error(self, outcome: int, get_period_label: Callable[[int], object]) -> NumericalError:
        period = max(self.period - 1, 0)
        period_label = get_period_label(period)
        period_text = f"period {period}" if period_label == period else f"period {period} ({period_label})"
        stage = self.stages[self.counters[FAILED_STAGE]]
        hint = f"; {stage.nonfinite_hint}" if outcome == NOT_FINITE and stage.nonfinite_hint else ""
        return NumericalError(f"{stage.owner} stopped in {period_text}: {_FAILURE_REASONS[outcome]}{hint}")
