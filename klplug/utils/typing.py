"""Type aliases."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
"""An array of `float64`."""
type IntArray = NDArray[np.int64]
"""An array of `int64`."""
type BoolArray = NDArray[np.bool_]
"""An array of booleans."""
type AssetName = str | int
"""The label of an asset."""
