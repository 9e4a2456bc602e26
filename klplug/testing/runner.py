"""The runner of the plugin contract checks."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from klplug.compiler.conventions import enable_bounds_checks
from klplug.components.base import Component
from klplug.errors import KlplugWarning, PluginError, describe_failure
from klplug.live.tables import map_tables
from klplug.market.dated_table import DatedTable
from klplug.registry.loader import get_plugin_name
from klplug.registry.registry import collect_entries, make_empty_plugin_error
from klplug.strategies.base import Strategy
from klplug.testing.cost_models import COST_MODEL_CHECKS
from klplug.testing.curves import CURVE_CHECKS
from klplug.testing.feasible_sets import FEASIBLE_SET_CHECKS
from klplug.testing.kernels import KERNEL_CHECKS, PREREQUISITE_CHECKS, STRATEGY_CHECKS
from klplug.testing.regularizers import REGULARIZER_CHECKS

_CHECKS_BY_KIND: dict[str, dict[str, Any]] = {
    "constraint": CURVE_CHECKS,
    "link": CURVE_CHECKS,
    "regularizer": REGULARIZER_CHECKS,
    "feasible set": FEASIBLE_SET_CHECKS,
    "cost model": COST_MODEL_CHECKS,
    "strategy": STRATEGY_CHECKS,
}


class Verdict(NamedTuple):
    """The result of one check of one component or strategy.

    Attributes
    ----------
    kind
        The kind of the item, such as `"constraint"` or `"strategy"`.
    name
        The name of the item.
    check
        The name of the check.
    problem
        The failure message, or an empty string if the check passed.
    """

    kind: str
    name: str
    check: str
    problem: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.check}: {self.problem or 'ok'}"


class CheckError(PluginError, AssertionError):
    """A plugin failed at least one check. The message has one line for each failure."""


def check_plugin(plugin: Any) -> list[Verdict]:
    """Run every applicable check, and raise an error if any fails.

    Parameters
    ----------
    plugin
        A module or object with hooks, a component, a strategy, or a strategy class whose parameters all have defaults.

    Returns
    -------
    list[Verdict]
        The verdict of each check.

    Raises
    ------
    CheckError
        If a check fails.
    PluginError
        If `plugin` provides no components or strategies.
    """
    verdicts = list(run_checks(plugin))
    if failures := [str(verdict) for verdict in verdicts if verdict.problem]:
        raise CheckError("\n".join(failures))
    return verdicts


def run_checks(plugin: Any) -> Iterator[Verdict]:
    """Run every applicable check, and report failures as verdicts instead of raising an error.

    If an item does not compile or uses an index out of bounds, its remaining checks are skipped.

    Parameters
    ----------
    plugin
        A module or object with hooks, a component, a strategy, or a strategy class whose parameters all have defaults.

    Yields
    ------
    Verdict
        The result of each check of each item.

    Raises
    ------
    PluginError
        If `plugin` provides no components or strategies.
    """
    if isinstance(plugin, Component | Strategy) or (isinstance(plugin, type) and issubclass(plugin, Strategy)):
        items = [plugin]
    elif not (items := [entry.item for entry in collect_entries(plugin, get_plugin_name(plugin))]):
        raise make_empty_plugin_error(get_plugin_name(plugin))
    for item in items:
        for check_name, check in (KERNEL_CHECKS | _CHECKS_BY_KIND.get(item.kind, {})).items():
            verdict = Verdict(item.kind, item.name, check_name, _run_check(check, item))
            yield verdict
            if verdict.problem and check in PREREQUISITE_CHECKS:
                break


def _make_example_table(table: DatedTable) -> DatedTable:
    """Return a table that fits the markets of the checks, with a value for their first asset only."""
    return DatedTable(
        np.full((1, 1), table.example_value), columns=None if table.columns is None else ("0",), label=table.label
    )


def _run_check(check: Any, item: Any) -> str:
    """Return the failure message of `check`, or an empty string if it passes."""
    try:
        with enable_bounds_checks(), warnings.catch_warnings(action="ignore", category=KlplugWarning):
            instance = item.from_parameters({}) if isinstance(item, type) else item  # type: ignore[attr-defined]
            check(map_tables(instance, _make_example_table))
    except AssertionError as error:
        return str(error)
    except Exception as error:
        return describe_failure(error)
    return ""
