"""Indices into `state.functions` and `state.parameters`, and the solver's calling convention."""

from numba import types

from klplug.kernels import INDICES, INPUT_VECTOR, Convention, FloatArray, IntArray, call_curve, kernel, view_array

# Indices into `state.functions`. H is the constraint h, and F is the link f.
H_VALUE, H_SLOPE, H_CURVATURE, F_VALUE, F_SLOPE, F_CURVATURE, SOLVER, BREGMAN_STEP = range(8)
UNBLOCKED_UPDATE, DIRECTED_UPDATE = range(8, 10)
# Indices into `state.parameters`.
DIRECTION, EPSILON, PHI, SHRINKAGE, TRANSFORM, PROJECTION = range(6)
# The number of parameters of h and of f. Their values follow, from index `CURVE_PARAMETERS`.
H_PARAMETER_COUNT, F_PARAMETER_COUNT, CURVE_PARAMETERS = range(6, 9)

type SolverResult = tuple[float, float, int]
"""The mean step τ, the precision gain q and the outcome code."""

_FLOAT = types.float64
# solver(functions, parameters, m, v, spread), where spread is C = xᵀΣ(x − x̄1).
SOLVE = Convention(types.Tuple((_FLOAT, _FLOAT, types.int64))(INDICES, INPUT_VECTOR, _FLOAT, _FLOAT, _FLOAT))
call_solver = SOLVE.make_caller()


@kernel(strict=True)
def evaluate_curve(functions: IntArray, parameters: FloatArray, index: int, argument: float) -> float:
    """Return h, f or one of their derivatives at `argument`; `index` is one of `H_VALUE` to `F_CURVATURE`."""
    offset, count = CURVE_PARAMETERS, int(parameters[H_PARAMETER_COUNT])
    if index >= F_VALUE:
        offset, count = offset + count, int(parameters[F_PARAMETER_COUNT])
    return float(call_curve(functions[index], (argument, view_array(parameters, offset, (count,)))))
