"""Values by asset after a revision has renamed or removed assets.

The state keeps the user's own names, so that a limit applies again if a removed column returns.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from klplug.components.cost_model import CostModel
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.live.history import History
from klplug.live.tables import map_parameters
from klplug.market.asset_values import AssetValues
from klplug.market.dated_table import DatedTable
from klplug.trading.online_strategy import OnlineStrategy


def rename_assets(value: Any, history: History | None) -> Any:
    """Return `value`, a strategy, a trading term or a mapping of terms, with the asset names of `history`."""
    if history is None or not history.former_names:
        return value
    match value:
        case Mapping():
            return {name: rename_assets(item, history) for name, item in value.items()}
        case tuple():
            return tuple(rename_assets(item, history) for item in value)
        case CostModel():
            return value.with_parameters(**rename_assets(value.inputs, history))
        case OnlineStrategy():
            return map_parameters(value, lambda parameter: _rename_labels(parameter, history))
        case DatedTable():
            return _rename_labels(value, history)
        case PortfolioLimits():
            return _rename_limits(value, history)
        case AssetValues(names=tuple(names)):
            return _rename_values(dict(zip(names, value.values.tolist(), strict=True)), history)
    return value


def _rename_labels(parameter: Any, history: History) -> Any:
    """Rename the assets of a table or of values by asset. A removed asset keeps its label."""
    labels = (parameter.columns if isinstance(parameter, DatedTable) else parameter.names) or ()
    current_names = set(map(str, history.market.assets))
    renamed = {
        old: str(new) for old, new in history.former_names.items() if new is not None and old not in current_names
    }
    if (names := tuple(renamed.get(label, label) for label in labels)) == labels:
        return parameter
    if not isinstance(parameter, DatedTable):
        return replace(parameter, names=names)
    # A table can have the earlier rows under the old name and the later ones under the new name, which prevails.
    order = np.argsort([label in renamed for label in labels], kind="stable")
    frame = pd.DataFrame(parameter.values.T, pd.Index(names)).iloc[order].groupby(level=0, sort=False).first()
    return replace(parameter, values=frame.to_numpy().T, columns=tuple(frame.index))


def _rename_limits(limits: PortfolioLimits, history: History) -> PortfolioLimits:
    bounds = rename_assets({"min_weight": limits.min_weight, "max_weight": limits.max_weight}, history)
    # A linear limit whose assets are all removed bounds a sum of 0.
    linear_limits = [
        replace(limit, assets=rename_assets(limit.assets, history) or {history.market.assets[0]: 0.0})
        for limit in limits.linear_limits
    ]
    return replace(
        limits, min_weight=bounds["min_weight"] or 0.0, max_weight=bounds["max_weight"], linear_limits=linear_limits
    )


def _rename_values(values: dict[str, float], history: History) -> AssetValues | None:
    current_names = set(map(str, history.market.assets))
    for name in (values.keys() & history.former_names.keys()) - current_names:
        number = values.pop(name)
        if (current_name := history.former_names[name]) is not None:
            values.setdefault(str(current_name), number)
    return AssetValues(np.array(list(values.values())), tuple(values)) if values else None
