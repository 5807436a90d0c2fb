"""Connect to a Dask scheduler, or start a cluster, with nothing open to the world by default.

`connect` is the one place where a client is made. Analyses use whichever client is current.
"""

import asyncio
import gc
import logging
import os
import pkgutil
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT
from distributed.core import Status
from distributed.deploy import Cluster
from distributed.system import MEMORY_LIMIT

from brainscale.cluster.job_queues import LOOPBACK, NO_DASHBOARD, job_queue_options, with_temporary_keys
from brainscale.cluster.options import ClusterSettings
from brainscale.cluster.versions import LONGEST_SILENCE_SECONDS, same_version, trust
from brainscale.cluster.work import current_client, requested_workers
from brainscale.errors import BrainscaleError, require

# The least memory of a local worker: enough for the eigenproblems of the whole Allen atlas, with their folds.
_LEAST_WORKER_BYTES = 4 * 10**9
# With Dask's own setting, glibc hands back every freed array and faults the next one in afresh,
# which doubles the CPU time of reading and writing chunks.
KEEP_FREED_MEMORY = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 16 * 2**20,
}
# These feed only the dashboard, which is off, and cost a tenth of a core even when idle.
NO_MONITORING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}
# How long to wait for the first worker of a running scheduler.
_SCHEDULER_WAIT_MINUTES = 10
# Local workers join within this time, so the wait is only mentioned after it.
_QUIET_SECONDS = 2


@contextmanager
def connect(
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: ClusterSettings | Mapping[str, Any] | None = None,
) -> Iterator[distributed.Client]:
    """A client for the scheduler or cluster given, else the current client, else a cluster on loopback.

    `scheduler` is an address or a scheduler file. `cluster` holds what a cluster file holds; `workers`
    then replaces its number of workers.

    >>> import brainscale as bs
    >>> in_this_process = {"class": "distributed.LocalCluster", "workers": 1, "options": {"processes": False}}
    >>> with bs.connect(cluster=in_this_process) as client:
    ...     len(client.nthreads())
    1
    """
    refuse_conflict(workers, scheduler, cluster)
    with ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(_dial(scheduler))
            _wait_for_a_worker(client, _SCHEDULER_WAIT_MINUTES)
        elif cluster:
            settings = cluster if isinstance(cluster, ClusterSettings) else ClusterSettings.checked(cluster)
            client = _start(settings, workers or settings.workers, stack)
        elif workers is None and (current := current_client()):
            client = current
        else:
            with dask.config.set(KEEP_FREED_MEMORY | NO_MONITORING), _sheltered_from_ctrl_c():
                local = stack.enter_context(distributed.LocalCluster(**_local_options(workers)))
            client = stack.enter_context(distributed.Client(local))
            trust(client)
        with same_version(client):
            yield client


def refuse_conflict(workers: int | None, scheduler: str | None, cluster: object) -> None:
    """Stop if --workers, --scheduler and --cluster contradict each other."""
    if workers is not None and workers < 1:
        raise BrainscaleError(f"--workers is {workers}. Give 1 or more, or leave it out to use every core.")
    if scheduler and (cluster or workers):
        raise BrainscaleError("A running scheduler has its own workers. Leave out --workers and --cluster.")


def _local_options(workers: int | None) -> dict[str, Any]:
    """Keywords for a `LocalCluster` of single-threaded worker processes, with every port on loopback."""
    count = workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // _LEAST_WORKER_BYTES))
    return {
        "n_workers": count,
        "threads_per_worker": 1,
        "memory_limit": MEMORY_LIMIT // count,
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": NO_DASHBOARD | {"worker_ttl": LONGEST_SILENCE_SECONDS},
        "worker_dashboard_address": LOOPBACK,
        "silence_logs": logging.CRITICAL,
    }


@contextmanager
def _sheltered_from_ctrl_c() -> Iterator[None]:
    """A terminal sends Ctrl-C to the workers too, where only this process should act on it.

    The threads of a cluster that is made in this block pass the blocked signal on to every process that
    they start, from its first instruction.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # Its start unblocks the signal.
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _dial(scheduler: str) -> distributed.Client:
    """A client of a running scheduler, given its address or its scheduler file."""
    is_file = "://" not in scheduler and (scheduler.endswith(".json") or os.path.isfile(scheduler))
    if is_file and not os.path.isfile(scheduler):  # Dask would wait for it forever.
        raise BrainscaleError(f"The scheduler file {scheduler} does not exist. Start the scheduler first.")
    try:
        return distributed.Client(scheduler_file=scheduler) if is_file else distributed.Client(scheduler)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        cause = str(error)
    # Left for later, the half-started client can be collected while the next one starts, and deadlock it.
    gc.collect()
    raise BrainscaleError(
        f"Cannot connect to a scheduler at {scheduler} ({cause}). Check that it is running, and give "
        "its address as tcp://HOST:PORT or tls://HOST:PORT."
    )


def cluster_class(settings: ClusterSettings) -> type[Cluster]:
    """Import the Dask cluster class that a cluster file names."""
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    try:
        if settings.kind.startswith("dask_jobqueue"):
            require("dask_jobqueue", "slurm")
        kind = pkgutil.resolve_name(settings.kind)
    except (ImportError, AttributeError, ValueError) as error:
        raise BrainscaleError(
            f"Cannot load the cluster class '{settings.kind}' ({error}). Install its library, and give its "
            "full name, such as dask_jobqueue.SLURMCluster."
        ) from None
    finally:
        # Importing dask-jobqueue makes Ctrl-C end the program as a success.
        if signal.getsignal(signal.SIGINT) != on_ctrl_c:
            signal.signal(signal.SIGINT, on_ctrl_c)
    if not (isinstance(kind, type) and issubclass(kind, Cluster)):
        raise BrainscaleError(
            f"'{settings.kind}' is no Dask cluster class, such as dask_jobqueue.SLURMCluster."
        )
    return kind


def _start(settings: ClusterSettings, workers: int, stack: ExitStack) -> distributed.Client:
    """Start the cluster of a cluster file, and wait for its first worker. It closes with `stack`."""
    kind = cluster_class(settings)
    # Otherwise a run whose jobs have all ended would wait forever.
    patience = {"distributed.scheduler.no-workers-timeout": f"{settings.wait_minutes} minutes"}
    stack.enter_context(dask.config.set(patience))
    try:
        options = _safe_options(kind, dict(settings.options), workers, stack)
        with _sheltered_from_ctrl_c():
            cluster = stack.enter_context(kind(**options))
        client = stack.enter_context(distributed.Client(cluster))
        _scale(cluster, workers)
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        cause = error.__cause__ or error
        raise BrainscaleError(f"The {kind.__name__} did not start: {str(cause).strip()}") from None
    if settings.max_workers:
        cluster.adapt(minimum=workers, maximum=max(workers, settings.max_workers))
    requested_workers[client] = workers
    _wait_for_a_worker(client, settings.wait_minutes)
    return client


def _scale(cluster: Any, workers: int) -> None:
    """Ask for workers, and raise if the queue refuses their jobs, which `cluster.scale` would only log."""
    if not isinstance(cluster, distributed.SpecCluster):
        cluster.scale(workers)
        return

    async def submit() -> None:
        cluster.scale(workers)
        # Cut short by Ctrl-C, it would lose the ids of jobs that are then never cancelled.
        await asyncio.shield(cluster)

    background = logging.getLogger("tornado.application")
    was_disabled, background.disabled = background.disabled, True
    try:
        cluster.sync(submit)
    except Exception:
        for job in cluster.workers.values():
            if job.status == Status.created:  # Closing the cluster would trip over it.
                job.status = Status.failed
        raise
    finally:
        background.disabled = was_disabled


def _safe_options(
    kind: type[Cluster], options: dict[str, Any], workers: int, stack: ExitStack
) -> dict[str, Any]:
    """A cluster file's options, with safe defaults for the classes that we know. `stack` keeps TLS keys."""
    if issubclass(kind, distributed.LocalCluster):
        local = _local_options(workers)
        scheduler = local["scheduler_kwargs"] | options.get("scheduler_kwargs", {})
        return local | options | {"scheduler_kwargs": scheduler}
    # By name, since dask-jobqueue is optional.
    if any(base.__name__ == "JobQueueCluster" for base in kind.__mro__):
        return stack.enter_context(with_temporary_keys(job_queue_options(kind, options)))
    return options


def _wait_for_a_worker(client: distributed.Client, minutes: float) -> None:
    """Plans depend on a worker's memory, so nothing starts without one."""
    start, has_said = time.monotonic(), False
    while not client.nthreads():
        waited = time.monotonic() - start
        if waited > minutes * 60:
            raise BrainscaleError(
                f"No worker joined within {minutes:g} minutes. Check the queue and the workers' logs, and "
                "that they can reach the scheduler. A cluster file's wait_minutes allows more time."
            )
        if waited > _QUIET_SECONDS and not has_said:
            has_said = True
            print(f"Waiting for a worker to join {client.scheduler.address} ...", file=sys.stderr)
        time.sleep(0.1)
