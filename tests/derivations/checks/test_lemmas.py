import sys

import numpy as np
import pytest

import klplug
from klplug_builtin.kl import blocked_covariance
from klplug_derivations.checks.lemmas import LEMMAS, VARIANTS, format_kernel_name
from mutation import interpret_kernels


@pytest.mark.parametrize("variant", VARIANTS, ids="/".join)
def test_backtest_executes_every_listed_kernel(variant):
    executed_code, rng = set(), np.random.default_rng(0)
    configurations = [
        (3, {"covariance": "diagonal"}),
        (3, {}),
        (3, {"solver": "exact"}),
        (blocked_covariance.MIN_ASSET_COUNT, {}),
    ]
    with interpret_kernels():
        for asset_count, options in configurations:
            market = klplug.Market.from_relatives(rng.uniform(0.9, 1.1, (8, asset_count)))
            previous_profiler = sys.getprofile()
            sys.setprofile(lambda frame, *_: executed_code.add(frame.f_code))
            try:
                klplug.backtest(klplug.KLSimplex(*variant, **options), market)
            finally:
                sys.setprofile(previous_profiler)
    listed_kernels = {kernel for lemma in LEMMAS if lemma.variant == variant for kernel in lemma.get_kernels()}
    assert not [format_kernel_name(kernel) for kernel in listed_kernels if kernel.__code__ not in executed_code]
