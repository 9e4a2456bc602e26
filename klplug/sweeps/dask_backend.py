"""A Dask cluster as a joblib backend.

joblib's own Dask backend scatters data, which is lost with the workers that hold it, and does not detect a task that
the scheduler has failed. Here the job is a worker plugin, so a worker that restarts or joins late also receives it.
"""

import importlib.metadata
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import cloudpickle
import distributed
import joblib

from klplug.errors import ClusterError, ParameterError
from klplug.registry.registry import REGISTRY
from klplug.sweeps.batch import Batch, BatchResult, Job, WorkerPool
from klplug.sweeps.payload import deserialize_payload, serialize_payload

WORKER_TIMEOUT_SECONDS = 30


class _JobWorkerPlugin(distributed.WorkerPlugin):  # type: ignore[misc]
    def __init__(self, job: Job) -> None:
        self.name, self.payload = f"klplug-{uuid.uuid4().hex}", serialize_payload(job)

    @cached_property
    def job(self) -> Job:
        return deserialize_payload(*self.payload)  # type: ignore[no-any-return]


def _run_payload(data: bytes, source_digests: dict[str, str]) -> Any:
    """Deserialize a call and run it. Only workers deserialize it, so the scheduler needs no plugins installed."""
    return deserialize_payload(data, source_digests)()


def _run_batch(plugin_name: str, batch: Batch) -> BatchResult:
    job: Job = distributed.get_worker().plugins[plugin_name].job
    return job.run_batch(batch)


class _DaskBackend(joblib.ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True

    def __init__(self, client: Any, thread_count: int) -> None:
        super().__init__(nesting_level=0)
        self._client, self._thread_count = client, thread_count
        self._pending_futures: set[Any] = set()
        self._has_lost_workers = False

    def effective_n_jobs(self, n_jobs: int) -> int:
        return self._thread_count

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Any:
        future = self._client.submit(_run_payload, *serialize_payload(func), key=f"klplug-{uuid.uuid4().hex}")
        self._pending_futures.add(future)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Any) -> Any:
        try:
            return future.result()
        except (distributed.KilledWorker, CancelledError, OSError) as error:
            cause = " ".join(str(error).split())
            if self._has_lost_workers:
                cause = f"it has had no worker for {WORKER_TIMEOUT_SECONDS} seconds"
            raise ClusterError(f"the cluster could not finish the job: {cause}") from error
        finally:
            # Not earlier: if the worker that holds the result is lost, `result` blocks until the task is canceled.
            self._pending_futures.discard(future)

    @contextmanager
    def monitor_workers(self) -> Iterator[None]:
        """Cancel the running tasks once the cluster has had no worker for `WORKER_TIMEOUT_SECONDS`.

        The scheduler would otherwise keep them queued indefinitely.
        """
        is_finished = threading.Event()

        def poll_workers() -> None:
            last_seen_time = time.monotonic()
            # If the scheduler is lost, the client cancels the tasks itself.
            with suppress(OSError, RuntimeError):
                while not is_finished.wait(WORKER_TIMEOUT_SECONDS / 30):
                    if self._client.nthreads():
                        last_seen_time = time.monotonic()
                    elif time.monotonic() - last_seen_time > WORKER_TIMEOUT_SECONDS:
                        self._has_lost_workers = True
                        self.abort_everything()

        threading.Thread(target=poll_workers, daemon=True).start()
        try:
            yield
        finally:
            is_finished.set()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._client.status == "running":
            self._client.cancel(list(self._pending_futures))


@contextmanager
def _pickle_local_plugins_by_value() -> Iterator[None]:
    """Pickle the registered modules that have no entry point by value, since workers probably cannot import them."""
    installed_modules = {entry_point.value for entry_point in importlib.metadata.entry_points(group="klplug")}
    registered_modules = {entry.owner for entry in REGISTRY.iter_entries()}
    local_modules = registered_modules - installed_modules - cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module_name in local_modules & sys.modules.keys():
            cloudpickle.register_pickle_by_value(sys.modules[module_name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[module_name])
        yield


@contextmanager
def open_cluster_pool(scheduler: Any, job: Job) -> Iterator[WorkerPool]:
    """Install `job` on the workers of `scheduler`, an address or a `distributed.Client`, until the context exits."""
    if not isinstance(scheduler, str | distributed.Client):
        raise ParameterError(f"`scheduler` must be an address or a distributed.Client, got {scheduler!r:.80}")
    with ExitStack() as stack:
        client: Any = scheduler
        try:
            if isinstance(scheduler, str):
                client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot use the cluster at {scheduler}: {error}") from error
        stack.enter_context(_pickle_local_plugins_by_value())
        worker_plugin = _JobWorkerPlugin(job)
        client.register_plugin(worker_plugin)
        try:
            # With n_jobs=1, joblib would bypass the backend and run the batches in this process.
            thread_count = max(sum(client.nthreads().values()), 2)
            backend = _DaskBackend(client, thread_count)
            stack.enter_context(backend.monitor_workers())
            create_parallel = partial(joblib.Parallel, thread_count, backend=backend)
            yield WorkerPool(create_parallel, partial(_run_batch, worker_plugin.name), thread_count)
        finally:
            with suppress(OSError):  # if the scheduler is unreachable, there is nothing to unregister
                if client.status == "running":
                    client.unregister_worker_plugin(worker_plugin.name)
