import numpy as np
import pytest

from klplug.kernels import UPDATED
from klplug_builtin.kl import blocked_covariance, low_rank_covariance
from klplug_derivations.checks import cases, probe_curves, reference, reference_optimum
from klplug_derivations.checks.lemmas import VARIANTS
from klplug_derivations.symbolic.curve_models import get_builtin_model


@pytest.mark.parametrize("variant", VARIANTS, ids="/".join)
def test_every_engine_case_changes_covariance(variant):
    for case in cases.list_engine_cases(variant):
        assert (case.expected_belief[1] != case.belief[1]).any(), case.label


def test_block_cases_run_blocked_kernel():
    blocked_cases = [
        case for group in cases.list_update_cases().values() for case in group if "in blocks" in case.label
    ]
    updates = {case.strategy.recipe(case.relatives.shape[1]).update for case in blocked_cases}
    assert updates == {blocked_covariance.update_belief_in_blocks}


def test_low_rank_case_runs_low_rank_kernel():
    (case,) = cases.list_update_cases()["the low-rank form equals the full matrix"]
    assert case.strategy.recipe(case.relatives.shape[1]).update is low_rank_covariance.update_low_rank_belief


@pytest.mark.parametrize("shape", ["a convex kink", "a positive flat part", "a concave kink", "a jump"])
def test_reference_optimum_is_below_dense_grid(shape):
    for case in cases.list_probe_cases(shape)[:12]:
        (h, _, y, epsilon, phi), (m, v, spread) = case.problem, case.moments
        optimum = reference_optimum.find_optimum(case.problem, *case.moments)
        distances = np.linspace(0, 2, 100_001)
        ratios = np.clip(h.curve.evaluate(y * m + distances - epsilon) / (phi * np.sqrt(v)), 1e-300, 1)
        grid_minimum = (distances**2 / (2 * spread) + (ratios**2 - 1) / 2 - np.log(ratios))[ratios > 1e-300].min()
        assert grid_minimum * (1 - 1e-2) <= optimum.divergence <= grid_minimum + 1e-12


def test_reference_optimum_can_leave_mean_unchanged():
    h = probe_curves.get_constraint_model("a positive flat part")
    problem = reference.StepProblem(h, get_builtin_model("linear"), -1, -0.2, 2.0)
    optimum = reference_optimum.find_optimum(problem, 1.0, 3.5 / 9, 0.5 / 9)
    assert optimum.solution[:2] == (UPDATED, 0)
    assert float(optimum.divergence) == pytest.approx(4.33, abs=0.005)
