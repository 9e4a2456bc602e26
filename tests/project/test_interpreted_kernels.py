"""The kernels give the same results as Python and as machine code. The Python runs provide their line coverage."""

import inspect
import math
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klplug
from markets import (
    generate_market,
    generate_ragged_prices,
    generate_relatives,
    list_online_strategies,
    make_market_from_prices,
)
from mutation import interpret_kernels

pytestmark = pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")

CHANGING_MARKET = make_market_from_prices(generate_ragged_prices(40, 6))


def make_base_array_view(array, offset, shape):
    """Emulate `view_array`, whose view of one scratch row may extend into later rows of the same allocation."""
    base = array.base if isinstance(array.base, np.ndarray) else array
    start = offset + (array.ctypes.data - base.ctypes.data) // array.itemsize
    return base.ravel("K")[start : start + math.prod(shape)].reshape(shape)


@contextmanager
def interpret_all_kernels():
    """Interpret the engine, the plugins, and also the entry points that `compile_lazily` creates."""
    with interpret_kernels(), pytest.MonkeyPatch.context() as patch:
        for module in [module for name, module in sys.modules.items() if name.startswith("klplug")]:
            for name, value in list(vars(module).items()):
                if getattr(value, "__qualname__", "").startswith("compile_lazily.<locals>"):
                    kernel = inspect.getclosurevars(inspect.unwrap(value)).nonlocals["function"]
                    patch.setattr(module, name, lambda kernel=kernel: kernel)
                elif name == "view_array" and module.__name__.startswith("klplug_builtin."):
                    patch.setattr(module, name, make_base_array_view)
        yield


def assert_interpreted_matches_compiled(run_backtest):
    expected = run_backtest()
    expected_summary = expected.summary()
    with interpret_all_kernels():
        actual = run_backtest()
        actual_summary = actual.summary()
    assert_allclose(actual.weights, expected.weights, rtol=0, atol=1e-8)
    assert_allclose(actual.next_weights, expected.next_weights, rtol=0, atol=1e-8)
    assert actual_summary == pytest.approx(expected_summary, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize("spec", [*list_online_strategies(), "bcrp", "best-asset"])
def test_strategy_on_changing_universe(spec):
    assert_interpreted_matches_compiled(lambda: klplug.backtest(spec, CHANGING_MARKET, fee=0.001, max_gap=2))


@pytest.mark.parametrize("terms", [{}, {"fee": 0.002, "delay": 2, "rebalance_every": 3}], ids=["default", "delayed"])
def test_account_with_cash(terms):
    assert_interpreted_matches_compiled(lambda: klplug.backtest("pamr", CHANGING_MARKET.with_cash(0.01), **terms))


def test_blocked_covariance():
    assert_interpreted_matches_compiled(lambda: klplug.backtest("kl", generate_market(12, 50)))


def test_low_rank_covariance():
    prices = generate_relatives(60, 50).cumprod(axis=0)
    prices[:3, 5:] = prices[:9, 44:] = prices[20:23, 7] = prices[52:, 10:] = np.nan
    market = make_market_from_prices(prices)
    assert_interpreted_matches_compiled(lambda: klplug.backtest("kl:shrinkage=0.9", market, max_gap=1))


@pytest.mark.parametrize("top", [1, 2])
def test_walk_forward_schedule(top):
    grid = {"window": [2, 3, 5]}
    assert_interpreted_matches_compiled(
        lambda: klplug.walk_forward("olmar", grid, generate_market(30), train=10, test=5, top=top, progress=False)
    )
