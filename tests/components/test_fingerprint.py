"""Digests of plugin code."""

import numpy as np
import pandas as pd

from klplug.components.fingerprint import compute_digest


def test_digest_depends_on_captured_values_and_nesting():
    def compute_closure_digest(factor):
        return compute_digest(lambda x: factor * x)

    assert (
        compute_closure_digest(np.ones(3)) == compute_closure_digest(np.ones(3)) != compute_closure_digest(np.zeros(3))
    )
    assert compute_closure_digest(np.exp) != compute_closure_digest(np.log)
    assert compute_closure_digest(pd.Series({"a": 1.0})) != compute_closure_digest(pd.Series({"a": 2.0}))
    assert compute_digest([1, [2]]) != compute_digest([[1], 2])
