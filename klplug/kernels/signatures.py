"""Numba types for kernel signatures. All arrays are C-contiguous."""

from typing import Any, get_type_hints

from numba import types

_SCALAR_TYPES = {bool: types.boolean, int: types.int64}


def _make_array_type(dtype: Any, ndim: int, *, readonly: bool = False) -> Any:
    return types.Array(dtype, ndim, "C", readonly=readonly)


VECTOR = _make_array_type(types.float64, 1)
"""The Numba type of a writable, contiguous 1-D `float64` array."""
MATRIX = _make_array_type(types.float64, 2)
"""The Numba type of a writable, C-contiguous 2-D `float64` array."""
INDICES = _make_array_type(types.int64, 1)
"""The Numba type of a writable, contiguous 1-D `int64` array."""
INPUT_VECTOR = _make_array_type(types.float64, 1, readonly=True)
"""The Numba type of a read-only, contiguous 1-D `float64` array."""
INPUT_MATRIX = _make_array_type(types.float64, 2, readonly=True)
"""The Numba type of a read-only, C-contiguous 2-D `float64` array."""
INPUT_TENSOR = _make_array_type(types.float64, 3, readonly=True)
INPUT_INDICES = _make_array_type(types.int64, 1, readonly=True)
INDEX_MATRIX = _make_array_type(types.int64, 2)
MASK = _make_array_type(types.boolean, 1)
MASK_MATRIX = _make_array_type(types.boolean, 2)


def derive_tuple_type(tuple_class: type) -> Any:
    """Return the Numba type of a `NamedTuple` whose fields are `bool`, `int` or `Annotated[..., numba_type]`."""
    annotations = get_type_hints(tuple_class, include_extras=True).values()
    field_types = [
        hint.__metadata__[0] if hasattr(hint, "__metadata__") else _SCALAR_TYPES[hint] for hint in annotations
    ]
    return types.BaseTuple.from_types(field_types, tuple_class)
