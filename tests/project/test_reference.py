"""The built site documents every public name and loads no remote resources."""

import re
import subprocess
import sys
from types import ModuleType

import pytest

import klplug
from paths import ROOT


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    # `make docs` is the strict build; a docstring warning must not fail these tests too.
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", directory], cwd=ROOT, check=True)
    return directory


@pytest.fixture(scope="module")
def reference_anchors(site_directory):
    return set(re.findall(r'<h\d id="([\w.]+)"', (site_directory / "reference.html").read_text()))


def iter_exported_names(module):
    if hasattr(module, "__all__"):
        names = module.__all__
    else:
        names = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for name in names:
        if isinstance(value := getattr(module, name), ModuleType):
            yield from iter_exported_names(value)
        elif not name.startswith("_"):
            yield f"{module.__name__}.{name}"


def test_reference_has_every_exported_name(reference_anchors):
    exported_names = set(iter_exported_names(klplug))
    assert {"klplug.backtest", "klplug.datasets.load", "klplug.kernels.IDLE"} <= exported_names
    assert exported_names - reference_anchors == set()


@pytest.mark.parametrize("class_name", ["Result", "Sweep", "Strategy", "Constraint"])
def test_reference_has_inherited_members(class_name, reference_anchors):
    members = {f"klplug.{class_name}.{name}" for name in dir(getattr(klplug, class_name)) if not name.startswith("_")}
    assert members - reference_anchors == set()


def test_site_loads_no_remote_resources(site_directory):
    remote_resource = re.compile(r"""(?:\bsrc=|<link[^>]*\bhref=|url\(|@import\s+)["']?(?:https?:)?//[^\s"')]*""")
    paths = [*site_directory.rglob("*.html"), *site_directory.rglob("*.css")]
    assert site_directory / "index.html" in paths
    assert [match for path in paths for match in remote_resource.findall(path.read_text())] == []
