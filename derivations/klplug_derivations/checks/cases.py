"""The inputs of the accuracy checks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from klplug.strategies.base import Strategy
from klplug.utils.typing import FloatArray
from klplug_builtin.kl.blocked_covariance import MIN_ASSET_COUNT
from klplug_builtin.kl.strategies import CWMR, KLSimplex
from klplug_derivations.checks import probe_curves, reference
from klplug_derivations.checks.kernel_probes import Belief, make_strategy
from klplug_derivations.checks.reference import MpArray, StepProblem, UpdateOptions
from klplug_derivations.symbolic.curve_models import CurveModel, get_builtin_model
from klplug_derivations.symbolic.evaluation import use_high_precision

ORDINARY, NEAR_DEGENERATE = "ordinary", "near_degenerate"
_CONSTRAINT_DEGREES = {"normal": 1, "hinge": 1, "hinge2": 2}
_FLAT_MARGINS = {"normal": -0.5, "hinge": 0.0, "hinge2": 0.1}
_MARGIN_OFFSETS = 0.0031, -0.0037, 0.029, -0.023, 0.11, -0.093, 0.31, -0.29
_MAX_BRANCH_CASES = 8


class SolverCase(NamedTuple):
    """The inputs of one solver call."""

    label: str
    category: str
    problem: StepProblem
    moments: tuple[float, float, float]
    """m, v and C."""

    def get_point(self) -> dict[str, float]:
        """Return the inputs by name."""
        names = "m", "v", "C", "y", "epsilon", "phi"
        return dict(zip(names, map(float, (*self.moments, *self.problem[2:])), strict=True))


@dataclass(frozen=True, eq=False)
class EngineCase:
    """A strategy, the periods that the engine runs, and the reference's description of the same update."""

    label: str
    category: str
    strategy: Strategy
    problem: StepProblem
    options: UpdateOptions
    belief: Belief | None
    """The initial belief; None for the strategy's prior."""
    relatives: FloatArray
    stop_periods: Sequence[int]
    """The exclusive end of each engine call."""
    solve: reference.Solver = reference.solve_closed_form
    uses_inverse_forecast: bool = False
    directions: Sequence[int] = ()
    """The direction of each period, with 0 for no update. If it is empty, that of `problem` always applies."""

    @cached_property
    @use_high_precision
    def expected_belief(self) -> tuple[MpArray, MpArray]:
        """The mean before each period and after the last, and the final covariance, from the reference."""
        n, convert = self.relatives.shape[1], reference.convert_to_mpf
        mean, covariance = (
            map(convert, self.belief) if self.belief else (convert(np.ones(n)) / n, convert(np.eye(n)) / n**2)
        )
        directions = self.directions or [self.problem.direction] * len(self.relatives)
        means = [mean]
        for x, direction in zip(convert(self.relatives), directions, strict=True):
            if direction:
                problem, x = self.problem._replace(direction=direction), 1 / x if self.uses_inverse_forecast else x
                mean, covariance = reference.update_belief(problem, self.options, mean, covariance, x, self.solve)
            means.append(mean)
        return np.array(means), covariance


def make_problem(
    h: CurveModel, f: CurveModel, direction: int, margin: float, phi: float = 2.0, m: float = 1.0
) -> StepProblem:
    """Return the problem whose ε makes z equal to `margin` at the mean return `m`."""
    return StepProblem(h, f, direction, direction * float(f.evaluate(m)) - float(margin), phi)


@cache
def list_variant_cases(variant: tuple[str, str]) -> list[SolverCase]:
    """Return seeded random cases, then near-degenerate cases, for the built-in (constraint, link) pair `variant`."""
    rng, degree, cases = np.random.default_rng(3), _CONSTRAINT_DEGREES[variant[0]], []
    h, f = map(get_builtin_model, variant)
    for index in range(12):
        m, v, phi = rng.uniform(0.8, 1.2), 10 ** rng.uniform(-3, -0.5), rng.uniform(0.5, 3)
        # The signed ratio h/(φ√v): the gate is closed below 0, and the constraint is satisfied above 1.
        ratio = (-3.0, -0.4, 0.2, 0.5, 0.9, 1.5)[index // 2]
        margin = math.copysign((abs(ratio) * phi * math.sqrt(v)) ** (1 / degree), ratio)
        problem = make_problem(h, f, (-1) ** index, margin, phi, m)
        cases.append(SolverCase(f"random {index}", ORDINARY, problem, (m, v, v * 10 ** rng.uniform(-3, -0.3))))

    binding_margin = (2 * math.sqrt(0.04)) ** (1 / degree)
    near_degenerate_inputs = {
        "C/v = 1e-20": (0.1, 2.0, 0.04, 4e-22),
        "C/v = 1e-20, z = -0.5": (-0.5, 2.0, 0.04, 4e-22),
        "C/v = 1e-10, z = -0.5": (-0.5, 2.0, 0.04, 4e-12),
        "C = 1e-30, z = -1e-10": (-1e-10, 2.0, 0.04, 1e-30),
        "C = v": (0.1, 2.0, 0.04, 0.04),
        "z = 0": (0.0, 2.0, 0.04, 1e-5),
        "z = 1e-13": (1e-13, 2.0, 0.04, 1e-5),
        "z = 1e-10": (1e-10, 2.0, 0.04, 1e-5),
        "z = -1e-10": (-1e-10, 2.0, 0.04, 1e-5),
        "the constraint is almost satisfied": (binding_margin * (1 - 1e-4), 2.0, 0.04, 1e-5),
        "c = 0 in the quadratic, z < 0": (-binding_margin, 2.0, 0.04, 1e-5),
        "v = 1e-16": (1e-9, 2.0, 1e-16, 1e-19),
        "φ = 1e-6": (1e-8, 1e-6, 0.04, 1e-5),
        "φ = 1e6": (0.1, 1e6, 0.04, 1e-5),
    }
    for label, (margin, phi, v, spread) in near_degenerate_inputs.items():
        for direction in (-1, 1):
            cases.append(
                SolverCase(label, NEAR_DEGENERATE, make_problem(h, f, direction, margin, phi), (1.0, v, spread))
            )
    if variant[1] == "log":
        cases += [
            SolverCase("m ≤ 0", NEAR_DEGENERATE, make_problem(h, f, 1, 0.1), (m, 0.04, 1e-5)) for m in (-0.5, 0.0)
        ]
    return cases


@use_high_precision
def _is_well_conditioned(model: CurveModel, argument: float) -> bool:
    """Return whether the curve is defined at `argument`, with a slope that neither underflows nor cancels."""
    value, slope = model.evaluate(argument), model.evaluate(argument, 1)
    is_in_range = abs(value) < 1 / reference.MIN_SLOPE and not 0 < abs(slope) < reference.MIN_SLOPE
    return is_in_range and math.isclose(model.curve.evaluate(argument, 1), slope, rel_tol=1e-12)


def _list_arguments(model: CurveModel, scale: float) -> list[float]:
    """Return arguments around that of a flat market, and one on each branch."""
    candidates = [model.curve.flat_argument + scale * offset for offset in _MARGIN_OFFSETS]
    candidates += [points[0] for points in model.list_branch_points()[:_MAX_BRANCH_CASES]]
    usable = [argument for argument in candidates if _is_well_conditioned(model, argument)]
    return usable or [
        argument for argument in model.curve.get_sample_points()[::30] if _is_well_conditioned(model, argument)
    ]


def generate_curve_cases(h: CurveModel, f: CurveModel) -> Iterator[SolverCase]:
    """Yield seeded cases for any constraint and link, on each of their branches."""
    rng, margins, mean_returns = np.random.default_rng(7), _list_arguments(h, 1.0), _list_arguments(f, 0.5)
    for index, margin in enumerate(margins * 3 if mean_returns else ()):
        m, phi, v = mean_returns[index % len(mean_returns)], rng.uniform(0.5, 3), 10 ** rng.uniform(-3, -0.5)
        # If h is positive and not tiny, every third case is near the point where the constraint binds.
        if index % 3 == 2 and (value := float(h.evaluate(margin))) > 1e-4:
            v = (value / (phi * rng.choice([0.5, 0.9, 1.1]))) ** 2
        problem = make_problem(h, f, int(rng.choice([-1, 1])), margin, phi, m)
        yield SolverCase(f"random {index}", ORDINARY, problem, (m, v, min(v, 1) * 10 ** rng.uniform(-3, -0.3)))


@cache
def list_probe_cases(shape: str) -> list[SolverCase]:
    """Return seeded cases for a key of `CONSTRAINT_SHAPES`, with both directions and two links."""
    rng, h, cases = np.random.default_rng(13), probe_curves.get_constraint_model(shape), []
    for f, direction in product((get_builtin_model("linear"), probe_curves.get_link_model()), (-1, 1)):
        problem = make_problem(h, f, direction, 0.0)  # one ε, because each value needs a scan for the convex region
        for offset in (-0.6, -0.3, -0.2, -0.05, 0.02, 0.1, 0.14):
            m, v = 1 + direction * offset * rng.uniform(0.9, 1.1), 10 ** rng.uniform(-2.5, -0.5)
            moments = m, v, v * 10 ** (rng.uniform(-2, 0) - 3 * (offset == -0.3))  # a small C gives a large divergence
            cases.append(
                SolverCase(f"{h.name} with {f.name}", ORDINARY, problem._replace(phi=rng.uniform(0.5, 3)), moments)
            )
    return cases


def _generate_covariance(rng: np.random.Generator, n: int, condition_number: float, structure: str) -> FloatArray:
    eigenvalues = np.geomspace(1 / condition_number, 1, n)
    eigenvectors = np.eye(n) if structure == "diagonal" else np.linalg.qr(rng.normal(size=(n, n)))[0]
    covariance: FloatArray = (eigenvectors * eigenvalues) @ eigenvectors.T / (n * eigenvalues.sum())
    return (covariance + covariance.T) / 2


def _make_engine_case(
    rng: np.random.Generator,
    variant: tuple[str, str],
    label: str,
    options: UpdateOptions,
    n: int,
    stop_periods: Sequence[int] = (1,),
    **overrides: float,
) -> EngineCase:
    """Generate a case with `n` assets. Any override of the data distribution makes it near-degenerate."""
    covariance = _generate_covariance(rng, n, overrides.get("condition_number", 10), options.covariance)
    relatives = np.exp(overrides.get("volatility", 0.05) * rng.normal(size=(stop_periods[-1], n)))
    relatives[:, 0] *= overrides.get("outlier_factor", 1)
    relatives[2:3] = 1.01  # equal relatives make no update
    mean, margin = rng.dirichlet(np.full(n, 5.0)), {"normal": -0.02, "hinge": 0.1, "hinge2": 0.25}[variant[0]]
    h, f = map(get_builtin_model, variant)
    problem = make_problem(h, f, (-1) ** n, margin, m=float(mean @ relatives[0]))
    label, category = f"{options.covariance}, {label}", NEAR_DEGENERATE if overrides else ORDINARY
    strategy = make_strategy(problem, **options._asdict())
    return EngineCase(label, category, strategy, problem, options, (mean, covariance), relatives, stop_periods)


@cache
def list_engine_cases(variant: tuple[str, str]) -> list[EngineCase]:
    """Return seeded cases for the diagonal and full kernels of the (constraint, link) pair `variant`."""
    rng, cases = np.random.default_rng(5), []

    def add_case(*arguments: Any, **overrides: Any) -> None:
        cases.append(_make_engine_case(rng, variant, *arguments, **overrides))

    for structure in ("diagonal", "full"):
        lemmas_only, projected = UpdateOptions(structure), UpdateOptions(structure, "euclidean", "trace", 0.05)
        for n in (2, 5, 18):
            add_case(f"{n} assets", lemmas_only, n)
            add_case(f"{n} assets, projected and transformed", projected, n, [4])
        add_case("correlation transform", projected._replace(transform="correlation"), 7, [4])
        add_case("relatives within 1e-9", lemmas_only, 6, volatility=1e-9)
        add_case("relatives orders of magnitude apart", lemmas_only, 7, volatility=3)
        add_case("condition number 1e12", lemmas_only, 7, condition_number=1e12)
    add_case(
        "one outlier among nearly equal relatives",
        UpdateOptions("diagonal"),
        7,
        volatility=1e-6,
        outlier_factor=1.5,
        condition_number=1e12,
    )
    return cases


def _use_forecast(case: EngineCase) -> EngineCase:
    return replace(case, strategy=case.strategy.with_parameters(forecast="inverse"), uses_inverse_forecast=True)


def _use_directions(case: EngineCase, directions: Sequence[int]) -> EngineCase:
    strategy = case.strategy.with_parameters(direction=dict(enumerate(directions)))
    return replace(case, strategy=strategy, directions=directions)


@cache
def list_update_cases() -> dict[str, list[EngineCase]]:
    """Return the cases for the parts of an update that no lemma states, by statement."""
    rng, normal, squared = np.random.default_rng(11), ("normal", "linear"), ("hinge2", "log")
    diagonal, full = UpdateOptions("diagonal", "euclidean", "trace"), UpdateOptions("full", "euclidean", "trace", 0.05)

    def make_case(label: str, options: UpdateOptions, n: int, *stop_periods: int, **overrides: float) -> EngineCase:
        return _make_engine_case(rng, squared if n == 5 else normal, label, options, n, stop_periods, **overrides)

    def make_default_case(
        strategy: Strategy, problem: StepProblem, options: UpdateOptions, **fields: Any
    ) -> EngineCase:
        case = make_case(f"{strategy} from its prior", options, 6, 5)
        return replace(case, strategy=strategy, problem=problem, belief=None, **fields)

    default_cases = [
        make_default_case(
            KLSimplex(name, link, covariance=options.covariance, forecast=forecast),  # type: ignore[arg-type]
            make_problem(get_builtin_model(name), get_builtin_model(link), 1 if forecast else -1, _FLAT_MARGINS[name]),
            options,
            uses_inverse_forecast=bool(forecast),
        )
        for name, link in (normal, ("hinge", "linear"), squared)
        for options, forecast in ((diagonal, None), (full, None), (full, "inverse"))
    ]
    solvers = {"stdev": reference.solve_closed_form, "var": reference.solve_variance_constraint}
    # The first call runs one period and leaves an update pending, which the following block must flush.
    blocked = make_case("in blocks", full, MIN_ASSET_COUNT + 1, 1, 8)
    untransformed = make_case("in blocks, with no transform", UpdateOptions(), MIN_ASSET_COUNT, 1, 7, 13)
    # This shrinkage keeps 34 terms, so the last periods overwrite the oldest. The calls have short and long blocks.
    low_rank = make_case("in low-rank form", full._replace(shrinkage=0.9), 51, 1, 4, 36, 38)
    return {
        "the prior and the defaults are those of the model": default_cases,
        "the Bregman step is the projection in the metric Σ⁻¹": [
            make_case(f"Bregman projection, {n} assets", options._replace(projection="bregman"), n, 5, **overrides)
            for options in (diagonal, full)
            for n, overrides in (
                (4, {}),
                (5, {}),
                (5, {"volatility": 0.5}),
                (4, {"volatility": 1e-6}),
                (3, {"volatility": 1e-6}),
            )
        ],
        "a block of periods equals one update for each period": [blocked, untransformed],
        "the low-rank form equals the full matrix": [_use_forecast(replace(low_rank, belief=None))],
        "the forecast replaces x": [
            *(_use_forecast(make_case("with a forecast", options, 5, 4)) for options in (diagonal, full)),
            _use_forecast(make_case("in blocks, with a forecast", full, MIN_ASSET_COUNT, 6)),
        ],
        "a dated direction sets y in each period": [
            _use_directions(case, (1, 1, 1, -1, 0, -1, -1, 1))
            for case in (
                make_case("dated", diagonal, 3, 8),
                _use_forecast(make_case("dated, with a forecast", full, 3, 3, 8)),
            )
        ],
        "CWMR equals its closed form": [
            make_default_case(
                CWMR(epsilon, 1.5, variant),  # type: ignore[arg-type]
                reference.make_builtin_problem(*normal, -1, -epsilon, 1.5),
                diagonal,
                solve=solve,
            )
            for variant, solve in solvers.items()
            for epsilon in (0.5, 1.0, 1.2)
        ],
    }
