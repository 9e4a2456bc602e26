"""The options that build the keyword `limits`: a file, and flags that override its values."""

from dataclasses import replace
from inspect import Parameter
from itertools import product
from typing import Annotated, Any

from typer import Option

from klplug.cli.grid_options import parse_axis
from klplug.errors import ParameterError
from klplug.utils.specs import parse_value

_HELP_TEXTS = {
    "limits": "A TOML file of portfolio limits, or a feasible set such as top-k:k=5.",
    "min_weight": "The least weight of each asset; a negative one allows short positions.",
    "max_weight": "The greatest weight of each asset, such as 10%.",
    "max_gross_exposure": "The greatest sum of absolute weights, such as 160%.",
    "max_turnover": "The greatest fraction of wealth bought plus sold in one trade.",
}
LIMIT_PARAMETERS = {
    name: Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, Option(help=text)])
    for name, text in _HELP_TEXTS.items()
}


def parse_limits(texts: dict[str, str], *, as_axis: bool) -> Any:
    """Return the limits for the text of each option given; with `as_axis`, a list with each combination of values."""
    if not as_axis:
        return build_limits({name: parse_value(text) for name, text in texts.items()})
    axes = {name: parse_axis(f"--{name.replace('_', '-')}", text) for name, text in texts.items()}
    return [build_limits(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def build_limits(values: dict[str, Any]) -> Any:
    """Return the limits for the parsed value of each option given."""
    from klplug.limits.binding import convert_limits
    from klplug.limits.portfolio_limits import PortfolioLimits

    source = values.pop("limits", None)
    if not values:
        return source  # the name of a feasible set is resolved after the plugins are loaded
    limits = PortfolioLimits() if source is None else convert_limits(source)
    if not isinstance(limits, PortfolioLimits):
        raise ParameterError(f"the feasible set {limits} cannot be combined with `{next(iter(values))}`")
    return replace(limits, **values)
