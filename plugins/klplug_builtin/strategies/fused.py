"""The fused strategy, which filters its members by stochastic dominance and combines their portfolios."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, override

import numpy as np

from klplug import Fusion, ParameterError, Recipe, Strategy, strategy
from klplug.kernels import (
    ADVANCE,
    UPDATED,
    Block,
    BoolArray,
    FloatArray,
    State,
    call_fuse,
    copy_vector,
    divide_strict,
    fill_vector,
    kernel,
    mask_dominated,
    move_elements,
    scale_vector,
    solve_net_budget,
    step_account,
    step_account_with_costs,
    sum_vector,
    view_array,
)
from klplug.parameters import DominanceOrder, FeeRate, PositiveInt
from klplug_builtin.kl.strategies import get_paper_variants

_RUINED_LOG_WEALTH = -1e300  # finite, because the difference of two -inf values would be NaN


class _MemberState(NamedTuple):
    """Views of `state.numbers`, indexed by member. The members' holdings are the rows of `state.vectors`."""

    log_wealth: FloatArray
    is_dominated: FloatArray
    recent_growths: FloatArray
    """A ring buffer of the growth factors of the last `window` periods."""
    sorted_growths: FloatArray
    """The same values in ascending order."""


@kernel
def _view_member_state(numbers: FloatArray, member_count: int, window: int) -> _MemberState:
    return _MemberState(
        view_array(numbers, 0, (member_count,)),
        view_array(numbers, member_count, (member_count,)),
        view_array(numbers, 2 * member_count, (member_count, window)),
        view_array(numbers, (2 + window) * member_count, (member_count, window)),
    )


@kernel
def _replace_sorted_value(sorted_values: FloatArray, old_value: float, new_value: float) -> None:
    """Replace one occurrence of `old_value` with `new_value`, keeping `sorted_values` in ascending order."""
    removal_index = insertion_index = 0
    for i in range(len(sorted_values)):  # unlike binary search this vectorizes, and the move is O(window) anyway
        removal_index += sorted_values[i] < old_value
        insertion_index += sorted_values[i] < new_value
    if insertion_index > removal_index:
        move_elements(sorted_values, removal_index + 1, removal_index, insertion_index - removal_index - 1)
        sorted_values[insertion_index - 1] = new_value
    else:
        move_elements(sorted_values, insertion_index, insertion_index + 1, removal_index - insertion_index)
        sorted_values[insertion_index] = new_value


@kernel
def _step_member_account(weights: FloatArray, relatives: FloatArray, holdings: FloatArray, fees: FloatArray) -> float:
    """Trade from `holdings` to `weights`, update `holdings`, and return the period's growth factor after fees."""
    net_fraction = solve_net_budget(weights, 1.0, holdings, 1.0, fees) if fees[0] > 0 else 1.0
    growth, _ = step_account(weights, net_fraction, relatives, holdings, 1.0)
    if growth == 0:
        return 0.0
    if fees[0] > 0:
        scale_vector(holdings, divide_strict(1.0, growth))
    return net_fraction * growth


@kernel
def _fuse_active_members(
    state: State, block: Block, row: int, member_state: _MemberState, log_wealth: FloatArray
) -> None:
    """Write the fusion of the active members' portfolios to `block.outputs[row]`. `log_wealth` is a work buffer.

    A member is active if it is undominated and solvent. If none is both, every undominated member is active.
    """
    has_solvent_member, active_count = False, 0
    for member in range(len(block.inputs)):
        has_solvent_member |= (
            member_state.is_dominated[member] == 0 and member_state.log_wealth[member] > _RUINED_LOG_WEALTH
        )
    for member in range(len(block.inputs)):
        is_active = member_state.is_dominated[member] == 0 and (
            member_state.log_wealth[member] > _RUINED_LOG_WEALTH or not has_solvent_member
        )
        block.trace[row, member] = is_active
        if is_active:
            copy_vector(block.inputs[member, row], state.scratch[1 + active_count])
            log_wealth[active_count] = member_state.log_wealth[member]
            active_count += 1
    portfolios = view_array(state.scratch[1], 0, (active_count, len(state.weights)))
    parameters = view_array(state.parameters, 4, (len(state.parameters) - 4,))
    call_fuse(
        state.functions[0], portfolios, view_array(log_wealth, 0, (active_count,)), parameters, block.outputs[row]
    )


@kernel(allocates=True)
def _advance_block(state: State, block: Block) -> None:
    member_count, fees = len(block.inputs), state.scratch[0]
    order, window, refresh = int(state.parameters[0]), int(state.parameters[1]), int(state.parameters[2])
    member_state = _view_member_state(state.numbers, member_count, window)
    log_wealth, is_undominated = np.empty(member_count), np.empty(member_count, np.bool_)
    fill_vector(fees, state.parameters[3])
    _fuse_active_members(state, block, 0, member_state, log_wealth)
    for t in range(len(block.relatives)):
        period_count = block.start + t + 1
        _record_member_growths(state, block, t, member_state)
        if order and period_count >= window and (period_count - window) % refresh == 0:
            for member in range(member_count):
                is_undominated[member] = member_state.log_wealth[member] > _RUINED_LOG_WEALTH
            mask_dominated(member_state.sorted_growths, order, is_undominated)
            if is_undominated.any():
                for member in range(member_count):
                    member_state.is_dominated[member] = not is_undominated[member]
        _fuse_active_members(state, block, t + 1, member_state, log_wealth)
        block.outcomes[t] = UPDATED


@kernel
def _record_member_growths(state: State, block: Block, t: int, member_state: _MemberState) -> None:
    """Add period `t` of `block` to each member's log wealth and window of growth factors."""
    window, costs = member_state.recent_growths.shape[1], state.functions[1]
    ring_index = (block.start + t) % max(window, 1)
    for member in range(len(block.inputs)):
        growth, log_wealth = 0.0, member_state.log_wealth[member]
        weights, relatives, holdings = block.inputs[member, t], block.relatives[t], state.vectors[member]
        if log_wealth > _RUINED_LOG_WEALTH and costs:
            growth = step_account_with_costs(
                costs, block.start + t, state.columns, weights, relatives, holdings, log_wealth, state.parameters[3]
            )
        elif log_wealth > _RUINED_LOG_WEALTH:
            growth = _step_member_account(weights, relatives, holdings, state.scratch[0])
        member_state.log_wealth[member] = max(log_wealth + math.log(growth), _RUINED_LOG_WEALTH)
        if window:
            _replace_sorted_value(
                member_state.sorted_growths[member], member_state.recent_growths[member, ring_index], growth
            )
            member_state.recent_growths[member, ring_index] = growth


@kernel
def _normalize_holdings(state: State, is_new: BoolArray) -> None:
    for member in range(len(state.vectors)):
        holdings_sum = sum_vector(state.vectors[member])
        if holdings_sum > 0:
            scale_vector(state.vectors[member], 1 / holdings_sum)


def _get_default_members() -> tuple[Strategy, ...]:
    # klplug's type stub re-exports Fused; in that import cycle, mypy cannot type a cached function in a class body.
    return get_paper_variants()


def _convert_members(value: Any) -> tuple[Strategy, ...]:
    """Validate the `members` parameter and return it as strategy objects."""
    if value is None:
        return _get_default_members()
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        raise ParameterError(f"members must be a list of strategies ([a;b] in text), got {value!r:.80}")
    members = tuple(map(strategy, value))
    if not members:
        raise ParameterError("members is empty; a fused strategy requires at least one member")
    for member in members:
        if member.hindsight:
            raise ParameterError(f"{member} uses hindsight, so it cannot be a member of a fused strategy")
    return members


@dataclass(frozen=True)
class Fused(Strategy):
    """A fusion of the member strategies that no other member stochastically dominates (Kangpenkae 2012, section 4).

    Every member learns in every period, whether or not it is active. The registry name is `fed`.

    Parameters
    ----------
    members
        Online strategies, as objects or text. The default is the six constraint and link variants of `KLSimplex`.
    fusion
        The fusion that combines the active members' portfolios, as an object or a registry name.
    dominance_order
        The order of stochastic dominance that the filter tests, from 1 to 100. None disables the filter.
    window
        The number of recent returns that the filter compares. All members are active until that many are available.
    refresh
        The number of periods between two runs of the filter.
    fee
        The proportional fee charged to the members' returns, which determine the filter and the members' wealth.
        The default is the account's fee. Each member also pays the run's cost models, as if it had all the capital.

    Raises
    ------
    ParameterError
        If `members` is empty, is not a collection of strategies, or contains a hindsight strategy.
    """

    name = "fed"
    follows_dated_fee = True
    members: Iterable[Strategy | str] = field(
        default_factory=_get_default_members, metadata={"convert": _convert_members}
    )
    fusion: Fusion | str = "fed"
    dominance_order: DominanceOrder | None = 2
    window: PositiveInt = 252
    refresh: PositiveInt = 21
    fee: FeeRate | None = None

    @override
    def recipe(self, assets: int) -> Recipe:
        members, fusion = list(map(strategy, self.members)), Fusion.named(self.fusion)
        window = self.window if self.dominance_order else 0
        fee = math.nan if self.fee is None else self.fee  # NaN selects the run's dated fee, or no fee
        return Recipe(
            _advance_block,
            [self.dominance_order or 0, window, self.refresh, fee, *fusion.get_parameter_values()],
            numbers=len(members) * (2 + 2 * window),
            vectors=len(members),
            scratch=1 + len(members),
            admit=_normalize_holdings,
            inputs=[member.build_recipe(assets) for member in members],
            functions=[fusion.get_address()],
            convention=ADVANCE,
            trace=list(map(str, members)),
            uses_costs=True,
        )
