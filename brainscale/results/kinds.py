"""Kinds of result, and the opening of stored ones.

Each analysis declares a `Kind`: its variables, and the functions that make its tables, report and upgrade.
Saving, reporting and exporting work from that alone, so they know no analysis by name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale import registry, store
from brainscale.errors import BrainscaleError
from brainscale.report.chapter import Chapter, Subject
from brainscale.report.viewer.layers import Layer
from brainscale.results.writing import LongTable, Saving
from brainscale.schema import Variable
from brainscale.upgrade import upgraded

TERMINAL_ROWS = 25
"""The rows of a summary that are printed. More would scroll its headline off a terminal."""


@dataclass(frozen=True)
class Patterns:
    """Groups of genes that each have a map, in a form that any analysis can use."""

    names: list[str]
    weights: np.ndarray
    """`(pattern, gene)`, along the result's `gene`; 0 for no member."""
    considered: np.ndarray
    """`(pattern, gene)`: the genes that could have been members."""
    passes: np.ndarray
    """False for those that the result judged and failed."""
    part_of: list[str]
    """The wider pattern that each is a part of; empty if none."""
    map: Callable[[str], np.ndarray]
    """From a name to `(voxel, slice)`, NaN where the pattern is not defined."""


@dataclass(frozen=True)
class Domains:
    """A partition of a result's places, into spatial domains or cell types, that any analysis can use."""

    names: list[str]
    index: np.ndarray
    """`(voxel, slice)`: each place's index into `names`; -1 for none. A domain may have no places."""
    counts: np.ndarray
    """`(domain, gene)`, along the result's `gene`: raw counts summed over its places; 0 if left out."""
    is_pooled: bool
    """Whether places were grouped with their neighbours, which gives parts of the tissue and not types."""


@dataclass(frozen=True)
class Kind:
    """One kind of result, and how it is presented. Each function but `upgrade` takes one in today's form."""

    name: str
    """What its analysis gives the Dataset as the attribute `kind`, and what a folder's record says."""
    variables: Mapping[str, Variable]
    chapter: Callable[[Subject], Chapter]
    """Makes its chapter of a report."""
    needs: tuple[str, ...] = ()
    """Variables without which a Dataset is only a part of such a result. Every release must have them."""
    stem: str = ""
    """A result folder holds STEM.zarr. Input data has none: it is a store, and stays lazy in a report."""
    summary: Callable[[xr.Dataset], tuple[str, pd.DataFrame | None]] = lambda result: ("", None)
    """A sentence and a short table, for the terminal."""
    tables: Callable[[xr.Dataset], Mapping[str, pd.DataFrame]] = lambda result: {}
    """Each is saved as NAME.csv. For a large result, a task makes them."""
    long_tables: Mapping[str, LongTable] = field(default_factory=dict)
    """Further tables, which are long enough to be made in parts."""
    notes: Callable[[xr.Dataset], list[str]] = lambda result: list(result.attrs.get("notes", ()))
    """What was left out or is in doubt, for the terminal and the page alike."""
    with_atlas: Callable[[xr.Dataset, xr.Dataset], xr.Dataset] = lambda atlas, result: result
    """Adds what the report needs from the atlas, so that it can be made again without one."""
    files: Callable[[Saving], None] = lambda saving: None
    """Writes figures, volumes and the like, or has tasks write them."""
    anndata: Callable[[xr.Dataset, xr.Dataset | None], Any] | None = None
    """The result, and its atlas if that is given, as AnnData."""
    patterns: Callable[[xr.Dataset], Patterns] | None = None
    """Of a result that has them. It also has `symbol`, `entrez` and its atlas's anatomy."""
    domains: Callable[[xr.Dataset], Domains] | None = None
    """Of a kind that can have them. For a result that has none, it raises an error that says why."""
    layers: Callable[[xr.Dataset], Sequence[Layer]] = lambda result: ()
    """Its own ways to colour the tissue, which `section_figure` draws by name."""
    assets: tuple[str, ...] = ()
    """PACKAGE/FILE of the scripts and styles that the chapter's own views need."""
    items: tuple[str, ...] = ()
    """The dimensions whose labels the chapter can open."""
    follows: str = ""
    """A dimension whose labels are the items of an earlier result. The report links the two chapters."""
    unreported: tuple[str, ...] = ()
    """Large variables that the chapter and the terminal do without."""
    upgrade: Callable[[xr.Dataset], xr.Dataset] = lambda result: result
    """Turns a result of any earlier release into today's form, and gives a current one back unchanged.

    It runs whenever a result is opened, so it loads no large variable. It does not alter its argument.
    """

    def loaded(self, result: xr.Dataset) -> xr.Dataset:
        """The result in memory, without the variables that reports do not need."""
        result = result.drop_vars(self.unreported, errors="ignore")
        # Names that a command has not read yet are no Dask array, and stay unread.
        lazy = xr.Dataset({name: v for name, v in result.variables.items() if v.chunks is not None})
        return result.assign(lazy.compute(scheduler="threads").variables)


def open_result(location: store.Location, kind: str | None = None) -> xr.Dataset:
    """Open a result lazily, given its folder or the Zarr store in it.

    A result of an earlier release is given in today's form; its files stay as they are. With `kind`, any
    other kind of result is refused.

    >>> import brainscale as bs
    >>> bs.save_result(bs.similar_genes(bs.simulate_atlas(genes=20), "Sim0001"), "similar")
    >>> bs.open_result("similar")["cosine"].dims
    ('gene',)
    """
    result = upgraded(store.open_as_stored(location, kind))
    result.encoding["source"] = str(location)
    return result


def as_result(result: xr.Dataset | store.Location) -> xr.Dataset:
    """A Dataset, or the one stored at a path, in today's form. Analyses take earlier results through this."""
    if isinstance(result, store.LOCATIONS):
        return open_result(result)
    return upgraded(result) if isinstance(result, xr.Dataset) else result


def with_kind(result: xr.Dataset | store.Location) -> tuple[xr.Dataset, Kind]:
    """Like `as_result`, with the Dataset's kind. Anything but a whole result or an atlas is refused."""
    dataset = as_result(result)
    if not isinstance(dataset, xr.Dataset) or (kind := registry.find_kind(dataset)) is None:
        raise BrainscaleError("This takes the results of brainscale's analyses, whole, and atlases.")
    return dataset, kind
