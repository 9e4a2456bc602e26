"""Redraw wealth.png from the report's wealth chart, with the chromium on PATH: python docs/draw_wealth.py"""

import os
import subprocess
import tempfile
from pathlib import Path

import klplug
from klplug.report import charts

IMAGE_PATH = Path(__file__).resolve().with_name("wealth.png")
WIDTH, HEIGHT = 960, 460
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--force-device-scale-factor=1.5",
    "--hide-scrollbars",
    "--no-first-run",
    f"--window-size={WIDTH},{HEIGHT}",
]
# label: (strategy, fee, delay)
BACKTESTS = {
    "KL simplex, no fee": ("kl", 0, 0),
    "10 bp fee": ("kl", 0.001, 0),
    "25 bp fee": ("kl", 0.0025, 0),
    "10 bp, one day late": ("kl", 0.001, 1),
    "Buy-and-hold, 10 bp": ("bah", 0.001, 0),
}


def build_chart():
    market = klplug.datasets.load("nyse-o")
    results = [klplug.backtest(spec, market, fee, delay=delay) for spec, fee, delay in BACKTESTS.values()]
    chart = charts.plot_wealth(results)
    for trace, label in zip(chart.data, BACKTESTS, strict=True):
        trace.name = label
    title = "The KL simplex on NYSE(O), 1962–1984: what fees and a delay leave"
    subtitle = "A backtest on 36 surviving stocks, filled at the close in any size. Not an achievable return."
    heading = {"text": title, "subtitle": {"text": subtitle}, "x": 0, "xref": "paper", "y": 0.95}
    return chart.update_layout(title=heading, width=WIDTH, height=HEIGHT, margin_t=120, xaxis_title="Trading day")


def save_screenshot(chart, image_path):
    with tempfile.TemporaryDirectory() as directory:
        page_path = Path(directory, "wealth.html")
        body = chart.to_html(full_html=False, config={"staticPlot": True})
        page_path.write_text(f'<meta charset="utf-8"><body style="margin: 0">{body}', "utf-8")
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={directory}/profile", f"--screenshot={image_path}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root without it
        subprocess.run(["chromium", *flags, page_path.as_uri()], check=True, capture_output=True)


if __name__ == "__main__":
    save_screenshot(build_chart(), IMAGE_PATH)
