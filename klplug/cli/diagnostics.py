"""Errors, warnings and notices on standard error, with the library's keywords translated to flags."""

import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from typer import Context
from typer.core import TyperOption

from klplug.cli.output import print_stderr
from klplug.errors import KlplugError

_KEYWORD_PATTERN = re.compile(r'`(?P<quoted>\w+)`|(?<![\w.-])(?P<assigned>\w+)=(?:"(?P<value>[^"]*)"|True\b)')


def translate_keywords(message: str, context: Context | None) -> str:
    """Replace the Python keywords in `message` with the flags of the command that `context` runs.

    ``name="value"`` becomes ``--name value``; ``name=True`` and a name in backticks become ``--name``.

    A keyword matches the option whose Python parameter has that name. So a parameter that a command passes to the
    library is named after the library's keyword (`n_jobs` for ``--jobs``), and any other must not be (`weights_path`
    for ``--weights``, since `weights` is a parameter of `crp`).
    """
    parameters = context.command.params if context else ()
    options = {parameter.name: parameter for parameter in parameters if isinstance(parameter, TyperOption)}

    def format_flag(match: re.Match[str]) -> str:
        if (option := options.get(match["quoted"] or match["assigned"])) is None:
            return match[0]
        flag = max(option.opts, key=len)
        if match["value"] is not None:
            return f"{flag} {shlex.quote(match['value'])}"
        return flag if match["quoted"] or option.is_flag else match[0]

    return _KEYWORD_PATTERN.sub(format_flag, message)


def print_diagnostic(message: str, context: Context | None) -> None:
    """Print `message`, which can contain text from the library, on standard error."""
    print_stderr(translate_keywords(message, context))


@contextmanager
def report_diagnostics(context: Context | None = None) -> Iterator[None]:
    """Print each warning as one line. Print a `KlplugError` as one line, and exit with code 2."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_diagnostic(f"warning: {message}", context)
            yield
    except KlplugError as error:
        print_diagnostic(f"error: {error}", context)
        sys.exit(2)


class _CompilationNoticeHandler(logging.Handler):
    has_printed = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.has_printed:
            print_stderr("Compiling on first use; later runs start from the cache.")
        self.has_printed = True


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print a notice when the first kernel is compiled."""
    logger, handler = logging.getLogger("klplug.compiler"), _CompilationNoticeHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
