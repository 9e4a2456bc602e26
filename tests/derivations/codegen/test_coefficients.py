import mpmath
import numpy as np
import pytest

from klplug_builtin.kl import coefficients
from klplug_derivations.symbolic import symbols
from klplug_derivations.symbolic.evaluation import evaluate_formula
from klplug_derivations.symbolic.kernel_specs import build_kernel_specs, prove_equivalence
from klplug_derivations.symbolic.symbols import ProofError, lam

KERNEL_SPECS = list(build_kernel_specs())


@pytest.mark.parametrize("spec", KERNEL_SPECS, ids=lambda spec: spec.name)
def test_generated_kernel_is_accurate_at_any_scale(spec):
    rng = np.random.default_rng(1)
    for _ in range(50):
        values = {symbol: 10 ** rng.uniform(-12, 6) for symbol in spec.arguments}
        values |= {symbol: values[symbol] * rng.choice([-1, 1]) for symbol in values.keys() & {lam, symbols.h2}}
        with mpmath.workdps(200):
            mpf_values = {symbol: mpmath.mpf(value) for symbol, value in values.items()}
            expected = float(evaluate_formula(spec.formula, mpf_values))
        assert getattr(coefficients, spec.name)(*values.values()) == pytest.approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize("spec", KERNEL_SPECS, ids=lambda spec: spec.name)
def test_kernel_that_differs_from_formula_raises_proof_error(spec):
    with pytest.raises(ProofError, match=spec.name):
        prove_equivalence(spec._replace(result=-spec.result))
    if spec.branch:
        with pytest.raises(ProofError, match=spec.name):
            prove_equivalence(spec._replace(branch=spec.branch._replace(result=2 * spec.branch.result)))
