"""Exception and warning classes, and functions that build their messages."""

import os
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path


class KlplugError(Exception):
    """The base class of all klplug exceptions."""


class DataError(KlplugError, ValueError):
    """A file, table or array is not valid input data."""


class ParameterError(KlplugError, ValueError):
    """A name or a parameter is not valid."""


class LimitError(KlplugError, ValueError):
    """A job exceeds a documented size limit."""


class PluginError(KlplugError):
    """A plugin cannot be loaded, compiled or run."""


class CompileError(PluginError):
    """A plugin's kernel does not compile."""


class NumericalError(KlplugError, ArithmeticError):
    """A kernel produced values that are not finite or are not a portfolio."""


class StateError(KlplugError):
    """A state file or checkpoint cannot be loaded or resumed."""


class OutputError(KlplugError):
    """A file cannot be written."""


class ClusterError(KlplugError):
    """A cluster cannot be reached, or cannot finish the job."""


class KlplugWarning(UserWarning):
    """The result is valid, but the input or a parameter is probably unintended."""


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> ParameterError:
    """Return the error for a `name` that is not one of `choices`."""
    return ParameterError(f"unknown {kind} {name!r}; choose from: {', '.join(choices) or '(none)'}")


def describe_failure(error: BaseException) -> str:
    """Format `error` on one line, with its type and source location unless it is a `KlplugError`."""
    # File names in angle brackets belong to the import machinery or to generated code.
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    should_omit_location = isinstance(error, KlplugError | SyntaxError) or not frames
    location = "" if should_omit_location else f" ({frames[-1].filename}, line {frames[-1].lineno})"
    type_prefix = "" if isinstance(error, KlplugError) else f"{type(error).__name__}: "
    return " ".join(f"{type_prefix}{error}{location}".split())


def emit_warning(message: str) -> None:
    """Emit a `KlplugWarning` that is attributed to the first caller outside klplug."""
    warnings.warn(message, KlplugWarning, skip_file_prefixes=(f"{Path(__file__).parent}{os.sep}",))
