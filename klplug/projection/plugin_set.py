"""The kernels that present a plugin's projection as `Limits`."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from klplug.compiler.intrinsics import view_array
from klplug.compiler.jit import kernel
from klplug.compiler.numba_internals.records import PinnedRecord, make_record_loader
from klplug.kernels import limits
from klplug.kernels.conventions import call_vector_map
from klplug.kernels.limits import ABSENT, FROZEN, LIMIT_TOLERANCE, TRADABLE, Limits
from klplug.kernels.signatures import INPUT_VECTOR, MASK, VECTOR, derive_tuple_type
from klplug.kernels.vectors import copy_vector, fill_vector, sum_vector
from klplug.utils.typing import BoolArray, FloatArray, IntArray


class _PluginSet(NamedTuple):
    project: int
    parameters: Annotated[FloatArray, INPUT_VECTOR]
    point: Annotated[FloatArray, VECTOR]
    projection: Annotated[FloatArray, VECTOR]
    target: Annotated[FloatArray, VECTOR]
    is_candidate: Annotated[BoolArray, MASK]
    """Whether a trade may give each asset a weight."""


_PLUGIN_SET = derive_tuple_type(_PluginSet)
_load_set = make_record_loader(_PLUGIN_SET)


def create_plugin_limits(address: int, parameters: Sequence[float], asset_count: int) -> PinnedRecord[Limits]:
    """Return the limits whose projection is the `VECTOR_MAP` kernel at `address`."""
    point, projection, target = np.zeros((3, asset_count))
    data = PinnedRecord(
        _PluginSet(address, np.array(parameters, float), point, projection, target, np.zeros(asset_count, bool)),
        _PLUGIN_SET,
    )
    record = Limits(
        data=data.address,
        polytope=0,
        select_assets=limits.SELECT_ASSETS.get_address(_select_assets),
        project=limits.PROJECT.get_address(_project_point),
        project_trade=limits.PROJECT_TRADE.get_address(_project_trade),
        contains=limits.CONTAINS.get_address(_contains_weights),
    )
    return PinnedRecord(record, limits.LIMITS, data)


@kernel(inline=False)
def _run_projection(plugin_set: _PluginSet, count: int) -> bool:
    """Project the first `count` elements of `plugin_set.point`, and return whether the result sums to 1."""
    projection = view_array(plugin_set.projection, 0, (count,))
    fill_vector(projection, 0.0)
    call_vector_map(plugin_set.project, (view_array(plugin_set.point, 0, (count,)), plugin_set.parameters, projection))
    return abs(sum_vector(projection) - 1) <= LIMIT_TOLERANCE


@kernel
def _select_assets(data: int, columns: IntArray) -> bool:
    plugin_set = _load_set(data)
    fill_vector(plugin_set.point, 1 / len(columns))
    return _run_projection(plugin_set, len(columns))


@kernel
def _project_point(data: int, point: FloatArray) -> bool:
    plugin_set = _load_set(data)
    copy_vector(point, plugin_set.point)
    is_valid = _run_projection(plugin_set, len(point))
    copy_vector(view_array(plugin_set.projection, 0, (len(point),)), point)
    return is_valid


@kernel(inline=False)
def _contains_weights(data: int, weights: FloatArray, statuses: IntArray) -> bool:
    plugin_set, count = _load_set(data), 0
    scale = 1 / sum_vector(weights)  # an unpaid holding cost raises the sum above 1
    for i in range(len(weights)):
        plugin_set.point[count] = weights[i] * scale
        count += statuses[i] != ABSENT
    if not (count and _run_projection(plugin_set, count)):
        return False
    outside_count = 0
    for i in range(count):
        outside_count += abs(plugin_set.projection[i] - plugin_set.point[i]) > LIMIT_TOLERANCE
    return outside_count == 0


@kernel(inline=False)
def _project_candidates(plugin_set: _PluginSet, weights: FloatArray, statuses: IntArray, budget: float) -> bool:
    """Divide `budget` among the candidates by projecting their target, and set the other tradable weights to 0."""
    count = 0
    for i in range(len(weights)):
        plugin_set.point[count] = plugin_set.target[i] / budget
        count += plugin_set.is_candidate[i]
    if not (count and _run_projection(plugin_set, count)):
        return False
    count = 0
    for i in range(len(weights)):
        if plugin_set.is_candidate[i]:
            weights[i], count = plugin_set.projection[count] * budget, count + 1
        elif statuses[i] == TRADABLE:
            weights[i] = 0.0
    return True


@kernel
def _drop_smallest_candidate(is_candidate: BoolArray, weights: FloatArray) -> None:
    """Remove the candidates whose weight is 0, and the last of those with the smallest other absolute weight."""
    smallest_index = -1
    for i in range(len(weights)):
        is_candidate[i] &= weights[i] != 0
        if is_candidate[i] and (smallest_index < 0 or abs(weights[i]) <= abs(weights[smallest_index])):
            smallest_index = i
    if smallest_index >= 0:
        is_candidate[smallest_index] = False


@kernel
def _project_trade(
    data: int, weights: FloatArray, holdings: FloatArray, statuses: IntArray, max_turnover: float
) -> bool:
    """Project the tradable weights as a portfolio of their own, since the kernel cannot fix a weight.

    If the result is outside the set, drop up to one position for each frozen asset. That is exact for `top-k`.
    """
    plugin_set, budget, frozen_count = _load_set(data), 0.0, 0
    for i in range(len(weights)):
        plugin_set.target[i], plugin_set.is_candidate[i] = weights[i], statuses[i] == TRADABLE
        budget += weights[i] * (statuses[i] == TRADABLE)
        frozen_count += statuses[i] == FROZEN
    if not budget > 0:
        return frozen_count == 0 or _contains_weights(data, weights, statuses)
    if not _project_candidates(plugin_set, weights, statuses, budget):
        return False
    if frozen_count == 0 or _contains_weights(data, weights, statuses):
        return True
    for _ in range(frozen_count):
        _drop_smallest_candidate(plugin_set.is_candidate, weights)
        if not _project_candidates(plugin_set, weights, statuses, budget):
            break
        if _contains_weights(data, weights, statuses):
            return True
    for i in range(len(weights)):
        plugin_set.is_candidate[i] = statuses[i] == TRADABLE
    _project_candidates(plugin_set, weights, statuses, budget)
    return False
