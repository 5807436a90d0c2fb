"""10x Genomics' matrices of features by barcodes: HDF5 files and Matrix Market folders.

Cell Ranger, Space Ranger and Xenium all write these. Matrix Market is text, and is read whole. An HDF5 matrix
stays in its file, for workers to read.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from upath import UPath

from brainscale import store
from brainscale.atlas.expression.tiles import RowReader, as_rows
from brainscale.cluster import compute, cut
from brainscale.errors import BrainscaleError, listing, require
from brainscale.readers.anndata.places import VALUES_SAMPLED, refuse_infinite
from brainscale.readers.files import MIB, check_size, damaged, opened, read_text
from brainscale.readers.genes.identification import Gene
from brainscale.readers.hdf5_files import read_range
from brainscale.readers.instruments.outputs import GZ, InstrumentFolder, InstrumentOutput
from brainscale.readers.places.source import PlaceSource, check_held, check_shape, unit_of
from brainscale.readers.places.values import HeldValues, PlaceValues, Rows, row_sums

MATRIX_MARKET = r"matrix\.mtx" + GZ
# The most that the barcodes, or one other list beside the values, may take.
_NAMES_LIMIT = 2048 * MIB
# About how many stored values one read takes.
_ENTRIES_AT_ONCE = 2**23


def find(path: UPath, is_file: bool = False) -> InstrumentOutput | None:
    """The matrix in an HDF5 file, or in a folder of which `path` may be the file matrix.mtx."""
    name = path.name.lower()
    if name.endswith(".h5"):
        with _opened(path) as (root, _):
            genomes = [key for key in root if f"{key}/barcodes" in root and f"{key}/indptr" in root]
        if len(genomes) > 1:
            raise BrainscaleError(f"{path} has a matrix for each of {listing(genomes)}. Save one as AnnData.")
        return InstrumentOutput([path], lambda _: _read_hdf5(path, genomes[0])) if genomes else None
    matrix = (
        path
        if name.endswith(("matrix.mtx", "matrix.mtx.gz"))
        else InstrumentFolder(path, is_file=is_file).find(MATRIX_MARKET)
    )
    if matrix is None:
        return None
    beside = InstrumentFolder(matrix.parent, matrix.name[: matrix.name.lower().rindex("matrix.mtx")])
    features = beside.need("features.tsv.gz", r"features\.tsv" + GZ, r"genes\.tsv" + GZ)
    files = [matrix, features, beside.need("barcodes.tsv.gz", r"barcodes\.tsv" + GZ)]
    return InstrumentOutput(files, lambda _: _read_matrix_market(*files))


def _places(
    source: UPath, values: PlaceValues, barcodes: list[str], features: list[list[str]], sample: NDArray[Any]
) -> PlaceSource:
    """The matrix as a source of places. `sample` has some of its values, which tell their unit.

    `features` are the lists of ids, of symbols and, since Cell Ranger 3, of types.
    """
    if (len(barcodes), len(features[0])) != values.shape:
        raise damaged(
            source,
            f"it has {values.shape[0]:,} barcodes by {values.shape[1]:,} features, but there are names for "
            f"{len(barcodes):,} by {len(features[0]):,}",
        )
    genes = list(map(Gene, features[min(1, len(features) - 1)]))
    columns = pd.DataFrame(index=pd.RangeIndex(len(barcodes)))
    places = PlaceSource(str(source), values, genes, barcodes, unit_of(sample), columns, gene_ids=features[0])
    places.feature_types = features[2] if len(features) > 2 else None
    return places


def _read_matrix_market(matrix: UPath, features: UPath, barcodes: UPath) -> PlaceSource:
    import scipy.io

    try:
        with opened(matrix) as stream:
            genes, count, entries, *_ = scipy.io.mminfo(io.BytesIO(stream.read(MIB)))
        check_shape(count, genes, matrix)
        check_held(entries, matrix)
        with opened(matrix) as stream:
            values = sparse.csr_array(scipy.io.mmread(stream, spmatrix=False).T, dtype=np.float32)
    except (ValueError, OverflowError) as error:
        raise damaged(matrix, error) from None
    refuse_infinite(values.data, matrix)
    rows = filter(None, csv.reader(read_text(features).splitlines(), delimiter="\t"))
    described = [list(column) for column in zip(*rows, strict=False)] or [[]]
    names = read_text(barcodes, _NAMES_LIMIT).replace('"', "").split()
    return _places(matrix, HeldValues(values), names, described, values.data[:VALUES_SAMPLED])


def _read_hdf5(path: UPath, key: str) -> PlaceSource:
    """The places of the matrix in the group `key`. Only its names and first values are read."""
    with _opened(path) as (root, stream):
        group = root[key]
        genes, count = map(int, group["shape"][:2])
        check_shape(count, genes, path)
        if "features" in group:
            names = ["features/id", "features/name", "features/feature_type"]
        else:  # Cell Ranger 2
            names = ["genes", "gene_names"]
        for name in ("barcodes", "indptr", *names):
            check_size(group[name].nbytes, _NAMES_LIMIT, f"{name} of {path}")
        starts = group["indptr"][...].astype(np.int64)
        if len(starts) != count + 1 or (np.diff(starts) < 0).any() or starts[-1] != len(group["data"]):
            raise damaged(path, "indptr does not fit its values")
        barcodes, *features = (_texts(group[name]) for name in ("barcodes", *names))
        values = _StoredTenxValues(path, key, (count, genes))
        return _places(
            path, values, barcodes, features, read_range(stream, [group["data"]], 0, VALUES_SAMPLED)[0]
        )


def _texts(dataset: Any) -> list[str]:
    """A dataset of byte strings as text. One decoding of them all is much faster than one for each."""
    return b"\n".join(dataset[...].tolist()).decode().split("\n")


@dataclass
class _StoredTenxValues:
    """The `PlaceValues` of an HDF5 matrix.

    A barcode's counts lie together, so a worker reads only its own places.
    """

    path: UPath
    key: str
    shape: tuple[int, int]
    band: int = 0

    def reader(self, rows: Rows, columns: Rows) -> RowReader:
        return partial(self._read, rows, columns)

    def totals(self, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
        runs = cut(self.shape[0], max(2**12, 2**29 // self.shape[1]))
        parts = [dask.delayed(self._totals, pure=False)(run, counted) for run in runs]
        return np.concatenate(compute(*parts, title="Reading the matrix"))

    def _totals(self, run: slice, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
        return row_sums(self._read(np.arange(run.start, run.stop), np.arange(self.shape[1])), counted)

    def _read(self, rows: Rows, columns: Rows) -> sparse.csr_array:
        with _opened(self.path) as (root, stream):
            group = root[self.key]
            starts = group["indptr"][rows[0] : rows[-1] + 2].astype(np.int64)
            rows = rows - rows[0]
            runs = np.split(rows, np.flatnonzero(np.diff(starts[rows] // _ENTRIES_AT_ONCE)) + 1)
            parts = [
                self._span(stream, group, starts[run[0] : run[-1] + 2])[run - run[0]][:, columns]
                for run in runs
            ]
        return as_rows(sparse.vstack(parts, format="csr"))

    def _span(self, stream: Any, group: Any, starts: NDArray[np.int64]) -> sparse.csr_array:
        """Consecutive rows in full. `starts` is their part of `indptr`, with the end of the last row."""
        data, indices = read_range(stream, [group["data"], group["indices"]], starts[0], starts[-1])
        shape = (len(starts) - 1, self.shape[1])
        span = sparse.csr_array((data.astype(np.float32), indices, starts - starts[0]), shape)
        span.check_format()  # SciPy trusts indices, and would write out of bounds.
        span.sum_duplicates()
        refuse_infinite(span.data, self.path)
        return span


@contextmanager
def _opened(path: UPath) -> Iterator[tuple[Any, Any]]:
    """The HDF5 root and the open file. What a broken file raises in the block gets a plain message."""
    h5py = require("h5py", "anndata")
    try:
        with opened(path) as stream, h5py.File(path.path if store.is_local(path) else stream) as root:
            yield root, stream
    except (OSError, KeyError, ValueError, TypeError, IndexError) as error:
        if isinstance(error, OSError) and error.errno:  # The file system's fault, not the file's.
            raise
        raise damaged(path, error) from None
