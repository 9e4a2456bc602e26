"""Products of vectors with a sum of outer products Σⱼ cⱼ·wⱼwⱼᵀ, without forming that matrix."""

import numpy as np

from klplug.kernels import FloatArray, kernel, multiply_matrices

MAX_FUSED_VECTOR_COUNT = 12  # with more, packing the terms for `dgemm` costs less than it saves


@kernel
def _subtract_four_terms(
    terms: FloatArray,
    factors: FloatArray,
    first: int,
    vectors: FloatArray,
    products: FloatArray,
    row: int,
    is_pair: bool,
) -> None:
    """Apply the four terms from index `first` to vector `row`, and to the next if `is_pair`, sharing the loads."""
    last = len(terms) - 1  # an index beyond it repeats that term with a factor of 0
    w0, w1 = terms[first], terms[min(first + 1, last)]
    w2, w3 = terms[min(first + 2, last)], terms[min(first + 3, last)]
    x, y, x_product, y_product = vectors[row], vectors[row + is_pair], products[row], products[row + is_pair]
    x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = 0.0
    for i in range(len(x)):
        x0, x1, x2, x3 = x0 + w0[i] * x[i], x1 + w1[i] * x[i], x2 + w2[i] * x[i], x3 + w3[i] * x[i]
        if is_pair:
            y0, y1, y2, y3 = y0 + w0[i] * y[i], y1 + w1[i] * y[i], y2 + w2[i] * y[i], y3 + w3[i] * y[i]
    c0, c1 = factors[first], factors[first + 1] if first + 1 <= last else 0.0
    c2, c3 = factors[first + 2] if first + 2 <= last else 0.0, factors[first + 3] if first + 3 <= last else 0.0
    x0, x1, x2, x3, y0, y1, y2, y3 = c0 * x0, c1 * x1, c2 * x2, c3 * x3, c0 * y0, c1 * y1, c2 * y2, c3 * y3
    for i in range(len(x)):
        a0, a1, a2, a3 = w0[i], w1[i], w2[i], w3[i]
        x_product[i] -= x0 * a0 + x1 * a1 + x2 * a2 + x3 * a3
        if is_pair:
            y_product[i] -= y0 * a0 + y1 * a1 + y2 * a2 + y3 * a3


@kernel(allocates=True, inline=False)
def subtract_terms(terms: FloatArray, factors: FloatArray, vectors: FloatArray, products: FloatArray) -> None:
    """Subtract Σⱼ cⱼ·wⱼwⱼᵀ·`vectors[t]` from each `products[t]`, where wⱼ is `terms[j]` and cⱼ is `factors[j]`.

    A few vectors take one pass over `terms`, and more take two matrix products.
    """
    if len(vectors) <= MAX_FUSED_VECTOR_COUNT:
        for first in range(0, len(terms), 4):
            for row in range(0, len(vectors) - 1, 2):
                _subtract_four_terms(terms, factors, first, vectors, products, row, is_pair=True)
            if len(vectors) % 2:
                _subtract_four_terms(terms, factors, first, vectors, products, len(vectors) - 1, is_pair=False)
    elif len(terms):
        coefficients = np.empty((len(vectors), len(terms)))
        multiply_matrices(vectors, terms, coefficients, True, 0.0)
        for t in range(len(vectors)):
            for j in range(len(terms)):
                coefficients[t, j] *= -factors[j]
        multiply_matrices(coefficients, terms, products, False, 1.0)
