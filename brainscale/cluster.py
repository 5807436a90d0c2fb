"""Where work runs. The only module that makes Dask clients."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import distributed
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

# Enough for the eigenproblems of the whole Allen atlas, with their folds.
_LEAST_WORKER_BYTES = 4 * 10**9


def current_client() -> distributed.Client | None:
    try:
        return distributed.Client.current()
    except ValueError:
        return None


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[distributed.Client]:
    """A client for the scheduler given, else the current client, else a new cluster on loopback."""
    if scheduler:
        with distributed.Client(scheduler) as client:
            yield client
    elif workers is None and (current := current_client()):
        yield current
    else:
        count = workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // _LEAST_WORKER_BYTES))
        with (
            distributed.LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                memory_limit=MEMORY_LIMIT // count,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            ) as cluster,
            distributed.Client(cluster) as client,
        ):
            yield client


def worker_memory() -> int:
    """The bytes that one task can count on: the least limit of a worker, or this machine's memory."""
    client = current_client()
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    return min((worker["memory_limit"] or MEMORY_LIMIT for worker in workers), default=MEMORY_LIMIT)


def capacity() -> tuple[int, int]:
    """How many tasks can run at once, and how many of them share one worker's memory."""
    client = current_client()
    threads = list(client.nthreads().values()) if client else [min(2, CPU_COUNT)]
    return max(1, sum(threads)), max(threads, default=1)


def compute(*collections: Any) -> tuple[Any, ...]:
    """`dask.compute`, with a progress bar on a terminal."""
    client = current_client()
    if client is None or not sys.stderr.isatty():
        return dask.compute(*collections)
    future = client.compute(dask.delayed(collections))
    distributed.progress(future, notebook=False, out=sys.stderr)
    print(file=sys.stderr)
    return future.result()
