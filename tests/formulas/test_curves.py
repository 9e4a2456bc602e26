import math
import pickle
from functools import partial

import cloudpickle
import mpmath
import numpy as np
import pytest
import sympy

import klplug
from klplug import Constraint, KLSimplex, Link
from klplug.engine import loop
from klplug.formulas.curves import build_curve_functions
from klplug.kernels.conventions import UPDATE

z = sympy.Symbol("z", real=True)
SOFTPLUS = "log(1 + exp(50*z))/50"


def evaluate_curve(formula, point):
    return [function(point) for function in build_curve_functions(formula, "z")[:3]]


def compute_reference_derivatives(formula, point):
    """Return the value and two derivatives from SymPy, evaluated with 1,000 digits to avoid cancellation."""
    expression = sympy.sympify(formula, locals={"z": z}, rational=True)
    with mpmath.workdps(1000):
        return [float(sympy.lambdify(z, expression.diff(z, order), "mpmath")(mpmath.mpf(point))) for order in range(3)]


@pytest.fixture(scope="module")
def market():
    return klplug.datasets.synthetic()


@pytest.mark.parametrize(
    ("formula", "margin", "builtin_name"), [("Max(z,0)**2", 0.1, "hinge2"), ("(z + Abs(z))/2", 0.0, "hinge")]
)
def test_formula_components_match_builtin_weights(market, formula, margin, builtin_name):
    formula_strategy = KLSimplex(Constraint.from_formula("custom", formula, margin), Link.from_formula("ln", "ln(m)"))
    expected = klplug.backtest(KLSimplex(builtin_name, "log"), market).weights
    assert np.ptp(expected.to_numpy()) > 0.1
    np.testing.assert_allclose(klplug.backtest(formula_strategy, market).weights, expected, rtol=0, atol=1e-9)


def test_new_formula_does_not_recompile_engine(market):
    klplug.backtest(KLSimplex(), market)
    compiled_loop, update_kernel_count = loop.get_compiled_loop(), len(UPDATE._compiled_functions)
    klplug.backtest(KLSimplex(Constraint.from_formula("cubic", "z + z^3", -0.5)), market)
    assert (loop.get_compiled_loop(), len(UPDATE._compiled_functions)) == (compiled_loop, update_kernel_count)


@pytest.mark.parametrize(
    "formula",
    [
        SOFTPLUS,
        "z + log(1 + exp(-50*z))/50",
        "log(1 + exp(50*(z - 0.1)))**2",
        "sqrt(log(1 + exp(50*z)))",
        "log(1 + exp(50*z))**1.3",
        "log(1 + 2**(50*z))",
        "log(1 + exp(50*z)) - log(1 + exp(50*z - 1))",
        "log(exp(20*z) + exp(40*z) + 1)",
        "1/(1 + exp(-50*z))",
        "1 - 1/(1 + exp(50*z))",
        "exp(50*z)/(1 + exp(50*z))",
        "z/(1 + exp(-50*z))",
        "(1 + tanh(50*z))/2",
        "(exp(50*z) - exp(-50*z))/(exp(50*z) + exp(-50*z))",
        "sinh(50*z)/cosh(50*z)",
        "log(cosh(50*z))",
        "z*(1 + erf(z))",
        "tanh(tanh(tanh(z))) + tanh(1)*z + cos(-z)/3",
        "atan(z) + asinh(z) + sin(z)/3 + (2 + z**2)**-1.5",
    ],
)
def test_asymptotic_branches_match_high_precision_reference(formula):
    for point in (-20.0, -6.0, -0.7, -0.06, -0.013, 0.017, 0.05, 0.7, 6.0, 20.0):
        assert evaluate_curve(formula, point) == pytest.approx(
            compute_reference_derivatives(formula, point), rel=1e-11, abs=1e-300
        ), point


def test_logarithm_is_finite_when_argument_underflows():
    assert evaluate_curve("log(log(1 + exp(50*z)))", -20.0) == [-1000, 50, 0]


def test_compiled_softplus_is_accurate_at_extreme_arguments():
    value, slope, curvature = (
        partial(Constraint.from_formula("c", SOFTPLUS).evaluate, order=order) for order in range(3)
    )
    assert (value(1e300), slope(1e300), curvature(1e300)) == (1e300, 1, 0)
    assert (value(-1e300), slope(-1e300), curvature(-1e300)) == (0, 0, 0)
    assert value(-10.0) == pytest.approx(math.exp(-500) / 50, rel=1e-13, abs=0)


@pytest.mark.parametrize(
    "hinge",
    [
        "Max(z, 0)",
        "max(0, z)",
        "z - Min(z, 0)",
        "(z + abs(z))/2",
        "Piecewise((z, z >= 0), (0, True))",
        "Piecewise((0, z < 0), (z, z >= 0))",
        "z if 0 <= z < 100 else 0",
        "Piecewise((z, (z >= 0) & (z + z^3 >= 0)), (0, True))",
        "Piecewise((0, (z < -1) | (z < 0)), (z, True))",
        sympy.Max(z, 0),
    ],
)
def test_every_hinge_form_has_zero_slope_at_kink(hinge):
    assert [evaluate_curve(hinge, point) for point in (-2.0, 0.0, 2.0)] == [[0, 0, 0], [0, 0, 0], [2, 1, 0]]


def test_branches_are_differentiated_separately():
    assert (
        evaluate_curve("Max(z, 0)^1.5", -1.0)
        == evaluate_curve("Max(z, 0)^1.5", 0.0)
        == evaluate_curve("Max(z, 0)^0.3", -1.0)
        == [0, 0, 0]
    )
    assert evaluate_curve("Max(z, 0)^1.5", 4.0) == [8, 3, 0.375]
    assert evaluate_curve("Max(z, 0) + log1p(exp(-Abs(z)))", 0.0) == pytest.approx([math.log(2), 0.5, 0.25])
    assert evaluate_curve("Min(Max(z, 0), 1, 2*z)", 0.5) == [0.5, 1, 0]
    assert evaluate_curve(" + ".join(f"Max(z - {knot}, 0)" for knot in range(12)), 2.5) == [4.5, 3, 0]


@pytest.mark.parametrize(
    "formula",
    [
        " Max( z,0 ) ^ 2",
        "2^-z^2 + 1e-3*z + log(3 + z, 2)",
        sympy.log(1 + sympy.exp(50.5 * z)) / 50 + sympy.sqrt(z + sympy.pi) * sympy.E,
        sympy.Piecewise((0, z <= 0), (z**2 / 2, (z > 0) & (z < 0.1 + 0.2)), (abs(z) ** sympy.Rational(1, 3), True)),
    ],
)
def test_normalized_formula_round_trips(formula):
    constraint = Constraint.from_formula("custom", formula)
    assert Constraint.from_formula("custom", constraint.formula) == constraint
    for point in (0.2, 0.7):
        expected = sympy.sympify(formula, locals={"z": z}).subs(z, point)
        assert constraint.value(point) == pytest.approx(float(expected), rel=1e-14)


def test_formula_constraint_pickles_without_sympy_objects():
    payload = cloudpickle.dumps(Constraint.from_formula("softplus", SOFTPLUS))
    assert b"sympy" not in payload
    assert pickle.loads(payload).evaluate(0.0, 1) == 0.5


def test_constant_overflow_affects_only_its_branch():
    assert math.isnan(evaluate_curve("exp(exp(exp(Min(z, 100))))", 200.0)[0])
    assert evaluate_curve("exp(exp(exp(Min(z, 100))))", 0.0)[0] == pytest.approx(math.exp(math.e))
