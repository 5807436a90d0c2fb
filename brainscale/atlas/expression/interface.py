"""`Expression`: how every analysis reads an atlas, whether that is stored, just read, or in memory.

    expression = Expression.of(atlas, places, sections=[0, 1], genes=genes)   the values as they are
    counts = expression.counts()                  with any normalization undone; None if they are no counts
    logs = counts.log_normalized()                log(1 + counts scaled to one depth)

Each of the three gives Dask tasks for its `rows` (sparse, section by section), its `columns` (dense, a few
genes at a time) and its `sums_by_group`. Places are always in order of section and then voxel.
Only the sections that have chosen places are read. Use a run in a task by `cluster.fused`, which spares the
scheduler a task.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from scipy import sparse

from brainscale.atlas.expression.blocks import dense_sections, gene_blocks, sparse_gene_blocks
from brainscale.atlas.expression.group_sums import GroupSums, PartialSum, add_partial_sums, sum_run
from brainscale.atlas.expression.normalization import (
    FEWEST_GENES_FOR_DEPTH,
    RECORDED_FORMS,
    CountForm,
    are_amounts,
    log_normalized,
    median_depth,
    recognize,
    recovered_counts,
    without_gaps,
)
from brainscale.atlas.expression.origin import OriginSelection, trace_selection
from brainscale.atlas.expression.sparse_rows import Piece, sparse_rows
from brainscale.atlas.expression.tiles import tile_chunks
from brainscale.atlas.places import spread_over, values_at
from brainscale.cluster import compute, fused, shared
from brainscale.schema import COUNTS, UNKNOWN_UNIT

# How many places are read to tell whether the values are counts.
_PLACES_SAMPLED = 200
# The most places × genes in a task of `rows`: about 100 MB if a tenth of them are not zero.
_VALUES_PER_RUN = 2**27
# The same for a partial sum, which also holds its values in float64.
_VALUES_PER_SUM = 2**25
# A pass is cut into about so many runs, so that a large section keeps a cluster busy. The number does not
# depend on the cluster, so neither does the rounding of sums.
_RUNS_PER_PASS = 64
# But tiles are joined up to about so many places, since each run has costs of its own.
_SHORTEST_RUN = 2**14

Indices = Sequence[int] | np.ndarray
_Conversion = Callable[[sparse.csr_array, np.ndarray | None], sparse.csr_array]
"""From stored values to those that a class gives, cut to some columns unless these are None."""


class PlaceRun(NamedTuple):
    """Consecutive chosen places of one section."""

    section: int
    """The index along `slice`."""
    rows: slice
    """Where its places lie among all the chosen ones."""
    voxel: np.ndarray
    matrix: Delayed
    """A float32 `csr_array` of places by genes."""


class CountSummary(NamedTuple):
    """What one pass over the counts finds. It covers all the atlas's genes, whichever are chosen."""

    depth: np.ndarray
    """`(place,)`: the sum over the genes."""
    total: np.ndarray
    """`(slice, gene)`: the sum over the chosen places."""
    detected: np.ndarray
    """`(slice, gene)`: how many of them have a count."""
    missing: np.ndarray
    """`(slice, gene)`: in how many the gene was not measured. Rows of counts have zeros there."""


@dataclass(frozen=True, eq=False)
class Expression:
    """An atlas's values at chosen places and genes, as they are. NaN means not measured."""

    atlas: xr.Dataset
    where: np.ndarray
    """`(voxel, slice)`: the chosen places."""
    genes: np.ndarray | None
    """The chosen indices along `gene`, in any order; None for all."""
    _array: Any
    _selection: OriginSelection | None

    @staticmethod
    def of(
        atlas: xr.Dataset,
        places: np.ndarray | None = None,
        *,
        sections: Indices | None = None,
        genes: Indices | None = None,
    ) -> "Expression":
        """The expression of an atlas, or of the part that `select` would give."""
        array = atlas["expression"].transpose("voxel", "gene", "slice").data
        if dask.is_dask_collection(array):
            array = array.copy()  # An assignment to the atlas's elements would change it under the trace.
        whole = Expression(atlas, atlas["present"].values, None, array, trace_selection(array))
        return whole.select(places, sections=sections, genes=genes)

    def select(
        self,
        places: np.ndarray | None = None,
        *,
        sections: Indices | None = None,
        genes: Indices | None = None,
    ) -> Self:
        """The same kind of values for another part of the atlas. What is not given stays as it is.

        `places` is a `(voxel, slice)` mask, and `genes` are indices along the atlas's `gene`: each replaces
        the earlier choice. `sections` are indices along `slice`, and keep only the places in them.
        Padding is never chosen.
        """
        where = self.where if places is None else places & self.atlas["present"].values
        if sections is not None:
            is_chosen = np.zeros(where.shape[1], bool)
            is_chosen[np.asarray(sections, np.int64)] = True
            where = where & is_chosen
        return replace(self, where=where, genes=self.genes if genes is None else np.asarray(genes, np.int64))

    @property
    def width(self) -> int:
        """The number of chosen genes."""
        return self.atlas.sizes["gene"] if self.genes is None else len(self.genes)

    def counts(self) -> "Counts | None":
        """The counts behind the values. None for volumes, and for what is neither counts nor made of them.

        The values decide before the attributes do, since arithmetic on an atlas keeps its attributes.
        """
        unit, present = self.atlas.attrs["unit"], self.atlas["present"].values
        if self.atlas.attrs["layout"] == "grid" or unit not in (COUNTS, UNKNOWN_UNIT):
            return None
        # The sample comes from the fullest of the chosen sections, so that no other section is read.
        section = int(np.where(self.where.any(axis=0), present.sum(axis=0), 0).argmax())
        piece = section, np.flatnonzero(present[:, section])[:_PLACES_SAMPLED]
        (stored,) = compute(*self._stored([piece], None), title="Reading the first places")
        sample = without_gaps(stored)
        if not are_amounts(sample.data):
            return None
        form = recognize(sample)
        if form is None and unit == COUNTS:
            form = RECORDED_FORMS[self.atlas.attrs.get("normalization", "none")]
        if form is None:
            return None
        return Counts(self.atlas, self.where, self.genes, self._array, self._selection, form)

    def rows(self, *, whole_sections: bool = False) -> list[PlaceRun]:
        """A task for each section that has chosen places, or for parts of one that is large."""
        return self._runs(self._sections() if whole_sections else self._run_pieces(_VALUES_PER_RUN))

    def tiles(self, height: int | None = None) -> list[PlaceRun]:
        """The same rows with a task for each tile, which is what is cheapest to read.

        With `height`, they are cut at each multiple of so many voxels instead.
        """
        return self._runs(self._tile_pieces(height))

    def columns(self) -> list[tuple[np.ndarray, Delayed]]:
        """The genes in blocks: the indices of each, and a task that gives its `GeneBlock`.

        The chosen genes must be rising. A block is read with the `Tissue` of the chosen places.
        """
        return gene_blocks(self._array, self._selection, self.where, self._rising_genes())

    def sums_by_group(self, group: np.ndarray, groups: int) -> list[PartialSum]:
        """The `(group, gene)` sums, in parts that a caller can checkpoint. Each tile is read once.

        `group` is `(voxel, slice)`, or has a value for each chosen place: a code below `groups`, or -1 to
        leave the place out. `add_partial_sums` adds the parts, and `total_by_group` does both steps.
        """
        group = np.asarray(group)
        if group.shape not in (self.where.shape, (np.count_nonzero(self.where),)):
            raise ValueError(f"Groups of shape {group.shape} do not fit the chosen places.")
        codes = values_at(self.where, group) if group.ndim == 2 else group
        if (
            codes.dtype.kind not in "iu"
            or codes.min(initial=0) < -1
            or codes.max(initial=0) >= max(groups, 1)
        ):
            raise ValueError(f"A group's code must be a whole number from -1 to {groups - 1}.")
        grouped = self
        if codes.min(initial=0) < 0:
            grouped, codes = self.select(spread_over(self.where, codes >= 0)), codes[codes >= 0]
        codes = codes.astype(np.min_scalar_type(groups), copy=False)
        read, kept = grouped._genes_to_read_and_keep()
        parts = []
        for run in grouped._stored_runs(grouped._run_pieces(_VALUES_PER_SUM), read):
            task = fused(_sum_converted, run.matrix, grouped._conversion(run), kept, codes[run.rows])
            parts.append(PartialSum(f"sums-{run.section}-{run.voxel[0]}-{run.voxel[-1]}", run.section, task))
        return parts

    def total_by_group(self, group: np.ndarray, groups: int) -> GroupSums:
        """The parts of `sums_by_group`, computed and added up."""
        tasks = [part.task for part in self.sums_by_group(group, groups)]
        return compute(add_partial_sums(tasks, groups, self.width), title="Summing by group")[0]

    def stored_sections(self, sections: Indices) -> list[Delayed]:
        """For each of these sections, a task that gives its dense `(voxel, gene)` values as they are stored.

        They have all the voxels and genes, whichever are chosen, and no normalization is done or undone.
        """
        return dense_sections(self._array, self._selection, np.asarray(sections, np.int64).tolist())

    @property
    def _needs_all_genes(self) -> bool:
        """Whether a gene's values depend on the other genes at the place."""
        return False

    def _conversion(self, run: PlaceRun) -> _Conversion | None:
        """What turns a run's stored values into this class's; None if they are the same."""
        return None

    def _genes_to_read_and_keep(self) -> tuple[np.ndarray | None, Delayed | None]:
        if self.genes is None or np.array_equal(self.genes, np.arange(self.atlas.sizes["gene"])):
            return None, None
        return (None, shared(self.genes)) if self._needs_all_genes else (self.genes, None)

    def _rising_genes(self) -> np.ndarray:
        genes = np.arange(self.width) if self.genes is None else self.genes
        if (np.diff(genes) <= 0).any():
            raise ValueError("Columns are read for genes in rising order.")
        return genes

    def _sections(self) -> list[Piece]:
        voxels = map(np.flatnonzero, np.ascontiguousarray(self.where.T))
        return [(section, voxel) for section, voxel in enumerate(voxels) if len(voxel)]

    @property
    def _tile_height(self) -> int:
        chunks = tile_chunks(self._array.shape) if self._selection is None else self._selection.origin.chunks
        return chunks[0]

    def _tile_starts(self, height: int | None = None) -> list[tuple[Piece, np.ndarray]]:
        """Each section's chosen places, and where among them each tile starts.

        The tiles are those of the origin, or else of `height` voxels.
        """
        voxels = np.arange(len(self.where))
        if height is None and self._selection is not None:
            voxels = self._selection.voxels
        firsts = np.flatnonzero(np.diff(voxels // (height or self._tile_height), prepend=-1))
        starts = ((piece, np.unique(np.searchsorted(piece[1], firsts))) for piece in self._sections())
        return [(piece, at[at < len(piece[1])]) for piece, at in starts]

    def _tile_pieces(self, height: int | None = None) -> list[Piece]:
        return [
            (section, part)
            for (section, voxel), starts in self._tile_starts(height)
            for part in np.split(voxel, starts[1:])
        ]

    def _run_pieces(self, most_values: int) -> list[Piece]:
        """The chosen places in runs of at most so many values: of whole tiles, so none is read twice."""
        sections, height = self._tile_starts(), self._tile_height
        most_places = max(1, most_values // self.atlas.sizes["gene"])
        even_share = -(-sum(len(starts) for _, starts in sections) // _RUNS_PER_PASS)
        tiles_per_run = max(1, min(max(even_share, _SHORTEST_RUN // height), most_places // height))
        pieces: list[Piece] = []
        for (section, voxel), starts in sections:
            runs = np.array_split(starts, -(-len(starts) // tiles_per_run))
            for part in np.split(voxel, [run[0] for run in runs[1:]]):
                # In a store that was chunked by hand, even one tile may be too large.
                pieces += [(section, cut) for cut in np.array_split(part, -(-len(part) // most_places))]
        return pieces

    def _runs(self, pieces: Sequence[Piece]) -> list[PlaceRun]:
        read, kept = self._genes_to_read_and_keep()
        runs = []
        for run in self._stored_runs(pieces, read):
            convert = self._conversion(run)
            runs.append(run._replace(matrix=fused(convert, run.matrix, kept)) if convert else run)
        return runs

    def _stored_runs(self, pieces: Sequence[Piece], genes: np.ndarray | None) -> list[PlaceRun]:
        ends = np.cumsum([len(voxel) for _, voxel in pieces]).tolist()
        return [
            PlaceRun(section, slice(end - len(voxel), end), voxel, task)
            for (section, voxel), end, task in zip(pieces, ends, self._stored(pieces, genes), strict=True)
        ]

    def _stored(self, pieces: Sequence[Piece], genes: np.ndarray | None) -> list[Delayed]:
        return sparse_rows(self._array, self._selection, pieces, genes)


@dataclass(frozen=True, eq=False)
class Counts(Expression):
    """The counts of spots or cells, from `Expression.counts`. In rows, what was not measured is zero."""

    form: CountForm
    """What the stored values have been through."""
    _summaries: dict[bytes, CountSummary] = field(default_factory=dict, kw_only=True)
    """By the mask of places. Selections share it, so that choosing other genes costs no second pass."""

    @property
    def summary(self) -> CountSummary:
        """Depths and sums by section of the counts. They are computed on first use, in one pass."""
        key = np.packbits(self.where).tobytes()
        if key not in self._summaries:
            runs = self._stored_runs(self._run_pieces(_VALUES_PER_SUM), None)
            tasks = [fused(partial(_summarize, self.form), run.matrix) for run in runs]
            parts = compute(*tasks, title="Counting")
            by_gene = np.zeros((3, self.atlas.sizes["slice"], self.atlas.sizes["gene"]))
            for run, (_, sums) in zip(runs, parts, strict=True):
                by_gene[:, run.section] += sums
            depth = np.concatenate([np.zeros(0), *(part[0] for part in parts)])
            self._summaries[key] = CountSummary(depth, by_gene[0], *by_gene[1:].astype(np.int64))
        return self._summaries[key]

    @property
    def depth(self) -> np.ndarray:
        """`(voxel, slice)`: each chosen place's sum over all the genes, and zero at the other places."""
        return spread_over(self.where, self.summary.depth)

    def log_normalized(self, target: float | None = None, depth: np.ndarray | None = None) -> "LogCounts":
        """log(1 + counts × `target` / depth). The target is by default the chosen places' median depth.

        `depth` is `(voxel, slice)`. Without it, each task sums its places' counts over all the genes.
        If neither is given and the atlas has too few genes to show depth, the counts are not scaled.
        """
        if target is None and depth is None and self.atlas.sizes["gene"] < FEWEST_GENES_FOR_DEPTH:
            return self.logged()
        target = median_depth(self.summary.depth) if target is None else target
        selected = self.atlas, self.where, self.genes, self._array, self._selection
        return LogCounts(*selected, self.form, target, depth, _summaries=self._summaries)

    def logged(self) -> "LogCounts":
        """log(1 + counts), as if every place had the same depth."""
        return self.log_normalized(target=1, depth=self.where.astype(float))

    def columns(
        self, width: int = 512, missing: np.ndarray | None = None
    ) -> list[tuple[np.ndarray, Delayed]]:
        """Blocks of `width` genes, which are cut from the rows and stay sparse until they are read.

        A gene is NaN throughout a section in which it has a gap. `missing` is the `(slice, gene)` number of
        gaps, by default that of the `summary`.
        """
        genes, runs = self._rising_genes(), self.rows(whole_sections=True)
        missing = self.summary.missing if missing is None else missing
        is_missing = missing[[run.section for run in runs]][:, genes] > 0
        return sparse_gene_blocks([run.matrix for run in runs], is_missing, genes, width)

    @property
    def _needs_all_genes(self) -> bool:
        return self.form.needs_all_genes

    def _conversion(self, run: PlaceRun) -> _Conversion:
        return partial(_counts, self.form)


@dataclass(frozen=True, eq=False)
class LogCounts(Counts):
    """Log-normalized counts, from `Counts.log_normalized`. The `summary` is still that of the counts."""

    target: float
    """The depth that every place is scaled to."""
    given_depth: np.ndarray | None

    @property
    def divisors(self) -> np.ndarray:
        """For each chosen place, the depth that its counts are divided by."""
        return self.summary.depth if self.given_depth is None else self.given_depth.T[self.where.T]

    @property
    def _needs_all_genes(self) -> bool:
        return self.form.needs_all_genes or self.given_depth is None

    def _conversion(self, run: PlaceRun) -> _Conversion:
        depth = None if self.given_depth is None else self.given_depth[run.voxel, run.section]
        return partial(_logs, self.form, depth, self.target)


def _columns(matrix: sparse.csr_array, genes: np.ndarray | None) -> sparse.csr_array:
    if genes is None:
        return matrix
    chosen = matrix[:, genes]
    chosen.sort_indices()
    return chosen


def _counts(form: CountForm, stored: sparse.csr_array, genes: np.ndarray | None) -> sparse.csr_array:
    return _columns(recovered_counts(stored, form), genes)


def _logs(
    form: CountForm,
    depth: np.ndarray | None,
    target: float,
    stored: sparse.csr_array,
    genes: np.ndarray | None,
) -> sparse.csr_array:
    counts = recovered_counts(stored, form)
    if depth is None:
        depth = counts @ np.ones(counts.shape[1], np.float32)
    return log_normalized(_columns(counts, genes), depth, target)


def _sum_converted(
    stored: sparse.csr_array, convert: _Conversion | None, genes: np.ndarray | None, group: np.ndarray
) -> dict[str, np.ndarray]:
    return sum_run(convert(stored, genes) if convert else stored, stored, genes, group)


def _summarize(form: CountForm, stored: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """One run's depth of each place, and its total, detected and missing of each gene as `(3, gene)`."""
    counts, genes = recovered_counts(stored, form), stored.shape[1]
    by_gene = [
        np.ones(counts.shape[0]) @ counts,
        np.bincount(counts.indices, minlength=genes),
        np.bincount(stored.indices[np.isnan(stored.data)], minlength=genes),
    ]
    return counts @ np.ones(genes), np.stack(by_gene)
