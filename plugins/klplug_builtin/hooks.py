"""The hook implementations that register the built-in components and strategies."""

from klplug import Constraint, CostModel, FeasibleSet, Forecast, Fusion, Link, Regularizer, Strategy, hookimpl
from klplug_builtin.components.cost_models import COST_MODELS
from klplug_builtin.components.curves import CONSTRAINTS, LINKS
from klplug_builtin.components.dated_forecasts import DATED_FORECASTS
from klplug_builtin.components.feasible_sets import FEASIBLE_SETS
from klplug_builtin.components.forecasts import FORECASTS
from klplug_builtin.components.fusions import FUSIONS
from klplug_builtin.components.regularizers import REGULARIZERS
from klplug_builtin.kl.strategies import CWMR, KLSimplex
from klplug_builtin.strategies.anticor import Anticor
from klplug_builtin.strategies.baselines import CRP, BuyAndHold, MarketPortfolio
from klplug_builtin.strategies.corn import CORN
from klplug_builtin.strategies.fused import Fused
from klplug_builtin.strategies.hindsight import BCRP, BestAsset
from klplug_builtin.strategies.mirror_descent import EG, MirrorDescent
from klplug_builtin.strategies.ons import ONS
from klplug_builtin.strategies.passive_aggressive import OLMAR, OLMAREMA, PAMR, RMR
from klplug_builtin.strategies.target_weights import TargetWeights
from klplug_builtin.strategies.tco import TCO
from klplug_builtin.strategies.universal import UniversalPortfolio


@hookimpl
def klplug_constraints() -> tuple[Constraint, ...]:
    """Return the built-in constraints."""
    return CONSTRAINTS


@hookimpl
def klplug_links() -> tuple[Link, ...]:
    """Return the built-in links."""
    return LINKS


@hookimpl
def klplug_fusions() -> tuple[Fusion, ...]:
    """Return the built-in fusions."""
    return FUSIONS


@hookimpl
def klplug_regularizers() -> tuple[Regularizer, ...]:
    """Return the built-in regularizers."""
    return REGULARIZERS


@hookimpl
def klplug_forecasts() -> tuple[Forecast, ...]:
    """Return the built-in forecasts."""
    return FORECASTS + DATED_FORECASTS


@hookimpl
def klplug_feasible_sets() -> tuple[FeasibleSet, ...]:
    """Return the built-in feasible sets."""
    return FEASIBLE_SETS


@hookimpl
def klplug_cost_models() -> tuple[CostModel, ...]:
    """Return the built-in cost models."""
    return COST_MODELS


@hookimpl
def klplug_strategies() -> list[type[Strategy]]:
    """Return the built-in strategy classes, in the order in which they are listed to users."""
    return [
        KLSimplex,
        Fused,
        MirrorDescent,
        BuyAndHold,
        MarketPortfolio,
        CRP,
        TargetWeights,
        BestAsset,
        BCRP,
        EG,
        ONS,
        UniversalPortfolio,
        PAMR,
        CWMR,
        OLMAR,
        OLMAREMA,
        RMR,
        TCO,
        Anticor,
        CORN,
    ]
