"""Factories of small plugins for the tests."""

from dataclasses import dataclass

import klplug


def make_strategy(update_kernel):
    @dataclass(frozen=True)
    class CustomStrategy(klplug.Strategy):
        name = "custom"

        def recipe(self, assets):
            return klplug.Recipe(update_kernel)

    return CustomStrategy()


TILT_PLUGIN_SOURCE = """
from dataclasses import dataclass
import klplug

SETTINGS = {"scale": 1.0, "tags": {"a", "b", "c"}}

def transform_relative(x):
    return x ** 1.0

def update_weights(state, period):
    if state.parameters[0] > 1e9:
        raise ValueError("power is too large")
    for i in range(len(state.weights)):
        state.weights[i] *= transform_relative(period.relatives[i]) ** state.parameters[0]
    state.weights[:] = state.weights / state.weights.sum()

@dataclass(frozen=True)
class Tilt(klplug.Strategy):
    name = "tilt"
    power: float = 1.0
    floor: float = 0.0

    def recipe(self, assets):
        if self.power == 13:
            raise RuntimeError("recipe failed")
        return klplug.Recipe(update_weights, [self.power * SETTINGS["scale"] + self.floor])

@klplug.hookimpl
def klplug_strategies():
    return [Tilt]
"""
