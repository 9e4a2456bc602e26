"""Plugin registration, name conflicts and invalid plugins."""

from types import SimpleNamespace

import pytest
from numba.core import event
from numpy.testing import assert_allclose

import klplug
from klplug import Constraint, backtest
from klplug.engine import loop
from klplug.registry.registry import REGISTRY
from markets import generate_market


def make_plugin(name, *constraints):
    return SimpleNamespace(__name__=name, klplug_constraints=klplug.hookimpl(lambda: constraints))


def make_linear_constraint(name="linear"):
    return Constraint(name, lambda z: z, lambda z: 1.0, lambda z: 0.0, default_margin=-0.5)


def test_registered_constraint_runs_by_name_until_unregistered():
    expected = backtest("kl", generate_market()).weights
    klplug.register(make_plugin("custom", make_linear_constraint()))
    assert_allclose(backtest("kl:constraint=linear", generate_market()).weights, expected)
    klplug.unregister(make_plugin("custom"))
    assert "linear" not in REGISTRY.list_names("constraint")


def test_registered_constraint_compiles_only_its_own_kernels():
    def compute_value(z):
        return 2 * z

    def compute_slope(z):
        return 2.0

    def compute_curvature(z):
        return 0.0

    def list_compiled_functions(spec):
        with event.install_recorder("numba:compile") as recorder:
            backtest(spec, generate_market())
        return [record.data["dispatcher"].py_func.__name__ for _, record in recorder.buffer if record.is_start]

    backtest("kl", generate_market())  # compiles or loads the engine
    compiled_loop = loop.get_compiled_loop()
    constraint = Constraint("doubled", compute_value, compute_slope, compute_curvature, default_margin=-0.5)
    klplug.register(make_plugin("custom", constraint))
    names = set(list_compiled_functions("kl:constraint=doubled")) - {"_evaluate_from_cursor"}  # the checks' loop
    assert names == {"compute_value", "compute_slope", "compute_curvature", "evaluate_scalar"}
    assert list_compiled_functions("kl:constraint=doubled") == []
    assert (loop.get_compiled_loop(), len(compiled_loop.overloads)) == (compiled_loop, 1)


def test_name_conflict_error_names_both_plugins():
    with pytest.raises(klplug.PluginError, match="'hinge' is registered twice: by klplug_builtin and by custom"):
        klplug.register(make_plugin("custom", make_linear_constraint("unused"), make_linear_constraint("hinge")))
    assert "unused" not in REGISTRY.list_names("constraint")


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("custom.py", "got the string 'custom.py'"),
        (make_plugin("custom", "hinge"), "must return a list of Constraint objects"),
        (SimpleNamespace(klplug_constraint=klplug.hookimpl(lambda: [])), "unknown hook"),
        (SimpleNamespace(klplug_constraints=lambda: []), "hookimpl"),
        (SimpleNamespace(klplug_links=klplug.hookimpl(lambda: 1 / 0)), "ZeroDivisionError"),
    ],
)
def test_invalid_plugin_error_states_cause(plugin, message):
    with pytest.raises(klplug.PluginError, match=message):
        klplug.register(plugin)
