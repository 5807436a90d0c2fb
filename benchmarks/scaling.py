"""One worker against two, and a PROJECTION to 64 and 512. The data is WIDENED.

python -m benchmarks.scaling [grid] [markers]
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import brainscale
from benchmarks.common import AGEA_GRID, agea_annotation, widened_atlas
from benchmarks.markers import PAPER_ONLY, warm_up
from benchmarks.projection import Recorder, busy_seconds, project
from brainscale.atlas import with_annotation
from brainscale.cluster.work import requested_workers

GRID_SLICES = [27, 38]
GRID_RESTARTS = 3
PROJECTED_WORKERS = (64, 512)
_IDLE_TASKS = 2000


def grid() -> xr.Dataset:
    volume, ontology = agea_annotation("standard")
    atlas = with_annotation(brainscale.open_atlas(widened_atlas()), AGEA_GRID.flatten(volume), ontology)
    return brainscale.search_network_settings(atlas, slices=GRID_SLICES, restarts=GRID_RESTARTS, min_std=0)


def markers() -> xr.Dataset:
    atlas = brainscale.open_atlas(widened_atlas())
    ontology, labels = brainscale.Ontology.of(atlas), atlas["region_id"].values
    regions = [ontology.acronym(region) for region in ontology.ids if region in labels]
    return brainscale.find_markers(atlas, regions=[r for r in regions if r != "Brain"], **PAPER_ONLY)


def whole_grid_copies() -> float:
    """The default grid over the whole brain, in multiples of what is measured: by voxels and restarts."""
    voxels = (AGEA_GRID.flatten(agea_annotation("standard")[0]) > 0).sum(axis=0)
    return voxels.sum() / voxels[GRID_SLICES].sum() * 3 / GRID_RESTARTS


def timed(analysis: Callable[[], xr.Dataset]) -> tuple[float, xr.Dataset]:
    start = time.perf_counter()
    result = analysis()
    return time.perf_counter() - start, result


def scheduler_seconds_per_task(client: Any) -> float:
    """What a task that does nothing costs this process, which holds the scheduler and the client."""
    start = time.process_time()
    client.gather(client.map(abs, range(_IDLE_TASKS), pure=False))
    return (time.process_time() - start) / _IDLE_TASKS


def projection(client: Any, analysis: Callable[[], xr.Dataset], copies: float) -> pd.DataFrame:
    """Run the graph that many workers would be given, which splits some work more finely."""
    requested_workers[client] = max(PROJECTED_WORKERS)
    client.cluster.scheduler.add_plugin(recorder := Recorder())
    recorder.start(client.cluster.scheduler)
    seconds, _ = timed(analysis)
    client.cluster.scheduler.remove_plugin(recorder.name)
    alone, per_task = seconds - busy_seconds(recorder.tasks), scheduler_seconds_per_task(client)
    print(f"  measured: {len(recorder.tasks):,} tasks, times {copies:.1f}; {per_task * 1e3:.2f} ms for each")
    return pd.DataFrame(
        project(recorder.tasks, alone, per_task, count, copies) for count in PROJECTED_WORKERS
    )


def _product_seconds() -> float:
    rows, start = np.ones((6000, 2000)), time.perf_counter()
    for _ in range(3):
        rows.T @ rows
    return time.perf_counter() - start


def machine_ceiling(client: Any) -> float:
    """What a second worker adds to matrix products that share nothing. Virtual cores may give less than 2."""
    one = list(client.nthreads())[:1]
    pairs = ((client.run(_product_seconds, workers=one), client.run(_product_seconds)) for _ in range(3))
    return statistics.median(2 * max(alone.values()) / max(both.values()) for alone, both in pairs)


def compare(analysis: Callable[[], xr.Dataset], repeats: int, copies: float) -> None:
    seconds, results = {}, {}
    for workers in (1, 2):
        with brainscale.connect(workers) as client:
            warm_up(client)
            brainscale.find_networks(brainscale.simulate_atlas(genes=60), slices=range(10, 20), restarts=1)
            times, (results[workers], *_) = zip(*(timed(analysis) for _ in range(repeats)), strict=True)
            seconds[workers] = statistics.median(times)
            print(
                f"{analysis.__name__}, {workers} worker(s): {', '.join(f'{t:.1f}' for t in times)} s",
                flush=True,
            )
            if workers == 2:
                xr.testing.assert_allclose(results[1], results[2], rtol=1e-5, atol=1e-6)
                print(f"  two are {seconds[1] / seconds[2]:.2f} times as fast as one; the results agree")
                print(f"  independent matrix products gain {machine_ceiling(client):.2f} times here")
                table = projection(client, analysis, copies)
                print("  PROJECTION, in seconds:\n" + table.round(1).to_string(index=False))


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["grid", "markers"]
    if "grid" in chosen:
        compare(grid, 1, whole_grid_copies())
    if "markers" in chosen:
        compare(markers, 3, 1)
