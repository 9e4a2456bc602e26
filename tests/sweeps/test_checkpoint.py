"""Checkpoints: reuse of cells with unchanged inputs, corruption, and format 1."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import klplug
from klplug.datasets import synthetic
from klplug.registry.loader import import_file
from klplug.sweeps import batch, cell_store
from klplug.sweeps.cell_metrics import SUMMARY_COLUMNS
from paths import FIXTURE_DIRECTORY
from plugin_factories import TILT_PLUGIN_SOURCE

MARKET = synthetic(200, 4)
GRID = {"epsilon": np.linspace(0.9, 1.01, 12), "phi": range(1, 6)}
FORMAT_1_DIRECTORY = FIXTURE_DIRECTORY / "stored/format_1"
FORMAT_1_GRID = {"epsilon": [0.5, 0.99, 100], "phi": [1, -1, 2]}


@pytest.fixture
def checkpoint_path(tmp_path):
    return tmp_path / "cells.db"


def make_interrupting_callback(cell_count):
    def raise_interrupt(completed_count):
        if completed_count >= cell_count:
            raise KeyboardInterrupt

    return raise_interrupt


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_resumed_sweep_skips_completed_cells(checkpoint_path, monkeypatch, n_jobs):
    grid = GRID | {"phi": range(5)}
    expected = klplug.sweep("cwmr", grid, MARKET)
    with pytest.raises(KeyboardInterrupt):
        klplug.sweep(
            "cwmr", grid, MARKET, checkpoint=checkpoint_path, n_jobs=n_jobs, progress=make_interrupting_callback(20)
        )
    calls, simulate = [], batch.simulate_strategy
    monkeypatch.setattr(
        batch, "simulate_strategy", lambda *args, **kwargs: calls.append(1) or simulate(*args, **kwargs)
    )
    resumed = klplug.sweep("cwmr", grid, MARKET, checkpoint=checkpoint_path, n_jobs=n_jobs)
    assert 12 <= resumed.resumed < 48
    assert len(calls) == 48 - resumed.resumed
    assert_frame_equal(resumed.table, expected.table, check_exact=True)
    assert resumed.winner == expected.winner
    assert klplug.sweep("cwmr", grid, MARKET, checkpoint=checkpoint_path).resumed == 48


@pytest.mark.parametrize(
    ("changes", "expected_resumed_count"),
    [
        ({"market": synthetic(200, 4, seed=1)}, 0),
        ({"market": {"renamed": MARKET}}, 2),
        ({"fee": 0.001}, 0),
        ({"fee": [0.001, 0]}, 2),
        ({"delay": 1}, 0),
        ({"benchmark": "crp"}, 0),
        ({"periods_per_year": 12}, 0),
        ({"grid": {"phi": [3, 2, 1]}}, 2),
        ({"grid": {"link": ["log", "linear"]}}, 1),
        ({"strategy": "kl:link=log"}, 0),
        ({"strategy": klplug.KLSimplex(klplug.Constraint.named("normal"))}, 2),
        (
            {
                "strategy": klplug.KLSimplex(
                    klplug.Constraint("normal", lambda z: 2 * z, lambda z: 2.0, lambda z: 0.0, -0.5)
                )
            },
            0,
        ),
    ],
)
def test_only_cells_with_unchanged_inputs_are_reused(checkpoint_path, changes, expected_resumed_count):
    arguments = {"strategy": "kl", "grid": {"phi": [1, 2]}, "market": MARKET}
    klplug.sweep(**arguments, checkpoint=checkpoint_path)
    changed = klplug.sweep(**arguments | changes, checkpoint=checkpoint_path)
    assert changed.resumed == expected_resumed_count
    assert_frame_equal(changed.table, klplug.sweep(**arguments | changes).table, check_exact=True)
    assert klplug.sweep(**arguments, checkpoint=checkpoint_path).resumed == 2


def test_new_results_version_recomputes_the_cells(checkpoint_path, monkeypatch):
    klplug.sweep("crp", {}, MARKET, checkpoint=checkpoint_path)
    monkeypatch.setattr(cell_store, "RESULTS_VERSION", cell_store.RESULTS_VERSION + 1)
    assert klplug.sweep("crp", {}, MARKET, checkpoint=checkpoint_path).resumed == 0


def test_plugin_edit_recomputes_only_the_cells_that_use_it(tmp_path, checkpoint_path):
    def count_resumed_cells(source):
        (tmp_path / "tilt.py").write_text(source)
        klplug.register(import_file(tmp_path / "tilt.py"))
        return klplug.sweep(["crp", "tilt"], {}, MARKET, checkpoint=checkpoint_path).resumed

    klplug.sweep("crp", {}, MARKET, checkpoint=checkpoint_path)
    assert count_resumed_cells(TILT_PLUGIN_SOURCE) == 1
    assert count_resumed_cells("# a comment\n" + TILT_PLUGIN_SOURCE) == 2
    edits = [
        ("x ** 1.0", "x ** 2.0"),
        ('"scale": 1.0', '"scale": 2.0'),
        ("float = 0.0", "float = 0.5"),
        ("+ self", "- self"),
    ]
    assert [count_resumed_cells(TILT_PLUGIN_SOURCE.replace(old, new)) for old, new in edits] == [1] * len(edits)


def test_zeroed_block_is_never_resumed(checkpoint_path):
    expected = klplug.sweep("cwmr", GRID, MARKET, checkpoint=checkpoint_path).table
    intact_bytes, recomputed_count = checkpoint_path.read_bytes(), 0
    for offset in range(0, len(intact_bytes) - 256, 1500):
        checkpoint_path.write_bytes(intact_bytes[:offset] + bytes(256) + intact_bytes[offset + 256 :])
        try:
            resumed = klplug.sweep("cwmr", GRID, MARKET, checkpoint=checkpoint_path)
        except klplug.StateError:  # the block was part of SQLite's internal structures
            continue
        assert_frame_equal(resumed.table, expected, check_exact=True)
        recomputed_count += resumed.resumed < len(expected)
    assert recomputed_count > 10


def test_read_checkpoint_returns_the_rows_of_the_table(checkpoint_path):
    grid = {"epsilon": [0.5, 100], "variant": ["var", "stdev"]}
    expected = klplug.sweep("cwmr", grid, MARKET, [0, 0.001], delay=[0, 1], checkpoint=checkpoint_path, n_jobs=1).table
    stored = klplug.read_checkpoint(checkpoint_path)
    assert_frame_equal(stored.drop(columns="format"), expected, check_dtype=False, rtol=1e-12)
    assert list(checkpoint_path.parent.iterdir()) == [checkpoint_path]


def test_read_checkpoint_omits_damaged_rows_with_a_warning(checkpoint_path):
    klplug.sweep("cwmr", {"phi": [1, 2]}, MARKET, checkpoint=checkpoint_path, n_jobs=1)
    with closing(sqlite3.connect(checkpoint_path)) as database, database:
        database.execute("UPDATE cell SET metrics = zeroblob(length(metrics)) WHERE rowid = 1")
    with pytest.warns(klplug.KlplugWarning, match="1 rows .* wrong checksum"):
        assert klplug.read_checkpoint(checkpoint_path)["phi"].tolist() == [2]


def test_read_checkpoint_does_not_create_a_missing_file(checkpoint_path):
    with pytest.raises(klplug.StateError, match="unable to open"):
        klplug.read_checkpoint(checkpoint_path)
    assert not checkpoint_path.exists()


def test_format_1_rows_are_readable_before_and_after_migration(checkpoint_path):
    shutil.copy(FORMAT_1_DIRECTORY / "checkpoint.db", checkpoint_path)
    original_bytes = checkpoint_path.read_bytes()
    expected = pd.read_csv(FORMAT_1_DIRECTORY / "checkpoint_table.csv")
    stored = klplug.read_checkpoint(checkpoint_path)
    assert checkpoint_path.read_bytes() == original_bytes
    assert stored["row"].tolist() == list(range(18))
    columns = [*(name for name in SUMMARY_COLUMNS if name in expected), "excess_sharpe"]
    assert_frame_equal(stored[columns].astype(float), expected[columns].astype(float), rtol=1e-12)
    assert stored["warning"].fillna("").tolist() == expected["warning"].fillna("").tolist()
    assert stored["error"].isna().tolist() == expected["error"].isna().tolist()

    market = klplug.read_market(FORMAT_1_DIRECTORY / "complete.csv")
    with pytest.warns(klplug.KlplugWarning, match="format 1.*computed again"):
        recomputed = klplug.sweep("cwmr", FORMAT_1_GRID, market, [0, 0.001], checkpoint=checkpoint_path)
    assert recomputed.resumed == 0
    np.testing.assert_allclose(recomputed.table["final_wealth"], expected["final_wealth"], rtol=1e-9)
    migrated = klplug.read_checkpoint(checkpoint_path)
    assert_frame_equal(migrated[:18][stored.columns], stored)
    assert migrated["format"].tolist() == [1] * 18 + [2] * 12
    assert klplug.sweep("cwmr", FORMAT_1_GRID, market, [0, 0.001], checkpoint=checkpoint_path).resumed == 12


def test_command_keeps_a_partial_file_that_holds_other_rows(run_cli, tmp_path):
    partial_path = shutil.copy(FORMAT_1_DIRECTORY / "checkpoint.db", tmp_path / "table.csv.partial")
    cli_result = run_cli("sweep", FORMAT_1_DIRECTORY / "complete.csv", "-s", "cwmr", "--out", tmp_path / "table.csv")
    assert "format 1" in cli_result.err
    assert "is kept" in cli_result.err
    assert len(klplug.read_checkpoint(partial_path)) == 19


def test_unsupported_files_raise_and_are_not_modified(tmp_path):
    text_path, other_database_path, newer_format_path = (
        tmp_path / "notes.txt",
        tmp_path / "other.db",
        tmp_path / "newer.db",
    )
    text_path.write_text("user data\n" * 50)
    klplug.sweep("crp", {}, MARKET, checkpoint=newer_format_path)
    for path, statement in (
        (other_database_path, "CREATE TABLE unrelated (x)"),
        (newer_format_path, "PRAGMA user_version = 99"),
    ):
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)
    for path, message in (
        (text_path, "not a database"),
        (other_database_path, "not a sweep's"),
        (newer_format_path, "has format 99"),
    ):
        original_bytes = path.read_bytes()
        with pytest.raises(klplug.StateError, match=message):
            klplug.sweep("crp", {}, MARKET, checkpoint=path)
        assert path.read_bytes() == original_bytes


def test_two_sweeps_cannot_share_a_checkpoint(checkpoint_path):
    def run_second_sweep(_):
        klplug.sweep("crp", {}, MARKET, checkpoint=checkpoint_path)

    with pytest.raises(klplug.StateError, match="locked by a running sweep"):
        klplug.sweep("crp", {}, MARKET, checkpoint=checkpoint_path, progress=run_second_sweep)
