import json

import pytest

from klplug.testing.regularizers import REGULARIZER_CHECKS
from klplug_builtin.kl import coefficients, lemma_solvers, strategies
from klplug_derivations.checks import mirror_descent, paper_statements
from klplug_derivations.symbolic.published_lemmas import PUBLISHED_CLAIMS
from mutation import apply_mutation, interpret_kernels

PLUGIN_SOURCE = """
import klplug

def compute_value(w, parameters):
    return 2 * (w * w).sum()

def compute_gradient(w, parameters, theta):
    theta[:] = 4 * w

def compute_dual(theta, parameters):
    return (theta * theta).sum() / 9

def compute_dual_gradient(theta, parameters, w):
    w[:] = theta / 4

def compute_mirror_map(theta, parameters, w):
    low, high = theta.max() - 4, theta.max()
    for _ in range(60):
        threshold, weight_sum = (low + high) / 2, 0.0
        for i in range(len(w)):
            w[i] = max(theta[i] - threshold, 0.0) / 4
            weight_sum += w[i]
        low, high = (threshold, high) if weight_sum > 1 else (low, threshold)

@klplug.hookimpl
def klplug_regularizers():
    functions = compute_value, compute_gradient, compute_dual, compute_dual_gradient, compute_mirror_map
    return [klplug.Regularizer("quadratic", klplug.RegularizerKernels(*functions))]

@klplug.hookimpl
def klplug_constraints():
    return [
        klplug.Constraint("miscopied", lambda z: z + z**3, lambda z: 1 + 2 * z**2, lambda z: 4 * z),
        klplug.Constraint.from_formula("parabola", "z**2"),
        klplug.Constraint.from_formula("cubic", "z + z**3"),
    ]
"""


def run_lemma_checks(numbers):
    obligations = list(paper_statements.list_lemma_checks())
    return {number: obligations[number - 1].run_test() for number in numbers}


def test_verify_passes_and_reports_lemma_statuses(run_cli):
    result = run_cli("verify", "--json")
    report = json.loads(result.out)
    assert (result.code, report["ok"], report["failures"]) == (0, True, [])
    assert [row["number"] for row in report["lemmas"]] == list(range(1, 31))
    numbers_by_status = {status: [] for status in ("exact", "first-order", "corrected")}
    for row in report["lemmas"]:
        numbers_by_status[row["status"]].append(row["number"])
        assert (row["drops"] is not None) == (row["status"] == "first-order")
        assert 0 < row["max_error"] < 1e-9
    assert numbers_by_status["first-order"] == [9, 10, 19, 20, 25, 29, 30]
    assert numbers_by_status["corrected"] == [3, 8, 13, 18, 23, 28]
    numerical_rows = [row for row in report["lecture"] if row["method"] == "numerical"]
    assert len(numerical_rows) == len(REGULARIZER_CHECKS) * len(mirror_descent.DUAL_PAIRS)
    assert report["lemmas"][13]["assumptions"][-1] == "z > 0"
    assert all(report[section] for section in ("curves", "kernels", "exact_solver", "errata", "invariance"))


def test_verify_names_each_faulty_plugin_component(run_cli, tmp_path):
    (tmp_path / "faulty.py").write_text(PLUGIN_SOURCE)
    result = run_cli("verify", "--plugin", tmp_path / "faulty.py")
    assert (result.code, result.out.splitlines()[-1]) == (1, "Verification FAILED.")
    failures = [line.removeprefix("failed: ") for line in result.err.splitlines() if line.startswith("failed: ")]
    assert {line.partition(":")[0] for line in failures} == {"constraint miscopied", "constraint parabola", "quadratic"}
    assert "are the derivatives of the value: fails at z = " in failures[0]
    assert "the value never decreases: fails at z = -" in failures[1]
    assert "constraint cubic with link log" in result.out
    rows = [line.split() for line in result.out.splitlines() if line[:1].isdigit()]
    assert [(row[0], row[-1]) for row in rows] == [(str(number), "ok") for number in range(1, 31)]
    assert "12·α²·C²·z²" in rows[24]


def test_claims_set_exit_code_and_print_counterexample(run_cli):
    arguments = "verify", "--constraint", "hinge", "--claim", "a=C*(C + v*phi^2)", "--claim"
    assert run_cli(*arguments, "c = lam**2 - v*phi**2").code == 0
    result = run_cli(*arguments, "c=lam**2 + v*phi**2")
    assert result.code == 1
    assert "fails at phi = 1, v = 1, z = 1, lam = 1: the residual is 2·φ²·v" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--claim", "z**2"], "--claim takes a=FORMULA"),
        (["--claim", "c=z", "--claim", "c=v"], "gives c twice"),
        (["--claim", "d=z"], "coefficient in --claim"),
        (["--constraint", "hinge3"], "unknown constraint"),
    ],
)
def test_invalid_option_is_one_line_error(run_cli, arguments, message):
    result = run_cli("verify", *arguments)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


def test_mutant_fails_affected_lemma():
    assert run_lemma_checks([2])[2].ok
    with interpret_kernels(), apply_mutation(coefficients.compute_downdate_factor, "1 + v", "1.000001 + v"):
        check = run_lemma_checks([2])[2]
    assert check.describe_failure().startswith("Lemma 2: ")
    assert (check.details["status"], "relative error" in check.failure) == ("exact", True)


def test_lemmas_measure_solver_selected_by_strategy(monkeypatch):
    def solve_with_scaled_step(functions, parameters, m, v, spread):  # not a kernel, so it is not cached on disk
        tau, gain, outcome = lemma_solvers.solve_closed_form(functions, parameters, m, v, spread)
        return tau * 1.000001, gain, outcome

    monkeypatch.setitem(strategies._SOLVERS, "lemma", solve_with_scaled_step)
    assert [check.ok for check in run_lemma_checks([3, 4, 5]).values()] == [True, False, True]


def test_published_lemma_is_refuted_like_user_claim(monkeypatch):
    monkeypatch.setitem(PUBLISHED_CLAIMS, ("normal", "log"), PUBLISHED_CLAIMS["normal", "log"]._replace(tau="alpha*y"))
    check = run_lemma_checks([9])[9]
    assert (check.details["status"], check.details["residual"]) == ("unproved", "α·y − α·y/m")
    assert check.point["m"] != "1"
