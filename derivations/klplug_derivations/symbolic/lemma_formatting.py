"""A derivation as text, as step-by-step LaTeX and as JSON."""

import string
from collections.abc import Mapping
from typing import Any, NamedTuple

import sympy

from klplug_derivations.symbolic import conditions, matrix_updates, scalar_lemmas
from klplug_derivations.symbolic.algebra import restore_powers
from klplug_derivations.symbolic.branches import describe_point
from klplug_derivations.symbolic.conditions import Condition
from klplug_derivations.symbolic.curve_models import CurveModel
from klplug_derivations.symbolic.derivation import BranchLemmas, Derivation
from klplug_derivations.symbolic.printers import format_latex, format_source, format_text
from klplug_derivations.symbolic.symbols import Expr, phi, root_u, tau, y


class FormulaTemplate(NamedTuple):
    """A statement as text and as LaTeX, with a `$name` placeholder for each formula."""

    text: str
    latex: str

    def substitute_formulas(self, formulas: Mapping[str, Expr], *, latex: bool) -> str:
        """Return the statement with each placeholder replaced by its entry in `formulas`, or `$alpha` by the root."""
        template = string.Template(self.latex if latex else self.text)
        format_formula, formulas = (
            format_latex if latex else format_text,
            {"alpha": scalar_lemmas.derive_root(), **formulas},
        )
        return template.substitute({name: format_formula(formulas[name]) for name in template.get_identifiers()})


DEFINITIONS = FormulaTemplate(
    "m = μ·x,  v = xᵀΣx,  x̄ = 1ᵀΣx/1ᵀΣ1,  C = xᵀΣ(x − x̄1),  z = y·f(m) − ε,  u = xᵀΣ₊x",
    r"m = \mu \cdot x, \quad v = x^\top \Sigma x, \quad \bar{x} = \frac{\mathbf{1}^\top \Sigma x}{\mathbf{1}^\top "
    r"\Sigma \mathbf{1}}, \quad C = x^\top \Sigma (x - \bar{x} \mathbf{1}), \quad z = y f(m) - \epsilon, \quad "
    r"u = x^\top \Sigma_+ x",
)
_COVARIANCE = (
    FormulaTemplate("Σ₊⁻¹ = Σ⁻¹ + q·xxᵀ,  q = $gain", r"\Sigma_+^{-1} = \Sigma^{-1} + $gain \, x x^\top"),
    FormulaTemplate("Σ₊ = Σ − β·ΣxxᵀΣ,  β = $beta", r"\Sigma_+ = \Sigma - $beta \, \Sigma x x^\top \Sigma"),
    FormulaTemplate("√u = $root_u", r"\sqrt{u} = $root_u"),
)
_MEAN = FormulaTemplate(
    "μ₊ = μ + τ·Σ(x − x̄1),  τ = $tau", r"\mu_+ = \mu + \tau \, \Sigma (x - \bar{x} \mathbf{1}), \quad \tau = $tau"
)
_MULTIPLIER = FormulaTemplate(
    "α = max(0, $alpha),  λ = $lam,  λ′ = $lam1",
    r"\alpha = \max\left(0, $alpha\right), \quad \lambda = $lam, \quad \lambda' = $lam1",
)
QUADRATIC = FormulaTemplate("a = $a,  b = $b,  c = $c", r"a = $a, \quad b = $b, \quad c = $c")
LEMMA_TEMPLATES = (*_COVARIANCE, _MEAN, _MULTIPLIER)
APPROXIMATED_QUANTITIES = {4: tau, 5: phi * root_u}
"""The quantity that a first-order lemma approximates, by lemma number."""

# The steps that lead to each lemma, as (explanation, equation). Only LaTeX prints them.
_STEPS = {
    1: (
        (
            r"With $H(t) = h(y f(t) - \epsilon)$ and multipliers $\alpha \geq 0$ and $\rho$, the Lagrangian is",
            r"L = \mathrm{KL}\left(\mathcal{N}(\mu_+, \Sigma_+) \,\|\, \mathcal{N}(\mu, \Sigma)\right) "
            r"+ \alpha \left(\phi \sqrt{u} - H(\mu_+ \cdot x)\right) + \rho \left(\mathbf{1} \cdot \mu_+ - 1\right)",
        ),
        (
            r"Set its gradient in $\Sigma_+$ to zero:",
            r"\frac{1}{2} \left(\Sigma^{-1} - \Sigma_+^{-1} + $gain \, x x^\top\right) = 0",
        ),
    ),
    2: (
        (
            r"The inverse has the form $\Sigma - \beta \, \Sigma x x^\top \Sigma$. Multiply it by Lemma 1:",
            r"q - \beta - q \beta v = 0, \quad q = $gain",
        ),
    ),
    3: (
        (
            r"Multiply Lemma 2 by $x$ on both sides. The result has one positive root in $\sqrt{u}$:",
            r"u + \alpha \phi v \sqrt{u} - v = 0",
        ),
    ),
    4: (
        (
            r"Set the gradient in $\mu_+$ to zero, and eliminate $\rho$ with $\mathbf{1} \cdot \mu_+ = 1$:",
            r"\tau = \alpha H'(m + \tau C)",
        ),
        (
            r"Expand $f$ to first order and $h$ to second order, and solve for $\tau$:",
            r"\tau = \alpha y f' \left(h' + y f' h'' C \tau\right)",
        ),
    ),
    5: (
        (
            r"The constraint binds. Expand it to first order in $\alpha$:",
            r"\phi \sqrt{u} = H(m + \tau C) \approx \lambda + \lambda' \alpha",
        ),
        (
            r"Substitute this into the equation of Lemma 3. Only the plus root has $\lambda + \lambda' \alpha > 0$:",
            r"(\lambda + \lambda' \alpha)^2 + \alpha \phi^2 v (\lambda + \lambda' \alpha) - \phi^2 v "
            r"= a \alpha^2 + b \alpha + c = 0",
        ),
    ),
}
_CONSEQUENCES = {
    conditions.UPDATE: "otherwise the constraint holds, and there is no update",
    conditions.GATE: "otherwise the gate is closed, and there is no update",
    conditions.POLE: "otherwise the mean step is floored at 0",
    conditions.MONOTONICITY: "not decided",
    conditions.LOG_CONCAVITY: "not decided",
}
_STATUS_TEXTS = {conditions.PROVED: "always holds", conditions.SAMPLED: "holds at the sampled points, not proved"}


class _LemmaWriter:
    """Accumulates the output lines, as text or LaTeX."""

    def __init__(self, *, latex: bool) -> None:
        self.is_latex = latex
        self.lines: list[str] = []

    def format_inline(self, expression: Expr) -> str:
        return f"${format_latex(expression)}$" if self.is_latex else format_text(expression)

    def write_paragraph(self, text: str) -> None:
        self.lines += ["", text]

    def write_equation(self, template: FormulaTemplate, formulas: Mapping[str, Expr]) -> None:
        equation = template.substitute_formulas(formulas, latex=self.is_latex)
        self.lines.append(rf"\[ {equation} \]" if self.is_latex else f"    {equation}")

    def write_definition(self, name: str, formula: Expr) -> None:
        self.write_equation(FormulaTemplate(f"{name} = $formula", f"{name} = $formula"), {"formula": formula})

    def write_curve(self, name: str, model: CurveModel) -> None:
        self.write_definition(f"{name}({model.variable})", restore_powers(model.expression))

    def write_lemma(self, number: int, formulas: scalar_lemmas.LemmaFormulas, dropped_term: Expr = 0) -> None:
        status = "exact"
        if dropped_term != 0:
            term, quantity = map(self.format_inline, (dropped_term, APPROXIMATED_QUANTITIES[number]))
            status = f"first-order: it drops {term} from {quantity}"
        self.write_paragraph(
            rf"\textbf{{Lemma {number}}} ({status})." if self.is_latex else f"Lemma {number} ({status})"
        )
        if self.is_latex:
            for explanation, equation in _STEPS[number]:
                self.lines.append(explanation)
                self.write_equation(FormulaTemplate("", equation), formulas._asdict())
            self.lines.append("Hence")
        self.write_equation(LEMMA_TEMPLATES[number - 1], formulas._asdict())

    def write_conditions(self, heading: str, items: list[Condition]) -> None:
        self.write_paragraph(heading)
        self.lines += [r"\begin{itemize}"] * self.is_latex
        for name, relation, status, point, direction in items:
            label = name if direction is None else f"{name}, {self.format_inline(sympy.Eq(y, direction))}"
            verdict = _STATUS_TEXTS.get(status, _CONSEQUENCES[name])
            if point:
                verdict = (
                    f"fails at ${describe_point(point)}$" if self.is_latex else f"fails at {describe_point(point)}"
                )
            line = f"{label}: {self.format_inline(relation)} ({verdict})"
            self.lines.append(rf"\item {line}" if self.is_latex else f"    {line}")
        self.lines += [r"\end{itemize}"] * self.is_latex

    def write_branch(self, lemmas: BranchLemmas) -> None:
        """Write Lemmas 4 and 5, the two that depend on h and f."""
        for symbol, derivative in lemmas.derivatives.items():
            self.write_definition((format_latex if self.is_latex else format_text)(symbol), derivative)
        for number, dropped_term in enumerate(lemmas.dropped_terms, 4):
            self.write_lemma(number, lemmas.formulas, dropped_term)
        for name in "abc":
            self.write_definition(name, getattr(lemmas.formulas, name))
        self.write_conditions("Conditions", lemmas.conditions)


def _list_models(derivation: Derivation) -> dict[str, CurveModel]:
    return {"f": derivation.f} if derivation.h is None else {"h": derivation.h, "f": derivation.f}


def _collect_parameters(derivation: Derivation) -> dict[Expr, Expr | None]:
    """Return the value of each parameter, or None for an arbitrary positive one."""
    return {
        symbol: model.values.get(symbol)
        for model in _list_models(derivation).values()
        for symbol in sorted(model.expression.free_symbols - {model.variable}, key=str)
    }


def format_derivation(derivation: Derivation, *, latex: bool) -> str:
    """Format the five lemmas and their conditions. LaTeX includes the steps that lead to each lemma."""
    writer = _LemmaWriter(latex=latex)
    writer.write_equation(DEFINITIONS, {})
    for name, model in _list_models(derivation).items():
        writer.write_curve(name, model)
    for number in (1, 2, 3):
        writer.write_lemma(number, scalar_lemmas.derive_general_lemmas())
    for relations, lemmas in derivation.branches:
        heading = f"Where {' and '.join(map(writer.format_inline, relations))}" if relations else "On the whole domain"
        if lemmas is None:
            writer.write_paragraph(f"{heading}, h or f is flat: the gate is closed, and there is no update.")
        else:
            writer.write_paragraph(f"{heading}:")
            writer.write_branch(lemmas)
    if derivation.breakpoint_conditions:
        writer.write_conditions("Conditions on the jumps between branches", derivation.breakpoint_conditions)
    notes = ["Log-concavity is needed only where h is positive. Without it, a step can have several local minima."]
    if len(derivation.branches) > 1:
        notes.append("Each lemma's status holds for a step that stays on its branch.")
    if parameters := _collect_parameters(derivation):
        assumptions = (
            writer.format_inline(symbol) + (" positive" if value is None else f" = {float(value):g}")
            for symbol, value in parameters.items()
        )
        notes.append(f"The branches and the conditions are decided for {', '.join(assumptions)}.")
    writer.write_paragraph("\n".join(notes))
    return "\n".join(writer.lines)


def _build_condition_record(condition: Condition) -> dict[str, Any]:
    return condition._asdict() | {"relation": format_source(condition.relation)}


def _build_branch_record(relations: list[Expr], lemmas: BranchLemmas | None) -> dict[str, Any]:
    record = {"where": list(map(format_source, relations)), "gate_closed": lemmas is None}
    if lemmas is None:
        return record
    return record | {
        "derivatives": {symbol.name: format_source(value) for symbol, value in lemmas.derivatives.items()},
        **{name: format_source(getattr(lemmas.formulas, name)) for name in ("tau", "lam", "lam1", "a", "b", "c")},
        "dropped_terms": {name: format_source(term) for name, term in lemmas.dropped_terms._asdict().items()},
        "conditions": list(map(_build_condition_record, lemmas.conditions)),
    }


def build_derivation_record(derivation: Derivation) -> dict[str, Any]:
    """Return the JSON document of `derivation`. Its formulas are in the syntax of claims."""
    general = scalar_lemmas.derive_general_lemmas()
    shared = {"q": general.gain, "beta": general.beta, "root_u": general.root_u, "alpha": scalar_lemmas.derive_root()}
    return {
        "constraint": derivation.h and format_source(restore_powers(derivation.h.expression)),
        "link": format_source(restore_powers(derivation.f.expression)),
        "parameters": {
            symbol.name: None if value is None else float(value)
            for symbol, value in _collect_parameters(derivation).items()
        },
        "dimension": matrix_updates.PROOF_DIMENSION,
        **{name: format_source(formula) for name, formula in shared.items()},
        "branches": [_build_branch_record(*branch) for branch in derivation.branches],
        "breakpoint_conditions": list(map(_build_condition_record, derivation.breakpoint_conditions)),
    }
