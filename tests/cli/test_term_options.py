"""Options that are generated from the fields of `TradingConfig`."""

import json
from dataclasses import dataclass, field, fields
from typing import Annotated

import pytest
import typer

from klplug.cli.term_options import build_term_group
from klplug.cli.typer_extensions import expand_option_groups
from klplug.engine.config import TERM_FIELDS, TradingConfig


@dataclass(frozen=True)
class ExtendedConfig(TradingConfig):
    max_spread: float | None = field(default=None, metadata={"help": "The largest weight of an asset."})
    internal_term: int = 0


def parse_terms(arguments, *, as_axes):
    group = build_term_group(fields(ExtendedConfig), as_axes=as_axes)
    parsed_terms = {}

    def record_terms(terms: Annotated[dict, group]):
        parsed_terms.update(terms)

    app = typer.Typer()
    app.command()(expand_option_groups(record_terms))
    app(arguments, standalone_mode=False)
    return parsed_terms


@pytest.mark.parametrize(("arguments", "max_spread"), [([], None), (["--max-spread", "20%"], 0.2)])
def test_new_field_with_help_becomes_an_option(arguments, max_spread):
    terms = parse_terms(["--delay", "2", *arguments], as_axes=False)
    assert (terms["delay"], terms["max_gap"], terms["max_spread"]) == (2, None, max_spread)
    assert not {"fee", "internal_term"} & terms.keys()


def test_new_field_with_help_becomes_an_axis():
    terms = parse_terms(["--delay", "0:2:1", "--max-spread", "none,20%"], as_axes=True)
    assert (terms["delay"], terms["max_gap"], terms["max_spread"]) == ([0, 1, 2], [None], [None, 0.2])


@pytest.mark.parametrize("command", ["backtest", "sweep", "walk-forward"])
def test_help_lists_every_term(run_cli, command):
    help_words = run_cli(command, "--help").out.split()
    assert {f"--{name.replace('_', '-')}" for name in TERM_FIELDS} <= set(help_words)


def test_sweep_crosses_term_axes(run_cli, prices_path):
    cli_result = run_cli("sweep", prices_path, "-s", "crp", "--delay", "0,1", "--max-gap", "0,5", "--json")
    records = json.loads(cli_result.out)["results"]
    assert [(record["delay"], record["max_gap"]) for record in records] == [(0, 0), (0, 5), (1, 0), (1, 5)]
