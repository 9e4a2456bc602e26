"""Parsing of formatted numbers: currency symbols, thousands separators and either decimal mark."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from klplug.utils.typing import BoolArray, FloatArray

NA_VALUES = ("", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "NaN", "nan", "null", "NULL", "None", "-", ".")
"""The most common missing-value markers, which `pd.read_csv` handles without a fallback to text."""

_MISSING_PATTERN = r"(?i)[-–—.?]*|#?n[./]?[ad]\.?|#n/a .*|#nv|-?nan|<na>|nat|null|none|missing|\\n"
_SYMBOL_PATTERN = "[A-Z]{0,2}\\$|[€£¥₹₩₽%]|USD|EUR|GBP|CHF|JPY|[\\s\u00a0\u202f\u2009'’]"
_POINT_PATTERN = (
    r"[+-]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}|[0-9]+)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
)
_PATTERNS_BY_DECIMAL_MARK = {
    ".": _POINT_PATTERN,
    ",": _POINT_PATTERN.replace(r"\.", "[,]").replace(":,", r":\.").replace("*,", r"*\."),
}
_NUMBER_PATTERN = re.compile("|".join(_PATTERNS_BY_DECIMAL_MARK.values()))


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark, ignoring currency and percent symbols."""
    return bool(
        _NUMBER_PATTERN.fullmatch(cell) or _NUMBER_PATTERN.fullmatch(re.sub(_SYMBOL_PATTERN, "", cell).lstrip("−"))
    )


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value marker."""
    return bool(re.fullmatch(_MISSING_PATTERN, cell))


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark with which more cells parse, or None for a tie (1,234 and 1.234 parse with both)."""
    stripped = [re.sub(_SYMBOL_PATTERN, "", cell) for cell in cells]
    point_count, comma_count = (
        sum(1 for cell in stripped if re.fullmatch(_PATTERNS_BY_DECIMAL_MARK[mark], cell)) for mark in ".,"
    )
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def parse_numbers(cells: "pd.Series[Any]", decimal_mark: str | None) -> tuple[FloatArray, BoolArray, BoolArray]:
    """Return the values, a mask of the cells that are neither numbers nor missing, and a mask of percentages."""
    text = cells.astype("string[pyarrow]").fillna("").str.strip()
    stripped = text.str.replace(_SYMBOL_PATTERN, "", regex=True).str.replace("−", "-")
    stripped = stripped.str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    is_string = np.ones(len(cells), bool)
    if cells.dtype == object:  # a float in an object column always converts to text with a decimal point
        is_string = np.fromiter((isinstance(cell, str) for cell in cells.to_numpy()), bool, len(cells))
    if (decimal_mark or _infer_column_decimal_mark(stripped[is_string])) == ",":
        swapped = stripped.str.replace(".", "_").str.replace(",", ".").str.replace("_", ",")
        stripped = swapped.where(is_string, stripped)
    is_valid = stripped.str.fullmatch(_POINT_PATTERN).to_numpy(bool)
    numbers = stripped.where(is_valid).str.replace(",", "").astype("float64[pyarrow]")
    values = numbers.to_numpy(float, copy=True, na_value=np.nan)
    is_invalid = ~is_valid
    is_invalid[~is_valid] = ~text[~is_valid].str.fullmatch(_MISSING_PATTERN).to_numpy(bool)
    is_percent = text.str.contains("%", regex=False).to_numpy(bool) & is_valid
    return np.asarray(values, np.float64), is_invalid, is_percent


def _infer_column_decimal_mark(cells: "pd.Series[Any]") -> str:
    point_count, comma_count = (int(cells.str.fullmatch(_PATTERNS_BY_DECIMAL_MARK[mark]).sum()) for mark in ".,")
    if point_count != comma_count:
        return "." if point_count > comma_count else ","
    # Three digits follow every mark. If the column also has values such as 987, the mark is a thousands separator.
    is_thousands_separator = bool(cells.str.fullmatch("[0-9]{3}").any())
    return "," if cells.str.contains("." if is_thousands_separator else ",", regex=False).any() else "."
