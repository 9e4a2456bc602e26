"""The `klplug derive` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from klplug.cli.arguments import load_plugins
from klplug.cli.options import JsonFlag, PluginFiles
from klplug.cli.output import print_json
from klplug.errors import ParameterError


def run_derive(
    constraint: Annotated[
        str | None, Argument(metavar="FORMULA", help="A formula in z, or a constraint's name. The default is any h.")
    ] = None,
    link: Annotated[str | None, Option(help="A link's name, or a formula in m. The default is linear.")] = None,
    latex: Annotated[bool, Option("--latex", help="Print the derivation step by step, as LaTeX.")] = False,
    as_json: JsonFlag = False,
    write: Annotated[bool, Option("--write", help="In a checkout, regenerate coefficients.py and lemmas.md.")] = False,
    plugin: PluginFiles = None,
) -> None:
    """Print the five lemmas for a constraint, and the conditions under which they hold."""
    if write:
        if constraint is not None or link is not None or latex or as_json or plugin:
            raise ParameterError(
                "--write regenerates the generated files of a checkout, and takes no formula or other option"
            )
        from klplug_derivations.codegen.regenerate import regenerate_files

        for path, has_changed in regenerate_files(Path.cwd()):
            print(f"{'wrote' if has_changed else 'up to date:'} {path}")
        return

    if latex and as_json:
        raise ParameterError("--latex and --json are different output formats; give only one")
    from klplug_derivations.symbolic.derivation import derive_lemmas
    from klplug_derivations.symbolic.lemma_formatting import build_derivation_record, format_derivation

    load_plugins(plugin)
    derivation = derive_lemmas(constraint, "linear" if link is None else link)
    if as_json:
        print_json(build_derivation_record(derivation))
    else:
        print(format_derivation(derivation, latex=latex))
