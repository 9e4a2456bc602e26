"""The strategy that holds the configurations selected by `walk_forward`."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from klplug.components.fusion import Fusion
from klplug.engine.recipe import Recipe
from klplug.errors import ParameterError
from klplug.kernels.conventions import ADVANCE
from klplug.market.market import Market
from klplug.selection.schedule_kernel import advance_schedule
from klplug.strategies.base import PreparedRun, Strategy
from klplug.sweeps.grid import Plan
from klplug.utils.formatting import deduplicate_labels
from klplug.utils.typing import FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False)
class Schedule(Strategy):
    """A fixed sequence of selections from `members`, all of which update in every period.

    The target is the fusion of the selected members' targets, or the uniform portfolio if none is selected.
    """

    name = "walk-forward"
    members: tuple[Strategy, ...]
    member_indices: IntArray
    """Shape (window, rank): indices into `members`, or -1 where no solvent configuration remains."""
    scores: FloatArray
    """Shape (window, rank): the score in the training window."""
    log_wealth: FloatArray
    """Shape (window, rank): the log growth in the training window."""
    selection_dates: pd.Index
    """The label of the last period of each training window."""
    plan: Plan
    """The candidates, with the whole market."""
    test_market: Market
    """The periods after the first selection."""
    train: int
    test: int
    expanding: bool
    by: str
    fusion: Fusion

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        """Skip the validation of the fields, which `walk_forward` has done."""

    @property
    def choices(self) -> pd.DataFrame:
        """One row for each selected configuration in each window; `walk_forward` describes the columns."""
        window_indices, ranks = np.nonzero(self.member_indices >= 0)
        columns = {
            "decided": self.selection_dates[window_indices],
            "period": self.train + self.test * window_indices,
            "rank": ranks + 1,
            "strategy": np.array(self._get_member_labels(), object)[self.member_indices[window_indices, ranks]],
            "score": self.scores[window_indices, ranks],
        }
        return pd.DataFrame(columns)

    def get_whole_market(self, market: Market) -> Market:
        """Return the market with the training periods. Raise `ParameterError` unless `market` is `test_market`."""
        if market.digest != self.test_market.digest:
            raise self._make_reuse_error()
        (whole_market,) = self.plan.markets.values()
        return whole_market

    def prepare_run(self, market: Market, limits: object = None) -> PreparedRun:
        """Run the members through the training periods too."""
        top = self.member_indices.shape[1]
        selections = np.hstack([self.member_indices, self.log_wealth]).ravel().tolist()
        follower = _ScheduleFollower(self, (self.train, self.test, top, *selections), self._get_member_labels())
        return PreparedRun(follower, self.get_whole_market(market), self.train)

    def recipe(self, assets: int) -> Recipe:
        """Raise `ParameterError`, because the selections cannot continue in a live learner or as a member."""
        raise self._make_reuse_error()

    def _make_reuse_error(self) -> ParameterError:
        return ParameterError(
            f"{self} holds fixed selections and cannot make new ones, so it runs only alone on its result's market; "
            "call walk_forward on the new data, whose next_weights are the current target"
        )

    def _get_member_labels(self) -> list[str]:
        return deduplicate_labels(map(str, self.members))

    def get_parameters(self) -> dict[str, Any]:
        """Return the options of `walk_forward`."""
        options = {"train": self.train, "test": self.test, "expanding": self.expanding, "by": self.by}
        return options | {"top": self.member_indices.shape[1], "fusion": self.fusion}

    def __str__(self) -> str:
        options = f"train={self.train},test={self.test},by={self.by}" + (",expanding" if self.expanding else "")
        if (top := self.member_indices.shape[1]) > 1:
            options += f",top={top},fusion={self.fusion}"
        return f"walk-forward over {self.plan.cell_count} ({options})"

    def __repr__(self) -> str:
        return f"<{self}>"


@dataclass(frozen=True, eq=False)
class _ScheduleFollower(Strategy):
    """The online strategy that a `Schedule` runs on the whole market."""

    name = "walk-forward"
    schedule: Schedule
    kernel_parameters: tuple[float, ...]
    member_labels: list[str]

    def __post_init__(self) -> None:
        """Skip the validation of the fields."""

    def with_limits(self) -> Self:
        return replace(self, schedule=self.schedule.with_limits())

    def recipe(self, assets: int) -> Recipe:
        fusion = self.schedule.fusion
        return Recipe(
            advance_schedule,
            [len(fusion.parameters), *fusion.get_parameter_values(), *self.kernel_parameters],
            scratch=self.schedule.member_indices.shape[1],
            inputs=[member.build_recipe(assets) for member in self.schedule.members],
            functions=[fusion.get_address()],
            convention=ADVANCE,
            trace=self.member_labels,
            owner=self.schedule,
        )
