"""The base class of strategies that run other kernels under limits, so that a run without them compiles less."""

import copy
from typing import ClassVar, Self, override

from klplug import Strategy


class LimitAwareStrategy(Strategy):
    """A strategy whose `recipe` depends on whether the run has limits."""

    _has_limits: ClassVar[bool] = False

    @override
    def with_limits(self) -> Self:
        result = copy.copy(super().with_limits())
        object.__setattr__(result, "_has_limits", True)  # not a field, so it is no part of the strategy's identity
        return result

    def inherit_limits[S: Strategy](self, derived: S) -> S:
        """Return `derived`, which runs in place of this strategy, set up for limits if this strategy is."""
        return derived.with_limits() if self._has_limits else derived
