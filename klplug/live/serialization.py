"""The strategy in a state file: its description, its reconstruction, and the comparison with a given strategy."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from klplug.components.base import Component, Configurable
from klplug.components.curves import Constraint, Link
from klplug.components.description import CURVE_KEYS, OBJECT_KIND, Describer
from klplug.errors import ParameterError, StateError
from klplug.market.asset_values import AssetValues
from klplug.market.data_parameter import DataParameter
from klplug.market.dated_table import DatedTable
from klplug.registry.registry import REGISTRY
from klplug.utils.specs import format_value

# Values of "source": how to reconstruct a strategy or component.
_FROM_REGISTRY, _FROM_FORMULA, _FROM_CALLER = "name", "formula", "caller"

_DATA_TYPES: dict[str, type[DataParameter]] = {AssetValues.kind: AssetValues, DatedTable.kind: DatedTable}


class _StateDescriber(Describer):
    def describe_configurable(self, value: Configurable) -> dict[str, Any]:
        return super().describe_configurable(value) | {"source": _find_source(value)}

    def describe_data(self, value: DataParameter) -> dict[str, Any]:
        return super().describe_data(value) | {"data": value}  # `write_state` encodes it


class _Difference(NamedTuple):
    message: str
    is_code_change: bool = False


def describe_value(value: Any) -> Any:
    """Return the JSON value that a state file stores for a strategy or a trading term."""
    return _StateDescriber().describe_value(value)


def is_same_value(first: Any, second: Any) -> bool:
    """Return whether two values have the same parameters and code, apart from the contents of their dated tables."""
    return not any(_iter_differences("", describe_value(first), second, Describer()))


def check_same_value(label: str, saved: Any, value: Any, *, allow_code_change: bool = False) -> None:
    """Raise `StateError` if `value` differs from the `saved` description in a parameter or in its code.

    The contents of a dated table may differ, since `Learner.catch_up` compares them.
    """
    differences = _iter_differences(label, saved, value, Describer())
    for message, is_code_change in sorted(differences, key=attrgetter("is_code_change")):
        if not is_code_change:
            raise StateError(f"the state differs from {format_value(value)}: {message}")
        if not allow_code_change:
            raise StateError(
                f"{message} since the state was saved; restore the code, start a new state, "
                "or pass allow_code_change=True if the saved state is valid for the new code"
            )


def iter_saved_tables(saved: Any) -> Iterator[DatedTable]:
    """Yield the dated tables in a description, in the order of `list_tables`."""
    if isinstance(saved, dict) and saved.get("kind") == DatedTable.kind:
        yield rebuild_value(saved)
    elif isinstance(saved, dict | list):
        for item in saved.get("parameters", {}).values() if isinstance(saved, dict) else saved:
            yield from iter_saved_tables(item)


def rebuild_value(saved: Any, keyword: str = "the strategy") -> Any:
    """Return the strategy, component or parameter value that the description `saved` stands for."""
    if isinstance(saved, list):
        return tuple(rebuild_value(item, keyword) for item in saved)
    if not isinstance(saved, dict):
        return saved
    kind, name = saved["kind"], saved["name"]
    if "data" in saved:
        data = saved["data"]
        return data if isinstance(data, DataParameter) else _DATA_TYPES[kind].from_json(data)
    if kind == OBJECT_KIND:
        raise StateError(f"a parameter of type {name} is not stored in the file; pass the strategy to load_learner")
    if saved["source"] == _FROM_FORMULA:
        options = {key: saved[key] for key in CURVE_KEYS if key in saved}
        return (Link if kind == "link" else Constraint).from_formula(name, parameters=saved["parameters"], **options)
    if saved["source"] == _FROM_CALLER or name not in REGISTRY.list_names(kind):
        raise StateError(
            f"it needs the {kind} {name!r}, whose plugin is missing; install or register the plugin, "
            f"or pass {keyword} to load_learner"
        )
    item = REGISTRY.get_item(kind, name)
    parameters = {key: rebuild_value(value) for key, value in saved["parameters"].items()}
    try:
        if kind == "strategy":
            return item.from_parameters(parameters)
        return item.with_parameters(**parameters) if parameters else item
    except ParameterError as error:
        raise StateError(f"the plugin of the {kind} {name!r} has changed: {error}") from error


def _find_source(value: Configurable) -> str:
    is_registered = value.name in REGISTRY.list_names(value.kind)
    registered = REGISTRY.get_item(value.kind, value.name) if is_registered else None
    if not isinstance(value, Component):
        return _FROM_REGISTRY if registered in (None, type(value)) else _FROM_CALLER
    if registered and registered.get_kernels() == value.get_kernels():
        return _FROM_REGISTRY
    if getattr(value, "formula", None):
        return _FROM_FORMULA
    return _FROM_CALLER if registered else _FROM_REGISTRY


def _iter_differences(label: str, saved: Any, value: Any, describer: Describer) -> Iterator[_Difference]:
    current = describer.describe_value(value)
    if isinstance(value, tuple | list) and isinstance(saved, list) and len(saved) == len(value):
        for saved_item, item in zip(saved, value, strict=True):
            yield from _iter_differences(label, saved_item, item, describer)
    elif isinstance(value, Configurable) and isinstance(saved, dict) and saved["name"] == value.name:
        for key in CURVE_KEYS:
            yield from _iter_differences(key, saved.get(key), current.get(key), describer)
        yield from _iter_parameter_differences(saved["parameters"], value, describer)
        # Format 1 stores no code digest. In later formats, the key is null for built-ins and formulas.
        if "code" in saved and saved["code"] != current["code"]:
            yield _Difference(f"the code of the {value.kind} {value.name!r} has changed", is_code_change=True)
    elif isinstance(value, DataParameter) and isinstance(saved, dict) and saved["kind"] == value.kind:
        if not isinstance(value, DatedTable):
            yield from _iter_differences(label, saved["name"][:12], value.digest[:12], describer)
    elif saved != current:
        saved_text, current_text = _format_description(saved), _format_description(current)
        change = "has changed" if saved_text == current_text else f"was {saved_text}, not {current_text}"
        yield _Difference(f"{label} {change}")


def _iter_parameter_differences(
    saved: dict[str, Any], value: Configurable, describer: Describer
) -> Iterator[_Difference]:
    parameters, defaults = value.resolve_components().get_parameters(), value.get_default_parameters()
    for name in dict.fromkeys([*saved, *parameters]):
        if name not in parameters:
            yield _Difference(f"the saved parameter {name} no longer exists")
        elif name in saved:
            yield from _iter_differences(name, saved[name], parameters[name], describer)
        elif name not in defaults or (
            describer.describe_value(value.get_parameters()[name]) != describer.describe_value(defaults[name])
        ):
            # A parameter that was added after the save must keep its default.
            current_text = _format_description(describer.describe_value(parameters[name]))
            yield _Difference(f"{name} is {current_text}, but the state was saved without that parameter")


def _format_description(description: Any) -> str:
    if isinstance(description, list):
        return f"[{';'.join(map(_format_description, description))}]"
    return str(description["name"] if isinstance(description, dict) else description)
