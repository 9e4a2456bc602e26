"""The data and the summary of a comparison between the lemma solver and the exact solver."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from klplug.simulation.result import Simulation

_WEIGHT_TOLERANCE = 1e-6
_SLACK_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class SolverRuns[R: Simulation]:
    """Two backtests that differ in their solver, and both solvers' steps from each belief of the first."""

    lemma: R
    """The backtest with `solver="lemma"`."""
    exact: R
    """The backtest with `solver="exact"`."""
    table: pd.DataFrame
    """Both solvers' steps from the belief of `lemma`, in a row for each period before any ruin."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warnings about both backtests, followed by those about the market's data."""
        return self.lemma.strategy_warnings + self.exact.warnings

    def summary(self) -> dict[str, Any]:
        """Summarize the distance between the steps, and between the two backtests.

        Returns
        -------
        dict[str, Any]
            `periods`, the number of rows in `table`; `different_steps`, those whose `weight_distance` is above 1e-6;
            `different_outcomes`, those whose outcomes differ; `violated_constraints`, those in which the exact solver
            updates the belief and `lemma_slack` is below -1e-9 or undefined; `mean_weight_distance`,
            `median_weight_distance` and `max_weight_distance`; `lemma_final_wealth` and `exact_final_wealth`; and
            `log_wealth_difference`, the lemma run's final log wealth minus the exact run's.
        """
        table, distances = self.table, self.table["weight_distance"]
        is_violated = (table["exact_outcome"] == "updated") & ~(table["lemma_slack"] >= -_SLACK_TOLERANCE)
        return {
            "periods": len(table),
            "different_steps": int((distances > _WEIGHT_TOLERANCE).sum()),
            "different_outcomes": int((table["lemma_outcome"] != table["exact_outcome"]).sum()),
            "violated_constraints": int(is_violated.sum()),
            "mean_weight_distance": float(distances.mean()),
            "median_weight_distance": float(distances.median()),
            "max_weight_distance": float(distances.max()),
            "lemma_final_wealth": self.lemma.final_wealth,
            "exact_final_wealth": self.exact.final_wealth,
            "log_wealth_difference": self.lemma.final_log_wealth - self.exact.final_log_wealth,
        }

    def __repr__(self) -> str:
        return (
            f"<SolverComparison of {self.lemma.label} on {self.lemma.market.name}: "
            f"final wealth {self.lemma.final_wealth:.6g} (lemma), {self.exact.final_wealth:.6g} (exact)>"
        )
