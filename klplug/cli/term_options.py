"""Options for the trading terms, generated from the fields of `TradingConfig` that have `help` metadata."""

from collections.abc import Iterable
from dataclasses import Field
from inspect import Parameter
from typing import Annotated, Any, get_args

from typer import Option

from klplug.cli.grid_options import parse_axis
from klplug.cli.limit_options import LIMIT_PARAMETERS, parse_limits
from klplug.cli.typer_extensions import OptionGroup
from klplug.engine.config import TERM_FIELDS
from klplug.utils.specs import format_value, parse_value


def build_term_group(fields: Iterable[Field[Any]], *, as_axes: bool = False) -> OptionGroup:
    """Return the options for `fields`, whose argument is a dict of keywords for the library.

    Typer converts an int or bool term. Any other is text for `parse_value`, so that it accepts 5%, 10bp and none.
    With `as_axes`, every term is text for `parse_axis`.
    """

    def parse_terms(**values: Any) -> dict[str, Any]:
        limit_values = {name: text for name in LIMIT_PARAMETERS if (text := values.pop(name)) is not None}
        if as_axes:
            terms = {name: parse_axis(f"--{name.replace('_', '-')}", text) for name, text in values.items()}
        else:
            terms = {name: parse_value(value) if isinstance(value, str) else value for name, value in values.items()}
        return terms | ({"limits": parse_limits(limit_values, as_axis=as_axes)} if limit_values else {})

    parameters = {term.name: _build_parameter(term, is_axis=as_axes) for term in fields if "help" in term.metadata}
    return OptionGroup(parameters | LIMIT_PARAMETERS, parse_terms)


def _build_parameter(term: Field[Any], *, is_axis: bool) -> Parameter:
    default = (
        term.default
        if isinstance(term.default, int) and str not in get_args(term.type) and not is_axis
        else format_value(term.default)
    )
    help_text = term.metadata["help"] + (" Comma-separated values or ranges form an axis." if is_axis else "")
    annotation = Annotated[type(default), Option(help=help_text)]  # type: ignore[valid-type]
    return Parameter(term.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _build_stored_parameter(term: Field[Any]) -> Parameter:
    help_text = f"{term.metadata['help']} [default: from the state, or {format_value(term.default)}]"
    annotation = Annotated[str | None, Option(help=help_text)]
    return Parameter(term.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


_STORED_TERM_GROUP = OptionGroup(
    {name: _build_stored_parameter(term) for name, term in TERM_FIELDS.items() if "help" in term.metadata}
    | LIMIT_PARAMETERS,
    lambda **texts: {name: parse_value(text) for name, text in texts.items() if text is not None},
)
StoredTerms = Annotated[dict[str, Any], _STORED_TERM_GROUP]
"""The options of a command whose state stores the terms. The argument has the parsed value of each one given."""
TradingTerms = Annotated[dict[str, Any], build_term_group(TERM_FIELDS.values())]
TradingTermAxes = Annotated[dict[str, Any], build_term_group(TERM_FIELDS.values(), as_axes=True)]
