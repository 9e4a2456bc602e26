import math

import pytest
import sympy

from klplug import Constraint, ParameterError
from klplug.formulas.curves import build_curve_functions

z = sympy.Symbol("z", real=True)


@pytest.mark.parametrize(
    "text",
    [
        "open('{path}', 'w')",
        "z + __import__(z)",
        "z.real",
        "(lambda: z)()",
        "[z][0]",
        "z; z",
        "z # a note",
        "exp(x=z)",
        "exp(*z)",
        "exp(z, z)",
        "exp",
        "max(z)",
        "z > 0",
        "z // 2",
        "True*z",
        "1j*z",
        "2z",
        "",
        "m",
        "3",
        "z - z",
        "z/0",
        "z + log(0)",
        "z*sqrt(-1)",
        "1e999*z",
        "Piecewise(z)",
        "Piecewise((z, z == 0), (0, True))",
        "z + 9**9**9",
        "z + 9^9^9^9^9",
        "z + exp(exp(exp(100)))",
        "z + exp(10**9*log(9))",
        "((((9*z)**99)**99)**99)**99",
        "tanh(" * 30 + "z" + ")" * 30,
        "(" * 900 + "z" + ")" * 900,
        "-" * 1900 + "z",
        "z+" * 100_000 + "z",
        "*".join(f"Max(z, {knot})" for knot in range(30)),
        "*".join(f"tanh(z + {shift})" for shift in range(25)),
        None,
        math.exp,
    ],
    ids=lambda text: str(text)[:30],
)
def test_invalid_formula_raises_parameter_error(text, tmp_path):
    if isinstance(text, str):
        text = text.format(path=tmp_path / "created")
    with pytest.raises(ParameterError, match="formula") as error_info:
        Constraint.from_formula("invalid", text)
    assert len(str(error_info.value)) < 400
    assert not list(tmp_path.iterdir())


def test_sympy_names_do_not_reach_generated_code():
    assert build_curve_functions(sympy.Symbol("print(1)") ** 2, "m")[3] == "m ** 2"
    for expression in (sympy.Function("exp")(z), sympy.gamma(z), z * sympy.Symbol("k"), sympy.I * z, sympy.Integer(2)):
        with pytest.raises(ParameterError, match="formula"):
            build_curve_functions(expression, "z")


@pytest.mark.parametrize(
    "text",
    [
        f"Max({', '.join(f'{slope}*z' for slope in range(1, 30))})",
        f"Min(z, {', '.join(map(str, range(80)))})",
        f"z if {' < '.join(f'z^{exponent}' for exponent in range(1, 30))} else z^2",
        f"z if {' | '.join(f'(z*z > {bound})' for bound in range(28))} else z^2",
        f"z if {' & '.join(f'((z > {bound}) | (z < -{bound}))' for bound in range(15))} else z^2",
        f"Piecewise({', '.join(f'(z, z*z < {bound}), (0, z*z < {bound}.5)' for bound in range(10))}, (z^2, True))",
        "sigmoid(z + 2*" * 7 + "z" + ")" * 7,
    ],
    ids=["Max", "Min", "chained comparison", "or", "and", "Piecewise", "sigmoid"],
)
def test_formula_with_exponential_expansion_is_refused(text):
    with pytest.raises(ParameterError, match="too long to compile"):
        build_curve_functions(text, "z")
