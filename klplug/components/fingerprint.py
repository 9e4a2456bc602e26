"""Digests of plugin code and of the values that it references.

A digest is stored in files, so it must be equal in another process, after a comment is edited, and after klplug, Python
or a numerical library is upgraded.
"""

import ast
import copyreg
import hashlib
import importlib.metadata
import linecache
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from pickle import PicklingError
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from klplug.compiler.numba_internals.wrappers import Definition
from klplug.compiler.references import (
    get_captured_values,
    get_user_definition,
    get_user_inner_functions,
    get_user_overloads,
    iter_referenced_names,
)
from klplug.compiler.source_digest import OWN_PACKAGES as OWN_PACKAGES
from klplug.compiler.source_digest import get_source_digest
from klplug.registry.registry import REGISTRY

LIBRARY_PACKAGES = sys.stdlib_module_names | {"annotated_types", "numba", "numpy", "pandas", "scipy", "sympy"}
"""Packages whose upgrades do not count as a change to a plugin."""

_DATACLASS_HOOKS = ("__post_init__", "__call__")


def compute_digest(value: object, extra_strings: tuple[str, ...] = ()) -> str:
    """Return the SHA-256 of `value`, and of the plugin items that a string in it or in `extra_strings` names."""
    serializer, digest = _Serializer(), hashlib.sha256()
    serializer.words.update(_split_words(" ".join(extra_strings)))
    for token in serializer.iter_all_tokens(value):
        digest.update(token if isinstance(token, bytes) else repr(token).encode() + b"\0")
    return digest.hexdigest()


def get_package_name(definition: Any) -> str:
    """Return the top-level package of a module, class or function."""
    module_name = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    return str(module_name).partition(".")[0]


def _split_words(text: str) -> list[str]:
    return re.findall(r"[\w.-]+", text)


@cache
def _get_plugin_packages() -> set[str]:
    return {entry_point.module.partition(".")[0] for entry_point in importlib.metadata.entry_points(group="klplug")}


def _identify_package(definition: Any) -> str | None:
    """Return a string that identifies all code in the package of `definition`, or None if it must be traversed."""
    package = get_package_name(definition)
    if package in OWN_PACKAGES or package in LIBRARY_PACKAGES:
        return package
    path = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return get_source_digest(package) if is_installed and package not in _get_plugin_packages() else None


class _Serializer:
    """A traversal that turns an object graph into a sequence of tokens."""

    def __init__(self) -> None:
        self.words: set[str] = set()
        """The words in the strings visited so far, any of which can be a registry name."""
        self._visited: dict[object, tuple[int, object]] = {}

    def iter_all_tokens(self, value: Any) -> Iterator[object]:
        yield from self._iter_tokens(value)
        entries = (entry for entry in REGISTRY.iter_entries() if entry.owner not in OWN_PACKAGES)
        remaining_items = {(entry.kind, entry.name): entry.item for entry in entries}
        while named_keys := sorted(key for key in remaining_items if key[1] in self.words):
            for item in map(remaining_items.pop, named_keys):
                if (id(item), ()) not in self._visited:
                    yield from self._iter_tokens(item)

    def _iter_tokens(self, value: Any, attribute_names: tuple[str, ...] = ()) -> Iterator[object]:
        """Yield the tokens of `value`; of a module, only the attributes in `attribute_names` are visited."""
        if value is None or type(value) in (bool, int, float, complex, str):
            if isinstance(value, str):
                self.words.update(_split_words(value))
            yield value
        elif isinstance(value, bytes):
            yield from (len(value), value)
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            yield from (value.dtype.descr, value.shape, value.tobytes())
        elif isinstance(value, set | frozenset):
            yield sorted(repr(list(_Serializer()._iter_tokens(item))) for item in value)
        elif isinstance(value, tuple):
            yield len(value)
            for item in value:
                yield from self._iter_tokens(item, attribute_names)
        elif (key := (id(value), attribute_names if isinstance(value, ModuleType) else ())) in self._visited:
            yield "reference", self._visited[key][0]
        else:
            self._visited[key] = len(self._visited), value  # the reference prevents reuse of the id
            yield type(value).__name__
            if isinstance(value, FunctionType):
                attribute_names = tuple(sorted(set(iter_referenced_names(value.__code__))))
            yield from self._iter_tokens(self._get_contents(value, attribute_names), attribute_names)

    def _get_contents(self, value: Any, attribute_names: tuple[str, ...]) -> Any:
        if overloads := get_user_overloads(value):
            return tuple((overload.function, _describe_options(overload)) for overload in overloads)
        if inner_functions := get_user_inner_functions(value):
            return tuple(inner_functions), str(getattr(getattr(value, "class_type", None), "struct", ""))
        if definition := get_user_definition(value):
            options = _describe_options(definition)
            if definition.function is not value:
                return definition.function, *options
            if any(options):
                return self._get_function_contents(value), options
        match value:
            case list():
                return tuple(value)
            case Mapping():
                return tuple(value.items())
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
            case ModuleType():
                attributes = vars(value)
                referenced_items = ((name, attributes[name]) for name in attribute_names if name in attributes)
                return _identify_package(value) or tuple(referenced_items)
            case FunctionType():
                return self._get_function_contents(value)
            case type():
                return value.__name__, _identify_package(value) or (value.__bases__, _get_class_members(value))
            case property():
                return value.fget
        if callable(value) or isinstance(value, classmethod):
            # Cached functions, and class and static methods.
            wrapped = getattr(value, "__wrapped__", None)
            if isinstance(wrapped, FunctionType) and not hasattr(value, "__self__"):
                return wrapped, *_describe_options(Definition(wrapped))
        return _reduce_object(value)

    def _get_function_contents(self, function: FunctionType) -> tuple[Any, ...]:
        if package := _identify_package(function):
            return package, function.__name__, getattr(function, "__wrapped__", None)
        captured_values = tuple(sorted(get_captured_values(function).items()))
        source = _find_source(function.__code__, function.__code__.co_filename)
        if source is None:
            return function.__code__, captured_values, function.__defaults__, function.__kwdefaults__
        source_text, string_literals = source
        self.words.update(_split_words(string_literals))
        return source_text.encode(), captured_values, function.__defaults__, function.__kwdefaults__


def _describe_options(definition: Definition) -> tuple[Any, ...]:
    """Return the arguments of a function's decorators that can change its result."""
    options = definition.options
    local_types = [f"{name}: {numba_type}" for name, numba_type in sorted(options.get("locals", {}).items())]
    declarations = filter(None, (*local_types, *map(str, definition.signatures), definition.layout))
    return options.get("fastmath"), options.get("error_model"), *declarations


@lru_cache(maxsize=4096)
def _find_source(code: CodeType, filename: str) -> tuple[str, str] | None:
    """Return the normalized source of `code` and its string literals, or None if no current file compiles to `code`.

    Unlike bytecode, source is the same in each Python version.
    """
    linecache.checkcache(filename)
    tree, compiled_codes = _compile_source("".join(linecache.getlines(filename)))
    if code not in compiled_codes:
        return None
    # Several lambdas can start on one line; the result includes all of them, and the index of this one.
    same_line_codes = [other for other in compiled_codes if other.co_firstlineno == code.co_firstlineno]
    same_name_codes = [other for other in same_line_codes if other.co_name == code.co_name]
    nodes = [node for node in ast.walk(tree) if _get_definition_start(node) == (code.co_name, code.co_firstlineno)]
    constants = (child.value for node in nodes for child in ast.walk(node) if isinstance(child, ast.Constant))
    strings = " ".join(constant for constant in constants if isinstance(constant, str))
    return ("\n".join([*map(ast.unparse, nodes), str(same_name_codes.index(code))]), strings) if nodes else None


@lru_cache(maxsize=16)
def _compile_source(source: str) -> tuple[ast.Module, list[CodeType]]:
    """Return the syntax tree of `source` without function docstrings, and every code object that it compiles to."""
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(source)
            codes = [compile(tree, "<source>", "exec", dont_inherit=True)]
    except SyntaxError:  # the file was edited after it was imported
        return ast.Module([], []), []
    for code in codes:
        codes.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree, codes


def _get_definition_start(node: ast.AST) -> tuple[str, int] | None:
    if isinstance(node, ast.FunctionDef):
        return node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno
    return ("<lambda>", node.lineno) if isinstance(node, ast.Lambda) else None


def _get_class_members(cls: type) -> tuple[Any, ...]:
    """Return the members that the author wrote; those that Python generates differ between its versions."""
    dataclass_fields = vars(cls).get("__dataclass_fields__")

    def is_user_defined(name: str, member: Any) -> bool:
        if not name.startswith("__"):
            return name not in ("name", "_abc_impl") and not isinstance(member, MemberDescriptorType)
        if dataclass_fields is not None:
            return name in _DATACLASS_HOOKS
        return isinstance(member, FunctionType) and not name.startswith("__annotate")

    members = sorted((name, member) for name, member in vars(cls).items() if is_user_defined(name, member))
    factories = [field.default_factory for field in (dataclass_fields or {}).values()]
    return *members, *filter(callable, factories)


def _reduce_object(value: Any) -> Any:
    """Return the parts of `value` that `pickle` would store, or None for a lock, an open file or similar."""
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        parts: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError, PicklingError:
        return None
    if isinstance(parts, str):
        return parts
    return tuple(list(part) if isinstance(part, Iterator) else part for part in parts)
