"""Base classes of components: immutable records of Python functions that klplug compiles."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

from klplug.compiler.jit import Function
from klplug.compiler.numba_internals.wrappers import unwrap_function
from klplug.errors import ParameterError, PluginError, make_unknown_name_error
from klplug.registry.registry import REGISTRY
from klplug.utils.specs import format_value, parse_spec
from klplug.utils.validation import validate_parameter

_NAME_PATTERN = re.compile(r"[^\W\d][\w.-]*")


def is_valid_name(name: object) -> bool:
    """Return whether `name` can be the name of a strategy or component in a spec string."""
    return isinstance(name, str) and bool(_NAME_PATTERN.fullmatch(name)) and name.lower() != "none"


def validate_name(kind: str, name: object) -> None:
    """Raise `PluginError` unless `name` can appear in a spec string."""
    if not is_valid_name(name):
        raise PluginError(
            f"invalid {kind} name {name!r}: it must start with a letter or '_', "
            "contain only letters, digits, '.', '-' and '_', and not be 'none'"
        )


class Configurable:
    """The base of strategies and components: an immutable value with a registry kind, a name and parameters."""

    kind: ClassVar[str]
    name: ClassVar[str]

    def get_parameters(self) -> Mapping[str, Any]:
        """Return the value of each parameter, by name."""
        return {}

    def get_default_parameters(self) -> Mapping[str, Any]:
        """Return the default of each parameter that has one, by name."""
        is_registered = self.name in REGISTRY.list_names(self.kind)
        return REGISTRY.get_item(self.kind, self.name).get_parameters() if is_registered else {}

    def resolve_components(self) -> Self:
        """Return a copy whose parameters hold component objects instead of their registry names."""
        return self


@dataclass(frozen=True, repr=False)
class Component(Configurable):
    """A named set of kernels with numeric parameters, which a strategy takes as a parameter."""

    name: str  # type: ignore[misc]  # a strategy's name belongs to its class, a component's to the instance
    _: KW_ONLY
    parameters: Mapping[str, float] = field(default_factory=dict, hash=False)
    """The value of each parameter. The kernels receive the values as an array, in this order."""
    types: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The annotated type of each parameter that has bounds. The default is `float`."""

    def __post_init__(self) -> None:
        self._validate_name()
        for role, function in self.get_kernels().items():
            if not hasattr(getattr(function, "py_func", function), "__code__"):
                raise PluginError(f"{role} of {self.kind} {self.name!r} must be a Python function, got {function!r}")
        object.__setattr__(self, "parameters", validate_parameter_mapping(self.name, self.parameters))

    def _validate_name(self) -> None:
        validate_name(self.kind, self.name)

    @classmethod
    def _resolve_name(cls, name: str) -> Self:
        return REGISTRY.get_item(cls.kind, name)  # type: ignore[no-any-return]

    @classmethod
    def named(cls, spec: Self | str) -> Self:
        """Look up a registered component of this class.

        Parameters
        ----------
        spec
            A registered name with optional parameters, such as `"sma"` or `"sma:window=10"`. An instance of this
            class is returned unchanged.

        Returns
        -------
        Self
            The component, with the given parameters.

        Raises
        ------
        ParameterError
            If the name is not registered, or a parameter is unknown or invalid.
        PluginError
            If two installed plugins provide the name.
        """
        if isinstance(spec, cls):
            return spec
        if not isinstance(spec, str):
            raise make_unknown_name_error(cls.kind, spec, REGISTRY.list_names(cls.kind))
        name, values = parse_spec(spec) if ":" in spec else (spec.strip(), {})
        component = cls._resolve_name(name)
        return component.with_parameters(**values) if values else component

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        raise NotImplementedError

    def get_parameters(self) -> Mapping[str, float]:
        """Return the value of each parameter, by name."""
        return self.parameters

    def get_parameter_values(self) -> list[float]:
        """Return the values that the kernels receive as `parameters`."""
        return list(map(float, self.parameters.values()))

    def takes_parameters(self, function: Function, argument_count: int) -> bool:
        """Return whether the kernel `function` takes `parameters` in addition to its `argument_count` arguments."""
        total_count, required_count = _count_arguments(function)
        return (total_count if self.parameters else required_count) > argument_count

    def with_parameters(self, **values: Any) -> Self:
        """Return a copy with some parameters replaced.

        Parameters
        ----------
        **values
            The new values, by parameter name.

        Returns
        -------
        Self
            The copy.

        Raises
        ------
        ParameterError
            If a name is unknown, or a value does not satisfy its entry in `types`.
        """
        if values and not self.parameters:
            raise ParameterError(f"{self.kind} {self.name!r} takes no parameters, got {', '.join(values)}")
        parameters = dict(self.parameters)
        for key, value in values.items():
            if key not in parameters:
                raise make_unknown_name_error(f"parameter of {self.name}", key, parameters)
            parameters[key] = validate_parameter(f"{self.name}'s {key}", value, self.types.get(key, float))
        return replace(self, parameters=parameters)

    def __str__(self) -> str:
        assignments = ",".join(f"{key}={format_value(value)}" for key, value in self.get_parameters().items())
        return f"{self.name}:{assignments}" if assignments else self.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


@lru_cache(maxsize=1024)
def _count_arguments(function: Function) -> tuple[int, int]:
    """Return the number of positional arguments of a kernel with any decorator, and of those without a default."""
    definition = unwrap_function(function)
    python_function = definition.function if definition else function
    total_count = python_function.__code__.co_argcount
    return total_count, total_count - len(python_function.__defaults__ or ())


def validate_parameter_mapping(owner: str, parameters: object) -> dict[str, float]:
    """Return a copy of `parameters`, which must map identifiers to numbers."""
    if not (isinstance(parameters, Mapping) and all(isinstance(key, str) and key.isidentifier() for key in parameters)):
        raise ParameterError(
            f"parameters of {owner} must map names to numbers, as in {{'k': 50}}, got {parameters!r:.80}"
        )
    # Python numbers skip validation, which would import pydantic whenever the built-in plugins load.
    return {
        key: value if type(value) in (int, float) else validate_parameter(f"{owner}'s {key}", value, float)
        for key, value in parameters.items()
    }
