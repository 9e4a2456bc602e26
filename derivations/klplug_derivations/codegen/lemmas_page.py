"""Generator of docs/lemmas.md. The page contains no machine-dependent values."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from string import Template

from klplug.testing.regularizers import REGULARIZER_CHECKS
from klplug_derivations.checks import accuracy, errata, invariance, mirror_descent
from klplug_derivations.checks.lemmas import LEMMAS, QUANTITIES, VARIANTS, Lemma, format_kernel_name
from klplug_derivations.symbolic import lemma_formatting, matrix_updates, scalar_lemmas
from klplug_derivations.symbolic.branches import derive_variant
from klplug_derivations.symbolic.evaluation import DIGIT_COUNT
from klplug_derivations.symbolic.printers import format_latex, format_text
from klplug_derivations.symbolic.symbols import assert_claim


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def format_row(cells: Sequence[object]) -> str:
        return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def _format_display_math(*formulas: str) -> str:
    return "\n\n".join(f"```math\n{formula}\n```" for formula in formulas)


def _format_inline_math(formula: str) -> str:
    return f"$`{formula}`$"


def _escape_asterisks(text: str) -> str:
    return text.replace("*", r"\*")


def _get_docstring_summary(function: object) -> str:
    """Return the first paragraph of the docstring of `function`, on one line."""
    return (inspect.getdoc(function) or "").partition("\n\n")[0].replace("\n", " ")


def _build_lemma_row(lemma: Lemma) -> Sequence[object]:
    formulas = derive_variant(*lemma.variant)[0]._asdict()
    index = QUANTITIES.index(lemma.quantity)
    statement = lemma_formatting.LEMMA_TEMPLATES[index].substitute_formulas(formulas, latex=True)
    status, regions = lemma.determine_status()
    status += "".join(f" for {region}" for region in regions)
    if (dropped_term := lemma.derive_dropped_term()) != 0:
        quantity = format_text(lemma_formatting.APPROXIMATED_QUANTITIES[index + 1])
        status += f": drops {_format_inline_math(format_latex(dropped_term))} from {quantity}"
    kernel_names = ", ".join(f"`{format_kernel_name(kernel)}`" for kernel in lemma.get_kernels())
    return lemma.number, _format_inline_math(statement), status, kernel_names


def _format_variant_sections() -> Iterator[str]:
    for variant in VARIANTS:
        yield "### {}, {}".format(*variant)
        rows = (_build_lemma_row(lemma) for lemma in LEMMAS if lemma.variant == variant)
        yield _format_table(("Lemma", "Statement", "Status", "Kernels"), rows)


def _build_erratum_row(erratum: errata.Erratum) -> Sequence[str]:
    is_confirmed, evidence = erratum.demonstrate()
    assert_claim(is_confirmed, f"{erratum.location} contains an error")
    return erratum.location, _escape_asterisks(erratum.description), _escape_asterisks(evidence)


def _format_errata_table(source: str) -> str:
    rows = (_build_erratum_row(erratum) for erratum in errata.ERRATA if erratum.source == source)
    return _format_table(("Location", "Error", "Demonstration"), rows)


def _format_invariance_table() -> str:
    rows = (
        (
            optimum.divergence,
            ", ".join(f"{weight:.3f}".replace("-", "−") for weight in optimum.mean),
            *(f"{value:.3f}" for value in (optimum.deviation, optimum.min_divergence, optimum.lemma_divergence)),
        )
        for optimum in invariance.compute_optima()
    )
    header = "Divergence", "Optimal μ₊", "Optimal √u", "Minimum divergence", "Divergence of the lemmas' step"
    return _format_table(header, rows)


def _format_lecture_table() -> str:
    results = [obligation.run_test() for obligation in mirror_descent.list_proofs()]
    assert_claim(all(result.ok for result in results), "the lecture's statements hold")
    rows = (
        (
            name,
            _escape_asterisks(_get_docstring_summary(check)),
            ", ".join(result.component for result in results if result.statement == name) or "none",
        )
        for name, check in REGULARIZER_CHECKS.items()
    )
    return _format_table(("Check", "Statement", "Symbolic proof"), rows)


def generate_lemmas_page() -> str:
    """Return the Markdown of the page, rendered from the template lemmas.md.in."""
    formulas = scalar_lemmas.derive_general_lemmas()._asdict()
    templates = (*lemma_formatting.LEMMA_TEMPLATES, lemma_formatting.QUADRATIC)
    return Template(files(__package__).joinpath("lemmas.md.in").read_text("utf-8")).substitute(
        definitions=_format_display_math(lemma_formatting.DEFINITIONS.latex),
        general_lemmas=_format_display_math(
            *(template.substitute_formulas(formulas, latex=True) for template in templates)
        ),
        matrix_size=matrix_updates.MATRIX_SIZE,
        variants="\n\n".join(_format_variant_sections()),
        digit_count=DIGIT_COUNT,
        tolerance=f"{accuracy.TOLERANCE:.0e}".replace("e-0", "e-"),
        example=errata.EXAMPLE_TEXT,
        paper_errata=_format_errata_table(errata.PAPER),
        lecture_errata=_format_errata_table(errata.LECTURE),
        relatives=tuple(invariance.RELATIVES.tolist()),
        epsilon=str(invariance.PROBLEM.epsilon).replace("-", "−"),
        invariance=_format_invariance_table(),
        lecture_dimension=mirror_descent.DIMENSION,
        lecture=_format_lecture_table(),
    )
