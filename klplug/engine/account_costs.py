"""The memory behind the cost models and dated fees of one account."""

import math
from collections.abc import Mapping

import numpy as np

from klplug.compiler.numba_internals.records import PinnedRecord
from klplug.engine import cost_kernels
from klplug.engine.cost_kernels import BUFFER_ROW_COUNT, COST_STATE, BoundModel, CostState
from klplug.kernels.costs import COSTS, SETTLE_PERIOD, SOLVE_BUDGET, STEP_MEMBER, Costs
from klplug.utils.typing import FloatArray


class AccountCosts:
    """The costs of one account. `address` is the handle for kernels, and is valid while this object is alive.

    `fees` has a row for each period or a single row, in which cash has 0. `models` is keyed by name.
    """

    def __init__(
        self,
        fees: FloatArray,
        models: Mapping[str, PinnedRecord[BoundModel]],
        capital: float | None,
        cash_index: int,
        logged_period_count: int,
        warnings: tuple[str, ...] = (),
    ) -> None:
        self._models, self.warnings = dict(models), warnings
        capital = math.nan if capital is None else capital
        self.state = CostState(
            models=np.array([model.address for model in models.values()], np.int64),
            holding_model_count=sum(model.value.holding_cost != 0 for model in models.values()),
            fees=fees,
            cash_index=cash_index,
            capital=capital,
            holdings_unit=np.full(1, capital),
            buffers=np.zeros((BUFFER_ROW_COUNT, fees.shape[1])),
            charges=np.zeros((2, 1 + len(models))),
            log=np.zeros((logged_period_count, 1 + len(models))),
            running_call=np.array([-1, 0]),
        )
        data = PinnedRecord(self.state, COST_STATE)
        record = Costs(
            data.address,
            SOLVE_BUDGET.get_address(cost_kernels.solve_budget),
            SETTLE_PERIOD.get_address(cost_kernels.settle_period),
            STEP_MEMBER.get_address(cost_kernels.step_member),
        )
        self._record = PinnedRecord(record, COSTS, data)
        self.address = self._record.address
        self.stage_address = self.address if models or len(fees) > 1 else 0
        """The handle for `Recipe.uses_costs`. Merely logging a constant fee must not change a learner."""

    def find_failure(self) -> tuple[str, int] | None:
        """Return the name of the model whose kernel has failed, and the period of that call, or None."""
        index, period = self.state.running_call.tolist()
        return None if index < 0 else (list(self._models)[index], period)
