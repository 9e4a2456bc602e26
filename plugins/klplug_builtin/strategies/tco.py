"""TCO: transaction cost optimization."""

import math
from dataclasses import dataclass
from typing import Self, override

from klplug import Forecast, Recipe, Strategy
from klplug.kernels import (
    IDLE,
    UPDATED,
    Period,
    State,
    admit_within_limits,
    apply_drift,
    center_vector,
    compute_dot,
    is_constant,
    kernel,
    project_onto_limits,
    step_within_limits,
)
from klplug.parameters import FeeRate, NonNegativeFloat, PositiveFloat


@kernel
def _update_weights(state: State, period: Period) -> int:
    """Add a soft-thresholded gradient step to the drifted weights, and project the result."""
    eta, threshold = state.parameters
    apply_drift(state.weights, period.relatives)
    if is_constant(period.forecast):
        if state.limits:  # the drift may have left them
            project_onto_limits(state, state.weights)
        return IDLE
    trades, step_size = state.scratch[0], eta / compute_dot(state.weights, period.forecast)
    center_vector(period.forecast, trades)
    for i in range(len(trades)):
        trades[i] = math.copysign(max(step_size * abs(trades[i]) - threshold, 0.0), trades[i])
    step_within_limits(state, 1.0, trades)
    return UPDATED


@dataclass(frozen=True)
class TCO(Strategy):
    """Transaction cost optimization (Li, Wang, Huang and Hoi 2018).

    Each update takes a gradient step from the drifted weights, and shrinks each trade toward zero by caution·fee. The
    registry name is `tco`.

    Parameters
    ----------
    eta
        The learning rate.
    fee
        The proportional fee that the strategy assumes. The default is the account's fee.
    caution
        The threshold as a multiple of `fee`. The default is 10·eta, as in the authors' code.
    forecast
        The forecast of the next relatives, as an object or text. "inverse" gives the paper's TCO1, and "sma" its TCO2.
    """

    name = "tco"
    eta: PositiveFloat = 10.0
    fee: FeeRate | None = None
    caution: NonNegativeFloat | None = None
    forecast: Forecast | str = "inverse"

    @override
    def recipe(self, assets: int) -> Recipe:
        inputs = [Forecast.named(self.forecast).recipe()]
        parameters = [self.eta, self._get_caution() * (self.fee or 0.0)]
        return Recipe(_update_weights, parameters, scratch=1, admit=admit_within_limits, inputs=inputs)

    @override
    def resolve_defaults(self) -> Self:
        return self.with_parameters(caution=self._get_caution())

    def _get_caution(self) -> float:
        return 10 * self.eta if self.caution is None else self.caution
