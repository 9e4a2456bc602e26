"""A learner that processes one period at a time, on the same engine as a backtest."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from klplug.engine.allocation import AccountOptions, match_saved_layout
from klplug.engine.config import TERM_FIELDS, TradingConfig
from klplug.engine.engine import Engine, MarketSlice, pack_tables
from klplug.engine.universe import MAX_PERIOD, get_price_counter
from klplug.errors import DataError, KlplugError, NumericalError, ParameterError, StateError, emit_warning
from klplug.limits.binding import bind_limits
from klplug.live import serialization, state_file
from klplug.live.history import History, NextTrade, TradeStatus
from klplug.live.merge import Merge, merge_market
from klplug.live.renaming import rename_assets
from klplug.live.replay import compute_target, replay_history
from klplug.live.revision import Revision
from klplug.live.tables import check_labels, list_tables, refresh_tables
from klplug.live.terms import apply_undated_fee, convert_terms, describe_term_changes, encode_terms
from klplug.live.validation import (
    convert_relatives_array,
    convert_relatives_mapping,
    make_invalid_relative_error,
    mask_total_losses,
    validate_asset_names,
)
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market
from klplug.trading.engine_setup import adapt_to_limits
from klplug.trading.online_strategy import OnlineStrategy
from klplug.trading.terms import apply_account_fee, resolve_config
from klplug.utils.calendar import format_timestamp
from klplug.utils.files import PathLike
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName, FloatArray, IntArray
from klplug.utils.validation import NonNegativeInt, PositiveInt, validate_parameter

if TYPE_CHECKING:
    from klplug.live.orders import OrderPlan


class Learner:
    """A running strategy that processes periods as they arrive, and gives the same weights as a backtest.

    Create one with `Strategy.start`, or open a saved one with `klplug.load_learner`. It can be copied and pickled.

    Parameters
    ----------
    strategy
        The strategy to run.
    assets, max_gap, unlisted, **terms
        As in `Strategy.start`.

    Attributes
    ----------
    strategy
        The strategy that the learner runs.
    max_gap
        The value that it was started with.
    revision : Revision | None
        The changes to the processed periods that the latest `catch_up` replayed, if there were any.
    missed_trade_count : int
        The number of trades that the backtest made between the previous `catch_up` and the latest.
    command_options : dict
        The options with which `klplug next` reads its input. The state file stores them.

    Raises
    ------
    ParameterError
        If `strategy` uses hindsight, or another argument is invalid.
    """

    def __init__(
        self,
        strategy: OnlineStrategy,
        assets: int | Iterable[AssetName],
        max_gap: int | None = None,
        *,
        unlisted: Iterable[AssetName] = (),
        **terms: Any,
    ) -> None:
        if strategy.hindsight:
            raise ParameterError(f"{strategy} uses hindsight, so it cannot run live")
        if isinstance(assets, Integral):
            assets = range(validate_parameter("assets", assets, PositiveInt))
        if not (listed_names := validate_asset_names("assets", assets)):
            raise ParameterError("assets must contain at least one name, got none")
        names = tuple(dict.fromkeys([*listed_names, *validate_asset_names("unlisted", unlisted)]))
        terms = convert_terms(terms)
        self._set_up(apply_undated_fee(strategy, terms.get("fee"), names), max_gap, terms)
        self._create_engine(names, np.where(np.arange(len(names)) < len(listed_names), 0, MAX_PERIOD), {})
        self._engine.initialize_states(self.assets, self._listed_at)
        self._engine.refresh_weights(self._listed_at)

    def _set_up(self, strategy: OnlineStrategy, max_gap: int | None, terms: dict[str, Any]) -> None:
        self._set_strategy(strategy, terms)
        self.max_gap: int | None = validate_parameter("max_gap", max_gap, NonNegativeInt | None)
        self.revision: Revision | None = None
        self.missed_trade_count = 0
        self.command_options: dict[str, Any] = {}
        self._history: History | None = None
        self._next_trade: NextTrade
        self._has_current_tables, self._has_unsaved_revision = True, False
        self._failure: KlplugError | None = None

    def _set_strategy(self, strategy: OnlineStrategy, terms: dict[str, Any]) -> None:
        self.strategy = self._running_strategy = strategy
        self._terms = terms
        # Computed now, so that a state file identifies the code that ran even if a global changes before the save.
        self._description = {"strategy": serialization.describe_value(strategy), "terms": encode_terms(terms)}
        self._processed_tables = list_tables((strategy, terms.get("fee"), terms.get("costs")))

    @property
    def terms(self) -> dict[str, Any]:
        """The trading terms that were given, other than `max_gap`, by the keywords of `backtest`."""
        return dict(self._terms)

    @property
    def assets(self) -> tuple[AssetName, ...]:
        """The names of all assets so far, including dropped ones, in the order of `weights` and of array inputs."""
        return tuple(self._columns)

    @property
    def periods(self) -> int:
        """The number of periods processed."""
        return self._engine.period

    @property
    def weights(self) -> "pd.Series[float]":
        """The target portfolio for the next period, within any limits on the weights, indexed by asset name."""
        self._check_not_failed()
        return pd.Series(compute_target(self._engine), self._asset_index, name="weight", copy=False)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance Σ of the learner's belief over its active assets. The belief's mean is `weights`.

        Raises
        ------
        ParameterError
            If the strategy has no belief. `kl` and `cwmr` have one.
        """
        self._check_not_failed()
        if (get_covariance := self._engine.stages[0].get_covariance) is None:
            raise ParameterError(f"{self.strategy} has no covariance; kl and cwmr have one")
        state = self._engine.get_stage_state(0)
        assets = self._asset_index[state.columns]
        return pd.DataFrame(get_covariance(state), assets, assets)

    def update(
        self,
        relatives: Any,
        listed: Iterable[AssetName] = (),
        *,
        total_losses: Iterable[AssetName] = (),
        direction: int | None = None,
        **rows: Any,
    ) -> None:
        """Process one period.

        A call with no price and no `listed` asset is ignored. Invalid input leaves the learner unchanged.

        Parameters
        ----------
        relatives
            The period's price relatives: an array in the order of `assets`, or a mapping or Series by name. NaN, `None`
            or an omitted name is a missing price. A new name adds an asset as of the start of the period.
        listed
            The assets whose first price is at the end of this period, so that the next `weights` include them.
        total_losses
            The assets whose price fell to 0 in this period. Their entry in `relatives` must be 0 or missing.
        direction
            The sign y of this update of a KL simplex, in place of the strategy's: -1, 1, or 0 for no update.
        **rows
            For each dated table, its row at the end of this period, in the form of `relatives`: `forecast` for a dated
            forecast, or `weights` for `TargetWeights`. With None, there is no update or no trade.

        Raises
        ------
        DataError
            If `relatives` has the wrong shape, no known name, or a value that is not positive and finite; or if its
            median in the first period is outside (0.25, 4).
        ParameterError
            If an asset name is not a `str` or an `int`, or occurs twice in `listed`; if `direction` is invalid;
            or if the strategy has a dated table that no argument replaces.
        NumericalError
            If the strategy produces invalid weights or is ruined. The learner then rejects further use.
        StateError
            If an earlier update failed, or if an asset is added after the code of a plugin has changed.
        """
        self._check_not_failed()
        listed = () if isinstance(listed, tuple) and not listed else validate_asset_names("listed", listed)
        if hasattr(relatives, "items"):
            row, new_assets = convert_relatives_mapping(relatives, self._columns)
        else:
            row, new_assets = convert_relatives_array(relatives, len(self._columns)), []
        lost_columns: list[int] = []
        if total_losses:
            row, lost_columns = mask_total_losses(row, total_losses, self._columns)
        price_count = get_price_counter()(row)
        if price_count < 0:
            raise make_invalid_relative_error([*self.assets, *new_assets], row)
        if not (price_count or listed or lost_columns):
            return
        period = self._engine.period
        # Only the first update is checked: a caller who passes prices or returns does so from the start.
        if price_count and not period and not 0.25 < (median := np.nanmedian(row)) < 4:
            raise DataError(
                f"relatives has median {median:g}, outside (0.25, 4), so it appears to hold prices or returns; "
                "pass each price divided by the previous price"
            )
        if direction is not None:
            self._enable_direction(direction)
            rows["direction"] = direction
        if self._tables or rows:
            tables = self._pack_rows(rows, tuple(dict.fromkeys([*self._columns, *new_assets, *listed])))
        if new_assets or listed:
            self._add_assets([*new_assets, *listed])
            self._engine.universe.gap_lengths[[self._columns[name] for name in new_assets]] = 0
            self._listed_at[[self._columns[name] for name in listed]] = period + 1
            self._row_buffer.fill(np.nan)
        self._row_buffer[0, : len(row)] = row
        for column in lost_columns:
            self._row_buffer[0, column] = 0.0
        if self._history:
            self._drop_history(self._history)
        market_slice = MarketSlice(period, self._row_buffer, self._listed_at, is_complete=False)
        if self._tables:
            market_slice = market_slice._replace(tables=tables)
        try:
            self._engine.run_periods(market_slice, self._outputs, period + 1, check_types=bool(self._tables))
            if self._engine.is_ruined:
                raise NumericalError(f"{self.strategy} was ruined in period {period}")
        except BaseException as error:
            self._failure = StateError(f"this learner failed during an update ({error!r}); load its last saved state")
            raise

    def catch_up(self, market: Market, progress: Callable[[int], object] | None = None, **updates: Any) -> int:
        """Process the new periods of a growing market, and replay the earlier ones if they were revised.

        The learner ends where a backtest of `market` would. If `market` starts later than the processed periods, the
        earlier ones are kept. An error leaves the learner unchanged.

        Parameters
        ----------
        market
            The market. It must share a period with those processed, and must not end before them.
        progress
            A callback that receives the number of new periods processed so far.
        **updates
            The current frame of a dated table, as `forecast`, `weights` or `direction`; a table that came from a file
            is read again without this. Or a new value of a trading term, which applies to the whole history.

        Returns
        -------
        int
            The number of new periods.

        Raises
        ------
        DataError
            If `market` is not a `Market`, or lacks an asset that the learner was started with.
        NumericalError
            If the strategy produces invalid weights or is ruined.
        StateError
            If `market` is older than the processed periods or unrelated to them, or `update` has been used.

        Warns
        -----
        KlplugWarning
            If the processed periods were revised. `revision` has the details.
        """
        self._check_not_failed()
        if not isinstance(market, Market):
            raise DataError(f"market must be a Market, got {type(market).__name__}")
        if self._history is None and self.periods:
            raise StateError("catch_up() cannot follow update(), which stores no dates; continue with update()")
        if (max_gap := updates.pop("max_gap", self.max_gap)) != self.max_gap:
            raise StateError(f"the learner was started with max_gap={self.max_gap}, not {max_gap}")
        self._check_code_unchanged()
        sources = {name: value for name, value in updates.items() if name not in TERM_FIELDS}
        new_terms = convert_terms({name: value for name, value in updates.items() if name in TERM_FIELDS})
        strategy, terms, input_changes = self._refresh_inputs(sources, new_terms)
        history, processed_count, changes, is_extension = self._merge_market(market)
        market, changes = history.market, changes + input_changes if self._history else []
        new_period_count, is_extension = market.periods - processed_count, is_extension and not changes
        self.revision, self.missed_trade_count = None, 0
        if self._history and is_extension and not new_period_count:
            self._set_strategy(strategy, terms)
            self._history = replace(history, ended_at=self._history.ended_at)  # a sale waits for the next period
            return 0

        config = resolve_config(market, rename_assets(terms, history) | {"max_gap": self.max_gap})
        strategy = apply_account_fee(strategy, config, market) if "fee" in terms else strategy
        replay = replay_history(
            rename_assets(strategy, history),
            history,
            config,
            processed_count,
            self._next_trade.status if self._history else TradeStatus.NOT_SCHEDULED,
            self._engine.get_state_arrays() if is_extension else None,
            progress,
        )
        warnings = list(replay.warnings)
        if changes:
            self.revision = self._describe_revision(changes, history, replay.processed_target)
            self._has_unsaved_revision = True
            warnings.append(str(self.revision))
        self.missed_trade_count = replay.missed_trade_count if self._history else 0
        self._set_strategy(strategy, terms)
        self._history, self._next_trade = history, replay.next_trade
        self._restore_engine(market.assets, replay.arrays)
        warnings += self._list_stale_table_warnings(sources, market) if new_period_count else []
        self._has_current_tables = False
        for message in warnings:
            emit_warning(message)
        return new_period_count

    def trades(self) -> pd.DataFrame:
        """Return the backtest's trade at the last close, after `catch_up`. For an actual account, use `compute_orders`.

        Returns
        -------
        pd.DataFrame
            A row for each asset, with the columns `weight` (the target), `held` (by the backtest, before the trade)
            and `trade`, as fractions of wealth. The trade follows the limits, the delay, the calendar and the band. An
            asset without a price is not traded, except in a forced sale.

        Raises
        ------
        StateError
            If `catch_up` has not run, or `update` has run after it.
        """
        market, (holdings, weights, _) = self._require_history("trades").market, self._next_trade
        if (limits := self._engine.config.limits) and (weights != holdings).any():
            from klplug.live.breaches import list_breaches  # scipy.sparse stays off the import path of a backtest

            has_price = self._engine.universe.gap_lengths == 0
            changes = abs(weights - holdings) * (np.arange(len(weights)) != market.cash_index) * holdings.any()
            # The limit is on the turnover before costs, which shift weight from the tradable assets to the halted ones.
            turnover = changes.sum() - 2 * changes[~has_price & (weights != 0)].sum()
            if breaches := list_breaches(limits, market, has_price, weights, turnover):
                emit_warning(f"the backtest's trade cannot meet every limit: {format_list(breaches)}")
        return pd.DataFrame({"weight": self.weights, "held": holdings, "trade": weights - holdings})

    def compute_orders(
        self, holdings: Any, lot_size: Any = 1, *, prices: Any = None, rebalance: bool = False
    ) -> OrderPlan:
        """Compute the orders that move an actual account to the portfolio that the backtest holds after its trade.

        Each order is within a lot of its exact size. Together they meet the limits, and the cash covers them and their
        costs. There are orders only if a rebalance is due or was missed, or if the account has only cash.

        Parameters
        ----------
        holdings
            The shares of each asset, and the entry "cash" in currency: a mapping, a Series, or a frame or a file with
            the columns `asset` and `quantity`.
        lot_size
            The number of shares of which each order is a multiple, unless it closes a position. A mapping by asset may
            have the key "default".
        prices
            Prices that replace the market's last prices, in the forms of `holdings`, with the column `price`. They are
            required if the market was not read from prices.
        rebalance
            Whether to trade even if no rebalance is due, as after a partial fill or a deposit.

        Returns
        -------
        OrderPlan
            The orders, their cost and the remaining cash.

        Raises
        ------
        DataError
            If `holdings` has an unknown asset, an invalid quantity or no cash entry, or if there are no prices.
        ParameterError
            If `lot_size` is invalid, or the tradable assets cannot pay for the trade.
        StateError
            If `catch_up` has not run, or `update` has run after it.

        Warns
        -----
        KlplugWarning
            If a position has no current price, or the orders cannot meet a limit.
        """
        from klplug.live.orders import plan_orders  # scipy.optimize stays off the import path of a backtest

        history = self._require_history("compute_orders")
        next_trade = self._next_trade._replace(status=TradeStatus.DUE) if rebalance else self._next_trade
        config = resolve_config(history.market, rename_assets(self._terms, history))
        return plan_orders(
            history, next_trade, config, self._engine, self.weights, holdings=holdings, lot_size=lot_size, prices=prices
        )

    def save(self, path: PathLike) -> None:
        """Write the state to a file atomically, so that a crash leaves either the old state or the new one.

        The first save after a revision keeps the file's previous contents beside it, with the suffix `.previous`.

        Parameters
        ----------
        path
            The state file, which `klplug.load_learner` opens.

        Raises
        ------
        OutputError
            If the file cannot be written.
        StateError
            If an earlier update failed.
        """
        header, arrays = self._get_state()
        if self._has_unsaved_revision:
            state_file.keep_previous_state(path)
        state_file.write_state(path, header, arrays)
        self._has_unsaved_revision = False

    def __repr__(self) -> str:
        return f"<Learner of {self.strategy}: {len(self._columns)} assets, {self.periods} periods>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The engine holds addresses of machine code, which are invalid in another process.
        return restore_learner, (self.strategy, self._terms, *self._get_state())

    def _get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        self._check_not_failed()
        header = self._description | {"assets": self.assets, "max_gap": self.max_gap, "options": self.command_options}
        arrays = self._engine.get_state_arrays()
        if self._history:
            holdings, weights, status = self._next_trade
            header["history"] = self._history.to_header() | {"trade_status": int(status)}
            arrays |= self._history.to_arrays() | {"history.holdings": holdings, "history.weights": weights}
        return header, arrays

    def _require_history(self, method_name: str) -> History:
        if self._history is None:
            raise StateError(f"{method_name}() requires catch_up(), with no update() after it")
        return self._history

    def _drop_history(self, history: History) -> None:
        """Adopt the current asset names, which only `history` records, and discard it."""
        if history.former_names:
            running_strategy = rename_assets(self._running_strategy, history)
            has_direction_input = self._running_strategy is not self.strategy
            self._set_strategy(rename_assets(self.strategy, history), rename_assets(self._terms, history))
            self._running_strategy = running_strategy if has_direction_input else self.strategy
        self._history = None

    def _check_code_unchanged(self) -> None:
        """Call this before a recipe is built again, since that compiles the plugins' current code."""
        serialization.check_same_value("the strategy", self._description["strategy"], self.strategy)

    def _create_engine(self, names: Collection[AssetName], listed_at: IntArray, arrays: dict[str, np.ndarray]) -> None:
        """Create the engine that holds the state and runs `update`. Its account serves only to detect ruin.

        Its layout fits the saved state `arrays`, which is empty for a new learner.
        """
        columns = {name: column for column, name in enumerate(names)}
        limits = rename_assets(self._terms.get("limits"), self._history)
        cash_index = self._history.market.cash_index if self._history else columns.get("cash", -1)
        strategy = adapt_to_limits(rename_assets(self._running_strategy, self._history), limits)
        self._engine = Engine(
            match_saved_layout(strategy.build_root_recipe(len(columns)), arrays),
            listed_at,
            TradingConfig(max_gap=self.max_gap, limits=limits),
            AccountOptions(cash_index, create_limits=bind_limits(limits, tuple(columns), cash_index)),
        )
        self._tables: list[DatedTable] = self._engine.tables
        self._columns = columns
        self._asset_index = pd.Index(self.assets)
        self._listed_at = listed_at.astype(np.int64)
        self._row_buffer = np.empty((1, len(listed_at)))
        self._outputs = self._engine.allocate_outputs(1, keep_weights=False)

    def _restore_engine(self, names: Collection[AssetName], arrays: dict[str, np.ndarray]) -> None:
        self._create_engine(names, np.full(len(names), MAX_PERIOD), arrays)
        self._engine.restore_state(arrays)

    def _refresh_inputs(
        self, sources: dict[str, Any], new_terms: dict[str, Any]
    ) -> tuple[OnlineStrategy, dict[str, Any], list[str]]:
        """Return the strategy and the terms with their current tables, and how they differ from those processed."""
        check_labels(sources, list_tables(self.strategy) if sources else [], self.strategy)
        terms, market = self._terms | new_terms, self._history.market if self._history else None
        inputs = self.strategy, terms.get("fee"), terms.get("costs")
        (strategy, fee, costs), changes = refresh_tables(inputs, self._processed_tables, sources, market)
        terms |= {name: value for name, value in (("fee", fee), ("costs", costs)) if name in terms}
        return strategy, terms, describe_term_changes(self._terms, new_terms) + changes

    def _merge_market(self, market: Market) -> Merge:
        if self._history:
            universe = self._engine.universe
            return merge_market(self._history, market, universe.gap_lengths <= universe.max_gap)
        # The first market supplies the assets, in the order of any names that were passed to `start`.
        named_assets = () if self.assets == tuple(range(len(market.assets))) else self.assets
        for name in named_assets:
            if name not in market.assets:
                raise DataError(f"{market.name} has no asset {name!r}")
        names = tuple(dict.fromkeys([*named_assets, *market.assets]))
        return Merge(History.create(market if names == market.assets else market.select_assets(names)), 0, [], False)

    def _describe_revision(self, changes: list[str], history: History, target: FloatArray) -> Revision:
        assets = history.market.assets
        renamed = {asset: history.former_names.get(str(asset)) for asset in set(self.assets) - set(assets)}
        old_target = self.weights.rename({asset: name for asset, name in renamed.items() if name is not None})
        target_change = pd.Series(target, pd.Index(assets)).sub(old_target, fill_value=0.0)
        as_of = format_timestamp(self._require_history("catch_up").market.dates[-1])
        return Revision(tuple(changes), as_of, target_change.rename("target_change"))

    def _add_assets(self, names: Iterable[AssetName]) -> None:
        all_assets = dict.fromkeys([*self._columns, *names])
        if len(all_assets) > len(self._columns):
            self._replace_engine(all_assets)

    def _replace_engine(self, names: Collection[AssetName]) -> None:
        self._check_code_unchanged()
        self._restore_engine(names, self._engine.get_state_arrays())

    def _enable_direction(self, direction: object) -> None:
        if direction not in (-1, 0, 1):
            raise ParameterError(f"direction must be -1, 1, or 0 for no update, got {direction!r}")
        if (
            self._running_strategy is self.strategy
            and (strategy := self.strategy.with_direction_input()) is not self.strategy
        ):
            self._running_strategy = strategy
            self._replace_engine(self.assets)
        if not any(table.label == "direction" for table in self._tables):
            raise ParameterError(f"{self.strategy} has no direction; only kl has one")

    def _pack_rows(self, rows: dict[str, Any], assets: tuple[AssetName, ...]) -> FloatArray:
        """Return `MarketSlice.tables` for one period, from the arguments of `update`."""
        check_labels(rows.keys() - {"direction"}, self._tables, self.strategy)
        tables = []
        for table in self._tables:
            if table.label in rows:
                row = table.convert_row(rows[table.label], assets)
            elif table.times is None:
                row = table.select_columns(assets)[0]
            else:
                raise ParameterError(
                    f"{table.label} is dated, but update() has no date; pass {table.label}, or use catch_up()"
                )
            tables.append(np.array([np.full_like(row, np.nan), row]))
        return pack_tables(tables)

    def _list_stale_table_warnings(self, sources: dict[str, Any], market: Market) -> list[str]:
        """Return a warning for each table that is used up, and that has had no opportunity to grow."""
        return [
            f"{table.label} has no row after {table.format_time(-1)}, and that row still applies; "
            f"pass the current table to catch_up() as {table.label}"
            for table in ([] if self._has_current_tables else list_tables(self.strategy))
            if table.times is not None
            and not (table.path or table.label in sources)
            and table.times[-1] <= table.compute_cutoffs(market)[-1]
        ]

    def _check_not_failed(self) -> None:
        if self._failure:
            raise self._failure


def restore_learner(
    strategy: OnlineStrategy,
    terms: dict[str, Any],
    header: dict[str, Any],
    arrays: dict[str, np.ndarray],
    *,
    has_current_tables: bool = False,
) -> Learner:
    """Create a learner from a saved state."""
    learner, assets = object.__new__(Learner), validate_asset_names("assets", header["assets"])
    learner._set_up(strategy, header["max_gap"], terms)
    learner.command_options = dict(header.get("options", {}))
    if "history.dates" in arrays:
        learner._history = History.from_state(tuple(assets), header.get("history", {}), arrays)
        learner._has_current_tables = has_current_tables
    descriptions = [header["strategy"], *header.get("terms", {}).values()]
    learner._processed_tables = list(serialization.iter_saved_tables(descriptions))
    learner._restore_engine(assets, arrays)
    engine = learner._engine
    if any(array.shape != arrays[name].shape for name, array in engine.get_state_arrays().items()):
        raise StateError(f"the saved arrays do not have the shapes that {strategy} requires; its plugin has changed")
    if "history" in header:
        status = TradeStatus(header["history"]["trade_status"])
        learner._next_trade = NextTrade(arrays["history.holdings"], arrays["history.weights"], status)
    elif learner._history:  # format 1 stores no trade, and had sold each dropped asset
        gap_lengths, holdings = engine.universe.gap_lengths, arrays["history.holdings"]
        kept_holdings = holdings * (gap_lengths <= engine.universe.max_gap)
        weights = engine.compute_feasible_weights(kept_holdings, engine.next_weights, gap_lengths == 0)
        learner._next_trade = NextTrade(holdings, weights, TradeStatus.DUE)
    return learner
