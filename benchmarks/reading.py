"""Reading a CSV file: the time relative to `pandas.read_csv`, and the scaling of time and memory with the row count."""

import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import klplug
from harness import Measurement, measure_min_times
from klplug.utils.typing import FloatArray

PERIOD_COUNTS = {"wide": 20_000, "long": 8_600, "minute bars": 1_400_000}  # about 100 MB for each layout


def write_prices(path: Path, layout: str, period_count: int) -> FloatArray:
    """Write minute prices of 5 assets, or daily prices of 500, a fifth of which list late in the long layout."""
    asset_count, volatility = (5, 0.0002) if layout == "minute bars" else (500, 0.005)
    log_returns = np.random.default_rng(0).normal(0, volatility, (period_count, asset_count))
    prices = (100 * np.exp(log_returns.cumsum(axis=0))).round(6)
    dates = np.busday_offset("1940-01-02", np.arange(period_count))
    if layout == "minute bars":
        dates = np.datetime64("2020-01-01T00:00:00") + 60 * np.arange(period_count)
    tickers = [f"A{index:03}" for index in range(asset_count)]
    if layout == "long":
        listing_periods = np.where(np.arange(asset_count) % 5, 0, np.arange(asset_count) * period_count // asset_count)
        prices[np.arange(period_count)[:, None] < listing_periods] = np.nan
        table = pa.table({"date": dates.repeat(asset_count), "ticker": tickers * period_count, "close": prices.ravel()})
        table = table.filter(~np.isnan(prices.ravel()))
    else:
        table = pa.table({"date": dates, **dict(zip(tickers, prices.T, strict=True))})
    with path.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))
    return prices


def measure_peak_memory(path: Path) -> int:
    """Return the peak bytes that Python and NumPy allocate while reading `path`, plus Arrow's peak."""
    default_pool = pa.default_memory_pool()
    proxy_pool = pa.proxy_memory_pool(default_pool)
    pa.set_memory_pool(proxy_pool)
    tracemalloc.start()
    try:
        klplug.read_market(path)
        return tracemalloc.get_traced_memory()[1] + int(proxy_pool.max_memory())
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default_pool)


def measure_layout(directory: Path, layout: str) -> Iterator[Measurement]:
    large_path, small_path = directory / "large.csv", directory / "small.csv"
    for path, period_count in ((large_path, PERIOD_COUNTS[layout]), (small_path, PERIOD_COUNTS[layout] // 10)):
        prices = write_prices(path, layout, period_count)
        market = klplug.read_market(path)
        column_indices = [int(str(asset)[1:]) for asset in market.assets]
        np.testing.assert_allclose(market.relatives, (prices[1:] / prices[:-1])[:, column_indices], rtol=1e-12)
    pandas_time, large_time, small_time = measure_min_times(
        lambda: pd.read_csv(large_path),
        lambda: klplug.read_market(large_path),
        lambda: klplug.read_market(small_path),
        round_count=3,
    )
    prefix = f"100 MB CSV, {layout}"
    yield Measurement(f"{prefix}: time over pandas.read_csv", large_time / pandas_time, max_value=1.5)
    yield Measurement(f"{prefix}: time over a tenth of the rows", large_time / small_time, max_value=12)
    memory_ratio = measure_peak_memory(large_path) / measure_peak_memory(small_path)
    yield Measurement(f"{prefix}: memory over a tenth of the rows", memory_ratio, max_value=12)


def run_benchmarks() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        for layout in PERIOD_COUNTS:
            yield from measure_layout(Path(directory), layout)
