"""Parsing of a date column, with inference of its format."""

import re
from contextlib import suppress
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from klplug.errors import DataError
from klplug.tabular.month_names import MONTH_ABBREVIATIONS, has_month_name, may_have_month_name, translate_month_names
from klplug.tabular.time_zones import apply_time_zones, split_time_zones
from klplug.utils.typing import FloatArray

_MONTH_PATTERN = f"(?:{'|'.join(MONTH_ABBREVIATIONS)})"
_YEAR_PATTERN = r"(?:1[89]|20)\d\d"
# T and K are the initials of "quarter" in Romance and Nordic languages. A ticker such as T123 must not match.
_QUARTER_PATTERNS = (
    rf"(?P<year>{_YEAR_PATTERN})[-/.: ]*[QTK](?P<quarter>[1-4])",
    rf"(?P<year>{_YEAR_PATTERN})[-/.: ]+(?P<quarter>[1-4])[QT]",
    rf"(?:Q|[TK](?=.\W))(?P<quarter>[1-4])(?:[-/.'’ ]+|(?=\d{{4}}))(?P<year>{_YEAR_PATTERN}|\d\d)",
    rf"(?P<quarter>[1-4])[QT][-/.'’ ]*(?P<year>{_YEAR_PATTERN}|\d\d)",
)
_WEEK_PATTERN = r"(?i)^(\d{4})[- ]?W(\d\d?)$"
_DATE_PATTERN = re.compile(
    rf"\d{{1,4}}([-/.]) ?\d\d?\1 ?(?:\d{{4}}|\d\d?)(?!\d)|\d{{4}}(?:[-/年]|년 ?)\d\d?(?!\d)|\d\d?/\d{{4}}$"
    rf"|{_YEAR_PATTERN}(?:[01]\d[0-3]\d(?:$|[ T]+\d)|(?:0[1-9]|1[0-2])$|[- ]?[MW]\d\d?$)"
    rf"|.*(?:\d[-/. ]*{_MONTH_PATTERN}|\b{_MONTH_PATTERN}[a-z]*[-/. ]+\d)"
    rf"|(?:{re.sub(r'[?]P<[a-z]+>', '?:', '|'.join(_QUARTER_PATTERNS))})$",
    re.IGNORECASE,
)
_ISO_PATTERN = r"\d{4}-\d\d-\d\d(?:$|[T ][\d:.]+$)"
_TIME_PATTERN = r"(?i)[T ,]+(\d\d?:\d\d.*)$"
_CLOCK_PATTERN = r"(?i)[\d:.,]+\s*(?:[ap]\.?m\.?)?"
_FORMATS_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y")


def is_date(cell: str) -> bool:
    """Return whether `cell` matches a supported date pattern; the date itself may still be invalid."""
    if len(cell) >= 70:
        return False
    if _DATE_PATTERN.match(cell):
        return True
    day = re.sub(_TIME_PATTERN, "", cell) if ":" in cell else cell
    return may_have_month_name(day) and has_month_name(day)


def parse_dates(values: "pd.Index[Any]", date_order: str | None) -> "pd.Index[Any]":
    """Parse all of `values` with one format; values that do not match become missing. Period numbers stay numeric."""
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp(how="end").floor("D" if values.freqstr[0].isupper() else "s")
    if isinstance(values, pd.DatetimeIndex):
        return values
    if values.dtype.kind in "fium":
        return values if values.dtype.kind == "m" else _parse_numeric_dates(values.to_numpy(float))
    text = values.astype(str).str.strip()
    if _is_majority_match(text, r"\d+(?:\.\d+)?$"):
        return _parse_numeric_dates(np.asarray(pd.to_numeric(text.to_series(), errors="coerce"), float))
    if (quarters := _parse_quarters(text)) is not None:
        return quarters
    if _is_majority_match(text, _WEEK_PATTERN):
        sundays = text.str.replace(_WEEK_PATTERN, r"\1 \2 7", regex=True)
        return pd.DatetimeIndex(pd.to_datetime(sundays, format="%G %V %u", errors="coerce"))
    return _parse_text_dates(text, date_order)


def convert_numbers_to_dates(numbers: FloatArray) -> pd.DatetimeIndex | None:
    """Convert digit strings (202412180930, 20241218, 202412, 2024.12, 2024), spreadsheet serials or Unix times.

    The median selects the encoding. Return None if it is outside the range of every encoding.
    """
    median = np.nanmedian(numbers)
    if 1700 <= median < 2200 and np.isin(np.round(numbers[~np.isnan(numbers)] % 1 * 100, 6), range(1, 13)).all():
        return convert_numbers_to_dates(np.round(numbers * 100))  # the number 2024.1 is the text 2024.10
    for field_count in (0, 1, 2, 4, 5):  # two-digit fields after the year
        lower_bound, date_format = 1700 * 100**field_count, "%Y%m%d%H%M%S"[: 2 + 2 * field_count]
        if lower_bound <= median < lower_bound * 1.3:
            is_valid = (lower_bound <= numbers) & (numbers < lower_bound * 1.3) & (np.floor(numbers) == numbers)
            digits = np.where(is_valid, numbers, 0).astype(np.int64).astype(str)
            return pd.DatetimeIndex(pd.to_datetime(digits, format=date_format, errors="coerce"))
    if 10_000 <= median < 80_000:
        days = np.where((numbers > 60) & (numbers < 100_000), numbers, np.nan)
        return pd.DatetimeIndex(pd.to_datetime(days, unit="D", origin="1899-12-30")).round("s")
    for ticks_per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= median / ticks_per_second < 4e9:
            seconds = np.where(np.abs(numbers / ticks_per_second) < 4e9, numbers / ticks_per_second, np.nan)
            return pd.DatetimeIndex(pd.to_datetime(seconds, unit="s")).round("us")
    return None


def _parse_numeric_dates(numbers: FloatArray) -> "pd.Index[Any]":
    if np.isnan(numbers).all():
        return pd.Index(numbers, dtype=float)
    is_period_number = np.nanmin(numbers) <= 1 and np.nanmax(numbers) <= 10 * len(numbers)
    if not is_period_number and (dates := convert_numbers_to_dates(numbers)) is not None:
        return dates
    return pd.Index(np.where(is_period_number | (numbers < 10_000), numbers, np.nan), dtype=float)


def _parse_quarters(text: "pd.Index[str]") -> pd.DatetimeIndex | None:
    """Return the last day of each quarter, or None unless most values are quarters."""
    for pattern in _QUARTER_PATTERNS:
        if _is_majority_match(text, f"(?i){pattern}$"):
            fields = text.str.extract(f"(?i)^{pattern}$")
            last_months = fields["quarter"].map({"1": "03", "2": "06", "3": "09", "4": "12"})
            year_format = "%y" if fields["year"].str.len().median() == 2 else "%Y"
            months = _parse_with_format(pd.Index(fields["year"] + " " + last_months), f"{year_format} %m")
            return months + pd.offsets.MonthEnd()
    return None


def _parse_text_dates(text: "pd.Index[str]", date_order: str | None) -> pd.DatetimeIndex:
    local_text, zones = split_time_zones(text)
    is_iso = _is_majority_match(local_text, _ISO_PATTERN)
    dates = _parse_iso_dates(local_text) if is_iso else _parse_non_iso_dates(local_text, date_order)
    return dates if zones is None else apply_time_zones(dates, zones)


def _parse_iso_dates(text: "pd.Index[str]") -> pd.DatetimeIndex:
    with suppress(ValueError):  # Arrow is much faster than pandas, but does not report which rows are invalid
        return pd.DatetimeIndex(pa.array(text).cast(pa.timestamp("us")).to_numpy(zero_copy_only=False))
    full_dates = text.where(text.str.match(r"\d{4}\D\d\d?\D\d"))  # pandas would also accept "2024" and "today"
    return pd.DatetimeIndex(
        pd.to_datetime(full_dates, format="ISO8601", errors="coerce", utc=True, cache=False)
    ).tz_localize(None)


def _parse_non_iso_dates(text: "pd.Index[str]", date_order: str | None) -> pd.DatetimeIndex:
    day_codes, day_text = pd.factorize(text.str.replace(_TIME_PATTERN, "", regex=True))
    days = _parse_days(pd.Index(day_text), date_order).take(day_codes)
    time_codes, time_text = pd.factorize(text.str.extract(_TIME_PATTERN, expand=False).fillna("0:00"))
    clock_text = pd.Index(time_text).where(pd.Index(time_text).str.fullmatch(_CLOCK_PATTERN))
    times = pd.DatetimeIndex(pd.to_datetime("2000-01-01 " + clock_text, format="mixed", errors="coerce"))
    return days + (times - pd.Timestamp("2000-01-01")).take(time_codes)


def _parse_days(text: "pd.Index[str]", date_order: str | None) -> pd.DatetimeIndex:
    """Parse with the format that matches the most values; raise `DataError` if tied formats disagree."""
    normalized = text.str.replace(r"[年月日년월일]|(\d)[- ]?[Mm](\d)", r"\1 \2", regex=True)
    if normalized.str.contains(r"[^-/.,\d ]").any():
        normalized = pd.Index(translate_month_names(normalized.tolist()))
    normalized = normalized.str.replace("[-/., ]+", " ", regex=True).str.strip()
    order_formats = _FORMATS_BY_ORDER[date_order] if date_order else chain(*_FORMATS_BY_ORDER.values())
    candidates = {
        date_format: _parse_with_format(normalized, date_format)
        for date_format in (*_UNAMBIGUOUS_FORMATS, *order_formats, *_MONTH_FORMATS)
    }
    max_match_count = max(np.count_nonzero(dates.notna()) for dates in candidates.values())
    best, *alternatives = (dates for dates in candidates.values() if np.count_nonzero(dates.notna()) == max_match_count)
    for alternative in alternatives:
        # Discard a year-first parse that widens the range: it would put 18/12/24 and 19/12/24 a year apart.
        is_year_first = alternative is candidates.get("%y %m %d")
        if is_year_first and alternative.max() - alternative.min() > best.max() - best.min():
            continue
        if not alternative.equals(best):
            row = int(np.argmax((alternative != best) & best.notna()))
            raise DataError(
                f"the date {text[row]!r} is ambiguous ({best[row]:%d %B %Y} or {alternative[row]:%d %B %Y}); "
                'pass date_order="dmy", date_order="mdy" or date_order="ymd"'
            )
    return best


def _parse_with_format(text: "pd.Index[str]", date_format: str) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce"))
    if "%y" in date_format:  # prices are historical, so the year 62 is 1962
        return pd.DatetimeIndex(dates.where(~(dates.year > date.today().year + 1), dates - pd.DateOffset(years=100)))
    return pd.DatetimeIndex(dates.where(text.str.len() == 8)) if date_format == "%Y%m%d" else dates


def _is_majority_match(text: "pd.Index[str]", pattern: str) -> bool:
    """Return whether `pattern` matches at least half as many of the first values as contain a digit."""
    sample = list(map(str, text[:200].tolist()))
    match_count = sum(map(bool, map(re.compile(pattern).match, sample)))
    return 2 * match_count >= max(1, sum(map(bool, map(re.compile(r"\d").search, sample))))
