"""MkDocs hooks that build the site from pages written to be read in the repository."""

import re
from pathlib import Path

from mkdocs.structure.files import File

README_PATH = Path(__file__).parents[1] / "README.md"
PARENT_DIRECTORY_LINK = re.compile(r"\[([^\[\]]+)\]\(\.\./[^)]*\)")


def on_files(files, config):
    """Add README.md as the index page, with its links made relative to docs/."""
    markdown = re.sub(r"\]\((?!https?:|#)", "](../", README_PATH.read_text("utf-8")).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=markdown))
    return files


def on_page_markdown(markdown, **_):
    """Replace each link to a file outside docs/, which the site does not contain, with the link's text."""
    return PARENT_DIRECTORY_LINK.sub(r"\1", markdown)
