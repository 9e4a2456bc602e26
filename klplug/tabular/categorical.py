"""Dictionary encoding of columns with repeated values, such as the dates and tickers of a long table."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Codes = NDArray[np.signedinteger[Any]]

_UNIQUENESS_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class EncodedColumn:
    """For each row, an index into `categories`, or -1 if the cell is missing.

    `pd.Categorical` hashes its categories to enforce uniqueness, which is several times slower on intraday timestamps.
    """

    codes: Codes
    categories: "pd.Index[Any]"

    def map_categories(self, parsed_values: "pd.Index[Any]", *, sort: bool = False) -> Self:
        """Replace category `i` with `parsed_values[i]`, merging categories that become equal."""
        if sort and parsed_values.is_monotonic_increasing and parsed_values.is_unique and not parsed_values.hasnans:
            return type(self)(self.codes, parsed_values)
        new_codes, categories = pd.factorize(parsed_values, sort=sort)
        if np.array_equal(new_codes, np.arange(len(new_codes))):
            return type(self)(self.codes, pd.Index(categories))
        code_map = _downcast_codes(np.append(new_codes, -1), len(categories))
        return type(self)(code_map[self.codes], pd.Index(categories))


def encode_column(column: "pd.Series[Any]") -> EncodedColumn:
    """Encode `column`. The categories may contain duplicates until `map_categories` is called."""
    if (
        len(column) > _UNIQUENESS_SAMPLE_SIZE
        and column.dtype != "category"
        and column.iloc[:_UNIQUENESS_SAMPLE_SIZE].is_unique
        and not column.hasnans
    ):
        return EncodedColumn(np.arange(len(column)), pd.Index(column))  # probably unique, so skip the hashing
    codes, uniques = column.array.factorize()
    categories = pd.Index(np.asarray(uniques) if uniques.dtype == "category" else uniques)
    return EncodedColumn(_downcast_codes(codes, len(categories)), categories)


def _downcast_codes(codes: Codes, category_count: int) -> Codes:
    return codes.astype(np.int16 if category_count < 2**15 else np.int32)
