"""The Typer application.

Commands import the library inside their bodies, so that `--help` does not import NumPy, pandas or Numba.
"""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from klplug.cli.commands import plugins
from klplug.cli.commands.backtest import run_backtest, run_demo
from klplug.cli.commands.compare_solvers import run_compare_solvers
from klplug.cli.commands.conjectures import run_conjectures
from klplug.cli.commands.derive import run_derive
from klplug.cli.commands.next import run_next
from klplug.cli.commands.sweep import run_sweep
from klplug.cli.commands.verify import run_verify
from klplug.cli.commands.walk_forward import run_walk_forward
from klplug.cli.diagnostics import report_compilation, report_diagnostics
from klplug.cli.typer_extensions import KlplugCommand, expand_option_groups

app = typer.Typer(
    help="Online portfolio selection on the Kullback-Leibler simplex.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": run_demo,
    "backtest": run_backtest,
    "sweep": run_sweep,
    "walk-forward": run_walk_forward,
    "next": run_next,
    "verify": run_verify,
    "derive": run_derive,
    "compare-solvers": run_compare_solvers,
    "conjectures": run_conjectures,
}
for name, command in _COMMANDS.items():
    settings = {"ignore_unknown_options": name == "derive"}  # a formula such as "-exp(-z)" starts with a dash
    app.command(name, cls=KlplugCommand, context_settings=settings)(expand_option_groups(command))
app.add_typer(plugins.app, name="plugins")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        import importlib.metadata

        print(f"klplug {importlib.metadata.version('klplug')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Declare the options that precede the command; their callbacks handle them."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command line on `arguments`, by default `sys.argv[1:]`, and raise `SystemExit` with its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # encodings such as cp1252 have no Greek letters
    with report_compilation(), report_diagnostics():
        app(arguments, prog_name="klplug")
