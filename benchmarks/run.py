"""Run the benchmark modules named as arguments, or all of them, and print Markdown tables. `make bench` calls this."""

import importlib
import os
import sys
from concurrent.futures import ProcessPoolExecutor

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # must be set before NumPy is imported

MODULE_TITLES = {
    "peer": "Compared with universal-portfolios",
    "diagonal": "Diagonal covariance",
    "full": "Full covariance",
    "features": "Solvers, fusion and memory",
    "costs": "Cost models",
    "limits": "Portfolio limits",
    "formulas": "Constraints from formulas",
    "interfaces": "Live updates and the command line",
    "sweeps": "Sweeps",
    "reading": "Reading files",
}


def print_measurements(module_name):
    print(f"\n### {MODULE_TITLES[module_name]}\n\n| Measure | Ratio | Target |\n|---|--:|---|", flush=True)
    for measurement in importlib.import_module(module_name).run_benchmarks():
        value = format(measurement.value, ",.0f" if measurement.value >= 100 else ".3g")
        suffix = " **missed**" if measurement.is_target_missed else ""
        print(f"| {measurement.label} | {value} | {measurement.target}{suffix} |", flush=True)


if __name__ == "__main__":
    for module_name in sys.argv[1:] or MODULE_TITLES:
        with ProcessPoolExecutor(1) as executor:  # a new process isolates each module from the previous one's heap
            executor.submit(print_measurements, module_name).result()
