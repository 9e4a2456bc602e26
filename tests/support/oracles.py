"""Naive reference implementations that share no code with the package."""

import numpy as np
from scipy.optimize import brentq, minimize

CONSTRAINTS = {
    "normal": (lambda z: (z, 1, 0), -0.5),
    "hinge": (lambda z: (max(z, 0), float(z > 0), 0), 0.0),
    "hinge2": (lambda z: (max(z, 0) ** 2, 2 * max(z, 0), 2.0 * (z > 0)), 0.1),
}
LINKS = {"linear": lambda m: (m, 1), "log": lambda m: (np.log(m), 1 / m)}


def project_onto_simplex(point):
    descending = np.sort(point)[::-1]
    thresholds = (descending.cumsum() - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - thresholds[descending > thresholds][-1], 0)


def minimize_on_simplex(objective, n, gradient=None):
    sum_constraint = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": lambda w: np.ones(n)}
    options = {"ftol": 1e-16, "maxiter": 500}
    initial_weights = np.full(n, 1 / n)
    return minimize(
        objective, initial_weights, jac=gradient, bounds=[(0, 1)] * n, constraints=sum_constraint, options=options
    ).x


def project_in_metric(point, metric):
    """Return the portfolio nearest to `point` in the norm of `metric`, by enumerating all supports."""
    n, candidates = len(point), []
    for support_mask in range(1, 2**n):
        support = [i for i in range(n) if support_mask >> i & 1]
        ones = np.ones((len(support), 1))
        system = np.block([[metric[np.ix_(support, support)], ones], [ones.T, np.zeros((1, 1))]])
        weights = np.zeros(n)
        weights[support] = np.linalg.solve(system, [*(metric @ point)[support], 1])[:-1]
        if weights.min() >= 0:
            candidates.append(weights)
    return min(candidates, key=lambda w: w @ metric @ w - 2 * w @ metric @ point)


class KLSimplexOracle:
    """The KL simplex learner with the lemma solver, over a list of assets that can change."""

    def __init__(self, constraint="normal", link="linear", covariance="full", transform="trace", **options):
        self.h, margin = CONSTRAINTS[constraint]
        self.f, self.is_full, self.transform = LINKS[link], covariance == "full", transform
        self.y, self.phi = options.get("direction", -1), options.get("phi", 2)
        self.epsilon = options.get("epsilon", self.y * self.f(1)[0] - margin)
        self.shrinkage = options.get("shrinkage", 0.05 * self.is_full)
        self.projection = options.get("projection", "euclidean")
        self.assets, self.weights, self.sigma = [], np.zeros(0), np.zeros((0, 0))

    def set_assets(self, assets):
        old_indices = [index for index, asset in enumerate(self.assets) if asset in assets]
        new_indices = [index for index, asset in enumerate(assets) if asset in self.assets]
        n, retained_weights = len(assets), self.weights[old_indices]
        if len(old_indices) < len(self.assets):
            retained_weights = (
                retained_weights / retained_weights.sum()
                if retained_weights.sum() > 0
                else np.full(len(old_indices), 1 / len(old_indices))
            )
        weights, sigma = np.full(n, 1 / n), np.eye(n) / n**2
        weights[new_indices] = retained_weights * len(old_indices) / n
        sigma[np.ix_(new_indices, new_indices)] = self.sigma[np.ix_(old_indices, old_indices)]
        self.assets, self.weights, self.sigma = assets, weights, sigma

    def update(self, x):
        n, sigma, phi = len(x), self.sigma, self.phi
        m, v = self.weights @ x, x @ sigma @ x
        centered = x - (sigma @ x).sum() / sigma.sum()
        f, f1 = self.f(m)
        z = self.y * f - self.epsilon
        lam, h1, h2 = self.h(0.0 if abs(z) <= 1e-12 else z)
        if np.ptp(x) <= 1e-12 * x.max() or lam >= phi * np.sqrt(v) or h1 == 0:
            return
        centered_variance = f1**2 * centered @ sigma @ centered
        lam1 = h1**2 * centered_variance
        a, b, c = lam1 * (lam1 + v * phi**2), 2 * lam * (lam1 + v * phi**2 / 2), lam**2 - v * phi**2
        root = np.sqrt(lam**2 * phi**4 * v**2 + 4 * a * phi**2 * v)  # b² − 4ac, expanded to avoid cancellation
        alpha = -2 * c / (b + root) if b > 0 else (root - b) / (2 * a)
        q = alpha * phi * (alpha * phi * v + np.sqrt((alpha * phi * v) ** 2 + 4 * v)) / (2 * v)
        denominator = 1 - alpha * h2 * centered_variance
        unprojected = (
            self.weights + (self.y * f1 * alpha * h1 / denominator if denominator > 0 else 0) * sigma @ centered
        )
        if self.projection == "bregman":
            self.weights = project_in_metric(unprojected, np.linalg.inv(sigma))
        else:
            self.weights = project_onto_simplex(unprojected) if self.projection == "euclidean" else unprojected

        if self.is_full:
            sigma = sigma - q / (1 + q * v) * np.outer(sigma @ x, sigma @ x)
        else:
            sigma = np.diag(1 / (1 / sigma.diagonal() + q * x * x))
        if self.transform == "trace":
            sigma = sigma / (n * np.trace(sigma))
        if self.transform == "correlation":
            sigma = sigma / np.sqrt(np.outer(sigma.diagonal(), sigma.diagonal())) / n**2
        self.sigma = (1 - self.shrinkage) * sigma + self.shrinkage * np.eye(n) / n**2


def run_backtest(learner, prices, fee=0.0, rebalance_every=1, delay=0, max_gap=None, delisting_return=0.0):
    """Simulate the holdings; return the weights, wealth and turnover of each period, and the next target."""
    n, holds_halts, max_gap = prices.shape[1], max_gap is None, 10 if max_gap is None else max_gap
    last_price, gap_lengths = prices[0].copy(), np.where(np.isnan(prices[0]), np.inf, 0)
    holdings, wealth, targets, rows = np.zeros(n), 1.0, [], []

    def compute_target():
        learner.set_assets(list(np.flatnonzero(gap_lengths <= max_gap)))
        market_weights = np.zeros(n)
        market_weights[learner.assets] = learner.weights
        return market_weights

    for t, price in enumerate(prices[1:]):
        targets.append(compute_target())
        is_rebalance_due, turnover = t % rebalance_every == 0, 0.0
        will_resume = holds_halts & ~np.isnan(prices[t + 1 :]).all(axis=0)
        is_sold = (gap_lengths > max_gap) & ~will_resume & (holdings != 0)
        wealth += delisting_return * holdings[is_sold].sum()
        holdings[is_sold] *= 1 + delisting_return
        if is_rebalance_due or is_sold.any():
            has_price = gap_lengths == 0
            target_weights = (targets[max(t - delay, 0)] if is_rebalance_due else holdings) * has_price
            weight_sum = target_weights.sum()
            target_weights = target_weights / weight_sum if weight_sum > 0 else has_price / has_price.sum()
            frozen_holdings = holdings * ((gap_lengths > 0) & ~is_sold)
            tradable_holdings, budget = holdings - frozen_holdings, 1 - frozen_holdings.sum() / wealth
            net_budget = _solve_net_budget(target_weights, budget, tradable_holdings / wealth, fee)
            traded_holdings = wealth * net_budget * target_weights
            turnover = abs(traded_holdings - tradable_holdings).sum() / wealth
            holdings = frozen_holdings + traded_holdings
        weights = holdings / holdings.sum()
        x = np.nan_to_num(price / last_price, nan=1.0)
        learner.update(x[learner.assets])
        holdings = holdings * x
        wealth = holdings.sum()
        last_price = np.where(np.isnan(price), last_price, price)
        gap_lengths = np.where(np.isnan(price), gap_lengths + 1, 0)
        rows.append((weights, wealth, turnover))
    return *map(np.array, zip(*rows, strict=True)), compute_target()


def _solve_net_budget(target_weights, budget, holdings, fee):
    return brentq(
        lambda amount: amount + (fee * abs(amount * target_weights - holdings)).sum() - budget, -9, 9, xtol=1e-16
    )


def compute_weights(update_weights, relatives):
    """Return the weights that `update_weights(weights, history)` produces, starting from the uniform portfolio."""
    rows = [np.full(relatives.shape[1], 1 / relatives.shape[1])]
    for t in range(len(relatives)):
        rows.append(update_weights(rows[-1], relatives[: t + 1]))
    return np.array(rows)


def solve_log_optimal(relatives):
    return minimize_on_simplex(
        lambda w: -np.log(relatives @ w).sum(), relatives.shape[1], lambda w: -(1 / (relatives @ w)) @ relatives
    )
