"""The conversion of target weights to orders in whole lots, within the cash and the limits."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from klplug.errors import ParameterError
from klplug.kernels.limits import Polytope
from klplug.live.breaches import stack_linear_limits
from klplug.utils.typing import BoolArray, FloatArray

_ROUNDING_TOLERANCE = 1e-12
"""The fraction of wealth that is attributed to floating-point error."""
_MAX_ITERATION_COUNT = 200
_RESERVE_FRACTIONS = (0.125, 0.25, 0.5, 1.0)
_LIMIT_PENALTY, _TURNOVER_PENALTY = 1e6, 1e3  # the other limits take precedence over turnover
# A node limit, unlike a time limit, gives the same orders on each run.
_SOLVER_OPTIONS: Any = {"node_limit": 100, "mip_rel_gap": 1e-3, "presolve": False}


class Book(NamedTuple):
    """An account in shares. Cash is the asset `cash_index`, with a price of 1; it is not in `is_tradable`."""

    quantities: FloatArray
    prices: FloatArray
    lot_sizes: FloatArray
    is_tradable: BoolArray
    cash_index: int
    compute_cost: Callable[[FloatArray], float]
    """The cost in currency of buying the given value of each asset."""

    @property
    def values(self) -> FloatArray:
        """The value of each position."""
        return self.quantities * self.prices

    @property
    def wealth(self) -> float:
        """The value of all positions, with the cash."""
        return math.fsum(self.values)

    def apply_orders(self, orders: FloatArray) -> FloatArray:
        """Return `values` after the `orders`, which are in shares, and their cost."""
        order_values = orders * self.prices
        values = self.values + order_values
        values[self.cash_index] -= math.fsum(order_values) + self.compute_cost(order_values)
        return values


def round_orders(book: Book, target: FloatArray, polytope: Polytope | None, max_turnover: float) -> FloatArray:
    """Return the shares to buy of each asset: its exact order, rounded either up or down to a lot.

    The directions minimize the distance from the exact orders, subject to the cash and the limits. If no choice meets
    the limits, the long positions are reduced pro rata, by at most the value of one lot of each short position. If that
    fails too, the limits are exceeded by as little as possible. The cash is negative only as far as it is in `target`.
    """
    exact_orders = _solve_exact_orders(book, target)
    nearest_orders, is_compliant = _round_to_adjacent_lots(
        book, exact_orders, target, polytope, max_turnover, exact_orders
    )
    # A short position at its bound must be rounded toward 0, which lowers the proceeds that pay for the long positions.
    short_lot_value = (book.lot_sizes * book.prices) @ (book.is_tradable & (target < 0))
    long_quantities = np.where(book.is_tradable & (target > 0), book.quantities + exact_orders, 0.0)
    if not is_compliant and 0 < short_lot_value < (long_value := long_quantities @ book.prices):
        for fraction in _RESERVE_FRACTIONS:
            reduced_orders = exact_orders - long_quantities * fraction * short_lot_value / long_value
            orders, is_compliant = _round_to_adjacent_lots(
                book, reduced_orders, target, polytope, max_turnover, exact_orders
            )
            if is_compliant:
                return orders
    return nearest_orders


def _round_to_adjacent_lots(
    book: Book,
    fractional_orders: FloatArray,
    target: FloatArray,
    polytope: Polytope | None,
    max_turnover: float,
    exact_orders: FloatArray,
) -> tuple[FloatArray, bool]:
    """Return the rounding of `fractional_orders` that is nearest to `exact_orders`, and whether it meets the limits."""
    lower_orders, upper_orders = _find_adjacent_orders(book, fractional_orders, target)
    program = _RoundingProgram(book, lower_orders, upper_orders, exact_orders)
    if polytope is not None:
        program.add_limits(polytope, target, max_turnover)
    min_cash_weight, reserve = min(target[book.cash_index], 0.0), 0.0
    for _ in range(_MAX_ITERATION_COUNT):
        if (solution := program.solve(min_cash_weight, reserve)) is None:
            break
        is_rounded_up, is_compliant = solution
        orders = np.where(is_rounded_up, upper_orders, lower_orders)
        values = book.apply_orders(orders)
        shortfall = min_cash_weight * values.sum() - values[book.cash_index]
        if shortfall <= _ROUNDING_TOLERANCE * book.wealth:
            return orders, is_compliant
        reserve = 2 * reserve + shortfall  # the solver has a tolerance, and a cost model need not be separable
    raise _make_cost_error()


def _make_cost_error() -> ParameterError:
    return ParameterError("the cash and the assets that have a price cannot pay for the trade and its costs")


def _solve_exact_orders(book: Book, target: FloatArray) -> FloatArray:
    """Return the orders in fractional shares after which the weights, net of the orders' cost, are `target`."""
    is_frozen = ~book.is_tradable
    is_frozen[book.cash_index] = False
    budget, free_weight, cost = book.values[~is_frozen].sum(), target[~is_frozen].sum(), 0.0
    fractions = target / free_weight if abs(free_weight) > _ROUNDING_TOLERANCE else None
    for _ in range(_MAX_ITERATION_COUNT):
        values = target * book.wealth if fractions is None else fractions * (budget - cost)
        order_values = np.where(book.is_tradable, values - book.values, 0.0)
        previous_cost, cost = cost, book.compute_cost(order_values)
        if not cost < book.wealth:
            break
        if abs(cost - previous_cost) <= 1e-3 * _ROUNDING_TOLERANCE * book.wealth:
            return np.divide(order_values, book.prices, out=np.zeros(len(target)), where=book.is_tradable)
    raise _make_cost_error()


def _find_adjacent_orders(book: Book, exact_orders: FloatArray, target: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the multiples of a lot on either side of each order. An odd lot is traded only to close a position."""
    lot_counts = exact_orders / book.lot_sizes
    errors = abs(lot_counts - lot_counts.round()) * book.lot_sizes * book.prices
    lot_counts = np.where(errors * len(errors) <= _ROUNDING_TOLERANCE * book.wealth / 2, lot_counts.round(), lot_counts)
    min_orders = np.where(book.is_tradable & (target >= 0), -book.quantities, -np.inf)
    max_orders = np.where(book.is_tradable & (target <= 0), -book.quantities, np.inf)
    lower_orders, upper_orders = (
        _round_to_decimal(function(lot_counts) * book.lot_sizes).clip(min_orders, max_orders)
        for function in (np.floor, np.ceil)
    )
    return lower_orders, upper_orders


def _round_to_decimal(quantities: FloatArray) -> FloatArray:
    """Keep 15 significant digits, so that 302072692 lots of 0.0001 are written as 30207.2692."""
    return np.array([float(f"{quantity:.15g}") for quantity in quantities.tolist()])


class _RoundingProgram:
    """An integer program with a binary variable for each asset, and one variable for the change in net wealth.

    With all variables at 0, every order is rounded down. Amounts are in units of the largest step between two orders.
    """

    def __init__(self, book: Book, lower_orders: FloatArray, upper_orders: FloatArray, exact_orders: FloatArray):
        self.book, self.values = book, book.apply_orders(lower_orders)
        self.order_values, self.exact_values = lower_orders * book.prices, exact_orders * book.prices
        self.steps = (upper_orders - lower_orders) * book.prices
        self.unit, asset_count = self.steps.max() or 1.0, len(self.steps)
        base_cost, extra_costs = book.compute_cost(self.order_values), np.zeros(asset_count)
        for index in np.flatnonzero(self.steps):
            order_values = self.order_values.copy()
            order_values[index] += self.steps[index]
            extra_costs[index] = book.compute_cost(order_values) - base_cost
        self.wealth_row = np.append(extra_costs / self.unit, 1.0)
        self.cash_row = np.append(-self.steps / self.unit, 1.0)
        # Each block is (coefficients, upper bounds, penalties on the excess).
        self.blocks: list[tuple[Any, FloatArray, FloatArray]] = []

    def add_limits(self, polytope: Polytope, target: FloatArray, max_turnover: float) -> None:
        """Add the limits. One that `target` exceeds, as with a frozen holding, is relaxed to the target's value."""
        book, asset_count = self.book, len(self.steps)
        value_rows = sparse.diags_array(self.steps / self.unit, shape=(asset_count, asset_count + 1), format="lil")
        value_rows[book.cash_index] = self.cash_row
        matrix, lower, upper = stack_linear_limits(polytope, asset_count)
        is_movable = abs(matrix) @ ((self.steps > 0) | (np.arange(asset_count) == book.cash_index)) > 0
        for signed_matrix, bounds in ((matrix, upper), (-matrix, -lower)):
            rows = signed_matrix[is_bounded := np.flatnonzero(is_movable & np.isfinite(bounds))]
            bounds = np.maximum(bounds[is_bounded], rows @ target)
            self._add_rows(rows @ value_rows.tocsr(), rows @ self.values, bounds, _LIMIT_PENALTY)
        is_risky = np.arange(asset_count) != book.cash_index
        if math.isfinite(polytope.max_gross_exposure):
            bound = max(polytope.max_gross_exposure, abs(target[is_risky]).sum())
            self._add_absolute_sum(self.values * is_risky, 0.0, bound, _LIMIT_PENALTY)
        if math.isfinite(max_turnover):
            allowance = max(max_turnover * book.wealth, abs(self.exact_values).sum())
            self._add_absolute_sum(self.order_values, allowance, 0.0, _TURNOVER_PENALTY)

    def _add_absolute_sum(self, values: FloatArray, allowance: float, bound: float, penalty: float) -> None:
        row = sparse.csr_array([np.append(abs(values + self.steps) - abs(values), 0.0) / self.unit])
        self._add_rows(row, np.array([abs(values).sum() - allowance]), np.array([bound]), penalty)

    def _add_rows(self, rows: Any, base_values: FloatArray, bounds: FloatArray, penalty: float) -> None:
        """Require that `base_values`, changed by `rows`, are at most the fractions `bounds` of the net wealth."""
        rows = sparse.hstack([rows[:, :-1], rows[:, -1:] - sparse.csr_array(bounds[:, None])])
        slacks = (bounds * self.values.sum() - base_values + _ROUNDING_TOLERANCE * self.book.wealth) / self.unit
        self.blocks.append((rows, slacks, np.full(len(bounds), penalty)))

    def solve(self, min_cash_weight: float, reserve: float) -> tuple[BoolArray, bool] | None:
        """Return which orders to round up and whether the limits then hold, or None if there is too little cash."""
        deviations = self.order_values - self.exact_values
        distances = np.append(abs(deviations + self.steps) - abs(deviations), 0.0) / self.unit
        cash_row = np.append(self.cash_row[:-1], 1 - min_cash_weight)
        spare_cash = self.values[self.book.cash_index] - min_cash_weight * self.values.sum() - reserve
        spare_cash += _ROUNDING_TOLERANCE * self.book.wealth / 2
        matrix = sparse.vstack([sparse.csr_array([self.wealth_row, -cash_row]), *(block[0] for block in self.blocks)])
        upper = np.concatenate([[0.0, spare_cash / self.unit], *(block[1] for block in self.blocks)])
        lower = np.append(0.0, np.full(len(upper) - 1, -np.inf))
        penalties = np.concatenate([[], *(block[2] for block in self.blocks)])
        constraint = LinearConstraint(
            sparse.hstack([matrix, -sparse.eye_array(len(upper), len(penalties), k=-2)]), lower, upper
        )
        for max_excess in (0.0, np.inf) if self.blocks else (0.0,):
            bounds = Bounds(
                np.r_[np.zeros(len(self.steps)), -np.inf, np.zeros(len(penalties))],
                np.r_[self.steps > 0, np.inf, np.full(len(penalties), max_excess)],
            )
            integrality = np.arange(len(distances) + len(penalties)) < len(self.steps)
            objective = np.append(distances, penalties)
            result = milp(
                objective, integrality=integrality, bounds=bounds, constraints=constraint, options=dict(_SOLVER_OPTIONS)
            )
            if result.x is not None:
                return np.asarray(result.x[: len(self.steps)] > 0.5), max_excess == 0
        return None
