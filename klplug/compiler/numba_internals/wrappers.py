"""Inspection and copying of the objects that Numba's decorators create."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, wraps
from types import FunctionType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core import sigutils
from numba.core.ccallback import CFunc
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import builtin_registry
from numba.experimental.jitclass.base import JitClassType
from numba.extending import intrinsic, overload
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

UFUNC_TYPES = (DUFunc, GUFunc)


class Definition(NamedTuple):
    """A Python function, and the arguments of the Numba decorator that was applied to it."""

    function: Any
    options: Mapping[str, Any] = {}
    """The decorator's keyword arguments, including `locals` and `pipeline_class`."""
    signatures: tuple[Any, ...] = ()
    """The explicit signatures."""
    layout: str | None = None
    """The layout of a `guvectorize` function, such as `"(n)->(n)"`."""


def unwrap_function(value: Any) -> Definition | None:
    """Return the definition of a plain, `register_jitable`, `jit`, `cfunc`, `vectorize` or `guvectorize` function."""
    if isinstance(value, FunctionType):
        template = next(filter(_is_jitable_template, _get_templates(value)), None)
        return Definition(value, template._jit_options if template else {})
    if isinstance(value, Dispatcher | CFunc):
        compiler = value._compiler
        pipeline_class = None if compiler.pipeline_class is Compiler else compiler.pipeline_class
        options = compiler.targetoptions | {"locals": compiler.locals or None, "pipeline_class": pipeline_class}
        if isinstance(value, CFunc):
            return Definition(compiler.py_func, options, (value._sig,))
        return Definition(value.py_func, options, () if value._can_compile else tuple(value.nopython_signatures))
    if isinstance(value, DUFunc):
        dispatcher = value._dispatcher
        return Definition(
            dispatcher.py_func, dispatcher.targetoptions, tuple(dispatcher.overloads) if value._frozen else ()
        )
    if isinstance(value, GUFunc):
        builder = value.gufunc_builder
        signatures = () if value.is_dynamic else tuple(builder._sigs)
        return Definition(builder.py_func, builder.targetoptions, signatures, builder.signature)
    return None


@lru_cache(maxsize=1)
def _index_templates(registration_count: int) -> dict[int, list[Any]]:
    """Return Numba's typing templates by the id of their function. Its registry only grows, so its size is the key."""
    templates: dict[int, list[Any]] = {}
    for function, numba_type in builtin_registry.globals[:registration_count]:
        templates.setdefault(id(function), []).extend(getattr(numba_type, "templates", ()))
    return templates


def _get_templates(function: Any) -> list[Any]:
    return _index_templates(len(builtin_registry.globals)).get(id(function), [])


def _is_jitable_template(template: Any) -> bool:
    return hasattr(template, "_overload_func") and template._overload_func.__module__ == overload.__module__


def has_custom_typing(function: Any) -> bool:
    """Return whether Numba compiles a call of `function` from a registered implementation and not from its body."""
    return not all(map(_is_jitable_template, _get_templates(function)))


def get_overloads(function: Any) -> list[Definition]:
    """Return the typing function and the options of each `overload` of `function`."""
    templates = (template for template in _get_templates(function) if not _is_jitable_template(template))
    return [
        Definition(template._overload_func, template._jit_options)
        for template in templates
        if hasattr(template, "_overload_func")
    ]


def get_inner_functions(value: Any) -> list[Any]:
    """Return the methods of a `jitclass` or the typing function of an `intrinsic`, and otherwise nothing."""
    if isinstance(value, JitClassType):
        return [method for table in _get_method_tables(value) for method in table.values()]
    return [value._defn] if isinstance(value, _Intrinsic) else []


def _get_method_tables(jit_class: Any) -> list[dict[str, Any]]:
    class_type = jit_class.class_type
    return [class_type.jit_methods, class_type.jit_static_methods, *class_type.jit_props.values()]


def copy_extension(value: Any) -> tuple[Any, list[dict[str, Any]]]:
    """Return an uncompiled copy of an `intrinsic` or a `jitclass`, and the mutable tables of the copy's methods."""
    if isinstance(value, _Intrinsic):
        return intrinsic(prefer_literal=value._prefer_literal, **value._ctor_kwargs)(value._defn), []
    jit_class = numba.experimental.jitclass(value.__bases__[0], list(value.class_type.struct.items()))
    return jit_class, _get_method_tables(jit_class)


def copy_overloads(function: Any, options: Mapping[str, Any], convert: Callable[[FunctionType], Any]) -> Any:
    """Return a new function with the overloads of `function`, whose implementations pass through `convert`.

    Numba caches the implementations of `function` itself. Each overload's own options take precedence over `options`.
    """

    def overloaded_function(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    def register_template(template: Any) -> None:
        @wraps(template._overload_func)
        def select_implementation(*arguments: Any, **keywords: Any) -> Any:
            result = template._overload_func(*arguments, **keywords)
            return (result[0], convert(result[1])) if isinstance(result, tuple) else result and convert(result)

        jit_options = {**options, **template._jit_options}
        overload(overloaded_function, jit_options, template._strict, prefer_literal=template.prefer_literal)(
            select_implementation
        )

    overloaded_function.__name__ = function.__name__
    for template in _get_templates(function):
        if hasattr(template, "_overload_func"):
            register_template(template)
        else:
            builtin_registry.register_global(overloaded_function, types.Function(template))
    return overloaded_function


def copy_ufunc(ufunc: Any, function: FunctionType, options: Mapping[str, Any]) -> Any:
    """Return a copy of a `vectorize` or `guvectorize` function that computes `function` and has no signatures yet."""
    options = {name: options[name] for name in ("fastmath", "boundscheck")} | {"nopython": True}
    if isinstance(ufunc, DUFunc):
        ufunc_copy = DUFunc(function, ufunc.identity, targetoptions=options)
    else:
        builder = ufunc.gufunc_builder
        ufunc_copy = GUFunc(function, builder.signature, None, False, ufunc.is_dynamic, options, builder.writable_args)

    class PropagatingKernel(ufunc_copy._lower_me.kernel):  # type: ignore[misc, name-defined]
        """The call of the element function. Numba's own discards exceptions, and so failed bounds checks."""

        def generate(self, *arguments: Any) -> Any:
            inner, outer = self.inner_sig, self.outer_sig
            values = list(map(self.cast, arguments, outer.args, inner.args, strict=False))
            self.context.add_linking_libs((self.cres.library,))
            result = self.context.call_internal(self.builder, self.cres.fndesc, inner, values)
            return self.cast(result, inner.return_type, outer.return_type)

    ufunc_copy._lower_me.kernel = PropagatingKernel
    return ufunc_copy


def freeze_ufunc(ufunc: Any, signatures: Sequence[Any]) -> None:
    """Compile a result of `copy_ufunc` for `signatures`, and for no others."""
    for signature in signatures:
        ufunc.add(signature)
    ufunc.build_ufunc()._frozen = True


class HelperDispatcher(CPUDispatcher):  # type: ignore[misc]
    """A dispatcher that compiles its explicit signatures, if any, when compiled code first calls it.

    A declared array type also accepts a read-only array, because the inputs of kernels are read-only.
    """

    def __init__(self, function: FunctionType, options: Mapping[str, Any], signatures: Sequence[Any]) -> None:
        target_options = {**options, "nopython": True}
        local_types, pipeline_class = target_options.pop("locals", {}), target_options.pop("pipeline_class")
        super().__init__(function, local_types, target_options, pipeline_class)
        self._explicit_signatures = signatures

    def get_call_template(self, argument_types: Any, keyword_types: Any) -> Any:
        """Return the typing template for a call with these types."""
        self._compiler.pysig = inspect.signature(self.py_func)  # the defaults are replaced after construction
        _, actual_types = self._compiler.fold_argument_types(argument_types, keyword_types)
        for signature in self._explicit_signatures:
            declared_types, return_type = sigutils.normalize_signature(signature)
            adjusted_types = [
                declared.copy(readonly=True) if is_read_only(actual) and isinstance(declared, types.Array) else declared
                for declared, actual in zip(declared_types, actual_types, strict=True)
            ]
            self._can_compile = True
            self.compile(return_type(*adjusted_types))
            self._can_compile = False
        return super().get_call_template(argument_types, keyword_types)


def is_read_only(numba_type: Any) -> bool:
    """Return whether `numba_type` is the type of a read-only array."""
    return isinstance(numba_type, types.Array) and not numba_type.mutable
