"""The feasible set component: a plugin's own set of portfolios, given by its projection."""

from dataclasses import dataclass

from klplug.compiler.jit import Function
from klplug.compiler.numba_internals.records import PinnedRecord
from klplug.components.base import Component
from klplug.kernels.conventions import VECTOR_MAP
from klplug.kernels.limits import Limits
from klplug.kernels.protocols import VectorMapKernel
from klplug.projection.plugin_set import create_plugin_limits


@dataclass(frozen=True, repr=False)
class FeasibleSet(Component):
    """A set of portfolios that need not be a polytope, or convex. Pass it as `limits`.

    Parameters
    ----------
    name
        The name in the registry and in spec strings.
    project
        The kernel `project(point, parameters, out)`, which writes the portfolio of the set that is nearest to `point`
        in Euclidean distance. `point` has an element for each asset that can be traded, and `out` is zero on entry.
    parameters
        The value of each parameter. The kernel receives the values as an array, in this order.
    types
        The annotated type of each parameter that has bounds, such as `klplug.parameters.PositiveInt`.

    Raises
    ------
    PluginError
        If `name` is invalid or `project` is not a Python function.
    """

    kind = "feasible set"
    project: VectorMapKernel

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        return {"project": self.project}

    def create_limits(self, asset_count: int) -> PinnedRecord[Limits]:
        """Compile `project`, and return a copy of the set for one learner or account."""
        return create_plugin_limits(VECTOR_MAP.get_address(self.project), self.get_parameter_values(), asset_count)
