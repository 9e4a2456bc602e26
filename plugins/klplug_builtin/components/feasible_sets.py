"""The built-in feasible sets."""

import numpy as np

from klplug import FeasibleSet
from klplug.kernels import FloatArray, compute_projected_weight, find_max, find_simplex_threshold, kernel
from klplug.parameters import PositiveInt


@kernel(allocates=True)
def _project_onto_top_k(point: FloatArray, parameters: FloatArray, out: FloatArray) -> None:
    """Project the k largest coordinates onto the simplex, which is exact (Kyrillidis, Becker, Cevher and Koch 2013)."""
    k = int(min(parameters[0], len(point)))
    # The largest values so far in descending order, and their indices. Of equal values, the first is kept.
    values, indices = np.full(k, -np.inf), np.zeros(k, np.int64)
    for i in range(len(point)):
        rank = k
        while rank and not point[i] <= values[rank - 1]:
            rank -= 1
            if rank + 1 < k:
                values[rank + 1], indices[rank + 1] = values[rank], indices[rank]
        if rank < k:
            values[rank], indices[rank] = point[i], i
    max_value = find_max(values)
    threshold = find_simplex_threshold(values, max_value)
    for rank in range(k):
        out[indices[rank]] = compute_projected_weight(values[rank], max_value, threshold)


FEASIBLE_SETS = (FeasibleSet("top-k", _project_onto_top_k, parameters={"k": 10}, types={"k": PositiveInt}),)
