"""The dated tables among a strategy's parameters, and their replacement by tables with later rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from klplug.components.base import Configurable
from klplug.errors import DataError, ParameterError
from klplug.market.data_parameter import DataParameter
from klplug.market.dated_table import DatedTable
from klplug.market.market import Market


def map_tables[T](value: T, transform: Callable[[DatedTable], DatedTable]) -> T:
    """Apply `transform` to each table in a strategy, its members and its components. Return `value` if none changes."""
    return map_parameters(value, lambda item: transform(item) if isinstance(item, DatedTable) else item)


def map_parameters[T](value: T, transform: Callable[[DataParameter], object]) -> T:
    """Apply `transform` like `map_tables`, to values by asset as well as to tables."""
    result: Any = value
    if isinstance(value, DataParameter):
        result = transform(value)
    elif isinstance(value, tuple | list):
        items = [map_parameters(item, transform) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            result = type(value)(items)
    elif isinstance(value, Configurable):
        parameters = value.resolve_components().get_parameters()
        if changes := {
            key: new for key, old in parameters.items() if (new := map_parameters(old, transform)) is not old
        }:
            result = result.with_parameters(**changes)
    return result  # type: ignore[no-any-return]


def list_tables(value: Any) -> list[DatedTable]:
    """Return each table in a strategy, its members and its components."""
    tables: list[DatedTable] = []
    map_tables(value, lambda table: tables.append(table) or table)  # type: ignore[func-returns-value]
    return tables


def check_labels(labels: Iterable[str], tables: list[DatedTable], strategy: object) -> None:
    """Raise `ParameterError` unless each of `labels` identifies one table."""
    for label in labels:
        matches = [table for table in tables if table.label == label]
        if not matches:
            raise ParameterError(f"{strategy} has no dated table for the keyword {label}")
        if len(matches) > 1 and len(set(matches)) > 1:
            raise ParameterError(
                f"{strategy} has several different tables for the keyword {label}; read them from files, "
                "or pass a strategy with the current tables to load_learner"
            )


def refresh_tables[T](
    value: T, processed_tables: Iterable[DatedTable], sources: Mapping[str, Any], market: Market | None
) -> tuple[T, list[str]]:
    """Replace each table in `value` by its entry in `sources`, or else by the current contents of its file.

    `market` has been processed with `processed_tables`. Returns the new value, and the changes to the rows that were
    known at the last close of `market`.
    """
    remaining_tables, changes = list(processed_tables), []

    def refresh_table(table: DatedTable) -> DatedTable:
        current = table
        if table.label in sources:
            current = table.convert(table.label, sources[table.label], is_series=table.columns is None)
        elif market is not None:
            try:
                current = table.reload()
            except DataError as error:
                raise DataError(f"{table.label} is read again for its new rows, but failed: {error}") from error
        labels = [other.label for other in remaining_tables]
        if market is not None and table.label in labels:
            old = remaining_tables.pop(labels.index(table.label))
            if old != (current := _prepend_earlier_rows(old, current)) and (
                revision := old.find_revision(current, old.compute_cutoffs(market)[-1])
            ):
                changes.append(f"in {current.path or current.label}, {revision}")
        return table if (current, current.path) == (table, table.path) else current

    return map_tables(value, refresh_table), changes


def _prepend_earlier_rows(old: DatedTable, new: DatedTable) -> DatedTable:
    """Return `new` with the rows of `old` that precede its first, so that a rolling window loses no history."""
    is_compatible = (old.unit, old.time_zone, old.columns is None) == (new.unit, new.time_zone, new.columns is None)
    if old.times is None or new.times is None or not (is_compatible and len(new.times)):
        return new
    if not (row_count := int(old.times.searchsorted(new.times[0]))):
        return new
    frame = pd.concat(
        [pd.DataFrame(old.values[:row_count], columns=old.columns), pd.DataFrame(new.values, columns=new.columns)]
    )
    times = np.append(old.times[:row_count], new.times)
    return replace(new, values=frame.to_numpy(), times=times, columns=new.columns and tuple(frame.columns))
