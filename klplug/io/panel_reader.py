"""Reading a panel from a file or a directory."""

from pathlib import Path

from klplug.errors import ParameterError
from klplug.io.directory import read_directory
from klplug.io.file_reader import WORKBOOK_SUFFIXES, load_file
from klplug.io.panel_merge import merge_renamed_asset
from klplug.tabular.options import ReaderOptions
from klplug.tabular.panel import Panel
from klplug.tabular.table import normalize_name
from klplug.utils.files import PathLike


def read_panel(path: PathLike, options: ReaderOptions) -> tuple[Panel, str]:
    """Return the panel at `path`, and the name of the file or directory without its suffixes."""
    source = Path(path).expanduser()
    if source.is_dir():
        return read_directory(source, options), source.resolve().name
    if options.sheet is not None and source.suffix.lower() not in WORKBOOK_SUFFIXES:
        raise ParameterError(f"`sheet` applies only to a workbook ({', '.join(WORKBOOK_SUFFIXES)}), not to {path}")
    file = load_file(source, options)
    panel = file.build_panel(options)
    if normalize_name(file.stem) in map(normalize_name, panel.assets):
        panel = merge_renamed_asset(panel)
    return panel, file.stem
