"""Hook specifications. Each hook returns a list, and is called once, when its plugin is registered."""

from collections.abc import Iterable
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("klplug")
hookimpl = pluggy.HookimplMarker("klplug")
"""The decorator that marks a plugin's function, such as `klplug_strategies`, as the implementation of that hook."""


@hookspec
def klplug_constraints() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `Constraint` objects."""


@hookspec
def klplug_links() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `Link` objects."""


@hookspec
def klplug_fusions() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `Fusion` objects."""


@hookspec
def klplug_regularizers() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `Regularizer` objects."""


@hookspec
def klplug_forecasts() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `Forecast` objects."""


@hookspec
def klplug_feasible_sets() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `FeasibleSet` objects."""


@hookspec
def klplug_cost_models() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return `CostModel` objects."""


@hookspec
def klplug_strategies() -> Iterable[Any]:  # type: ignore[empty-body]
    """Return subclasses of `Strategy`."""
