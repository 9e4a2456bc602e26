"""Memory layout and allocation of the engine's state: the pipeline, the universe and the account."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from klplug.compiler.numba_internals.records import PinnedRecord
from klplug.engine import pipeline
from klplug.engine.account_costs import AccountCosts
from klplug.engine.accounting import APPLY_RULES, FEES_ROW, LISTING_ROW, QUEUE_ROW, SERIES_END_ROW, Account
from klplug.engine.config import TradingConfig
from klplug.engine.pipeline import Pipeline
from klplug.engine.recipe import Recipe
from klplug.engine.trade_rules import LOG_COLUMN_COUNT, TRADE_RULES, TradeRules, apply_rules
from klplug.engine.universe import MAX_PERIOD, UNLISTED, Universe
from klplug.errors import LimitError
from klplug.kernels.conventions import ADMIT
from klplug.kernels.interface import DEGENERATE, MAX_MATRIX_ASSETS
from klplug.kernels.limits import Limits
from klplug.utils.typing import BoolArray, IntArray

NO_TRADE_PERIODS = np.zeros(0, bool)
"""The value of `is_trade_period` that leaves the schedule to an integer `rebalance_every`."""
_MAX_STATE_BYTES = 8 * 2**30
_CACHE_LINE_FLOATS = 8  # float64 values in a cache line; aligned vectors load faster


def flatten_recipe(root: Recipe) -> list[Recipe]:
    """List the recipes of a tree in breadth-first order, so that the inputs of each stage are contiguous."""
    stages = [root]
    for stage in stages:
        stages.extend(stage.inputs)
    return stages


def match_saved_layout(root: Recipe, arrays: Mapping[str, np.ndarray]) -> Recipe:
    """Return `root` with the dense form of each stage that has a matrix in the saved state `arrays`."""
    dense_ids = {id(stage) for i, stage in enumerate(flatten_recipe(root)) if len(arrays.get(f"{i}.matrix", ()))}

    def convert_stage(stage: Recipe) -> Recipe:
        form = stage.build_dense() if stage.build_dense and id(stage) in dense_ids else stage
        return replace(form, owner=stage.owner, inputs=[convert_stage(source) for source in stage.inputs])

    return convert_stage(root)


def build_pipeline(stages: list[Recipe], asset_count: int, block_size: int, costs_address: int = 0) -> Pipeline:
    """Compile the kernels of `stages`, and allocate their state for up to `asset_count` assets."""
    layout: list[list[int]] = []
    functions: list[int] = []
    offset, first_input, table_offset = 0, 1, 0
    for stage in stages:
        if stage.matrix and asset_count > MAX_MATRIX_ASSETS:
            raise LimitError(
                f"{stage.owner} stores a full matrix, which is limited to {MAX_MATRIX_ASSETS:,} assets, "
                f"got {asset_count:,}; use fewer assets, or a strategy without a matrix, such as kl:covariance=diagonal"
            )
        offset += -(offset + len(stage.parameters) + stage.numbers) % _CACHE_LINE_FLOATS
        row = [offset]
        row_counts = (1, stage.vectors, stage.matrix * asset_count, stage.scratch)
        for size in (
            len(stage.parameters),
            stage.numbers,
            *(row_count * asset_count + -row_count * asset_count % _CACHE_LINE_FLOATS for row_count in row_counts),
        ):
            offset += size
            row.append(offset)
        admit_address = ADMIT.get_address(stage.admit) if stage.admit else 0
        row += stage.vectors, stage.scratch, len(functions), stage.convention.get_address(stage.update), admit_address
        table_width = 0 if stage.table is None else 1 if stage.table.columns is None else asset_count
        layout.append(
            [*row, first_input, len(stage.inputs), stage.is_portfolio, stage.triangular, table_offset, table_width, 0]
        )
        table_offset += table_width
        functions += stage.list_addresses(costs_address)
        first_input += len(stage.inputs)
    if 8 * offset > _MAX_STATE_BYTES:
        raise LimitError(
            f"{stages[0].owner} would need {8 * offset / 2**30:,.0f} GiB of state for {asset_count:,} assets, "
            f"and the limit is {_MAX_STATE_BYTES // 2**30} GiB; use fewer assets, or a shorter window or history"
        )
    storage = np.zeros(offset + _CACHE_LINE_FLOATS)
    storage = storage[-storage.ctypes.data // 8 % _CACHE_LINE_FLOATS :]
    for stage, row in zip(stages, layout, strict=True):
        storage[row[pipeline.PARAMETERS_OFFSET] : row[pipeline.NUMBERS_OFFSET]] = stage.parameters
    return Pipeline(
        layout=np.array(layout, np.int64),
        storage=storage,
        functions=np.array(functions, np.int64),
        outputs=np.empty(len(stages) * (block_size + 1) * asset_count),
        outcomes=np.zeros((len(stages), block_size), np.int64),
        trace=np.zeros((block_size + 1, max(len(stage.trace) for stage in stages))),
        outcome_counts=np.zeros((len(stages), DEGENERATE), np.int64),
        stage_status=np.zeros(len(stages), np.int64),
        holdings=np.zeros(asset_count),
    )


def allocate_universe(listed_at: IntArray, max_gap: int, block_size: int) -> Universe:
    """Allocate a universe with no active assets; the first run activates those whose `listed_at` is 0."""
    asset_count = len(listed_at)
    block_gap_lengths = np.zeros((block_size + 1, asset_count), np.int64)
    block_gap_lengths[block_size] = UNLISTED
    return Universe(
        max_gap=min(max_gap, UNLISTED // 2),  # an unlisted asset must exceed any `max_gap`
        gap_lengths=np.where(listed_at == 0, 0, UNLISTED),
        columns=np.zeros(asset_count, np.int64),
        resize_indices=np.empty((3, asset_count), np.int64),
        is_new=np.empty(asset_count, np.bool_),
        active_relatives=np.empty(block_size * asset_count),
        block_gap_lengths=block_gap_lengths,
        has_paused_asset=np.zeros(block_size, np.bool_),
    )


class AccountOptions(NamedTuple):
    """The properties of an account that follow from the market and the strategy. The defaults suit a live learner."""

    cash_index: int = -1
    """The column of the cash asset, or -1."""
    series_ends: IntArray | int = MAX_PERIOD
    """For each asset, the number of periods up to and including its last relative."""
    max_forced_sale_count: int = 0
    """The number of forced sales that can be recorded."""
    first_period: int = 0
    """The period of the first purchase. The learner also runs in the periods before it."""
    buys_listings: bool = False
    """Whether to buy each asset that has a price and is not held, between rebalances too."""
    is_trade_period: BoolArray = NO_TRADE_PERIODS
    """Whether each period starts with a rebalance, or empty to follow an integer `rebalance_every`."""
    create_limits: Callable[[], PinnedRecord[Limits]] | None = None
    """A function that returns a new copy of the limits, for the account or for a learner."""
    logged_period_count: int = 0
    """The number of rows of `TradeRules.log`."""
    costs: AccountCosts | None = None
    """The account's fees and cost models, unless it has only a constant fee."""


def allocate_rules(config: TradingConfig, asset_count: int, options: AccountOptions) -> PinnedRecord[TradeRules] | None:
    """Allocate the rules of an account, or return None if it has none."""
    if not (options.create_limits or config.no_trade_band):
        return None
    limits = options.create_limits() if options.create_limits else None
    max_turnover = getattr(config.limits, "max_turnover", None)
    rules = TradeRules(
        limits=limits.address if limits else 0,
        max_turnover=math.inf if max_turnover is None else max_turnover,
        no_trade_band=config.no_trade_band,
        holdings=np.zeros(asset_count),
        point=np.zeros(asset_count),
        statuses=np.zeros(asset_count, np.int64),
        log=np.zeros((options.logged_period_count, LOG_COLUMN_COUNT)),
    )
    return PinnedRecord(rules, TRADE_RULES, limits)


def allocate_account(
    config: TradingConfig, listed_at: IntArray, options: AccountOptions, rules: PinnedRecord[TradeRules] | None
) -> Account:
    """Allocate an account with no holdings."""
    buffers = np.zeros((QUEUE_ROW + config.delay + 1, len(listed_at)))
    buffers[FEES_ROW] = 0.0 if options.costs else config.fee
    if options.cash_index >= 0:
        buffers[FEES_ROW, options.cash_index] = 0.0
    if config.max_gap is None:  # an explicit max_gap forces the sale even if the series resumes
        buffers[SERIES_END_ROW] = options.series_ends
    if options.buys_listings:
        buffers[LISTING_ROW] = listed_at
    return Account(
        first_period=options.first_period,
        rebalance_every=1 if isinstance(config.rebalance_every, str) else min(config.rebalance_every, MAX_PERIOD),
        delay=config.delay,
        delisting_return=config.delisting_return,
        cash_index=options.cash_index,
        has_fees=bool(options.costs or np.count_nonzero(buffers[FEES_ROW])),
        buys_listings=options.buys_listings,
        buffers=buffers,
        holdings_sum=np.ones(1),
        forced_sales=np.empty((options.max_forced_sale_count, 3)),
        forced_sale_count=np.zeros(1, np.int64),
        is_trade_period=options.is_trade_period,
        rules=rules.address if rules else 0,
        rules_kernel=APPLY_RULES.get_address(apply_rules) if rules else 0,
        costs=options.costs.address if options.costs else 0,
    )
