"""The annualization factor, and days without a midnight."""

import pandas as pd
import pytest

from klplug.utils.calendar import format_timestamp, infer_periods_per_year, is_daily

DAYS = pd.date_range("2021-01-04", "2024-01-04")
WEEKDAYS = DAYS[DAYS.day_of_week < 5]
SIX_DAY_WEEKS = DAYS[DAYS.day_of_week < 6]
HOURS = pd.date_range("2024-01-01", periods=24 * 60, freq="h")
SESSION_HOURS = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 10) & (HOURS.hour < 17)]
SANTIAGO_HOURS = pd.date_range("2024-09-05", periods=24 * 14, freq="h", tz="America/Santiago")

CONVENTIONAL_CALENDARS = {
    "nine holidays a year": (WEEKDAYS.delete(slice(10, None, 29)), 252),
    "calendar days": (DAYS, 365),
    "short, weekdays": (WEEKDAYS[:60], 252),
    "short, a week of holidays": (WEEKDAYS[:40].delete(slice(15, 20)), 252),
    "short, one Saturday session": (WEEKDAYS[:60].union(DAYS[5:6]), 252),
    "short, Sunday to Thursday": (WEEKDAYS[:60] - pd.Timedelta(days=1), 252),
    "two days around a long weekend": (DAYS[[3, 7]], 252),
    "short, calendar days": (DAYS[:10], 365),
    "short, weeks with a holiday": (DAYS[[4, 11, 17, 25, 32]], 52),
    "short, every two weeks": (DAYS[:140:14], 26),
    "short, twice a month": (pd.date_range("2024", periods=10, freq="SME"), 24),
    "short, months": (pd.date_range("2024", periods=3, freq="BME"), 12),
    "short, quarters": (pd.date_range("2024", periods=3, freq="QE"), 4),
    "short, sessions with incomplete ends": (SESSION_HOURS[5:-4], 252 * 7),
    "one session": (SESSION_HOURS[:7], 252 * 7),
    "short, from Sunday evening to Friday": (HOURS[HOURS.day_of_week < 5] - pd.Timedelta(hours=7), 252 * 24),
    "short, no midnight": (SANTIAGO_HOURS, 365 * 24),
}
OTHER_CALENDARS = {
    "six-day weeks": SIX_DAY_WEEKS,
    "short, six-day weeks": SIX_DAY_WEEKS[:25],
    "243 days a year": WEEKDAYS.delete(slice(10, None, 14)),
    "no holidays": WEEKDAYS,
    "short, four days a week": DAYS[DAYS.day_of_week < 4][:100],
    "short, three days a week": DAYS[DAYS.day_of_week.isin([0, 2, 4])][:30],
    "short, months then days": pd.date_range("2020-10", periods=3, freq="MS").append(WEEKDAYS[:150]),
    "short, days then hours": pd.bdate_range(end="2023-12-29", periods=20).append(SESSION_HOURS[:70]),
    "short, hours on six days a week": HOURS[HOURS.day_of_week < 6],
    "short, weeks then days": DAYS[:140:7].append(DAYS[140:150]),
}


@pytest.mark.parametrize("name", CONVENTIONAL_CALENDARS)
def test_conventional_calendar_has_conventional_frequency(name):
    dates, expected = CONVENTIONAL_CALENDARS[name]
    assert infer_periods_per_year(dates) == expected


@pytest.mark.parametrize("name", OTHER_CALENDARS)
def test_other_calendar_has_periods_over_elapsed_years(name):
    dates = OTHER_CALENDARS[name]
    elapsed_years = (dates[-1] - dates[0]) / pd.Timedelta(days=365.25)
    assert infer_periods_per_year(dates) == pytest.approx((len(dates) - 1) / elapsed_years)


def test_day_without_midnight_starts_at_one():
    day_starts = SANTIAGO_HOURS[~pd.Index(SANTIAGO_HOURS.date).duplicated()]
    assert format_timestamp(day_starts[3]) == "2024-09-08 01:00:00"
    assert is_daily(day_starts)
    assert not is_daily(SANTIAGO_HOURS)
