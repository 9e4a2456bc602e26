"""The user's description of a mandate: bounds, linear limits, gross exposure and turnover."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Self, SupportsFloat

import numpy as np

from klplug.components.base import Configurable
from klplug.errors import ParameterError, emit_warning, make_unknown_name_error
from klplug.io.delimited import detect_encoding
from klplug.io.errors import wrap_read_errors
from klplug.market.asset_values import AssetValues
from klplug.utils.files import PathLike, register_input_file
from klplug.utils.formatting import truncate_text
from klplug.utils.specs import format_value, parse_value
from klplug.utils.validation import NonNegativeFloat, validate_parameter

# No weight, sum or turnover of a long-only portfolio exceeds 2.
_MAX_PLAUSIBLE_LONG_BOUND, _MAX_PLAUSIBLE_LEVERAGED_BOUND, _MAX_PERCENTAGE = 2, 9, 500


def _parse_numbers(value: Any) -> Any:
    """Convert text such as "10%", also among the values of a mapping, in which TOML nests a key such as BRK.B."""
    if not isinstance(value, Mapping):
        return parse_value(value) if isinstance(value, str) else value
    numbers: dict[Any, Any] = {}
    for key, item in value.items():
        item = _parse_numbers(item)
        numbers |= {f"{key}.{name}": item[name] for name in item} if isinstance(item, dict) else {key: item}
    return numbers


def _convert_asset_values(label: str, value: Any, dimensions: tuple[int, ...] = (0, 1)) -> AssetValues:
    """Convert `value` like `AssetValues.convert`, but parse percentages, and name the asset of an invalid entry."""
    value = _parse_numbers(value)
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, bool) or not isinstance(item, SupportsFloat) or math.isnan(item):
            raise ParameterError(f"{label} must have a number for {key}, got {item!r:.80}")
    if isinstance(value, bool):
        raise ParameterError(f"{label} must be a number, got {value}")
    return AssetValues.convert(label, value, dimensions)


def _convert_bound(label: str, value: Any, annotation: Any, unbounded: float) -> float | None:
    value = _parse_numbers(value)
    return (
        None
        if value is None or (isinstance(value, float) and value == unbounded)
        else validate_parameter(label, value, annotation)
    )


def _to_builtin_value(value: Any) -> Any:
    if isinstance(value, AssetValues):
        return dict(zip(value.names, value.values.tolist(), strict=True)) if value.names else value.values.tolist()
    return [item.to_mapping() for item in value] if isinstance(value, tuple) else value


class _LimitRecord(Configurable):
    """A frozen dataclass that converts to and from the tables of a TOML file."""

    def get_parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def to_mapping(self) -> dict[str, Any]:
        """Return the keywords that are set, as numbers, strings, lists and dicts."""
        values = {name: _to_builtin_value(value) for name, value in self.get_parameters().items()}
        return {name: value for name, value in values.items() if value not in (None, [])}

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Invert `to_mapping`. Keys match regardless of case, and with hyphens in place of underscores."""
        keywords = {str(key).lower().replace("-", "_"): value for key, value in values.items()}
        if len(keywords) < len(values):
            raise ParameterError(f"a {cls.kind} has one key in two spellings: {', '.join(map(str, values))}")
        names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
        if unknown_names := [name for name in keywords if name not in names]:
            raise make_unknown_name_error(f"key of a {cls.kind}", unknown_names[0], names)
        return cls(**keywords)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.to_mapping().items())})"


@dataclass(frozen=True, repr=False)
class LinearLimit(_LimitRecord):
    """Bounds on a weighted sum of the portfolio's weights: a group, or a factor exposure.

    Parameters
    ----------
    name
        The name in results and reports.
    assets
        The members of a group, or a mapping or Series from asset to coefficient. Other assets have a coefficient of 0.
    lower, upper
        The bounds on the sum. At least one is required; equal bounds fix it.

    Raises
    ------
    ParameterError
        If `assets` is empty or names an asset twice, or the bounds are missing or contradictory.
    """

    kind: ClassVar[str] = "linear limit"
    name: str = ""  # type: ignore[misc]
    assets: Any = None
    lower: float | None = None
    upper: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name):
            raise ParameterError(f"a linear limit needs a name, got {self.name!r:.80}")
        label, assets = f"the limit {self.name!r}", self.assets
        if hasattr(assets, "items"):
            assets = dict(assets.items()) if len(set(assets.keys())) == len(assets) else None
        elif isinstance(assets, Iterable) and not isinstance(assets, str):
            members = list(map(str, assets))
            assets = dict.fromkeys(members, 1.0) if len(set(members)) == len(members) else None
        if not isinstance(assets, AssetValues | dict) or assets == {}:
            raise ParameterError(f"assets of {label} must be a list of distinct names, or a coefficient by name")
        coefficients = _convert_asset_values(f"assets of {label}", assets, (1,))
        lower = _convert_bound(f"lower of {label}", self.lower, float, -math.inf)
        upper = _convert_bound(f"upper of {label}", self.upper, float, math.inf)
        if not np.isfinite(coefficients.values).all():
            raise ParameterError(f"the coefficients of {label} must be finite")
        if lower is None and upper is None:
            raise ParameterError(f"{label} needs lower, upper or both")
        if lower is not None and upper is not None and lower > upper:
            raise ParameterError(f"{label} has lower={lower:g} above upper={upper:g}")
        vars(self).update(assets=coefficients, lower=lower, upper=upper)

    def __str__(self) -> str:
        bounds = ("" if bound is None else format_value(bound) for bound in (self.lower, self.upper))
        return f"{self.name}({'..'.join(bounds)})"


@dataclass(frozen=True, repr=False)
class PortfolioLimits(_LimitRecord):
    """Restrictions on the weights, which apply inside each learner's projection and at every trade.

    The weights, with cash, sum to 1. A number can also be text such as "10%".

    Parameters
    ----------
    min_weight, max_weight
        The bounds on each weight: one number, or a mapping by asset in which the key "default" covers the other
        assets. A negative `min_weight` allows short positions. Cash is at least 0, and is bounded only by name.
    linear_limits
        Bounds on groups and factor exposures, which may overlap.
    max_gross_exposure
        The bound on the sum of the absolute weights other than cash, such as 1.6 for a 130/30 portfolio.
    max_turnover
        The bound on the fraction of wealth bought plus the fraction sold in one trade, before costs and without cash.
        The first purchase is exempt, and the other limits take precedence.

    Raises
    ------
    ParameterError
        If a value is invalid, or two linear limits have one name. When a run starts, if an asset is unknown or the
        limits are contradictory.
    """

    kind: ClassVar[str] = "mandate"
    name: ClassVar[str] = "limits"
    min_weight: Any = 0.0
    max_weight: Any = None
    linear_limits: Iterable[LinearLimit] = ()
    max_gross_exposure: float | None = None
    max_turnover: float | None = None

    def __post_init__(self) -> None:
        values: dict[str, Any] = {}
        for name in ("min_weight", "max_weight"):
            bound = _parse_numbers(getattr(self, name))
            values[name] = None if bound is None and name == "max_weight" else _convert_asset_values(name, bound)
        for name in ("max_gross_exposure", "max_turnover"):
            values[name] = _convert_bound(name, getattr(self, name), NonNegativeFloat, math.inf)
        source: Any = self.linear_limits
        items = (
            [source] if isinstance(source, LinearLimit | Mapping | str) or not isinstance(source, Iterable) else source
        )
        limits: tuple[Any, ...] = tuple(
            LinearLimit.from_mapping(item) if isinstance(item, Mapping) else item for item in items
        )
        if not all(isinstance(limit, LinearLimit) for limit in limits):
            raise ParameterError(f"linear_limits must be a list of LinearLimit objects, got {source!r:.80}")
        if len({limit.name for limit in limits}) < len(limits):
            raise ParameterError("two of linear_limits have the same name")
        vars(self).update(values, linear_limits=limits)
        self._warn_about_percentages()

    def _warn_about_percentages(self) -> None:
        """Warn about an upper bound that is so large that it is probably a percentage without its sign."""
        caps = [] if self.max_weight is None else self.max_weight.values.ravel().tolist()
        bounds = {
            "`max_weight`": max(filter(math.isfinite, caps), default=None),
            "`max_gross_exposure`": self.max_gross_exposure,
            "`max_turnover`": self.max_turnover,
        }
        for limit in self.linear_limits:
            if (limit.assets.values == 1).all():
                bounds[f"upper of the limit {limit.name!r}"] = limit.upper
        threshold = _MAX_PLAUSIBLE_LONG_BOUND if self.min_weight.values.min() >= 0 else _MAX_PLAUSIBLE_LEVERAGED_BOUND
        for label, bound in bounds.items():
            if bound is not None and threshold < bound <= _MAX_PERCENTAGE:
                emit_warning(f"{label} is {bound:g} times the wealth; for {bound:g}%, write {bound / 100:g}")

    @classmethod
    def from_toml(cls, path: PathLike) -> Self:
        """Read limits from a TOML file whose keys are this class's parameters.

        Parameters
        ----------
        path
            The file. Each linear limit is a table `[[linear_limits]]`.

        Returns
        -------
        Self
            The limits.

        Raises
        ------
        DataError
            If the file cannot be read.
        ParameterError
            If it is not TOML, or a key or a value is invalid.
        """
        with wrap_read_errors(str(path)), Path(path).expanduser().open("rb") as file:
            encoding = detect_encoding(file)
            text = file.read().decode(encoding)
            register_input_file(Path(file.name))
        try:
            values = tomllib.loads(text)
            if not values:
                raise ParameterError("it sets no limit")
            return cls.from_mapping(values)
        except tomllib.TOMLDecodeError as error:
            raise ParameterError(
                f'{path} is not valid TOML: {error}; quote names and percentages, as in "10%"'
            ) from None
        except ParameterError as error:
            raise ParameterError(f"{path}: {error}") from None

    def __str__(self) -> str:
        values = {name: value for name, value in self.get_parameters().items() if value not in (None, ())}
        if len(values) > 1 and not self.min_weight.values.any():
            del values["min_weight"]
        return ",".join(f"{name}={truncate_text(format_value(value), 200)}" for name, value in values.items())
