"""Calls between separately compiled kernels.

The engine receives a kernel as the address of its machine code. Addresses are runtime data, so the engine is compiled
once for all plugins. Unlike with `numba.cfunc`, exceptions propagate through the call.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from klplug.compiler import jit
from klplug.compiler.diagnostics import make_compile_error, report_index_errors
from klplug.compiler.jit import KERNEL_OPTIONS, Function, compile_kernel, enable_jit
from klplug.compiler.references import compute_fingerprint
from klplug.compiler.user_functions import compile_user_function

_BOUNDS_CHECKS_ENABLED = ContextVar("bounds_checks_enabled", default=False)


@contextmanager
def enable_bounds_checks() -> Iterator[None]:
    """Compile every plugin kernel with bounds checks inside this context, even a built-in or one that opts out."""
    token = _BOUNDS_CHECKS_ENABLED.set(True)
    try:
        yield
    finally:
        _BOUNDS_CHECKS_ENABLED.reset(token)


class Convention:
    """A calling convention: compiles functions to one signature, so that kernels can call them by address.

    Parameters
    ----------
    signature
        The Numba signature, such as `numba.float64(INPUT_VECTOR)`.
    adapter
        A function that wraps each function in one that has `signature`. By default, functions are compiled unwrapped.
    """

    def __init__(self, signature: Any, adapter: Callable[[Function], Function] | None = None) -> None:
        self.signature = signature
        self._adapter = adapter
        self._compiled_functions: dict[Hashable, tuple[Any, int]] = {}

    def get_address(self, function: Function) -> int:
        """Return the address of the machine code of `function`.

        Parameters
        ----------
        function
            A plain function, or one decorated with `kernel`. It is compiled on first use.

        Returns
        -------
        int
            An address for `Recipe.functions`. It is valid only in this process.

        Raises
        ------
        PluginError
            If `function` does not compile.
        """
        return self._get_compiled(function, from_python=False)[1]

    def get_callable(self, function: Function) -> Any:
        """Return `function` compiled for calls from Python.

        Parameters
        ----------
        function
            A plain function, or one decorated with `kernel`. It is compiled on first use.

        Returns
        -------
        Any
            A function that accepts only this convention's signature. An index out of bounds raises `PluginError`.

        Raises
        ------
        PluginError
            If `function` does not compile.
        """
        return self._get_compiled(function, from_python=True)[0]

    def make_caller(self) -> Callable[..., Any]:
        """Create the intrinsic that calls a function of this convention from a kernel.

        Returns
        -------
        Callable
            `call(address, arguments)`, where `address` comes from `get_address` and `arguments` is a tuple.
        """
        result_type, argument_types = self.signature.return_type, self.signature.args

        def generate_code(context: Any, builder: Any, signature: Any, argument_values: Any) -> Any:
            function_type = context.call_conv.get_function_type(result_type, argument_types)
            pointer = builder.inttoptr(argument_values[0], function_type.as_pointer())
            arguments = cgutils.unpack_tuple(builder, argument_values[1])
            status, result = context.call_conv.call_function(builder, pointer, result_type, argument_types, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return result

        def call_by_address(typing_context: Any, address: Any, arguments: Any) -> Any:
            return result_type(types.int64, types.Tuple(argument_types)), generate_code

        return intrinsic(call_by_address)  # type: ignore[no-any-return]

    def _get_compiled(self, function: Function, *, from_python: bool) -> tuple[Any, int]:
        function_key = function if function in KERNEL_OPTIONS else compute_fingerprint(function)
        key = function_key, from_python, _BOUNDS_CHECKS_ENABLED.get()
        if key not in self._compiled_functions:
            with enable_jit():
                if key not in self._compiled_functions:
                    dispatcher = self._compile_function(function, from_python=from_python)
                    (result,) = dispatcher.overloads.values()
                    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
                    is_checked = function not in KERNEL_OPTIONS or _BOUNDS_CHECKS_ENABLED.get()
                    self._compiled_functions[key] = (
                        report_index_errors(dispatcher, function) if is_checked else dispatcher,
                        address,
                    )
        return self._compiled_functions[key]

    def _compile_function(self, function: Function, *, from_python: bool) -> Any:
        is_forced = _BOUNDS_CHECKS_ENABLED.get()
        if function in KERNEL_OPTIONS:
            options = KERNEL_OPTIONS[function] | {"no_cpython_wrapper": not from_python, "boundscheck": is_forced}
            return compile_kernel(self._apply_adapter(function, function), self.signature, options, cached=True)
        adapt = partial(self._apply_adapter, original=function) if self._adapter else None
        try:
            return compile_user_function(
                function, self.signature, adapt, from_python=from_python, force_bounds_checks=is_forced
            )
        except Exception as error:  # Numba lets exceptions of any type escape from its typing and lowering
            raise make_compile_error(function, error) from error

    def _apply_adapter(self, callee: Function, original: Function) -> Function:
        if self._adapter is None:
            return callee
        wrapper = self._adapter(callee)
        # Closures of one factory would otherwise share a symbol and a cache entry.
        wrapper.__module__ = original.__module__
        wrapper.__qualname__ = f"{original.__qualname__}.{wrapper.__name__}"
        return wrapper


def compile_lazily[F: Function](function: F, signature: Any) -> Callable[[], F]:
    """Defer the compilation of a kernel that Python calls.

    Parameters
    ----------
    function
        A plain function, or one decorated with `kernel`.
    signature
        Its Numba signature, such as `numba.float64(INPUT_VECTOR)`.

    Returns
    -------
    Callable
        A thread-safe getter that returns the compiled function. It compiles the function on its first call, and again
        after a value that the function reads has changed.
    """
    if function in KERNEL_OPTIONS:
        return jit.compile_lazily(function, signature)
    return partial(Convention(signature).get_callable, function)
