"""Python code generation for expressions. The source contains only numbers, operators and names from this module."""

import math
from collections.abc import Callable
from typing import Any

import sympy

from klplug.errors import ParameterError
from klplug.formulas.functions import TOO_LONG_MESSAGE, Expr, Where, power

_MAX_LINES = 2000
_MAX_INDENT_LEVELS = 60
_INDENT = "    "


def generate_function(
    name: str, expression: Expr, symbol: Expr, parameter_names: tuple[str, ...]
) -> Callable[..., float]:
    """Return a Python function `name(x, parameters)` that evaluates `expression`, with x for `symbol`."""
    variable_names = {sympy.Symbol(key): f"parameters[{index}]" for index, key in enumerate(parameter_names)}
    body = _BlockWriter([], variable_names | {symbol: "x"}, _INDENT)
    body.write_line(f"return {body.emit_expression(expression)}")
    # Strategy descriptions identify a generated function by `__module__ == "<formula>"`.
    namespace: dict[str, Any] = {"math": math, "__name__": "<formula>"}
    exec(compile("\n".join([f"def {name}(x, parameters=()):", *body.lines]), "<formula>", "exec"), namespace)
    return namespace[name]  # type: ignore[no-any-return]


class _BlockWriter:
    """A writer for one indented block. Each subexpression is computed once, and only in the branch that uses it."""

    def __init__(self, lines: list[str], variable_names: dict[Expr, str], indent: str) -> None:
        self.lines, self.variable_names, self.indent = lines, variable_names, indent

    def write_line(self, line: str) -> None:
        if len(self.lines) > _MAX_LINES or len(self.indent) > len(_INDENT) * _MAX_INDENT_LEVELS:
            raise ParameterError(TOO_LONG_MESSAGE)
        self.lines.append(self.indent + line)

    def emit_expression(self, expression: Expr) -> str:
        """Write the statements that compute `expression`, and return the variable name or literal that holds it."""
        if expression.is_number:
            constant = complex(expression)
            return f"({constant.real!r})" if math.isfinite(constant.real) and not constant.imag else "math.nan"
        if expression not in self.variable_names:
            self.variable_names[expression] = (
                self._emit_conditional(expression)
                if isinstance(expression, Where)
                else self._emit_assignment(expression)
            )
        return self.variable_names[expression]

    def _emit_assignment(self, expression: Expr) -> str:
        code = self._format_operation(expression)
        name = f"t{len(self.lines)}"
        self.write_line(f"{name} = {code}")
        return name

    def _emit_conditional(self, expression: Expr) -> str:
        a, b, then, otherwise = expression.args
        if_header = f"if {self.emit_expression(a)} > {self.emit_expression(b)}:"
        name = f"t{len(self.lines)}"
        for header, branch_expression in ((if_header, then), ("else:", otherwise)):
            self.write_line(header)
            branch = _BlockWriter(self.lines, dict(self.variable_names), self.indent + _INDENT)
            branch.write_line(f"{name} = {branch.emit_expression(branch_expression)}")
        return name

    def _format_operation(self, expression: Expr) -> str:
        if expression.is_Add:
            return " + ".join(map(self.emit_expression, expression.args))
        if expression.is_Mul:
            return " * ".join(map(self.emit_expression, expression.args))
        if expression.is_Pow:
            return self._format_power(*expression.args)
        name = "pow" if isinstance(expression, power) else getattr(math, type(expression).__name__).__name__
        return f"math.{name}({', '.join(map(self.emit_expression, expression.args))})"

    def _format_power(self, base: Expr, exponent: Expr) -> str:
        """Return code for a half-integer power that uses only a square root, a reciprocal and an integer power."""
        if exponent == -1:
            return f"1.0 / {self.emit_expression(base)}"
        if exponent == sympy.S.Half:
            return f"math.sqrt({self.emit_expression(base)})"
        if not exponent.is_Integer:
            root = self.emit_expression(sympy.Pow(base, sympy.S.Half, evaluate=False))
            factor = root if exponent > 0 else f"(1.0 / {root})"
        else:
            factor = self.emit_expression(base if exponent > 0 else sympy.Pow(base, -1, evaluate=False))
        return f"{factor} ** {abs(exponent.p)}"
