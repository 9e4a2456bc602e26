"""The benchmark modules import. Only `make bench` runs them."""

import subprocess
import sys

from paths import ROOT

IMPORT_SCRIPT = """
import importlib
from run import MODULE_TITLES

for module_name in MODULE_TITLES:
    assert callable(importlib.import_module(module_name).run_benchmarks)
"""


def test_benchmark_modules_import():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], cwd=ROOT / "benchmarks", check=True)
