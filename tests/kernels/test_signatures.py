from typing import Annotated, NamedTuple

import numba
import numpy as np

from klplug.kernels.signatures import INPUT_VECTOR, MASK_MATRIX, derive_tuple_type


class Record(NamedTuple):
    size: int
    is_enabled: bool
    values: Annotated[np.ndarray, INPUT_VECTOR]
    mask: Annotated[np.ndarray, MASK_MATRIX]


def test_derived_tuple_type_matches_numba_inference():
    values = np.zeros(3)
    values.flags.writeable = False
    record = Record(size=3, is_enabled=True, values=values, mask=np.zeros((2, 2), bool))
    assert derive_tuple_type(Record) == numba.typeof(record)
