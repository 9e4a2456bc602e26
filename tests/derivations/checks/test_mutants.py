"""Each kind of fault fails a named check of `klplug verify`. benchmarks/mutation_score.py generates more faults."""

import pytest

from klplug_builtin.components import curves, fusions
from klplug_builtin.kl import (
    blocked_covariance,
    bregman_projection,
    full_covariance,
    global_search,
    lemma_solvers,
    low_rank_covariance,
    newton_solver,
    update_steps,
)
from klplug_derivations.checks.verification import list_builtin_obligations
from klplug_derivations.symbolic import lemma_formatting
from mutation import apply_mutation, interpret_kernels

BREGMAN, FORECAST = "the Bregman step", "the forecast replaces x"
# name: (function, original text, mutated text, a substring of the component and the statement that must fail)
MUTANTS = {
    "gate open at z = 0": (
        curves.compute_hinge_slope,
        "z > 0",
        "z >= 0",
        "hinge/linear: the code equals the lemmas for z = 0",
    ),
    "no hinge tolerance": (
        lemma_solvers.solve_closed_form,
        "z = 0.0",
        "pass",
        "hinge/log: the code equals the lemmas for z > 0",
    ),
    "Bregman sign, diagonal": (bregman_projection.build_diagonal_problem, "+ tau", "- tau", BREGMAN),
    "Bregman sign, full": (bregman_projection.build_full_problem, "+ tau", "- tau", BREGMAN),
    "prior of 1/N": (update_steps.initialize_variances, " ** 2", "", "the prior"),
    "forecast ignored, full": (full_covariance.update_full_belief, "period.forecast", "period.relatives", FORECAST),
    "forecast ignored, blocked": (
        blocked_covariance.update_belief_in_blocks,
        "get_forecasts(block)",
        "block.relatives",
        FORECAST,
    ),
    "too few terms": (low_rank_covariance._append_terms, "% rank", "% 5", "the low-rank form"),
    "q at the hinge": (
        newton_solver.solve_by_newton,
        "coefficients.compute_precision_gain(high",
        "100 * coefficients.compute_precision_gain(high",
        "the exact solver for hinge/linear",
    ),
    "sign at the hinge": (
        newton_solver.solve_by_newton,
        "y * high / spread, coef",
        "-y * high / spread, coef",
        "the exact solver for hinge/linear",
    ),
    "q at a kink": (
        newton_solver.solve_by_newton,
        "max((phi / high_value)",
        "100 * max((phi / high_value)",
        "a concave kink",
    ),
    "sign at a kink": (
        newton_solver.solve_by_newton,
        "y * high / spread, max",
        "-y * high / spread, max",
        "a concave kink",
    ),
    "q at a jump": (global_search.solve_by_search, "- 1 / v", "+ 1 / v", "for a jump"),
    "b of CWMR-Var": (lemma_solvers.solve_variance_constraint, "spread + 2 * phi", "spread + phi", "CWMR-Var"),
    "FED threshold halved": (
        fusions._fuse_by_projection,
        "max_weight, threshold)",
        "max_weight, threshold / 2)",
        "the fusions",
    ),
    "derive prints the minus root": (
        lemma_formatting.FormulaTemplate.substitute_formulas,
        "scalar_lemmas.derive_root()",
        "-scalar_lemmas.derive_root() - scalar_lemmas.COEFFICIENTS[1] / scalar_lemmas.COEFFICIENTS[0]",
        "klplug derive",
    ),
}


def run_check(label):
    (obligation,) = (
        item for item in list_builtin_obligations() if label in f"{item.check.component}: {item.check.statement}"
    )
    return obligation.run_test()


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_fails_named_check(name):
    function, old_text, new_text, label = MUTANTS[name]
    assert run_check(label).ok  # also computes the reference before the mutation
    with interpret_kernels():
        assert run_check(label).ok
        with apply_mutation(function, old_text, new_text):
            check = run_check(label)
    assert not check.ok
    assert "Error: " not in check.failure, "the check must detect the fault, instead of raising"
