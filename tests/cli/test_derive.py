import json
import subprocess
import sys
from types import ModuleType

import pytest

import klplug


def test_derive_prints_five_lemmas(run_cli):
    result = run_cli("derive", "Max(z, 0)^2", "--link", "log")
    assert result.out == run_cli("derive", "hinge2", "--link", "ln(m)").out
    headings = [line for line in result.out.splitlines() if line.startswith("Lemma")]
    assert [heading[:7] for heading in headings] == [f"Lemma {number}" for number in range(1, 6)]
    assert "τ = 2·α·y·z/(m·(1 − 2·α·C/m²))" in result.out
    assert "λ = z²,  λ′ = 4·C·z²/m²" in result.out
    assert "Where z ≤ 0, h or f is flat" in result.out
    assert "    b = φ²·v·z² + 8·C·z⁴/m²\n    c = z⁴ − φ²·v\n" in result.out
    assert "pole: 2·α·C/m² < 1 (otherwise the mean step is floored at 0)" in result.out


def derive_json(run_cli, *arguments):
    return json.loads(run_cli("derive", *arguments, "--json").out)


@pytest.mark.parametrize(
    ("constraint", "link"), [("log(1 + exp(k*z))/k:k=50", "log"), ("Max(z, 0)**p:p=2.5", "m**p:p=3")]
)
def test_json_coefficients_keep_parameters_and_are_true_claims(run_cli, constraint, link):
    document = derive_json(run_cli, constraint, "--link", link)
    claim = {name: document["branches"][0][name] for name in "abc"}
    assert all(name in claim["a"] for name in document["parameters"])
    assert klplug.verify(constraint, link, claim).failures == []


def test_parameter_needs_no_value_and_avoids_lemma_notation(run_cli):
    document = derive_json(run_cli, "exp(c*z)")
    assert (document["parameters"], document["branches"][0]["lam"]) == ({"c_h": None}, "exp(c_h*z)")


@pytest.mark.parametrize(
    ("arguments", "name", "statuses"),
    [
        (["z"], "pole", ["proved"]),
        (["z^3"], "pole", ["required"]),
        (["z^3"], "gate", ["required"]),
        (["exp(z)"], "gate", ["proved"]),
        (["z^2"], "monotonicity", ["violated", "proved"]),
        (["z + 2*sin(z)"], "monotonicity", ["violated", "proved"]),
        (["log(1 + z)", "--link", "log(m - 0.9)"], "monotonicity", ["sampled", "sampled"]),
        (["z", "--link", "log"], "log-concavity", ["violated", "proved"]),
        (["softplus(z)"], "log-concavity", ["sampled"]),
        (["Max(0.1*z, z) + 0.02"], "log-concavity", ["proved", "proved", "violated"]),
    ],
)
def test_condition_status(run_cli, arguments, name, statuses):
    document = derive_json(run_cli, *arguments)
    conditions = [item for branch in document["branches"] for item in branch["conditions"]]
    selected = [item for item in conditions + document["breakpoint_conditions"] if item["name"] == name]
    assert [item["status"] for item in selected] == statuses
    assert all((item["point"] is not None) == (item["status"] == "violated") for item in selected)


@pytest.mark.parametrize(
    ("arguments", "exact_count"),
    [
        (["z"], 5),
        (["3*z + 1", "--link", "2*m"], 5),
        (["z^2"], 4),
        (["z^3"], 3),
        (["-exp(-z)"], 3),
        (["z", "--link", "log"], 3),
        (["Piecewise((0, z < 0), (z^2/2, z < 1), (z - 1/2, True))"], 6),
        ([], 3),
    ],
)
def test_derive_labels_exact_lemmas(run_cli, arguments, exact_count):
    assert run_cli("derive", *arguments).out.count("(exact)") == exact_count


@pytest.mark.parametrize(
    "formula",
    [
        "softplus(50*z)/50",
        "Max(z, 0)^0.3",
        "Max(z, 0)^p",
        "tanh(z)^2 + asinh(z)^2 + atan(z)",
        "erf(z)^2 + log1p(z)^2 + expm1(z)^2",
    ],
)
def test_derive_prints_latex(run_cli, formula):
    result = run_cli("derive", formula, "--link", "Min(m, 2)^0.3", "--latex")
    assert result.out.count(r"\[") == result.out.count(r"\]") >= 20
    assert "Lagrangian" in result.out
    assert result.out.count("{") == result.out.count("}")
    assert result.out.isascii()
    assert not any(name in result.out for name in ("Where}", "power", "spread", "lam1"))


def test_derive_accepts_plugin_constraint_names(run_cli, tmp_path):
    plugin_path = tmp_path / "constraint_plugin.py"
    plugin_path.write_text(
        "import klplug\n"
        "@klplug.hookimpl\n"
        "def klplug_constraints():\n"
        "    zero = lambda z: 0.0\n"
        "    opaque = klplug.Constraint('opaque', lambda z: round(z), zero, zero)\n"
        "    cubic = klplug.Constraint.from_formula('cubic', 'z^3')\n"
        "    return [cubic, klplug.Constraint('callbacks', lambda z: z**3, zero, zero), opaque]\n"
    )
    try:
        assert run_cli("derive", "cubic", "--plugin", plugin_path).out == run_cli("derive", "z^3").out
        assert run_cli("derive", "callbacks", "--plugin", plugin_path).out == run_cli("derive", "z^3").out
        assert "give its formula in z" in run_cli("derive", "opaque", "--plugin", plugin_path).err
    finally:
        klplug.unregister(ModuleType(str(plugin_path.resolve())))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hinge3"], "choose from: normal, hinge, hinge2"),
        (["z", "--link", "logg"], "choose from: linear, log"),
        (["z", "--link", "z^2"], "must depend on m"),
        (["print(z)"], "is not allowed"),
        (["z +"], "not one expression"),
        (["*".join(f"atan(z + {shift})" for shift in range(8))], "too long to print"),
        (["z", "--write"], "takes no formula"),
        (["z", "--latex", "--json"], "give only one"),
    ],
)
def test_derive_rejects_invalid_arguments_with_one_line_error(run_cli, arguments, message):
    result = run_cli("derive", *arguments)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


def test_cli_import_does_not_load_derivations():
    code = "import sys, klplug.cli; print(sorted({'sympy', 'klplug_derivations'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
