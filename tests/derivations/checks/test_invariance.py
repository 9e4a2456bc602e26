from klplug_derivations.checks import invariance


def test_only_increasing_functions_of_kl_have_lemma_optimum():
    assert [optimum.divergence for optimum in invariance.compute_optima() if optimum.is_lemma_solution] == [
        "KL",
        "1 − exp(−KL)",
    ]
    assert invariance.is_optimal_only_for_kl()
