"""Genes on the tissue: their values at the drawn places, and their means by group as a dot plot.

Counts are logged, once scaled to the median depth if enough genes show it. Other values stay as they are.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from scipy import sparse

from brainscale.atlas import (
    FEWEST_GENES_FOR_DEPTH,
    Counts,
    Expression,
    LogCounts,
    log_normalized,
    median_depth,
)
from brainscale.atlas.expression.normalization import CountForm, recovered_counts
from brainscale.cluster import compute, fused
from brainscale.report.charts import GeneDots

GENES = "Genes"
"""The family of the layers of genes."""
# A dot plot that chooses its own genes has about this many, and as many groups at most.
_DOT_PLOT_SIDE = 40
_MOST_GENES_PER_GROUP = 4
# Genes are chosen from runs of about this many places × genes at most, which wait in memory for the choice.
_VALUES_FOR_CHOICE = 2**30


class GeneValues(NamedTuple):
    """Some genes at the places that are drawn."""

    genes: np.ndarray
    """Indices along the atlas's `gene`."""
    matrix: sparse.csc_array
    """`(place, gene)`. NaN is not measured."""

    def column(self, index: int) -> np.ndarray:
        matrix = self.matrix
        values, entries = np.zeros(matrix.shape[0], np.float32), slice(*matrix.indptr[index : index + 2])
        values[matrix.indices[entries]] = matrix.data[entries]
        return values


def shown_expression(atlas: xr.Dataset, where: np.ndarray) -> Expression:
    """The counts at the places of a `(voxel, slice)` mask or, if the atlas holds none, its values."""
    expression = Expression.of(atlas, where)
    return expression.counts() or expression


def meaning_of(expression: Expression) -> str:
    """What is drawn of it, for a colour bar."""
    return "log-normalized counts" if isinstance(expression, Counts) else "expression"


def read_genes(expression: Expression, featured: Sequence[str], count: int) -> Delayed:
    """A task that gives the `GeneValues` of `count` genes, the `featured` ones first. It reads places once.

    Of counts, the other genes are the most patchy. Otherwise they are the atlas's first.
    """
    found = expression.atlas.get_index("gene").get_indexer(list(featured))
    first = np.array(list(dict.fromkeys(found[found >= 0])), np.int64)[:count]
    if not isinstance(expression, Counts):
        genes = _filled_up(first, np.arange(expression.width), count)
        return dask.delayed(_stacked)(genes, [run.matrix for run in expression.select(genes=genes).rows()])

    # The values as they are stored, since only those tell what was not measured.
    runs, form = Expression.of(expression.atlas, expression.where).rows(), expression.form
    if len(first) == count:
        chosen, parts = first, [fused(_chosen_counts, run.matrix, form, first) for run in runs]
    else:
        step = 1 + runs[-1].rows.stop * expression.width // _VALUES_FOR_CHOICE
        sums = [dask.delayed(_gene_sums)(run.matrix, form) for run in runs[::step]]
        chosen = dask.delayed(_with_patchy_genes)(first, sums, count)
        parts = [dask.delayed(_chosen_counts)(run.matrix, form, chosen) for run in runs]
    return dask.delayed(_logged)(chosen, parts, np.array([run.section for run in runs]))


def _filled_up(first: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([first, others[~np.isin(others, first)]])[:count]


def _stacked(genes: np.ndarray, matrices: Sequence[sparse.csr_array]) -> GeneValues:
    return GeneValues(genes, sparse.vstack(matrices, "csr").tocsc())


def _gene_sums(stored: sparse.csr_array, form: CountForm) -> np.ndarray:
    """`(3, gene)`: the number of places, the sum of the counts, and how many places have any."""
    counts, (places, genes) = recovered_counts(stored, form), stored.shape
    return np.array(
        [
            np.full(genes, places),
            np.ones(places, np.float32) @ counts,
            np.bincount(counts.indices, minlength=genes),
        ]
    )


def _with_patchy_genes(first: np.ndarray, sums: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Add the genes found in the fewest places, against how many would have them if spread evenly."""
    places, total, detected = np.sum(sums, axis=0)
    expected = places * -np.expm1(-total / places)  # By Poisson's distribution.
    return _filled_up(first, np.argsort(detected - expected, kind="stable"), count)


def _chosen_counts(
    stored: sparse.csr_array, form: CountForm, genes: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """A run's counts of these genes, its places' depths, and which of the genes have gaps."""
    counts = recovered_counts(stored, form)
    has_gap = np.isin(genes, stored.indices[np.isnan(stored.data)])
    shows_depth = counts.shape[1] >= FEWEST_GENES_FOR_DEPTH
    depth = counts @ np.ones(counts.shape[1]) if shows_depth else np.ones(counts.shape[0])
    return counts[:, genes], depth, has_gap


def _logged(
    genes: np.ndarray, parts: Sequence[tuple[sparse.csr_array, np.ndarray, np.ndarray]], section: np.ndarray
) -> GeneValues:
    """Join and normalize what `_chosen_counts` gave for the runs, each of which lies in its `section`."""
    counts, depths, has_gap = zip(*parts, strict=True)
    depth = np.concatenate(depths)
    matrix = log_normalized(sparse.vstack(counts, "csr"), depth, median_depth(depth)).tocsc()
    # Counts are zero where a section did not measure the gene, which must not be drawn as none found.
    is_missing = (section[:, None] == section) @ np.array(has_gap)
    if is_missing.any():
        gaps = np.where(is_missing, np.float32(np.nan), np.float32(0))
        matrix = matrix + sparse.csc_array(np.repeat(gaps, list(map(len, depths)), axis=0))
    return GeneValues(genes, matrix)


def in_turns(lists: Iterable[Sequence[str]]) -> list[str]:
    """The first of each list, then the second of each, and so on: genes to feature, fairly among groups."""
    return list(dict.fromkeys(gene for turn in zip_longest(*lists) for gene in turn if gene is not None))


def group_totals(matrix: sparse.csr_array | sparse.csc_array, group: np.ndarray, groups: int) -> np.ndarray:
    """`(3, group, gene)`: the sum of the values, how many are above zero, and how many were measured.

    `group` has each row's index, or -1 to leave it out.
    """
    rows = np.flatnonzero(group >= 0)
    members = sparse.csr_array((np.ones(len(rows), np.float32), (group[rows], rows)), (groups, len(group)))

    def summed(data: np.ndarray) -> np.ndarray:
        values = type(matrix)((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)
        return (members @ values).toarray()

    measured = np.bincount(group[rows], minlength=groups)[:, None] - summed(np.isnan(matrix.data))
    return np.stack([summed(np.nan_to_num(matrix.data)), summed(matrix.data > 0), measured])


def totals_on_workers(expression: Expression, group: np.ndarray, groups: int) -> np.ndarray:
    """The `group_totals` of all the chosen places and genes, without gathering their values."""
    if isinstance(expression, Counts):
        expression = expression.log_normalized()
    runs = expression.rows()
    parts = compute(
        *(fused(group_totals, run.matrix, group[run.rows], groups) for run in runs),
        title="Summing by group",
    )
    if isinstance(expression, LogCounts):
        genes = slice(None) if expression.genes is None else expression.genes
        for run, part in zip(runs, parts, strict=True):
            part[..., expression.summary.missing[run.section, genes] > 0] = 0
    return np.sum(parts, axis=0)


def gene_dots(
    totals: np.ndarray, groups: Sequence[str], genes: Sequence[str], noun: str, *, choose: bool
) -> GeneDots:
    """The dot plot of some `group_totals`, without the groups that have no places.

    With `choose`, it has only the largest groups, and for each the genes whose mean there is furthest above
    their mean in the other groups. `noun` is what a place is called.
    """
    sums, detected, measured = totals
    sizes = measured.max(axis=1)
    rows, columns = np.flatnonzero(sizes), np.arange(len(genes))
    with np.errstate(invalid="ignore"):
        means, shares = sums / measured, detected / measured
    if choose:
        rows = np.sort(rows[np.argsort(-sizes[rows], kind="stable")[:_DOT_PLOT_SIDE]])
        columns = _leading_genes(np.nan_to_num(means[rows]))
    means, shares = means[np.ix_(rows, columns)], shares[np.ix_(rows, columns)]
    # As in Scanpy's `standard_scale="var"`: else a few abundant genes would pale all the others.
    least = np.fmin.reduce(means, axis=0, initial=0)
    extent = np.fmax.reduce(means, axis=0, initial=0) - least
    return GeneDots(
        "",
        [groups[row] for row in rows.tolist()],
        [genes[column] for column in columns.tolist()],
        (means - least) / np.where(extent > 0, extent, 1),
        shares,
        f"{noun.capitalize()}s that have it",
    )


def _leading_genes(means: np.ndarray) -> np.ndarray:
    """From `(group, gene)` means to the indices of each group's few leading genes, group by group."""
    rest = (means.sum(axis=0) - means) / max(1, len(means) - 1)
    # Dividing by the root of the level keeps abundant genes from leading everywhere.
    lead = (means - rest) / np.sqrt(np.abs(means) + np.abs(rest) + 1e-12)
    lead[means < means.max(axis=0)] = 0  # A gene can lead only where it is highest.
    each = int(np.clip(round(_DOT_PLOT_SIDE / len(means)), 1, _MOST_GENES_PER_GROUP))
    chosen = [gene for row in lead for gene in np.argsort(-row, kind="stable")[:each] if row[gene] > 0]
    return np.array(list(dict.fromkeys(chosen)), np.int64)
