"""The `klplug verify` command."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from klplug.cli.arguments import load_plugins
from klplug.cli.options import JsonFlag, PluginFiles
from klplug.cli.output import print_stderr, print_table
from klplug.errors import ParameterError

if TYPE_CHECKING:
    from klplug_derivations.checks.certificate import Check

_ERROR_COLUMNS = {"ordinary_error": "error: ordinary", "near_degenerate_error": "near-degenerate"}


def run_verify(
    constraint: Annotated[str | None, Option(help="Check only this constraint: a name, or a formula in z.")] = None,
    link: Annotated[str | None, Option(help="Check only this link: a name, or a formula in m.")] = None,
    claim: Annotated[
        list[str] | None, Option(help="Prove or refute a, b or c, such as 'c=lam**2 - v*phi**2'. Repeatable.")
    ] = None,
    plugin: PluginFiles = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the lemmas, the kernels and every loaded constraint and link."""
    claims = _parse_claims(claim) if claim else None
    from klplug.verification import verify

    load_plugins(plugin)
    report = verify(constraint, link, claims)
    if as_json:
        print(report.to_json())
    else:
        for section, print_section in _SECTION_PRINTERS.items():
            if checks := [check for check in report.checks if check.section == section]:
                print_section(checks)
                print()
        print("All checks passed." if report.ok else "Verification FAILED.", flush=True)
    for failure in report.failures:
        print_stderr(f"failed: {failure}")
    if not report.ok:
        raise Exit(1)


def _parse_claims(texts: list[str]) -> dict[str, str]:
    claims = {}
    for text in texts:
        name, separator, formula = (part.strip() for part in text.partition("="))
        if not separator:
            raise ParameterError(f"--claim takes a=FORMULA, b=FORMULA or c=FORMULA, got {text[:80]!r}")
        if name in claims:
            raise ParameterError(f"--claim gives {name[:80]} twice")
        claims[name] = formula
    return claims


def _format_status(*checks: Check) -> str:
    return "ok" if all(check.ok for check in checks) else "FAILED"


def _format_error(check: Check, key: str = "max_error") -> str:
    return f"{check.details[key]:.1e}" if key in check.details else ""


def _format_error_cells(check: Check) -> tuple[str, ...]:
    return *(_format_error(check, key) for key in _ERROR_COLUMNS), _format_status(check)


def _format_variant(check: Check) -> str:
    return "{constraint}/{link}".format(**check.details)


def _group_checks[K: Hashable](checks: list[Check], get_key: Callable[[Check], K]) -> dict[K, list[Check]]:
    groups: dict[K, list[Check]] = {}
    for check in checks:
        groups.setdefault(get_key(check), []).append(check)
    return groups


def _make_statement_printer(title: str) -> Callable[[list[Check]], None]:
    def print_statements(checks: list[Check]) -> None:
        rows = [
            (
                "" if index else component,
                _format_statement(check),
                check.method,
                _format_error(check),
                _format_status(check),
            )
            for component, group in _group_checks(checks, lambda check: check.component).items()
            for index, check in enumerate(group)
        ]
        print_table(("component", "statement", "method", "error", ""), rows, title, text_column_count=3)

    return print_statements


def _format_statement(check: Check) -> str:
    outcomes = check.details.get("outcomes", ())
    return f"{check.statement} ({outcomes[0]})" if len(outcomes) == 1 else check.statement


def _print_lemmas(checks: list[Check]) -> None:
    rows = [
        (
            check.details["number"],
            _format_variant(check),
            *(check.details[key] or "" for key in ("quantity", "status", "drops")),
            *_format_error_cells(check),
        )
        for check in checks
    ]
    header = "lemma", "variant", "gives", "status", "drops", *_ERROR_COLUMNS.values(), ""
    print_table(header, rows, "The lemmas, and their kernels' largest relative error", text_column_count=5)
    print(f"The proofs use {checks[0].dimension}.")


def _print_exact_solver(checks: list[Check]) -> None:
    rows = [(_format_variant(check), *_format_error_cells(check)) for check in checks]
    print_table(("variant", *_ERROR_COLUMNS.values(), ""), rows, "The exact solver")


def _print_lecture(checks: list[Check]) -> None:
    rows = [
        (*key, ", ".join(check.component for check in group), _format_status(*group))
        for statement_checks in _group_checks(checks, lambda check: check.statement).values()
        for key, group in _group_checks(
            statement_checks, lambda check: (check.statement, check.method, check.dimension)
        ).items()
    ]
    print_table(("statement", "method", "dimension", "for", ""), rows, "The lecture's statements", text_column_count=4)


def _print_errata(checks: list[Check]) -> None:
    print(f"Errata ({checks[0].assumptions[0]})")
    for check in checks:
        print(f"{check.component}: {check.statement}")
        print(f"    {check.details.get('demonstration', '')}  {_format_status(check)}")


_SECTION_PRINTERS = {
    "lemmas": _print_lemmas,
    "exact_solver": _print_exact_solver,
    "kernels": _make_statement_printer("The kernels"),
    "lecture": _print_lecture,
    "errata": _print_errata,
    "curves": _make_statement_printer("Constraints and links"),
    "steps": _make_statement_printer("Their steps"),
    "claims": _make_statement_printer("Claims"),
}
