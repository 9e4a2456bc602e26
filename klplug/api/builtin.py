"""The built-in classes, and the recipe of `compare_solvers`. No other host module imports `klplug_builtin`."""

from klplug_builtin.components.cost_models import BorrowCost, SquareRootImpact
from klplug_builtin.kl.step_comparison import RECORD_LENGTH, STEP_FIELDS, build_comparison_recipe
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

__all__ = [
    "BCRP",
    "CORN",
    "CRP",
    "CWMR",
    "EG",
    "OLMAR",
    "OLMAREMA",
    "ONS",
    "PAMR",
    "RECORD_LENGTH",
    "RMR",
    "STEP_FIELDS",
    "TCO",
    "Anticor",
    "BestAsset",
    "BorrowCost",
    "BuyAndHold",
    "Fused",
    "KLSimplex",
    "MarketPortfolio",
    "MirrorDescent",
    "SquareRootImpact",
    "TargetWeights",
    "UniversalPortfolio",
    "build_comparison_recipe",
]
