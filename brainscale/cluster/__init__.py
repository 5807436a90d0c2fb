"""Where work runs. The only package that makes Dask clients."""

# ruff: noqa: F401
from brainscale.cluster.batches import batch_task, compact_indices, cut, even_batches
from brainscale.cluster.clients import connect
from brainscale.cluster.fusion import fused
from brainscale.cluster.reduction import tree_reduce
from brainscale.cluster.work import (
    capacity,
    compute,
    current_client,
    in_this_thread,
    is_in_this_thread,
    persist,
    shared,
    waiting_for_files,
    worker_memory,
    workers_see,
)
