"""The options for the benchmark and the risk-free rate."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from klplug.cli import options
from klplug.cli.data_source import open_market
from klplug.cli.output import print_stderr
from klplug.errors import DataError, ParameterError, make_unknown_name_error
from klplug.utils.specs import parse_value

_READER_OPTION_NAMES = [
    field.name for field in fields(options.InputOptions) if field.name not in ("cash", "start", "end")
]


@dataclass(frozen=True)
class MetricFlags:
    """The keywords `periods_per_year`, `benchmark` and `risk_free_rate`, and how to read their files."""

    periods_per_year: options.PeriodsPerYear = None
    benchmark: Annotated[
        str | None, Option(help="Compare with a strategy, or with an index from a file. [default: market]")
    ] = None
    benchmark_option: Annotated[
        list[str] | None, Option(help="How to read the --benchmark file, such as kind=returns. Repeatable.")
    ] = None
    risk_free_rate: Annotated[
        str | None, Option(help="An annual rate such as 4%, or a file of annual rates by date. [default: --cash, or 0]")
    ] = None
    risk_free_option: Annotated[
        list[str] | None, Option(help="How to read the --risk-free-rate file, such as kind=percent. Repeatable.")
    ] = None

    def list_input_paths(self) -> list[Path]:
        """Return the paths that an output must not overwrite, if they exist."""
        paths = [Path(text).expanduser() for text in (self.benchmark, self.risk_free_rate) if text]
        return list(filter(os.path.exists, paths))

    def load_keywords(self) -> dict[str, Any]:
        """Return the library's keywords. `benchmark` is absent if the option is, and None for `--benchmark none`."""
        keywords = {"periods_per_year": self.periods_per_year, "risk_free_rate": self._load_risk_free_rate()}
        benchmark = self._load_benchmark()
        return keywords if self.benchmark is None else keywords | {"benchmark": benchmark}

    def _load_benchmark(self) -> Any:
        from klplug.registry.registry import REGISTRY

        text, reader_keywords = self.benchmark or "", _parse_reader_options("--benchmark-option", self.benchmark_option)
        name = text.partition(":")[0].strip()
        is_strategy = name in REGISTRY.list_names("strategy")
        if is_strategy or not (os.path.exists(text) or re.search(r"[./\\]", name)):  # noqa: PTH110
            if reader_keywords:
                raise ParameterError("--benchmark-option requires --benchmark with a file")
            return None if text.lower() == "none" else self.benchmark
        with _translate_reader_errors("--benchmark", "--benchmark-option"):
            index = open_market(text, **reader_keywords)
        print_stderr(f"Benchmark {index.describe()}")
        return index

    def _load_risk_free_rate(self) -> Any:
        from klplug.market.dated_table import DatedTable

        reader_keywords = _parse_reader_options("--risk-free-option", self.risk_free_option)
        if isinstance(rate := parse_value(self.risk_free_rate or "none"), int | float | None):
            if reader_keywords:
                raise ParameterError("--risk-free-option requires --risk-free-rate with a file")
            return rate
        if (kind := reader_keywords.pop("kind", None)) not in (None, "percent"):
            raise ParameterError(f"the only kind in --risk-free-option is percent, got {kind!r}")
        with _translate_reader_errors("--risk-free-rate", "--risk-free-option"):
            table = DatedTable.convert("the file", self.risk_free_rate, is_series=True, **reader_keywords)
        if kind is None and (table.values > 1).any():
            raise DataError(f"{table} has rates above 1; if they are percentages, add --risk-free-option kind=percent")
        return replace(table, values=table.values / 100) if kind else table


def _parse_reader_options(flag: str, texts: list[str] | None) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for text in texts or ():
        name, separator, value = (part.strip() for part in text.partition("="))
        if not separator:
            raise ParameterError(f"{flag} takes NAME=VALUE, such as date_order=dmy, got {text!r}")
        if (name := name.replace("-", "_")) not in _READER_OPTION_NAMES:
            raise make_unknown_name_error(f"name in {flag}", name, _READER_OPTION_NAMES)
        if name == "exclude":
            keywords.setdefault(name, []).append(value)
        else:
            keywords[name] = {"true": True, "false": False}.get(value.lower(), value) if name == "drop_time" else value
    return keywords


@contextmanager
def _translate_reader_errors(file_flag: str, option_flag: str) -> Iterator[None]:
    """Name `option_flag` in the reader's advice, which would otherwise be translated to the flags for DATA."""
    names = "|".join(_READER_OPTION_NAMES)
    try:
        yield
    except (DataError, ParameterError) as error:
        message = re.sub(rf'\b({names})=(?:"([\w-]*)"|(True)\b)', rf"{option_flag} \1=\2\3", str(error))
        message = re.sub(rf'\b({names})="([^"]*)"', rf"{option_flag} '\1=\2'", message)
        message = re.sub(rf"`({names})`", rf"{option_flag} \1=…", message)
        raise type(error)(f"{file_flag}: {message}") from error
