import numpy as np
from numpy.testing import assert_allclose

import klplug
from klplug.datasets import synthetic

MARKET = synthetic(400, 4)


def test_heatmap_shows_best_value_over_other_axes():
    sweep = klplug.sweep(
        "cwmr", {"phi": [1, 2, 3], "variant": ["stdev", "var"], "epsilon": [0.9, 0.99, 1, 1.01]}, MARKET
    )
    for metric, aggregation in (("sharpe", "max"), ("max_drawdown", "min")):
        assert_allclose(sweep.plot(metric).data[0].z, sweep.table.pivot_table(metric, "phi", "epsilon", aggregation))
    long_sweep = klplug.sweep("cwmr", {"epsilon": np.linspace(0.9, 1, 500)}, MARKET.head(40))
    assert long_sweep.plot().data[0].z.shape == (1, 100)
    assert long_sweep.plot().data[0].z.max() == long_sweep.table["excess_sharpe"].max()
