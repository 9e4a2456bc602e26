"""The record of one checked statement, and the execution of a check."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from klplug.compiler.source_digest import get_source_digest
from klplug.components.base import Component
from klplug.components.fingerprint import OWN_PACKAGES, compute_digest
from klplug.errors import describe_failure
from klplug_derivations.symbolic.branches import describe_point
from klplug_derivations.symbolic.symbols import ProofError

SYMBOLIC, NUMERICAL = "symbolic", "numerical"
SCALAR = "scalar, so any N"
"""The dimension of a statement about the scalars m, v and C."""


@dataclass(frozen=True)
class Check:
    """One statement about one component, and whether it holds."""

    section: str
    component: str
    statement: str
    assumptions: tuple[str, ...]
    method: str
    """"symbolic" for a proof, or "numerical" for a test at finitely many points."""
    dimension: str
    """The numbers of assets that the result covers."""
    source_digest: str
    """The SHA-256 of klplug's sources, and of the component's code, formula, parameters and domain."""
    failure: str = ""
    point: Mapping[str, Any] | None = None
    """The input at which the statement fails."""
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether the statement holds."""
        return not self.failure

    def describe_failure(self) -> str:
        """Return one line that names the component, the statement and the point."""
        location = f" at {describe_point(self.point)}" if self.point else ""
        return f"{self.component}: {self.statement}: fails{location}: {self.failure}"

    def to_dict(self) -> dict[str, Any]:
        """Return the row of the JSON certificate."""
        fields = {key: value for key, value in vars(self).items() if key not in ("section", "details")}
        return {"ok": self.ok, **fields, **self.details}


class Obligation(NamedTuple):
    """A check that has not run. `test` raises `ProofError`, or returns fields of the check and further details."""

    check: Check
    test: Callable[[], Mapping[str, Any] | None]

    def run_test(self) -> Check:
        """Return the completed check. Any exception becomes its failure."""
        try:
            details = dict(self.test() or {})
        except ProofError as error:
            details = {"failure": str(error), "point": error.point, **error.details}
        except Exception as error:  # faulty kernels and plugins can raise anything
            details = {"failure": describe_failure(error)}
        fields = {key: details.pop(key) for key in ("method", "failure", "point") if key in details}
        assumptions = (*self.check.assumptions, *details.pop("assumptions", ()))
        return replace(self.check, **fields, assumptions=assumptions, details={**self.check.details, **details})


def compute_source_digest(*components: Component) -> str:
    """Return the digest of klplug's packages and of `components`."""
    digests = list(map(get_source_digest, sorted({*OWN_PACKAGES, "klplug_derivations"})))
    for component in components:
        source = getattr(component, "formula", None) or tuple(component.get_kernels().values())
        digests.append(compute_digest((source, str(component), getattr(component, "domain", None))))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()
