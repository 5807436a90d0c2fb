"""`--bin`: spots or cells pooled in squares.

Pooling is a product with a sparse matrix of squares by places, which workers apply as they read. Counts are
summed, and other values averaged.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from brainscale.atlas.expression.tiles import RowReader, as_rows
from brainscale.cluster import cut
from brainscale.conventions import CONTROL_COUNTS, XENIUM_CONTROL_COUNTS
from brainscale.errors import BrainscaleError
from brainscale.readers.options import ImportOptions
from brainscale.readers.places.source import ImportSelection, PlaceSource, specimen_column
from brainscale.readers.places.values import PlaceValues, Rows
from brainscale.readers.tables.columns import as_names, coded_texts
from brainscale.schema import BIN, COUNTS

# The column that says how many places a square holds.
POOLED = "places_pooled"
# How many of the source's places a worker holds at a time.
_PLACES_AT_ONCE = 2**16
# Along one axis. More means that the side was given in the wrong unit.
_MOST_SQUARES = 2**31
# So that 0.3 falls in the fourth square of 0.1, as it would on paper.
_ROUNDING = 1e-9


def binned(
    places: PlaceSource, selection: ImportSelection, options: ImportOptions, side: float
) -> tuple[PlaceSource, ImportSelection]:
    """A place for each square of `side` mm that holds any. No square spans two sections or animals."""
    if places.xyz is None:
        raise BrainscaleError(f"--bin needs positions, and {places.source} has none. See --positions.")
    if places.mm_per_unit is None:
        raise BrainscaleError(
            f"--bin is in millimetres, but the unit of the positions of {places.source} is not known. "
            "Add --mm-per-unit: 0.001 for micrometres."
        )
    rows, columns = selection.rows, places.columns.take(selection.rows)
    xyz = places.xyz[rows] * places.mm_per_unit
    squares = square_numbers(xyz[:, :2] if places.squares is None else places.squares[rows], side)
    keys = {
        "section": np.zeros(len(rows), np.int8) if selection.sections is None else selection.sections.codes
    }
    if animals := specimen_column(places, options.specimen_column):
        keys["animal"] = as_names(columns[animals]).cat.codes.to_numpy()
    keys |= {"y": squares[:, 1], "x": squares[:, 0]}
    bin_of = pd.DataFrame(keys).groupby(list(keys)).ngroup().to_numpy()
    sizes = np.bincount(bin_of)
    member = np.empty(len(sizes), np.intp)
    member[bin_of] = np.arange(len(rows))

    centres = np.column_stack([np.bincount(bin_of, axis) / sizes for axis in xyz.T])
    if places.squares is None:
        centres[:, :2] = (squares[member] + 0.5) * side
    is_counts = (options.unit or places.unit) == COUNTS and places.normalization == "none"
    weights = np.ones(len(rows)) if is_counts else 1 / sizes[bin_of]
    pooling = sparse.csr_array((weights.astype(np.float32), (bin_of, rows)), (len(sizes), len(places.names)))
    described = _pooled_columns(columns, bin_of, member, places.label_column).assign(**{POOLED: sizes})
    how = "summed" if is_counts else "averaged"
    note = f"Pooled {len(rows):,} places in {len(sizes):,} squares of {side:g} mm. Their values are {how}."
    pooled = replace(
        places,
        matrix=_PooledValues(places.matrix, pooling),
        names=_names({name: key[member] for name, key in keys.items()}),
        columns=described,
        labels=None if places.labels is None else coded_texts(described[places.label_column]),
        xyz=centres,
        mm_per_unit=1.0,
        place_kind=BIN,
        notes=[*places.notes, note],
    )
    sections = None if selection.sections is None else selection.sections[member]
    return pooled, selection._replace(rows=np.arange(len(sizes)), sections=sections)


def square_numbers(xy: NDArray[np.float64], side: float) -> NDArray[np.int64]:
    """`(place, 2)`: the column and row of the square of `side` mm that holds each position in mm."""
    squares = np.floor(xy / side + _ROUNDING)
    if np.abs(squares).max(initial=0) > _MOST_SQUARES:
        raise BrainscaleError(f"--bin {side:g} is too small for these positions. It is in millimetres.")
    return squares.astype(np.int64)


def _names(keys: dict[str, NDArray[np.integer]]) -> list[str]:
    """Such as bin_0_12_40: the section, the animal if there are several, the row and the column."""
    parts = [key for name, key in keys.items() if name != "animal" or np.ptp(key)]
    texts = (pa.array(key).cast(pa.string()) for key in parts)
    return np.asarray(pc.binary_join_element_wise("bin", *texts, "_")).tolist()


def _pooled_columns(columns: pd.DataFrame, bin_of: Rows, member: Rows, label: str | None) -> pd.DataFrame:
    """The squares' columns: what their places have in common, or the commonest value of a column of groups.

    `bin_of` has each place's square, and `member` one place of each square. Measurements and ids that vary
    within a square are dropped, apart from the counts of controls, which are summed.
    """
    pooled = {}
    for name, column in columns.items():
        codes, distinct = pd.factorize(column)
        if name in (CONTROL_COUNTS, *XENIUM_CONTROL_COUNTS) and column.dtype.kind in "iuf":
            pooled[name] = pd.Series(np.bincount(bin_of, column.to_numpy(np.float64, na_value=np.nan)))
        elif (codes == codes[member][bin_of]).all():
            pooled[name] = column.take(member).reset_index(drop=True)
        elif name == label or (column.dtype.kind not in "iuf" and 2 * len(distinct) <= len(column)):
            pooled[name] = _commonest(as_names(column).array, bin_of)
    return pd.DataFrame(pooled, pd.RangeIndex(len(member)))


def _commonest(values: pd.Categorical, bin_of: Rows) -> pd.Series:
    """The commonest value in each square. Having no value counts as a value.

    A tie goes to the first by name, whatever the order of the places.
    """
    count = len(values.categories)
    votes = sparse.csr_array(
        (np.ones(len(bin_of)), (bin_of, np.where(values.codes < 0, count, values.codes)))
    )
    is_most = votes.data == np.repeat(
        np.maximum.reduceat(votes.data, votes.indptr[:-1]), np.diff(votes.indptr)
    )
    codes = np.minimum.reduceat(np.where(is_most, votes.indices, count), votes.indptr[:-1])
    return pd.Series(pd.Categorical.from_codes(np.where(codes == count, -1, codes), values.categories))


@dataclass
class _PooledValues:
    """The `PlaceValues` of the squares: `pooling @ matrix`, where `pooling` is (square, place)."""

    matrix: PlaceValues
    pooling: sparse.csr_array

    def __post_init__(self) -> None:
        # As many squares as hold one band of the source's places, on average.
        self.band = math.ceil(self.matrix.band * self.shape[0] / self.pooling.nnz)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pooling.shape[0], self.matrix.shape[1]

    def reader(self, rows: Rows, columns: Rows) -> RowReader:
        """Large squares hold many places, so those are read a part at a time."""
        pooling = self.pooling[rows]
        members, at = np.unique(pooling.indices, return_inverse=True)
        weights = sparse.csr_array((pooling.data, at, pooling.indptr), (len(rows), len(members))).tocsc()
        parts = cut(len(members), max(_PLACES_AT_ONCE, self.matrix.band))
        return partial(
            _sum, [(weights[:, part], self.matrix.reader(members[part], columns)) for part in parts]
        )

    def totals(self, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
        return self.pooling @ self.matrix.totals(counted)


def _sum(parts: list[tuple[sparse.csc_array, RowReader]]) -> sparse.csr_array:
    """The sum of `weights @ rows` over the parts, which are read one at a time."""
    pooled = (weights.tocsr() @ read() for weights, read in parts)
    return as_rows(sum(pooled, next(pooled)))
