"""The examples in the current and the released manual run, and relative links resolve."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from markets import generate_relatives
from paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?```(python|bash|toml|csv)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!http)([\w./#-]+)\)")
RELEASE_COMMIT = "70d8858"  # 0.1.0
RELEASED_EXAMPLE_PAGES = [
    "README.md",
    "docs/backtests.md",
    "docs/command-line.md",
    "docs/conjectures.md",
    "docs/data.md",
    "docs/fusion.md",
    "docs/hooks.md",
    "docs/lemmas.md",
    "docs/live.md",
    "docs/model.md",
    "docs/moving-over.md",
    "docs/out-of-sample.md",
    "docs/plugins.md",
    "docs/reports.md",
    "docs/strategies.md",
    "docs/sweeps.md",
]


@pytest.fixture
def run_examples(run_cli, tmp_path, monkeypatch, data_directory):
    monkeypatch.chdir(tmp_path)
    dates = pd.bdate_range("2023-01-02", periods=300, name="date")
    prices = 50 * generate_relatives(300, 3, deviation=0.02).cumprod(axis=0)
    pd.DataFrame(prices, dates, ["AAA", "BBB", "CCC"]).to_csv("prices.csv")

    def run_code_blocks(markdown, page_name):
        namespace = {"__name__": "__main__"}
        code_blocks = CODE_BLOCK.findall(markdown)
        assert code_blocks
        for file_name, language, code in code_blocks:
            if file_name:
                Path(file_name).write_text(code)
            elif language == "python":
                exec(compile(code, page_name, "exec"), namespace)
            else:
                for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                    result = run_cli(*arguments)
                    assert (program, result.code) == ("klplug", 0), result.err

    return run_code_blocks


def read_released_page(path):
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    if subprocess.run(["git", "cat-file", "-e", RELEASE_COMMIT], cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"commit {RELEASE_COMMIT} is not in this checkout")
    return subprocess.check_output(["git", "show", f"{RELEASE_COMMIT}:{path}"], cwd=ROOT, encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, run_examples):
    run_examples(page.read_text(), page.name)


@pytest.mark.parametrize("path", RELEASED_EXAMPLE_PAGES)
def test_released_examples_run_unchanged(path, run_examples):
    run_examples(read_released_page(path), path)


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "tests/README.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_relative_links_resolve(page):
    for path, _, anchor in (link.partition("#") for link in RELATIVE_LINK.findall(page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
