"""Generator of `klplug_builtin.kl.coefficients`, the scalar kernels of the lemmas."""

from collections.abc import Iterator
from typing import NamedTuple

import sympy

from klplug_derivations.symbolic.kernel_specs import SCALE, KernelSpec, build_kernel_specs, prove_equivalence
from klplug_derivations.symbolic.symbols import (
    Expr,
    alpha,
    lam1,
    q,
    spread,
    v,
)

_HEADER = '''"""The lemmas' scalar formulas. Generated from klplug_derivations by `klplug derive --write`; do not edit.

h1 and h2 are h′(z) and h″(z), f1 is f′(m), spread is C, lam is λ = h(z), lam1 is λ′ and y is the direction.
"""

import math

from klplug.kernels import kernel
'''
# The estimated latency, in operations from the start of a period, of each argument. Other arguments have latency 0.
_ARGUMENT_LATENCIES = {v: 10, spread: 10, lam1: 11, alpha: 30, q: 50}
_DIVISION_LATENCY = 5  # also used for a square root


class _CodeFragment(NamedTuple):
    latency: int
    text: str


def _join_operands(operands: list[_CodeFragment], operator: str) -> _CodeFragment:
    """Join `operands` in order of increasing latency, which minimizes the latency of the result."""
    (latency, text), *remaining_operands = sorted(operands)
    for operand in remaining_operands:
        latency, text = max(latency, operand.latency) + 1, f"{text} {operator} {operand.text}"
    return _CodeFragment(latency, text)


def _generate_expression(expression: Expr, latencies: dict[Expr, int], *, parenthesize: bool = False) -> _CodeFragment:
    if expression.is_Symbol or expression.is_Integer:
        return _CodeFragment(latencies.get(expression, 0) if expression.is_Symbol else -1, str(expression))
    if expression.is_Add:
        subtrahends, addends = sympy.sift(expression.args, lambda term: term.could_extract_minus_sign(), binary=True)
        code = _join_operands([_generate_expression(term, latencies) for term in addends], "+")
        for subtrahend in sorted(_generate_expression(-term, latencies) for term in subtrahends):
            code = _CodeFragment(max(code.latency, subtrahend.latency) + 1, f"{code.text} - {subtrahend.text}")
        return _CodeFragment(code.latency, f"({code.text})") if parenthesize else code
    numerator, denominator = sympy.fraction(expression)
    if denominator != 1:
        dividend = _generate_expression(numerator, latencies, parenthesize=True)
        divisor = _generate_expression(denominator, latencies, parenthesize=True)
        divisor_text = f"({divisor.text})" if denominator.is_Mul else divisor.text
        latency = max(dividend.latency, divisor.latency) + _DIVISION_LATENCY
        return _CodeFragment(latency, f"{dividend.text} / {divisor_text}")
    if expression.is_Mul:
        factors = [_generate_expression(factor, latencies, parenthesize=True) for factor in expression.args]
        return _join_operands(factors, "*")
    base = _generate_expression(expression.base, latencies, parenthesize=expression.exp != sympy.S.Half)
    if expression.exp == sympy.S.Half:
        return _CodeFragment(base.latency + _DIVISION_LATENCY, f"math.sqrt({base.text})")
    return _CodeFragment(base.latency + 1, f"{base.text}**{expression.exp}")


def _generate_kernel_lines(spec: KernelSpec) -> Iterator[str]:
    latencies = dict(_ARGUMENT_LATENCIES)

    def generate_assignment(symbol: Expr) -> str:
        latencies[symbol], text = _generate_expression(spec.assignments[symbol], latencies)
        return f"    {symbol} = {text}"

    yield "@kernel(strict=True)"
    yield f"def {spec.name}({', '.join(f'{argument}: float' for argument in spec.arguments)}) -> float:"
    yield f'    """{spec.docstring}"""'
    yield from (generate_assignment(symbol) for symbol in spec.assignments if symbol != SCALE)
    if spec.branch:
        condition = spec.branch.condition
        yield f"    if {condition.lhs} {condition.rel_op} {condition.rhs}:"
        yield f"        return {_generate_expression(spec.branch.result, latencies).text}"
    if SCALE in spec.assignments:  # no branch uses it, so its division follows the early return
        yield generate_assignment(SCALE)
    yield f"    return {_generate_expression(spec.result, latencies).text}"


def generate_coefficients_source() -> str:
    """Prove each kernel equal to its formula, and return the source of the module."""
    blocks = [_HEADER]
    for spec in build_kernel_specs():
        prove_equivalence(spec)
        blocks.append("".join(f"{line}\n" for line in _generate_kernel_lines(spec)))
    return "\n\n".join(blocks)
