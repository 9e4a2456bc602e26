"""The cost models of a run, as kernels see them. All of their code is called by address."""

from typing import Annotated, NamedTuple

from numba import types

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import kernel
from klplug.compiler.numba_internals.records import make_record_loader
from klplug.kernels.signatures import INPUT_INDICES, INPUT_MATRIX, INPUT_VECTOR, VECTOR, derive_tuple_type
from klplug.utils.typing import FloatArray, IntArray


class CostContext(NamedTuple):
    """The second argument of a cost model's kernels.

    Attributes
    ----------
    wealth
        The account's value in currency: before the trade for a trading cost, and after it for a holding cost.
    years
        The length of the period, in years.
    inputs
        The period's value of each input for each asset of the market, of shape (input_count, n), read-only.
    parameters
        The values of the model's parameters, read-only.
    """

    wealth: Annotated[float, types.float64]
    years: Annotated[float, types.float64]
    inputs: Annotated[FloatArray, INPUT_MATRIX]
    parameters: Annotated[FloatArray, INPUT_VECTOR]


class Costs(NamedTuple):
    """The addresses of the kernels that charge a run's costs. Each takes `data` as its first argument."""

    data: int
    solve_budget: int
    settle_period: int
    step_member: int


COSTS = derive_tuple_type(Costs)
load_costs = make_record_loader(COSTS)

_FLOAT, _INT = types.float64, types.int64
COST = Convention(_FLOAT(INPUT_VECTOR, derive_tuple_type(CostContext)))
"""The convention of a `CostKernel`."""
SOLVE_BUDGET = Convention(_FLOAT(_INT, _INT, INPUT_VECTOR, _FLOAT, INPUT_VECTOR, _FLOAT))
SETTLE_PERIOD = Convention(_FLOAT(_INT, _INT, INPUT_VECTOR, _FLOAT, _FLOAT, _FLOAT, _FLOAT))
STEP_MEMBER = Convention(_FLOAT(_INT, _INT, INPUT_INDICES, INPUT_VECTOR, INPUT_VECTOR, VECTOR, _FLOAT, _FLOAT))
call_cost, call_solve_budget = COST.make_caller(), SOLVE_BUDGET.make_caller()
call_settle_period, _call_step_member = SETTLE_PERIOD.make_caller(), STEP_MEMBER.make_caller()


@kernel
def step_account_with_costs(
    costs: int,
    period: int,
    columns: IntArray,
    weights: FloatArray,
    relatives: FloatArray,
    holdings: FloatArray,
    log_wealth: float,
    fee: float,
) -> float:
    """Trade a learner's own account from `holdings` to `weights` under the run's cost models, and hold for one period.

    Parameters
    ----------
    costs
        The handle that `Recipe.uses_costs` provides. It must not be 0.
    period
        The index of the period.
    columns
        `state.columns`.
    weights
        The portfolio to hold.
    relatives
        The period's price relatives.
    holdings
        The fraction of wealth in each position. It is updated.
    log_wealth
        The logarithm of this account's growth so far. Its value in currency is the run's `capital` times that growth.
    fee
        The proportional fee, or NaN for that of the run.

    Returns
    -------
    float
        The growth factor after all costs, or 0 if the account is ruined.
    """
    record = load_costs(costs)
    arguments = record.data, period, columns, weights, relatives, holdings, log_wealth, fee
    return _call_step_member(record.step_member, arguments)  # type: ignore[no-any-return]
