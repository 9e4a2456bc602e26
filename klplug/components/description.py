"""The description of a strategy: JSON with everything that determines its results.

State files store it, and checkpoint keys are digests of it. Built-in code is identified by its registry name, a formula
by its text, and all other code by a digest.
"""

import math
from dataclasses import fields
from typing import Any

from klplug.components.base import Component, Configurable
from klplug.components.curve_domain import REAL_LINE
from klplug.components.curves import Curve
from klplug.components.fingerprint import OWN_PACKAGES, compute_digest, get_package_name
from klplug.market.data_parameter import DataParameter
from klplug.registry.registry import REGISTRY

OBJECT_KIND = "object"
"""The `kind` of a parameter value that has no JSON form, such as an array or a function."""

CURVE_KEYS = ("formula", "default_margin", "domain")
_NON_CODE_FIELDS = ("name", "parameters", "types", "table", "inputs", *CURVE_KEYS)


class Describer:
    """A builder of descriptions. It caches code digests, so use one instance only while the code cannot change."""

    def __init__(self) -> None:
        self._code_digests: dict[tuple[Any, ...], str | None] = {}

    def describe_value(self, value: Any) -> Any:
        """Return the description of a strategy, a component or the value of a parameter."""
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, tuple | list):
            return list(map(self.describe_value, value))
        if isinstance(value, Configurable):
            return self.describe_configurable(value.resolve_components())
        if isinstance(value, DataParameter):
            return self.describe_data(value)
        return {"kind": OBJECT_KIND, "name": type(value).__name__, "code": compute_digest(value)}

    def describe_data(self, value: DataParameter) -> dict[str, Any]:
        """Return the description of an array of the user's data."""
        return {"kind": value.kind, "name": value.digest}

    def describe_configurable(self, value: Configurable) -> dict[str, Any]:
        """Return the description of a strategy or component whose components are resolved."""
        parameters = value.get_parameters()
        description = {
            "kind": value.kind,
            "name": value.name,
            "parameters": {name: self.describe_value(parameter) for name, parameter in parameters.items()},
        }
        if isinstance(value, Curve):
            description |= _describe_curve(value)
        return description | {"code": self.get_code_digest(value)}

    def get_code_digest(self, value: Configurable) -> str | None:
        """Return the digest of the code of `value`, or None for a built-in or a formula."""
        if isinstance(value, Component):
            implementation = _get_implementation(value)
            key: tuple[Any, ...] = value.kind, value.name, implementation
            if key not in self._code_digests:
                needs_no_digest = _is_formula(value) or _is_builtin(value)
                self._code_digests[key] = None if needs_no_digest else compute_digest(implementation)
        elif get_package_name(type(value)) in OWN_PACKAGES:
            return None
        else:
            # A string parameter can name another plugin's component, which `recipe` then looks up.
            strings = tuple(parameter for parameter in value.get_parameters().values() if isinstance(parameter, str))
            key = type(value), strings
            if key not in self._code_digests:
                self._code_digests[key] = compute_digest(type(value), strings)
        return self._code_digests[key]


def _describe_curve(curve: Curve) -> dict[str, Any]:
    description = {key: getattr(curve, key) for key in CURVE_KEYS if key != "domain" and hasattr(curve, key)}
    if curve.domain != REAL_LINE:
        description["domain"] = [
            bound if math.isfinite(bound) else None for bound in curve.domain
        ]  # JSON has no infinity
    return description


def _get_implementation(component: Component) -> tuple[Any, ...]:
    return tuple(getattr(component, field.name) for field in fields(component) if field.name not in _NON_CODE_FIELDS)


def _is_formula(component: Component) -> bool:
    kernels = component.get_kernels().values()
    return bool(getattr(component, "formula", None)) and all(kernel.__module__ == "<formula>" for kernel in kernels)


def _is_builtin(component: Component) -> bool:
    return any(
        (entry.kind, entry.name) == (component.kind, component.name)
        and entry.owner in OWN_PACKAGES
        and _get_implementation(entry.item) == _get_implementation(component)
        for entry in REGISTRY.iter_entries()
    )
