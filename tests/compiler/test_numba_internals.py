"""If Numba renames a private method, an override of it is silently never called. These tests detect that."""

import importlib
import inspect
import pkgutil

import pytest

from klplug.compiler import numba_internals

# `_ResultSerializer` implements this method of Numba's cache locator, which is not one of its base classes.
# The others are klplug's own.
NON_OVERRIDING_METHODS = {"ensure_cache_path", "_check_writable", "_check_flat_index"}


def iter_overrides():
    for module_info in pkgutil.iter_modules(numba_internals.__path__, f"{numba_internals.__name__}."):
        for _, subclass in inspect.getmembers(importlib.import_module(module_info.name), inspect.isclass):
            numba_bases = [base for base in subclass.__mro__ if base.__module__.startswith("numba.")]
            if subclass.__module__ != module_info.name or not numba_bases:
                continue
            for name, member in vars(subclass).items():
                if inspect.isfunction(member) and not name.startswith("__") and name not in NON_OVERRIDING_METHODS:
                    yield pytest.param(member, numba_bases[0], id=member.__qualname__)


OVERRIDES = list(iter_overrides())


def test_overrides_are_found_in_every_module():
    names = {override.id for override in OVERRIDES}
    assert names >= {"DigestCache._save_overload", "_HelperLibrary._optimize_final_module"}


@pytest.mark.parametrize(("method", "base_class"), OVERRIDES)
def test_overridden_method_exists_on_base_class(method, base_class):
    assert hasattr(base_class, method.__name__)
    base_method = getattr(base_class, method.__name__)
    assert len(inspect.signature(method).parameters) == len(inspect.signature(base_method).parameters)
