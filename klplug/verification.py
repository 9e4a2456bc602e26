"""Verification of constraints, links and claimed coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from klplug.components.curves import Constraint, Link
from klplug.utils.json_format import format_json
from klplug_derivations.checks import verification
from klplug_derivations.checks.certificate import Check

_SECTIONS = "curves", "steps", "claims", "kernels", "lemmas", "exact_solver", "errata", "lecture"


@dataclass(frozen=True, repr=False)
class VerificationReport:
    """The result of `verify`.

    Parameters
    ----------
    checks
        One record for each statement, with the attributes `ok`, `component`, `statement`, `assumptions`, `method`,
        `dimension`, `source_digest`, `failure` and `point`.
    tables
        Further data for the JSON document, by key.
    """

    checks: list[Check]
    tables: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether every statement holds."""
        return not self.failures

    @property
    def failures(self) -> list[str]:
        """One line for each statement that fails, which names the component, the statement and the point."""
        return [check.describe_failure() for check in self.checks if not check.ok]

    def to_json(self) -> str:
        """Return the certificate.

        Returns
        -------
        str
            A JSON object with `ok`, `failures`, and a list of checks for each section. NaN and infinity are null.
        """
        sections = {name: [check.to_dict() for check in self.checks if check.section == name] for name in _SECTIONS}
        document = {"ok": self.ok, "failures": self.failures, **verification.SETTINGS, **sections, **self.tables}
        return format_json(document)

    def __repr__(self) -> str:
        heading = f"<VerificationReport: {len(self.checks)} checks, {len(self.failures)} failed>"
        return "\n".join([heading, *self.failures])


def verify(
    constraint: Constraint | str | None = None, link: Link | str | None = None, claim: Mapping[str, str] | None = None
) -> VerificationReport:
    """Check a constraint and a link: their derivatives, their monotonicity, the lemmas, the kernels and optimality.

    With no arguments, it checks every registered constraint, link and regularizer, and the paper's 30 lemmas.

    Parameters
    ----------
    constraint
        A `Constraint`, a registered name or a formula in z. The default is each registered constraint, or "normal" if
        there is a `claim`.
    link
        A `Link`, a registered name or a formula in m. The default is each registered link, or "linear" if there is a
        `claim`.
    claim
        A formula for any of the coefficients "a", "b" and "c", in lam, lam1, v, phi, z, m, C and the parameters of the
        curves. It is parsed and never evaluated as Python.

    Returns
    -------
    VerificationReport
        The result of each check. A false statement is a failure in the report, and raises nothing.

    Raises
    ------
    ParameterError
        If a name is not registered, a formula or a claim is invalid, or a parameter has no value.
    """
    if constraint is None and link is None and claim is None:
        return VerificationReport(*verification.verify_installation())
    return VerificationReport(verification.verify_curves(constraint, link, {} if claim is None else claim))
