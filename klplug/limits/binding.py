"""The conversion of limits by asset name to the arrays that kernels use for a list of assets."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from klplug.compiler.numba_internals.records import PinnedRecord
from klplug.components.feasible_set import FeasibleSet
from klplug.errors import ParameterError
from klplug.kernels.limits import LIMIT_TOLERANCE, Limits, Polytope, get_limits_projector
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.market.asset_values import AssetValues, require_assets
from klplug.market.data_parameter import match_names
from klplug.utils.typing import AssetName, FloatArray


def convert_limits(value: Any) -> PortfolioLimits | FeasibleSet | None:
    """Validate the keyword `limits`."""
    if value is None or isinstance(value, PortfolioLimits | FeasibleSet):
        return value
    if isinstance(value, Mapping):
        return PortfolioLimits.from_mapping(value)
    if isinstance(value, os.PathLike) or (isinstance(value, str) and re.search(r"[/\\]|\.[a-z]+$", value.lower())):
        return PortfolioLimits.from_toml(value)
    if isinstance(value, str):
        return FeasibleSet.named(value)
    raise ParameterError(
        f"`limits` must be a PortfolioLimits, a TOML file, or a FeasibleSet or its name, got {value!r:.80}"
    )


def bind_limits(
    limits: PortfolioLimits | FeasibleSet | None, assets: tuple[AssetName, ...], cash_index: int
) -> Callable[[], PinnedRecord[Limits]] | None:
    """Return a function that creates a copy of `limits` over `assets`, or None without limits."""
    if isinstance(limits, PortfolioLimits):
        return partial(_create_polytope_limits, build_polytope(limits, assets, cash_index))
    return None if limits is None else partial(limits.create_limits, len(assets))


@lru_cache(maxsize=16)
def build_polytope(limits: PortfolioLimits, assets: tuple[AssetName, ...], cash_index: int) -> Polytope:
    """Return the polytope of `limits` over `assets`, or raise `ParameterError` if it is empty. Do not modify it."""
    rows = []
    for limit in limits.linear_limits:
        columns = require_assets(f"the limit {limit.name!r}", limit.assets.names, assets)
        order = np.argsort(columns)
        order = order[limit.assets.values[order] != 0]
        rows.append((columns[order], limit.assets.values[order]))
    polytope = Polytope(
        lower=_align_bounds("min_weight", limits.min_weight, assets, cash_index, 0.0),
        upper=_align_bounds("max_weight", limits.max_weight, assets, cash_index, math.inf),
        row_starts=np.cumsum([0, *(len(columns) for columns, _ in rows)]),
        row_columns=np.concatenate([np.zeros(0, np.int64), *(columns for columns, _ in rows)]),
        row_values=np.concatenate([np.zeros(0), *(values for _, values in rows)]),
        row_lower=np.array(
            [-math.inf if limit.lower is None else limit.lower for limit in limits.linear_limits], float
        ),
        row_upper=np.array([math.inf if limit.upper is None else limit.upper for limit in limits.linear_limits], float),
        max_gross_exposure=math.inf if limits.max_gross_exposure is None else limits.max_gross_exposure,
        cash_index=np.array([cash_index]),
    )
    _check_bounds(polytope, assets)
    if not _is_feasible(polytope):
        names = _find_conflicting_limits(polytope, [f"the limit {limit.name!r}" for limit in limits.linear_limits])
        raise ParameterError(
            f"the limits are contradictory: no weights within their bounds satisfy {' and '.join(names)}"
        )
    return polytope


def _align_bounds(
    label: str, bounds: AssetValues | None, assets: Sequence[AssetName], cash_index: int, default: float
) -> FloatArray:
    if bounds is None:
        return np.full(len(assets), default)
    aligned = bounds.align_with_default(label, assets, default)
    is_cash_given = bounds.values.ndim == 1 and (
        bounds.names is None or cash_index in match_names(bounds.names, assets)
    )
    if cash_index >= 0 and not is_cash_given:
        aligned[cash_index] = default
    return aligned


def _check_bounds(polytope: Polytope, assets: Sequence[AssetName]) -> None:
    lower, upper = polytope.lower, polytope.upper
    is_invalid = (
        (lower > upper) | (lower == math.inf) | ((lower == -math.inf) & (np.arange(len(lower)) != polytope.cash_index))
    )
    if is_invalid.any():
        i = is_invalid.argmax()
        raise ParameterError(
            f"{assets[i]} needs a finite `min_weight` that is not above `max_weight`, got {lower[i]:g} and {upper[i]:g}"
        )
    if upper.sum() < 1 - LIMIT_TOLERANCE:
        raise ParameterError(
            f"`max_weight` sums to {upper.sum():g} over the {len(assets)} assets, but the weights must sum to 1; "
            "raise it, or add a cash asset"
        )
    if lower.sum() > 1 + LIMIT_TOLERANCE:
        raise ParameterError(
            f"`min_weight` sums to {lower.sum():g} over the {len(assets)} assets, but the weights must sum to 1"
        )


def _create_polytope_limits(polytope: Polytope) -> PinnedRecord[Limits]:
    from klplug.projection.polytope import create_polytope_limits  # so that a run without limits does not import it

    return create_polytope_limits(polytope)


def _is_feasible(polytope: Polytope) -> bool:
    limits, point = _create_polytope_limits(polytope), np.full(len(polytope.lower), 1 / len(polytope.lower))
    get_limits_projector()(limits.address, point)
    return bool(np.isfinite(point).all())


def _find_conflicting_limits(polytope: Polytope, row_names: list[str]) -> list[str]:
    """Return a minimal set of limits that is infeasible: each of the others is dropped in turn."""
    names = []
    if _is_feasible(relaxed := polytope._replace(max_gross_exposure=math.inf)):
        names.append("max_gross_exposure")
    else:
        polytope = relaxed
    for row, name in enumerate(row_names):
        relaxed = polytope._replace(row_lower=polytope.row_lower.copy(), row_upper=polytope.row_upper.copy())
        relaxed.row_lower[row], relaxed.row_upper[row] = -math.inf, math.inf
        if _is_feasible(relaxed):
            names.append(name)
        else:
            polytope = relaxed
    return names
