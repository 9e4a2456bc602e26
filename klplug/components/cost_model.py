"""The cost model component: a trading cost, a holding cost or both, with their inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from klplug.compiler.jit import Function
from klplug.compiler.numba_internals.records import PinnedRecord
from klplug.components.base import Component
from klplug.engine.cost_kernels import BOUND_MODEL, BoundModel
from klplug.errors import ParameterError, PluginError, describe_failure, make_unknown_name_error
from klplug.kernels.costs import COST
from klplug.kernels.protocols import CostKernel
from klplug.market.cost_inputs import (
    accepts_value,
    align_input,
    compute_period_years,
    convert_input,
    is_file,
    parse_rates,
)
from klplug.market.market import Market
from klplug.utils.typing import FloatArray

type InputPreparer = Callable[[dict[str, Any], Mapping[str, float], Market], Sequence[FloatArray]]


class ModelInputs(NamedTuple):
    """The arrays of a cost model on one market, and the warnings about its inputs."""

    inputs: FloatArray
    """Shape (row_count, input_count, asset_count), with one row, or a row for each period and for the next."""
    period_years: FloatArray
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class CostModel(Component):
    """A cost that an account pays in addition to its fee. Pass a list of them as `costs`.

    Parameters
    ----------
    name
        The name in the registry, in spec strings and in `Result.costs`.
    trading_cost
        The kernel `trading_cost(trades, context)`, which returns the cost of a trade. It must not be negative.
    holding_cost
        The kernel `holding_cost(weights, context)`, which returns the cost of holding `weights` through the period.
    inputs
        The value of each input: a number, values by asset, a table by date, or None if the user must give it. The
        kernels receive the period's values as the rows of `context.inputs`, in this order.
    prepare
        A Python function `prepare(inputs, parameters, market)` that runs once for each market, and returns the arrays
        that replace the inputs. Each array, given or returned, has a column for each asset, and either one row or a row
        for each period and for the next. An input whose type permits None may be None.
    needs_capital
        Whether a kernel reads `context.wealth`, so that a run requires `capital`.
    parameters
        The value of each parameter. The kernels receive the values as `context.parameters`, in this order.
    types
        The annotated type of each parameter and input that has bounds, such as `klplug.parameters.PositiveFloat`.

    Raises
    ------
    PluginError
        If `name` is invalid, there is no kernel, or a kernel is not a Python function.
    ParameterError
        If an input is invalid.
    """

    kind = "cost model"
    trading_cost: CostKernel | None = None
    holding_cost: CostKernel | None = None
    _: KW_ONLY
    inputs: Mapping[str, Any] = field(default_factory=dict)
    prepare: InputPreparer | None = None
    needs_capital: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.get_kernels():
            raise PluginError(f"cost model {self.name!r} needs a trading_cost, a holding_cost or both")
        if not isinstance(self.inputs, Mapping) or self.inputs.keys() & self.parameters.keys():
            raise PluginError(f"inputs of {self.name} must map names other than its parameters' to values")
        object.__setattr__(self, "inputs", {key: self._convert_input(key, value) for key, value in self.inputs.items()})

    def _convert_input(self, key: str, value: Any) -> Any:
        if key == "volume" and is_file(parse_rates(value)):
            raise ParameterError(
                f"{self.name}'s volume is a traded value in currency, and {value} may hold shares; "
                "read it with klplug.read_volume, or pass it as `volume` with `volume_unit`"
            )
        return None if value is None else convert_input(f"{self.name}'s {key}", value, self.types.get(key, float))

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        kernels = {"trading_cost": self.trading_cost, "holding_cost": self.holding_cost}
        return {role: function for role, function in kernels.items() if function is not None}

    def get_parameters(self) -> Mapping[str, Any]:
        """Return the value of each input and parameter, by name."""
        return {**self.inputs, **self.parameters}

    def with_parameters(self, **values: Any) -> Self:
        """Return a copy with some inputs or parameters replaced.

        Parameters
        ----------
        **values
            The new values, by name.

        Returns
        -------
        Self
            The copy.

        Raises
        ------
        ParameterError
            If a name is unknown, or a value does not satisfy its entry in `types`.
        """
        if unknown_keys := values.keys() - self.get_parameters().keys():
            raise make_unknown_name_error(f"parameter of {self.name}", min(unknown_keys), self.get_parameters())
        inputs = {key: values.pop(key, value) for key, value in self.inputs.items()}
        # A subclass, such as `BorrowCost`, has another constructor.
        model = replace(CostModel(**self._get_fields()), inputs=inputs)
        return Component.with_parameters(model, **values) if values else model  # type: ignore[return-value]

    def align_inputs(self, market: Market) -> ModelInputs:
        """Return the inputs that the kernels receive on `market`. The result is cached."""
        if market not in self._inputs_by_market:
            self._inputs_by_market[market] = self._build_inputs(market)
        return self._inputs_by_market[market]

    def _build_inputs(self, market: Market) -> ModelInputs:
        arrays_by_key: dict[str, Any] = dict.fromkeys(self.inputs)
        warnings: tuple[str, ...] = ()
        for key, value in self.inputs.items():
            label, annotation = f"{self.name}'s {key}", self.types.get(key, float)
            if value is not None:
                arrays_by_key[key], new_warnings = align_input(label, value, annotation, market)
                warnings += new_warnings
            elif not (self.prepare and accepts_value(annotation, None)):
                raise ParameterError(f"{self.name} requires a value for {key}, as in {self.name}:{key}=VALUE")
        try:
            arrays = self.prepare(arrays_by_key, self.parameters, market) if self.prepare else arrays_by_key.values()
            row_count = 1 if all(np.ndim(array) < 2 or len(array) == 1 for array in arrays) else market.periods + 1
            inputs = np.empty((row_count, len(arrays), len(market.assets)))
            for index, array in enumerate(arrays):
                inputs[:, index] = array
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise PluginError(f"prepare of cost model {self.name!r} failed: {describe_failure(error)}") from error
        inputs.flags.writeable = False
        return ModelInputs(inputs, compute_period_years(market), warnings)

    def bind_market(self, market: Market) -> PinnedRecord[BoundModel]:
        """Compile the kernels, and return the record that an account on `market` reads."""
        addresses = (COST.get_address(kernel) if kernel else 0 for kernel in (self.trading_cost, self.holding_cost))
        inputs, period_years, _ = self.align_inputs(market)
        record = BoundModel._make([*addresses, np.array(self.get_parameter_values()), inputs, period_years])
        return PinnedRecord(record, BOUND_MODEL)

    @cached_property
    def _inputs_by_market(self) -> WeakKeyDictionary[Market, ModelInputs]:
        return WeakKeyDictionary()

    def _get_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __getstate__(self) -> dict[str, Any]:
        return self._get_fields()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CostModel) and self._get_fields() == other._get_fields()

    def __hash__(self) -> int:
        return hash((self.name, *self.get_parameters().values()))
