"""SymPy printers that write formulas as source, or as text or LaTeX in the paper's notation."""

import re
import unicodedata
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from klplug_derivations.symbolic.symbols import Expr, spread

# Symbol name -> (text, LaTeX).
NOTATION = {
    "alpha": ("α", r"\alpha"),
    "phi": ("φ", r"\phi"),
    "tau": ("τ", r"\tau"),
    "lam": ("λ", r"\lambda"),
    "lam1": ("λ′", r"{\lambda'}"),
    "root_u": ("√u", r"\sqrt{u}"),
    "spread": ("C", "C"),
    "h0": ("h", "h"),
    # The limit from the right minus the limit from the left.
    **{f"jump_{name}": (f"Δ{name}", rf"\Delta {name}") for name in "hf"},
    **{f"jump_{name}1": (f"Δ{name}′", rf"\Delta {name}'") for name in "hf"},
    **{
        f"{name}{order}": (name + prime, "{" + name + "'" * order + "}")
        for name in "hf"
        for order, prime in enumerate("′″‴", 1)
    },
}
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class _NegativeTermsLastMixin:
    def _as_ordered_terms(self, expression: Expr, order: Any = None) -> list[Expr]:
        return sorted(expression.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())


# SymPy dispatches on the method name: `_print_X` prints nodes of the class X.
class _SourcePrinter(_NegativeTermsLastMixin, StrPrinter):  # type: ignore[misc]
    def _print_Symbol(self, symbol: Expr) -> str:
        return "C" if symbol == spread else str(symbol.name)

    def _print_Where(self, conditional: Expr) -> str:
        return "({2} if {0} > {1} else {3})".format(*map(self._print, conditional.args))

    def _print_power(self, power: Expr) -> str:
        return f"({self._print(sympy.Pow(*power.args, evaluate=False))})"


class _TextPrinter(_SourcePrinter):
    def _print_Symbol(self, symbol: Expr) -> str:
        return str(NOTATION.get(symbol.name, [symbol.name])[0])

    def _print_Equality(self, equation: Expr) -> str:
        return " = ".join(map(self._print, equation.args))

    def _print_Pow(self, power: Expr, rational: bool = False) -> str:
        text = str(super()._print_Pow(power, rational))
        if power.exp.is_Integer and power.exp > 1:
            return text.removesuffix(f"**{power.exp}") + str(power.exp).translate(_SUPERSCRIPTS)
        return text


class _LatexPrinter(_NegativeTermsLastMixin, LatexPrinter):  # type: ignore[misc]
    def _print_Symbol(self, symbol: Expr, style: str = "plain") -> str:
        return NOTATION[symbol.name][1] if symbol.name in NOTATION else str(super()._print_Symbol(symbol))

    def _print_Where(self, conditional: Expr, exp: str | None = None) -> str:
        left, right, if_true, if_false = map(self._print, conditional.args)
        cases = rf"\begin{{cases}} {if_true} & {left} > {right} \\ {if_false} & \text{{otherwise}} \end{{cases}}"
        return rf"\left({cases}\right)" + (f"^{{{exp}}}" if exp else "")

    def _print_power(self, power: Expr, exp: str | None = None) -> str:
        base, exponent = map(self._print, power.args)
        return str(self._do_exponent(rf"\left({base}\right)^{{{exponent}}}", exp))


def format_source(expression: Expr) -> str:
    """Format `expression` in the syntax of formulas and claims."""
    return str(_SourcePrinter().doprint(expression))


def format_text(expression: Expr) -> str:
    """Format `expression` as Unicode text."""
    text = str(_TextPrinter().doprint(expression))
    return text.replace("**", "^").replace("*", "·").replace("<=", "≤").replace(">=", "≥").replace("-", "−")


def format_latex(expression: Expr) -> str:
    """Format `expression` as LaTeX, without math delimiters."""
    return str(_LatexPrinter({"ln_notation": True}).doprint(expression))


def convert_to_source(text: str) -> str:
    """Convert the output of `format_text` to the syntax of claims."""
    names = {forms[0]: name for name, forms in NOTATION.items()} | {"C": "C", "·": "*"}
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda match: f"**{unicodedata.normalize('NFKC', match[0])}", text)
    return re.sub("|".join(sorted(names, key=len, reverse=True)), lambda match: names[match[0]], text)
