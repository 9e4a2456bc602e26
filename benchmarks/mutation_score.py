"""Measure how many automatically generated faults in the KL simplex kernels `klplug verify` detects.

Each mutant changes one operator, constant, value or statement. It runs interpreted, in a forked process, against the
checks that execute its line. A mutant that no check detects then runs the workloads in `mutation_workloads`, which
share no input with the checks, to determine whether it changes a result.
"""

import argparse
import ast
import copy
import inspect
import itertools
import os
import signal
import sys
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # must be set before NumPy is imported
sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from klplug.compiler.jit import KERNEL_OPTIONS
from klplug_builtin.kl import convexity
from klplug_derivations.checks import curve_statements, verification
from klplug_derivations.symbolic.curve_models import get_builtin_model
from mutation import interpret_kernels, replace_code
from mutation_workloads import are_results_equal, list_workloads

MODULE_NAMES = [
    *(f"klplug_builtin.components.{name}" for name in ("curves", "fusions")),
    "klplug.kernels.simplex",
    *(
        f"klplug_builtin.kl.{name}"
        for name in [
            "coefficients",
            "layout",
            "lemma_solvers",
            "update_steps",
            "diagonal_covariance",
            "full_covariance",
            "blocked_covariance",
            "bregman_projection",
            "direction",
            "newton_solver",
            "exact_solver",
            "global_search",
            "convexity",
        ]
    ),
]
UNRELATED_FUNCTION_NAMES = {"project_onto_simplex", "step_and_project"}  # only other strategies call them
EQUIVALENT, TIMED_OUT, KILLED, SURVIVED = EXIT_CODES = "changed no result", "timed out", "killed", "survived"
TIMEOUT_FACTOR = 10  # of the time without the mutation; a slower mutant is neither killed nor a survivor
OPERATOR_REPLACEMENTS = {
    **{ast.Add: [ast.Sub], ast.Sub: [ast.Add], ast.Mult: [ast.Div], ast.Div: [ast.Mult], ast.USub: [ast.UAdd]},
    **{ast.And: [ast.Or], ast.Or: [ast.And], ast.BitOr: [ast.BitAnd], ast.Eq: [ast.NotEq], ast.NotEq: [ast.Eq]},
    **{ast.Lt: [ast.LtE, ast.GtE], ast.LtE: [ast.Lt, ast.Gt], ast.Gt: [ast.GtE, ast.LtE], ast.GtE: [ast.Gt, ast.Lt]},
}
NAME_REPLACEMENTS = {"min": "max", "max": "min"}


class Mutant(NamedTuple):
    function: object
    original_code: object
    lines: range  # of the enclosing statement's header, in the file
    description: str
    source: str


class Probe(NamedTuple):
    """A check or a workload, the lines that it executes, and its CPU time."""

    index: int
    lines: set
    seconds: float


def replace_fields(node, **fields):
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def generate_replacements(node):
    """Yield the nodes that can take the place of `node`."""
    for operator in OPERATOR_REPLACEMENTS.get(type(getattr(node, "op", None)), ()):
        yield replace_fields(node, op=operator())
    match node:
        case ast.Compare(ops=operators):
            for index, original in enumerate(operators):
                for operator in OPERATOR_REPLACEMENTS.get(type(original), ()):
                    yield replace_fields(node, ops=[*operators[:index], operator(), *operators[index + 1 :]])
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield ast.Constant(2 * value or type(value)(1))
        case ast.UnaryOp(ast.Not(), operand):
            yield operand
        case ast.Name(name) if name in NAME_REPLACEMENTS:
            yield ast.Name(NAME_REPLACEMENTS[name])
        case ast.Expr(ast.Call()):
            yield ast.Pass()
        case ast.Assign(value=ast.BinOp()) | ast.AugAssign(value=ast.BinOp()) | ast.Return(ast.BinOp()):
            yield replace_fields(node, value=ast.BinOp(node.value, ast.Mult(), ast.Constant(1.000001)))


def iterate_nodes(node, statement):
    """Yield each node and its statement, except indices and sizes: only the interpreter would check their bounds."""
    for field, value in ast.iter_fields(node):
        is_index = field == "slice" or (
            field == "args" and ast.unparse(node).startswith(("range(", "view_array(", "np.empty("))
        )
        if field not in ("decorator_list", "returns") and not is_index:
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.stmt | ast.expr):
                    owner = child if isinstance(child, ast.stmt) else statement
                    yield child, owner
                    yield from iterate_nodes(child, owner)


def generate_mutants(function):
    lines, first_line = inspect.getsourcelines(function)
    (definition,) = ast.parse("".join(lines)).body
    for node, statement in iterate_nodes(definition, definition):
        header = getattr(statement, "test", None) or getattr(statement, "iter", statement)
        line_range = range(first_line - 1 + statement.lineno, first_line + header.end_lineno)
        for replacement in generate_replacements(node):
            source = ast.unparse(copy.deepcopy(definition, {id(node): replacement}))
            description = f"line {first_line - 1 + node.lineno}: `{ast.unparse(node)}` → `{ast.unparse(replacement)}`"
            yield Mutant(function, function.__code__, line_range, description, source)


def list_checks():
    """Return a function for each check of `klplug verify` that runs these kernels. It returns whether that passes."""
    models = map(get_builtin_model, ("normal", "hinge", "hinge2", "linear", "log"))
    obligations = [item for model in models for item in curve_statements.list_curve_checks(model)]
    return [lambda item=item: item.run_test().ok for item in (*obligations, *verification.list_builtin_obligations())]


def trace_probe(index, function, codes):
    """Run `function`; return its result, and a probe with the lines of `codes` that it executed."""
    lines, monitoring = set(), sys.monitoring

    def record_line(code, line):
        if code in codes:
            lines.add((code, line))
        return monitoring.DISABLE

    monitoring.use_tool_id(monitoring.COVERAGE_ID, __name__)
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, record_line)
    monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.LINE)
    monitoring.restart_events()
    convexity.scan_convex_region.cache_clear()
    start = time.process_time()
    result = function()
    monitoring.free_tool_id(monitoring.COVERAGE_ID)
    return result, Probe(index, lines, time.process_time() - start)


def get_mutated_lines(mutant):
    return {(mutant.original_code, line) for line in mutant.lines}


def select_probes(probes, mutant):
    """Yield the indices of the probes that execute the mutated line, the fastest first, each under its own timeout."""
    lines = get_mutated_lines(mutant)
    selected = sorted((probe for probe in probes if probe.lines & lines), key=lambda probe: probe.seconds)

    def iterate_indices():
        for probe in selected:
            signal.setitimer(signal.ITIMER_VIRTUAL, 1 + TIMEOUT_FACTOR * probe.seconds)
            yield probe.index

    return iterate_indices()


def classify_mutant(mutant, check_probes, workload_probes, workloads, expected_results):
    check_indices, workload_indices = select_probes(check_probes, mutant), select_probes(workload_probes, mutant)
    if mutant.function.__module__ == convexity.__name__ or mutant.function is convexity.evaluate_constraint:
        convexity.scan_convex_region.cache_clear()
    with replace_code(mutant.function, mutant.source):
        signal.signal(signal.SIGVTALRM, lambda *_: os._exit(EXIT_CODES.index(TIMED_OUT)))
        if not any(probe.lines & get_mutated_lines(mutant) for probe in (*check_probes, *workload_probes)):
            return SURVIVED  # nothing shows that it changes no result
        checks = list_checks()
        if not all(checks[index]() for index in check_indices):
            return KILLED
        is_equal = all(are_results_equal(workloads[index](), expected_results[index]) for index in workload_indices)
        return EQUIVALENT if is_equal else SURVIVED


def run_forked(function, *arguments):
    """Return the status that `function` returns in a child process. A crash counts against the checks."""
    if not (process_id := os.fork()):
        status = SURVIVED
        try:
            status = function(*arguments)
        finally:
            os._exit(EXIT_CODES.index(status))
    code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    return EXIT_CODES[code] if code >= 0 else SURVIVED


def print_scores(counts_by_module):
    print(f"\n| Module | Mutants | {' | '.join(map(str.capitalize, EXIT_CODES))} | Kill rate |\n|---{'|--:' * 6}|")
    for name, counts in (*counts_by_module.items(), ("total", sum(counts_by_module.values(), Counter()))):
        rate = counts[KILLED] / (counts[KILLED] + counts[SURVIVED] or 1)
        cells = name, counts.total(), *(counts[status] for status in EXIT_CODES), f"{rate:.1%}"
        print(f"| {' | '.join(map(str, cells))} |")


def main(selected_names, stride):
    warnings.simplefilter("ignore")
    modules = [name for name in MODULE_NAMES if not selected_names or name.rpartition(".")[2] in selected_names]
    functions = [function for name in modules for function in KERNEL_OPTIONS if function.__module__ == name]
    functions = [function for function in functions if function.__name__ not in UNRELATED_FUNCTION_NAMES]
    codes, workloads = {function.__code__ for function in functions}, list_workloads()
    assert all(check() for check in list_checks())  # also computes the references, before any mutation
    with interpret_kernels():
        # The checks are listed again for each one, because those of one list share their measurements.
        outcomes = [trace_probe(index, list_checks()[index], codes) for index in range(len(list_checks()))]
        assert all(is_passed for is_passed, _ in outcomes)
        expected_results, workload_probes = zip(
            *(trace_probe(*item, codes) for item in enumerate(workloads)), strict=True
        )
        for function in (*list_checks(), *workloads):  # fills the cache of convex regions
            function()
        check_probes, counts_by_module = [probe for _, probe in outcomes], defaultdict(Counter)
        mutant_indices = itertools.count()
        for function in functions:
            module_name = function.__module__.rpartition(".")[2]
            for mutant in generate_mutants(function):
                if next(mutant_indices) % stride:
                    continue
                status = run_forked(classify_mutant, mutant, check_probes, workload_probes, workloads, expected_results)
                counts_by_module[module_name][status] += 1
                print(f"{status}: {module_name}.{function.__name__}, {mutant.description}", flush=True)
    print_scores(counts_by_module)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="*", help="such as lemma_solvers; the default is all")
    parser.add_argument("--stride", type=int, default=1, help="run only every STRIDE-th mutant")
    arguments = parser.parse_args()
    main(arguments.modules, arguments.stride)
