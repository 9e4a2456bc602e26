"""Parsing of the UTC offsets and time zone abbreviations that follow a time of day."""

import re

import pandas as pd

from klplug.errors import DataError
from klplug.utils.calendar import is_daily

_OFFSET_PATTERN = r"(?:(?:GMT|UTC) ?)?[+-]\d\d?(?::?\d\d)?(?: [A-Z]{3,4}| \(.*\))?"
_ZONE_PATTERN = rf"(:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?) ?({_OFFSET_PATTERN}|Z|UTC|[A-Z]{{1,3}}T)$"
# Ambiguous abbreviations, such as CST and IST, are omitted.
_HOURS_BY_ABBREVIATION = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
}


def split_time_zones(text: "pd.Index[str]") -> tuple["pd.Index[str]", "pd.Index[str] | None"]:
    """Return the timestamps without their zones, and the zones, or None if the first and last values have none."""
    if not any(re.search(_ZONE_PATTERN, str(cell)) for cell in (*text[:100], *text[-100:])):
        return text, None
    zones = text.str.replace(f"^.*?{_ZONE_PATTERN}|^.*$", r"\2", regex=True)
    return text.str.replace(_ZONE_PATTERN, r"\1", regex=True), zones


def apply_time_zones(local_dates: pd.DatetimeIndex, zones: "pd.Index[str]") -> pd.DatetimeIndex:
    """Convert intraday timestamps to UTC, since local times repeat when daylight saving time ends."""
    if is_daily(local_dates):
        return local_dates
    codes, unique_zones = pd.factorize(zones.where(local_dates.notna(), zones[local_dates.notna()][0]))
    minutes = [_parse_offset_minutes(zone, list(unique_zones)) for zone in unique_zones]
    offsets = pd.to_timedelta(minutes, unit="min").take(codes)
    # A day starts at 01:00 if daylight saving time skips its midnight.
    days = local_dates.normalize()
    if (local_dates.isna() | (local_dates == days) | (local_dates - days == offsets - offsets.min())).all():
        return days
    return local_dates - offsets


def _parse_offset_minutes(zone: str, all_zones: list[str]) -> int:
    if match := re.search(r"([+-])(\d\d?):?(\d\d)?(?!\d)", zone):
        return int(f"{match[1]}1") * (60 * int(match[2]) + int(match[3] or 0))
    if zone in _HOURS_BY_ABBREVIATION:
        return 60 * _HOURS_BY_ABBREVIATION[zone]
    if zone == "CST" and "CDT" in all_zones:
        return -6 * 60
    if zone and len(all_zones) > 1:
        raise DataError(f"the time zone {zone!r} is ambiguous or unknown; write its UTC offset, such as +05:30")
    return 0  # the local times of a single zone are in order without conversion
