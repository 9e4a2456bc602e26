"""Reading a directory with one file per asset, or one file per date or range of dates."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from klplug.errors import DataError
from klplug.io.concatenation import concatenate_files, is_split_by_date
from klplug.io.errors import NoNumbersError, check_byte_count, wrap_read_errors
from klplug.io.file_reader import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, LoadedFile, get_stem, load_file
from klplug.io.panel_merge import merge_asset_panels
from klplug.tabular.exclusion import Exclusion, check_values_remain
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel
from klplug.utils.formatting import format_list

_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES)


def read_directory(directory: Path, options: ReaderOptions) -> Panel:
    """Combine the files of `directory` that have numeric rows, and list the other entries in a note."""
    entries = sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    paths = [
        path
        for path in entries
        if path.is_file() and path.suffix.lower() in _SUFFIXES and path.stem.lower() != "readme"
    ]
    exclusion = Exclusion(options)
    paths = [paths[index] for index in exclusion.select_assets(list(map(get_stem, paths)))]
    if exclusion.matched_names:
        check_values_remain(len(paths))
    check_byte_count(sum(path.stat().st_size for path in paths), "the directory")
    loaded_paths = set()

    def load_files() -> Iterator[LoadedFile]:
        for path in paths:
            with suppress(NoNumbersError), wrap_read_errors(path.name):
                yield load_file(path, options)
                loaded_paths.add(path)

    panel = _combine_files(load_files(), options)
    panel = replace(panel, excluded_names=panel.excluded_names | exclusion.matched_names)
    if ignored_names := [path.name for path in entries if path not in loaded_paths]:
        return replace(panel, notes=(*panel.notes, f"ignored {format_list(ignored_names, 3)}"))
    return panel


def _combine_files(remaining_files: Iterator[LoadedFile], options: ReaderOptions) -> Panel:
    """Concatenate or join the files. Those of single assets are converted one at a time, to save memory."""
    if not (files := list(islice(remaining_files, 2))):
        raise DataError(f"the directory has no file with numeric rows and a suffix in {', '.join(_SUFFIXES)}")
    if is_split_by_date(files, options):
        files += remaining_files
        if is_split_by_date(files, options) and len((panel := concatenate_files(files, options)).assets) > 1:
            return panel
    panels = []
    for file in chain(files, remaining_files):
        with wrap_read_errors(file.path.name):
            panels.append((file.stem, file.build_panel(options, is_single_asset=True)))
    return merge_asset_panels(panels)
