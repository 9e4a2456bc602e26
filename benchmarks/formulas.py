"""Constraints from formulas: the compile time, and the backtest time relative to the built-in constraint."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

import klplug
from harness import Measurement, measure_min_times, time_call
from klplug import Constraint, KLSimplex

FORMULAS = {
    "hinge²": "Max(z, 0)^2",
    "softplus": "log(1 + exp(50*z))/50",
    "Huber": "Piecewise((0, z < 0), (z^2/2, z < 0.2), (0.2*z - 0.02, True))",
}


def compile_constraint(formula: str) -> None:
    Constraint.from_formula("benchmark", formula).get_addresses()


def run_benchmarks() -> Iterator[Measurement]:
    market = klplug.datasets.load("nyse-o")
    klplug.backtest(KLSimplex(), market)
    compile_constraint("z + z^3")  # exclude the one-time cost of importing SymPy and initializing Numba's compiler
    for name, formula in FORMULAS.items():
        compile_time = time_call(partial(compile_constraint, formula))
        yield Measurement(f"Seconds to differentiate and compile {name}", compile_time, max_value=1)

    constraints = Constraint.from_formula("square", FORMULAS["hinge²"], default_margin=0.1), "hinge2"
    for covariance in ("diagonal", "full"):
        backtests = [partial(klplug.backtest, KLSimplex(h, covariance=covariance), market) for h in constraints]
        np.testing.assert_allclose(*(run_backtest().weights for run_backtest in backtests), rtol=0, atol=1e-9)
        formula_time, builtin_time = measure_min_times(*backtests, round_count=30)
        label = f"hinge² from a formula / built in, {covariance}, NYSE(O)"
        yield Measurement(label, formula_time / builtin_time, max_value=1.2)

    softplus = Constraint.from_formula("softplus", "log(1 + exp(k*z))/k", parameters={"k": 50})
    offsets = itertools.count()  # new values in each round, so that each is checked before its first use

    def sweep_axis(name: str, first_value: float) -> None:
        values = np.linspace(first_value, 2 * first_value, 200) + next(offsets) * 1e-6
        klplug.sweep(KLSimplex(softplus), {name: values}, market, n_jobs=1, progress=False)

    sweeps = partial(sweep_axis, "constraint.k", 50), partial(sweep_axis, "phi", 1.5)
    parameter_time, phi_time = measure_min_times(*sweeps, round_count=3)
    yield Measurement(
        "A sweep of 200 values of softplus's k / of phi, NYSE(O)", parameter_time / phi_time, max_value=1.2
    )
