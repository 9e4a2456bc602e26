import json

import pytest

PLUGIN_SOURCE = """
import klplug

@klplug.hookimpl
def klplug_constraints():
    return [klplug.Constraint("line", lambda z: {slope} * z, lambda z: 1.0, lambda z: 0.0, default_margin=-0.5)]
"""


def test_plugin_file_is_listed_run_and_checked(run_cli, prices_path, tmp_path):
    plugin_path = tmp_path / "line_plugin.py"
    plugin_path.write_text(PLUGIN_SOURCE.format(slope=1))
    assert "line" in run_cli("plugins", "--plugin", plugin_path).out
    document = json.loads(
        run_cli("backtest", prices_path, "--plugin", plugin_path, "-s", "kl:constraint=line", "-s", "kl", "--json").out
    )
    assert document["results"][0]["final_wealth"] == document["results"][1]["final_wealth"]
    assert run_cli("plugins", "check", plugin_path).code == 0
    plugin_path.write_text(PLUGIN_SOURCE.format(slope=2))
    cli_result = run_cli("plugins", "check", plugin_path)
    assert cli_result.code == 1
    assert "constraint line: derivatives agree with the values: the slope" in cli_result.out


@pytest.mark.parametrize("name", ["../up", "9lives", "hinge", "a b", "prices"])
def test_new_rejects_invalid_or_used_name(run_cli, prices_path, tmp_path, name):
    (tmp_path / "prices").mkdir()
    assert run_cli("plugins", "new", name).code == 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["prices", "prices.csv"]


def test_formula_is_checked(run_cli):
    cli_result = run_cli("plugins", "check", "z**2")
    assert (cli_result.code, "it never decreases" in cli_result.out) == (1, True)
