import numpy as np
import pytest

from klplug.report.downsampling import compute_bin_means, select_extreme_indices


@pytest.mark.parametrize("period_count", [1, 7, 100, 101, 1234])
def test_downsampling_preserves_extremes_and_sum(period_count):
    values = np.random.default_rng(period_count).normal(size=period_count)
    indices = select_extreme_indices(values, 50)
    assert {0, period_count - 1, values.argmin(), values.argmax()} <= set(indices)
    assert len(indices) <= 52
    bin_starts, bin_means = compute_bin_means(values, 50)
    assert bin_means @ np.diff(bin_starts, append=period_count) == pytest.approx(values.sum())
