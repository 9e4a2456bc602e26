import sys

import pytest
import sympy
from sympy import oo

from klplug.formulas.parser import parse_expression
from klplug_derivations.symbolic import algebra
from klplug_derivations.symbolic.symbols import z


def parse(text):
    return parse_expression(text, "z")


@pytest.mark.parametrize(
    ("text", "is_zero"),
    [
        ("sigmoid(z) + sigmoid(-z) - 1", True),
        ("tanh(z) - 2*sigmoid(2*z) + 1", True),
        ("(1 + z)^1.3 - (1 + z)*(1 + z)^0.3", True),
        ("z^0.3*z^0.7 - z", True),
        ("expm1(z + 1) + 1 - e*exp(z)", True),
        ("sqrt(z^2) - z", False),
        ("exp(z) - exp(2*z)", False),
        ("log(1 + z) - log(2 + z)", False),
        ("(1 + (1 + (1 + z)^100)^100)^100 - z", False),
        ("exp(z + 1e9*log(9)) - z", False),
    ],
)
def test_prove_zero(text, is_zero):
    assert algebra.prove_zero(parse(text)) == is_zero


@pytest.mark.parametrize(
    ("text", "interval", "is_nonnegative"),
    [
        ("z^2 - 2*z + 1", (-oo, oo), True),
        ("z^2 - 2*z + 0.999", (-oo, oo), False),
        ("z*(1 - z)", (0, 1), True),
        ("z*(1 - z)", (0, 2), False),
        ("1 - tanh(z)^2", (-oo, oo), True),
        ("1/(1 + z)", (-1, oo), True),
        ("1/z^2", (-oo, oo), False),  # the pole is in the interval
        ("(1 + z)^101", (-oo, oo), False),
        ("log(z)", (0, oo), False),
    ],
)
def test_prove_sign(text, interval, is_nonnegative):
    assert algebra.prove_sign(parse(text), {z: tuple(map(sympy.S, interval))}) == is_nonnegative


def test_run_bounded_stops_endless_work_and_restores_tracer():
    def run_forever():
        while True:
            try:
                (lambda: None)()
            except Exception:
                continue

    tracer = sys.gettrace()
    assert algebra.run_bounded(run_forever, "stopped") == "stopped"
    assert sys.gettrace() is tracer
