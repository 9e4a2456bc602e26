"""Deterministic linking of kernels.

By default Numba optimizes every helper and then each caller again, and a call may bind to whichever copy of the helper
the process loaded first. The copies order their sums differently, so cached and fresh runs would differ in the last
bits. Here helpers are not optimized, and each entry point optimizes a private copy once.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.targetconfig import ConfigStack

from klplug.compiler.source_digest import is_own_function

_INTERNAL_FUNCTIONS_BY_FLAGS: dict[str, dict[Any, Any]] = {}


def _replace_linkage(module: Any, old_linkage: Linkage, new_linkage: Linkage, prefix: str = "") -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage == old_linkage and function.name.startswith(prefix):
            function.linkage = new_linkage


class _HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # Callers link the shared module, so the helper needs no machine code of its own.
        self._shared_module = self._final_module.clone()
        _replace_linkage(self._shared_module, Linkage.external, Linkage.linkonce_odr)
        _replace_linkage(self._final_module, Linkage.external, Linkage.available_externally)
        _replace_linkage(self._final_module, Linkage.linkonce_odr, Linkage.available_externally)
        super()._finalize_final_module()


class _EntryLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        # The prefix excludes the functions of Numba's runtime.
        _replace_linkage(self._final_module, Linkage.linkonce_odr, Linkage.internal, prefix="_ZN")
        super()._optimize_final_module()


class EntryCompiler(Compiler):  # type: ignore[misc]
    """The compiler pipeline for entry points, which gives linked helpers internal linkage."""

    library_class: Any = _EntryLibrary

    def compile_extra(self, function: Any) -> Any:
        """Compile `function` into a new library of type `library_class`."""
        # By default Numba compiles an internal function, such as x ** 2, once, with the flags of its first caller.
        self.state.targetctx.cached_internal_func = _INTERNAL_FUNCTIONS_BY_FLAGS.setdefault(
            self.state.flags.get_mangle_string(), {}
        )
        self.state.targetctx.is_own_kernel = is_own_function(function)
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(EntryCompiler):
    """The compiler pipeline for helpers, which emits unoptimized IR for callers to link."""

    library_class = _HelperLibrary

    def __init__(
        self,
        typing_context: Any,
        target_context: Any,
        library: Any,
        argument_types: Any,
        return_type: Any,
        flags: Any,
        local_types: Any,
    ) -> None:
        if caller_flags := ConfigStack.top_or_none():  # Numba compiles a helper once for each caller's flags
            flags.boundscheck = caller_flags.boundscheck
        super().__init__(typing_context, target_context, library, argument_types, return_type, flags, local_types)
