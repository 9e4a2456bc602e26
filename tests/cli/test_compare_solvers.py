import json
from pathlib import Path

import pandas as pd
import pytest

import klplug


def test_json_table_and_report_match_the_library(run_cli, prices_path):
    options = ["--constraint", "hinge2", "--link", "log", "-s", "kl:phi=1", "--fee", "10bp", "--delay", "1"]
    result = run_cli("compare-solvers", prices_path, *options, "--json", "--table", "steps.csv", "--report", "out.html")
    expected = klplug.compare_solvers(
        klplug.KLSimplex("hinge2", "log", phi=1), klplug.read_market(prices_path), fee=0.001, delay=1
    )
    document = json.loads(result.out)
    assert document["summary"] == expected.summary()
    assert [run["final_wealth"] for run in document["results"]] == [
        expected.lemma.final_wealth,
        expected.exact.final_wealth,
    ]
    for steps in (pd.DataFrame(document["steps"]), pd.read_csv("steps.csv")):
        assert list(pd.to_datetime(steps.pop("date"))) == list(expected.table.index)
        pd.testing.assert_frame_equal(steps, expected.table.reset_index(drop=True))
    assert "Steps from the same belief" in Path("out.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-s", "pamr"], "--strategy must be a KL simplex"),
        (["-s", "kl:link=log", "--link", "linear"], "--link conflicts with link in --strategy"),
        (["--constraint", "hinje"], "hinge"),
        (["--table", "prices.csv"], "is an input of this command"),
    ],
)
def test_invalid_input_gives_one_error(run_cli, prices_path, options, message):
    result = run_cli("compare-solvers", prices_path, *options)
    assert (result.code, result.out) == (2, "")
    assert message in result.err.splitlines()[-1]
