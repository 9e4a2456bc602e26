"""The writer of CSV, TSV, Parquet and Excel tables."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import OutputError
from klplug.utils.calendar import get_local_days, is_daily
from klplug.utils.files import PathLike, write_atomically

_BINARY_SUFFIXES = (".parquet", ".pq", ".xlsx")
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".zst")  # pandas infers the compression from these
_UNSUPPORTED_SUFFIXES = (
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".ndjson", ".xml", ".yaml", ".yml", ".toml"),
    *(".html", ".htm", ".md", ".tex", ".pdf", ".docx", ".png", ".svg", ".feather", ".arrow", ".ipc", ".orc", ".avro"),
    *(".h5", ".hdf", ".hdf5", ".nc", ".mat", ".npy", ".npz", ".pkl", ".pickle", ".rds", ".rdata", ".dta", ".sav"),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".sql"),
)
_MAX_EXCEL_ROW_COUNT = 1_048_575  # below the header
_MAX_EXCEL_COLUMN_COUNT = 16_384
_MAX_EXCEL_TEXT_LENGTH = 32_767
_MAX_EXCEL_INTEGER = 10**15  # Excel keeps 15 digits
_MIN_EXCEL_DATE = datetime(1900, 3, 1)


def check_table_path(path: PathLike) -> None:
    """Raise `OutputError` if the suffix of `path` denotes a format that `write_table` does not write."""
    suffix = _get_format_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES or (suffix in _BINARY_SUFFIXES and suffix != Path(path).suffix.lower()):
        raise OutputError(f"cannot write {path}: unsupported table format; use .csv, .tsv, .parquet or .xlsx")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Atomically write `table` without its index: as Parquet, Excel or TSV if the suffix says so, otherwise as CSV."""
    check_table_path(path)
    suffix = _get_format_suffix(path)
    with write_atomically(path) as temporary_path:
        if suffix == ".xlsx":
            _check_excel_limits(table, path)
            _write_workbook(table, temporary_path)
        elif suffix in _BINARY_SUFFIXES:
            table.rename(columns=str).to_parquet(temporary_path, index=False)
        else:
            _write_delimited(table, temporary_path, "\t" if suffix in (".tsv", ".tab") else ",")


def _get_format_suffix(path: PathLike) -> str:
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSION_SUFFIXES else name.suffix


def _write_delimited(table: pd.DataFrame, path: Path, separator: str) -> None:
    escaped = table.copy(deep=False)
    for column, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            escaped.isetitem(column, table.iloc[:, column].map(_escape_formula).to_numpy())
    escaped.to_csv(path, sep=separator, index=False, header=[_escape_formula(str(name)) for name in table.columns])


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula (CSV injection)."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _check_excel_limits(table: pd.DataFrame, path: PathLike) -> None:
    text_columns = [table.iloc[:, column] for column, dtype in enumerate(table.dtypes) if dtype.kind == "O"]
    text_length = max((len(str(cell)) for cells in (table.columns, *text_columns) for cell in cells), default=0)
    for count, limit, unit in (
        (len(table), _MAX_EXCEL_ROW_COUNT, "rows"),
        (table.shape[1], _MAX_EXCEL_COLUMN_COUNT, "columns"),
        (text_length, _MAX_EXCEL_TEXT_LENGTH, "characters in a cell"),
    ):
        if count > limit:
            raise OutputError(
                f"cannot write {path}: {count:,} {unit} exceed Excel's limit of {limit:,}; use .csv or .parquet"
            )


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import FileCreateError

    table = table.copy(deep=False)
    date_columns = [column for column, dtype in enumerate(table.dtypes) if dtype.kind == "M"]
    has_times = False
    for column in date_columns:
        dates = pd.DatetimeIndex(table.iloc[:, column])
        if is_daily(dates):
            table.isetitem(column, get_local_days(dates).to_numpy())
        else:
            has_times = True
    date_format = "yyyy-mm-dd hh:mm:ss" if has_times else "yyyy-mm-dd"
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True, "default_date_format": date_format}
    try:
        with xlsxwriter.Workbook(path, options) as workbook:
            sheet = workbook.add_worksheet()
            sheet.freeze_panes(1, 0)
            for column in date_columns:
                sheet.set_column(column, column, len(date_format) + 2)
            for column, name in enumerate(table.columns):
                _write_cell(sheet, 0, column, str(name))
            for row, cells in enumerate(table.itertuples(index=False, name=None), 1):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell)
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError, which write_atomically reports


def _write_cell(sheet: Any, row: int, column: int, cell: Any) -> None:
    """Write `cell` with its type, or as text if Excel cannot represent it, as for a timestamp with a time zone."""
    if isinstance(cell, float | np.floating) and math.isfinite(cell):
        sheet.write_number(row, column, float(cell))
    elif pd.isna(cell) is True:
        return
    elif isinstance(cell, bool | np.bool_):
        sheet.write_boolean(row, column, bool(cell))
    elif isinstance(cell, int | np.integer) and abs(int(cell)) < _MAX_EXCEL_INTEGER:
        sheet.write_number(row, column, int(cell))
    elif isinstance(cell, datetime) and cell.tzinfo is None and cell >= _MIN_EXCEL_DATE:
        sheet.write_datetime(row, column, cell)
    elif (text := str(cell)).startswith("<r>") and text.endswith("</r>"):
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])  # write_string would emit this text as XML
    else:
        sheet.write_string(row, column, text)  # unlike write, this creates no formula or hyperlink
