import pytest

from klplug_derivations.codegen import regenerate
from klplug_derivations.codegen.coefficients import generate_coefficients_source
from klplug_derivations.codegen.lemmas_page import generate_lemmas_page
from paths import ROOT


@pytest.mark.parametrize(
    ("path", "generate_text"),
    [(regenerate.COEFFICIENTS_PATH, generate_coefficients_source), (regenerate.LEMMAS_PAGE_PATH, generate_lemmas_page)],
)
def test_generated_files_are_current(path, generate_text):
    assert (ROOT / path).read_text("utf-8") == generate_text(), "run `klplug derive --write`"


def test_write_outside_checkout_creates_no_files(run_cli, tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    (tmp_path / "derivations/klplug_derivations").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    result = run_cli("derive", "--write")
    assert (result.code, "nothing was written" in result.err) == (2, True)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_write_regenerates_stale_files(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(regenerate, "_PACKAGE_DIRECTORY", tmp_path.resolve() / "derivations/klplug_derivations")
    for path in (regenerate.COEFFICIENTS_PATH, regenerate.LEMMAS_PAGE_PATH):
        (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / regenerate.COEFFICIENTS_PATH).write_text("stale")
    monkeypatch.chdir(tmp_path / "docs")
    assert run_cli("derive", "--write").out.count("wrote") == 2
    assert (tmp_path / regenerate.COEFFICIENTS_PATH).read_text("utf-8") == generate_coefficients_source()
    assert run_cli("derive", "--write").out.count("up to date") == 2
