"""Recompute the tables in out-of-sample.md: python docs/out_of_sample.py"""

import re
from collections.abc import Iterator
from pathlib import Path

import klplug
from klplug.datasets import NAMES
from klplug.report.tables import format_wealth

PAGE_PATH = Path(__file__).with_name("out-of-sample.md")
TRAIN_PERIOD_COUNT = 252
GRID = {
    "constraint": ["normal", "hinge", "hinge2"],
    "link": ["linear", "log"],
    "direction": [-1, 1],
    "forecast": [None, "sma"],
}
# label: (fee, delay)
SCENARIOS = {
    "0 bp": (0, 0),
    "10 bp": (0.001, 0),
    "25 bp": (0.0025, 0),
    "0 bp, delay 1": (0, 1),
    "10 bp, delay 1": (0.001, 1),
}
BENCHMARK_COLUMNS = slice(2, None)


def compute_log_wealths(dataset: str, scenario: str) -> list[float]:
    """Return the log wealth after the training window of walk-forward selection, FED, `market` and `crp`."""
    market, (fee, delay) = klplug.datasets.load(dataset), SCENARIOS[scenario]
    options = {"delay": delay, "train": TRAIN_PERIOD_COUNT, "progress": False}
    selection = klplug.walk_forward("kl", GRID, market, fee, **options)
    fusion = klplug.walk_forward("fed", {}, market, fee, **options)  # so that it also learns from the training periods
    return [
        result.final_log_wealth for result in (selection, fusion, selection.rerun("market"), selection.rerun("crp"))
    ]


def format_row(dataset: str, scenario: str, log_wealths: list[float]) -> str:
    best_benchmark = max(log_wealths[BENCHMARK_COLUMNS])
    cells = [f"**{format_wealth(value)}**" if value > best_benchmark else format_wealth(value) for value in log_wealths]
    return f"| {dataset} | {scenario} | {' | '.join(cells)} |"


def generate_table_lines() -> Iterator[str]:
    rows = {(name, scenario): compute_log_wealths(name, scenario) for name in NAMES for scenario in SCENARIOS}
    yield "| Terms | Walk-forward beats both | Walk-forward loses money | FED beats both | FED loses money |"
    yield "|---|--:|--:|--:|--:|"
    for scenario in SCENARIOS:
        scenario_rows = [rows[name, scenario] for name in NAMES]
        counts = []
        for column in (0, 1):
            counts.append(sum(row[column] > max(row[BENCHMARK_COLUMNS]) for row in scenario_rows))
            counts.append(sum(row[column] < 0 for row in scenario_rows))
        yield f"| {scenario} | {' | '.join(f'{count} of {len(NAMES)}' for count in counts)} |"
    yield ""
    yield "| Market | Terms | Walk-forward | FED | Market | Uniform |"
    yield "|---|---|--:|--:|--:|--:|"
    yield from (format_row(*key, log_wealths) for key, log_wealths in rows.items())


if __name__ == "__main__":
    tables = "\n".join(["<!-- tables -->", *generate_table_lines(), "<!-- end -->"])
    page = re.sub("<!-- tables -->.*<!-- end -->", tables, PAGE_PATH.read_text("utf-8"), flags=re.DOTALL)
    PAGE_PATH.write_text(page, "utf-8")
