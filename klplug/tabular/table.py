"""Raw cells and header rows, before column roles are inferred."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError, LimitError
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName

_MAX_CELL_COUNT = 250_000_000


@dataclass(frozen=True)
class Table:
    """The input of table inference.

    Attributes
    ----------
    cells
        The data rows. Columns are numbered from 0; the index holds the row numbers that error messages cite.
    header
        Zero or more rows of column names.
    name
        The asset name to use if the columns are the fields of a single asset.
    has_line_numbers
        Whether the index holds the line numbers of a text file or a worksheet.
    decimal_mark
        "." or ",", or None to infer it for each column.
    """

    cells: pd.DataFrame
    header: list[list[AssetName]]
    _: KW_ONLY
    name: str = "market"
    has_line_numbers: bool = False
    decimal_mark: str | None = None

    @cached_property
    def normalized_header(self) -> list[list[str]]:
        """The header rows after `normalize_name`."""
        return [[normalize_name(name) for name in row] for row in self.header]

    @cached_property
    def text_columns(self) -> list[int]:
        """The indices of the columns with a non-numeric dtype."""
        return [column for column, dtype in enumerate(self.cells.dtypes) if dtype.kind not in "fiu"]

    def find_columns(self, names: Iterable[str]) -> list[int]:
        """Return the indices of the columns whose normalized name is in `names`, in the order of `names`."""
        ranks = {name: rank for rank, name in enumerate(names)}
        matches = (
            (ranks[name], column) for row in self.normalized_header for column, name in enumerate(row) if name in ranks
        )
        return [column for _, column in sorted(matches)]

    def require_column(self, name: str, keyword: str) -> int:
        """Return the index of the first column called `name`, or raise a `DataError` that cites `keyword`."""
        key = normalize_name(name)
        unnamed_columns = [i for i in self.find_columns([""]) if normalize_name(self.format_column(i)) == key]
        if not (columns := self.find_columns([key]) or unnamed_columns):
            raise DataError(f"`{keyword}` {name!r} is not a column; the columns are: {self.format_columns(self.cells)}")
        return columns[0]

    def format_column(self, column: int) -> str:
        """Return the name of a column for a message, or its 1-based number if it has no name."""
        return " ".join(str(row[column]) for row in self.header if row[column] != "") or f"column {column + 1}"

    def format_columns(self, columns: Iterable[Any]) -> str:
        """Return a comma-separated list of column names for a message."""
        return format_list([self.format_column(column) for column in columns])

    def format_row(self, row: int) -> str:
        """Return the source location of the row at index `row`, such as "line 12"."""
        return f"{'line' if self.has_line_numbers else 'row'} {self.cells.index[row]}"


def convert_to_table(source: Any) -> Table:
    """Convert a NumPy array, a list, or a pandas or Polars frame or series. A non-default index becomes columns."""
    frame = _convert_to_frame(source)
    check_cell_count(*frame.shape)
    header = [
        [clean_label(name) for name in frame.columns.get_level_values(level)] for level in range(frame.columns.nlevels)
    ]
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    if not (isinstance(frame.index, pd.RangeIndex) and frame.index.equals(cells.index)):
        index_names = [clean_label(name) if isinstance(name, str) else "" for name in frame.index.names]
        header = [[*index_names, *row] for row in header]
        index_cells = frame.index.to_frame(index=False, name=range(len(index_names)))
        cells = pd.concat([index_cells, cells], axis=1, ignore_index=True)
    return Table(cells, header)


def _convert_to_frame(source: Any) -> pd.DataFrame:
    if hasattr(type(source), "collect"):
        source = source.collect()
    if hasattr(type(source), "to_pandas"):
        source = source.to_pandas()
    try:
        return pd.DataFrame(source, copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"the input of type {type(source).__name__} is not a table of periods x assets ({error}); "
            "pass an array or a frame, or open a file with read_market"
        ) from error


def check_cell_count(row_count: int, column_count: int) -> None:
    """Raise `LimitError` if a table of this shape has too many cells."""
    if row_count * column_count > _MAX_CELL_COUNT:
        raise LimitError(
            f"{row_count:,} rows x {column_count:,} columns exceeds the limit of {_MAX_CELL_COUNT:,} values; "
            "keep fewer assets, or resample to a lower frequency"
        )


def clean_label(label: Any) -> AssetName:
    """Return `label` as an int or as NFKC text without redundant whitespace; a missing label becomes ""."""
    if isinstance(label, int | np.integer):
        return int(label)
    if label is None or label is pd.NA or label != label:
        return ""
    if isinstance(label, float) and label.is_integer():
        return int(label)
    words = unicodedata.normalize("NFKC", str(label)).split()
    text = "".join(filter(str.isprintable, " ".join(words)))
    return "" if text.startswith("Unnamed: ") else text  # the pandas placeholder for an empty name


def normalize_name(name: AssetName) -> str:
    """Return the case-folded alphanumeric characters of `name`, as a key for comparisons."""
    return re.sub(r"[\W_]+", "", str(name).casefold())
