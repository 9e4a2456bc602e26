"""Declarations of the options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataSource = Annotated[
    str, Argument(metavar="DATA", help="A file, a directory with one file for each asset or date, or a dataset name.")
]
DataSources = Annotated[
    list[str], Argument(metavar="DATA...", help="A file, a directory or a dataset name for each market.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Fee = Annotated[
    str,
    Option(
        "--fee", help="The cost of each unit traded: 0.001, 0.1% or 10bp. By asset: 10bp,AAA=25bp. By date: a file."
    ),
]
PeriodsPerYear = Annotated[float | None, Option(help="Used to annualize metrics. [default: from the dates]")]
ReportPath = Annotated[Path | None, Option("--report", help="Write a self-contained HTML report to this file.")]
ReportTitle = Annotated[str | None, Option("--title", help="The heading of the report.")]
PluginFiles = Annotated[list[Path] | None, Option("--plugin", help="Load a plugin from a Python file. Repeatable.")]
Members = Annotated[list[str] | None, Option("--member", help="A member strategy of -s fed. Repeatable.")]


@dataclass(frozen=True)
class InputOptions:
    """The keywords of `read_market` and `Market.select_dates`, and the rate of `Market.with_cash`."""

    kind: Annotated[str | None, Option(help="The kind of values: prices, relatives, returns or percent.")] = None
    date_column: Annotated[str | None, Option(help="The column with the dates.")] = None
    asset_column: Annotated[str | None, Option(help="In a long-format file, the column with the asset names.")] = None
    value_column: Annotated[str | None, Option(help="The column with the prices or returns.")] = None
    date_order: Annotated[str | None, Option(help="The order of date fields: dmy, mdy or ymd.")] = None
    exclude: Annotated[list[str] | None, Option(help="A column or an asset not to read. Repeatable.")] = None
    jumps: Annotated[str | None, Option(help="For an extreme price move: keep, or ignore (a relative of 1).")] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None
    encoding: Annotated[str | None, Option(help="The encoding of a text file, such as cp1251.")] = None
    drop_time: Annotated[bool, Option("--drop-time", help="Align daily values by date, ignoring the time.")] = False
    start: Annotated[str | None, Option(help="The first date to use: 2015, 2015-06 or 2015-06-30.")] = None
    end: Annotated[str | None, Option(help="The last date to use; 2019 includes all of that year.")] = None
    cash: Annotated[str | None, Option(help="Add a cash asset that earns this annual rate, such as 2%.")] = None
