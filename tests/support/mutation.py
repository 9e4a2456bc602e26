"""Mutation testing of kernels. The engine runs as plain Python, so that no mutant reaches the compile cache."""

import inspect
import math
import sys
import textwrap
from contextlib import contextmanager
from functools import cache
from types import CodeType, ModuleType

import numba
import numpy as np
import pytest
from numba.core.extending import _Intrinsic

from klplug.compiler import intrinsics
from klplug.compiler.conventions import Convention
from klplug.components import curve_checks
from klplug.engine import loop
from klplug.kernels import conventions

_KERNEL_MODULE_PREFIXES = ("klplug.components.", "klplug.kernels.", "klplug.engine.", "klplug_builtin.")
# Outside their domains these return NaN, as compiled code does, instead of raising ValueError.
_IEEE_MATH = ModuleType("math")
vars(_IEEE_MATH).update(vars(math), sqrt=np.sqrt, log=np.log, log1p=np.log1p, exp=np.exp)


def _view_array(array, offset, shape):
    return array.reshape(-1)[offset : offset + math.prod(shape)].reshape(shape)


@cache
def _compile_intrinsic(intrinsic):
    return numba.njit(lambda *arguments: intrinsic(*arguments))


@contextmanager
def interpret_kernels():
    """Run all kernels as plain Python. A kernel's address becomes an index into a list of functions."""
    functions, addresses = [None], {}
    python_intrinsics = {intrinsics.view_array: _view_array, intrinsics.as_read_only: lambda array: array}

    def get_address(convention, function):
        if (convention, function) not in addresses:
            addresses[convention, function] = len(functions)
            functions.append(convention._apply_adapter(function, function))
        return addresses[convention, function]

    def get_callable(convention, function):
        return lambda *arguments: convention._apply_adapter(function, function)(
            *(np.float64(value) if type(value) is float else value for value in arguments)
        )

    def make_replacement(intrinsic):
        if intrinsic._defn.__qualname__.startswith(Convention.__name__):
            return lambda address, arguments: functions[address](*arguments)
        return python_intrinsics.get(intrinsic) or _compile_intrinsic(intrinsic)

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(Convention, "get_address", get_address)
        patch.setattr(Convention, "get_callable", get_callable)
        patch.setattr(loop, "get_compiled_loop", lambda: loop._run_loop)
        patch.setattr(loop, "get_unchecked_loop", lambda: loop._run_loop)
        patch.setattr(curve_checks, "_get_evaluation_loop", lambda: curve_checks._evaluate_from_cursor)
        patch.setattr(conventions, "_convert_outcome", int)
        for module in [module for name, module in sys.modules.items() if name.startswith(_KERNEL_MODULE_PREFIXES)]:
            for name, value in list(vars(module).items()):
                if isinstance(value, _Intrinsic):
                    patch.setattr(module, name, make_replacement(value))
                elif value is math:
                    patch.setattr(module, name, _IEEE_MATH)
        yield


@contextmanager
def replace_code(function, source):
    """Give `function` the body of the definition `source`, which has its name."""
    constants = compile(source, "<mutant>", "exec").co_consts
    (code,) = (value for value in constants if isinstance(value, CodeType) and value.co_name == function.__name__)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(function, "__code__", code)
        yield


def apply_mutation(function, old_text, new_text):
    """Return a context in which the source of `function` has `new_text` in place of its only `old_text`."""
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old_text) == 1, f"{old_text!r} occurs {source.count(old_text)} times in {function.__name__}"
    return replace_code(function, source.replace(old_text, new_text))
