"""The reader of Excel and OpenDocument workbooks."""

import zipfile
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from klplug.errors import DataError
from klplug.io.errors import NoNumbersError, check_byte_count, wrap_format_errors
from klplug.io.header_detection import SAMPLE_ROW_COUNT, extract_header, find_first_data_row
from klplug.io.sheet_extent import check_ods_extent, check_sheet_extent
from klplug.tabular.table import Table
from klplug.utils.formatting import format_list
from klplug.utils.typing import BoolArray

_MAX_EMPTY_RUN = 10  # longer runs of empty rows or columns are truncated


def read_workbook(path: Path, sheet: str | None) -> tuple[list[Table], list[str]]:
    """Return the table in `sheet` or, if None, in each visible sheet with numeric rows, and the names of all sheets."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    tables = []
    with wrap_format_errors("spreadsheet"):
        if is_archive := zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_byte_count(sum(member.file_size for member in archive.infolist()), "the decompressed workbook")
                check_ods_extent(archive)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            worksheets = [entry for entry in workbook.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
            names = [entry.name for entry in worksheets]
            visible_names = [entry.name for entry in worksheets if entry.visible == SheetVisibleEnum.Visible]
            for name in visible_names if sheet is None else [_match_sheet_name(sheet, names)]:
                if is_archive:
                    check_sheet_extent(path, name)
                rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                with suppress(NoNumbersError):  # a text-only sheet
                    tables.append(_convert_rows(rows, name))
    if tables:
        return tables, names
    if sheet is not None:
        raise DataError(f"sheet {sheet!r} has no rows of numbers; the sheets are: {format_list(names)}")
    if hidden_names := [name for name in names if name not in visible_names]:
        raise DataError(
            f"no visible sheet has rows of numbers; to read a hidden one, pass `sheet` with one of: "
            f"{format_list(hidden_names)}"
        )
    raise NoNumbersError("no sheet has rows of numbers")


def _match_sheet_name(sheet: str, names: list[str]) -> str:
    for name in (sheet, *names):
        if name in names and name.strip().casefold() == str(sheet).strip().casefold():
            return name
    raise DataError(f"`sheet` {sheet!r} is not in the workbook; the sheets are: {format_list(names)}")


def _convert_rows(rows: list[list[Any]], name: str) -> Table:
    row_indices = _truncate_empty_runs(np.array([row.count("") < len(row) for row in rows], bool))
    values = np.array([rows[index] for index in row_indices], object, ndmin=2)
    values = np.frompyfunc(_convert_cell, 1, 1)(values[:, _truncate_empty_runs((values != "").any(axis=0))])
    sample = [[str(cell).strip() for cell in row] for row in values[:SAMPLE_ROW_COUNT]]
    first_row = find_first_data_row(sample)
    values = values[first_row:]
    cells = pd.DataFrame(np.where(values == "", np.nan, values), pd.Index(row_indices[first_row:]) + 1, dtype=object)
    header = extract_header(sample[:first_row], values.shape[1])
    return Table(cells.infer_objects(), header, name=name, has_line_numbers=True)


def _truncate_empty_runs(has_value: BoolArray) -> list[int]:
    """Return the indices that are at most `_MAX_EMPTY_RUN` after an index with a value, or after the start."""
    indices = np.arange(len(has_value))
    distances = indices - np.maximum.accumulate(np.where(has_value, indices, 0))
    return np.flatnonzero(distances <= _MAX_EMPTY_RUN).tolist()


def _convert_cell(cell: Any) -> Any:
    """Restore integers, which workbooks store as floats, and give dates the type that pandas infers a dtype from."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() else cell
    return datetime(cell.year, cell.month, cell.day) if type(cell) is date else cell
