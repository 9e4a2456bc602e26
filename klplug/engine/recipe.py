"""The description of a learner that a strategy passes to the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from klplug.compiler.conventions import Convention
from klplug.kernels.conventions import UPDATE
from klplug.kernels.interface import State
from klplug.kernels.protocols import AdmitKernel, AdvanceKernel, PredictKernel, UpdateKernel
from klplug.utils.typing import AssetName, FloatArray


class TableSource(Protocol):
    """The part of `klplug.DatedTable` that the engine uses."""

    @property
    def columns(self) -> Sequence[str] | None:
        """The names of the columns, or None for a single series."""


@dataclass(slots=True)
class Recipe:
    """A learner's kernels and the layout of its `State`.

    The weights start at 1/n for n active assets, and all other state starts at zero.

    Parameters
    ----------
    update
        The kernel `update(state, period)`, which changes `state.weights` in place and may return an outcome such as
        `IDLE`. Another `convention` gives it another signature.
    parameters
        The values of `state.parameters`.
    numbers
        The length of `state.numbers`.
    vectors
        The number of rows of `state.vectors`.
    matrix
        Whether to allocate `state.matrix`, of shape (n, n).
    triangular
        Whether only the lower triangle of `state.matrix` must be preserved when the active assets change.
    scratch
        The number of rows of `state.scratch`.
    admit
        The kernel `admit(state, is_new)`, which runs at the start and whenever the active assets change.
    inputs
        Recipes that run before this one. The first one's output is `period.forecast`; all are in `block.inputs`.
    functions
        The values of `state.functions`: addresses of other kernels, from `Convention.get_address`.
    convention
        The calling convention of `update`. With `ADVANCE`, it is `update(state, block)` and processes several periods.
    block
        The maximum number of periods in a block; 0 lets the engine choose.
    trace
        The names of the flags that `update` writes to `block.trace`.
    is_portfolio
        Whether the outputs must sum to 1. It is `False` for a forecast.
    owner
        The object that error messages name; by default, the strategy that returned the recipe.
    idle_warning
        If not empty, a run with no update gives a warning that ends with this text.
    nonfinite_hint
        If not empty, the error for a value that is not finite ends with this text.
    table
        A `DatedTable`, whose rows an `ADVANCE` kernel reads from `block.table`.
    initialize
        A Python function `initialize(state, assets)` that runs once, after the first `admit` and before any period.
        `assets` holds the names of the market's columns.
    get_covariance
        A Python function `get_covariance(state)` that returns the matrix for `Learner.covariance`.
    has_target
        A Python function `has_target(state)`. While it returns false, `Learner.weights` is 0.
    uses_costs
        Whether `state.functions` has one more element, after `functions`: the handle for `step_account_with_costs`, or
        0 if the run has neither cost models nor a dated fee.
    build_dense
        For a recipe that avoids `state.matrix` in a large market, a function that returns the equivalent recipe with
        the matrix and the same `inputs`. A live learner whose state already has the matrix continues with that one.
    """

    update: UpdateKernel | AdvanceKernel | PredictKernel
    parameters: Sequence[float] = ()
    numbers: int = 0
    vectors: int = 0
    matrix: bool = False
    triangular: bool = False
    scratch: int = 0
    admit: AdmitKernel | None = None
    inputs: Sequence[Recipe] = ()
    functions: Sequence[int] = ()
    convention: Convention = UPDATE
    block: int = 0
    trace: Sequence[str] = ()
    is_portfolio: bool = True
    owner: object = None
    idle_warning: str = ""
    nonfinite_hint: str = ""
    table: TableSource | None = None
    initialize: Callable[[State, Sequence[AssetName]], object] | None = None
    get_covariance: Callable[[State], FloatArray] | None = None
    has_target: Callable[[State], bool] | None = None
    uses_costs: bool = False
    build_dense: Callable[[], Recipe] | None = None

    def list_addresses(self, costs_address: int) -> list[int]:
        """Return the values of `state.functions`."""
        return [*self.functions, costs_address] if self.uses_costs else list(self.functions)
