"""Plugin names, and the import of single-file plugins."""

import sys
from pathlib import Path
from types import ModuleType

from klplug.errors import PluginError, describe_failure
from klplug.utils.files import PathLike


def get_plugin_name(plugin: object) -> str:
    """Return the name that identifies `plugin` in the registry: its `__name__`, or else its type and `id`."""
    if isinstance(plugin, str | Path):
        raise PluginError(f"plugin must be a module or object with hooks, got the string {str(plugin)!r}")
    return getattr(plugin, "__name__", None) or f"{type(plugin).__name__} at {id(plugin):#x}"


def import_file(path: PathLike) -> ModuleType:
    """Import a single-file plugin from source, since cached bytecode can miss an edit made within one second."""
    source_path = Path(path).resolve()
    if not source_path.is_file():
        raise PluginError(f"there is no plugin file {path}")
    module = ModuleType(str(source_path))
    module.__file__ = str(source_path)
    # @dataclass looks up the module in sys.modules. The entry is removed afterwards, so that cloudpickle serializes
    # the module's functions by value.
    sys.modules[module.__name__] = module
    try:
        exec(compile(source_path.read_bytes(), source_path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise PluginError(f"plugin {path} is broken: {describe_failure(error)}") from error
    finally:
        del sys.modules[module.__name__]
    return module
