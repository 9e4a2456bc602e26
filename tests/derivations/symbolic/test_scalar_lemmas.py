import numpy as np
import pytest
import sympy

import klplug
from klplug_derivations.checks import kernel_probes, reference, reference_optimum
from klplug_derivations.symbolic import branches, evaluation, scalar_lemmas
from klplug_derivations.symbolic.symbols import alpha, lam, lam1, m, phi, root_u, spread, v, y, z


def test_multiplier_makes_linearized_constraint_bind():
    for margin in (-3, sympy.Rational(1, 10)):
        values = {lam: margin, lam1: sympy.Rational(1, 7), v: sympy.Rational(1, 5), phi: 2}
        values[alpha] = scalar_lemmas.derive_multiplier().subs(values)
        assert abs((lam + lam1 * alpha - phi * scalar_lemmas.derive_deviation()).subs(values).evalf(30)) < 1e-25


@pytest.mark.parametrize(("constraint", "link"), [("normal", "log"), ("hinge2", "linear"), ("hinge2", "log")])
def test_dropped_terms_equal_error_against_exact_solution(constraint, link):
    binding_margin = 0.4 if constraint == "normal" else 0.4**0.5
    link_value = 1.1 if link == "linear" else np.log(1.1)
    problem = reference.make_builtin_problem(constraint, link, -1, -link_value - binding_margin * (1 - 1e-6), 2.0)
    exact = reference_optimum.find_optimum(problem, 1.1, 0.04, 0.01).solution
    formulas, dropped_terms = branches.derive_variant(constraint, link)
    with evaluation.use_high_precision:
        values = reference._bind_symbols(problem, 0.04, 0.01) | {alpha: exact.alpha, root_u: exact.root_u}
        values |= {m: reference.convert_to_mpf(1.1), z: reference.compute_margin(problem, 1.1)}
        step_error = exact.tau - evaluation.evaluate_formula(formulas.tau, values)
        constraint_error = evaluation.evaluate_formula(phi * root_u - formulas.lam - formulas.lam1 * alpha, values)
        # The error in the step also changes the value of the constraint.
        constraint_slope = y * problem.constraint.derivatives[1] * problem.link.derivatives[1] * spread
        for error, term in (
            (step_error, dropped_terms.mean),
            (constraint_error, dropped_terms.multiplier + constraint_slope * dropped_terms.mean),
        ):
            assert float(error) == pytest.approx(float(evaluation.evaluate_formula(term, values)), rel=1e-4, abs=1e-40)


def test_general_lemmas_match_kernels_of_custom_formula():
    h, f = sympy.exp(z) + z**3, sympy.sqrt(m)
    strategy = klplug.KLSimplex(klplug.Constraint.from_formula("h", h), klplug.Link.from_formula("f", f), epsilon=-0.3)
    formulas = scalar_lemmas.specialize_lemmas(scalar_lemmas.compute_derivatives(h, f))
    values = {y: -1, phi: 2, m: 1.21, v: 0.04, spread: 0.01, z: -0.8}
    values |= {lam: formulas.lam.subs(values), lam1: formulas.lam1.subs(values)}
    values[alpha] = scalar_lemmas.derive_multiplier().subs(values)
    expected = [float(formula.subs(root_u, formulas.root_u).subs(values)) for formula in (formulas.tau, formulas.gain)]
    assert kernel_probes.run_solver(strategy, 1.21, 0.04, 0.01)[:2] == pytest.approx(expected, rel=1e-12)
