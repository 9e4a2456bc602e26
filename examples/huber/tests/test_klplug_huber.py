import klplug_huber
import pytest

import klplug


def test_plugin_passes_contract_checks():
    klplug.testing.check_plugin(klplug_huber)


def test_constraint_matches_formula():
    formula = "Piecewise((0, z <= 0), (z**2/0.04, z < 0.02), (z - 0.01, True))"
    constraints = klplug_huber.HUBER, klplug.Constraint.from_formula("huber", formula, default_margin=0.02)
    market = klplug.datasets.synthetic()
    actual, expected = (klplug.backtest(klplug.KLSimplex(constraint), market) for constraint in constraints)
    assert actual.final_log_wealth == pytest.approx(expected.final_log_wealth, abs=1e-9)
