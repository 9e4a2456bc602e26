"""Rendering of HTML pages from autoescaping Jinja templates."""

import importlib.metadata
import json
from functools import cache
from typing import Any, NamedTuple

import jinja2
from plotly.offline import get_plotlyjs

from klplug.report.style import PLOTLY_CONFIG
from klplug.report.tables import TextTable
from klplug.utils.files import PathLike, write_atomically
from klplug.utils.formatting import truncate_text

MAX_LISTED_ROWS = 200
_MAX_METADATA_LENGTH = 200_000


class ReportSection(NamedTuple):
    """A titled section of a page, with a chart, a table or a list of metadata."""

    title: str
    note: str = ""
    chart: Any = None
    table: TextTable | None = None
    metadata: dict[str, str] | None = None
    is_half_width: bool = False


def build_list_section(
    title: str, note: str, header: list[str], rows: list[list[str]], text_column_count: int, row_count: int = 0
) -> ReportSection:
    """Return a table of the first `MAX_LISTED_ROWS` rows. `row_count` is the total, if `rows` is already truncated."""
    if (row_count := row_count or len(rows)) > MAX_LISTED_ROWS:
        note += f" The first {MAX_LISTED_ROWS} of {row_count:,} are shown; the result has all of them."
    return ReportSection(title, note, table=TextTable(header, rows[:MAX_LISTED_ROWS], text_column_count))


def render_template(name: str, /, **variables: Any) -> str:
    """Render the file `name` of the `templates` directory."""
    return _get_environment().get_template(name).render(variables)


def write_page(
    path: PathLike, title: str, summary: str, sections: list[ReportSection], metadata: dict[str, str]
) -> None:
    """Write a self-contained page atomically. Its last section lists `metadata` and the version of klplug."""
    metadata = {key: truncate_text(value, _MAX_METADATA_LENGTH) for key, value in metadata.items()}
    metadata["klplug"] = importlib.metadata.version("klplug")
    page = render_template(
        "page.html",
        title=truncate_text(title, 120),
        summary=truncate_text(summary, 600),
        sections=[*sections, ReportSection("Record", metadata=metadata)],
        plotly_script=get_plotlyjs(),
        plotly_config=PLOTLY_CONFIG,
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


@cache
def _get_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("klplug.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["serialize_figure"] = lambda figure: json.loads(figure.to_json())
    return environment
