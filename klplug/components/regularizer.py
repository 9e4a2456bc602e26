"""The regularizer component, with its Fenchel dual and Bregman divergence."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from klplug.compiler.jit import Function
from klplug.components.base import Component
from klplug.errors import DataError
from klplug.kernels.conventions import VECTOR_MAP, VECTOR_VALUE
from klplug.kernels.protocols import VectorMapKernel, VectorValueKernel
from klplug.utils.typing import FloatArray
from klplug.utils.validation import validate_finite_array


class RegularizerKernels(NamedTuple):
    """The five kernels of a regularizer R.

    Attributes
    ----------
    value
        `value(w, parameters)` returns R(w).
    gradient
        `gradient(w, parameters, theta)` writes ∇R(w) to `theta`.
    dual
        `dual(theta, parameters)` returns the Fenchel dual R*(θ).
    dual_gradient
        `dual_gradient(theta, parameters, w)` writes ∇R*(θ), the inverse of the gradient, to `w`.
    mirror
        `mirror(theta, parameters, w)` writes the portfolio that maximizes ⟨w, θ⟩ − R(w) to `w`.
    """

    value: VectorValueKernel
    gradient: VectorMapKernel
    dual: VectorValueKernel
    dual_gradient: VectorMapKernel
    mirror: VectorMapKernel


@dataclass(frozen=True, repr=False)
class Regularizer(Component):
    """A strictly convex function R of the weights.

    Parameters
    ----------
    name
        The name in the registry and in spec strings.
    kernels
        The kernels for R, its dual, their gradients and the mirror map.
    parameters
        The value of each parameter. The kernels receive the values as an array, in this order.
    types
        The annotated type of each parameter that has bounds, such as `klplug.parameters.PositiveFloat`.
    steep
        Whether the gradient is infinite at a zero weight, so that every weight stays positive.

    Raises
    ------
    PluginError
        If `name` is invalid or a kernel is not a Python function.
    """

    kind = "regularizer"
    kernels: RegularizerKernels
    _: KW_ONLY
    steep: bool = False

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        return self.kernels._asdict()

    def value(self, weights: ArrayLike) -> float:
        """Evaluate the regularizer.

        Parameters
        ----------
        weights
            The vector w, which need not sum to 1.

        Returns
        -------
        float
            R(w).

        Raises
        ------
        DataError
            If `weights` is not a finite vector in the domain of R.
        """
        return self._call_value_kernel(self.kernels.value, "weights", weights)

    def gradient(self, weights: ArrayLike) -> FloatArray:
        """Evaluate the gradient of the regularizer.

        Parameters
        ----------
        weights
            The vector w, which need not sum to 1.

        Returns
        -------
        FloatArray
            ∇R(w).

        Raises
        ------
        DataError
            If `weights` is not a finite vector in the domain of R.
        """
        return self._call_map_kernel(self.kernels.gradient, "weights", weights)

    def dual(self, theta: ArrayLike) -> float:
        """Evaluate the Fenchel dual.

        Parameters
        ----------
        theta
            The dual vector θ.

        Returns
        -------
        float
            R*(θ).

        Raises
        ------
        DataError
            If `theta` is not a finite vector in the domain of the dual.
        """
        return self._call_value_kernel(self.kernels.dual, "theta", theta)

    def dual_gradient(self, theta: ArrayLike) -> FloatArray:
        """Evaluate the gradient of the Fenchel dual, which is the inverse of `gradient`.

        Parameters
        ----------
        theta
            The dual vector θ.

        Returns
        -------
        FloatArray
            ∇R*(θ).

        Raises
        ------
        DataError
            If `theta` is not a finite vector in the domain of the dual.
        """
        return self._call_map_kernel(self.kernels.dual_gradient, "theta", theta)

    def mirror(self, theta: ArrayLike) -> FloatArray:
        """Map a dual vector to the simplex.

        Parameters
        ----------
        theta
            The dual vector θ.

        Returns
        -------
        FloatArray
            The portfolio w that maximizes ⟨w, θ⟩ − R(w).

        Raises
        ------
        DataError
            If `theta` is not a finite vector, or the result contains NaN.
        """
        return self._call_map_kernel(self.kernels.mirror, "theta", theta)

    def divergence(self, point: ArrayLike, origin: ArrayLike) -> float:
        """Compute the Bregman divergence.

        Parameters
        ----------
        point
            The vector at which R is evaluated.
        origin
            The vector at which R is linearized.

        Returns
        -------
        float
            R(point) − R(origin) − ⟨∇R(origin), point − origin⟩.

        Raises
        ------
        DataError
            If the lengths differ, or either argument is not a finite vector in the domain of R.
        """
        point, origin = validate_finite_array("point", point, 1), validate_finite_array("origin", origin, 1)
        if len(point) != len(origin):
            raise DataError(f"point and origin have different lengths: {len(point)} and {len(origin)}")
        # A weight that is zero in both vectors contributes 0, although its gradient can be infinite.
        is_different = point != origin
        value_change = self.value(point) - self.value(origin)
        return value_change - float(self.gradient(origin)[is_different] @ (point - origin)[is_different])

    def project(self, point: ArrayLike) -> FloatArray:
        """Compute the Bregman projection onto the simplex.

        Parameters
        ----------
        point
            The vector to project.

        Returns
        -------
        FloatArray
            The portfolio w that minimizes `divergence(w, point)`.

        Raises
        ------
        DataError
            If `point` is not a finite vector in the domain of R.
        """
        gradient = self._call_map_kernel(self.kernels.gradient, "point", point)
        return self.mirror(np.maximum(gradient, -1e300))  # a steep gradient is -inf at 0, which `mirror` rejects

    def _call_value_kernel(self, function: Function, argument_name: str, argument: ArrayLike) -> float:
        vector = validate_finite_array(argument_name, argument, 1)
        result: float = VECTOR_VALUE.get_callable(function)(vector, self._build_parameter_array())
        self._check_domain(vector, result)
        return result

    def _call_map_kernel(self, function: Function, argument_name: str, argument: ArrayLike) -> FloatArray:
        vector = validate_finite_array(argument_name, argument, 1)
        result = np.zeros(len(vector))
        VECTOR_MAP.get_callable(function)(vector, self._build_parameter_array(), result)
        self._check_domain(vector, result)
        return result

    def _build_parameter_array(self) -> FloatArray:
        return np.array(list(self.parameters.values()), float)

    def _check_domain(self, vector: FloatArray, result: float | FloatArray) -> None:
        if np.isnan(result).any():
            raise DataError(f"{np.array2string(vector, threshold=8)} is outside the domain of the regularizer {self}")
