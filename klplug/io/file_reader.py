"""Loading the tables of one file, and the choice among the sheets of a workbook."""

from dataclasses import dataclass, replace
from pathlib import Path

from klplug.errors import DataError
from klplug.io.delimited import read_delimited
from klplug.io.errors import check_byte_count, wrap_read_errors
from klplug.io.excel import read_workbook
from klplug.io.matlab import read_matlab
from klplug.io.panel_merge import merge_asset_panels
from klplug.io.parquet import read_parquet
from klplug.tabular.column_roles import find_date_column
from klplug.tabular.exclusion import Exclusion
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel, build_panel
from klplug.tabular.table import Table, normalize_name
from klplug.utils.files import register_input_file
from klplug.utils.formatting import format_list

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class LoadedFile:
    """The tables of a file that may hold a market, and notes on how they were loaded."""

    path: Path
    tables: list[Table]
    notes: tuple[str, ...]

    @property
    def stem(self) -> str:
        """The file name without its suffixes."""
        return get_stem(self.path)

    def build_panel(self, options: ReaderOptions, *, is_single_asset: bool = False) -> Panel:
        """Convert the only table, or merge sheets that each hold one asset."""
        if len(self.tables) == 1:
            panel = build_panel(replace(self.tables[0], name=self.stem), options, is_single_asset=is_single_asset)
        elif is_single_asset:
            raise _make_ambiguous_sheet_error(self.tables)
        else:
            panel = _merge_sheets(self.tables, options)
        return replace(panel, notes=(*self.notes, *panel.notes))


def get_stem(path: Path) -> str:
    """Return the file name without its suffix, or without both suffixes if it is gzipped."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def load_file(path: Path, options: ReaderOptions) -> LoadedFile:
    """Load `path` in the format that its suffix indicates."""
    check_byte_count(path.stat().st_size, "the file")
    register_input_file(path)
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        tables, sheet_names = read_workbook(path, options.sheet)
        tables = _select_plausible_sheets(tables, options)
        names = [table.name for table in tables]
        ignored_names = format_list([name for name in sheet_names if name not in names])
        notes = (f"sheet {format_list(list(map(repr, names)), 3)} (not {ignored_names})",) if ignored_names else ()
        return LoadedFile(path, tables, notes)
    if suffix in PARQUET_SUFFIXES:
        return LoadedFile(path, [read_parquet(path)], ())
    if suffix == ".mat":
        return LoadedFile(path, [read_matlab(path)], ())
    table, text_notes = read_delimited(path, options.encoding)
    return LoadedFile(path, [table], text_notes)


def locate_date_column(table: Table, options: ReaderOptions) -> int | None:
    """Return the index of the column that `build_panel` takes the dates from, or None."""
    return find_date_column(table, options, Exclusion(options).select_columns(table))


def _select_plausible_sheets(tables: list[Table], options: ReaderOptions) -> list[Table]:
    """Omit sheets with one row, and summaries: sheets without dates that are shorter than one with dates."""
    tables = [table for table in tables if len(table.cells) > 1] or tables[:1]
    if len(tables) == 1:
        return tables
    has_dates = [_has_date_column(table, options) for table in tables]
    row_count = max(len(table.cells) * is_dated for table, is_dated in zip(tables, has_dates, strict=True))
    return [
        table for table, is_dated in zip(tables, has_dates, strict=True) if is_dated or len(table.cells) >= row_count
    ]


def _has_date_column(table: Table, options: ReaderOptions) -> bool:
    if options.date_column is not None:
        return bool(table.find_columns([normalize_name(options.date_column)]))
    return locate_date_column(table, options) is not None


def _merge_sheets(tables: list[Table], options: ReaderOptions) -> Panel:
    """Merge sheets that each hold one asset, under a common header or under the name of the sheet."""
    has_common_header = all(table.normalized_header[-1:] == tables[0].normalized_header[-1:] for table in tables)
    panels = []
    for table in tables:
        try:
            with wrap_read_errors(f"sheet {table.name!r}"):
                panel = build_panel(table, options)
        except DataError as error:
            raise DataError(f"{error}; to read one sheet, pass `sheet` with one of: {_format_names(tables)}") from None
        is_named_after_asset = normalize_name(table.name) in map(normalize_name, panel.assets)
        is_single_asset = len(panel.assets) == 1 or (panel.has_asset_column and is_named_after_asset)
        if not (is_single_asset and (has_common_header or is_named_after_asset)):
            raise _make_ambiguous_sheet_error(tables)
        panels.append((table.name, panel))
    return merge_asset_panels(panels)


def _format_names(tables: list[Table]) -> str:
    return format_list([table.name for table in tables])


def _make_ambiguous_sheet_error(tables: list[Table]) -> DataError:
    return DataError(f"several sheets could hold the market; pass `sheet` with one of: {_format_names(tables)}")
