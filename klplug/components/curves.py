"""Constraints and links: nondecreasing scalar functions with two derivatives."""

import math
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from functools import lru_cache
from typing import Any, ClassVar, Self, SupportsIndex, override

import numpy as np
from numpy.typing import ArrayLike

from klplug.compiler.jit import Function
from klplug.components.base import Component, is_valid_name, validate_parameter_mapping
from klplug.components.curve_checks import SAMPLE_OFFSETS, evaluate_at_points, find_decrease, find_derivative_error
from klplug.components.curve_domain import REAL_LINE, Domain, get_curve_convention, validate_domain
from klplug.components.fingerprint import OWN_PACKAGES, get_package_name
from klplug.errors import ParameterError, PluginError
from klplug.kernels.protocols import CurveKernel, ScalarKernel
from klplug.registry.registry import REGISTRY
from klplug.utils.typing import FloatArray
from klplug.utils.validation import validate_parameter

_SIGNED_OFFSETS = np.concatenate([-SAMPLE_OFFSETS[::-1], SAMPLE_OFFSETS])
_GROWTH_POINTS = np.exp(_SIGNED_OFFSETS / np.pi)
_MAX_SAMPLE_VALUE = 1e150  # its square is finite
_MAX_CHECKED_COUNT = 100_000
_CHECKED_CURVES: set[tuple[object, ...]] = set()


@dataclass(frozen=True, repr=False)
class Curve(Component):
    """A nondecreasing scalar function, with its first two derivatives."""

    variable: ClassVar[str]
    """The name of the argument in a formula."""
    value: ScalarKernel | CurveKernel
    slope: ScalarKernel | CurveKernel
    curvature: ScalarKernel | CurveKernel
    _: KW_ONLY
    formula: str | None = None
    """The source formula, or None if the kernels were given directly."""
    domain: Domain = REAL_LINE
    """The lowest and the highest argument. The compiled kernels return NaN outside it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.domain is not REAL_LINE:
            object.__setattr__(self, "domain", validate_domain(self.domain))
        if self.parameters and not self.takes_parameters(self.value, 1):
            raise PluginError(
                f"{self.kind} {self.name!r} has parameters, so its value must take ({self.variable}, parameters)"
            )

    @override
    def _validate_name(self) -> None:
        if self.name != self.formula:
            super()._validate_name()

    @classmethod
    @override
    def _resolve_name(cls, name: str) -> Self:
        if name.isidentifier() and name != cls.variable:
            return REGISTRY.get_item(cls.kind, name)  # type: ignore[no-any-return]
        is_formula = not is_valid_name(name) or cls.variable in re.split(r"[.-]", name)
        if name and is_formula and name not in REGISTRY.list_names(cls.kind):
            return _build_unnamed_curve(cls, name)  # type: ignore[return-value, arg-type]
        return super()._resolve_name(name)

    @classmethod
    def _build_from_formula(
        cls, name: str | None, formula: Any, parameters: Mapping[str, float] | None, options: Mapping[str, Any]
    ) -> Self:
        """Create a curve whose other fields are `options`. Without a `name`, its name is the formula."""
        from klplug.formulas.curves import build_curve_functions

        parameters = validate_parameter_mapping(str(name), {} if parameters is None else parameters)
        value, slope, curvature, text = build_curve_functions(formula, cls.variable, tuple(parameters))
        return cls(
            text if name is None else name, value, slope, curvature, parameters=parameters, formula=text, **options
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle a formula as its source string, because generated functions cannot be pickled."""
        if self.formula is None:
            return super().__reduce_ex__(protocol)
        generated_keys = {"name", "formula", "parameters", *self.get_kernels()}
        options = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in generated_keys}
        return self._build_from_formula, (self.name, self.formula, self.parameters, options)

    def get_kernels(self) -> dict[str, Function]:
        """Return the kernels, by role."""
        return {"value": self.value, "slope": self.slope, "curvature": self.curvature}

    @override
    def get_parameters(self) -> Mapping[str, float]:
        """Return the value of each parameter that has one. Those of a formula in a spec string start without."""
        return {key: value for key, value in self.parameters.items() if not math.isnan(value)}

    @override
    def get_parameter_values(self) -> list[float]:
        for key, value in self.parameters.items():
            if math.isnan(value):
                raise ParameterError(
                    f"the {self.kind} {self.name!r} needs a value for {key}; append :{key}=1 to the formula, "
                    f"or set {self.kind}.{key} in the strategy"
                )
        return super().get_parameter_values()

    def get_addresses(self) -> list[int]:
        """Compile `value`, `slope` and `curvature`, check them, and return their addresses for `call_curve`.

        Raises
        ------
        PluginError
            If a derivative disagrees with the values, or the value decreases.
        """
        addresses = self.compile_kernels()
        # An edit to a kernel or to a global that it reads changes its address.
        if (key := (self.kind, *addresses, *self.parameters.values())) not in _CHECKED_CURVES:
            if any(get_package_name(function) not in OWN_PACKAGES for function in self.get_kernels().values()):
                self._check_kernels(addresses)
            if len(_CHECKED_CURVES) > _MAX_CHECKED_COUNT:
                _CHECKED_CURVES.clear()
            _CHECKED_CURVES.add(key)
        return addresses

    def compile_kernels(self) -> list[int]:
        """Compile `value`, `slope` and `curvature`, and return their addresses without checking them."""
        return list(map(self._compile_kernel, self.get_kernels().values()))

    def _compile_kernel(self, function: Function) -> int:
        takes_parameters = self.takes_parameters(function, 1)
        try:
            return get_curve_convention(self.domain, takes_parameters=takes_parameters).get_address(function)
        except PluginError as error:
            if takes_parameters:
                raise PluginError(f"{error}. Its second argument is the array of all parameter values") from error
            raise

    def evaluate(self, points: ArrayLike, order: int = 0) -> FloatArray:
        """Run a compiled kernel at the curve's parameter values, without checking it.

        Parameters
        ----------
        points
            The arguments, of any shape.
        order
            0 for the value, 1 for the slope, or 2 for the curvature.

        Returns
        -------
        FloatArray
            The results, with the shape of `points`. They are NaN outside the domain.
        """
        arguments = np.asarray(points, float)
        address = self._compile_kernel((self.value, self.slope, self.curvature)[order])
        return self._evaluate_address(address, arguments.ravel()).reshape(arguments.shape)

    def _evaluate_address(self, address: int, points: FloatArray) -> FloatArray:
        try:
            return evaluate_at_points(address, np.array(self.get_parameter_values()), points)
        except IndexError as error:
            raise PluginError(
                f"the {self.kind} {self.name!r} used an index out of bounds; it has {len(self.parameters)} parameters"
            ) from error

    @property
    def flat_argument(self) -> float:
        """The argument in a flat market."""
        raise NotImplementedError

    def _get_candidate_points(self) -> FloatArray:
        raise NotImplementedError

    def get_sample_points(self) -> FloatArray:
        """Return the sorted arguments at which the curve is checked, densest near `flat_argument`.

        They lie inside `domain`, and omit an overflowing tail and the tails in which a formula is undefined.
        """
        points = self._get_points_in_domain()
        values = self.evaluate(points)
        is_usable = abs(values) < _MAX_SAMPLE_VALUE if self.formula else ~(abs(values) >= _MAX_SAMPLE_VALUE)
        usable_indices = np.flatnonzero(is_usable)
        return points[usable_indices[0] : usable_indices[-1] + 1] if len(usable_indices) else points

    def _get_points_in_domain(self) -> FloatArray:
        points, (low, high) = self._get_candidate_points(), self.domain
        if self.domain != REAL_LINE:
            points = np.union1d(points, np.concatenate([low + SAMPLE_OFFSETS, high - SAMPLE_OFFSETS]))
            points = points[(points > low) & (points < high)]
        return points

    def _check_kernels(self, addresses: list[int]) -> None:
        def evaluate(points: FloatArray, order: int) -> FloatArray:
            return self._evaluate_address(addresses[order], points)

        points, label = self._get_points_in_domain(), f"the {self.kind} {str(self)!r}"
        if self.parameters and np.isnan(evaluate(points, 0)).all():
            raise PluginError(f"{label} is undefined for every {self.variable}; check the values of its parameters")
        if problem := find_decrease(evaluate, points):
            raise PluginError(f"{label} must never decrease, but {problem}; correct it, or restrict its domain")
        # The derivatives of a formula are symbolic.
        if self.formula is None and (problem := find_derivative_error(evaluate, points)):
            raise PluginError(f"{label} has a wrong derivative: {problem}")


@lru_cache(maxsize=16)
def _get_margin_points(default_margin: float) -> FloatArray:
    return np.union1d(_SIGNED_OFFSETS, _SIGNED_OFFSETS + default_margin)


@lru_cache(maxsize=1024)
def _build_unnamed_curve(curve_type: type[Curve], formula: str) -> Curve:
    from klplug.formulas.parser import find_parameter_names

    parameters = dict.fromkeys(find_parameter_names(formula, curve_type.variable), math.nan)
    return curve_type._build_from_formula(None, formula, parameters, {})


@dataclass(frozen=True, repr=False)
class Constraint(Curve):
    """The constraint function h: a nondecreasing function of the margin z.

    Parameters
    ----------
    name
        The name in the registry and in spec strings.
    value
        The kernel for h(z).
    slope
        The kernel for h′(z).
    curvature
        The kernel for h″(z).
    default_margin
        The margin z in a flat market, which determines the default `epsilon`.
    parameters
        The value of each parameter. A kernel `f(z, parameters)` receives the values as an array, in this order.
    types
        The annotated type of each parameter that has bounds, such as `klplug.parameters.PositiveFloat`.
    domain
        The lowest and the highest z, with None for no bound. The checks cover only this interval.
    formula
        The source formula, which `from_formula` sets.

    Raises
    ------
    PluginError
        If `name` is invalid or a kernel is not a Python function.
    """

    kind = "constraint"
    variable = "z"
    default_margin: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        # A finite float skips validation, which would import pydantic whenever the built-in plugins load.
        if type(self.default_margin) is not float or not math.isfinite(self.default_margin):
            object.__setattr__(self, "default_margin", validate_parameter("default_margin", self.default_margin, float))

    @property
    @override
    def flat_argument(self) -> float:
        return self.default_margin

    @override
    def _get_candidate_points(self) -> FloatArray:
        return _get_margin_points(self.default_margin)

    @classmethod
    def from_formula(
        cls,
        name: str,
        formula: Any,
        default_margin: float = 0.0,
        *,
        parameters: Mapping[str, float] | None = None,
        domain: tuple[float | None, float | None] = REAL_LINE,
    ) -> Self:
        """Create a constraint from a formula, with symbolic derivatives.

        Parameters
        ----------
        name
            The name in the registry and in spec strings.
        formula
            A function of `z`, as a string or a SymPy expression. A string is parsed and never evaluated as Python.
        default_margin
            The margin z in a flat market, which determines the default `epsilon`.
        parameters
            The value of each other name in `formula`. A change of value needs no compilation.
        domain
            The lowest and the highest z, with None for no bound.

        Returns
        -------
        Self
            The constraint.

        Raises
        ------
        ParameterError
            If `formula` is invalid or exceeds a size limit.
        """
        return cls._build_from_formula(name, formula, parameters, {"default_margin": default_margin, "domain": domain})


@dataclass(frozen=True, repr=False)
class Link(Curve):
    """The link function f: a nondecreasing function of the portfolio's growth m.

    Parameters
    ----------
    name
        The name in the registry and in spec strings.
    value
        The kernel for f(m).
    slope
        The kernel for f′(m).
    curvature
        The kernel for f″(m).
    parameters
        The value of each parameter. A kernel `f(m, parameters)` receives the values as an array, in this order.
    types
        The annotated type of each parameter that has bounds, such as `klplug.parameters.PositiveFloat`.
    domain
        The lowest and the highest m, with None for no bound. The checks cover only this interval.
    formula
        The source formula, which `from_formula` sets.

    Raises
    ------
    PluginError
        If `name` is invalid or a kernel is not a Python function.
    """

    kind = "link"
    variable = "m"

    @property
    @override
    def flat_argument(self) -> float:
        return 1.0

    @override
    def _get_candidate_points(self) -> FloatArray:
        return _GROWTH_POINTS

    @classmethod
    def from_formula(
        cls,
        name: str,
        formula: Any,
        *,
        parameters: Mapping[str, float] | None = None,
        domain: tuple[float | None, float | None] = REAL_LINE,
    ) -> Self:
        """Create a link from a formula, with symbolic derivatives.

        Parameters
        ----------
        name
            The name in the registry and in spec strings.
        formula
            A function of `m`, as a string or a SymPy expression. A string is parsed and never evaluated as Python.
        parameters
            The value of each other name in `formula`. A change of value needs no compilation.
        domain
            The lowest and the highest m, with None for no bound.

        Returns
        -------
        Self
            The link.

        Raises
        ------
        ParameterError
            If `formula` is invalid or exceeds a size limit.
        """
        return cls._build_from_formula(name, formula, parameters, {"domain": domain})
