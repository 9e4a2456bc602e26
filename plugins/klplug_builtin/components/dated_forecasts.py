"""The forecasts that `Forecast.from_frame` creates, which read a user's predictions from a table."""

from typing import ClassVar

import numpy as np

from klplug import DataError, DatedTable, Forecast
from klplug.kernels import FloatArray, kernel

_MAX_MEDIAN_RETURN = 0.5


class _RelativesTable(DatedTable):
    value_kind: ClassVar[str] = "relatives"
    neutral_value: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        returns = self.values[~np.isnan(self.values)] - self.neutral_value
        if not returns.size:
            return
        if returns.min() <= -1:
            problem = f"the value {returns.min() + self.neutral_value:g}"
        elif abs(median := np.median(returns)) > _MAX_MEDIAN_RETURN:
            problem = f"a median of {median + self.neutral_value:g}"
        else:
            return
        raise DataError(
            f"{self.path or self.label} has {problem}, so it does not hold {self.value_kind}, in which a gain of 1% is "
            f"{self.neutral_value + 0.01:g}; rescale it, or choose the other kind of forecast (dated-returns or "
            "dated-relatives)"
        )


class _ReturnsTable(_RelativesTable):
    value_kind, neutral_value, example_value = "returns", 0.0, 0.01


@kernel
def _convert_returns(relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray) -> None:
    for i in range(len(forecast)):
        forecast[i] += 1


@kernel
def _keep_relatives(relatives: FloatArray, memory: FloatArray, parameters: FloatArray, forecast: FloatArray) -> None:
    """Leave the table's row in `forecast`."""


DATED_FORECASTS = (
    Forecast("dated-returns", _convert_returns, table=_ReturnsTable.convert("forecast", None)),
    Forecast("dated-relatives", _keep_relatives, table=_RelativesTable.convert("forecast", None)),
)
