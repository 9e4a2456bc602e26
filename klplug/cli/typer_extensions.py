"""Extensions to Typer: the command class, and groups of options."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import wraps
from typing import Any, NamedTuple, get_args

from typer.core import TyperCommand

from klplug.cli.diagnostics import report_diagnostics
from klplug.errors import ParameterError


class KlplugCommand(TyperCommand):
    """A command that rejects repeated options, and names its own flags in the library's errors and warnings."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Raise `ParameterError` if a single-valued option is repeated; Typer would keep the last value."""
        _, _, occurrences = self.make_parser(ctx).parse_args(args=list(args))
        for option in occurrences:
            if occurrences.count(option) > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise ParameterError(f"{option.opts[0]} is given twice, but klplug {self.name} accepts it only once")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Run the command's function."""
        with report_diagnostics(ctx):
            return super().invoke(ctx)


class OptionGroup(NamedTuple):
    """Options that a command receives as one argument. `build_argument` is called with their values as keywords."""

    parameters: Mapping[str, inspect.Parameter]
    build_argument: Callable[..., Any]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` in a function whose signature lists the options of each group, for Typer to inspect.

    A parameter is a group if its annotation is a dataclass, or is `Annotated` with an `OptionGroup`.
    """
    groups: dict[str, OptionGroup] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if group := _find_option_group(parameter.annotation):
            groups[name] = group
            parameters += group.parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def call_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group.build_argument(**{key: values.pop(key) for key in group.parameters})
        command(**values)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    call_command.__signature__ = signature  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_command


def _find_option_group(annotation: Any) -> OptionGroup | None:
    if isinstance(annotation, type) and is_dataclass(annotation):
        return OptionGroup(inspect.signature(annotation).parameters, annotation)
    return next((item for item in get_args(annotation) if isinstance(item, OptionGroup)), None)
