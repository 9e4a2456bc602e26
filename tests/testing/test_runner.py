"""Every built-in passes the plugin checks, and each check detects its defect."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import klplug
from klplug import Constraint, Forecast, Fusion, Link
from klplug.compiler.jit import disable_bounds_checks, kernel
from klplug.registry.registry import REGISTRY
from klplug.testing.runner import check_plugin, run_checks
from plugin_factories import make_strategy


@pytest.mark.parametrize("entry", list(REGISTRY.iter_entries()), ids=lambda entry: f"{entry.kind} {entry.name}")
def test_builtin_passes_all_checks(entry):
    assert len(check_plugin(entry.item)) >= 4


def overwrite_input(portfolios, log_wealth, fused):
    portfolios[0, 0] = 1.0


def read_second_portfolio(portfolios, log_wealth, fused):
    fused[:] = portfolios[1]


def read_unallocated_memory(relatives, memory, parameters, forecast):
    forecast[:] = memory[0]


@kernel
def read_out_of_bounds(values):
    return values[len(values)]


def call_out_of_bounds_helper(state, period):
    state.weights[0] += 0 * read_out_of_bounds(period.relatives)


def update_randomly(state, period):
    state.weights[:] = np.random.dirichlet(np.ones(len(state.weights)))


def overwrite_input_through_iterator(portfolios, log_wealth, fused):
    fused[:] = portfolios[0]
    for value in np.nditer(portfolios):  # Numba's iterator drops the read-only flag
        value[()] = 0.0


@disable_bounds_checks
def read_unchecked_portfolio(portfolios, log_wealth, fused):
    fused[:] = portfolios[1]


@dataclass(frozen=True)
class MarketMutatingStrategy(klplug.Strategy):
    name = "mutating"
    hindsight = True

    def fit(self, market):
        market.relatives.flags.writeable = True
        market.relatives[0, 0] *= 2
        return klplug.CRP()


@pytest.mark.parametrize(
    ("item", "check_name", "message"),
    [
        (Constraint("c", lambda z: z**3, lambda z: 3 * z, lambda z: 3.0), "derivatives agree", "the slope at"),
        (Link("c", lambda m: math.log(m), lambda m: 1 / m, lambda m: m**-2), "derivatives agree", "the curvature at"),
        (Constraint("c", lambda z: z * z, lambda z: 2 * z, lambda z: 2.0), "it never decreases", "the value decreases"),
        (Constraint("c", lambda z: z * z / z, lambda z: 1.0, lambda z: 0.0), "outputs are finite", "the value at 0 "),
        (Constraint("c", lambda z: str(z), lambda z: 1.0, lambda z: 0.0), "it compiles", "test_runner.py, line"),
        (Fusion("c", overwrite_input), "it compiles", "inputs are read-only"),
        (Fusion("c", read_second_portfolio), "indices stay in bounds", "out of bounds"),
        (Forecast("c", read_unallocated_memory), "indices stay in bounds", "out of bounds"),
        (make_strategy(call_out_of_bounds_helper), "indices stay in bounds", "out of bounds"),
        (Fusion("c", overwrite_input_through_iterator), "inputs are untouched", "an input array was modified"),
        (Fusion("c", read_unchecked_portfolio), "indices stay in bounds", "out of bounds"),
        (MarketMutatingStrategy(), "inputs are untouched", "an input array was modified"),
        (make_strategy(update_randomly), "later data", "not deterministic"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_detects_defect(item, check_name, message):
    assert any(verdict.check.startswith(check_name) and message in verdict.problem for verdict in run_checks(item))
    with pytest.raises(klplug.PluginError, match=check_name):
        check_plugin(item)
