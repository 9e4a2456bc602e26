"""The built-in plugins. They use the same hooks, entry point group and public API as any other plugin."""

from klplug_builtin.hooks import (
    klplug_constraints,
    klplug_cost_models,
    klplug_feasible_sets,
    klplug_forecasts,
    klplug_fusions,
    klplug_links,
    klplug_regularizers,
    klplug_strategies,
)

__all__ = [
    "klplug_constraints",
    "klplug_cost_models",
    "klplug_feasible_sets",
    "klplug_forecasts",
    "klplug_fusions",
    "klplug_links",
    "klplug_regularizers",
    "klplug_strategies",
]
