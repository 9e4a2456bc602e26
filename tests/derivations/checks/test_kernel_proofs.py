import pytest

from klplug_builtin.kl import coefficients, lemma_solvers
from klplug_derivations.checks.kernel_proofs import list_kernel_proofs
from mutation import apply_mutation


def run_proofs(component):
    return [item.run_test() for item in list_kernel_proofs() if component in item.check.component]


@pytest.mark.parametrize("variant", ["hinge/linear", "hinge2/log"])
def test_gate_is_proved_closed_at_and_below_zero(variant):
    outcomes = {check.assumptions[0]: check.details["outcomes"] for check in run_proofs(variant)}
    assert outcomes["z < 0"] == outcomes["z = 0"] == ["gate closed"]
    assert "updated" in outcomes["z > 0"]


@pytest.mark.parametrize(
    ("function", "old_text", "new_text", "component", "message"),
    [
        (coefficients.compute_multiplier, "(2 * k - 2", "(2 * k + 2", "compute_multiplier", "where λ > 0"),
        (coefficients.compute_multiplier, "(root - lam", "(root + lam", "compute_multiplier", "where λ ≤ 0"),
        (coefficients.compute_mean_step, "h2 == 0", "h2 <= 0", "compute_mean_step", "where h″ ≤ 0"),
        (lemma_solvers.is_constraint_satisfied, "**2 >=", "**2 >", "any h and f", "expected 'no update'"),
        (lemma_solvers.solve_closed_form, "spread) <= 0", "spread) < 0", "any h and f", "expected 'floored'"),
        (lemma_solvers.solve_closed_form, "z = 0.0", "z = undefined", "any h and f", "NameError"),
    ],
)
def test_fault_on_one_branch_is_named_failure(function, old_text, new_text, component, message):
    with apply_mutation(function, old_text, new_text):
        (check,) = run_proofs(component)
    assert message in check.failure
    assert component in check.describe_failure()
