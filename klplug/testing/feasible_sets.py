"""Checks of feasible sets."""

from itertools import permutations

import numpy as np

from klplug.components.feasible_set import FeasibleSet
from klplug.kernels.conventions import VECTOR_MAP
from klplug.kernels.limits import LIMIT_TOLERANCE
from klplug.utils.typing import FloatArray

_ASSET_COUNT = 24


def generate_points() -> list[FloatArray]:
    """Return points near the simplex, far from it, and with ties."""
    generator = np.random.default_rng(0)
    offsets = [scale * generator.normal(size=_ASSET_COUNT) for scale in np.repeat([0.01, 0.1, 1.0, 1e4], 6)]
    return [1 / _ASSET_COUNT + offset for offset in (np.zeros(_ASSET_COUNT), *offsets, np.round(offsets[12]))]


def project_point(feasible_set: FeasibleSet, point: FloatArray) -> FloatArray:
    """Run the compiled projection."""
    out = np.zeros(len(point))
    VECTOR_MAP.get_callable(feasible_set.project)(point, np.array(feasible_set.get_parameter_values()), out)
    return out


def _format_point(point: FloatArray) -> str:
    return np.array2string(point, precision=4, threshold=4, edgeitems=2)


def _check_sum(feasible_set: FeasibleSet) -> None:
    for point in generate_points():
        if not abs((total := project_point(feasible_set, point).sum()) - 1) <= LIMIT_TOLERANCE:
            raise AssertionError(f"the projection of {_format_point(point)} sums to {total:.12g}")


def _check_idempotence(feasible_set: FeasibleSet) -> None:
    for point in generate_points():
        projection = project_point(feasible_set, point)
        if not np.allclose(project_point(feasible_set, projection), projection, rtol=0, atol=LIMIT_TOLERANCE):
            raise AssertionError(f"the projection of {_format_point(point)} moves when it is projected again")


def _check_distance(feasible_set: FeasibleSet) -> None:
    points = generate_points()
    # The projections of nearby points are the competitors that expose a small error.
    points += [project_point(feasible_set, point) * 0.9 + point * 0.1 for point in points]
    pairs = [(point, project_point(feasible_set, point)) for point in points]
    for (point, projection), (_, other) in permutations(pairs, 2):
        excess = (other - projection) @ (2 * point - projection - other)  # the difference of the squared distances
        if excess > LIMIT_TOLERANCE * (1 + abs(point).max()):
            raise AssertionError(
                f"{_format_point(other)} is in the set, and is nearer to {_format_point(point)} than its projection"
            )


FEASIBLE_SET_CHECKS = {
    "the projection sums to 1": _check_sum,
    "a point of the set stays": _check_idempotence,
    "no point of the set is nearer": _check_distance,
}
