"""A disk cache of compiled kernels, keyed by source digests.

Numba's cache detects edits only to the file that defines a function. Here each path contains a digest of every source
file that the function may call and of the target machine, so processes that write one path write the same code.
"""

import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, serialize
from numba.core.registry import cpu_target

from klplug.compiler.source_digest import get_source_digest, is_source_unchanged
from klplug.errors import OutputError
from klplug.utils.files import write_atomically

logger = logging.getLogger("klplug.compiler")


def get_cache_directory() -> Path:
    """Return the cache root: `KLPLUG_CACHE`, a subdirectory of Numba's cache, or the user's cache directory."""
    if directory := os.environ.get("KLPLUG_CACHE"):
        return Path(directory)
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, "klplug")
    return platformdirs.user_cache_path("klplug") / "kernels"


@cache
def _compute_cache_digest(package: str) -> str:
    environment = (
        sys.version,
        numba.__version__,
        numba.config.BOUNDSCHECK,
        cpu_target.target_context.codegen().magic_tuple(),
    )
    return hashlib.sha256(
        repr((get_source_digest("klplug"), get_source_digest(package), environment)).encode()
    ).hexdigest()[:20]


class _ResultSerializer(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's serializer of compile results, acting as its own cache locator."""

    def __init__(self, directory: Path) -> None:
        self._locator = self
        self._directory = directory

    def ensure_cache_path(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)


class _ChecksummedFile:
    """One cache entry: a SHA-256 checksum, then the pickled compile result.

    LLVM executes object code without validating it, so an entry whose checksum does not match counts as absent.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, key: str) -> Any:
        checksum, _, payload = self._path.read_bytes().partition(b"\n")
        return pickle.loads(payload) if checksum == _compute_checksum(key, payload) else None

    def save(self, key: str, reduced_result: Any) -> None:
        payload = serialize.dumps(reduced_result)
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_bytes(_compute_checksum(key, payload) + b"\n" + payload)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).hexdigest().encode()


class DigestCache(caching.FunctionCache):  # type: ignore[misc]
    """The cache entry of `function` for one `variant`: its signature and compile options."""

    def __init__(self, function: Callable[..., Any], variant: str) -> None:
        self._package = function.__module__.partition(".")[0]
        directory = get_cache_directory() / _compute_cache_digest(self._package)
        variant_digest = hashlib.sha256(variant.encode()).hexdigest()[:8]
        self._name = f"{function.__module__}.{function.__qualname__}-{variant_digest}"
        self._impl = _ResultSerializer(directory)
        self._cache_path = str(directory)
        self._cache_file = _ChecksummedFile(directory / f"{self._name}.bin")
        self.enable()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compile result, or log the cache miss and return `None`."""
        result = super().load_overload(signature, context)
        if result is None:
            logger.info("compiling %s", self._name)
        return result

    def _save_overload(self, signature: Any, result: Any) -> None:
        if is_source_unchanged("klplug") and is_source_unchanged(self._package):
            super()._save_overload(signature, result)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        return f"{_compute_cache_digest(self._package)}/{self._name}"

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        # A missing, read-only or full cache costs a compilation and must not fail the run.
        return suppress(OSError, OutputError)
