"""Resolution of a DATA argument to a file, a directory or a dataset."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from klplug.cli.arguments import parse_number
from klplug.cli.options import InputOptions
from klplug.cli.output import print_stderr
from klplug.errors import DataError

if TYPE_CHECKING:
    from klplug.market.market import Market
    from klplug.utils.files import PathLike


def locate_source(source: PathLike) -> Path:
    """Return `source` as a path if it exists, otherwise the file of the dataset with that name."""
    from klplug.datasets import NAMES, fetch_dataset_file

    path = Path(source).expanduser()
    if os.path.exists(path) and source != "":  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return path
    if str(source).lower() not in NAMES:
        raise DataError(
            f"{str(source)!r} is not a file, a directory or a dataset; the datasets are: {', '.join(NAMES)}"
        )
    return fetch_dataset_file(str(source))


def open_market(source: PathLike, **keywords: Any) -> Market:
    """Read a file, a directory or a dataset, passing `keywords` to `read_market`."""
    from klplug.market.reader import read_market

    return read_market(locate_source(source), **keywords)


def load_market(source: str, input_options: InputOptions, periods_per_year: float | None = None) -> Market:
    """Read `source` with `input_options`, and print its description on standard error."""
    keywords = {name: value for name, value in asdict(input_options).items() if value is not None}
    cash_rate, start, end = (keywords.pop(name, None) for name in ("cash", "start", "end"))
    market = open_market(source, **keywords)
    if (start, end) != (None, None):
        market = market.select_dates(start, end)
    print_stderr(market.describe())
    if cash_rate is None:
        return market
    has_dates = market.dates.dtype.kind == "M"
    return market.with_cash(parse_number("--cash", cash_rate), None if has_dates else periods_per_year)
