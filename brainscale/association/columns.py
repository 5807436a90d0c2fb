"""Genes and networks as blocks of columns over the tissue, which a task makes dense when it needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from brainscale.atlas import FEWEST_GENES_FOR_DEPTH, Expression, Tissue, spread_over
from brainscale.atlas.expression.blocks import GeneBlock, SparseBlock
from brainscale.cluster import compute, shared
from brainscale.results.kinds import Patterns

_VALUES_PER_BLOCK = 2**23


class Content(Protocol):
    def read(self) -> np.ndarray:
        """A new float32 `(place, column)`, NaN where not measured."""


class Block(NamedTuple):
    columns: np.ndarray
    content: Delayed
    """A `Content`."""


class GeneColumns(NamedTuple):
    mask: np.ndarray
    """The places, less any at which nothing was measured."""
    blocks: list[Block]
    is_counts: bool


@dataclass(frozen=True)
class _Stored:
    block: GeneBlock | SparseBlock
    tissue: Tissue

    def read(self) -> np.ndarray:
        return self.block.read(self.tissue)


@dataclass(frozen=True)
class _Patchy:
    places: int
    columns: list[tuple[np.ndarray, np.ndarray]]
    """The places where each is defined, and its values there."""

    def read(self) -> np.ndarray:
        values = np.full((self.places, len(self.columns)), np.nan, np.float32)
        for column, (rows, defined) in enumerate(self.columns):
            values[rows, column] = defined
        return values


def block_width(places: int) -> int:
    return int(np.clip(_VALUES_PER_BLOCK // max(places, 1), 8, 512))


def expression(atlas: xr.Dataset, mask: np.ndarray) -> GeneColumns:
    """Counts become log(1 + counts scaled to the median depth). Other values stay as they are."""
    values = Expression.of(atlas, mask)
    counts = values.counts()
    if counts is not None:
        kept = counts.depth > 0
        if not kept.any():
            return GeneColumns(kept, [], True)
        if atlas.sizes["gene"] < FEWEST_GENES_FOR_DEPTH:
            kept, logs = counts.where, counts.logged()
        else:
            logs = counts.log_normalized(depth=counts.depth).select(kept)
        blocks = logs.columns(block_width(kept.sum()), counts.summary.missing)
        return GeneColumns(kept, _readable(blocks, logs), True)
    if atlas.attrs["layout"] == "grid" and not atlas["region_id"].values.any():
        tasks = [dask.delayed(_is_expressed)(block.content) for block in _readable(values.columns(), values)]
        is_tissue = np.any(compute(*tasks, title="Finding the tissue"), axis=0)
        values = values.select(spread_over(mask, is_tissue))
    return GeneColumns(values.where, _readable(values.columns(), values) if values.where.any() else [], False)


def network_blocks(patterns: Patterns, names: Sequence[str], tissue: Tissue) -> list[Block]:
    blocks, width = [], block_width(len(tissue))
    for first in range(0, len(names), width):
        maps = (tissue.pick(patterns.map(name)) for name in names[first : first + width])
        columns = [(rows := np.flatnonzero(~np.isnan(one)).astype(np.int32), one[rows]) for one in maps]
        content = dask.delayed(_Patchy)(len(tissue), shared(columns))
        blocks.append(Block(first + np.arange(len(columns)), content))
    return blocks


def _readable(blocks: Sequence[tuple[np.ndarray, Delayed]], values: Expression) -> list[Block]:
    places = shared(Tissue(values.atlas, values.where))
    return [Block(genes, dask.delayed(_Stored)(block, places)) for genes, block in blocks]


def _is_expressed(content: _Stored) -> np.ndarray:
    return np.nan_to_num(content.read(), copy=False).any(axis=1)
