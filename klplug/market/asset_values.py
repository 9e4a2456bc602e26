"""Numbers by asset, such as the mean of a prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from klplug.errors import ParameterError, make_unknown_name_error
from klplug.market.data_parameter import MAX_TEXT_VALUE_COUNT, DataParameter, match_names
from klplug.utils.specs import format_value, parse_pairs
from klplug.utils.typing import AssetName, FloatArray, IntArray

_MAX_LISTED_ASSETS = 20


@dataclass(frozen=True, eq=False, repr=False)
class AssetValues(DataParameter):
    """One number for all assets, a number for each, or a square matrix over them. Create one with `convert`.

    Attributes
    ----------
    values
        A read-only array with 0, 1 or 2 dimensions.
    names
        The asset of each index, or None if `values` is in the market's column order.
    """

    kind = "asset values"
    names: tuple[str, ...] | None = None

    @classmethod
    def convert(cls, label: str, source: Any, dimensions: Sequence[int] = (0, 1)) -> Self:
        """Validate the value of a parameter.

        Parameters
        ----------
        label
            The parameter's name, for error messages.
        source
            A number, a sequence or an array in column order; or by name, a mapping, a Series, a square DataFrame or
            text such as `[AAA=0.6;BBB=0.4]`.
        dimensions
            The permitted numbers of dimensions.

        Returns
        -------
        Self
            The values.

        Raises
        ------
        ParameterError
            If `source` has another shape, a repeated name, or a value that is not a number.
        """
        source, names = parse_pairs(source) or source, None
        if isinstance(source, cls):
            source, names = source.values, source.names
        elif isinstance(source, Mapping):
            source, names = list(source.values()), tuple(map(str, source))
        elif isinstance(source, pd.Series | pd.DataFrame):
            if isinstance(source, pd.DataFrame) and set(source.index) != set(source.columns):
                raise ParameterError(f"{label} must have the same assets in its rows and its columns")
            source = source[source.index] if isinstance(source, pd.DataFrame) else source
            names = None if source.index.equals(pd.RangeIndex(len(source))) else tuple(map(str, source.index))
        try:
            values = np.asarray(source, float)
        except TypeError, ValueError:
            values = np.array(np.nan)
        if np.isnan(values).any() or values.ndim not in dimensions or len(set(values.shape)) > 1 or not values.size:
            forms = ("a number", "a number for each asset, in order or by name", "a square matrix over the assets")
            raise ParameterError(
                f"{label} must be {' or '.join(forms[ndim] for ndim in dimensions)}, got {source!r:.80}"
            )
        if names and len(set(names)) < len(names):
            raise ParameterError(f"{label} names an asset twice")
        return cls(values, names)

    def align(self, label: str, assets: Sequence[AssetName], default: float = np.nan) -> FloatArray:
        """Return the values in the order of `assets`.

        Parameters
        ----------
        label
            The parameter's name, for error messages.
        assets
            The market's assets.
        default
            The value of an asset that `names` omits.

        Returns
        -------
        FloatArray
            A vector, or a matrix if `values` is one.

        Raises
        ------
        ParameterError
            If a name is not in `assets`, or values without names do not have their length.
        """
        if self.values.ndim == 0:
            return np.full(len(assets), self.values)
        if self.names is None:
            if len(self.values) != len(assets):
                raise ParameterError(
                    f"{label} has {len(self.values)} values for {len(assets)} assets; pass one for each, or name them"
                )
            return self.values.copy()
        aligned = np.full((len(assets),) * self.values.ndim, default)
        aligned[np.ix_(*[require_assets(label, self.names, assets)] * self.values.ndim)] = self.values
        return aligned

    def align_with_default(self, label: str, assets: Sequence[AssetName], default: float = np.nan) -> FloatArray:
        """Align a vector like `align`, with the value named "default", if there is one, for the omitted assets."""
        if self.names and "default" in self.names and "default" not in assets:
            index = self.names.index("default")
            exceptions = AssetValues(np.delete(self.values, index), self.names[:index] + self.names[index + 1 :])
            return exceptions.align(label, assets, self.values[index])
        return self.align(label, assets, default)

    def __str__(self) -> str:
        if self.values.size > MAX_TEXT_VALUE_COUNT or (self.names and self.values.ndim == 2):
            return super().__str__()
        if self.names:
            return format_value(dict(zip(self.names, self.values.tolist(), strict=True)))
        return format_value(self.values.tolist())


def require_assets(label: str, names: Sequence[AssetName], assets: Sequence[AssetName]) -> IntArray:
    """Return the index in `assets` of each name, or raise a `ParameterError` that cites the parameter `label`."""
    if ((indices := match_names(names, assets)) < 0).any():
        choices = list(map(str, assets[:_MAX_LISTED_ASSETS]))
        raise make_unknown_name_error(f"asset in {label}", names[int(indices.argmin())], choices)
    return indices
