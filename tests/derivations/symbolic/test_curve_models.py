import math
from math import exp

import numba
import numpy as np
import pytest

import klplug
from klplug_derivations.symbolic.curve_models import build_model

POINTS = (-2.0, -0.3, -0.01, 0.0, 0.05, 0.1, 0.7, 1.0, 3.0)


@numba.njit
def compute_sigmoid(z):
    return 1 / (1 + exp(-z))


def compute_series(z):
    total = 0.0
    for order in range(1, 4):
        total += z**order / order
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda z: max(z, 0.0) ** 2 / 0.2 if z < 0.1 else z - 0.05,
        lambda z: np.maximum(z, 0.1 * z) + math.log1p(np.exp(-abs(z))),
        lambda z: float(z > 0) * z + (1.0 if z == 1 else 0.0),
        lambda z: 2**z + np.float64(3) * compute_sigmoid(z) + math.sqrt(2),
        lambda z: z if z * z > 0.25 or not z else -z,
        compute_series,
    ],
)
def test_traced_expression_equals_function(function):
    model = build_model(klplug.Constraint("traced", function, function, function))
    assert model.expression is not None
    assert [float(model.evaluate(point)) for point in POINTS] == pytest.approx(list(map(function, POINTS)), rel=1e-14)


@pytest.mark.parametrize("function", [lambda z: math.gamma(z), lambda z: int(z), lambda z: np.array([z]).sum() // 1])
def test_untraceable_function_has_no_expression(function):
    assert build_model(klplug.Constraint("opaque", function, function, function)).expression is None


def test_infeasible_branches_are_omitted():
    model = build_model(klplug.Constraint.named("Max(z - k, 0) + Min(z, -1) + Max(z, 2):k=1"))
    assert [breakpoint.point for breakpoint in model.breakpoints] == [-1, 1, 2]
    assert len(model.list_branch_points()) == 4
