"""`klplug plugins`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from klplug.cli import options
from klplug.cli.arguments import load_plugins
from klplug.cli.output import print_json, print_stderr, print_table
from klplug.errors import make_unknown_name_error

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def list_plugins(
    context: typer.Context, as_json: options.JsonFlag = False, plugin_paths: options.PluginFiles = None
) -> None:
    """List, check and create plugins. Without a command, list the registered items."""
    load_plugins(plugin_paths)
    if context.invoked_subcommand:
        return
    from klplug.registry.registry import HOOKS, REGISTRY
    from klplug.strategies.base import format_defaults

    records: list[dict[str, Any]] = [
        {
            "kind": kind,
            "name": name,
            "plugin": owner,
            "hindsight": getattr(item, "hindsight", False),
            "parameters": format_defaults(item) if kind == "strategy" else item.get_parameters(),
        }
        for kind, name, owner, item in sorted(REGISTRY.iter_entries(), key=lambda entry: list(HOOKS).index(entry.kind))
    ]
    if as_json:
        print_json({"plugins": records, "problems": REGISTRY.list_errors()})
        return
    rows = [
        [
            record["kind"],
            record["name"] + (" (hindsight)" if record["hindsight"] else ""),
            record["plugin"],
            ", ".join(record["parameters"]),
        ]
        for record in records
    ]
    print_table(["Kind", "Name", "Plugin", "Parameters"], rows, "", 4)
    for problem in REGISTRY.list_errors():
        print(f"problem: {problem}")


@app.command("check")
def check_plugins(
    targets: Annotated[
        list[str] | None,
        typer.Argument(help="Plugin names, plugin files, names of items, or formulas in z or m. [default: all]"),
    ] = None,
    plugin_paths: options.PluginFiles = None,
) -> None:
    """Run the plugin checks. Exit with code 1 if any fails."""
    from klplug.components.base import is_valid_name
    from klplug.components.curves import Constraint, Link
    from klplug.registry.registry import REGISTRY, Entry
    from klplug.testing.runner import run_checks

    paths = [*(plugin_paths or ()), *(Path(target) for target in targets or () if target.endswith(".py"))]
    selected_names = {target for target in targets or () if not target.endswith(".py")} | set(load_plugins(paths))
    entries = [
        entry for entry in REGISTRY.iter_entries() if not selected_names or selected_names & {entry.name, entry.owner}
    ]
    unknown_names = selected_names.difference(*((entry.name, entry.owner) for entry in entries))
    for text in sorted(name for name in unknown_names if not is_valid_name(name)):
        curve = (Constraint if re.search(r"\bz\b", text) else Link).named(text)
        entries.append(Entry(curve.kind, text, "", curve))
        unknown_names.remove(text)
    if unknown_names:
        plugin_names = dict.fromkeys(entry.owner for entry in REGISTRY.iter_entries())
        raise make_unknown_name_error("plugin", min(unknown_names), plugin_names)

    failures = [] if selected_names else list(REGISTRY.list_errors())
    passed_count = 0
    for entry in entries:
        check_results = list(run_checks(entry.item))
        entry_failures = [str(result) for result in check_results if result.problem]
        status = "FAILED" if entry_failures else "ok"
        print(f"{status:6} {entry.kind} {entry.name} ({len(check_results)} checks)", flush=True)
        failures += entry_failures
        passed_count += len(check_results) - len(entry_failures)
    print(*failures, f"{passed_count} checks passed, {len(failures)} failed", sep="\n")
    raise typer.Exit(1 if failures else 0)


@app.command("new")
def create_plugin(
    name: Annotated[str, typer.Argument(help="The name of the new directory and of its constraint.")],
) -> None:
    """Create an installable plugin package with tests."""
    from klplug.cli.scaffold.generator import write_package

    directory = write_package(name)
    print_stderr(
        f"Wrote {directory}. Install it with `pip install -e {directory}`, and test it with `pytest {directory}`."
    )
