"""Compilation of users' functions.

Numba freezes a function's globals when it first compiles it, and omits bounds checks. So klplug compiles private copies
of a user's function and of every helper that it can reach, and never the originals.
"""

import inspect
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from klplug.compiler.jit import BASE_OPTIONS, Function, compile_kernel
from klplug.compiler.numba_internals.access_checks import UserCompiler, UserEntryCompiler
from klplug.compiler.numba_internals.wrappers import (
    UFUNC_TYPES,
    HelperDispatcher,
    copy_extension,
    copy_overloads,
    copy_ufunc,
    freeze_ufunc,
    has_custom_typing,
)
from klplug.compiler.references import (
    get_module_attributes,
    get_user_definition,
    get_user_inner_functions,
    get_user_overloads,
    iter_referenced_names,
)

# A helper is always called from nopython code. A parallel loop runs serially, because it would lose exceptions, and
# because Numba's default threading layer aborts the process when the threads of a sweep enter it concurrently.
_IGNORED_OPTIONS = {"nopython", "forceobj", "looplift", "parallel", "no_cpython_wrapper", "no_cfunc_wrapper"}


def compile_user_function(
    function: Function,
    signature: Any,
    adapt: Callable[[Function], Function] | None,
    *,
    from_python: bool,
    force_bounds_checks: bool,
) -> Any:
    """Compile `function`, wrapped by `adapt` if given, as an entry point for `signature`.

    `force_bounds_checks` overrides each function's opt-out.
    """
    copier = _FunctionCopier(force_bounds_checks=force_bounds_checks)
    callee = copier.convert_value(function, (), boundscheck=True)
    copier.compile_ufuncs()
    options: dict[str, Any] = BASE_OPTIONS | {"boundscheck": force_bounds_checks}
    if adapt:
        entry_point = adapt(callee)
    elif isinstance(callee, HelperDispatcher) and _is_entry_point(callee, function):
        entry_point, options = callee.py_func, callee.targetoptions | {"locals": callee.locals}
        del options["nopython"]
    else:
        entry_point = _make_forwarder(callee, len(signature.args))
    options |= {"no_cpython_wrapper": not from_python, "pipeline_class": UserEntryCompiler}
    return compile_kernel(entry_point, signature, options, cached=False)


def _is_entry_point(callee: HelperDispatcher, original: Function) -> bool:
    """Return whether `callee` needs no wrapper, whose compilation would take additional time."""
    definition = get_user_definition(original)
    has_defaults = callee.py_func.__defaults__
    return not (definition is None or definition.signatures or "pipeline_class" in definition.options or has_defaults)


def _make_forwarder(callee: Function, argument_count: int) -> Function:
    arguments = ", ".join(f"argument_{index}" for index in range(argument_count))
    return eval(f"lambda {arguments}: callee({arguments})", {"callee": callee, "__name__": __name__})  # type: ignore[no-any-return]


class _FunctionCopier:
    """A traversal that replaces users' functions by uncompiled copies, and arrays by snapshots."""

    def __init__(self, *, force_bounds_checks: bool) -> None:
        self._force_bounds_checks = force_bounds_checks
        self._copies: dict[object, tuple[Any, Any]] = {}
        self._pending_ufuncs: list[tuple[Any, tuple[Any, ...]]] = []

    def compile_ufuncs(self) -> None:
        """Compile the ufuncs that have explicit signatures. The functions that they call must be complete."""
        while self._pending_ufuncs:
            freeze_ufunc(*self._pending_ufuncs.pop(0))

    def convert_value(self, value: Any, names: tuple[str, ...], *, boundscheck: bool) -> Any:
        """Return the replacement of `value`, for a function that uses `names` and has the option `boundscheck`."""
        convert = partial(self.convert_value, names=names, boundscheck=boundscheck)
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(convert, value))
        key = id(value), boundscheck, names if isinstance(value, ModuleType) else ()
        if key in self._copies:
            return self._copies[key][1]

        def store_copy(value_copy: Any) -> Any:
            self._copies[key] = value, value_copy  # the reference to `value` prevents reuse of its id
            return value_copy

        if isinstance(value, np.ndarray):  # Numba refers to a large or non-contiguous array instead of freezing it
            return store_copy(value.copy(order="K"))
        if isinstance(value, ModuleType):
            module_copy = store_copy(ModuleType(value.__name__))
            attributes = get_module_attributes(value, names)
            converted = {name: convert(attribute) for name, attribute in attributes.items()}
            vars(module_copy).update(vars(value) | converted)
            is_unchanged = all(converted[name] is attributes[name] for name in attributes)
            return store_copy(value) if is_unchanged else module_copy
        if get_user_overloads(value):
            options = self._resolve_options({}, boundscheck=boundscheck)
            return store_copy(copy_overloads(value, options, partial(self._copy_implementation, options=options)))
        if get_user_inner_functions(value):
            extension, method_tables = copy_extension(value)
            store_copy(extension)
            for table in method_tables:
                table.update({name: convert(method) for name, method in table.items()})
            return extension
        definition = get_user_definition(value)
        if definition is None or (isinstance(value, FunctionType) and has_custom_typing(value)):
            return value
        options = self._resolve_options(definition.options, boundscheck=boundscheck)
        function = _copy_function(definition.function)
        if isinstance(value, UFUNC_TYPES):
            result = store_copy(copy_ufunc(value, function, options))
        else:
            result = store_copy(HelperDispatcher(function, options, definition.signatures))
        self._convert_references(function, boundscheck=options["boundscheck"])
        if isinstance(value, UFUNC_TYPES) and definition.signatures:
            self._pending_ufuncs.append((result, definition.signatures))
        return result

    def _resolve_options(self, own_options: Any, *, boundscheck: bool) -> dict[str, Any]:
        """Return a function's options: its own, then its caller's `boundscheck`, then klplug's defaults."""
        options = BASE_OPTIONS | {"boundscheck": boundscheck, "pipeline_class": UserCompiler}
        options |= {name: option for name, option in own_options.items() if name not in _IGNORED_OPTIONS}
        return options | {"boundscheck": True} if self._force_bounds_checks else options

    def _copy_implementation(self, implementation: FunctionType, options: dict[str, Any]) -> FunctionType:
        function = _copy_function(implementation)
        self._convert_references(function, boundscheck=options["boundscheck"])
        self.compile_ufuncs()
        return function

    def _convert_references(self, function: FunctionType, *, boundscheck: bool) -> None:
        """Replace the globals, closure variables and defaults of `function`, which comes from `_copy_function`."""
        names, global_values = tuple(iter_referenced_names(function.__code__)), function.__globals__
        convert = partial(self.convert_value, names=names, boundscheck=boundscheck)
        global_values.update({name: convert(global_values[name]) for name in set(names) & global_values.keys()})
        for cell in function.__closure__ or ():
            cell.cell_contents = convert(cell.cell_contents)
        function.__defaults__ = convert(function.__defaults__)


def _copy_function(function: FunctionType) -> FunctionType:
    """Return a copy of `function` that has its own globals and closure cells."""
    code, defaults, keyword_defaults = function.__code__, function.__defaults__ or (), function.__kwdefaults__ or {}
    # Numba cannot apply the defaults of keyword-only parameters, so they become ordinary parameters.
    if len(keyword_defaults) == code.co_kwonlyargcount and not code.co_flags & inspect.CO_VARARGS:
        parameter_count = code.co_argcount + code.co_kwonlyargcount
        defaults += tuple(keyword_defaults[name] for name in code.co_varnames[code.co_argcount : parameter_count])
        code = code.replace(co_argcount=parameter_count, co_kwonlyargcount=0)
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    return FunctionType(code, dict(function.__globals__), function.__name__, defaults or None, cells)
