"""Isolated moves, spikes and the option `jumps`."""

import numpy as np
import pytest

from klplug import DataError, KlplugWarning, Market, read_market
from klplug.errors import ParameterError
from paths import FIXTURE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("error", "ignore::klplug.KlplugWarning")

FAULTS_DIRECTORY = FIXTURE_DIRECTORY / "faults"


@pytest.mark.parametrize(
    ("name", "move"),
    [("price_spike.csv", r"AAA on 2024-03-27 \(x9.922e-05\)"), ("reverse_split.csv", r"BBB on 2024-02-12 \(x200.8\)")],
)
def test_extreme_move_is_rejected_with_remedy(name, move):
    with pytest.raises(DataError, match=f'{move}.*jumps="keep".*jumps="ignore"'):
        read_market(FAULTS_DIRECTORY / name)


def test_unlisted_split_ratio_is_stored_and_emitted():
    with pytest.warns(KlplugWarning, match=r"BBB on 2024-02-12 \(x0.4017\)") as recorded_warnings:
        market = read_market(FAULTS_DIRECTORY / "split_5_for_2.csv")
    assert market.warnings == (str(recorded_warnings[0].message),)


@pytest.mark.parametrize("ratio", [0.11, 0.37, 0.75, 1.4, 2.7, 9])
@pytest.mark.parametrize("row", [1, 60, 119])
def test_isolated_move_is_named_at_any_ratio(prices, ratio, row):
    prices.iloc[row:, 1] *= ratio
    with pytest.warns(KlplugWarning, match=f"BBB on {prices.index[row]:%F}"):
        assert Market.from_prices(prices).warning_periods == (row - 1,)


@pytest.mark.parametrize(
    ("rows", "ratio", "periods"),
    [
        (slice(60, None), 11, [59]),
        (slice(60, None), 0.01, [59]),
        (slice(60, 61), 6, [59, 60]),
        (slice(60, 63), 1 / 6, [59, 62]),
        (slice(60, 70), 100, [59, 69]),
        (slice(60, 63, 2), 100, [59, 60, 61, 62]),
        (slice(0, 1), 100, [0]),
        (slice(119, None), 100, [118]),
    ],
)
def test_jumps_option_resolves_extreme_moves(prices, rows, ratio, periods):
    prices.iloc[rows, 1] *= ratio
    with pytest.raises(DataError, match="implausible price move: BBB"):
        Market.from_prices(prices)
    expected = np.array((prices / prices.shift())[1:])
    kept_market = Market.from_prices(prices, jumps="keep")
    np.testing.assert_array_equal(kept_market.relatives, expected)
    expected[periods, 1] = 1
    adjusted_market = Market.from_prices(prices, jumps="ignore")
    np.testing.assert_array_equal(adjusted_market.relatives, expected)
    assert sorted(kept_market.warning_periods) == sorted(adjusted_market.warning_periods) == periods
    assert all("replaced by a relative of 1" in text for text in adjusted_market.warnings)


def test_ignore_does_not_erase_moves_that_are_accepted_by_default(prices):
    prices.iloc[60:, 1] /= 2
    assert Market.from_prices(prices, jumps="ignore").digest == Market.from_prices(prices).digest


def test_crash_over_several_periods_is_accepted_and_named(prices):
    crash = np.ones(len(prices))
    crash[60:66] = [0.5, 0.55, 0.06, 0.003, 0.03, 4.5]
    prices["BBB"] *= crash.cumprod()
    with pytest.warns(KlplugWarning, match=r"^[^;]*\(x0.00[23]"):
        assert Market.from_prices(prices).relatives.min() < 0.0031


@pytest.mark.parametrize("series", [[100, 101, 0.01, 102], [5.0] * 20 + [50.5] + [5.0] * 20, [7, 7.1, np.nan, 7, 700]])
def test_error_in_short_or_constant_series_is_rejected(series):
    with pytest.raises(DataError, match="implausible"):
        Market.from_prices(series)


@pytest.mark.parametrize(
    "series",
    [[1, 1, *[np.nan] * 12, 0.4], [1, 2, 4], [0.01] * 5 + [0.02, 0.01, 0.01, 0.01] * 10, [1, 12, 3, 40, 25, 300]],
)
def test_large_moves_without_calm_history_are_not_named(series):
    assert Market.from_prices(np.column_stack([series, np.full(len(series), 9)])).warnings == ()


def test_head_retains_only_earlier_warnings(prices):
    prices.iloc[40:, 0] /= 2
    prices.iloc[80:, 1] /= 3
    market = Market.from_prices(prices).with_cash()
    assert [len(market.head(periods).warnings) for periods in (39, 40, 79, 80)] == [0, 1, 1, 2]
    assert market.head(80).head(50).warnings == Market.from_prices(prices[:51]).warnings


def test_extreme_return_is_named_but_not_rejected(prices):
    prices.iloc[60:, 1] *= 20
    with pytest.warns(KlplugWarning, match="BBB"):
        assert Market.from_returns(prices.pct_change()).relatives.max() > 19


def test_unknown_jumps_value_is_rejected(prices):
    with pytest.raises(ParameterError, match="keep, ignore"):
        Market.from_prices(prices, jumps="drop")


@pytest.mark.filterwarnings("ignore::klplug.KlplugWarning")
@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_candidate_columns_include_every_column_with_a_jump(monkeypatch, missing_fraction):
    generator = np.random.default_rng(0)
    table = np.round(50 * np.exp(0.008 * generator.standard_t(3, (200, 600)).cumsum(axis=0)), 1) + 0.1
    table[generator.random(table.shape) < missing_fraction] = np.nan
    warnings = Market.from_prices(table, jumps="keep").warnings
    monkeypatch.setattr("klplug.tabular.jumps._find_candidate_columns", lambda relatives, _: range(relatives.shape[1]))
    assert len(warnings) > 10
    assert warnings == Market.from_prices(table, jumps="keep").warnings


@pytest.mark.parametrize("jumps", ["keep", "ignore"])
def test_description_records_jumps_option(prices, jumps):
    assert Market.from_prices(prices, jumps=jumps).describe().endswith(f"; jumps={jumps}")
