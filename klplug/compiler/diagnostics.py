"""Short error messages from Numba's compile errors and failed bounds checks."""

import re
import traceback
from typing import Any

from numba.core.typing.npydecl import NumpyRulesInplaceArrayOperator

from klplug.compiler.jit import Function
from klplug.compiler.numba_internals.access_checks import READ_ONLY_MESSAGE
from klplug.compiler.numba_internals.wrappers import is_read_only, unwrap_function
from klplug.errors import CompileError, PluginError

_MAX_CAUSE_LENGTH = 300


def make_compile_error(function: Function, error: Exception) -> CompileError:
    """Reduce Numba's `error` to its cause and the failing source line of `function`."""
    if (definition := unwrap_function(function)) is None:
        return CompileError(f"a kernel must be a Python function, got {function!r}")
    code = definition.function.__code__
    report = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    lines = [line.strip() for line in report.splitlines() if line.strip() and not line.startswith("Failed in")]
    cause = " ".join(lines[:2]) if lines and lines[0].endswith(":") else next(iter(lines), type(error).__name__)
    if _is_in_place_write_to_input(error) or re.search(
        rf"setitem\(readonly|output that is read-only|{READ_ONLY_MESSAGE}", report
    ):
        cause = READ_ONLY_MESSAGE
    location = re.search(rf'File "[^"]*{re.escape(code.co_filename[-12:])}", line (\d+):\n(?:.*\n)*?(.*)\n *\^', report)
    line_number, source_text = (location[1], f" `{location[2].strip()}`") if location else (code.co_firstlineno, "")
    return CompileError(
        f"{code.co_name} does not compile: {code.co_filename}, line {line_number}{source_text}: "
        f"{cause[:_MAX_CAUSE_LENGTH]}"
    )


def _is_in_place_write_to_input(error: Exception) -> bool:
    """Return whether `error` is the AttributeError that Numba raises for `array *= x` if `array` is read-only."""
    return any(
        isinstance(frame.f_locals.get("self"), NumpyRulesInplaceArrayOperator)
        and is_read_only(frame.f_locals.get("args", [None])[0])
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def report_index_errors(compiled_function: Function, function: Function) -> Function:
    """Wrap `compiled_function`, so that an `IndexError` becomes a `PluginError` that names `function`."""

    def call_function(*arguments: Any) -> Any:
        try:
            return compiled_function(*arguments)
        except IndexError as error:
            raise PluginError(
                f"the kernel {function.__qualname__} of {function.__module__} raised {error!r}"
            ) from error

    return call_function
