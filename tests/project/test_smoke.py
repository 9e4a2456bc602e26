"""Installation with all dependencies into a new environment, for each supported Python. `make smoke` runs this file."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from paths import FIXTURE_DIRECTORY, ROOT
from requirements import skip_or_fail

pytestmark = pytest.mark.smoke

PLUGIN_SOURCE = """
from dataclasses import dataclass
import numpy as np
import klplug

EXPONENTS = np.array([2.0])

def compute_tilt(relatives):
    return relatives ** EXPONENTS[0]

def update_weights(state, period):
    state.weights[:] *= compute_tilt(period.relatives)
    klplug.kernels.normalize_weights(state.weights)

@dataclass(frozen=True)
class Tilt(klplug.Strategy):
    name = "tilt"
    power: float = 1.0

    def recipe(self, assets):
        return klplug.Recipe(update_weights, [value for value in (self.power,)])

@klplug.hookimpl
def klplug_strategies():
    return [Tilt]
"""


def run_command(*command, cwd, check=True):
    environment = os.environ | {"KLPLUG_CACHE": str(cwd / "cache")}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not (check and process.returncode), process.stdout + process.stderr
    return process


@pytest.mark.parametrize("python_version", ["3.14", "3.15"])
def test_wheel_and_git_installs_give_reference_wealth(python_version, tmp_path, data_directory):
    if not (interpreter := shutil.which(f"python{python_version}")):
        skip_or_fail(f"put python{python_version} on PATH")
    run_command(interpreter, "-m", "venv", "env", cwd=tmp_path)
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", ".", ROOT, cwd=tmp_path)
    pip_path, klplug_path = tmp_path / "env/bin/pip", tmp_path / "env/bin/klplug"
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        run_command(pip_path, "uninstall", "--yes", "klplug", cwd=tmp_path)
        run_command(pip_path, "install", "--no-compile", source, cwd=tmp_path)
        output = run_command(klplug_path, "backtest", "nyse-o", "-s", "kl", "-s", "cwmr", "--json", cwd=tmp_path).stdout
        assert [f"{row['final_wealth']:.3e}" for row in json.loads(output)["results"]] == ["3.394e+15", "6.486e+15"]

    hdf5_process = run_command(klplug_path, "backtest", "nyse-n", "-s", "kl", cwd=tmp_path, check=False)
    has_h5py = python_version == "3.14"
    assert (hdf5_process.returncode, "pip install h5py" in hdf5_process.stderr) == (
        (0, False) if has_h5py else (2, True)
    )

    # The code digest in a state file must not depend on the Python version that wrote it.
    (tmp_path / "tilt.py").write_text(PLUGIN_SOURCE)
    prices_path = FIXTURE_DIRECTORY / "stored/format_1/complete.csv"
    arguments = "next", prices_path, "--plugin", "tilt.py", "-s", "tilt", "--state", "tilt.state"
    run_command(sys.executable, "-m", "klplug", *arguments, cwd=tmp_path)
    assert "new periods: 0" in run_command(klplug_path, *arguments, cwd=tmp_path).stderr
