"""A numerical test of the paper's invariance theorem: one step's problem, solved under several divergences."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from klplug.utils.typing import FloatArray
from klplug_derivations.checks import reference


class _Gaussian(NamedTuple):
    mean: FloatArray
    covariance: FloatArray


type _Divergence = Callable[[_Gaussian, _Gaussian], float]

RELATIVES = np.array([0.8, 1.0, 1.3])
PROBLEM = reference.make_builtin_problem("normal", "linear", -1, -1.4, 2.0)
_PRIOR = _Gaussian(np.full(3, 1 / 3), np.eye(3) / 9)
_TOLERANCE = 1e-4


def _compute_kl_divergence(new: _Gaussian, old: _Gaussian) -> float:
    mean_change, ratio = new.mean - old.mean, np.linalg.solve(old.covariance, new.covariance)
    covariance_term = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(mean_change)
    return float(covariance_term + mean_change @ np.linalg.solve(old.covariance, mean_change)) / 2


def _compute_hellinger_distance(new: _Gaussian, old: _Gaussian) -> float:
    mean_change, average = new.mean - old.mean, (new.covariance + old.covariance) / 2
    log_determinants = [np.linalg.slogdet(matrix)[1] for matrix in (average, new.covariance, old.covariance)]
    covariance_term = (log_determinants[1] + log_determinants[2]) / 4 - log_determinants[0] / 2
    return float(np.sqrt(-np.expm1(covariance_term - mean_change @ np.linalg.solve(average, mean_change) / 8)))


def _compute_wasserstein_distance(new: _Gaussian, old: _Gaussian) -> float:
    mean_change, factor = new.mean - old.mean, np.linalg.cholesky(old.covariance)
    cross_term = np.sqrt(np.abs(np.linalg.eigvalsh(factor.T @ new.covariance @ factor))).sum()
    return float(np.sqrt(mean_change @ mean_change + np.trace(new.covariance + old.covariance) - 2 * cross_term))


_INCREASING_FUNCTIONS_OF_KL: dict[str, _Divergence] = {
    "KL": _compute_kl_divergence,
    "1 − exp(−KL)": lambda new, old: float(-np.expm1(-_compute_kl_divergence(new, old))),
}
_OTHER_DIVERGENCES: dict[str, _Divergence] = {
    "reverse KL": lambda new, old: _compute_kl_divergence(old, new),
    "Jeffreys": lambda new, old: _compute_kl_divergence(new, old) + _compute_kl_divergence(old, new),
    "Hellinger": _compute_hellinger_distance,
    "2-Wasserstein": _compute_wasserstein_distance,
}


class Optimum(NamedTuple):
    """The feasible belief that minimizes one divergence from the prior."""

    divergence: str
    mean: list[float]
    deviation: float
    min_divergence: float
    lemma_divergence: float
    """The divergence of the lemmas' solution from the prior."""
    is_lemma_solution: bool


def _compute_deviation(belief: _Gaussian) -> float:
    return float(np.sqrt(RELATIVES @ belief.covariance @ RELATIVES))


def _compute_slack(belief: _Gaussian) -> float:
    margin = float(PROBLEM.direction * belief.mean @ RELATIVES) - PROBLEM.epsilon
    return margin - PROBLEM.phi * _compute_deviation(belief)


def _unpack_belief(variables: FloatArray) -> _Gaussian:
    """Build a belief from two weights followed by the entries of a lower triangular factor of the covariance."""
    factor = np.zeros((3, 3))
    factor[np.tril_indices(3)] = variables[2:]
    return _Gaussian(np.array([*variables[:2], 1 - variables[:2].sum()]), factor @ factor.T)


def _minimize_divergence(name: str, divergence: _Divergence, lemma_solution: _Gaussian) -> Optimum:
    initial_guess = np.concatenate([_PRIOR.mean[:2], np.linalg.cholesky(_PRIOR.covariance)[np.tril_indices(3)] / 4])
    result = minimize(
        lambda variables: divergence(_unpack_belief(variables), _PRIOR),
        initial_guess,
        method="SLSQP",
        jac="3-point",
        constraints={"type": "ineq", "fun": lambda variables: _compute_slack(_unpack_belief(variables))},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    belief = _unpack_belief(result.x)
    return Optimum(
        divergence=name,
        mean=belief.mean.tolist(),
        deviation=_compute_deviation(belief),
        min_divergence=divergence(belief, _PRIOR) if _compute_slack(belief) > -1e-9 else np.inf,
        lemma_divergence=divergence(lemma_solution, _PRIOR),
        is_lemma_solution=all(
            np.abs(actual - expected).max() < _TOLERANCE
            for actual, expected in zip(belief, lemma_solution, strict=True)
        ),
    )


@cache
def compute_optima() -> list[Optimum]:
    """Solve the step with SLSQP under each divergence."""
    inputs = map(reference.convert_to_mpf, (*_PRIOR, RELATIVES))
    mean, covariance = reference.update_belief(PROBLEM, reference.UpdateOptions(), *inputs)
    lemma_solution = _Gaussian(mean.astype(float), covariance.astype(float))
    divergences = _INCREASING_FUNCTIONS_OF_KL | _OTHER_DIVERGENCES
    return [_minimize_divergence(name, divergence, lemma_solution) for name, divergence in divergences.items()]


def is_optimal_only_for_kl() -> bool:
    """Return whether the lemmas' solution is optimal under increasing functions of KL, and under no other divergence.

    A feasible belief with a smaller divergence disproves optimality even if SLSQP has not converged.
    """
    return all(
        optimum.is_lemma_solution
        if optimum.divergence in _INCREASING_FUNCTIONS_OF_KL
        else optimum.min_divergence < optimum.lemma_divergence * (1 - _TOLERANCE)
        for optimum in compute_optima()
    )


def build_report_rows() -> list[dict[str, object]]:
    """Return the optima for the JSON report."""
    keys = "divergence", "mean", "deviation", "least", "at_lemmas", "same"
    return [dict(zip(keys, optimum, strict=True)) for optimum in compute_optima()]
