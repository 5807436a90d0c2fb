"""Sparse counts to log-normalized values, and normalized values back to counts.

The normalization is the usual one of single-cell work, Scanpy's `normalize_total` and then `log1p`: each
place is scaled to one depth (its sum over the genes), and log(1 + x) is taken. Users often have only such
a copy, so `recognize` finds out what was done to their values and `CountForm.undo` reverses it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from brainscale.errors import BrainscaleError
from brainscale.schema import COUNTS

# The bases of logarithm that are tried, where 0 stands for no logarithm.
_LOG_BASES = (0.0, np.e, 2.0, 10.0)
# No logarithm of a count is as large as this, and undoing one that large could overflow.
_LARGEST_LOG = 40
# The share of places that must look like scaled counts. Not all do: some have no gene counted just once.
_MOST_PLACES = 0.75
# Only counts below this are tested for being whole, since rounding in a file blurs larger ones.
_SMALL_COUNT = 20
FEWEST_GENES_FOR_DEPTH = 10
"""The sum of fewer genes is no measure of depth. Scaled by it, a flat gene would seem to rise wherever the
others fall, so such counts are only logged."""


class CountForm(NamedTuple):
    """What counts went through to become the stored values."""

    log_base: float = 0.0
    """0 if no logarithm was taken."""
    is_scaled: bool = False
    """Whether each place was multiplied by a number of its own."""
    is_whole: bool = True
    """Whether `undo` gives the counts themselves, or only amounts in proportion to them at each place."""

    @property
    def name(self) -> str:
        """The last step that was taken: "log", "depth", or "counts" for none."""
        if self.log_base:
            return "log"
        return "depth" if self.is_scaled else COUNTS

    @property
    def needs_all_genes(self) -> bool:
        """Whether `undo` needs whole rows: it takes the smallest value of a place for a count of one."""
        return self.is_scaled and self.is_whole

    def undo(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """The counts behind a `(place, gene)` matrix of positive entries."""
        if self.name == COUNTS:
            return matrix
        values = matrix.data.astype(np.float64)
        if self.log_base:
            values = np.expm1(values * np.log(self.log_base))
        if self.needs_all_genes:
            values /= np.repeat(_by_place(np.minimum, values, matrix), _sizes(matrix))
        return _like(matrix, np.rint(values) if self.is_whole else values)


RECORDED_FORMS = {
    "none": CountForm(0, is_scaled=False, is_whole=False),
    "depth": CountForm(0, is_scaled=True, is_whole=False),
    "log": CountForm(np.e, is_scaled=True, is_whole=False),
}
"""By an atlas's attribute `normalization`. They serve where the values themselves show no form."""


def recognize(sample: sparse.csr_array) -> CountForm | None:
    """The form of counts that some places' positive values show, if they show any.

    Scaled counts are whole multiples of the place's smallest value, or else have the same sum everywhere.
    """
    if not sample.nnz:
        return None
    if (sample.data == np.rint(sample.data)).all():
        return CountForm()
    linear = {
        base: np.expm1(sample.data * np.log(base), dtype=np.float64) if base else sample.data.astype(float)
        for base in _LOG_BASES
        if not base or sample.data.max() < _LARGEST_LOG
    }
    for base, values in linear.items():
        # A logarithm of the counts themselves gives whole numbers back, many of them small.
        if base and values.min() > 0.9 and _is_whole(values).all() and (values < _SMALL_COUNT).mean() > 0.1:
            return CountForm(base)
        ratios = values / np.repeat(_by_place(np.minimum, values, sample), _sizes(sample))
        # A place tells something only if it has a small value other than its smallest.
        telling = _by_place(np.logical_or, (ratios > 1.02) & (ratios < _SMALL_COUNT), sample)
        agrees = _by_place(np.logical_and, _is_whole(ratios), sample)[telling]
        if len(agrees) >= 3 and agrees.mean() >= _MOST_PLACES:
            return CountForm(base, is_scaled=True)
    for base, values in linear.items():
        sums = _by_place(np.add, values, sample)
        if len(sums) >= 3 and np.ptp(sums) < 1e-3 * sums.max() and np.ptp(values, axis=0) > 0:
            return CountForm(base, is_scaled=True, is_whole=False)
    return None


def are_amounts(values: np.ndarray) -> bool:
    """Whether none of the values is negative, infinite or NaN."""
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) < np.inf)


def without_gaps(stored: sparse.csr_array) -> sparse.csr_array:
    """A copy in which NaN, which means not measured, is zero."""
    matrix = stored.copy()
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    return matrix


def recovered_counts(stored: sparse.csr_array, form: CountForm) -> sparse.csr_array:
    """The counts behind stored `(place, gene)` values of this form, with zero for what was not measured."""
    if not are_amounts(stored.data):
        stored = without_gaps(stored)
        if not are_amounts(stored.data):
            raise BrainscaleError(
                "Some counts are negative or infinite. Import the values from before they were scaled."
            )
    return form.undo(stored)


def median_depth(depth: np.ndarray) -> float:
    """The depth that counts are scaled to: the median over the places that have any."""
    if not depth.any():
        raise BrainscaleError("The chosen places have no counts at all.")
    return float(np.median(depth[depth > 0]))


def log_normalized(counts: sparse.csr_array, depth: np.ndarray, target: float) -> sparse.csr_array:
    """log(1 + counts × target / depth), where `depth` has a number for each row. Zeros stay zeros."""
    return _like(counts, log_entries(counts, depth, target))


def log_entries(counts: sparse.csr_array, depth: np.ndarray, target: float) -> np.ndarray:
    """The `data` of `log_normalized`, for a caller that can share the indices of the counts."""
    scale = np.divide(target, depth, out=np.zeros(len(depth)), where=depth > 0).astype(np.float32)
    values = np.repeat(scale, np.diff(counts.indptr))
    values *= counts.data
    return np.log1p(values, out=values)


def _is_whole(values: np.ndarray) -> np.ndarray:
    """Within what a table's rounding allows. Large values tell nothing."""
    return (np.abs(values - np.rint(values)) < 0.02) | (values >= _SMALL_COUNT)


def _sizes(matrix: sparse.csr_array) -> np.ndarray:
    """The number of entries of each row that has any."""
    sizes = np.diff(matrix.indptr)
    return sizes[sizes > 0]


def _by_place(operation: np.ufunc, values: np.ndarray, matrix: sparse.csr_array) -> np.ndarray:
    """Reduce the entries of each row that has any."""
    return operation.reduceat(values, matrix.indptr[:-1][np.diff(matrix.indptr) > 0])


def _like(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """A new float32 matrix with these values in the places of the matrix's entries."""
    parts = (values.astype(np.float32, copy=False), matrix.indices.copy(), matrix.indptr.copy())
    return sparse.csr_array(parts, shape=matrix.shape)
