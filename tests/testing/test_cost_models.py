"""Each check of a cost model detects its fault."""

import numpy as np
import pytest

from klplug import CostModel
from klplug.testing import run_checks


def compute_cost(trades, context):
    """Return a proportional cost, with the fault that the parameter selects."""
    fault, total = context.parameters[0], 0.0
    for i in range(len(trades)):
        total += context.inputs[0, i] * (trades[i] if fault == 1 else abs(trades[i]))
    return total + 0.001 if fault == 2 else total * context.wealth if fault == 3 else total


def prepare_from_same_period(inputs, parameters, market):
    return [abs(np.vstack([market.relatives, market.relatives[:1]]) - 1)]


def list_failures(fault=0, **fields):
    model = CostModel("spread", compute_cost, inputs={"spread": None}, parameters={"fault": fault}, **fields)
    return [verdict.check for verdict in run_checks(model) if verdict.problem]


def test_correct_model_passes():
    assert not list_failures(needs_capital=False)


@pytest.mark.parametrize(
    ("fields", "check"),
    [
        ({"fault": 1}, "no trading cost is negative"),
        ({"fault": 2}, "no trade has no cost"),
        ({"fault": 3}, "costs are fractions of wealth"),
        ({"fault": 3, "needs_capital": False}, "needs_capital is correct"),
        ({"prepare": prepare_from_same_period}, "later data changes no earlier input"),
        ({"prepare": lambda *_: []}, "indices stay in bounds"),
    ],
)
def test_fault_is_detected(fields, check):
    assert check in list_failures(**fields)
