"""Matching of the names in the option `exclude` to columns and assets."""

from collections.abc import Iterable, Sequence

from klplug.errors import DataError
from klplug.tabular.options import ReaderOptions
from klplug.tabular.table import Table, clean_label, normalize_name
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName


class Exclusion:
    """The names in `exclude`, and which of them have matched a column or an asset so far."""

    def __init__(self, options: ReaderOptions, matched_names: Iterable[str] = ()) -> None:
        self.names = options.excluded_names
        self.matched_names = set(matched_names)

    def select_columns(self, table: Table) -> list[int]:
        """Return the columns that are not excluded by their full name or by their name in any header row."""
        columns = range(table.cells.shape[1])
        if not self.names:
            return list(columns)
        labels = [*map(table.format_column, columns), *(name for row in table.header for name in row)]
        excluded = {index % len(columns) for index in self._find_matches(labels)}
        return [column for column in columns if column not in excluded]

    def select_assets(self, assets: Sequence[AssetName]) -> list[int]:
        """Return the indices of the assets that are not excluded."""
        excluded = self._find_matches(assets)
        return [index for index in range(len(assets)) if index not in excluded]

    def select_table_assets(self, assets: Sequence[AssetName]) -> list[int]:
        """Like `select_assets`, but defer the exclusion of every asset, since other files may have more."""
        previous_names = set(self.matched_names)
        if indices := self.select_assets(assets):
            return indices
        self.matched_names = previous_names
        return list(range(len(assets)))

    def check_all_matched(self, assets: Sequence[AssetName]) -> None:
        """Reject a name that matched nothing, since the column that it was meant for would be traded."""
        if unknown_names := [name for name in self.names if name not in self.matched_names]:
            raise DataError(
                f"`exclude` {unknown_names[0]!r} is not a column or an asset; the assets are: {format_list(assets)}"
            )

    def _find_matches(self, labels: Sequence[AssetName]) -> set[int]:
        """Match each name exactly or, if it has no exact match, regardless of case and punctuation."""
        indices: set[int] = set()
        for name in self.names:
            text, key = str(clean_label(name)), normalize_name(name)
            matches = {index for index, label in enumerate(labels) if text and str(label) == text}
            if key and not matches and name not in self.matched_names:
                matches = {index for index, label in enumerate(labels) if normalize_name(label) == key}
            if matches:
                self.matched_names.add(name)
            indices |= matches
        return indices


def check_values_remain(count: int) -> None:
    """Raise `DataError` if the exclusions leave a `count` of 0 columns or assets."""
    if not count:
        raise DataError("`exclude` leaves no asset; exclude fewer names")
