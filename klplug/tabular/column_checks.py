"""Detection, by their values, of columns that are not assets: times, row numbers, volumes and changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.tabular.date_parser import convert_numbers_to_dates
from klplug.tabular.options import ReaderOptions
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName, FloatArray

_SAMPLE_ROW_COUNT = 250
_MIN_ROW_COUNT = 4
_MIN_COUNTER_ROW_COUNT = 10
_MIN_NOISE_STEP = 0.05  # the median absolute log change per row
_DATE_PARTS = ("year", "quarter", "month", "day", "day_of_year", "hour")


def check_columns_are_assets(
    values: FloatArray, assets: Sequence[AssetName], dates: "pd.Index[Any] | None", options: ReaderOptions
) -> str | None:
    """Reject the columns that do not behave like `options.kind`. With kind="prices", return a warning instead."""
    if len(values) < _MIN_ROW_COUNT or options.value_column is not None:
        return None
    if options.is_price_kind:
        sample = _sample_columns(values)
        with np.errstate(all="ignore"):
            steps = np.diff(np.log(sample), axis=0)
        rise_count, fall_count = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
        is_directional = np.minimum(rise_count, fall_count) <= 0.4 * (rise_count + fall_count)
        is_integer = ~(sample > np.floor(sample)).any(axis=0)
        counter_candidates = np.flatnonzero((is_directional & is_integer) | (rise_count * fall_count == 0)).tolist()
        other_columns = _find_noise_columns(sample, steps, dates)
        behavior = "like a volume (large changes that revert immediately)"
    else:
        sample = values[:_SAMPLE_ROW_COUNT]
        is_large = (np.fmin.reduce(sample, axis=0) >= 0) & (np.fmax.reduce(sample, axis=0) >= 4)
        counter_candidates = np.flatnonzero(is_large).tolist()
        other_columns = _find_level_columns(sample, counter_candidates, options)
        behavior = "like a price or a volume (every value would be a large gain)"
    counter_columns = [
        column
        for column in counter_candidates
        if _is_counter(sample[:, column], has_dates=isinstance(dates, pd.DatetimeIndex))
        or _is_date_part(values[:, column], dates)
    ]
    # If every column is linear, the table is a constructed example.
    if has_counter := 0 < len(counter_columns) < len(assets):
        other_columns, behavior = counter_columns, "like a time or a row number"
    if not other_columns:
        return None
    names = format_list([repr(assets[column]) for column in other_columns])
    is_single = len(other_columns) == 1
    problem = f"asset {names} behaves {behavior}" if is_single else f"assets {names} each behave {behavior}"
    if options.kind == "prices":
        return problem
    remedy = f"pass `exclude` with {'that name' if is_single else 'each name'}"
    if has_counter and dates is None:
        remedy += f", or `date_column` to order the rows by {'it' if is_single else 'one of them'}"
    if options.is_price_kind:
        remedy += f', or kind="prices" if {"it is a price" if is_single else "they are prices"}'
    raise DataError(f"{problem}; {remedy}")


def _sample_columns(values: FloatArray) -> FloatArray:
    """Return the first rows of each column, starting at its first positive value. Other values become NaN."""
    sample = np.array(values[:_SAMPLE_ROW_COUNT])
    for column in np.flatnonzero(~(sample[0] > 0)):
        series = values[int((values[:, column] > 0).argmax()) :, column][: len(sample)]
        sample[:, column] = np.nan
        sample[: len(series), column] = series
    sample[sample <= 0] = np.nan
    return sample


def _is_counter(series: FloatArray, *, has_dates: bool) -> bool:
    """Return whether `series` counts rows, cycles like a month number, or encodes times."""
    series = series[~np.isnan(series)]
    steps = np.diff(series)
    if len(series) < _MIN_ROW_COUNT or not steps.any():
        return False
    if np.median(steps[steps != 0]) < 0:
        series, steps = series[::-1], -steps[::-1]
    is_integer = bool((series % 1 == 0).all())
    is_year = series.min() >= 1800 and series.max() <= 2100
    is_long = len(series) >= _MIN_COUNTER_ROW_COUNT
    is_repeated_year = is_long and not has_dates and np.isin(steps, (0, 1)).all()
    if is_integer and is_year and ((steps == 1).all() or is_repeated_year):
        return True
    if not is_long:
        return False
    if steps.min() <= 0:
        # A cyclic counter decreases only to restart, unlike a price that moves by single ticks.
        is_restart = steps < 0
        is_cyclic = is_restart.any() and (steps[is_restart] <= -3).all() and (series[1:][is_restart] <= 4).all()
        return bool(is_integer and is_cyclic and np.mean(steps[steps > 0] == 1) > 0.7 and np.mean(steps > 0) > 0.6)
    median_step = np.median(steps)
    if is_integer and (steps == series[0]).all():  # multiples of one step, such as elapsed minutes
        return True
    if is_integer and steps.min() == 1 and median_step <= 2:
        return len(series) >= 20 or bool(np.mean(steps == median_step) > 0.7)
    if is_year:  # decimal years (1990.25), or a year with a quarter (1990.2) or a month (1990.04)
        is_decimal_year = (np.abs(12 * series - np.round(12 * series)) < 0.05).all() and median_step <= 1
        is_year_and_quarter = np.allclose(series[4:] - series[:-4], 1)
        return bool(is_decimal_year or is_year_and_quarter or _is_encoded_time(series))
    is_regular = bool(np.mean(np.abs(steps / median_step - 1) < 0.1) > 0.6)
    return (len(series) >= 20 or is_regular) and _is_encoded_time(series)


def _is_encoded_time(series: FloatArray) -> bool:
    """Return whether increasing numbers are times. A cash account also increases, but not by whole minutes."""
    if (times := convert_numbers_to_dates(series)) is None or times.hasnans:
        return False
    seconds = np.asarray((times - times[0].normalize()) / pd.Timedelta(seconds=1))
    is_whole_minute = np.abs((seconds + 30) % 60 - 30) < 5
    step = np.median(np.diff(seconds))
    is_calendar_step = step <= 86_400 or any(abs(step / 86_400 / days - 1) < 0.03 for days in (7, 30.5, 91, 365))
    return bool((is_whole_minute.all() and is_calendar_step) or step < 60 or series[0] > 1e9)


def _is_date_part(series: FloatArray, dates: "pd.Index[Any] | None") -> bool:
    """Return whether `series` repeats a field of `dates`. A constant price of 1 in January is not the month."""
    if not isinstance(dates, pd.DatetimeIndex):
        return False
    series, dates = series[:_SAMPLE_ROW_COUNT], dates[:_SAMPLE_ROW_COUNT]
    if not series[0] <= dates[0].year:
        return False
    if (series == series[0]).all():
        return np.array_equal(series, dates.year)
    parts = [*(getattr(dates, part) for part in _DATE_PARTS), dates.isocalendar().week.to_numpy(int)]
    return any(np.array_equal(series, part) for part in parts)


def _find_noise_columns(sample: FloatArray, steps: FloatArray, dates: "pd.Index[Any] | None") -> list[int]:
    """Return the columns whose large changes do not accumulate, as those of a price do. `steps` are log changes."""
    magnitudes = np.abs(steps)
    step_counts = (magnitudes >= 0).sum(axis=0)
    is_volatile = (2 * (magnitudes > _MIN_NOISE_STEP).sum(axis=0) > step_counts) & (step_counts >= _MIN_ROW_COUNT - 1)
    if not is_volatile.any():
        return []
    typical_steps = pd.DataFrame(magnitudes).median().to_numpy()
    levels = pd.DataFrame(sample).median().to_numpy()
    is_calm = (typical_steps > 0) & (typical_steps <= _MIN_NOISE_STEP)
    # Over a quarter or a year, a stock price also changes by 5% and by several times as much as a bond price.
    is_low_frequency = isinstance(dates, pd.DatetimeIndex) and (dates[-1] - dates[0]).days > 40 * len(dates)
    columns, has_count = [], False
    for column in np.flatnonzero(is_volatile).tolist():
        series = sample[:, column][~np.isnan(sample[:, column])]
        if len(np.unique(series)) < min(0.7 * len(series), 30):
            continue  # a price that moves among a few ticks
        # The Sargan-Bhargava statistic: 0.5 for independent values, and about n / 6 for a random walk of n steps.
        persistence = np.log(series).var() / np.mean(np.diff(np.log(series)) ** 2)
        is_count = levels[column] >= 1000 and (series % 1 == 0).all()
        # This bound is below the 0.1% quantile of a random walk. Other evidence permits weaker bounds.
        max_persistence = 0.014 * len(series)
        if is_calm.any() and not is_low_frequency and typical_steps[column] > 5 * np.median(typical_steps[is_calm]):
            max_persistence = max(max_persistence, min(0.025 * len(series), 2.5))
            if typical_steps[column] > 0.12 and (is_count or levels[column] > 1e5):
                max_persistence = min(0.1 * len(series) + 1, 10)
        if persistence < max_persistence:
            columns.append(column)
            has_count |= bool(is_count)
    # A table with only such columns holds relatives or a constructed example, unless the values are counts.
    return columns if has_count or len(columns) < sample.shape[1] else []


def _find_level_columns(sample: FloatArray, candidates: list[int], options: ReaderOptions) -> list[int]:
    """Return the `candidates` whose values would all be large gains, in a table that also has ordinary returns."""
    if not candidates:
        return []
    returns = sample - 1 if options.kind == "relatives" else sample / 100 if options.kind == "percent" else sample
    if not (pd.DataFrame(np.abs(returns)).median() < 0.1).any():
        return []
    return [
        column
        for column in candidates
        if np.nanmin(returns[:, column]) > 0.1 and pd.Series(returns[:, column]).nunique() >= 5
    ]
