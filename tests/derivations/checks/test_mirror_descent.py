from dataclasses import replace

import pytest

import klplug
from klplug.testing.regularizers import REGULARIZER_CHECKS
from klplug_derivations.checks import mirror_descent


def collect_failures(regularizer):
    checks = (obligation.run_test() for obligation in mirror_descent.list_numerical_checks(regularizer))
    return {check.statement: check.failure for check in checks if not check.ok}


@pytest.mark.parametrize("name", mirror_descent.DUAL_PAIRS)
def test_proofs_fail_for_incorrect_dual_pair(name, monkeypatch):
    primal, dual = mirror_descent.DUAL_PAIRS[name]
    monkeypatch.setitem(mirror_descent.DUAL_PAIRS, "wrong", (primal, 2 * dual))
    monkeypatch.setitem(mirror_descent.DUAL_PAIRS, "concave", (-primal, dual))
    proofs = [
        (mirror_descent._prove_fenchel_equality, "wrong"),
        (mirror_descent._prove_inverse_gradients, "wrong"),
        (mirror_descent._prove_convexity, "concave"),
    ]
    assert not any(proof.__wrapped__(subject) for proof, subject in proofs)


@pytest.mark.parametrize("name", ["pnorm:p=1.1", "pnorm:p=8", "tsallis:q=0.05", "tsallis:q=0.95"])
def test_checks_pass_at_extreme_parameters(name):
    assert collect_failures(klplug.Regularizer.named(name)) == {}


@pytest.mark.parametrize(
    ("kernel_name", "expected_failures"),
    [
        ("value", ["gradients", "dual pair", "divergence 2", "divergence 3", "divergence 7", "divergence 8"]),
        ("gradient", ["gradients", "inverse gradient maps", "Fenchel-Young"]),
        ("dual", ["dual pair", "Fenchel-Young", "divergence 6"]),
        ("dual_gradient", ["gradients", "inverse gradient maps"]),
        ("mirror", ["divergence 4", "divergence 5", "Lemma 17.1"]),
    ],
)
def test_incorrect_kernel_fails_dependent_checks(kernel_name, expected_failures):
    entropy, euclidean = (klplug.Regularizer.named(name) for name in ("entropy", "euclidean"))
    mixed = replace(
        entropy,
        name="mixed",
        kernels=entropy.kernels._replace(**{kernel_name: getattr(euclidean.kernels, kernel_name)}),
    )
    failures = collect_failures(mixed)
    assert set(expected_failures) <= {name.partition(":")[0] for name in failures}
    assert all(message.startswith("regularizer mixed: ") and "\n" not in message for message in failures.values())


def test_concave_regularizer_fails_convexity_check():
    def compute_value(w, parameters):
        return -(w[0] * w[0])

    def compute_gradient(w, parameters, theta):
        theta[0] = -2 * w[0]

    euclidean = klplug.Regularizer.named("euclidean")
    concave = replace(euclidean, kernels=euclidean.kernels._replace(value=compute_value, gradient=compute_gradient))
    with pytest.raises(AssertionError, match="not strictly convex"):
        REGULARIZER_CHECKS["divergence 1: not negative"](concave)
