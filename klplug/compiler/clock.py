"""The monotonic clock, for compiled code that runs without the GIL."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def read_monotonic_nanoseconds(_typing_context: Any) -> Any:
    """Return the value of `time.monotonic_ns`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.IntType(64))
        function_type = ir.FunctionType(ir.IntType(32), [result.type])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "PyTime_MonotonicRaw"), [result])
        return builder.load(result)

    return types.int64(), generate_code
