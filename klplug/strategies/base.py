"""The base class of strategies, and the conversion between strategies and spec strings."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, Field, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, get_args, get_type_hints, override

from klplug.components.base import Component, is_valid_name, validate_name
from klplug.engine.recipe import Recipe
from klplug.errors import ParameterError, make_unknown_name_error
from klplug.kernels.limits import Polytope
from klplug.limits.binding import build_polytope
from klplug.limits.portfolio_limits import PortfolioLimits
from klplug.live.learner import Learner
from klplug.market.market import Market
from klplug.registry.registry import REGISTRY
from klplug.trading.online_strategy import OnlineStrategy
from klplug.utils.specs import format_value, parse_spec
from klplug.utils.typing import AssetName
from klplug.utils.validation import validate_parameter


def _cache_results[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Apply `functools.cache` but keep the signature, since mypy does not accept a dataclass type as `Hashable`."""
    return functools.cache(function)  # type: ignore[return-value]


class _DefaultFee(float):
    """The numeric default of a `fee` parameter. Its type distinguishes it from an equal value that the user set."""


class PreparedRun(NamedTuple):
    """The inputs of the engine for one backtest."""

    strategy: Strategy
    market: Market
    warm_up_periods: int = 0
    """The number of leading periods of `market` in which the strategy learns and the account does not trade."""


@dataclass(frozen=True)
class Strategy(OnlineStrategy):
    """The base class of strategies.

    A subclass is a frozen dataclass that sets `name` and defines `recipe`. Its fields are its parameters, and are
    validated against their annotations on construction. A parameter named `fee` receives the account's fee unless the
    user sets it.

    Attributes
    ----------
    name : str
        The name in the registry and in spec strings.
    hindsight : bool
        Whether the strategy receives the whole market in advance. If so, it defines `fit` instead of `recipe`.

    Raises
    ------
    ParameterError
        If a keyword is not a field, or its value does not satisfy the annotation.
    """

    kind: ClassVar[str] = "strategy"
    follows_dated_fee: ClassVar[bool] = False
    """Whether an unset `fee` parameter stays unset under a fee by date, which the kernel then reads from the run."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            validate_name("strategy", cls.name)
        # This runs before the dataclass decorator reads the default.
        match vars(cls).get("fee"):
            case int() | float() as default:
                cls.fee = _DefaultFee(default)  # type: ignore[attr-defined]
            case Field(default=int() | float() as default) as fee_field:
                fee_field.default = _DefaultFee(default)

    def __new__(cls, *_: Any, **values: Any) -> Self:
        """Reject an unknown keyword with a `ParameterError`, before `__init__` raises `TypeError`."""
        if unknown_keys := values.keys() - _get_fields(cls).keys():
            raise make_unknown_name_error(f"parameter of {cls.name}", min(unknown_keys), _get_fields(cls))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for key, field in _get_fields(type(self)).items():
            if (value := getattr(self, key)) is not field.default and not isinstance(value, _DefaultFee):
                object.__setattr__(self, key, _get_converter(type(self), key)(value))

    def recipe(self, assets: int) -> Recipe:
        """Declare the kernels and the state layout. Every online strategy overrides this method.

        Parameters
        ----------
        assets
            The maximum number of assets in the market.

        Returns
        -------
        Recipe
            The kernels, their parameters and the size of each state array.
        """
        raise NotImplementedError(f"{type(self).__name__} must define recipe(self, assets)")

    def fit(self, market: Market) -> Strategy:
        """Fit the strategy to a whole market. It is called only if `hindsight` is true.

        Parameters
        ----------
        market
            The market of the backtest.

        Returns
        -------
        Strategy
            The online strategy to run on `market`.

        Raises
        ------
        ParameterError
            If the strategy is an online one, which has nothing to fit.
        """
        if not self.hindsight:
            raise ParameterError(
                f"{self} is an online strategy, so fit() cannot train it; use klplug.backtest(strategy, market), "
                "or strategy.start(market.assets).catch_up(market) for a live learner"
            )
        return self

    def fit_within(self, market: Market, polytope: Polytope) -> Strategy:
        """Fit like `fit`, under `PortfolioLimits`. `polytope` holds them over the market's columns."""
        return self.fit(market)

    def prepare_run(self, market: Market, limits: object = None) -> PreparedRun:
        """Return the online strategy and the data that the engine runs for a backtest on `market`."""
        if self.hindsight and isinstance(limits, PortfolioLimits):
            return PreparedRun(
                self.fit_within(market, build_polytope(limits, market.assets, market.cash_index)), market
            )
        return PreparedRun(self.fit(market) if self.hindsight else self, market)

    @property
    def uses_account_fee(self) -> bool:
        """Whether the strategy has a `fee` parameter that the user has not set."""
        return "fee" in _get_fields(type(self)) and isinstance(getattr(self, "fee"), _DefaultFee | None)  # noqa: B009

    @override
    def with_account_fee(self, fee: float, *, is_dated: bool = False) -> Self:
        """Return a copy in which `fee` is the value of each unset `fee` parameter, also in its members."""
        result = self._map_members(lambda member: member.with_account_fee(fee, is_dated=is_dated))
        takes_fee = self.uses_account_fee and not (is_dated and self.follows_dated_fee)
        return result.with_parameters(fee=fee) if takes_fee else result

    def resolve_defaults(self) -> Self:
        """Return an equivalent strategy with the effective value of each parameter that None leaves to be derived."""
        return self._map_members(lambda member: member.resolve_defaults())

    @override
    def with_direction_input(self) -> Self:
        return self._map_members(lambda member: member.with_direction_input())

    @override
    def with_limits(self) -> Self:
        return self._map_members(lambda member: member.with_limits())

    def _map_members(self, transform: Callable[[Strategy], Strategy]) -> Self:
        """Apply `transform` to each strategy among the parameters. Return `self` if none changes."""
        changes: dict[str, Any] = {}
        for key in _get_fields(type(self)):
            value = getattr(self, key)
            if value is None or type(value) in (str, float, int):
                continue
            if isinstance(value, Strategy) and (member := transform(value)) is not value:
                changes[key] = member
            elif isinstance(value, tuple | list):
                items = [transform(item) if isinstance(item, Strategy) else item for item in value]
                if any(map(operator.is_not, items, value, strict=True)):
                    changes[key] = type(value)(items)
        return replace(self, **changes) if changes else self

    def build_recipe(self, assets: int) -> Recipe:
        """Call `recipe` and set its `owner`, so that errors name this strategy.

        Parameters
        ----------
        assets
            The maximum number of assets in the market.

        Returns
        -------
        Recipe
            A recipe for the engine, or for the `inputs` of another recipe.
        """
        recipe = self.recipe(assets)
        recipe.owner = recipe.owner or self
        return recipe

    def start(
        self,
        assets: int | Iterable[AssetName],
        max_gap: int | None = None,
        *,
        unlisted: Iterable[AssetName] = (),
        **terms: Any,
    ) -> Learner:
        """Create a live learner, which processes one period at a time.

        Parameters
        ----------
        assets
            The names of the assets that have a price at the start, or their number n for the names 0 to n - 1.
        max_gap
            As in `backtest`. With None, `Learner.trades` sells an asset without a price only after its column is
            removed from the market.
        unlisted
            The assets that list later, if the limits or a parameter name them and the learner is driven by `update`.
        **terms
            The trading terms of `backtest`, such as `fee`, `limits`, `costs`, `delay` and `rebalance_every`. The state
            stores them. `Learner.update` has no account, so only the limits and a `fee` parameter affect it.

        Returns
        -------
        Learner
            A learner that has processed no periods.

        Raises
        ------
        ParameterError
            If the strategy uses hindsight, or an argument is invalid.
        """
        if terms.get("fee", 0) is None:
            del terms["fee"]
        return Learner(self, assets, max_gap, unlisted=unlisted, **terms)

    @classmethod
    def from_parameters(cls, values: Mapping[str, Any]) -> Self:
        """Create a strategy from a mapping of parameters.

        Parameters
        ----------
        values
            The values, by parameter name. A dotted key such as `"forecast.window"` sets a parameter of a component.

        Returns
        -------
        Self
            The strategy.

        Raises
        ------
        ParameterError
            If a parameter is missing, unknown or invalid.
        """
        field_values = {key: value for key, value in values.items() if "." not in key}
        for key, field in _get_fields(cls).items():
            if key not in field_values and _get_default(field) is MISSING:
                raise ParameterError(f"{cls.name} requires a value for {key}")
        for key in [key for key in values if "." in key]:
            field_name, _, parameter_name = key.partition(".")
            if (component_type := get_component_types(cls).get(field_name)) is None:
                raise make_unknown_name_error(f"component of {cls.name}", field_name, get_component_types(cls))
            if (spec := field_values.get(field_name, _get_fields(cls)[field_name].default)) is None:
                choices = ", ".join(REGISTRY.list_names(component_type.kind))
                raise ParameterError(f"{key} needs a {field_name}; choose from: {choices}")
            field_values[field_name] = component_type.named(spec).with_parameters(**{parameter_name: values[key]})
        return cls(**field_values)

    def get_parameters(self) -> dict[str, Any]:
        """Return the value of each parameter, by name."""
        return {key: getattr(self, key) for key in _get_fields(type(self))}

    def get_default_parameters(self) -> dict[str, Any]:
        """Return the default of each parameter that has one, by name."""
        defaults = {key: _get_default(field) for key, field in _get_fields(type(self)).items()}
        return {key: default for key, default in defaults.items() if default is not MISSING}

    def with_parameters(self, **values: Any) -> Self:
        """Return a copy with some parameters replaced.

        Parameters
        ----------
        **values
            The new values, with the keys that `from_parameters` accepts.

        Returns
        -------
        Self
            The copy.

        Raises
        ------
        ParameterError
            If a parameter is unknown or invalid.
        """
        return self.from_parameters(self.get_parameters() | values)

    def resolve_components(self) -> Self:
        """Replace registry names by component objects, in this strategy and in its members.

        Returns
        -------
        Self
            An equivalent strategy that also runs in a process where its components are not registered.
        """
        components = {
            key: component_type.named(spec)
            for key, component_type in get_component_types(type(self)).items()
            if isinstance(spec := getattr(self, key), str)
        }
        result = self._map_members(lambda member: member.resolve_components())
        return replace(result, **components) if components else result

    def __str__(self) -> str:
        """Return the spec string for `klplug.strategy`, without the parameters that equal their defaults."""
        assignments = []
        for key, value in self.get_parameters().items():
            default = _get_default(_get_fields(type(self))[key])
            if key == "fee" and not self.uses_account_fee:
                assignments.append(f"fee={format_value(value)}")
                continue
            if value == default:
                continue
            component_parameters = value.get_parameters() if isinstance(value, Component) else {}
            text = format_value(value.name if isinstance(value, Component) else value)
            if text != format_value(default):
                assignments.append(f"{key}={text}")
            assignments += [f"{key}.{name}={format_value(number)}" for name, number in component_parameters.items()]
        return f"{self.name}:{','.join(assignments)}" if assignments else self.name


@_cache_results
def _get_fields(cls: type[Strategy]) -> dict[str, Field[Any]]:
    return {field.name: field for field in fields(cls)}


def _get_default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def format_defaults(cls: type[Strategy]) -> dict[str, str]:
    """Return the formatted default of each parameter, or an empty string if it has none."""
    defaults = {key: _get_default(field) for key, field in _get_fields(cls).items()}
    return {key: "" if default is MISSING else format_value(default) for key, default in defaults.items()}


@_cache_results
def _get_annotations(cls: type[Strategy]) -> dict[str, Any]:
    # A single-file plugin is not in sys.modules, where string annotations would be resolved.
    namespace = getattr(cls.recipe, "__globals__", None)
    return get_type_hints(cls, localns=namespace, include_extras=True)


@_cache_results
def get_component_types(cls: type[Strategy]) -> dict[str, type[Component]]:
    """Return the component class of each parameter that accepts a component."""
    return {
        key: union_member
        for key in _get_fields(cls)
        for union_member in get_args(_get_annotations(cls)[key])
        if isinstance(union_member, type) and issubclass(union_member, Component)
    }


@_cache_results
def _get_converter(cls: type[Strategy], key: str) -> Callable[[Any], Any]:
    """Return the function that validates a value of the field `key` and returns the value to store."""
    if converter := _get_fields(cls)[key].metadata.get("convert"):
        return converter  # type: ignore[no-any-return]
    annotation, component_type = _get_annotations(cls)[key], get_component_types(cls).get(key)
    if component_type is None:
        return lambda value: validate_parameter(f"{cls.name}'s {key}", value, annotation)

    def validate_component(spec: Any) -> Any:
        if spec is None and type(None) in get_args(annotation):
            return None
        component = component_type.named(spec)
        return spec if is_valid_name(spec) else component

    return validate_component


def strategy(spec: str | Strategy, /, **parameters: Any) -> Strategy:
    """Create a strategy from a spec string.

    Parameters
    ----------
    spec
        A registered name with optional parameters, such as `"cwmr:epsilon=0.5,phi=2"`, or a `Strategy`.
    **parameters
        Values that add to those in `spec` or override them.

    Returns
    -------
    Strategy
        The strategy.

    Raises
    ------
    ParameterError
        If the name is not registered, or a parameter is missing, unknown or invalid.
    PluginError
        If two installed plugins provide the name.
    """
    if isinstance(spec, Strategy):
        return spec.with_parameters(**parameters) if parameters else spec
    if not isinstance(spec, str):
        is_strategy_class = isinstance(spec, type) and issubclass(spec, Strategy)
        hint = f"; pass an instance: {spec.__name__}()" if is_strategy_class else ""
        raise ParameterError(f"expected a strategy or a spec string, got {spec!r:.80}{hint}")
    name, values = parse_spec(spec)
    cls: type[Strategy] = REGISTRY.get_item("strategy", name)
    return cls.from_parameters(values | parameters)
