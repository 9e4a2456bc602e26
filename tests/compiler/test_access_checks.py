"""A user's kernel cannot leave the bounds of an array unless it opts out, or write to an input."""

import pickle

import cloudpickle
import numpy as np
import pytest

import klplug
from klplug import kernels
from klplug.errors import CompileError
from klplug.kernels import disable_bounds_checks
from markets import generate_market
from plugin_factories import make_strategy


def make_fusion(statement):
    namespace = {"np": np, "kernels": kernels, "__name__": "user_module"}
    exec(f"def combine(portfolios, log_wealth, fused):\n {statement}", namespace)
    return klplug.Fusion("custom", namespace["combine"])


def test_backtest_error_names_strategy():
    def update_weights(state, period):
        state.weights[0] += 0 * period.relatives[len(state.weights)]

    with pytest.raises(klplug.PluginError, match=r"(?i)custom.* raised IndexError"):
        klplug.backtest(make_strategy(update_weights), generate_market())


def test_backtest_error_names_forecast():
    def predict_relatives(relatives, memory, parameters, forecast):
        forecast[:] = relatives[len(relatives)]

    with pytest.raises(klplug.PluginError, match=r"lookahead.* raised IndexError"):
        klplug.backtest(klplug.OLMAR(forecast=klplug.Forecast("lookahead", predict_relatives)), generate_market())


@pytest.mark.parametrize(
    "statement",
    [
        "fused[0] = kernels.compute_dot(fused, portfolios[0, :1])",
        "kernels.step_and_project(fused, 1.0, portfolios[0, :1])",
        "fused[0] = kernels.view_array(portfolios[0], 1, (2,))[1]",
        "kernels.move_elements(fused, 1, 0, 2)",
        "kernels.multiply_matrices(portfolios, portfolios[:1], np.empty((2, 2)), False, 0.0)",
        "kernels.factorize_cholesky(np.ones((2, 1)))",
        "fused.flat[2] = 1.0",
    ],
)
def test_operation_on_short_array_raises(statement):
    with pytest.raises(klplug.PluginError, match="combine of user_module raised IndexError"):
        klplug.fuse(np.eye(2), make_fusion(statement))


def test_opt_out_covers_helpers_and_survives_pickling():
    def read_next(values):
        return values[len(values)]

    def combine(portfolios, log_wealth, fused):
        fused[0] = read_next(portfolios[0])

    arguments = np.array([[1.0, 2.0], [3.0, 4.0]]), np.zeros(2)
    with pytest.raises(klplug.PluginError, match="out of bounds"):
        klplug.Fusion("checked", combine).apply(*arguments)
    fusion = klplug.Fusion("unchecked", pickle.loads(cloudpickle.dumps(disable_bounds_checks(combine))))
    assert fusion.apply(*arguments)[0] == 3


@pytest.mark.parametrize(
    "statement",
    [
        "portfolios *= 0.5",
        "portfolios[0] *= 0.5",
        "portfolios.flat[0] = 0.5",
        "log_wealth.sort()",
        "log_wealth.fill(0.0)",
        "np.exp(log_wealth, log_wealth)",
    ],
)
def test_write_to_input_does_not_compile(statement):
    with pytest.raises(CompileError, match=r"combine does not compile.*inputs are read-only"):
        klplug.fuse(np.eye(2), make_fusion(statement))
