import os
from collections import namedtuple
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

import klplug
from klplug.cli.app import main
from klplug.registry.registry import REGISTRY
from requirements import require_h5py, skip_or_fail

os.environ["KLPLUG_PLUGINS"] = "builtin"  # excludes other installed plugins

CliResult = namedtuple("CliResult", "code out err")


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("KLPLUG_DATA"):
        skip_or_fail("set KLPLUG_DATA to the directory of the six classic markets")
    return Path(os.environ["KLPLUG_DATA"])


@pytest.fixture(scope="session")
def real_data_directory(data_directory):
    if not (directory := data_directory.parent / "real").is_dir():
        skip_or_fail("put the three files that tests/README.md lists in a directory `real` next to $KLPLUG_DATA")
    return directory


@pytest.fixture(scope="session")
def load_classic_market(data_directory):
    @cache
    def load_dataset(name):
        if name == "nyse-n":
            require_h5py()
        return klplug.datasets.load(name)

    return load_dataset


@pytest.fixture
def run_cli(capsys):
    """A function that runs the command line in this process and returns its exit code, stdout and stderr."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CliResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture(autouse=True)
def _unregister_test_plugins():
    yield
    for owner in {entry.owner for entry in REGISTRY.iter_entries()} - {"klplug_builtin"}:
        klplug.unregister(SimpleNamespace(__name__=owner))
