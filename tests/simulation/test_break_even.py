"""The break-even fee."""

import math

import pytest

import klplug
from noise_markets import generate_noise_market


@pytest.mark.parametrize("terms", [{}, {"fee": 0.05}, {"rebalance_every": 2}])
def test_final_wealth_equals_buy_and_hold_at_break_even_fee(terms):
    result = klplug.backtest("cwmr", generate_noise_market(0, reversion=0.25), **terms)
    fee = result.break_even_fee()
    assert 0 < fee < 0.01
    assert result.rerun(fee=fee).final_log_wealth == pytest.approx(
        result.rerun("bah", fee=fee).final_log_wealth, abs=1e-8
    )


def test_break_even_fee_is_zero_or_infinite_without_root():
    market = generate_noise_market(0, reversion=0.25)
    fees = [klplug.backtest(spec, market).break_even_fee() for spec in ("kl:direction=1", "bah", "best-asset")]
    assert fees == [0, 0, math.inf]
