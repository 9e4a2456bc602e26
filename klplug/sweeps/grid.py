"""The cells of a sweep: the product of its scenarios (a market and trading terms) and its strategy configurations."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from klplug.components.base import Component
from klplug.components.trade_costs import convert_costs, convert_fee
from klplug.engine.config import DEFAULT_CONFIG, TERM_FIELDS, TradingConfig
from klplug.errors import LimitError, ParameterError, make_unknown_name_error
from klplug.limits.binding import convert_limits
from klplug.market.cost_inputs import is_dated
from klplug.market.market import Market
from klplug.registry.registry import REGISTRY
from klplug.strategies.base import Strategy, get_component_types
from klplug.sweeps.cell_metrics import SUMMARY_COLUMNS
from klplug.trading.terms import check_term_names, resolve_config
from klplug.utils.formatting import deduplicate_labels, format_label
from klplug.utils.specs import parse_spec

MAX_CELLS = 1_000_000
_RESERVED_COLUMNS = {"market", "strategy", *TERM_FIELDS, *SUMMARY_COLUMNS, "excess_sharpe", "warning", "error"}

type StrategySpec = type[Strategy] | Strategy | str
type StrategySpecs = StrategySpec | Sequence[StrategySpec] | Callable[[Any], StrategySpec | Sequence[StrategySpec]]
type Grid = Mapping[str, Any]


class StrategyTemplate(NamedTuple):
    """A strategy class with the parameter values that apply unless the grid overrides them."""

    label: str
    strategy_class: type[Strategy]
    parameters: dict[str, Any]

    def build_strategy(self, grid_values: dict[str, Any]) -> Strategy:
        """Return the strategy with `grid_values`.

        A component that the grid gives by name alone keeps the template's values of the parameters that it has.
        """
        values = dict(self.parameters)
        for key, spec in grid_values.items():
            if isinstance(spec, Component) or (isinstance(spec, str) and ":" in spec):
                values = {name: value for name, value in values.items() if not name.startswith(f"{key}.")}
            elif isinstance(spec, str) and isinstance(component := values.get(key), Component):
                names = component.named(spec).parameters
                values |= {
                    f"{key}.{name}": value for name, value in component.get_parameters().items() if name in names
                }
        return self.strategy_class.from_parameters(values | grid_values)


class Scenario(NamedTuple):
    """A market and trading terms. Each scenario of a sweep has its own winner."""

    market: Market
    config: TradingConfig


def make_limit_error(name: str) -> LimitError:
    """Return the error for an axis `name` that has more than `MAX_CELLS` values."""
    return LimitError(f"{name} has more than {MAX_CELLS:,} values, which is the cell limit of a sweep")


def _normalize_axis(name: str, axis: Any) -> list[Any]:
    """Return the distinct values of an iterable. A string, a mapping or a scalar is a single value."""
    if isinstance(axis, str | Mapping) or not isinstance(axis, Iterable) or getattr(axis, "ndim", 1) == 0:
        axis = [axis]
    if isinstance(axis, set | frozenset):
        axis = sorted(axis, key=repr)
    values = list(islice(axis, MAX_CELLS + 1))
    if len(values) > MAX_CELLS:
        raise make_limit_error(name)
    if not values:
        raise ParameterError(f"{name} has no values")
    values = [value if isinstance(value, pd.Series) else _normalize_value(value) for value in values]
    with suppress(TypeError):  # an axis with unhashable values, such as mappings, is not deduplicated
        return list(dict.fromkeys(values))
    return values


def _normalize_value(value: Any) -> Any:
    """Convert a NumPy scalar to a Python scalar, and an array or list to a tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list) else value


def _convert_fee_axis(axis: Any) -> list[Any]:
    """Parse or read each fee once. A Series or a frame is one value."""
    values = [axis] if isinstance(axis, pd.Series) or is_dated(axis) else _normalize_axis("fee", axis)
    return list(map(convert_fee, values))


def _convert_cost_axis(axis: Any) -> list[Any]:
    """Return a tuple of models for each value. A flat list of models is one value, as in `backtest`."""
    is_axis = isinstance(axis, list | tuple) and any(isinstance(value, list | tuple | None) for value in axis)
    return list(map(convert_costs, axis if is_axis else [axis]))


def _build_template(spec: Any) -> StrategyTemplate:
    if isinstance(spec, Strategy):
        parameters = spec.get_parameters()
        if {key.partition(".")[0] for key in parameters} - {field.name for field in fields(spec)}:
            spec.recipe(1)  # a walk-forward schedule cannot be rebuilt from its parameters, and raises the reason
        return StrategyTemplate(str(spec), type(spec), parameters)
    if isinstance(spec, str):
        name, parameters = parse_spec(spec)
        return StrategyTemplate(spec, REGISTRY.get_item("strategy", name), parameters)
    if isinstance(spec, type) and issubclass(spec, Strategy):
        return StrategyTemplate(spec.name, spec, {})
    raise ParameterError(f"strategy must be a Strategy instance, a Strategy subclass or a str, got {spec!r:.80}")


def _check_parameter_names(template: StrategyTemplate, grid: Grid) -> None:
    """Raise `ParameterError` for an unknown name, which would make every cell of `template` fail."""
    strategy_name = template.strategy_class.name
    field_names = [field.name for field in fields(template.strategy_class)]
    component_types = get_component_types(cast(Any, template.strategy_class))
    for key in [*template.parameters, *grid]:
        name, separator, _ = key.partition(".")
        if name in TERM_FIELDS and name not in field_names:
            raise ParameterError(
                f"{key} is a trading term, not a parameter of {strategy_name}; pass it as `{name}`, outside the grid"
            )
        if name not in field_names:
            raise make_unknown_name_error(f"parameter of {strategy_name}", name, field_names)
        if separator and name not in component_types:
            raise make_unknown_name_error(f"component of {strategy_name}", name, component_types)


def _check_fee_function(function: Callable[..., Any]) -> None:
    """Raise `ParameterError` unless `function` takes the fee, so that it cannot be mistaken for one of a grid value."""
    parameters = list(inspect.signature(function).parameters.values())
    required_names = [parameter.name for parameter in parameters[1:] if parameter.default is parameter.empty]
    if not parameters or parameters[0].name != "fee" or required_names:
        raise ParameterError(
            "a function in place of a strategy receives only the fee, so its parameter must be named fee, got "
            f"({', '.join(parameter.name for parameter in parameters)}); to vary something else, put its values in "
            "the grid, or pass a list of strategies"
        )


def _normalize_markets(axis: Any) -> dict[str, Market]:
    """Return the markets by unique name. `resolve_config` checks their type later."""
    if isinstance(axis, Mapping) and all(isinstance(market, Market) for market in axis.values()):
        names, markets = list(map(str, axis)), list(axis.values())
    else:
        markets = list(axis) if isinstance(axis, list | tuple) else [axis]
        names = [market.name if isinstance(market, Market) else "" for market in markets]
    if not markets:
        raise ParameterError("market has no values")
    return dict(zip(deduplicate_labels(names), markets, strict=True))


class Plan:
    """The validated axes of a sweep. Cells are indexed in row-major order over market, terms, strategy and grid."""

    def __init__(self, strategy: StrategySpecs, grid: Grid, market: Any, terms: Mapping[str, Any]) -> None:
        if not (isinstance(grid, Mapping) and all(isinstance(key, str) for key in grid)):
            raise ParameterError(f"grid must be a mapping from parameter name (str) to values, got {grid!r:.80}")
        self.grid = {key: _normalize_axis(key, values) for key, values in grid.items()}
        self.parameter_columns = [f"strategy.{key}" if key in _RESERVED_COLUMNS else key for key in grid]
        self.markets = _normalize_markets(market)
        check_term_names(terms)
        terms = DEFAULT_CONFIG.to_keywords() | dict(terms)
        terms["limits"] = list(map(convert_limits, _normalize_axis("limits", terms["limits"])))
        terms["fee"], terms["costs"] = _convert_fee_axis(terms["fee"]), _convert_cost_axis(terms["costs"])
        # A Series is one value that is indexed by asset, like a mapping.
        self.terms = {
            key: _normalize_axis(key, [terms[key]] if isinstance(terms[key], pd.Series) else terms[key])
            for key in TERM_FIELDS
        }
        self._scenario_axes: list[list[Any]] = [list(self.markets.values()), *self.terms.values()]
        self._scenario_shape = tuple(map(len, self._scenario_axes))
        self._grid_shape = tuple(map(len, self.grid.values()))
        self.scenario_count = math.prod(self._scenario_shape)
        self.grid_point_count = math.prod(self._grid_shape)

        # There is a single list of templates unless `strategy` is a function of the fee.
        if callable(strategy) and not isinstance(strategy, type):
            _check_fee_function(strategy)
            self._templates_by_fee = [self._build_templates(strategy(fee)) for fee in self.terms["fee"]]
        else:
            self._templates_by_fee = [self._build_templates(strategy)]
        if len(template_counts := {len(templates) for templates in self._templates_by_fee}) > 1:
            raise ParameterError(
                f"strategy must return the same number of strategies for each fee, got counts {sorted(template_counts)}"
            )
        self.configuration_count = len(self._templates_by_fee[0]) * self.grid_point_count
        self.cell_count = self.scenario_count * self.configuration_count
        if self.cell_count > MAX_CELLS:
            raise LimitError(
                f"the sweep has {self.cell_count:,} cells, and the limit is {MAX_CELLS:,}; use a coarser grid"
            )
        self._validate_terms()

    def _build_templates(self, specs: Any) -> list[StrategyTemplate]:
        templates = list(map(_build_template, specs if isinstance(specs, list | tuple) else [specs]))
        if not templates:
            raise ParameterError("strategy has no values")
        for template in templates:
            _check_parameter_names(template, self.grid)
        return templates

    def _validate_terms(self) -> None:
        """Validate each value of each term on each market, before any cell runs."""
        first_values = {key: values[0] for key, values in self.terms.items()}
        for market in self.markets.values():
            for key, values in self.terms.items():
                for value in values:
                    resolve_config(market, first_values | {key: value})

    def get_scenario_indices(self, scenario_index: int) -> list[int]:
        """Return the scenario's index on the market axis, then on the axis of each term."""
        return list(map(int, np.unravel_index(scenario_index, self._scenario_shape)))

    def get_scenario(self, scenario_index: int) -> Scenario:
        """Return the market and the validated terms of a scenario."""
        indices = self.get_scenario_indices(scenario_index)
        market, *term_values = (values[index] for values, index in zip(self._scenario_axes, indices, strict=True))
        return Scenario(market, resolve_config(market, dict(zip(self.terms, term_values, strict=True))))

    def describe_scenario(self, scenario_index: int) -> dict[str, Any]:
        """Return the market's name, the fee, and each other term that has several values."""
        axes = {"market": list(self.markets), **self.terms}
        return {
            key: values[index]
            for (key, values), index in zip(axes.items(), self.get_scenario_indices(scenario_index), strict=True)
            if key in ("market", "fee") or len(values) > 1
        }

    def get_templates(self, scenario_index: int) -> list[StrategyTemplate]:
        """Return the strategy templates for the scenario's fee."""
        fee_index = self.get_scenario_indices(scenario_index)[1] if len(self._templates_by_fee) > 1 else 0
        return self._templates_by_fee[fee_index]

    def get_strategy_labels(self) -> list[str]:
        """Return the label of each template of each scenario, in cell order."""
        return [
            label
            for scenario_index in range(self.scenario_count)
            for label in deduplicate_labels(template.label for template in self.get_templates(scenario_index))
        ]

    def build_strategy(self, cell: int) -> Strategy:
        """Return the strategy of `cell`: its template with its grid values."""
        template, grid_values = self._get_configuration(cell)
        return template.build_strategy(grid_values)

    def format_cell_name(self, cell: int) -> str:
        """Return the template's label and the grid values as text, without building the strategy."""
        template, grid_values = self._get_configuration(cell)
        return " with ".join(filter(None, [template.label, format_label(grid_values)]))

    def _get_configuration(self, cell: int) -> tuple[StrategyTemplate, dict[str, Any]]:
        scenario_index, configuration_index = divmod(cell, self.configuration_count)
        template_index, grid_point_index = divmod(configuration_index, self.grid_point_count)
        indices = np.unravel_index(grid_point_index, self._grid_shape)
        grid_values = {key: values[index] for (key, values), index in zip(self.grid.items(), indices, strict=True)}
        return self.get_templates(scenario_index)[template_index], grid_values

    def get_cell_labels(self, cell: int) -> dict[str, Any]:
        """Return the values that identify `cell`, keyed by the names of the sweep table's columns."""
        template, grid_values = self._get_configuration(cell)
        parameters = dict(zip(self.parameter_columns, grid_values.values(), strict=True))
        return self.describe_scenario(cell // self.configuration_count) | {"strategy": template.label} | parameters

    def get_strategy_index(self, cell: int) -> int:
        """Return an index that two cells share only if they have the same strategy."""
        return cell if len(self._templates_by_fee) > 1 else cell % self.configuration_count

    def iter_named_components(self) -> Iterator[Component]:
        """Yield the registered component for each valid name in a template or in the grid."""
        for template in self.get_templates(0):
            for key, component_type in get_component_types(cast(Any, template.strategy_class)).items():
                for spec in self.grid.get(key, [template.parameters.get(key)]):
                    with suppress(ParameterError):  # the cells with an invalid name report the error
                        yield component_type.named(spec)
