"""The formula parser. It converts a syntax tree node by node against an allowlist, and never evaluates the text."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from typing import Any

import sympy
from sympy.codegen import cfunctions
from sympy.printing.str import StrPrinter

from klplug.errors import ParameterError
from klplug.formulas import functions
from klplug.formulas.functions import Expr, Where, bound_constants, build_power, erf, erfc, exp, expm1, log, log1p

_MAX_LENGTH = 2000
_MAX_NODES = 200
_MAX_CALL_DEPTH = 8
_RESERVED_KEYWORDS = frozenset(keyword.kwlist) - {"True", "if", "else", "and", "or"}

_UNARY_FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "ln": log,
    "log1p": log1p,
    "log2": lambda x: log(x) / log(2),
    "log10": lambda x: log(x) / log(10),
    "erf": erf,
    "erfc": erfc,
    "sqrt": lambda x: build_power(x, sympy.S.Half),
    "abs": lambda x: Where(x, 0, x, -x),
    "sigmoid": lambda x: 1 / (1 + exp(-x)),
    "softplus": lambda x: log(1 + exp(x)),
    **{name: getattr(functions, name) for name in ("sinh", "cosh", "tanh", "asinh", "sin", "cos", "atan")},
}
_VARIADIC_FUNCTIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "max": lambda a, b: Where(a, b, a, b),
    "min": lambda a, b: Where(a, b, b, a),
}
_OPERATORS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_COMPARISONS: dict[type, Callable[[Expr, Expr, Expr, Expr], Expr]] = {
    ast.Gt: lambda a, b, then, otherwise: Where(a, b, then, otherwise),
    ast.Lt: lambda a, b, then, otherwise: Where(b, a, then, otherwise),
    ast.GtE: lambda a, b, then, otherwise: Where(b, a, otherwise, then),
    ast.LtE: lambda a, b, then, otherwise: Where(a, b, otherwise, then),
}
_CONSTANTS = {"pi": sympy.pi, "e": exp(1), "E": exp(1)}
_SYMPY_FUNCTIONS = {
    *(getattr(module, name, None) for module in (sympy, cfunctions) for name in _UNARY_FUNCTIONS),
    *(sympy.Add, sympy.Mul, sympy.Pow, sympy.Abs, sympy.Max, sympy.Min, sympy.Piecewise, sympy.And, sympy.Or),
    *(sympy.Gt, sympy.Lt, sympy.Ge, sympy.Le, sympy.functions.elementary.piecewise.ExprCondPair),
}


def _make_formula_error(formula: str, reason: str) -> ParameterError:
    excerpt = formula if len(formula) <= 80 else f"{formula[:77]}..."
    return ParameterError(f"cannot use the formula {excerpt!r}: {reason}")


def normalize_formula(formula: object, variable: str, parameter_names: Sequence[str] = ()) -> str:
    """Return the canonical text of `formula`, which is a str in `variable` or a SymPy expression."""
    if isinstance(formula, sympy.Expr):
        formula = _format_sympy_expression(formula, variable, parameter_names)
    if not isinstance(formula, str):
        raise ParameterError(f"formula must be a str in {variable} or a SymPy expression, got {type(formula).__name__}")
    return ast.unparse(_parse_syntax_tree(formula, variable))


def parse_expression(text: str, variable: str, parameter_names: Sequence[str] = ()) -> Expr:
    """Return the expression for `text`, which may use `variable` and `parameter_names`."""
    return _TreeParser(text, variable, parameter_names).parse_expression(_parse_syntax_tree(text, variable))


def parse_formula(text: str, variable: str, parameter_names: Sequence[str] = ()) -> Expr:
    """Return the expression for `text`, which must depend on `variable` and on each parameter."""
    if reserved_names := {variable, *_CONSTANTS}.intersection(parameter_names):
        raise _make_formula_error(text, f"{min(reserved_names)} is reserved, so it cannot be a parameter")
    expression = parse_expression(text, variable, parameter_names)
    for name in (variable, *parameter_names):
        if sympy.Symbol(name) not in expression.free_symbols:
            raise _make_formula_error(text, f"it must depend on {name}")
    return expression


def find_parameter_names(text: str, variable: str) -> list[str]:
    """Return the names in `text` other than `variable`, constants and called functions, in order of appearance."""
    nodes = list(ast.walk(_parse_syntax_tree(text, variable)))
    called_nodes = {node.func for node in nodes if isinstance(node, ast.Call)}
    name_nodes = [node for node in nodes if isinstance(node, ast.Name) and node not in called_nodes]
    names = dict.fromkeys(node.id for node in sorted(name_nodes, key=operator.attrgetter("col_offset")))
    return [name for name in names if name != variable and name not in _CONSTANTS]


def _format_sympy_expression(expression: Expr, variable: str, parameter_names: Sequence[str]) -> str:
    """Validate `expression` and return it as text, with the symbol that is not a parameter renamed to `variable`."""

    class FormulaPrinter(StrPrinter):  # type: ignore[misc]
        printmethod = None  # disables the nodes' own print methods, which could emit arbitrary text

        def _print(self, node: Any, **settings: Any) -> str:
            if isinstance(node, sympy.Symbol):
                return str(node.name) if node.name in parameter_names else variable
            return repr(float(node)) if isinstance(node, sympy.Float) else str(super()._print(node, **settings))

    for node_index, node in enumerate(sympy.preorder_traversal(expression)):
        if node_index > _MAX_NODES or (node.is_Rational and max(abs(node.p), node.q).bit_length() > 1024):
            raise ParameterError(
                f"the SymPy expression is too large: a formula can have at most {_MAX_NODES} nodes, "
                "and its constants must be within the float64 range"
            )
        is_leaf = node.is_Symbol or node.is_Number or node in (sympy.pi, sympy.E, sympy.true)
        if not is_leaf and type(node) not in _SYMPY_FUNCTIONS:
            raise ParameterError(
                f"a formula cannot contain {type(node).__name__!r}; {_describe_allowed_syntax(variable)}"
            )
    if (
        len(names := sorted(symbol.name for symbol in expression.free_symbols if symbol.name not in parameter_names))
        != 1
    ):
        raise ParameterError(f"a formula must have one free symbol, got {names}; declare any others in parameters")
    return str(FormulaPrinter().doprint(expression))


def _describe_allowed_syntax(variable: str) -> str:
    return (
        f"use {variable}, numbers, pi, e, + - * / ^, Piecewise, {', '.join([*_VARIADIC_FUNCTIONS, *_UNARY_FUNCTIONS])}"
    )


def _parse_syntax_tree(text: str, variable: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise _make_formula_error(text, f"it is longer than {_MAX_LENGTH} characters")
    source = " ".join(text.replace("^", "**").replace("−", "-").replace("²", "**2").split())
    if invalid_match := re.search(r"[^A-Za-z0-9_ .,()+\-*/<>=&|]", source):
        raise _make_formula_error(
            text, f"the character {invalid_match[0]!r} is not allowed; {_describe_allowed_syntax(variable)}"
        )
    if keywords := _RESERVED_KEYWORDS.intersection(re.findall(r"\w+", source)):
        raise _make_formula_error(text, f"{min(keywords)!r} is not allowed, because it is a Python keyword; rename it")
    try:
        tree = ast.parse(source, mode="eval").body
    except SyntaxError, RecursionError, MemoryError:
        raise _make_formula_error(
            text, f"it is not one expression; check the parentheses, and write 2*{variable} for products"
        ) from None
    node_count = sum(isinstance(node, ast.expr) for node in ast.walk(tree))
    if node_count > _MAX_NODES or _measure_call_depth(tree) > _MAX_CALL_DEPTH:
        raise _make_formula_error(
            text, f"it exceeds the limit of {_MAX_NODES} nodes or of {_MAX_CALL_DEPTH} nested calls and powers"
        )
    return tree


def _measure_call_depth(node: ast.AST) -> int:
    is_call_or_power = isinstance(node, ast.Call) or isinstance(getattr(node, "op", None), ast.Pow)
    return is_call_or_power + max(map(_measure_call_depth, ast.iter_child_nodes(node)), default=0)


class _TreeParser:
    """A converter from Python syntax trees to expressions. `text` is used only in error messages."""

    def __init__(self, text: str, variable: str, parameter_names: Sequence[str]) -> None:
        self.text, self.variable = text, variable
        self.names = _CONSTANTS | {name: sympy.Symbol(name) for name in (variable, *parameter_names)}

    def parse_expression(self, node: ast.expr) -> Expr:
        expression = bound_constants(self._parse_node(node))
        if expression is sympy.nan:
            raise _make_formula_error(
                self.text, f"{ast.unparse(node)[:40]} is not a real number within the float64 range"
            )
        return expression

    def _parse_node(self, node: ast.expr) -> Expr:
        match node:
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                # Decimal literals become exact rationals, so that 50*0.02 simplifies to 1.
                return sympy.Rational(Fraction(repr(value))) if abs(value) < 1.7e308 else sympy.nan
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Name(name):
                raise _make_formula_error(
                    self.text, f"{name[:40]!r} is not allowed; use {self.variable}, or declare it in parameters"
                )
            case ast.BinOp(left, ast.Pow(), right):
                base, exponent = self.parse_expression(left), self.parse_expression(right)
                is_constant = self.names[self.variable] not in exponent.free_symbols
                return build_power(base, exponent) if is_constant else exp(exponent * log(base))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return self.parse_expression(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                return _OPERATORS[type(operation)](self.parse_expression(left), self.parse_expression(right))
            case ast.IfExp(condition, then, otherwise):
                return self._parse_condition(condition, self.parse_expression(then), self.parse_expression(otherwise))
            case ast.Call(ast.Name(name), [_, *_] as arguments, []):
                return self._parse_call(node, name.lower(), arguments)
        raise self._make_unsupported_error(node)

    def _parse_call(self, node: ast.expr, name: str, arguments: list[ast.expr]) -> Expr:
        if name == "piecewise":
            return reduce(self._parse_piece, reversed(arguments), sympy.nan)
        if name in _VARIADIC_FUNCTIONS and len(arguments) > 1:
            return reduce(_VARIADIC_FUNCTIONS[name], map(self.parse_expression, arguments))
        if name in _UNARY_FUNCTIONS and len(arguments) == 1:
            return _UNARY_FUNCTIONS[name](self.parse_expression(arguments[0]))
        if name == "log" and len(arguments) == 2:
            return log(self.parse_expression(arguments[0])) / log(self.parse_expression(arguments[1]))
        raise self._make_unsupported_error(node)

    def _parse_piece(self, otherwise: Expr, node: ast.expr) -> Expr:
        match node:
            case ast.Tuple([value, condition]):
                return self._parse_condition(condition, self.parse_expression(value), otherwise)
        raise _make_formula_error(
            self.text,
            f"Piecewise takes (value, condition) pairs, "
            f"as in Piecewise(({self.variable}, {self.variable} > 0), (0, True))",
        )

    def _parse_condition(self, condition: ast.expr, then: Expr, otherwise: Expr) -> Expr:
        """Return an expression that is `then` where `condition` holds and `otherwise` elsewhere."""
        match condition:
            case ast.Constant(True):
                return then
            case ast.Compare(first, operations, comparators) if _COMPARISONS.keys() >= set(map(type, operations)):
                for operation, (a, b) in zip(
                    operations, pairwise(map(self.parse_expression, [first, *comparators])), strict=True
                ):
                    then = _COMPARISONS[type(operation)](a, b, then, otherwise)
                return then
            case ast.BinOp(left, ast.BitAnd(), right) | ast.BoolOp(ast.And(), [left, right]):
                return self._parse_condition(left, self._parse_condition(right, then, otherwise), otherwise)
            case ast.BinOp(left, ast.BitOr(), right) | ast.BoolOp(ast.Or(), [left, right]):
                return self._parse_condition(left, then, self._parse_condition(right, then, otherwise))
        raise _make_formula_error(
            self.text, f"{ast.unparse(condition)[:40]!r} is not True or a comparison by <, <=, > or >="
        )

    def _make_unsupported_error(self, node: ast.expr) -> ParameterError:
        return _make_formula_error(
            self.text, f"{ast.unparse(node)[:40]!r} is not allowed; {_describe_allowed_syntax(self.variable)}"
        )
