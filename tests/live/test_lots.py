"""Orders in lots, against an enumeration of every rounding."""

import itertools
import math

import numpy as np
import pytest
from scipy.optimize import brentq

import klplug
from klplug.kernels.limits import Polytope
from klplug.live.lots import Book, round_orders

ASSET_COUNT = 6


def make_polytope(lower, upper, group_upper, max_gross_exposure):
    return Polytope(
        lower=np.full(ASSET_COUNT, lower),
        upper=np.full(ASSET_COUNT, upper),
        row_starts=np.array([0, 3]),
        row_columns=np.arange(3),
        row_values=np.ones(3),
        row_lower=np.array([-math.inf]),
        row_upper=np.array([group_upper]),
        max_gross_exposure=max_gross_exposure,
        cash_index=np.array([-1]),
    )


def make_book(quantities, prices, cash, lot_size=1, compute_cost=lambda values: 0.0):
    count = len(prices)
    arrays = np.append(quantities, float(cash)), np.append(prices, 1.0), np.full(count + 1, float(lot_size))
    return Book(*arrays, np.arange(count + 1) < count, count, compute_cost)


@pytest.mark.parametrize("seed", range(40))
def test_orders_are_the_nearest_rounding_within_the_cash_and_the_limits(seed):
    generator = np.random.default_rng(seed)
    lot_size, prices = (1, 10)[seed % 2], generator.uniform(5, 200, ASSET_COUNT).round(2)
    quantities = lot_size * generator.integers(0, 40, ASSET_COUNT)
    target = generator.dirichlet(np.ones(ASSET_COUNT))
    target = 1.6 * target - 0.1 if seed % 3 == 0 else target

    def compute_cost(values):
        return 0.002 * abs(values).sum() + 1e-4 * (abs(values) ** 1.5).sum()

    book = make_book(quantities, prices, generator.uniform(0, 5000), lot_size, compute_cost)
    values, wealth = quantities * prices, book.wealth
    net_wealth = brentq(lambda net: wealth - compute_cost(net * target - values) - net, 0, wealth)
    exact_orders = net_wealth * target / prices - quantities
    # Every limit binds at the target.
    polytope = make_polytope(min(target.min(), 0), target.max(), target[:3].sum(), abs(target).sum())
    max_turnover = abs(exact_orders) @ prices / wealth if seed % 4 == 0 else math.inf

    def measure_distance(orders):
        net_wealth = wealth - compute_cost(orders * prices)
        weights = (quantities + orders) * prices / net_wealth
        excesses = (
            weights.sum() - 1,
            weights.max() - polytope.upper[0],
            polytope.lower[0] - weights.min(),
            weights[:3].sum() - polytope.row_upper[0],
            abs(weights).sum() - polytope.max_gross_exposure,
            abs(orders) @ prices / wealth - max_turnover,
        )
        return abs(orders - exact_orders) @ prices if max(excesses) <= 1e-9 else math.inf

    roundings = (np.floor(exact_orders / lot_size) + list(itertools.product((0, 1), repeat=ASSET_COUNT))) * lot_size
    orders = round_orders(book, np.append(target, 0), polytope, max_turnover)[:-1]
    assert orders @ prices + compute_cost(orders * prices) <= book.quantities[-1]
    min_distance = min(map(measure_distance, roundings))
    if (orders == roundings).all(axis=1).any():
        assert measure_distance(orders) == pytest.approx(min_distance, rel=1e-2)
    else:
        assert target.min() < 0
        assert measure_distance(orders) < min_distance == math.inf


def test_long_positions_are_reduced_to_keep_a_short_position_within_its_bound():
    book = make_book([0] * ASSET_COUNT, [10] * 5 + [700], 10_000)
    polytope = make_polytope(-0.3, 0.3, 1, 1.6)
    # The exact orders are 260 of each long asset and -4.29. Four short shares raise 2,800, not 3,000.
    orders = round_orders(book, np.array([0.26] * 5 + [-0.3, 0]), polytope, math.inf)
    assert orders[5] == -4
    assert 12_800 - 350 <= orders[:5].sum() * 10 <= 12_800


def test_fractional_quantity_has_no_binary_rounding_error():
    book = make_book([0], [1], 30_207.26925, lot_size=0.0001)
    assert str(round_orders(book, np.array([1.0, 0]), None, math.inf)[0]) == "30207.2692"


def test_odd_lot_is_traded_only_to_close_a_position():
    book = make_book([130.5, 30, 0], [10, 10, 10], 0, lot_size=100)
    assert round_orders(book, np.array([0, 0.2, 0.8, 0]), None, math.inf).tolist() == [-130.5, 0, 100, 0]


def test_exact_amount_of_cash_is_spent():
    book = make_book([0, 0], [0.1, 0.7], 14)
    assert round_orders(book, np.array([0.5, 0.5, 0]), None, math.inf).tolist() == [70, 10, 0]


def test_cost_that_is_not_separable_does_not_overspend():
    def compute_cost(values):
        return 1e-3 * abs(values).sum() ** 2

    for cash in range(400, 440):
        book = make_book([0] * 4, [31, 37, 41, 43], cash, compute_cost=compute_cost)
        values = round_orders(book, np.array([0.25] * 4 + [0]), None, math.inf) * book.prices
        assert 0 < values.sum() + compute_cost(values) <= cash


def test_cost_above_the_wealth_is_an_error():
    book = make_book([0], [10], 100, compute_cost=lambda values: 200.0)
    with pytest.raises(klplug.ParameterError, match="cannot pay"):
        round_orders(book, np.array([1.0, 0]), None, math.inf)
