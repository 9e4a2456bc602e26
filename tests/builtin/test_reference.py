"""Comparisons with independently computed results on the six classic markets."""

import csv

import pytest

import klplug
from paths import FIXTURE_DIRECTORY


def read_reference_cases(filename):
    with (FIXTURE_DIRECTORY / "reference" / filename).open() as file:
        return [pytest.param(row, id="-".join(list(row.values())[:-1])) for row in csv.DictReader(file)]


@pytest.mark.parametrize("row", read_reference_cases("kl_simplex.csv"))
def test_kl_simplex_matches_reference(load_classic_market, row):
    strategy = klplug.KLSimplex(
        **{key: row[key] for key in ("constraint", "link", "covariance", "transform", "solver")}
    )
    for fee, column in ((0, "log_wealth"), (0.001, "log_wealth_fee_10bp")):
        result = klplug.backtest(strategy, load_classic_market(row["dataset"]), fee=fee)
        assert result.final_log_wealth == pytest.approx(float(row[column]), abs=1e-8)


@pytest.mark.parametrize("row", read_reference_cases("olps_toolbox.csv"))
def test_final_wealth_matches_olps_toolbox(load_classic_market, row):
    result = klplug.backtest(
        f"{row['strategy']}:{row['parameters'].replace(' ', ',')}", load_classic_market(row["dataset"])
    )
    tolerance = 1e-5 if row["strategy"] == "ons" or "stdev" in row["parameters"] else 1e-8
    assert result.final_wealth == pytest.approx(float(row["final_wealth"]), rel=tolerance)


@pytest.mark.parametrize("row", read_reference_cases("mirror_descent.csv"))
def test_mirror_descent_matches_reference(load_classic_market, row):
    strategy = klplug.MirrorDescent(row["regularizer"], float(row["eta"]), row["form"])
    result = klplug.backtest(strategy, load_classic_market(row["dataset"]))
    assert result.final_log_wealth == pytest.approx(float(row["log_wealth"]), abs=1e-8)


@pytest.mark.parametrize(
    ("dataset", "expected_bcrp_wealth", "expected_ons_wealth"),
    [
        ("nyse-o", 250.60, 109.189),
        ("nyse-n", 120.32, 21.5860),
        ("tse", 6.7800, 1.61554),
        ("sp500", 4.0686, 3.34171),
        ("msci", 1.5057, 0.856043),
        ("djia", 1.2399, 1.53299),
    ],
)
def test_bcrp_and_ons_match_independent_solvers(
    load_classic_market, dataset, expected_bcrp_wealth, expected_ons_wealth
):
    assert klplug.backtest("bcrp", load_classic_market(dataset)).final_wealth == pytest.approx(
        expected_bcrp_wealth, rel=1e-4
    )
    assert klplug.backtest("ons", load_classic_market(dataset)).final_wealth == pytest.approx(
        expected_ons_wealth, rel=1e-4
    )


def test_floored_steps_count_as_updates(load_classic_market):
    result = klplug.backtest(klplug.KLSimplex("hinge2", epsilon=-1.02), load_classic_market("djia"))
    assert 0 < result.floored_steps <= result.updates
    assert result.final_log_wealth == pytest.approx(0.0509764, abs=5e-8)


def test_unfiltered_fed_matches_reference(load_classic_market):
    result = klplug.backtest(klplug.Fused(dominance_order=None), load_classic_market("nyse-o"))
    assert result.final_wealth == pytest.approx(3.625e12, abs=0.0005e12)
