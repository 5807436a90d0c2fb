"""Write a result's files in tasks, so that the client's work does not grow with the data.

The result's store is written first. Tasks then read what they need from that, so graphs carry none of the
result's arrays. A `Kind` takes part through its `tables`, its `long_tables`, and `Saving.in_task`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import dask
import pandas as pd
import xarray as xr
from dask.delayed import Delayed
from upath import UPath

from brainscale import store
from brainscale.cluster import cut

# A part of a long table takes a tenth of a second or so, beside which a task's own cost is small.
_ROWS_PER_PART = 2**16


class LongTable(NamedTuple):
    """A table with a row for each place or the like, which workers make in parts."""

    dimension: str
    make: Callable[[xr.Dataset], pd.DataFrame]
    """From the result, or a run of it along the dimension, to those rows."""


@dataclass(frozen=True)
class Saving:
    """What `Kind.files` is given: the result, its atlas if that is at hand, and the folder to write into."""

    result: xr.Dataset
    atlas: xr.Dataset | None
    folder: UPath
    options: Mapping[str, Any]
    """Those of the command; none from Python."""
    stored: Delayed
    """The result for tasks. A variable is read from the store when it is used, as far as it is indexed."""
    tasks: list[Delayed] = field(default_factory=list)
    """They are computed together, once all have been added."""

    def in_task(self, write: Callable[..., object], *arguments: Any) -> None:
        """Have a task call `write(result, *arguments)`. An argument may be a task, but no large array."""
        self.tasks.append(dask.delayed(partial(_uploading_together, write))(self.stored, *arguments))

    def write_table(self, table: LongTable, path: UPath) -> None:
        """Have tasks make the text of the table's parts, and one more join them as a CSV file."""
        runs = cut(max(1, self.result.sizes[table.dimension]), _ROWS_PER_PART)
        parts = [dask.delayed(partial(_part_text, table, run))(self.stored) for run in runs]
        self.tasks.append(dask.delayed(_write_joined)(parts, path))


def _uploading_together(write: Callable[..., object], *arguments: Any) -> None:
    with store.uploading_together():
        write(*arguments)


def _part_text(table: LongTable, run: slice, result: xr.Dataset) -> bytes:
    return store.csv_text(table.make(result.isel({table.dimension: run})), header=run.start == 0)


def _write_joined(parts: list[bytes], path: UPath) -> None:
    store.write_whole(path, b"".join(parts))
