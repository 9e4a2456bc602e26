"""The reader of MATLAB files."""

import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from klplug.errors import DataError
from klplug.io.errors import wrap_format_errors
from klplug.tabular.table import Table, check_cell_count, convert_to_table
from klplug.utils.typing import FloatArray


def read_matlab(path: Path) -> Table:
    """Read the variable `data`, or the only variable, of a MAT file."""
    with wrap_format_errors("MATLAB"):
        return convert_to_table(_load_matrix(path))


def _load_matrix(path: Path) -> FloatArray:
    from scipy.io import matlab

    major_version, _ = matlab.matfile_version(str(path))
    if major_version < 2:  # 2 is MAT v7.3, which is HDF5
        name = _select_variable({name: shape for name, shape, _ in matlab.whosmat(str(path))})
        return np.asarray(matlab.loadmat(str(path), variable_names=[name])[name], float)

    if find_spec("h5py") is None:
        raise DataError(
            "a MAT v7.3 file needs h5py, which is not installed with klplug on Python 3.15 or later; "
            "run 'pip install h5py', use Python 3.14, or save the file in MATLAB with the option -v7"
        )
    import h5py

    with h5py.File(path) as file:
        name = _select_variable({name: item.shape for name, item in file.items() if isinstance(item, h5py.Dataset)})
        return np.asarray(file[name][()], float).T  # MATLAB stores arrays in column-major order


def _select_variable(shapes: dict[str, tuple[int, ...]]) -> str:
    """Return "data" (the name in the OLPS toolbox) or the only name, after checking the variable's size."""
    if "data" not in shapes and len(shapes) != 1:
        raise DataError(f"none of the variables {list(shapes)} is named 'data'; save the market under that name")
    name = "data" if "data" in shapes else next(iter(shapes))
    check_cell_count(shapes[name][0], math.prod(shapes[name][1:]))
    return name
