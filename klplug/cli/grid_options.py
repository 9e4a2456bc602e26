"""The options that `sweep` and `walk-forward` share, and the syntax of an axis."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from klplug.cli import options
from klplug.cli.arguments import build_strategies
from klplug.errors import ParameterError
from klplug.utils.specs import parse_value, split_outside_brackets

if TYPE_CHECKING:
    from klplug.strategies.base import Strategy


def parse_axis(flag: str, text: str) -> list[Any]:
    """Parse comma-separated values, expanding each range FIRST:LAST:STEP or FIRST:LAST:xFACTOR."""
    values: list[Any] = []
    for entry in split_outside_brackets(text, ","):
        numbers = [parse_value(field) for field in re.sub(r":\s*x(?=[^:]*$)", ":", entry).split(":")]
        if len(numbers) > 1 and all(isinstance(number, int | float) for number in numbers):
            values += _expand_range(f"{flag} {entry}", numbers, is_geometric="x" in entry)
        else:
            values.append(parse_value(entry))
    return values


def _expand_range(label: str, numbers: list[Any], *, is_geometric: bool) -> list[Any]:
    """Return the values of a range, in decimal arithmetic so that 0.1:0.3:0.1 ends on exactly 0.3."""
    from klplug.sweeps.grid import MAX_CELLS, make_limit_error

    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise ParameterError(f"{label}: a range is FIRST:LAST:STEP or FIRST:LAST:xFACTOR, such as 0.5:2:0.25")
    first, last, step = (Decimal(repr(number)) for number in numbers)
    step_count = None
    if is_geometric and min(first, last, step) > 0 and step != 1:
        step_count = (last / first).ln() / step.ln() + Decimal("1e-20")  # rounding must not drop the last value
    elif step and not is_geometric:
        step_count = (last - first) / step
    if step_count is None or step_count < 0:
        raise ParameterError(f"{label}: steps of {'x' if is_geometric else ''}{step} never lead from {first} to {last}")
    if step_count >= MAX_CELLS:
        raise make_limit_error(label)
    value_type = int if all(isinstance(number, int) for number in numbers) else float
    indices = range(int(step_count) + 1)
    return [value_type(first * step**index if is_geometric else first + step * index) for index in indices]


@dataclass(frozen=True)
class GridOptions:
    """The strategies and axes of a grid, and the threads or cluster that run it."""

    strategy: Annotated[
        list[str] | None, Option("--strategy", "-s", help="Such as kl:link=log. Repeatable. [default: kl]")
    ] = None
    grid: Annotated[
        list[str] | None,
        Option("--grid", "-g", help="Such as link=linear,log, phi=0.5:3:0.5 or eta=0.01:10:x10. Repeatable."),
    ] = None
    members: options.Members = None
    n_jobs: Annotated[int, Option("--jobs", "-j", help="The number of threads; -1 is one for each core.")] = -1
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")] = None
    plugin_paths: options.PluginFiles = None

    def parse_grid(self) -> dict[str, list[Any]]:
        """Return the values of each `--grid` axis by parameter name."""
        axes = {}
        for text in self.grid or ():
            name, separator, values = (part.strip() for part in text.partition("="))
            if not (name and separator):
                raise ParameterError(f"--grid takes NAME=VALUES, such as phi=1,2,4, got {text!r}")
            if name in axes:
                raise ParameterError(f"--grid {name} is given twice; list all its values in one option")
            axes[name] = parse_axis(f"--grid {name}", values)
        return axes

    def build_strategies(self) -> list[Strategy]:
        """Build each `--strategy`."""
        return build_strategies(self.strategy or ["kl"], self.members)
