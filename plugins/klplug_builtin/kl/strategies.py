"""The KL simplex strategy, and CWMR, which is a special case of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self, override

import numpy as np
from annotated_types import Interval

from klplug import Constraint, DatedTable, Forecast, Link, ParameterError, Recipe, Strategy
from klplug.kernels import ADVANCE, UPDATE, Function, State
from klplug.parameters import PositiveFloat, UnitInterval
from klplug_builtin.components.curves import CONSTRAINTS, LINKS
from klplug_builtin.kl import (
    belief,
    blocked_covariance,
    bregman_projection,
    convexity,
    diagonal_covariance,
    exact_solver,
    full_covariance,
    lemma_solvers,
    limited_projection,
    low_rank_covariance,
    update_steps,
)
from klplug_builtin.kl.direction import combine_directions, convert_direction
from klplug_builtin.kl.layout import DIRECTION, EPSILON, PHI, SHRINKAGE, SOLVE
from klplug_builtin.limit_aware import LimitAwareStrategy

_TRANSFORMS = {"trace": update_steps.TRACE, "correlation": update_steps.CORRELATION, "none": update_steps.NO_TRANSFORM}
_PROJECTIONS = {
    "euclidean": update_steps.EUCLIDEAN,
    "bregman": update_steps.BREGMAN,
    "none": update_steps.NO_PROJECTION,
}
_SOLVERS = {"lemma": lemma_solvers.solve_closed_form, "exact": exact_solver.solve_exact_step}
_Confidence = Annotated[float, Interval(gt=0.5, lt=1)]
_DOMAIN_HINT = "check that epsilon keeps the margin z where the constraint and its derivatives are defined"
_IDLE_WARNING = "so it is only the uniform portfolio; check epsilon against the constraint's margin"


@dataclass(frozen=True)
class KLSimplex(LimitAwareStrategy):
    """The Kullback-Leibler simplex (Kangpenkae 2012).

    The learner keeps a Gaussian belief N(μ, Σ) over portfolios of N assets, and holds its mean μ. After each period's
    price relatives x, it moves to the nearest Gaussian in KL divergence that satisfies h(y·f(μ·x) − ε) ≥ φ·√(xᵀΣx)
    and whose mean sums to 1.

    Parameters
    ----------
    constraint
        The function h: "normal", "hinge", "hinge2", another registered name, a formula in z or a `Constraint`.
    link
        The function f: "linear", "log", another registered name, a formula in m or a `Link`.
    direction
        The sign y: -1 for mean reversion, or 1 for momentum. The default is -1, or 1 if `forecast` is given. A dated
        series, or its file, sets the sign of the update at each close; 0 or a missing value means no update.
    epsilon
        The threshold ε. The default is y·f(1) minus the constraint's `default_margin`.
    phi
        The confidence parameter φ, which corresponds to the probability Φ(φ).
    covariance
        Whether Σ is a full or a diagonal matrix.
    transform
        The normalization of Σ after each update. "trace" scales it to a trace of 1/N, "correlation" replaces it by its
        correlation matrix divided by N², and "none" leaves it unchanged.
    shrinkage
        The weight δ in Σ ← (1 − δ)·Σ + δ·I/N², applied after the transform. The default is 0.05 for a full covariance
        and 0 for a diagonal one.
    projection
        The projection of the mean onto the simplex. "euclidean" uses the Euclidean metric, "bregman" uses the metric
        Σ⁻¹, and "none" allows any long-short weights that sum to 1.
    solver
        "lemma" evaluates the paper's closed forms. "exact" finds the global minimum of the divergence.
    forecast
        A forecast of the next price relatives, or its name. If given, it replaces x.
    confidence
        The probability Φ(φ), between 0.5 and 1, in place of `phi`.
    prior_mean
        The initial μ, in column order or by asset name; an omitted asset has 0. The default is 1/N.
    prior_covariance
        The initial Σ: one variance, a variance for each asset, or a matrix. The default, which an omitted asset and a
        later listing also get, is I/N².

    Raises
    ------
    ParameterError
        If a value is out of range, or a name is not registered.
    """

    name = "kl"
    constraint: Constraint | str = "normal"
    link: Link | str = "linear"
    direction: Any = field(default=None, metadata={"convert": convert_direction})
    epsilon: float | None = None
    phi: PositiveFloat = 2.0
    covariance: Literal["full", "diagonal"] = "full"
    transform: Literal["trace", "correlation", "none"] = "trace"
    shrinkage: UnitInterval | None = None
    projection: Literal["euclidean", "bregman", "none"] = "euclidean"
    solver: Literal["lemma", "exact"] = "lemma"
    forecast: Forecast | str | None = None
    confidence: _Confidence | None = None
    prior_mean: Any = field(default=None, metadata={"convert": belief.convert_prior_mean})
    prior_covariance: Any = field(default=None, metadata={"convert": belief.convert_prior_covariance})

    def __post_init__(self) -> None:
        # A strategy specification parses "none" as None.
        for key in ("transform", "projection"):
            if getattr(self, key) is None:
                object.__setattr__(self, key, "none")
        super().__post_init__()
        if self.confidence is not None and self.phi != KLSimplex.phi:
            raise ParameterError(
                f"kl takes phi or confidence, not both; got phi={self.phi:g} and confidence={self.confidence:g}"
            )
        if self.prior_mean is not None and self.projection != "none" and self.prior_mean.values.min() < 0:
            raise ParameterError("prior_mean has a negative weight, which requires projection=none")

    def recipe(self, assets: int) -> Recipe:
        """Build the kernels and the state layout that the engine runs.

        Parameters
        ----------
        assets
            The maximum number of assets in the market.

        Returns
        -------
        Recipe
            The update kernel, its parameters and the shape of its state.
        """
        recipe = self._build_recipe_in_form(assets, allows_low_rank=True)
        if self.covariance == "full" and not recipe.matrix:
            recipe.build_dense = partial(self._build_recipe_in_form, assets, allows_low_rank=False)
        return recipe

    @override
    def resolve_defaults(self) -> Self:
        values = self._build_kernel_parameters(Constraint.named(self.constraint), Link.named(self.link))
        resolved = replace(self, phi=values[PHI], confidence=None, shrinkage=values[SHRINKAGE])
        if isinstance(self.direction, DatedTable):  # the default epsilon follows the direction
            return resolved
        return replace(resolved, direction=values[DIRECTION], epsilon=values[EPSILON])

    @override
    def with_direction_input(self) -> Self:
        if isinstance(self.direction, DatedTable):
            return self
        direction = DatedTable(np.full((1, 1), self._get_constant_direction()), label="direction")
        return self.inherit_limits(replace(self, direction=direction))

    def _get_constant_direction(self) -> int:
        return self.direction if isinstance(self.direction, int) else -1 if self.forecast is None else 1

    def _build_recipe_in_form(self, asset_count: int, *, allows_low_rank: bool) -> Recipe:
        if isinstance(self.direction, DatedTable):
            members = (self.inherit_limits(replace(self, direction=sign)) for sign in (-1, 1))
            negative, positive = (
                member._build_recipe_in_form(asset_count, allows_low_rank=allows_low_rank) for member in members
            )
            return combine_directions(negative, positive, self.direction)
        recipe = self._build_recipe_with_solver(_SOLVERS[self.solver], asset_count)
        if self.solver == "exact":
            convexity.append_convex_region(recipe, Constraint.named(self.constraint), Link.named(self.link))
        if allows_low_rank and self.prior_covariance is None and low_rank_covariance.is_preferred(recipe, asset_count):
            return low_rank_covariance.convert_recipe(recipe, asset_count)
        return recipe

    def _build_recipe_with_solver(self, solver: Function, asset_count: int) -> Recipe:
        constraint, link = Constraint.named(self.constraint), Link.named(self.link)
        is_full = self.covariance == "full"
        is_limited_bregman = self._has_limits and self.projection == "bregman"
        steps = limited_projection if is_limited_bregman else bregman_projection
        projected_step = steps.project_full_step if is_full else steps.project_diagonal_step
        admit = limited_projection.admit_assets if is_limited_bregman else update_steps.admit_assets
        functions = [
            *constraint.get_addresses(),
            *link.get_addresses(),
            SOLVE.get_address(solver),
            update_steps.PROJECTED_STEP.get_address(projected_step) if self.projection == "bregman" else 0,
        ]
        recipe = Recipe(
            full_covariance.update_full_belief if is_full else diagonal_covariance.update_diagonal_belief,
            self._build_kernel_parameters(constraint, link),
            vectors=full_covariance.VECTOR_ROW_COUNT if is_full else 1,
            matrix=is_full,
            triangular=True,
            scratch=full_covariance.SCRATCH_ROW_COUNT if is_full else 1,
            admit=admit,
            inputs=[] if self.forecast is None else [Forecast.named(self.forecast).recipe()],
            functions=functions,
            idle_warning=_IDLE_WARNING if asset_count > 1 else "",
            nonfinite_hint=_DOMAIN_HINT,
            get_covariance=belief.get_covariance,
        )
        if self.prior_mean is not None or self.prior_covariance is not None:
            recipe.initialize = partial(self._write_prior, admit)
        supports_blocks = self.transform != "correlation" and self.projection != "bregman"
        if is_full and supports_blocks and asset_count >= blocked_covariance.MIN_ASSET_COUNT:
            functions.append(UPDATE.get_address(full_covariance.update_full_belief))
            recipe.update, recipe.convention = blocked_covariance.update_belief_in_blocks, ADVANCE
            recipe.block = blocked_covariance.get_block_length(asset_count)
            recipe.scratch = blocked_covariance.count_scratch_rows(recipe.block)
        return recipe

    def _write_prior(self, admit: Function, state: State, assets: Sequence[str | int]) -> None:
        state.weights[:] = 1 / len(state.weights)  # undoes the projection under the default prior
        belief.write_prior(self.prior_mean, self.prior_covariance, state, assets)
        if state.limits:
            limited_projection.project_prior_mean(admit, state)

    def _build_kernel_parameters(self, constraint: Constraint, link: Link) -> list[float]:
        """Return `state.parameters` in the order of `layout`, with the defaults resolved."""
        direction = self._get_constant_direction()
        phi = self.phi if self.confidence is None else NormalDist().inv_cdf(self.confidence)
        epsilon, shrinkage = self.epsilon, self.shrinkage
        if epsilon is None:
            flat_value = link.value(1.0) if link in LINKS else float(link.evaluate(1.0))  # type: ignore[call-arg]
            epsilon = direction * flat_value - constraint.default_margin + 0.0  # not -0.0
        if shrinkage is None:
            shrinkage = 0.05 if self.covariance == "full" else 0.0
        return [
            direction,
            epsilon,
            phi,
            shrinkage,
            _TRANSFORMS[self.transform],
            _PROJECTIONS[self.projection],
            len(constraint.parameters),
            len(link.parameters),
            *constraint.get_parameter_values(),
            *link.get_parameter_values(),
        ]


@cache
def get_paper_variants() -> tuple[Strategy, ...]:
    """Return the paper's six strategies, one for each pair of built-in constraint and link."""
    return tuple(KLSimplex(constraint.name, link.name) for constraint in CONSTRAINTS for link in LINKS)


@dataclass(frozen=True)
class CWMR(Strategy):
    """Confidence-weighted mean reversion (Li, Hoi, Zhao and Gopalkrishnan 2011).

    With `variant="stdev"`, it equals `KLSimplex(covariance="diagonal", epsilon=-epsilon, phi=phi)`.

    Parameters
    ----------
    epsilon
        The mean reversion threshold: an update makes the last period's portfolio return at most `epsilon`, with the
        confidence that `phi` sets.
    phi
        The confidence parameter φ, which corresponds to the probability Φ(φ).
    variant
        Whether the constraint bounds the standard deviation ("stdev") or the variance ("var") of the return.

    Raises
    ------
    ParameterError
        If a value is out of range.
    """

    name = "cwmr"
    epsilon: float = 0.5
    phi: PositiveFloat = 2.0
    variant: Literal["stdev", "var"] = "stdev"

    def recipe(self, assets: int) -> Recipe:
        """Build the kernels and the state layout that the engine runs.

        Parameters
        ----------
        assets
            The maximum number of assets in the market.

        Returns
        -------
        Recipe
            The update kernel, its parameters and the shape of its state.
        """
        solver = lemma_solvers.solve_closed_form if self.variant == "stdev" else lemma_solvers.solve_variance_constraint
        recipe = _get_diagonal_strategy()._build_recipe_with_solver(solver, assets)
        recipe.parameters = [-1, -self.epsilon, self.phi, *recipe.parameters[SHRINKAGE:]]
        return recipe


@cache
def _get_diagonal_strategy() -> KLSimplex:
    return KLSimplex(epsilon=0.0, covariance="diagonal")
