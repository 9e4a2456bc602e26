"""Parsing and formatting of spec strings such as `olmar:window=5`."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from klplug.errors import ParameterError

_NUMBER_PATTERN = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*(bps?|%)?", re.IGNORECASE)
_UNIT_DIVISORS = {"": 1, "%": 100, "bp": 10_000, "bps": 10_000}


def parse_value(text: str) -> Any:
    """Parse a number (also as 10bp or 0.1%), `none` or a list such as [a;b]; other text is returned as a string."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        return tuple(map(parse_value, split_outside_brackets(text[1:-1], ";")))
    if re.fullmatch(r"[+-]?\d{1,30}", text):
        return int(text)
    if match := _NUMBER_PATTERN.fullmatch(text):
        return float(Decimal(match[1]) / _UNIT_DIVISORS[(match[2] or "").lower()])
    return None if text.lower() == "none" else text


def split_outside_brackets(text: str, separator: str) -> Iterator[str]:
    """Split `text` at each `separator` that is outside brackets and parentheses, and yield the non-empty parts."""
    depth = start = 0
    for index, character in enumerate(text):
        depth += (character in "[(") - (character in "])")
        if character == separator and depth == 0:
            yield from filter(None, [text[start:index].strip()])
            start = index + 1
    yield from filter(None, [text[start:].strip()])


def parse_spec(text: str) -> tuple[str, dict[str, Any]]:
    """Split "name:key=value,key=value" into the name and the values."""
    name, _, assignments = text.partition(":")
    values: dict[str, Any] = {}
    for assignment in split_outside_brackets(assignments, ","):
        key, equals_sign, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals_sign and value):
            raise ParameterError(f"expected key=value, got {assignment!r} in {text!r}")
        if key in values:
            raise ParameterError(f"{key} is given twice in {text!r}")
        values[key] = parse_value(value)
    return name.strip(), values


def parse_pairs(value: Any) -> dict[str, Any] | None:
    """Return the mapping that the parsed list [key=value;key=value] stands for, or None for any other `value`."""
    if not (isinstance(value, tuple) and value and all(isinstance(item, str) and "=" in item for item in value)):
        return None
    pairs = {key.strip(): parse_value(text) for key, _, text in (item.rpartition("=") for item in value)}
    if len(pairs) < len(value):
        raise ParameterError(f"a key is given twice in {format_value(value)!r:.80}")
    return pairs


def format_value(value: Any) -> str:
    """Format `value` in the syntax that `parse_value` accepts."""
    if isinstance(value, dict):
        return f"[{';'.join(f'{key}={format_value(item)}' for key, item in value.items())}]"
    if isinstance(value, tuple | list):
        return f"[{';'.join(map(format_value, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "none" if value is None else str(value)
