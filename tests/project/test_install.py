"""Installation from a wheel or a git URL, outside the checkout, with an empty compile cache.

The environments import their dependencies from the environment that runs the tests, so nothing is downloaded.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from paths import ROOT

BACKTEST_COMMAND = "klplug", "backtest", "nyse-o", "-s", "kl", "-s", "cwmr", "--fee", "10bp", "--json"


class Environment:
    def __init__(self, directory, source, cache_directory):
        self.directory, self.cache_directory = directory, cache_directory
        venv.create(directory / "env", symlinks=True)
        self.site_packages = next(directory.glob("env/lib/*/site-packages"))
        # A .pth entry goes at the end of sys.path, and its own .pth files (the editable install) are not processed.
        (self.site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        self.install_package(source)

    def install_package(self, source):
        options = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-compile"
        self.run_command("python", "-m", "pip", "install", *options, source)

    def run_command(self, program, *arguments, check=True, cache_directory=None):
        variables = {name: value for name, value in os.environ.items() if name not in ("KLPLUG_PLUGINS", "PYTHONPATH")}
        variables["KLPLUG_CACHE"] = str(cache_directory or self.cache_directory)
        command = [self.directory / "env/bin" / program, *arguments]
        process = subprocess.run(command, cwd=self.directory, env=variables, capture_output=True, text=True)
        assert not (check and process.returncode), process.stdout + process.stderr
        return process


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    directory = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".venv*", ".git", "__pycache__", ".*_cache", "build", "tests")
    shutil.copytree(ROOT, directory, ignore=ignored, dirs_exist_ok=True)
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
        git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        subprocess.run([*git, *arguments], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture(scope="module")
def wheel_environment(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory], cwd=repository, check=True
    )
    return Environment(directory, next(directory.glob("*.whl")), directory / "cache")


def get_modification_times(directory):
    return {
        path: path.stat().st_mtime_ns
        for path in directory.rglob("*")
        if "__pycache__" not in path.parts and path.is_file()
    }


def test_concurrent_cold_runs_match_warm_run_that_compiles_nothing(wheel_environment, data_directory):
    package_times = get_modification_times(wheel_environment.site_packages)
    with ThreadPoolExecutor(4) as executor:
        cold_runs = list(executor.map(lambda _: wheel_environment.run_command(*BACKTEST_COMMAND), range(4)))
    cache_times = get_modification_times(wheel_environment.cache_directory)
    warm_run = wheel_environment.run_command(*BACKTEST_COMMAND)
    assert any("Compiling on first use" in run.stderr for run in cold_runs)
    assert "Compiling" not in warm_run.stderr
    assert (
        get_modification_times(wheel_environment.cache_directory),
        get_modification_times(wheel_environment.site_packages),
    ) == (cache_times, package_times)
    assert {run.stdout for run in cold_runs} == {warm_run.stdout}  # bit for bit
    assert json.loads(warm_run.stdout)["results"][0]["final_log_wealth"] == pytest.approx(26.190208051350, abs=1e-8)


def test_results_are_independent_of_compilation_order(wheel_environment, tmp_path):
    script = """
import sys, numba, numpy, klplug
from klplug.stats.return_statistics import compute_statistics
if sys.argv[1:]:
    numba.njit(lambda x: x**2)(1.0)
print([compute_statistics(growth, growth) for growth in numpy.random.default_rng(0).uniform(0.9, 1.1, (200, 50))])
"""
    (unusable_cache := tmp_path / "file").touch()
    outputs = {
        wheel_environment.run_command("python", "-c", script, *arguments, cache_directory=unusable_cache).stdout
        for arguments in ([], ["compile-first"])
    }
    assert len(outputs) == 1


def test_wheel_contains_three_packages_and_runs_demo(wheel_environment):
    packages = {path.parent.name for path in wheel_environment.site_packages.glob("*/__init__.py")}
    assert packages == {"klplug", "klplug_builtin", "klplug_derivations"}
    assert (
        str(wheel_environment.site_packages)
        in wheel_environment.run_command("python", "-c", "import klplug; print(klplug.__file__)").stdout
    )
    assert "synthetic" in wheel_environment.run_command("klplug", "demo").stdout


def test_git_url_install_runs_demo_and_report(repository, wheel_environment, tmp_path, data_directory):
    environment = Environment(tmp_path, f"git+{repository.as_uri()}", wheel_environment.cache_directory)
    assert "synthetic" in environment.run_command("klplug", "demo").stdout
    assert "cwmr" in environment.run_command(*BACKTEST_COMMAND, "--report", "out.html").stdout


def test_unwritable_or_corrupt_cache_triggers_recompilation(wheel_environment, tmp_path):
    command = "python", "-c", "import klplug; assert klplug.fuse([[1, 0], [0, 1]], 'mean')[0] == 0.5"
    (tmp_path / "file").touch()
    wheel_environment.run_command(*command, cache_directory=tmp_path / "file/cache")
    wheel_environment.run_command(*command, cache_directory=tmp_path / "cache")
    intact_entries = {entry: entry.read_bytes() for entry in get_modification_times(tmp_path / "cache")}
    assert intact_entries
    corruptions = (
        lambda data: data[:50],
        lambda data: data[:600] + bytes(1000) + data[1600:],  # inside the object code, so the pickle stays valid
    )
    for corrupt_bytes in corruptions:
        for entry, data in intact_entries.items():
            entry.write_bytes(corrupt_bytes(data))
        wheel_environment.run_command(*command, cache_directory=tmp_path / "cache")
        assert all(entry.read_bytes() != corrupt_bytes(data) for entry, data in intact_entries.items())


def test_upgrade_during_run_does_not_cache_stale_code(wheel_environment, tmp_path):
    source_path = wheel_environment.site_packages / "klplug_builtin/components/fusions.py"
    original_source = source_path.read_text()
    upgraded_source = original_source.replace("1 / len(portfolios)", "2 / len(portfolios)")
    upgrade_code = f"klplug.Fusion.named('mean'); open({str(source_path)!r}, 'w').write({upgraded_source!r}); "
    try:
        for setup_code, expected in ((upgrade_code, "0.5"), ("", "1.0")):
            script = f"import klplug; {setup_code}print(klplug.fuse([[1, 0], [0, 1]], 'mean')[0])"
            assert (
                wheel_environment.run_command("python", "-c", script, cache_directory=tmp_path).stdout.strip()
                == expected
            )
    finally:
        source_path.write_text(original_source)


def test_broken_plugin_does_not_disable_other_plugins(wheel_environment, data_directory):
    wheel_environment.run_command("klplug", "plugins", "new", "soft-hinge")
    wheel_environment.run_command("klplug", "plugins", "new", "broken")
    (wheel_environment.directory / "broken/klplug_broken.py").write_text("import absent_module")
    huber_directory = shutil.copytree(ROOT / "examples/huber", wheel_environment.directory / "huber")
    for package in ("./soft-hinge", "./broken", huber_directory):
        wheel_environment.install_package(package)

    process = wheel_environment.run_command(
        "klplug", "backtest", "djia", "-s", "kl:constraint=huber", "-s", "kl:constraint=soft-hinge"
    )
    assert "klplug_broken is broken: ModuleNotFoundError" in process.stderr
    assert "constraint=huber" in process.stdout
    assert "6 checks passed" in wheel_environment.run_command("klplug", "plugins", "check", "huber").stdout
    assert (
        "6 checks passed"
        in wheel_environment.run_command(
            "klplug", "plugins", "check", wheel_environment.site_packages / "klplug_huber.py"
        ).stdout
    )
    for package in ("soft-hinge", "huber"):
        assert "2 passed" in wheel_environment.run_command("python", "-m", "pytest", package).stdout
