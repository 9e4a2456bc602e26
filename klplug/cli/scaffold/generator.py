"""Generation of a plugin package from the files in the `template` directory."""

import re
from pathlib import Path
from string import Template

from klplug.errors import OutputError, ParameterError
from klplug.registry.registry import REGISTRY

_TEMPLATE_DIRECTORY = Path(__file__).with_name("template")
_OUTPUT_PATHS = {
    "pyproject.toml.txt": "pyproject.toml",
    "README.md.txt": "README.md",
    "plugin.py.txt": "$module.py",
    "test.py.txt": "tests/test_$module.py",
}


def write_package(name: str) -> Path:
    """Create the directory `name` with a plugin package in it, and return its path."""
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", name) or name.lower() == "none":
        raise ParameterError(
            f"invalid plugin name {name!r}: it must consist of letters, digits, - and _, start with a letter, "
            "end with a letter or digit, and not be 'none'"
        )
    plugin_name = re.sub(r"^klplug[-_]", "", name.lower())
    if plugin_name in REGISTRY.list_names("constraint") or plugin_name in ("builtin", "derivations"):
        raise ParameterError(f"the plugin name {name!r} is already in use; choose another")
    substitutions = {"name": plugin_name, "module": f"klplug_{plugin_name.replace('-', '_')}"}
    directory = Path(name)
    try:
        directory.mkdir()
        (directory / "tests").mkdir()
        for template_name, output_path in _OUTPUT_PATHS.items():
            text = Template((_TEMPLATE_DIRECTORY / template_name).read_text("utf-8")).substitute(substitutions)
            (directory / Template(output_path).substitute(substitutions)).write_text(text, "utf-8")
    except OSError as error:
        raise OutputError(f"cannot create {directory}: {error.strerror}") from error
    return directory
