"""The registry, which maps each kind and name to the item that a plugin provides."""

import importlib.metadata
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pluggy

from klplug.errors import KlplugWarning, PluginError, describe_failure, make_unknown_name_error
from klplug.registry import hookspecs
from klplug.registry.loader import get_plugin_name, import_file

HOOKS = {
    "constraint": "klplug_constraints",
    "link": "klplug_links",
    "fusion": "klplug_fusions",
    "regularizer": "klplug_regularizers",
    "forecast": "klplug_forecasts",
    "feasible set": "klplug_feasible_sets",
    "cost model": "klplug_cost_models",
    "strategy": "klplug_strategies",
}
"""The hook name for each kind of item."""


class Entry(NamedTuple):
    """A registered component or strategy class. `owner` is the name of its plugin."""

    kind: str
    name: str
    owner: str
    item: Any


def _make_conflict_error(entries: list[Entry]) -> PluginError:
    first, second = entries[:2]
    return PluginError(f"{first.kind} name {first.name!r} is registered twice: by {first.owner} and by {second.owner}")


def make_empty_plugin_error(plugin_name: str) -> PluginError:
    """Return the error for a plugin whose hooks are missing or return no items."""
    return PluginError(
        f"plugin {plugin_name} provides no components or strategies; decorate its hooks with @klplug.hookimpl"
    )


def collect_entries(plugin: object, owner: str) -> list[Entry]:
    """Call the hooks of `plugin` and return its entries, without registering them."""
    manager = pluggy.PluginManager("klplug")  # one for each plugin, so that a failure changes no shared state
    manager.add_hookspecs(hookspecs)
    manager.register(plugin, owner)
    manager.check_pending()
    entries = []
    for kind, hook_name in HOOKS.items():
        for items in getattr(manager.hook, hook_name)():
            for item in items:
                if getattr(item, "kind", None) != kind or (kind == "strategy") != isinstance(item, type):
                    expected = (
                        "Strategy subclasses" if kind == "strategy" else f"{kind.title().replace(' ', '')} objects"
                    )
                    raise PluginError(f"{hook_name} must return a list of {expected}, got the item {item!r}")
                entries.append(Entry(kind, item.name, owner, item))
    return entries


class Registry:
    """A thread-safe table of entries. It loads the installed plugins on first use."""

    def __init__(self) -> None:
        self._entries_by_key: dict[tuple[str, str], list[Entry]] = {}
        self._load_errors: dict[str, str] = {}
        self._is_loaded = False
        self._lock = threading.RLock()

    def iter_entries(self) -> Iterator[Entry]:
        """Yield every entry, including those with conflicting names."""
        self._load_installed_plugins()
        for entries in list(self._entries_by_key.values()):
            yield from entries

    def list_errors(self) -> list[str]:
        """Return a message for each installed plugin that failed to load, and for each name conflict."""
        self._load_installed_plugins()
        conflicts = [entries for entries in self._entries_by_key.values() if len(entries) > 1]
        return [*self._load_errors.values(), *(str(_make_conflict_error(entries)) for entries in conflicts)]

    def list_names(self, kind: str) -> list[str]:
        """Return the distinct names of one kind, in registration order."""
        return list(dict.fromkeys(entry.name for entry in self.iter_entries() if entry.kind == kind))

    def get_item(self, kind: str, name: str) -> Any:
        """Return a component or strategy class; raise an error if `name` is unknown or has a conflict."""
        self._load_installed_plugins()
        entries = self._entries_by_key.get((kind, name))
        if not entries:
            raise make_unknown_name_error(kind, name, self.list_names(kind))
        if len(entries) > 1:
            raise _make_conflict_error(entries)
        return entries[0].item

    def register(self, plugin: object) -> None:
        """Add the entries of `plugin`, replacing those of a plugin with the same name."""
        self._load_installed_plugins()
        owner = get_plugin_name(plugin)
        try:
            entries = collect_entries(plugin, owner)
        except Exception as error:
            raise PluginError(f"plugin {owner} is broken: {describe_failure(error)}") from error
        if not entries:
            raise make_empty_plugin_error(owner)
        with self._lock:
            existing = {(entry.kind, entry.name): entry for entry in self.iter_entries() if entry.owner != owner}
            for entry in entries:
                if (first := existing.setdefault((entry.kind, entry.name), entry)) is not entry:
                    raise _make_conflict_error([first, entry])
            self.unregister(plugin)
            self._add_entries(entries)

    def register_file(self, path: Path) -> str:
        """Register a single-file plugin, unless that file is already installed, and return the plugin's name."""
        for entry in self.iter_entries():
            if Path(getattr(sys.modules.get(entry.owner), "__file__", None) or "").resolve() == path.resolve():
                return entry.owner
        self.register(module := import_file(path))
        return module.__name__

    def unregister(self, plugin: object) -> None:
        """Remove the entries of `plugin`, if there are any."""
        owner = get_plugin_name(plugin)
        with self._lock:
            remaining_entries = [entry for entry in self.iter_entries() if entry.owner != owner]
            self._entries_by_key = {}
            self._add_entries(remaining_entries)

    def _add_entries(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._entries_by_key.setdefault((entry.kind, entry.name), []).append(entry)

    def _load_installed_plugins(self) -> None:
        with self._lock:
            if self._is_loaded:
                return
            self._is_loaded = True
            enabled_plugins = os.environ.get("KLPLUG_PLUGINS")
            for entry_point in sorted(importlib.metadata.entry_points(group="klplug"), key=_get_load_order):
                if enabled_plugins is None or entry_point.name in enabled_plugins.split(","):
                    self._load_entry_point(entry_point)

    def _load_entry_point(self, entry_point: importlib.metadata.EntryPoint) -> None:
        owner = entry_point.value
        try:
            self._add_entries(collect_entries(entry_point.load(), owner))
        except (Exception, SystemExit) as error:
            self._load_errors[owner] = f"plugin {owner} is broken: {describe_failure(error)}"
            warnings.warn(self._load_errors[owner], KlplugWarning, stacklevel=2)


def _get_load_order(entry_point: importlib.metadata.EntryPoint) -> tuple[bool, str]:
    """Sort the built-in plugins first, so that other plugins can look them up at import time."""
    return not entry_point.dist or entry_point.dist.name != "klplug", entry_point.name


REGISTRY = Registry()


def register(plugin: object) -> None:
    """Register a plugin in this process, replacing a registered plugin with the same `__name__`.

    Parameters
    ----------
    plugin
        A module or other object with functions decorated with `klplug.hookimpl`.

    Raises
    ------
    PluginError
        If a hook fails, the plugin provides no items, or one of its names is already registered. The registry is
        then unchanged.
    """
    REGISTRY.register(plugin)


def unregister(plugin: object) -> None:
    """Remove a plugin's components and strategies from the registry. An unregistered plugin is ignored.

    Parameters
    ----------
    plugin
        The module or object that was passed to `register`.

    Raises
    ------
    PluginError
        If `plugin` is a string or a path.
    """
    REGISTRY.unregister(plugin)
