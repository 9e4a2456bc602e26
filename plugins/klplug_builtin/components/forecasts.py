"""Forecasts of the next price relatives. The warm-up period is counted per asset."""

import math
from typing import Annotated

import numpy as np
from annotated_types import Ge

from klplug import Forecast
from klplug.kernels import FloatArray, add_scaled, compute_dot, copy_vector, fill_vector, find_max, kernel, scale_vector
from klplug.parameters import UnitInterval

type Window = Annotated[int, Ge(2)]
_AGE_ROW, _FIRST_PRICE_ROW = 0, 1  # rows of `memory`; an asset's age is its number of observed periods
# The stopping criteria of the OLPS toolbox; the published results of RMR depend on them.
_MAX_MEDIAN_ITERATIONS, _MEDIAN_TOLERANCE, _COINCIDENCE_DISTANCE = 200, 1e-9, 1e-15


@kernel
def _predict_last(relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray) -> None:
    copy_vector(relatives, forecast)


@kernel
def _predict_inverse(relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray) -> None:
    for i in range(len(relatives)):
        forecast[i] = 1 / relatives[i]


@kernel
def _predict_exponential_average(
    relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray
) -> None:
    """Forecast alpha + (1 − alpha)·previous/x. `memory` stores forecast − 1, so a new asset starts from 1."""
    alpha, forecast_returns = parameters[0], memory[0]
    for i in range(len(relatives)):
        forecast[i] = alpha + (1 - alpha) * (1 + forecast_returns[i]) / relatives[i]
        forecast_returns[i] = forecast[i] - 1


@kernel
def _apply_warmup(relatives: FloatArray, ages: FloatArray, window: int, forecast: FloatArray) -> None:
    """Increment `ages`, and forecast the latest relative for each asset whose age is at most `window`."""
    for i in range(len(relatives)):
        ages[i] += 1
        forecast[i] = forecast[i] if ages[i] > window else relatives[i]


@kernel
def _predict_moving_average(
    relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray
) -> None:
    """Forecast the mean of the last `window` prices divided by the latest price.

    Row k ≥ 1 of `memory` is the price k periods ago divided by the latest price, so price levels cannot overflow.
    """
    window, inverse_relatives = len(memory), memory[1]
    for k in range(window - 1, 1, -1):
        copy_vector(memory[k - 1], memory[k])
    fill_vector(forecast, 1 / window)
    for i in range(len(relatives)):
        inverse_relatives[i] = 1 / relatives[i]
    for k in range(2, window):
        for i in range(len(relatives)):
            memory[k, i] *= inverse_relatives[i]
    for k in range(1, window):
        add_scaled(forecast, 1 / window, memory[k])
    _apply_warmup(relatives, memory[_AGE_ROW], window, forecast)


@kernel(allocates=True)
def _compute_coordinate_median(points: FloatArray, median: FloatArray) -> None:
    """Write the median of each column of `points` to `median`, using insertion sort."""
    point_count = len(points)
    sorted_values = np.empty(point_count)
    for i in range(len(median)):
        for k in range(point_count):
            index = k
            while index and sorted_values[index - 1] > points[k, i]:
                sorted_values[index] = sorted_values[index - 1]
                index -= 1
            sorted_values[index] = points[k, i]
        median[i] = (sorted_values[point_count // 2] + sorted_values[(point_count - 1) // 2]) / 2


@kernel
def _apply_weiszfeld_step(points: FloatArray, median: FloatArray, displacement: FloatArray) -> bool:
    """Move `median` one Weiszfeld iteration toward the L1 median of `points`, and return whether it has converged.

    If `median` coincides with a data point, the Vardi-Zhang modification applies. `displacement` is a work buffer.
    """
    fill_vector(displacement, 0.0)
    weight_sum, is_at_data_point = 0.0, False
    for k in range(len(points)):
        squared_distance = 0.0
        for i in range(len(median)):
            squared_distance += (points[k, i] - median[i]) ** 2
        if squared_distance < _COINCIDENCE_DISTANCE**2:
            is_at_data_point = True
            continue
        inverse_distance = 1 / math.sqrt(squared_distance)
        weight_sum += inverse_distance
        for i in range(len(median)):
            displacement[i] += (points[k, i] - median[i]) * inverse_distance
    if weight_sum == 0:
        return True
    scale_vector(
        displacement,
        (max(1 - 1 / math.sqrt(compute_dot(displacement, displacement)), 0.0) if is_at_data_point else 1.0)
        / weight_sum,
    )
    step_norm = median_norm = 0.0
    for i in range(len(median)):
        step_norm += abs(displacement[i])
        median_norm += abs(median[i])
        median[i] += displacement[i]
    return step_norm <= _MEDIAN_TOLERANCE * median_norm


@kernel
def _rescale_prices(prices: FloatArray) -> None:
    """Rescale `prices` in place to prevent overflow and underflow.

    The forecast is invariant to a common factor, and to scaling an asset whose prices are negligible in all distances.
    """
    max_price = find_max(prices[0])
    common_factor = 1.0 if 1e-6 < max_price < 1e100 else 1 / max_price
    for i in range(prices.shape[1]):
        factor = common_factor if prices[0, i] * common_factor > 1e-200 else common_factor * 1e50
        if factor != 1:
            for k in range(len(prices)):
                prices[k, i] *= factor


@kernel(allocates=True)
def _predict_l1_median(relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray) -> None:
    """Forecast the L1 median of the last `window` price vectors divided by the latest prices.

    `memory` stores the prices, newest first, normalized to 1 at the end of each asset's first period.
    """
    window, n = len(memory) - _FIRST_PRICE_ROW, len(relatives)
    for k in range(window - 1, 0, -1):
        copy_vector(memory[_FIRST_PRICE_ROW + k - 1], memory[_FIRST_PRICE_ROW + k])
    points, displacement = np.empty((window, n)), np.empty(n)
    for i in range(n):
        memory[_FIRST_PRICE_ROW, i] = memory[_FIRST_PRICE_ROW, i] * relatives[i] if memory[_AGE_ROW, i] else 1.0
    _rescale_prices(memory[_FIRST_PRICE_ROW:])
    for i in range(n):
        for k in range(window):  # zeros exclude an asset in warm-up from the distances
            points[k, i] = memory[_FIRST_PRICE_ROW + k, i] if memory[_AGE_ROW, i] >= window else 0.0
    _compute_coordinate_median(points, forecast)
    for _ in range(_MAX_MEDIAN_ITERATIONS):
        if _apply_weiszfeld_step(points, forecast, displacement):
            break
    for i in range(n):
        forecast[i] /= memory[_FIRST_PRICE_ROW, i]
    _apply_warmup(relatives, memory[_AGE_ROW], window, forecast)


def _count_moving_average_rows(window: int) -> int:
    return window


def _count_l1_median_rows(window: int) -> int:
    return _FIRST_PRICE_ROW + window


MOVING_AVERAGE = Forecast(
    "sma", _predict_moving_average, _count_moving_average_rows, parameters={"window": 5}, types={"window": Window}
)
EMA = Forecast("ema", _predict_exponential_average, 1, parameters={"alpha": 0.5}, types={"alpha": UnitInterval})
L1_MEDIAN = Forecast(
    "l1-median", _predict_l1_median, _count_l1_median_rows, parameters={"window": 5}, types={"window": Window}
)
FORECASTS = (Forecast("last", _predict_last), Forecast("inverse", _predict_inverse), MOVING_AVERAGE, EMA, L1_MEDIAN)
