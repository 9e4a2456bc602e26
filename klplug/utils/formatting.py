"""Formatting of labels, lists and counts for tables and messages."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from klplug.utils.specs import format_value


def deduplicate_labels(labels: Iterable[str]) -> list[str]:
    """Return `labels` with the suffix " #2", " #3", ... on each repetition."""
    unique_labels, counts = [], Counter[str]()
    for label in labels:
        counts[label] += 1
        unique_labels.append(label if counts[label] == 1 else f"{label} #{counts[label]}")
    return unique_labels


def truncate_text(text: object, max_length: int) -> str:
    """Shorten `text` to `max_length` characters by eliding the middle, since labels often differ only at the end."""
    text = str(text)
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"


def format_label(value: Any) -> str:
    """Format a parameter value, or a mapping of values, in the syntax of spec strings."""
    if isinstance(value, pd.DataFrame):
        return f"<{len(value)}x{value.shape[1]} frame {pd.util.hash_pandas_object(value).to_numpy().sum():016x}>"
    if isinstance(value, Mapping | pd.Series):
        return ",".join(f"{key}={format_label(item)}" for key, item in value.items())
    return format_value(value.tolist() if hasattr(value, "tolist") else value)


def format_list(names: Sequence[object], max_count: int = 8) -> str:
    """Join the first `max_count` names with commas, and append the count of the others."""
    text = ", ".join(map(str, names[:max_count]))
    return f"{text} and {len(names) - max_count} more" if len(names) > max_count else text


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, which is pluralized with "s" unless `count` is 1."""
    return f"{count} {noun}{'s' * (count != 1)}"
