"""Validation of output paths before a command starts its work."""

from collections.abc import Iterable
from pathlib import Path

from klplug.cli.data_source import locate_source
from klplug.errors import OutputError


def check_output_paths(
    output_paths: Iterable[Path | None],
    data_sources: Iterable[str],
    other_input_paths: Iterable[Path] | None,
    table_path: Path | None = None,
) -> None:
    """Raise `OutputError` if an output cannot be written, or would overwrite an input or another output."""
    if table_path:
        from klplug.io.export import check_table_path

        check_table_path(table_path)
    input_paths = [path for path in (*map(locate_source, data_sources), *(other_input_paths or ())) if path.exists()]
    seen_paths: set[Path] = set()
    for output_path in filter(None, [table_path, *output_paths]):
        resolved_path = output_path.resolve()
        for input_path in input_paths:
            if resolved_path.exists() and resolved_path.samefile(input_path):
                raise OutputError(f"{output_path} is an input of this command; choose another output path")
            if input_path.is_dir() and input_path.resolve() in resolved_path.parents:
                raise OutputError(f"{output_path} is inside the input directory {input_path}; choose a path outside it")
        if resolved_path in seen_paths:
            raise OutputError(f"{output_path} is given for two outputs; use a different path for each")
        if resolved_path.exists() and not resolved_path.is_file():
            raise OutputError(f"cannot write {output_path}: it is not a regular file")
        if not resolved_path.parent.is_dir():
            raise OutputError(f"cannot write {output_path}: the directory {output_path.parent} does not exist")
        seen_paths.add(resolved_path)
