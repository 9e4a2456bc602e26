"""A constant rebalanced portfolio that, unlike `crp`, may have short positions."""

from dataclasses import dataclass

import numpy as np

import klplug


def keep_weights(state, period):
    pass


@dataclass(frozen=True)
class FixedWeights(klplug.Strategy):
    name = "fixed-weights"
    weights: tuple[float, ...]

    def recipe(self, assets):
        return klplug.Recipe(keep_weights, initialize=lambda state, _: np.copyto(state.weights, self.weights))
