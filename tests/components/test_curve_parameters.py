"""Constraints, links and fusions with parameters, formulas as text, and domains."""

import json
import math
import pickle
import re

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import klplug
from klplug import Constraint, Fusion, KLSimplex, Link, backtest
from klplug.kernels.conventions import CURVE
from klplug.testing import run_checks
from markets import generate_market

MARKET = generate_market()
SOFTPLUS_TEXT = "log(1 + exp(k*z))/k"
SOFTPLUS = Constraint.from_formula("softplus", SOFTPLUS_TEXT, parameters={"k": 50})
CRRA = Link.from_formula("crra", "(m**(1 - g) - 1)/(1 - g)", parameters={"g": 3})


def compute_line(z, parameters):
    return parameters[0] * z + parameters[1]


LINE = Constraint("line", compute_line, lambda z, p: p[0], lambda z: 0.0, -0.5, parameters={"a": 1.0, "b": 0.0})


def blend_portfolios(portfolios, log_wealth, parameters, fused):
    for i in range(len(fused)):
        fused[i] = parameters[0] * portfolios[0, i] + (1 - parameters[0]) * portfolios[-1, i]


BLEND = Fusion("blend", blend_portfolios, parameters={"share": 0.25})


@pytest.mark.parametrize(
    ("formula", "parameters"),
    [
        (SOFTPLUS_TEXT, {"k": 50}),
        (SOFTPLUS_TEXT, {"k": -3}),
        ("Max(z, 0)**p", {"p": 1.5}),
        ("z**p", {"p": 3}),
        ("log(softplus(k*(z - c))/k)", {"c": 0.25, "k": 40}),
        ("a**z + tanh(k*z)", {"k": 20, "a": 2}),
    ],
)
def test_formula_matches_the_formula_with_its_values_substituted(formula, parameters):
    text = formula
    for name, value in parameters.items():
        text = re.sub(rf"\b{name}\b", f"({value})", text)
    actual, expected = Constraint.from_formula("c", formula, parameters=parameters), Constraint.from_formula("c", text)
    points = [-300, -20, -0.7, -0.01, 0, 0.01, 0.3, 20, 300]
    for order in range(3):
        values = actual.evaluate(points, order)
        assert np.isfinite(values).all()
        assert_allclose(values, expected.evaluate(points, order), rtol=1e-11)


def test_sweep_compiles_once_and_matches_separate_formulas():
    backtest(KLSimplex(SOFTPLUS, CRRA), MARKET)
    function_count = len(CURVE._compiled_functions)
    table = klplug.sweep(KLSimplex(SOFTPLUS, CRRA), {"constraint.k": [5, 500], "link.g": [0.5, 2]}, MARKET).table
    assert len(CURVE._compiled_functions) == function_count
    assert table["final_wealth"].nunique() == 4
    expected = backtest(KLSimplex("log(1 + exp(500*z))/500", "1 - 1/m"), MARKET).final_wealth
    assert table["final_wealth"].iloc[-1] == pytest.approx(expected, rel=1e-9)


def test_python_functions_receive_parameters_in_order():
    expected = backtest(KLSimplex(phi=1.0, epsilon=-0.6), MARKET).weights
    assert_allclose(backtest(KLSimplex(LINE.with_parameters(b=0.2, a=2)), MARKET).weights, expected, atol=1e-9)


def test_optional_second_argument_keeps_its_default():
    constraint = Constraint("c", lambda z, scale=2.0: scale * z, lambda z, scale=2.0: scale, lambda z: 0.0)
    assert constraint.evaluate(3.0) == 6


def test_component_in_the_grid_keeps_its_own_parameters():
    grid = {"constraint": ["normal", SOFTPLUS.with_parameters(k=5), f"{SOFTPLUS_TEXT}:k=5", SOFTPLUS_TEXT]}
    wealths = [
        backtest(KLSimplex(constraint), MARKET).final_wealth for constraint in (*grid["constraint"][:3], SOFTPLUS)
    ]
    assert klplug.sweep(KLSimplex(SOFTPLUS), grid, MARKET).table["final_wealth"].tolist() == wealths


def test_formula_as_text_round_trips():
    strategy = klplug.strategy("kl:constraint=Max(z, c)**p,constraint.p=1.5,constraint.c=0,link=log(m),phi=1")
    assert strategy == KLSimplex("Max(z,c)^p:c=0,p=1.5", "log(m)", phi=1) == klplug.strategy(str(strategy))
    assert pickle.loads(pickle.dumps(strategy)) == strategy


def test_sympy_expression_keeps_its_parameters():
    x, k = sympy.symbols("x k")
    assert Constraint.from_formula("c", sympy.exp(k * x), parameters={"k": 2}).evaluate(1.0, 1) == 2 * math.exp(2)


def test_command_line_sweeps_a_formula(run_cli, tmp_path):
    np.savetxt(path := tmp_path / "prices.csv", 100 * MARKET.relatives.cumprod(axis=0), delimiter=",")
    arguments = "-s", f"kl:constraint={SOFTPLUS_TEXT}", "-g", "constraint.k=5,50", "--report", tmp_path / "out.html"
    assert run_cli("sweep", path, *arguments, "-o", tmp_path / "out.csv").code == 0
    expected = backtest(KLSimplex(SOFTPLUS), klplug.read_market(path)).final_wealth
    assert repr(expected) in (tmp_path / "out.csv").read_text()
    assert "needs a value for k" in run_cli("backtest", path, *arguments[:2]).err
    document = json.loads(run_cli("backtest", path, "-s", f"kl:constraint={SOFTPLUS_TEXT}:k=50", "--json").out)
    assert document["results"][0]["final_wealth"] == expected


def test_state_and_report_hold_formulas_parameters_and_domains(tmp_path):
    link = Link.from_formula("crra", CRRA.formula, parameters={"g": 0.5}, domain=(0, None))
    strategy = KLSimplex(SOFTPLUS.with_parameters(k=7), link)
    learner = strategy.start(MARKET.assets)
    learner.catch_up(MARKET.head(20))
    learner.save(path := tmp_path / "learner.state")
    learner = klplug.load_learner(path)
    learner.catch_up(MARKET)
    result = backtest(strategy, MARKET)
    assert learner.strategy == strategy
    assert_allclose(learner.weights, result.next_weights, atol=1e-12)
    with pytest.raises(klplug.StateError, match="k was 7"):
        klplug.load_learner(path, KLSimplex(SOFTPLUS, link))
    result.report(tmp_path / "out.html")
    page = (tmp_path / "out.html").read_text()
    assert all(text in page for text in ("constraint.k=7", "link.g=0.5", SOFTPLUS.formula, "domain=[0.0, None]"))


def test_fusion_parameters_reach_each_interface():
    assert_allclose(klplug.fuse([[1, 0], [0, 1]], BLEND), [0.25, 0.75])
    pamr, eg = (backtest(spec, MARKET).weights for spec in ("pamr", "eg"))
    fused = klplug.Fused(["pamr", "eg"], BLEND, None).with_parameters(**{"fusion.share": 0.4})
    assert_allclose(backtest(fused, MARKET).weights, 0.4 * pamr + 0.6 * eg, atol=1e-14)
    fusion = BLEND.with_parameters(share=0.5)
    result = klplug.walk_forward(["pamr", "eg"], {}, MARKET, train=20, top=2, fusion=fusion)
    assert_allclose(result.weights, (pamr + eg)[20:] / 2, atol=1e-14)


@pytest.mark.parametrize(
    "constraint",
    [
        Constraint.from_formula("c", "exp(100*z) - 1"),
        Constraint.from_formula("c", "log(1 + z)"),
        Constraint(
            "c", lambda z: math.log(1 + z), lambda z: 1 / (1 + z), lambda z: -((1 + z) ** -2), domain=(-1, None)
        ),
    ],
    ids=["overflow", "natural", "declared"],
)
def test_checks_cover_only_the_domain(constraint):
    assert [verdict.problem for verdict in run_checks(constraint) if verdict.problem] == []


def test_margin_outside_the_domain_stops_the_run():
    constraint = Constraint.from_formula("square", "z**2", 0.1, domain=(0, None))
    assert np.isnan(constraint.evaluate(-0.1))
    with pytest.raises(klplug.NumericalError, match="check that epsilon"):
        backtest(KLSimplex(constraint, epsilon=0.0), MARKET)


def test_overflowing_constraint_is_satisfied():
    with pytest.warns(klplug.KlplugWarning, match="no update"):
        backtest(KLSimplex("exp(100*z) - 1", epsilon=-20), MARKET)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Constraint.from_formula("c", "k*z"), "declare it in parameters"),
        (lambda: Constraint.from_formula("c", "z", parameters={"k": 1}), "must depend on k"),
        (lambda: Constraint.from_formula("c", "e*z", parameters={"e": 1}), "e is reserved"),
        (lambda: Constraint.from_formula("c", "k*z", parameters=["k"]), "must map names to numbers"),
        (lambda: Constraint.from_formula("c", "k*z", parameters={"k": "high"}), "c's k"),
        (lambda: Constraint.from_formula("c", "z", domain=(1, 0)), "low < high"),
        (lambda: Constraint("c", lambda z: z, lambda z: 1.0, lambda z: 0.0, parameters={"k": 1}), "must take"),
        (lambda: Fusion("c", lambda a, b, out: None, parameters={"k": 1}), "has parameters"),
        (lambda: SOFTPLUS.with_parameters(j=1), "choose from: k"),
        (lambda: KLSimplex("hinge:k=1"), "takes no parameters"),
        (lambda: KLSimplex("hing"), "choose from: normal"),
        (lambda: KLSimplex("__import__('os').system('z')"), "not allowed"),
        (lambda: backtest(KLSimplex(LINE.with_parameters(a=-1)), MARKET), "line:a=-1,b=0' must never decrease"),
        (lambda: backtest(KLSimplex(link=CRRA.with_parameters(g=1)), MARKET), "crra:g=1' is undefined"),
        (lambda: Constraint("c", *[compute_line] * 3, parameters={"a": 1}).evaluate(0), "out of bounds"),
        (lambda: Constraint("c", *[lambda z, k: k * z] * 3, parameters={"k": 1}).evaluate(0), "the array of all"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(klplug.KlplugError, match=message):
        call()
