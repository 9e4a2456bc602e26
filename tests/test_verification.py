import json
import math
import runpy
from fractions import Fraction

import pytest

import klplug
from paths import ROOT

CERTIFICATE_KEYS = {"ok", "component", "statement", "assumptions", "method", "dimension", "source_digest"}
SOFTPLUS = klplug.Constraint.from_formula("softplus", "log(1 + exp(k*z))/k", parameters={"k": 50})


def compute_zero(z):
    return 0.0


def compute_one(z):
    return 1.0


def compute_identity(z):
    return z


def compute_opaque_identity(z):
    return z * math.gamma(2 + 0 * z)


def list_failed(report):
    return [check for check in report.checks if not check.ok]


def get_claim_check(claim, constraint=None, link=None):
    (check,) = (check for check in klplug.verify(constraint, link, claim).checks if check.section == "claims")
    return check


@pytest.mark.parametrize(
    ("constraint", "link"),
    [
        (SOFTPLUS, "log"),
        ("Max(z, 0)**p:p=2.5", "linear"),
        ("normal", "(m**(1 - g) - 1)/(1 - g):g=3"),
        ("exp(100*z) - 1", "linear"),
        (klplug.Constraint.from_formula("logarithm", "log(1 + z)", domain=(-1, None)), "linear"),
        ("Max(0.1*z, z) + 0.02", "log"),
        (runpy.run_path(ROOT / "examples/huber/klplug_huber.py")["HUBER"], "linear"),
    ],
    ids=str,
)
def test_correct_curves_pass_with_proofs(constraint, link):
    report = klplug.verify(constraint, link)
    assert report.failures == []
    assert [check.method for check in report.checks] == [
        *("symbolic", "symbolic", "numerical") * 2,
        *("symbolic", "numerical", "numerical"),
    ]


def test_untraceable_function_is_checked_numerically():
    constraint = klplug.Constraint("opaque", compute_opaque_identity, compute_one, compute_zero)
    report = klplug.verify(constraint, claim={"c": "z**2 - v*phi**2", "b": "z*(C + v*phi**2)"})
    assert [check.method for check in report.checks[:3]] == ["numerical"] * 3
    assert "cannot be executed symbolically" in report.checks[0].assumptions[-1]
    assert [(check.ok, check.method) for check in report.checks[-2:]] == [(True, "numerical"), (False, "numerical")]


@pytest.mark.parametrize(
    ("kernels", "statement", "interval"),
    [
        ((compute_identity, lambda z: 2.0 if 0.5 < z < 0.5001 else 1.0, compute_zero), "derivatives", (0.5, 0.5001)),
        ((compute_identity, compute_one, compute_one), "derivatives", (-1, 1)),
        ((compute_identity, lambda z: 1.0 if z else 5.0, compute_zero), "derivatives", (0, 0)),
        ((compute_opaque_identity, compute_zero, compute_zero), "derivatives", (-10, 10)),
        ((compute_opaque_identity, compute_one, lambda z: math.nan), "derivatives", (-0.01, 0.01)),
        ((lambda z: z - 1e-6 if z > 0.25 else z, compute_one, compute_zero), "never decreases", (0.25, 0.25)),
    ],
)
def test_faulty_constraint_fails_at_point(kernels, statement, interval):
    report = klplug.verify(klplug.Constraint("faulty", *kernels), "linear")
    (check,) = list_failed(report)
    assert (report.ok, check.component) == (False, "constraint faulty")
    assert statement in check.statement
    assert interval[0] <= check.point["z"] <= interval[1]


@pytest.mark.parametrize(
    ("formula", "interval"),
    [
        ("z - 0.001*z**3", (18.25, 18.27)),
        ("z - 0.002*exp(-((z - 0.5)*1000)**2)", (0.498, 0.5)),
        ("Piecewise((z, z**3 < 0.027), (z - 0.001, True))", (0.2999, 0.3)),
    ],
)
def test_distant_or_narrow_decrease_fails_at_point(formula, interval):
    (check,) = list_failed(klplug.verify(formula, "linear"))
    assert check.statement == "the value never decreases"
    assert interval[0] <= check.point["z"] <= interval[1]


@pytest.mark.parametrize(
    "formula", ["Piecewise((0, z < 0), (1, True))", "Piecewise((z**0.88, z > 0), (-2.25*(-z)**0.88, True))"]
)
def test_step_function_and_vertical_tangent_pass(formula):
    assert klplug.verify(formula, "linear").failures == []


def test_singular_parameter_value_fails_at_point():
    (check,) = list_failed(klplug.verify("normal", "(m**(1 - g) - 1)/(1 - g):g=1"))
    assert check.point == {"m": 1.0}
    assert "check the values of its parameters" in check.failure


def test_overflow_in_python_function_fails():
    kernels = lambda z: math.log(1 + math.exp(500 * z)) / 500, lambda z: 1 / (1 + math.exp(-500 * z))
    curvature = lambda z: 125 / math.cosh(250 * z) ** 2  # noqa: E731
    (check,) = list_failed(klplug.verify(klplug.Constraint("naive", *kernels, curvature), "linear"))
    assert "restrict the domain" in check.failure


def test_certificate_identifies_source():
    documents = [
        json.loads(klplug.verify(curve, "log").to_json())
        for curve in (SOFTPLUS, SOFTPLUS, SOFTPLUS.with_parameters(k=5))
    ]
    rows = documents[0]["curves"] + documents[0]["steps"]
    assert all(row.keys() >= CERTIFICATE_KEYS and len(row["source_digest"]) == 64 for row in rows)
    assert "k = 50" in rows[-1]["assumptions"]
    assert "N = 3" in documents[0]["steps"][0]["dimension"]
    first, repeated, changed = (document["steps"][0]["source_digest"] for document in documents)
    assert first == repeated != changed


@pytest.mark.parametrize(
    ("claim", "constraint", "link", "method"),
    [
        ({"c": "lam**2 - v*phi**2"}, "normal", "linear", "symbolic"),
        ({"b": "z**2*(8*z**2*C/m**2 + v*phi**2)"}, "hinge2", "log", "symbolic"),
        ({"c": "Max(z, 0)**2 - v*phi**2"}, "hinge", None, "symbolic"),
        ({"a": "C*sigmoid(k*z)**2*(lam1 + v*phi**2)"}, SOFTPLUS, None, "symbolic"),
        ({"c": "z**2*(sin(z)**2 + cos(z)**2) - v*phi**2"}, None, None, "numerical"),
    ],
    ids=str,
)
def test_true_claim_passes(claim, constraint, link, method):
    check = get_claim_check(claim, constraint, link)
    assert (check.failure, check.method) == ("", method)


def test_false_claim_has_residual_and_rational_counterexample():
    check = get_claim_check({"b": "z**2*(8*z**2*C + v*phi**2)"}, "hinge2", "log")
    assert check.details["residual"] == "8·C·z⁴·(m² − 1)/m²"
    z, m, v, spread, phi = (Fraction(check.point[name]) for name in ("z", "m", "v", "C", "phi"))
    assert z > 0 < spread <= v
    assert Fraction(check.details["claimed"]) == z**2 * (8 * z**2 * spread + v * phi**2)
    assert Fraction(check.details["derived"]) == z**2 * (8 * z**2 * spread / m**2 + v * phi**2)


@pytest.mark.parametrize(
    "text",
    [
        "lam**2 - v*phi**2 + 1e-200",
        "lam**2 - v*phi**2 + Max(z - 700, 0)",
        "lam**2 - v*phi**2 + Max(z**2 - 100, 0)",
        "lam**2 - v*phi**2 + Max(z - 7*phi**2 - 10, 0)",
        "lam**2 - Min(v, 1000)*phi**2",
        "z*abs(z) - v*phi**2",
        "(1 + (1 + (lam + v + phi + z + m + C)^100)^100)^100",
        "exp(exp(exp(exp(z + 9))))",
    ],
)
def test_subtle_or_huge_false_claim_is_refuted(text):
    assert get_claim_check({"c": text}).point


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"claim": {"d": "z"}}, "choose from: a, b, c"),
        ({"claim": {"c": "lamda**2"}}, "choose from: lam, lam1"),
        ({"claim": {"c": "__import__('os')"}}, "not allowed"),
        ({"claim": {"c": "z+" * 2000}}, "longer than"),
        ({"claim": {"c": 1}}, "must be a formula"),
        ({"claim": "c=z"}, "must map"),
        ({"constraint": "z*k"}, "needs a value for k"),
        ({"constraint": "z*lambda"}, "'lambda' is not allowed, because it is a Python keyword"),
        ({"link": "logg"}, "unknown link"),
    ],
)
def test_invalid_argument_raises_parameter_error(arguments, message):
    with pytest.raises(klplug.ParameterError, match=message):
        klplug.verify(**arguments)
