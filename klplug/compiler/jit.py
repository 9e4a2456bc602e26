"""Compile options, and compilation on first use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, overload

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from klplug.compiler.numba_internals.cache import DigestCache
from klplug.compiler.numba_internals.linking import EntryCompiler, HelperCompiler
from klplug.compiler.numba_internals.wrappers import unwrap_function
from klplug.compiler.source_digest import get_source_digest, is_own_function
from klplug.errors import PluginError

type Function = Callable[..., Any]
"""A Python function that Numba can compile in nopython mode."""

# Division by zero gives infinity, which the engine then reports with its period.
BASE_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": False, "_nrt": True, "no_cfunc_wrapper": True}
# Reassociation lets sums vectorize. The flags nnan and ninf would remove the checks for non-finite values.
_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}

KERNEL_OPTIONS: dict[Function, dict[str, Any]] = {}
"""The Numba options of each of klplug's own functions that is decorated with `kernel`."""
OPTIONS_ATTRIBUTE = "_klplug_options"
"""The attribute in which the decorators store a user's options, so that they are pickled with the function."""


@overload
def kernel[F: Function](function: F, /) -> F: ...
@overload
def kernel[F: Function](*, allocates: bool = False, strict: bool = False, inline: bool = True) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, allocates: bool = False, strict: bool = False, inline: bool = True) -> Any:
    """Set a kernel's compile options, and make it callable from any compiled code.

    Use it as `@kernel` or `@kernel(...)`. The function remains a plain Python function. Only klplug's own kernels are
    cached on disk and run without bounds checks; any other is compiled like an undecorated function.

    Parameters
    ----------
    function
        The function to mark.
    allocates
        Enable reference counting. klplug's own kernels need it to allocate or return an array; any other has it.
    strict
        Preserve the order of floating-point operations. By default they may be reassociated and contracted.
    inline
        Force inlining into callers.

    Returns
    -------
    Any
        `function` itself, or a decorator if `function` is omitted.
    """

    def register_kernel[F: Function](function: F) -> F:
        if not is_own_function(function):
            user_options = {"fastmath": False if strict else _FASTMATH_FLAGS, "forceinline": inline}
            _add_user_options(function, user_options)
            return register_jitable(**BASE_OPTIONS | user_options)(function)  # type: ignore[no-any-return]
        options = {**BASE_OPTIONS, "_nrt": allocates, "fastmath": False if strict else _FASTMATH_FLAGS}
        KERNEL_OPTIONS[function] = options
        get_source_digest(function.__module__.partition(".")[0])  # snapshot the sources at import time
        register_jitable(**options, forceinline=inline, no_cpython_wrapper=True, pipeline_class=HelperCompiler)(
            function
        )
        return function

    return register_kernel(function) if function else register_kernel


def disable_bounds_checks[F: Function](function: F) -> F:
    """Compile a kernel, and the helpers that it calls, without bounds checks.

    An index out of bounds then reads or overwrites unrelated memory, such as the next period's prices.
    `klplug.testing.check_plugin` still checks the function.

    Parameters
    ----------
    function
        The kernel or helper. It may have other decorators.

    Returns
    -------
    Callable
        `function` itself.
    """
    _add_user_options(function, {"boundscheck": False})
    return function


def _add_user_options(function: Function, options: dict[str, Any]) -> None:
    if (definition := unwrap_function(function)) is None:
        raise PluginError(f"a kernel must be a Python function, got {function!r}")
    attributes = vars(definition.function)
    attributes[OPTIONS_ATTRIBUTE] = attributes.get(OPTIONS_ATTRIBUTE, {}) | options


@contextmanager
def enable_jit() -> Iterator[None]:
    """Hold the compiler lock and suspend `NUMBA_DISABLE_JIT`, since the engine can only call machine code."""
    with global_compiler_lock:
        numba.config.reload_config()  # otherwise the compiler's own reload could restore the setting
        was_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = was_disabled


@enable_jit()
def compile_kernel(function: Function, signature: Any, options: dict[str, Any], *, cached: bool) -> Any:
    """Compile `function` as an entry point for `signature` only, using the disk cache if `cached`."""
    dispatcher = numba.njit(**{"pipeline_class": EntryCompiler} | options)(function)
    if cached:
        dispatcher._cache = DigestCache(
            function, f"{signature} {options.get('no_cpython_wrapper')} {options.get('boundscheck')}"
        )
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def compile_lazily[F: Function](function: F, signature: Any) -> Callable[[], F]:
    """Return a thread-safe getter that compiles one of klplug's own kernels, or loads it, on its first call."""

    @cache
    def compile_once() -> Any:
        return compile_kernel(function, signature, KERNEL_OPTIONS[function], cached=True)

    # The lock prevents duplicate compilation by concurrent threads; the outer cache skips the lock afterwards.
    return cache(global_compiler_lock(compile_once))
