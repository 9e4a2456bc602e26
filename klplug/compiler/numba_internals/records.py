"""Named tuples that kernels load from an address, so that an optional feature costs one integer argument."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic


class PinnedRecord[T: tuple[Any, ...]]:
    """A named tuple of ints, floats, C-contiguous arrays and such tuples, stored in Numba's memory layout.

    `address` is valid while this object is alive. Kernels share the arrays' memory with `value`.
    """

    def __init__(self, value: T, record_type: Any, *dependencies: object) -> None:
        self.value, self._dependencies = value, dependencies
        self._words = np.fromiter(_iter_words(value, record_type), np.int64)
        self.address: int = self._words.ctypes.data


def _iter_words(value: Any, value_type: Any) -> Iterator[int]:
    if isinstance(value_type, types.BaseTuple):
        for item, item_type in zip(value, value_type, strict=True):
            yield from _iter_words(item, item_type)
    elif isinstance(value_type, types.Array):
        if value.dtype != value_type.dtype.name or value.ndim != value_type.ndim or not value.flags.c_contiguous:
            raise TypeError(f"expected {value_type}, got an array of {value.dtype} with the strides {value.strides}")
        # The null `meminfo` and `parent` disable reference counting.
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)
    else:
        yield {types.float64: np.float64, types.int64: np.int64}[value_type](value).view(np.int64).item()


def make_record_loader(record_type: Any) -> Callable[[int], Any]:
    """Create the intrinsic `load(address)`, which returns the value of a `PinnedRecord` of `record_type`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], context.get_data_type(record_type).as_pointer())
        return context.unpack_value(builder, record_type, pointer)

    def load_record(typing_context: Any, address: Any) -> Any:
        return record_type(types.int64), generate_code

    return intrinsic(load_record)  # type: ignore[no-any-return]
