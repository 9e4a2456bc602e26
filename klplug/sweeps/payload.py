"""Objects that are sent to a cluster's workers, with a check that the workers import the same code."""

import importlib
import io
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from klplug.compiler.source_digest import get_source_digest
from klplug.components.fingerprint import LIBRARY_PACKAGES, OWN_PACKAGES, get_package_name
from klplug.errors import ClusterError, PluginError, describe_failure

# Dask reports mismatched versions of these itself, or they only transport the call.
_TRANSPORT_PACKAGES = {"__main__", "cloudpickle", "joblib"}


class Payload(NamedTuple):
    """A pickled object, and the source digest of each package that it refers to by name."""

    data: bytes
    source_digests: dict[str, str]


class _RecordingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.packages: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            self.packages.add(get_package_name(value))
        return super().reducer_override(value)


def serialize_payload(value: object) -> Payload:
    """Pickle `value` for a worker."""
    buffer = io.BytesIO()
    pickler = _RecordingPickler(buffer)
    pickler.dump(value)
    sent_by_value = {name.partition(".")[0] for name in cloudpickle.list_registry_pickle_by_value()}
    packages = pickler.packages - LIBRARY_PACKAGES - _TRANSPORT_PACKAGES - sent_by_value
    packages = {package for package in packages if getattr(sys.modules.get(package), "__file__", None)}
    return Payload(buffer.getvalue(), {package: _get_package_digest(package) for package in packages | OWN_PACKAGES})


def deserialize_payload(data: bytes, source_digests: dict[str, str]) -> Any:
    """Unpickle `data` on a worker. Raise `ClusterError` if a package's source differs from the client's."""
    try:
        for package, source_digest in sorted(source_digests.items()):
            if _get_package_digest(package) != source_digest:
                raise ClusterError(
                    f"the source of {package} on a worker differs from the source on this machine; "
                    "install the same version on all machines, and restart the workers"
                )
        return pickle.loads(data)
    except (ImportError, AttributeError) as error:
        raise PluginError(
            f"a worker cannot import a plugin; install it on every worker: {describe_failure(error)}"
        ) from None


def _get_package_digest(package: str) -> str:
    importlib.import_module(package)
    return get_source_digest(package)
