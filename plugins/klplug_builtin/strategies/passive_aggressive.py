"""PAMR, OLMAR and RMR, which share one passive-aggressive update and differ in its forecast and direction."""

import math
from dataclasses import dataclass
from typing import Literal, override

from klplug import Forecast, ParameterError, Recipe, Strategy
from klplug.kernels import (
    IDLE,
    UPDATED,
    Period,
    State,
    admit_within_limits,
    center_vector,
    compute_dot,
    is_constant,
    kernel,
    step_within_limits,
)
from klplug.parameters import PositiveFloat, UnitInterval
from klplug_builtin.components.forecasts import EMA, L1_MEDIAN, MOVING_AVERAGE, Window


@kernel
def _update_weights(state: State, period: Period) -> int:
    """Take the smallest step that makes direction·(w·forecast − epsilon) nonnegative, and project the result."""
    direction, epsilon, max_step, slack, first_period = state.parameters
    loss = direction * (epsilon - compute_dot(state.weights, period.forecast))
    if loss <= 0 or period.number < first_period or is_constant(period.forecast):
        return IDLE
    centered_forecast = state.scratch[0]
    center_vector(period.forecast, centered_forecast)
    step_size = min(loss / (compute_dot(centered_forecast, centered_forecast) + slack), max_step)
    step_within_limits(state, direction * step_size, centered_forecast)
    return UPDATED


def _build_forecast_recipe(forecast: Forecast, epsilon: float, first_period: int = 0) -> Recipe:
    parameters = [1, epsilon, math.inf, 0, first_period]
    return Recipe(_update_weights, parameters, scratch=1, admit=admit_within_limits, inputs=[forecast.recipe()])


@dataclass(frozen=True)
class PAMR(Strategy):
    """Passive-aggressive mean reversion (Li, Zhao, Hoi and Gopalkrishnan 2012).

    The step size is the loss max(w·x − epsilon, 0) divided by the squared norm of the centered relatives. The registry
    name is `pamr`.

    Parameters
    ----------
    epsilon
        The reversion threshold. The weights are updated if the period's growth w·x is above it.
    variant
        0 uses the step size unchanged, 1 limits it to `c`, and 2 adds 1/(2c) to its denominator.
    c
        The aggressiveness of variants 1 and 2. Variant 0 ignores it.
    """

    name = "pamr"
    epsilon: float = 0.5
    variant: Literal[0, 1, 2] = 0
    c: PositiveFloat = 500.0

    @override
    def recipe(self, assets: int) -> Recipe:
        max_step = self.c if self.variant == 1 else math.inf
        slack = 0.5 / self.c if self.variant == 2 else 0
        return Recipe(_update_weights, [-1, self.epsilon, max_step, slack, 0], scratch=1, admit=admit_within_limits)


@dataclass(frozen=True)
class OLMAR(Strategy):
    """Online moving average reversion (Li and Hoi 2012).

    As in the OLPS toolbox, the first period causes no update. The registry name is `olmar`.

    Parameters
    ----------
    epsilon
        The reversion threshold. The weights are updated if the predicted growth w·forecast is below it.
    window
        The number of prices in the moving average, at least 2.
    forecast
        A forecast that replaces the moving average, as an object or as text such as "ema:alpha=0.3".

    Raises
    ------
    ParameterError
        If `forecast` is given and `window` differs from its default.
    """

    name = "olmar"
    epsilon: float = 10.0
    window: Window = 5
    forecast: Forecast | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.forecast is not None and self.window != OLMAR.window:
            raise ParameterError(
                f"olmar's window ({self.window}) applies only to its default moving average; "
                f"with the forecast {self.forecast}, set forecast.window instead"
            )

    @override
    def recipe(self, assets: int) -> Recipe:
        forecast = Forecast.named(self.forecast or MOVING_AVERAGE.with_parameters(window=self.window))
        return _build_forecast_recipe(forecast, self.epsilon, first_period=int(forecast.table is None))


@dataclass(frozen=True)
class OLMAREMA(Strategy):
    """OLMAR with an exponential moving average (Li, Hoi, Sahoo and Liu 2015).

    The registry name is `olmar-ema`.

    Parameters
    ----------
    epsilon
        The reversion threshold. The weights are updated if the predicted growth w·forecast is below it.
    alpha
        The weight of the latest price in the moving average, from 0 to 1.
    """

    name = "olmar-ema"
    epsilon: float = 10.0
    alpha: UnitInterval = 0.5

    @override
    def recipe(self, assets: int) -> Recipe:
        return _build_forecast_recipe(EMA.with_parameters(alpha=self.alpha), self.epsilon)


@dataclass(frozen=True)
class RMR(Strategy):
    """Robust median reversion (Huang, Zhou, Li, Hoi and Zhou 2013).

    The forecast is the L1 median of the recent prices divided by the latest prices. The registry name is `rmr`.

    Parameters
    ----------
    epsilon
        The reversion threshold. The weights are updated if the predicted growth w·forecast is below it.
    window
        The number of price vectors in the L1 median, at least 2.
    """

    name = "rmr"
    epsilon: float = 5.0
    window: Window = 5

    @override
    def recipe(self, assets: int) -> Recipe:
        return _build_forecast_recipe(L1_MEDIAN.with_parameters(window=self.window), self.epsilon)
