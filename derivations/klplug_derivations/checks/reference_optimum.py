"""The global minimum of one step's divergence: located on a float64 grid, and refined in 50-digit arithmetic.

At a displacement d ≥ 0 of y·m, let H = h(y·f(m + y·d) − ε) and s = min(√v, H/φ). The divergence is
d²/(2C) + ½(s²/v − ln(s²/v) − 1), and it is infinite where H ≤ 0.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import mpmath
import numpy as np

from klplug.components.fingerprint import get_package_name
from klplug.kernels.interface import IDLE, NOT_FINITE, UNMET, UPDATED
from klplug.utils.typing import BoolArray, FloatArray
from klplug_derivations.checks import reference
from klplug_derivations.checks.reference import StepProblem, StepSolution
from klplug_derivations.symbolic.evaluation import DIGIT_COUNT, MpFloat, use_high_precision

_COARSE_GRID = np.geomspace(1e-40, 1e12, 800)
_FINE_GRID = np.linspace(0, 1, 4000)
_STATIONARITY_TOLERANCE = 1e-12
_NOISE_FACTORS = 1 + np.linspace(0, 1e-6, 5)
_MIN_NOISE = 1e-15
_STRICT_PACKAGES = "klplug_builtin", "klplug_derivations"  # their curves get no allowance for noise


class Optimum(NamedTuple):
    """The global minimum, and the relative errors that float64 rounding of the new mean return and of h explains."""

    solution: StepSolution
    divergence: MpFloat = math.inf
    step_resolution: float = 0.0
    gain_resolution: float = 0.0
    gain_sensitivity: float = 0.0
    """The relative change of q for a relative change of τ, if noise in H can make a solver take q from H."""
    is_interior: bool = True
    """False if the divergence decreases up to the boundary of a domain."""


def _find_sign_change(function: Callable[[MpFloat], MpFloat], low: MpFloat, high: MpFloat) -> tuple[MpFloat, MpFloat]:
    """Narrow a bracket with `function(low)` ≤ 0 < `function(high)` by the Illinois method. NaN counts as positive."""
    low_value, high_value, previous_side, widths = function(low), function(high), 0, [math.inf] * 3
    while (width := high - low) > 10.0**-DIGIT_COUNT * max(high, _COARSE_GRID[0]):
        is_slow = width > widths[-3] / 2 or not -math.inf < low_value < 0 < high_value < math.inf
        point = (low + high) / 2 if is_slow else low + width * low_value / (low_value - high_value)
        widths.append(width)
        if (value := function(point)) <= 0:
            low, low_value, high_value, previous_side = point, value, high_value / (1 + (previous_side < 0)), -1
        else:
            high, high_value, low_value, previous_side = point, value, low_value / (1 + (previous_side > 0)), 1
    return low, high


class _Objective:
    def __init__(self, problem: StepProblem, m: float, v: float, spread: float) -> None:
        self.problem, self.m, self.v, self.spread = problem, m, v, spread
        self.required_value = problem.phi * mpmath.sqrt(v)

    def get_mean_return(self, distance: MpFloat) -> MpFloat:
        return self.m + self.problem.direction * mpmath.mpf(distance)

    def evaluate_constraint(self, distance: MpFloat) -> tuple[MpFloat, MpFloat]:
        """Return H and dH/dd."""
        h, f, mean_return = *self.problem[:2], self.get_mean_return(distance)
        margin = reference.compute_margin(self.problem, mean_return)
        return h.evaluate(margin), h.evaluate(margin, 1) * f.evaluate(mean_return, 1)

    def compute_divergence(self, distance: MpFloat) -> MpFloat:
        if not (value := self.evaluate_constraint(distance)[0]) > 0:
            return mpmath.inf
        ratio = min(value / self.required_value, 1) ** 2
        return mpmath.mpf(distance) ** 2 / (2 * self.spread) + (ratio - mpmath.log(ratio) - 1) / 2

    def compute_residual(self, distance: MpFloat) -> MpFloat:
        """Return H − φ√u for the α that stationarity implies. It has the sign of the divergence's slope."""
        value, slope = self.evaluate_constraint(distance)
        if not (slope > 0 and distance > 0):
            return mpmath.inf if (value > 0 and not slope > 0) or mpmath.isnan(value) else value - self.required_value
        return value - self.problem.phi * reference.compute_deviation(
            distance / (self.spread * slope), self.v, self.problem.phi
        )

    def sample_grid(self, distances: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the divergence and whether it decreases, from the compiled curves, up to the end of their domains."""
        h, f, y, epsilon, _ = self.problem
        mean_returns = self.m + y * distances
        margins = y * f.curve.evaluate(mean_returns) - epsilon
        with np.errstate(all="ignore"):
            values, slopes = h.curve.evaluate(margins), h.curve.evaluate(margins, 1) * f.curve.evaluate(mean_returns, 1)
            # A margin that has decreased is beyond a pole of the link.
            is_defined = np.logical_and.accumulate(~np.isnan(values) & (margins >= margins[0] - 1e-9))
            ratios = np.minimum(values / float(self.required_value), 1)
            divergences = distances**2 / (2 * self.spread) + (ratios**2 - 1) / 2 - np.log(ratios)
            is_descending = (values <= 0) | (distances * values < self.spread * slopes * (1 - ratios**2))
        return np.where(is_defined & (values > 0), divergences, np.inf), is_defined & is_descending

    def iterate_candidates(self) -> Iterator[tuple[MpFloat, MpFloat]]:
        """Yield narrow brackets of d = 0, of each local minimum on the grid and of each jump of h or f."""
        yield mpmath.mpf(0), mpmath.mpf(0)
        distances = np.append(0.0, _COARSE_GRID)
        # The divergence is at least d²/(2C), which bounds the distance of the minimum.
        limit = min(1.01 * math.sqrt(2 * self.spread * self.sample_grid(distances)[0].min()), _COARSE_GRID[-1])
        distances = np.union1d(distances[distances < limit], limit * _FINE_GRID)
        is_descending = self.sample_grid(distances)[1]
        for index in np.flatnonzero(is_descending[:-1] & ~is_descending[1:]).tolist():
            # One more cell on each side covers a sign that float64 gets wrong.
            low, high = distances[max(index - 1, 0)], distances[min(index + 2, len(distances) - 1)]
            yield _find_sign_change(self.compute_residual, mpmath.mpf(low), mpmath.mpf(high))
        offsets: tuple[Callable[[MpFloat], MpFloat], ...] = (
            lambda distance: reference.compute_margin(self.problem, self.get_mean_return(distance)),
            lambda distance: self.problem.direction * self.get_mean_return(distance),
        )
        for model, compute_position, sign in zip(self.problem[:2], offsets, (1, self.problem.direction), strict=True):
            for point, left_limits, right_limits in model.breakpoints:
                position = sign * mpmath.mpf(point.p) / point.q
                has_jump = not math.isclose(left_limits[0], right_limits[0], abs_tol=1e-30)
                if has_jump and compute_position(0) <= position and not compute_position(limit) <= position:
                    yield _find_sign_change(
                        lambda distance, compute=compute_position, position=position: compute(distance) - position,  # type: ignore[misc]
                        mpmath.mpf(0),
                        mpmath.mpf(limit),
                    )

    def estimate_noise(self, distance: MpFloat) -> float:
        """Return the relative error of H in float64 near `distance`, for a plugin's curves."""
        h, f, y, epsilon, _ = self.problem
        if all(get_package_name(model.curve.value) in _STRICT_PACKAGES for model in (h, f)):
            return 0.0
        mean_returns = self.m + y * float(distance) * _NOISE_FACTORS
        actual = h.curve.evaluate(y * f.curve.evaluate(mean_returns) - epsilon)
        expected = [h.evaluate(reference.compute_margin(self.problem, m)) for m in mean_returns.tolist()]
        # Without an expression there is no reference, so assume an absolute error of one ulp of 1.
        min_error = math.ulp(1) if h.expression is None or f.expression is None else 0.0
        errors = (max(abs(a - b), min_error) / b for a, b in zip(actual.tolist(), expected, strict=True) if b > 0)
        return noise if (noise := float(max(errors, default=0))) > _MIN_NOISE else 0.0

    def build_optimum(self, distance: MpFloat) -> Optimum:
        problem, (value, slope) = self.problem, self.evaluate_constraint(distance)
        rounding_error = 4 * math.ulp(abs(self.m) + abs(problem.epsilon) + float(distance))
        # Noise in H is noise in the divergence, whose second derivative at a smooth minimum is about 1/C or more.
        noise = self.estimate_noise(distance)
        uncertainty = 4 * math.sqrt(noise * self.spread)
        scale = max(abs(reference.compute_margin(problem, self.m)), distance) or 1
        step_resolution, offset = rounding_error / scale + uncertainty / (distance or 1), rounding_error + uncertainty

        gain = max((problem.phi / value) ** 2 - 1 / mpmath.mpf(self.v), 0)
        amplification = gain and 2 * (1 + 1 / (gain * self.v))  # of a relative error in H
        gain_resolution = amplification * rounding_error * slope / value
        if distance and abs(self.compute_residual(distance)) <= _STATIONARITY_TOLERANCE * self.required_value:
            # q also follows from α = d/(C·H′), without the cancellation in H.
            multiplier = distance / (self.spread * slope)
            gain = multiplier * problem.phi / reference.compute_deviation(multiplier, self.v, problem.phi)
            slopes = (self.evaluate_constraint(distance + sign * offset)[1] for sign in (-1, 1))
            gain_resolution = 2 * max(abs(other / slope - 1) for other in (slope, *slopes) if not mpmath.isnan(other))
        solution = reference.complete_solution(
            problem, self.v, UPDATED, problem.direction * distance / self.spread, gain
        )
        resolutions = (
            step_resolution,
            gain_resolution + amplification * noise,
            noise and amplification * distance * slope / value,
        )
        return Optimum(solution, self.compute_divergence(distance), *map(float, resolutions))  # type: ignore[arg-type]


@use_high_precision
def find_optimum(problem: StepProblem, m: float, v: float, spread: float) -> Optimum:
    """Return the global minimum of the divergence for the moments m, v and C."""
    objective = _Objective(problem, m, v, spread)
    if mpmath.isnan(value := objective.evaluate_constraint(0)[0]) or mpmath.isinf(reference.compute_margin(problem, m)):
        return Optimum(StepSolution(UNMET if m <= 0 else NOT_FINITE))
    if value >= objective.required_value:
        return Optimum(StepSolution(IDLE), 0)
    brackets = {
        objective.compute_divergence(end): (end, high)
        for low, high in objective.iterate_candidates()
        for end in (low, high)
    }
    if (divergence := min(brackets)) == mpmath.inf:
        return Optimum(StepSolution(UNMET))
    distance, high = brackets[divergence]
    is_interior = not mpmath.isnan(objective.evaluate_constraint(high)[0])
    return objective.build_optimum(distance)._replace(is_interior=is_interior)


@use_high_precision
def improve_optimum(optimum: Optimum, problem: StepProblem, moments: tuple[float, float, float], tau: float) -> Optimum:
    """Return the solution at the step `tau` if that is clearly better than `optimum`, which a grid can miss."""
    objective, distance = _Objective(problem, *moments), mpmath.mpf(tau) * problem.direction * moments[2]
    is_better = objective.compute_divergence(distance) < optimum.divergence * (1 - 1e-6)
    return objective.build_optimum(distance) if is_better else optimum
