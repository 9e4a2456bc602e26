"""The record of a replay."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False)
class Revision:
    """What changed in the periods that a learner had processed, and how far its target moved in the replay.

    Attributes
    ----------
    changes
        A description of each change to the market, to a dated table or to a trading term.
    as_of
        The last close that had been processed, at which the targets are compared.
    target_change
        The replayed target less the previous one, by asset.
    """

    changes: tuple[str, ...]
    as_of: str
    target_change: "pd.Series[float]"

    @property
    def target_distance(self) -> float:
        """The fraction of wealth that moved between assets: half the sum of the absolute `target_change`."""
        return float(self.target_change.abs().sum() / 2)

    def __str__(self) -> str:
        movement = "did not move"
        if self.target_distance > 1e-9:
            asset, change = max(self.target_change.items(), key=lambda item: abs(item[1]))
            movement = (
                f"moved by {100 * self.target_distance:.3g}% of the wealth, most in {asset} ({100 * change:+.3g}%)"
            )
        return f"the history was replayed: {'; '.join(self.changes)}. The target after {self.as_of} {movement}"
