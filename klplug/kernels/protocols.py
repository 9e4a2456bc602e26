"""The signatures of the callbacks that plugins provide. Arguments are passed by position."""

from typing import Protocol

from klplug.kernels.costs import CostContext
from klplug.kernels.interface import Block, Period, State
from klplug.utils.typing import BoolArray, FloatArray


class UpdateKernel(Protocol):
    """A strategy's step after one period."""

    def __call__(self, state: State, period: Period, /) -> int | None:
        """Update `state.weights` in place.

        Parameters
        ----------
        state
            The learner's state.
        period
            The period that has just ended.

        Returns
        -------
        int or None
            An outcome such as `IDLE`. `None` means `UPDATED`.
        """


class AdvanceKernel(Protocol):
    """A strategy's steps over a block of periods, for a recipe with `convention=ADVANCE`."""

    def __call__(self, state: State, block: Block, /) -> None:
        """Process the periods of `block`, and fill `block.outputs` and `block.outcomes`.

        Parameters
        ----------
        state
            The learner's state.
        block
            The inputs and the output buffers.
        """


class AdmitKernel(Protocol):
    """A strategy's initialization of assets that enter its state."""

    def __call__(self, state: State, is_new: BoolArray, /) -> None:
        """Initialize the state of new assets.

        Parameters
        ----------
        state
            The learner's state, already resized.
        is_new
            For each active asset, whether it has just entered the state.
        """


class PredictKernel(Protocol):
    """A forecast of the next price relatives."""

    def __call__(self, relatives: FloatArray, memory: FloatArray, parameters: FloatArray, out: FloatArray, /) -> None:
        """Update `memory`, and write a forecast to `out`.

        Parameters
        ----------
        relatives
            The price relatives of the period that has just ended, read-only.
        memory
            Per-asset state, with a column for each asset. It starts at zero.
        parameters
            The component's parameter values, read-only.
        out
            The output. Every element must be written.
        """


class FusionKernel(Protocol):
    """A combination of several portfolios into one."""

    def __call__(self, portfolios: FloatArray, log_wealth: FloatArray, out: FloatArray, /) -> None:
        """Write the fusion of `portfolios` to `out`.

        Parameters
        ----------
        portfolios
            One member's portfolio in each row, read-only.
        log_wealth
            Each member's log wealth, read-only.
        out
            The output, which is zero on entry.
        """


class ParameterizedFusionKernel(Protocol):
    """A `FusionKernel` with parameters."""

    def __call__(
        self, portfolios: FloatArray, log_wealth: FloatArray, parameters: FloatArray, out: FloatArray, /
    ) -> None:
        """Write the fusion of `portfolios` to `out`, given the component's parameter values."""


class ScalarKernel(Protocol):
    """A constraint, a link, or one of their derivatives."""

    def __call__(self, argument: float, /) -> float:
        """Evaluate the function.

        Parameters
        ----------
        argument
            The margin z for a constraint, or the expected growth m for a link.

        Returns
        -------
        float
            The value at `argument`.
        """


class CurveKernel(Protocol):
    """A `ScalarKernel` with parameters."""

    def __call__(self, argument: float, parameters: FloatArray, /) -> float:
        """Return the value at `argument`, given the component's parameter values."""


class VectorValueKernel(Protocol):
    """A regularizer or its Fenchel dual."""

    def __call__(self, vector: FloatArray, parameters: FloatArray, /) -> float:
        """Evaluate the function.

        Parameters
        ----------
        vector
            The argument, read-only.
        parameters
            The component's parameter values, read-only.

        Returns
        -------
        float
            The value at `vector`.
        """


class VectorMapKernel(Protocol):
    """A regularizer's gradient, dual gradient or mirror map."""

    def __call__(self, vector: FloatArray, parameters: FloatArray, out: FloatArray, /) -> None:
        """Write the image of `vector` to `out`.

        Parameters
        ----------
        vector
            The argument, read-only.
        parameters
            The component's parameter values, read-only.
        out
            The output, with the length of `vector`.
        """


class CostKernel(Protocol):
    """The trading cost or the holding cost of a `CostModel`."""

    def __call__(self, fractions: FloatArray, context: CostContext, /) -> float:
        """Return the cost, as a fraction of `context.wealth`.

        Parameters
        ----------
        fractions
            Each asset's trade (negative for a sale, and 0 for cash) or weight, as a fraction of wealth, read-only.
        context
            The wealth, the length of the period, and the model's inputs and parameters.
        """
