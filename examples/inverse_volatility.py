"""A complete strategy in one file: hold each asset in inverse proportion to its recent volatility.

klplug backtest nyse-o --plugin examples/inverse_volatility.py -s inverse-volatility:half_life=60
"""

import math
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Gt

import klplug

PRIOR_VARIANCE = 0.02**2


def initialize_variances(state: klplug.State, is_new: klplug.kernels.BoolArray) -> None:
    state.vectors[0][is_new] = PRIOR_VARIANCE


def update_weights(state: klplug.State, period: klplug.Period) -> None:
    decay, variances = state.parameters[0], state.vectors[0]
    for i, relative in enumerate(period.relatives):
        variances[i] = decay * variances[i] + (1 - decay) * (relative - 1) ** 2
        state.weights[i] = 1 / math.sqrt(variances[i] + 1e-12)
    state.weights[:] /= state.weights.sum()


@dataclass(frozen=True)
class InverseVolatility(klplug.Strategy):
    name = "inverse-volatility"
    half_life: Annotated[float, Gt(0)] = 20.0

    def recipe(self, assets: int) -> klplug.Recipe:
        decay = 0.5 ** (1 / self.half_life)
        return klplug.Recipe(update_weights, parameters=[decay], vectors=1, admit=initialize_variances)


@klplug.hookimpl
def klplug_strategies() -> list[type[klplug.Strategy]]:
    return [InverseVolatility]
