"""AnnData in HDF5 or Zarr, sparse or dense. The annotations are read at once, and the matrix later, by tasks.

This gives `places.py` the parts of a stored file, and that decides what they mean. A *line* is a row of the
matrix or, if it is stored by column (CSC), a column.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray
from upath import UPath

from brainscale import store
from brainscale.atlas.expression.tiles import RowReader, as_rows
from brainscale.cluster import capacity, compact_indices, compute, current_client, cut, is_in_this_thread
from brainscale.cluster.memory import free_bytes
from brainscale.errors import require
from brainscale.readers.anndata.places import (
    VALUES_SAMPLED,
    anndata_places,
    names_and_columns,
    refuse_infinite,
)
from brainscale.readers.files import MIB, BadFile, Source, check_size, damaged, named_path
from brainscale.readers.hdf5_files import ANNOTATIONS_AHEAD, download_if_small, read_range
from brainscale.readers.options import ImportOptions
from brainscale.readers.places.names import PlaceNames
from brainscale.readers.places.source import PlaceSource, check_shape
from brainscale.readers.places.values import PlaceValues, Rows, row_sums

# The most that one element such as `obs` may take in memory.
ANNOTATIONS_LIMIT = 4096 * MIB
# One read covers about so many stored values.
_ENTRIES_AT_ONCE = 2**23
# A task that adds up rows covers so many values, counting zeros.
_VALUES_PER_TOTAL = 2**27
# Where any rows cost a pass over the whole matrix, a pass keeps at least about so many entries. It keeps more
# if there is room, with so many bytes for each: the parts, their join, and that in the atlas's order.
_LEAST_ENTRIES_PER_PASS = 2**25
_BYTES_PER_KEPT_ENTRY = 32
# Up to so many unwanted values between two lines are read too, which is quicker than another read.
_MOST_SKIPPED = 2**16
# Rows are scattered if reading them tile by tile would cover this many times as many rows as are wanted.
_SCATTERED = 1.25
# Names are read all at once if the wanted ones are spread over this many times as many rows.
_SCATTERED_NAMES = 4
_SAVE_ANEW = 'anndata.read_h5ad(path).write_h5ad("new.h5ad")'


def read_anndata(source: Source, options: ImportOptions) -> PlaceSource:
    """The places of an .h5ad file or an AnnData in Zarr. The matrix stays in the file."""
    path = named_path(source)
    read = partial(_read_annotations, path, str(source), options)
    # Parsing makes some twenty requests in turn, and h5py lets only one thread of a process parse at a time.
    if store.in_bucket(path) and current_client():
        return compute(dask.delayed(read, pure=False)(), title="Reading the annotations")[0]
    if not is_in_this_thread():  # Without a cluster, this process is to read it all anyway.
        download_if_small(path)
    return read()


def _read_annotations(path: UPath, source: str, options: ImportOptions) -> PlaceSource:
    with opened_root(path, ANNOTATIONS_AHEAD) as (root, stream):
        if "obs" in root and hasattr(root["obs"], "shape"):
            raise BadFile(
                f"{source} has the old layout of anndata 0.6 or earlier. Save it again: {_SAVE_ANEW}"
            )
        return anndata_places(_StoredContents(source, path, root, stream), options)


@dataclass
class _StoredContents:
    """The `AnnDataContents` of an open HDF5 file or Zarr group.

    Arrays have a `shape`, and groups have none.
    """

    name: str
    path: UPath
    root: Any
    stream: Any

    def keys(self, path: str) -> list[str]:
        node = self.root.get(path, ()) if path else self.root
        return [] if hasattr(node, "shape") else list(node)

    def element(self, path: str) -> Any:
        node = self.root[path]
        check_size(declared_bytes(node), ANNOTATIONS_LIMIT, f"{path} of {self.name}")
        is_early = "_index" in node.attrs and node.attrs.get("encoding-version", "0.1.0") == "0.1.0"
        return _early_frame(node) if is_early else require("anndata.io", "anndata").read_elem(node)

    def places(self) -> tuple[Sequence[str], pd.DataFrame]:
        obs = self.root["obs"]
        index = obs.attrs["_index"] if obs.attrs.get("encoding-version") == "0.2.0" else None
        if index is None or getattr(obs[index], "dtype", np.dtype(int)).kind not in "OSTU":
            return names_and_columns(self.element("obs"))
        check_size(declared_bytes(obs), ANNOTATIONS_LIMIT, f"obs of {self.name}")
        stored, key = obs[index], f"obs/{index}"
        # Names lie in many small pieces, for which each task would have to ask a bucket again.
        names = (
            _StoredNames(self.path, key, stored.shape[0])
            if store.is_local(self.path)
            else PlaceNames(_texts(stored[:]))
        )
        columns = {name: self.element(f"obs/{name}") for name in obs.attrs["column-order"]}
        return names, pd.DataFrame(
            columns, pd.RangeIndex(len(names), name=None if index == "_index" else index)
        )

    def sample(self, path: str) -> NDArray[Any]:
        stored = self.root[path]
        if hasattr(stored, "shape"):
            return stored[: max(1, VALUES_SAMPLED // max(1, stored.shape[1])), :VALUES_SAMPLED]
        return read_range(self.stream, [stored["data"]], 0, VALUES_SAMPLED)[0]

    def values(self, path: str) -> PlaceValues:
        stored = self.root[path]
        rows, columns = map(int, stored.shape if hasattr(stored, "shape") else stored.attrs["shape"])
        check_shape(rows, columns, self.name)
        if hasattr(stored, "shape"):
            return StoredAnnDataValues(self.path, path, (rows, columns), rows * columns)
        self._check_sparse(stored, path)
        by_column = stored.attrs.get("encoding-type") == "csc_matrix"
        return StoredAnnDataValues(self.path, path, (rows, columns), stored["data"].shape[0], by_column)

    def _check_sparse(self, stored: Any, path: str) -> None:
        """Refuse a sparse matrix that has lost a chunk, which Zarr would read as zeros.

        A lost chunk of `indices` is found later, as its lines are read.
        """
        data = stored["data"]
        if self.stream is None and data.size and data.nchunks_initialized < data.nchunks:
            raise damaged(self.name, f"a chunk of {path}/data is missing, or holds nothing but stored zeros")
        check_size(declared_bytes(stored["indptr"]), ANNOTATIONS_LIMIT, f"{path}/indptr of {self.name}")
        (starts,) = read_range(self.stream, [stored["indptr"]], 0, stored["indptr"].shape[0])
        if (starts[1:] < starts[:-1]).any() or starts[-1] != data.shape[0]:
            raise damaged(self.name, f"{path}/indptr does not fit its values, as if a part were lost")


class _StoredNames(PlaceNames):
    """The names of `count` places in the array at `key`."""

    def __init__(self, path: UPath, key: str, count: int) -> None:
        self._path, self._key, self._count = path, key, count

    def __len__(self) -> int:
        return self._count

    @cached_property
    def texts(self) -> pa.Array:
        return _read_names(self._path, self._key, range(self._count))

    def reader(self, rows: Rows) -> Callable[[], pa.Array]:
        if "texts" not in vars(self) and (not len(rows) or np.ptp(rows) < _SCATTERED_NAMES * len(rows)):
            return partial(_read_names, self._path, self._key, compact_indices(rows))
        return super().reader(rows)


def _read_names(path: UPath, key: str, rows: Rows | range) -> pa.Array:
    rows = _in_full(rows)
    first, last = (rows.min(), rows.max()) if len(rows) else (0, -1)
    with opened_root(path) as (root, _):
        return _texts(root[key][int(first) : int(last) + 1]).take(rows - first)


def _texts(stored: NDArray[Any]) -> pa.Array:
    return pa.array(stored.astype(object), pa.string())


def _in_full(rows: Rows | range) -> Rows:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def _rows_per_pass(rows: int, entries: int) -> int:
    """How many rows of a matrix with so many stored values one task can keep."""
    room = free_bytes() // capacity()[1] // _BYTES_PER_KEPT_ENTRY
    return max(1, max(room, _LEAST_ENTRIES_PER_PASS) * rows // max(1, entries))


def declared_bytes(node: Any) -> int:
    """About the memory that an array or group would take, from its declared shapes alone."""
    if hasattr(node, "shape"):
        return math.prod(node.shape or ()) * max(8, node.dtype.itemsize)
    return sum(declared_bytes(node[name]) for name in node)


def _early_frame(group: Any) -> pd.DataFrame:
    """A table of anndata 0.7. SeuratDisk writes these without the marks that anndata needs to read them."""

    def column(name: str) -> Any:
        if f"__categories/{name}" not in group:
            return plain(group[name])
        # R's missing integer is the most negative one.
        codes, categories = np.maximum(group[name][...], -1), group[f"__categories/{name}"]
        return pd.Categorical.from_codes(codes, plain(categories), bool(categories.attrs.get("ordered")))

    def plain(node: Any) -> NDArray[Any]:
        return node.asstr()[...] if hasattr(node, "asstr") and node.dtype.kind in "OS" else node[...]

    (index,) = np.atleast_1d(group.attrs["_index"]).astype(str)
    order = np.atleast_1d(group.attrs.get("column-order", [])).astype(str).tolist()
    names = [name for name in dict.fromkeys([*order, *group]) if name not in (index, "__categories")]
    labels = pd.Index(plain(group[index]), name=None if index == "_index" else str(index))
    return pd.DataFrame({name: column(name) for name in names}, labels)


@dataclass
class StoredAnnDataValues:
    """The matrix at `key`, opened afresh by whichever process reads it."""

    path: UPath
    key: str
    shape: tuple[int, int]
    entries: int
    """How many values are stored."""
    by_column: bool = False
    is_transposed: bool = False
    """Whether it is a dense array of genes by places, as in a loom file."""

    @property
    def band(self) -> int:
        return _rows_per_pass(self.shape[0], self.entries) if self.by_column else 0

    def band_for(self, rows: Rows, firsts: Rows) -> int:
        """The `band` for reading these rows by tiles, each of which starts at one of `firsts`.

        A file that is shuffled across sections has each tile's rows all over it, so that reading any tile is
        a pass over the whole, as it always is for a matrix by column.
        """
        covered = np.maximum.reduceat(rows, firsts) - np.minimum.reduceat(rows, firsts) + 1
        is_scattered = covered.sum(dtype=np.int64) > _SCATTERED * (np.ptp(rows) + 1)
        return _rows_per_pass(self.shape[0], self.entries) if is_scattered else self.band

    def reader(self, rows: Rows, columns: Rows) -> RowReader:
        return partial(self._read, compact_indices(rows), None if len(columns) == self.shape[1] else columns)

    def totals(self, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
        runs = cut(self._line_count, max(1, _VALUES_PER_TOTAL // self._line_length))
        parts = [dask.delayed(self._totals, pure=False)(run, counted) for run in runs]
        return compute(
            dask.delayed(sum if self.by_column else np.concatenate)(parts), title="Reading the matrix"
        )[0]

    @property
    def _line_count(self) -> int:
        return self.shape[1] if self.by_column else self.shape[0]

    @property
    def _line_length(self) -> int:
        return self.shape[0] if self.by_column else self.shape[1]

    def _read(self, rows: Rows | range, columns: Rows | None) -> scipy.sparse.csr_array:
        rows = _in_full(rows)
        if self.by_column:
            lines = np.arange(self.shape[1]) if columns is None else columns
            matrix = as_rows(scipy.sparse.hstack([part[rows] for _, part in self._parts(lines)], "csc"))
        else:
            parts = [as_rows(part if columns is None else part[:, columns]) for _, part in self._parts(rows)]
            matrix = parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, "csr")
        refuse_infinite(matrix.data, self.path)
        return matrix

    def _totals(self, run: slice, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
        """For one run of lines: the totals of those rows, or those columns' share of every row's total."""
        parts = self._parts(np.arange(run.start, run.stop))
        if self.by_column:
            return sum((row_sums(part, counted[lines]) for lines, part in parts), np.zeros(self.shape[0]))
        return np.concatenate([row_sums(part, counted) for _, part in parts])

    def _parts(self, lines: Rows) -> Iterator[tuple[Rows, Any]]:
        """These ascending lines a run at a time, with each run's dense or sparse matrix of places by genes.

        A run is one read from its first line to its last. anndata would make one for each scattered line.
        """
        first, count = int(lines[0]), int(lines[-1] - lines[0]) + 1
        with opened_root(self.path) as (root, stream):
            stored = root[self.key]
            if hasattr(stored, "shape"):
                starts = np.arange(count + 1) * self._line_length
            else:
                starts = read_range(stream, [stored["indptr"]], first, first + count + 1)[0].astype(np.int64)
            for run in _runs(lines - first, starts):
                low, high = int(run[0]), int(run[-1]) + 1
                if hasattr(stored, "shape"):
                    (span,) = read_range(stream, [stored], first + low, first + high, int(self.is_transposed))
                    span = span.T if self.is_transposed else span
                    yield run + first, span if len(run) == len(span) else span[run - low]
                else:
                    yield run + first, self._sparse_part(stream, stored, starts[low : high + 1], run - low)

    def _sparse_part(self, stream: Any, stored: Any, starts: Rows, kept: Rows) -> Any:
        """The `kept` ones of some consecutive lines. `starts` is their part of `indptr`, and their end."""
        data, indices = read_range(stream, [stored["data"], stored["indices"]], starts[0], starts[-1])
        pointers = (starts - starts[0]).astype(scipy.sparse.get_index_dtype(maxval=len(data)))
        part = scipy.sparse.csr_array((data, indices, pointers), shape=(len(starts) - 1, self._line_length))
        part.check_format()  # SciPy trusts indices, and would write out of bounds.
        part = part if len(kept) == part.shape[0] else part[kept]
        entries = part.nnz
        part.sum_duplicates()
        if part.nnz < entries:
            raise damaged(self.path, f"{self.key}/indices repeats itself, as it does where a chunk is lost")
        return part.T if self.by_column else part


def _runs(lines: Rows, starts: Rows) -> list[Rows]:
    """Split ascending lines into runs that are read at once. Line i is stored from `starts[i]` on."""
    begins, ends = starts[lines], starts[lines + 1]
    is_far = begins[1:] - ends[:-1] > _MOST_SKIPPED
    is_full = np.diff((begins - begins[0]) // _ENTRIES_AT_ONCE) > 0
    return np.split(lines, np.flatnonzero(is_far | is_full) + 1)


@contextmanager
def opened_root(path: UPath, share_ahead: float = 0) -> Iterator[tuple[Any, Any]]:
    """The file's root group and, unless it is Zarr, the open file.

    What a broken file raises within the block becomes an error that names it.
    """
    h5py = require("h5py", "anndata")
    try:
        if path.is_dir():
            yield store.open_zarr(path), None
        else:
            with (
                store.open_file(path, share_ahead) as stream,
                h5py.File(path.path if store.is_local(path) else stream) as root,
            ):
                yield root, stream
    except (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno:  # The file system's fault, not the file's.
            raise
        raise BadFile(
            f"{path} is truncated, damaged or not AnnData ({error}). Copy it again, or save it anew "
            "with anndata 0.8 or later."
        ) from None
