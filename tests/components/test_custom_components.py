"""User-defined components: compilation, error reporting and pickling."""

import pickle
from types import ModuleType

import pytest

import klplug
from klplug import Constraint, KLSimplex, backtest
from markets import generate_market


def test_kernel_recompiles_after_global_or_helper_changes():
    namespace = {}
    exec("SCALE = 1.0\ndef transform(z): return z\ndef compute_value(z): return SCALE * transform(z)", namespace)
    slope = eval("lambda z: SCALE", namespace)
    constraint = Constraint("custom", namespace["compute_value"], slope, lambda z: 0.0, default_margin=-0.001)
    final_wealths = set()
    for source in ("", "SCALE = 2.0", "def transform(z): return z - 0.01"):
        exec(source, namespace)
        final_wealths.add(backtest(KLSimplex(constraint, phi=0.01), generate_market()).final_wealth)
    assert len(final_wealths) == 3


def test_kernel_can_call_jitted_helper_in_another_module():
    helpers = ModuleType("helpers")
    source = "import numba\nSCALE = 1.0\napply_scale = numba.njit(lambda z: SCALE * z)\ndef h(z): return apply_scale(z)"
    exec(source, vars(helpers))
    values = [Constraint("c", *[lambda z: helpers.h(z)] * 3).evaluate(3.0) for helpers.SCALE in (1.0, 2.0)]
    assert values == [3, 6]


def test_compile_error_quotes_source_line():
    def read_file(z):
        return open("notes").read()  # noqa: PTH123

    pattern = r"read_file does not compile: .*test_custom_components.py, line \d+ `return open"
    with pytest.raises(klplug.PluginError, match=pattern) as exception_info:
        backtest(KLSimplex(Constraint("custom", read_file, read_file, read_file)), generate_market())
    assert len(str(exception_info.value)) < 500


@pytest.mark.parametrize("asset_count", [2, 5, 40])
def test_nonfinite_forecast_error_names_forecast(asset_count):
    def predict_relatives(relatives, memory, parameters, forecast):
        forecast[1:] = 1.0  # leaves forecast[0] unset

    forecast = klplug.Forecast("partial", predict_relatives)
    with pytest.raises(klplug.NumericalError, match=r"Forecast\('partial'\) stopped in period 0"):
        backtest(KLSimplex(forecast=forecast), generate_market(60, asset_count))


def test_nonfinite_constraint_error_names_constraint():
    with pytest.raises(klplug.NumericalError, match=r"constraint=root stopped in period 0\b"):
        backtest(KLSimplex(Constraint.from_formula("root", "sqrt(z)", default_margin=-1)), generate_market())


def test_result_with_formula_components_survives_pickling():
    strategy = KLSimplex(Constraint.from_formula("c", "z + z^3", -0.4), klplug.Link.from_formula("l", "sqrt(m)"))
    result = pickle.loads(pickle.dumps(backtest(strategy, generate_market())))
    assert (result.strategy, result.rerun().final_wealth) == (strategy, result.final_wealth)
