"""Low-level operations that Numba lacks. Numba supplies each `_typing_context` argument; callers omit it."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _raise_unless(context: Any, builder: Any, condition: Any, message: str) -> None:
    with cgutils.if_unlikely(builder, builder.not_(condition)):
        context.call_conv.return_user_exc(builder, IndexError, (message,))


def _check_range(context: Any, builder: Any, array: Any, offset: Any, sizes: list[Any]) -> None:
    """In a user's kernel with bounds checks, require that `array` has a block of shape `sizes` at `offset`."""
    # The built-ins address consecutive rows of a matrix through its first row.
    if context.enable_boundscheck and not getattr(context, "is_own_kernel", False):
        end = builder.add(offset, reduce(builder.mul, sizes))
        for value in (offset, *sizes, builder.sub(array.nitems, end)):
            _raise_unless(context, builder, builder.icmp_signed(">=", value, value.type(0)), "range is out of bounds")


@_intrinsic
def check_shapes(_typing_context: Any, is_valid: Any) -> Any:
    """Raise `IndexError` unless `is_valid`, if the caller has bounds checks. Otherwise it generates no code."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if context.enable_boundscheck:
            _raise_unless(context, builder, values[0], "the shapes of the arrays do not match")

    return types.none(types.boolean), generate_code


@_intrinsic
def view_array(_typing_context: Any, array: Any, offset: Any, shape: Any) -> Any:
    """Return a C-contiguous view of part of a buffer, without reference counting.

    Call it from a kernel as `view_array(array, offset, shape)`. The view does not keep `array` alive.

    Parameters
    ----------
    array
        A contiguous array with any number of dimensions.
    offset
        The flat index in `array` of the view's first element.
    shape
        The shape of the view, as a tuple of integers.

    Returns
    -------
    Any
        The view, with the dtype and the writability of `array`.
    """
    result_type = array.copy(ndim=len(shape), layout="C")

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(array)(context, builder, values[0])
        sizes = cgutils.unpack_tuple(builder, values[2])
        _check_range(context, builder, source, values[1], sizes)
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(array.dtype)))]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        result = context.make_array(result_type)(context, builder)
        data = builder.gep(source.data, [values[1]])
        populate_array(result, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None)
        return result._getvalue()

    return result_type(array, types.intp, types.UniTuple(types.intp, len(shape))), generate_code


@_intrinsic
def as_read_only(_typing_context: Any, array: Any) -> Any:
    """Return an array with a read-only type, so that a write to it fails to compile.

    Call it from a kernel as `as_read_only(array)`.

    Parameters
    ----------
    array
        The array. It is not copied.

    Returns
    -------
    Any
        The same data, typed as read-only.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if context.enable_nrt:
            context.nrt.incref(builder, array, values[0])
        return values[0]

    return array.copy(readonly=True)(array), generate_code


@_intrinsic
def move_elements(_typing_context: Any, array: Any, source: Any, target: Any, count: Any) -> Any:
    """Copy elements within a buffer, like C's `memmove`: the ranges may overlap.

    Call it from a kernel as `move_elements(array, source, target, count)`.

    Parameters
    ----------
    array
        A contiguous array, modified in place.
    source
        The flat index of the first element to read.
    target
        The flat index of the first element to write.
    count
        The number of elements.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        buffer = context.make_array(array)(context, builder, values[0])
        for offset in values[1:3]:
            _check_range(context, builder, buffer, offset, [values[3]])
        source_pointer, target_pointer = (builder.gep(buffer.data, [offset]) for offset in values[1:3])
        cgutils.raw_memmove(builder, target_pointer, source_pointer, values[3], buffer.itemsize)

    return types.none(array, types.intp, types.intp, types.intp), generate_code


@_intrinsic
def max_fastmath(_typing_context: Any, first: Any, second: Any) -> Any:
    """Return the maximum of two floats, in a form that LLVM can vectorize.

    Call it from a kernel as `max_fastmath(first, second)`.

    Parameters
    ----------
    first
        The first operand.
    second
        The second operand.

    Returns
    -------
    float
        The larger operand. The result is undefined if either is NaN.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        double_type = ir.DoubleType()
        maximum = builder.module.declare_intrinsic(
            "llvm.maxnum", [double_type], ir.FunctionType(double_type, [double_type, double_type])
        )
        return builder.call(maximum, values, fastmath=("nnan", "nsz"))

    return types.float64(types.float64, types.float64), generate_code


@_intrinsic
def compute_power_of_two(_typing_context: Any, exponent: Any) -> Any:
    """Return `2.0 ** exponent` for an int32 from -1022 to 1023, and 0 for -1023."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        int64_type = ir.IntType(64)
        biased_exponent = builder.add(builder.sext(values[0], int64_type), int64_type(1023))
        return builder.bitcast(builder.shl(biased_exponent, int64_type(52)), ir.DoubleType())

    return types.float64(types.int32), generate_code


def make_fortran_caller(symbol: str) -> Callable[..., Any]:
    """Create `call(arguments)` for the Fortran routine `symbol`, which takes pointers and 32-bit integers.

    The call returns the final value of its last argument, which for LAPACK is the status code.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers, int32_type = [], ir.IntType(32)
        for argument_type, value in zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True):
            if isinstance(argument_type, types.Array):
                pointers.append(context.make_array(argument_type)(context, builder, value).data)
            else:
                scalar = builder.trunc(value, int32_type) if value.type == ir.IntType(64) else value
                pointers.append(cgutils.alloca_once_value(builder, scalar))
        routine_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        routine = cgutils.get_or_insert_function(builder.module, routine_type, symbol)
        builder.call(routine, [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in pointers])
        return builder.load(pointers[-1])

    def call_routine(_typing_context: Any, arguments: Any) -> Any:
        return types.int32(arguments), generate_code

    return _intrinsic(call_routine)
