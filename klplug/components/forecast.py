"""The forecast component, which predicts the next price relatives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, override

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import Function, kernel
from klplug.components.base import Component
from klplug.engine.recipe import Recipe
from klplug.errors import ParameterError, make_unknown_name_error
from klplug.kernels.conventions import ADVANCE, PREDICT
from klplug.kernels.interface import IDLE, Block, State
from klplug.kernels.protocols import PredictKernel
from klplug.kernels.scalars import is_finite
from klplug.kernels.vectors import copy_vector, fill_vector, sum_vector
from klplug.market.dated_table import DatedTable
from klplug.utils.typing import FloatArray

_TABLE_KINDS = ("returns", "relatives")
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx")


@kernel
def _fill_missing_forecasts(forecast: FloatArray) -> None:
    """Replace each NaN by the mean of the other values, or by 1 if there are none."""
    total, count = 0.0, 0
    for i in range(len(forecast)):
        is_missing = math.isnan(forecast[i])
        total += 0.0 if is_missing else forecast[i]
        count += not is_missing
    mean = total / count if count else 1.0
    for i in range(len(forecast)):
        forecast[i] = mean if math.isnan(forecast[i]) else forecast[i]


def _adapt_dated_predict(predict: Function) -> Function:
    def advance_dated_forecasts(state: State, block: Block) -> None:
        fill_vector(block.outputs[0], 1.0)
        for t in range(len(block.relatives)):
            row, forecast = block.table[t + 1], block.outputs[t + 1]
            if len(row) == len(forecast):
                copy_vector(row, forecast)
            else:
                for i in range(len(forecast)):
                    forecast[i] = row[state.columns[i]]
            predict(block.relatives[t], state.vectors, state.parameters, forecast)
            if not is_finite(sum_vector(forecast)):
                _fill_missing_forecasts(forecast)
            block.outcomes[t] = IDLE

    return advance_dated_forecasts


_DATED_PREDICT = Convention(ADVANCE.signature, _adapt_dated_predict)


@dataclass(frozen=True, repr=False)
class Forecast(Component):
    """A predictor of the next period's price relatives.

    Parameters
    ----------
    name
        The name in the registry and in spec strings.
    predict
        The kernel `predict(relatives, memory, parameters, forecast)`, which must fill all of `forecast`. `memory`
        has one column for each asset, and the column of a new asset is zero.
    memory
        The row count of the kernel's `memory`, or a function that computes it from the parameters, which it receives
        as keywords.
    parameters
        The value of each parameter. The kernel receives the values as an array, in this order.
    types
        The annotated type of each parameter that has bounds, such as `klplug.parameters.UnitInterval`.
    table
        Values by date and asset, in any form that `DatedTable.convert` accepts. On entry to the kernel, `forecast`
        then holds the latest known row, with NaN for a missing value. A NaN that remains becomes the mean of the other
        forecasts, and a row of NaN causes no update. The parameter `table` replaces it, as `forecast.table` in text.

    Raises
    ------
    PluginError
        If `name` is invalid or `predict` is not a Python function.
    """

    kind = "forecast"
    predict: PredictKernel
    memory: int | Callable[..., int] = 0
    table: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.table is not None:
            object.__setattr__(self, "table", DatedTable.convert("forecast", self.table))

    @classmethod
    def from_frame(cls, frame: Any, kind: Literal["returns", "relatives"] = "returns", **options: Any) -> Self:
        """Create a forecast from a table of your own predictions.

        A row dated d is known at the close of d, and predicts the period that starts at d. The latest row holds until
        the next one. A missing value is the mean of the others, and there is no update before the first row.

        Parameters
        ----------
        frame
            A pandas or Polars frame or the path of a file, wide or long. None serves a live learner that receives
            each row in `Learner.update`.
        kind
            "returns" if 0.01 predicts a gain of 1%, or "relatives" if 1.01 does.
        **options
            The options of `DatedTable.convert`, such as `value_column`.

        Returns
        -------
        Self
            The forecast, whose registry name is `dated-returns` or `dated-relatives`.

        Raises
        ------
        DataError
            If `frame` is unreadable or ambiguous, or its values contradict `kind`.
        ParameterError
            If `kind` or an option is unknown.
        """
        if kind not in _TABLE_KINDS:
            raise make_unknown_name_error("`kind`", kind, _TABLE_KINDS)
        forecast = cls.named(f"dated-{kind}")
        return replace(forecast, table=forecast.table.convert("forecast", frame, **options))

    @override
    @classmethod
    def _resolve_name(cls, name: str) -> Self:
        if name.lower().endswith(_FILE_SUFFIXES):
            raise ParameterError(
                f"forecast takes a name, not a file; write forecast=dated-returns,forecast.table={name}, "
                "or dated-relatives if 1.01 predicts a gain of 1%"
            )
        return super()._resolve_name(name)

    @override
    def get_parameters(self) -> Mapping[str, Any]:
        return self.parameters if self.table is None else {**self.parameters, "table": self.table}

    @override
    def with_parameters(self, **values: Any) -> Self:
        if self.table is None or "table" not in values:
            return super().with_parameters(**values)
        table = self.table.convert("forecast", values.pop("table"))
        return replace(self, table=table).with_parameters(**values)

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        return {"predict": self.predict}

    def recipe(self) -> Recipe:
        """Build the recipe that runs this forecast.

        Returns
        -------
        Recipe
            An item for the `inputs` of a strategy's recipe.
        """
        row_count = self.memory(**self.parameters) if callable(self.memory) else self.memory
        return Recipe(
            self.predict,
            self.get_parameter_values(),
            vectors=int(row_count),
            convention=PREDICT if self.table is None else _DATED_PREDICT,
            is_portfolio=False,
            owner=repr(self),
            table=self.table,
        )
