"""SciPy's BLAS and LAPACK routines for kernels. Matrices are C-ordered; symmetric ones use the lower triangle."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from klplug.compiler.intrinsics import check_shapes, make_fortran_caller
from klplug.compiler.jit import kernel
from klplug.utils.typing import FloatArray

# Fortran reads a C-ordered matrix as its transpose, so the lower triangle here is its upper triangle.
_UPPER, _LEFT, _NOT_TRANSPOSED, _TRANSPOSED = map(ord, "ULNT")


def _bind_routine(library: str, name: str) -> Callable[..., Any]:
    # Bound by symbol, because code that embeds an address cannot be cached on disk.
    binding.add_symbol(f"klplug_{name}", get_cython_function_address(f"scipy.linalg.cython_{library}", name))
    return make_fortran_caller(f"klplug_{name}")


_dgemm, _dsymm, _dsyrk = (_bind_routine("blas", name) for name in ("dgemm", "dsymm", "dsyrk"))
_dpotrf, _dpotri, _dpotrs = (_bind_routine("lapack", name) for name in ("dpotrf", "dpotri", "dpotrs"))
_char = types.uint8


@kernel
def multiply_matrices(a: FloatArray, b: FloatArray, product: FloatArray, transpose_b: bool, beta: float) -> None:
    """Set `product` to `beta·product + a·b`, with BLAS `dgemm`.

    Parameters
    ----------
    a
        A matrix of shape (m, k).
    b
        A matrix of shape (k, n), or (n, k) if `transpose_b`.
    product
        The output, of shape (m, n).
    transpose_b
        Multiply by the transpose of `b`.
    beta
        The factor on the previous `product`; 0 overwrites it.
    """
    (row_count, column_count), inner_size = product.shape, a.shape[1]
    check_shapes(
        len(a) == row_count and b.shape == ((column_count, inner_size) if transpose_b else (inner_size, column_count))
    )
    b_operation = _char(_TRANSPOSED if transpose_b else _NOT_TRANSPOSED)
    _dgemm(
        (
            b_operation,
            _char(_NOT_TRANSPOSED),
            column_count,
            row_count,
            inner_size,
            1.0,
            b,
            b.shape[1],
            a,
            inner_size,
            beta,
            product,
            column_count,
        )
    )


@kernel
def multiply_symmetric(rows: FloatArray, symmetric: FloatArray, product: FloatArray) -> None:
    """Set `product` to `rows·symmetric`, with BLAS `dsymm`.

    Parameters
    ----------
    rows
        A matrix of shape (k, n).
    symmetric
        A symmetric matrix of shape (n, n). Only its lower triangle is read.
    product
        The output, of shape (k, n).
    """
    row_count, n = rows.shape
    check_shapes(symmetric.shape == (n, n) and product.shape == rows.shape)
    _dsymm((_char(_LEFT), _char(_UPPER), n, row_count, 1.0, symmetric, n, rows, n, 0.0, product, n))


@kernel
def add_outer_products(symmetric: FloatArray, beta: float, alpha: float, rows: FloatArray) -> None:
    """Set `symmetric` to `beta·symmetric + alpha·rowsᵀ·rows`, with BLAS `dsyrk`.

    Parameters
    ----------
    symmetric
        A symmetric matrix of shape (n, n). Only its lower triangle is updated.
    beta
        The factor on the previous `symmetric`.
    alpha
        The factor on the outer products.
    rows
        A matrix of shape (k, n).
    """
    row_count, n = rows.shape
    check_shapes(symmetric.shape == (n, n))
    _dsyrk((_char(_UPPER), _char(_NOT_TRANSPOSED), n, row_count, alpha, rows, n, beta, symmetric, n))


@kernel
def factorize_cholesky(symmetric: FloatArray) -> bool:
    """Replace a matrix by its Cholesky factor, with LAPACK `dpotrf`.

    Parameters
    ----------
    symmetric
        A symmetric matrix of shape (n, n). Only its lower triangle is read and overwritten.

    Returns
    -------
    bool
        Whether the matrix was positive definite. If not, its contents are undefined.
    """
    n = len(symmetric)
    check_shapes(symmetric.shape == (n, n))
    return bool(_dpotrf((_char(_UPPER), n, symmetric, n, 0)) == 0)


@kernel
def solve_cholesky(factor: FloatArray, rows: FloatArray) -> None:
    """Solve linear systems from a Cholesky factor, with LAPACK `dpotrs`.

    Parameters
    ----------
    factor
        The result of `factorize_cholesky`, of shape (n, n).
    rows
        The right-hand sides, of shape (k, n). Each row is overwritten with its solution.
    """
    row_count, n = rows.shape
    check_shapes(factor.shape == (n, n))
    _dpotrs((_char(_UPPER), n, row_count, factor, n, rows, n, 0))


@kernel
def invert_cholesky(factor: FloatArray) -> None:
    """Invert a matrix from its Cholesky factor, with LAPACK `dpotri`.

    Parameters
    ----------
    factor
        The result of `factorize_cholesky`. Its lower triangle is overwritten with that of the inverse.
    """
    n = len(factor)
    check_shapes(factor.shape == (n, n))
    _dpotri((_char(_UPPER), n, factor, n, 0))
