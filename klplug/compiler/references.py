"""The values that a function refers to, and a key that changes with any of them that Numba freezes."""

from collections.abc import Hashable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from klplug.compiler.jit import KERNEL_OPTIONS, OPTIONS_ATTRIBUTE
from klplug.compiler.numba_internals.wrappers import (
    Definition,
    get_inner_functions,
    get_overloads,
    has_custom_typing,
    unwrap_function,
)

_LIBRARY_PACKAGES = {"math", "numba", "numpy", "scipy", "klplug"}


def iter_referenced_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_referenced_names(constant)


def get_captured_values(function: FunctionType) -> dict[str, Any]:
    """Return the globals and closure variables that `function` can read, by name."""
    global_values = function.__globals__
    values = {name: global_values[name] for name in iter_referenced_names(function.__code__) if name in global_values}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return values | {name: cell.cell_contents for name, cell in cells}


def get_module_attributes(module: ModuleType, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the attributes of `module` that are in `names`."""
    if _is_library_module(module.__name__):  # its `__getattr__` would import submodules and emit warnings
        return {name: vars(module)[name] for name in names if name in vars(module)}
    return {name: getattr(module, name) for name in names if hasattr(module, name)}


def _is_library_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARY_PACKAGES


def is_user_function(function: Any) -> bool:
    """Return whether `function` is neither one of klplug's kernels nor part of a numerical library."""
    return function not in KERNEL_OPTIONS and not _is_library_module(function.__module__)


def get_user_definition(value: Any) -> Definition | None:
    """Return the definition of a user's function with any decorator, or None for another value.

    Its options include those of klplug's decorators, and omit those that are unset.
    """
    definition = unwrap_function(value)
    if definition is None or (definition.function is value and not is_user_function(value)):
        return None
    options = getattr(definition.function, OPTIONS_ATTRIBUTE, {}).copy()
    options.update((name, option) for name, option in definition.options.items() if option is not None)
    return definition._replace(options=options)


def get_user_overloads(value: Any) -> list[Definition]:
    """Return the overloads of `value` that users have registered."""
    return [definition for definition in get_overloads(value) if is_user_function(definition.function)]


def get_user_inner_functions(value: Any) -> list[Any]:
    """Return the functions of a user's `jitclass` or `intrinsic`, and otherwise nothing."""
    return [function for function in get_inner_functions(value) if is_user_function(function)]


class _Identity:
    """A key that compares an unhashable object by identity. Its reference prevents reuse of the id."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def compute_fingerprint(function: Any) -> Hashable:
    """Return a key that changes with the code and options of `function`, and with every value that Numba freezes."""
    visit_order: dict[tuple[_Identity, tuple[str, ...]], int] = {}

    def compute_definition_key(definition: Definition) -> object:
        function = definition.function
        values = *get_captured_values(function).values(), function.__defaults__, function.__kwdefaults__
        names = tuple(iter_referenced_names(function.__code__))
        return function.__code__, compute_key((*values, *definition[1:]), names)

    def compute_key(value: Any, names: tuple[str, ...]) -> object:
        if value is None or (type(value) is FunctionType and value in KERNEL_OPTIONS):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return type(value), value.dtype, value.shape, value.tobytes()
        if isinstance(value, int | float | complex | str):
            return type(value), repr(value)  # distinguishes 0.0 from -0.0, and makes NaN equal to itself
        if isinstance(value, tuple):
            return type(value), *[compute_key(item, names) for item in value]
        # Mutable containers can contain themselves, and functions and modules can refer to each other.
        visit_key = _Identity(value), names if isinstance(value, ModuleType) else ()
        if visit_key in visit_order:
            return visit_order[visit_key]
        visit_order[visit_key] = len(visit_order)
        if isinstance(value, ModuleType):
            return compute_key(get_module_attributes(value, names), names)
        if isinstance(value, dict | list | set):  # options, and the values that an overload's typing function reads
            return compute_key(tuple(value.items() if isinstance(value, dict) else value), names)
        if overloads := get_user_overloads(value):
            return _Identity(value), *map(compute_definition_key, overloads)
        if definition := get_user_definition(value):
            is_replaced = isinstance(value, FunctionType) and has_custom_typing(value)
            return _Identity(value) if is_replaced else (type(value), compute_definition_key(definition))
        return _Identity(value), compute_key(tuple(get_user_inner_functions(value)), names)

    return compute_key(function, ())
