"""The cells of a checkpoint as a DataFrame."""

import math
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import emit_warning
from klplug.stats.sharpe import compute_sharpe_from_sums
from klplug.sweeps.cell_metrics import get_column_dtype, get_column_name
from klplug.sweeps.checkpoint import Format1Cell, StoredCell, open_checkpoint
from klplug.utils.files import PathLike
from klplug.utils.typing import FloatArray

_FORMAT_1_METRICS = (
    "final_wealth final_log_wealth annual_return volatility sharpe sortino max_drawdown calmar turnover "
    "periods updates closed_gates floored_steps unmet_constraints ruined hindsight"
)


def read_checkpoint(path: PathLike) -> pd.DataFrame:
    """Read the cells that a sweep's checkpoint stores, in any format. The file is not changed.

    Parameters
    ----------
    path
        The file that was passed to `sweep` as `checkpoint`.

    Returns
    -------
    pandas.DataFrame
        One row for each stored cell, with the column names of `Sweep.table`, and `format`. Format 1 did not store a
        cell's market, terms or parameters; its cells come first, and have their index in the original table in `row`.

    Raises
    ------
    StateError
        If the file is not a readable checkpoint, or a running sweep has locked it.
    """
    with open_checkpoint(path, is_writable=False) as checkpoint:
        format_1_cells, cells = checkpoint.read_format_1_cells(), list(checkpoint.iter_cells())
    if damaged_count := sum(cell is None for cell in cells):
        emit_warning(f"{damaged_count:,} rows of {path} have a wrong checksum and are omitted")
    intact_cells = list(filter(None, cells))
    label_columns = list(dict.fromkeys(name for cell in intact_cells for name in cell.metadata["labels"]))
    records = [
        *map(_convert_format_1_cell, format_1_cells),
        *(_convert_cell(cell, label_columns) for cell in intact_cells),
    ]
    table = pd.DataFrame(records, columns=None if records else _FORMAT_1_METRICS.split())
    for name in table.columns.difference(label_columns):
        dtype = "Int64" if name in ("format", "row") else "string" if name in ("warning", "error") else None
        table[name] = table[name].astype(dtype or get_column_dtype(name))  # type: ignore[call-overload]
    return table[[*label_columns, *table.columns.drop(label_columns)]]


def _convert_cell(cell: StoredCell, label_columns: list[str]) -> dict[str, Any]:
    metadata = cell.metadata
    record = _unpack_metrics(cell.metrics, metadata["metrics"], metadata["periods"], metadata["periods_per_year"])
    record = {get_column_name(name, label_columns): value for name, value in record.items()}
    return dict(metadata["labels"]) | record | {"warning": metadata["warning"], "error": None, "format": 2}


def _convert_format_1_cell(cell: Format1Cell) -> dict[str, Any]:
    metrics, error = cell.metrics, "the cell failed" if cell.has_failed else None
    values = dict(zip(_FORMAT_1_METRICS.split(), metrics.tolist(), strict=False))
    # Format 1 has no checksum, but an intact row has periods >= 1 and final_wealth == exp(final_log_wealth).
    with np.errstate(all="ignore"):
        is_intact = values["periods"] >= 1 and np.isclose(np.exp(values["final_log_wealth"]), values["final_wealth"])
        # The periods per year were not stored, and follow from the definition of the annual return.
        periods_per_year = np.log1p(values["annual_return"]) * values["periods"] / values["final_log_wealth"]
    if not (is_intact or error):
        metrics, error = np.full_like(metrics, math.nan), "the stored row is damaged"
    record = _unpack_metrics(metrics, _FORMAT_1_METRICS, values["periods"], periods_per_year)
    return record | {"warning": cell.warning, "error": error, "format": 1, "row": cell.row}


def _unpack_metrics(metrics: FloatArray, names: str, period_count: float, periods_per_year: float) -> dict[str, Any]:
    """Split `metrics`: the values of `names`, then sums of the excess returns, then sums of their squares."""
    record = dict(zip(names.split(), metrics.tolist(), strict=False))
    return_sums, square_sums = metrics[len(record) :].reshape(2, -1).sum(axis=1)
    with np.errstate(invalid="ignore"):
        excess_sharpe = compute_sharpe_from_sums(return_sums, square_sums, period_count) * np.sqrt(periods_per_year)
    return record | {"excess_sharpe": float(excess_sharpe)}
