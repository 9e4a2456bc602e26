"""Detection of a stray cell in an xlsx or ods sheet, before calamine allocates the whole rectangle that encloses it."""

import re
import zipfile
from functools import reduce
from pathlib import Path
from xml.etree import ElementTree

from klplug.errors import DataError

_MAX_EMPTY_CELL_COUNT = 2_000_000
_CHUNK_BYTES = 1 << 22
_DIMENSION_PATTERN = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL_PATTERN = re.compile(rb' r="([A-Z]+)(\d+)"[^>]*>\s*<(?:\w+:)?(?:v|is|f)\b')
_ODS_GAP_PATTERN = re.compile(rb'number-rows-repeated="(\d{6,})"')


def check_ods_extent(archive: zipfile.ZipFile) -> None:
    """Raise `DataError` if an ods sheet has a value below 100,000 repeated rows. Calamine loads all sheets at once."""
    if "content.xml" not in archive.namelist():
        return
    content = archive.read("content.xml")
    for gap in _ODS_GAP_PATTERN.finditer(content):
        if content.find(b"office:value-type=", gap.end(), content.find(b"</table:table>", gap.end())) >= 0:
            sheet_number = content.count(b"</table:table>", 0, gap.start()) + 1
            raise DataError(
                f"sheet number {sheet_number} has a cell that is {int(gap[1]):,} rows below the table; delete it"
            )


def check_sheet_extent(path: Path, sheet: str) -> None:
    """Raise `DataError` if the empty rows and columns of `sheet` have far more cells than the others."""
    with zipfile.ZipFile(path) as archive:
        if (member := _find_sheet_member(archive, sheet)) is None:
            return
        with archive.open(member) as file:
            chunk = file.read(4096)
            # The declared dimension is optional, and includes empty cells that have a format.
            if dimension := _DIMENSION_PATTERN.search(chunk):
                max_cell_count = max(_MAX_EMPTY_CELL_COUNT, member.file_size // 30)  # a cell has about 30 bytes
                if _parse_column(dimension[1]) * int(dimension[2]) <= max_cell_count:
                    return
            rows_by_column: dict[bytes, bytes] = {}
            columns_by_row: dict[bytes, bytes] = {}
            while True:
                next_chunk = file.read(_CHUNK_BYTES)
                cells = _FILLED_CELL_PATTERN.findall(chunk + next_chunk[:200])
                rows_by_column.update(cells)
                columns_by_row.update((row, column) for column, row in cells)
                if not (chunk := next_chunk):
                    break
    if not columns_by_row:
        return
    last_row, last_column = max(columns_by_row, key=int), max(rows_by_column, key=_parse_column)
    row_ratio, column_ratio = int(last_row) / len(columns_by_row), _parse_column(last_column) / len(rows_by_column)
    if len(columns_by_row) * len(rows_by_column) * (row_ratio * column_ratio - 2) > _MAX_EMPTY_CELL_COUNT:
        is_below = row_ratio > column_ratio
        cell = columns_by_row[last_row] + last_row if is_below else last_column + rows_by_column[last_column]
        raise DataError(
            f"cell {cell.decode()} of sheet {sheet!r} is far outside the table; delete it, or pass another `sheet`"
        )


def _find_sheet_member(archive: zipfile.ZipFile, sheet: str) -> zipfile.ZipInfo | None:
    """Return the archive member of `sheet`, or None if the archive is not an xlsx workbook."""
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        attributes = {entry.get("name"): entry.attrib for entry in workbook.iterfind(".//{*}sheet")}[sheet]
        identifier = {name.rpartition("}")[2]: value for name, value in attributes.items()}["id"]
        target = {entry.get("Id"): entry.attrib["Target"] for entry in relationships}[identifier]
        return archive.getinfo(f"xl/{target.removeprefix('/').removeprefix('xl/')}")
    except KeyError:
        return None


def _parse_column(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
