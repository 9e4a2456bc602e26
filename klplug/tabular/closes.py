"""The unadjusted closes of a table's last date, at which orders are priced if the values are adjusted closes."""

from collections.abc import Mapping

import numpy as np

from klplug.tabular.categorical import EncodedColumn
from klplug.tabular.number_parser import parse_numbers
from klplug.tabular.table import Table, clean_label
from klplug.utils.typing import AssetName


def read_last_closes(
    table: Table, dates: EncodedColumn, close_columns: Mapping[AssetName, int], asset_column: int | None
) -> dict[str, float]:
    """Return each valid close by the text of its asset's name. `close_columns` has one entry for a long table."""
    rows, columns = np.flatnonzero(dates.codes == len(dates.categories) - 1), list(close_columns.values())
    if asset_column is None:
        names, cells = list(close_columns), table.cells.iloc[rows[0]].iloc[columns]
    else:
        names, cells = list(map(clean_label, table.cells[asset_column].iloc[rows])), table.cells[columns[0]].iloc[rows]
    has_text = not set(columns).isdisjoint(table.text_columns)
    closes = parse_numbers(cells, table.decimal_mark)[0] if has_text else cells.to_numpy(float, na_value=np.nan)
    return {str(name): close for name, close in zip(names, closes.tolist(), strict=True) if 0 < close < np.inf}
