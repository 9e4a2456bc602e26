"""The fusion component, which combines several portfolios into one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from klplug.compiler.conventions import Convention
from klplug.compiler.jit import Function
from klplug.components.base import Component
from klplug.errors import DataError, NumericalError, PluginError
from klplug.kernels.conventions import FUSE, PARAMETERIZED_FUSE
from klplug.kernels.protocols import FusionKernel, ParameterizedFusionKernel
from klplug.utils.typing import FloatArray
from klplug.utils.validation import validate_finite_array

_WEIGHT_SUM_TOLERANCE = 0.01


@dataclass(frozen=True, repr=False)
class Fusion(Component):
    """A rule that combines several portfolios into one.

    Parameters
    ----------
    name
        The name in the registry and in spec strings.
    combine
        The kernel `combine(portfolios, log_wealth, fused)`. It receives a row of weights and a log wealth for each
        active member, and writes the result to `fused`, which is zero on entry. To read parameters, it is
        `combine(portfolios, log_wealth, parameters, fused)`.
    parameters
        The value of each parameter. The kernel receives the values as an array, in this order.
    types
        The annotated type of each parameter that has bounds, such as `klplug.parameters.UnitInterval`.

    Raises
    ------
    PluginError
        If `name` is invalid or `combine` is not a Python function.
    """

    kind = "fusion"
    combine: FusionKernel | ParameterizedFusionKernel

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parameters and not self.takes_parameters(self.combine, 3):
            raise PluginError(
                f"fusion {self.name!r} has parameters, so its kernel must be "
                "combine(portfolios, log_wealth, parameters, fused)"
            )

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        return {"combine": self.combine}

    def get_address(self) -> int:
        """Compile `combine`, and return its address for `klplug.kernels.call_fuse`."""
        return self._get_convention().get_address(self.combine)

    def apply(self, portfolios: FloatArray, log_wealth: FloatArray) -> FloatArray:
        """Return the compiled kernel's output for C-contiguous float arrays, without validation."""
        fused = np.zeros(portfolios.shape[1])
        self._get_convention().get_callable(self.combine)(
            portfolios, log_wealth, np.array(self.get_parameter_values()), fused
        )
        return fused

    def _get_convention(self) -> Convention:
        return PARAMETERIZED_FUSE if self.takes_parameters(self.combine, 3) else FUSE


def fuse(portfolios: Any, fusion: Fusion | str = "fed", wealth: ArrayLike | None = None) -> FloatArray:
    """Combine several portfolios into one.

    Parameters
    ----------
    portfolios
        One row of weights for each portfolio. If all are pandas Series, they are aligned by asset, in the order of
        the first.
    fusion
        A `Fusion`, or its registered name.
    wealth
        The current wealth of each portfolio. By default all are equal.

    Returns
    -------
    FloatArray
        The fused weights, one for each asset.

    Raises
    ------
    DataError
        If a row is not finite or does not sum to 1 within 0.01, if the rows have different assets, or if `wealth`
        is not one positive number for each row.
    ParameterError
        If `fusion` is not registered.
    NumericalError
        If the result is not finite.
    """
    component = Fusion.named(fusion)
    weights = validate_finite_array("portfolios", _align_portfolios(portfolios), 2)
    if (invalid_rows := np.flatnonzero(abs(weights.sum(axis=1) - 1) > _WEIGHT_SUM_TOLERANCE)).size:
        raise DataError(f"portfolios[{invalid_rows[0]}] must sum to 1, got {weights[invalid_rows[0]].sum():g}")
    member_wealth = np.ones(len(weights)) if wealth is None else validate_finite_array("wealth", wealth, 1)
    if len(member_wealth) != len(weights) or member_wealth.min() <= 0:
        raise DataError(
            f"wealth must be {len(weights)} positive numbers, one for each portfolio, "
            f"got {np.array2string(member_wealth, threshold=8)}"
        )
    fused = component.apply(weights, np.log(member_wealth))
    if not np.isfinite(fused).all():
        raise NumericalError(f"fusion {component} produced a weight that is not finite")
    return fused


def _align_portfolios(portfolios: Any) -> Any:
    """Reorder a collection of Series to the index of the first; other input keeps its order."""
    if isinstance(portfolios, Iterable) and not hasattr(portfolios, "shape"):
        portfolios = list(portfolios)
        if portfolios and all(isinstance(portfolio, pd.Series) for portfolio in portfolios):
            assets = portfolios[0].index
            for row, portfolio in enumerate(portfolios):
                if set(portfolio.index) != set(assets):
                    raise DataError(f"portfolios[0] and portfolios[{row}] have different assets")
            return [portfolio[assets] for portfolio in portfolios]
    return portfolios
